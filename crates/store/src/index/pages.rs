//! A file of checksummed pages, read and written as one run of bytes.

use std::io;

use zerocopy::{FromBytes, IntoBytes};

use crate::files::{Files, Name};
use crate::{Error, File, Wait};

const PAGE_BYTES: usize = 4096;
const DATA_BYTES: usize = PAGE_BYTES - 4;

/// Differs for each page of each file, so that a page in the wrong place fails too.
fn checksum(fingerprint: u64, page: u64, data: &[u8]) -> [u8; 4] {
    let mut checksum = crc32fast::Hasher::new_with_initial(fingerprint.wrapping_add(page) as u32);
    checksum.update(data);
    checksum.finalize().to_le_bytes()
}

/// The size of the pages that hold a run of `bytes`.
pub(crate) fn file_bytes(bytes: u64) -> u64 {
    bytes.div_ceil(DATA_BYTES as u64) * PAGE_BYTES as u64
}

/// Writes `parts` one after another, from the start of the file.
pub(crate) fn write(file: &dyn File, fingerprint: u64, parts: &[&[u8]]) -> io::Result<()> {
    const PAGES_A_WRITE: usize = 64;
    let pages = parts.iter().map(|part| part.len()).sum::<usize>().div_ceil(DATA_BYTES);
    let (mut parts, mut part) = (parts.iter(), &[][..]);
    let mut buffer = Vec::with_capacity(PAGES_A_WRITE * PAGE_BYTES);
    for page in 0..pages {
        let start = buffer.len();
        while let room @ 1.. = start + DATA_BYTES - buffer.len() {
            if part.is_empty() {
                part = parts.next().unwrap_or(&&[0; DATA_BYTES][..]);
            }
            buffer.extend_from_slice(part.split_off(..room.min(part.len())).unwrap_or_default());
        }
        buffer.extend_from_slice(&checksum(fingerprint, page as u64, buffer.get(start..).unwrap_or_default()));
        if buffer.len() == PAGES_A_WRITE * PAGE_BYTES || page + 1 == pages {
            file.write(&buffer, ((page + 1) * PAGE_BYTES - buffer.len()) as u64)?;
            buffer.clear();
        }
    }
    Ok(())
}

/// Reads such a file, keeping the last page for the next steps of a search.
pub(crate) struct Pages<'a> {
    files: &'a Files,
    name: Name,
    file: Option<&'a dyn File>,
    fingerprint: u64,
    wait: Wait,
    loaded: Option<u64>,
    page: [u8; PAGE_BYTES],
}

impl<'a> Pages<'a> {
    pub fn new(files: &'a Files, name: Name, fingerprint: u64, wait: Wait) -> Self {
        Self { files, name, file: None, fingerprint, wait, loaded: None, page: [0; PAGE_BYTES] }
    }

    /// Reads this file, whichever has the name by then.
    pub fn of(self, file: &'a dyn File) -> Self {
        Self { file: Some(file), ..self }
    }

    /// Fills `value` from byte `at` of the run.
    pub fn read<T: FromBytes + IntoBytes + ?Sized>(&mut self, mut at: u64, value: &mut T) -> Result<(), Error> {
        let mut unfilled = value.as_mut_bytes();
        while !unfilled.is_empty() {
            let data = self.load(at / DATA_BYTES as u64)?.get(at as usize % DATA_BYTES..).unwrap_or_default();
            at += io::Write::write(&mut unfilled, data).unwrap_or_default() as u64;
        }
        Ok(())
    }

    /// Reads each page that holds some of the run's first `bytes`.
    pub fn verify(&mut self, bytes: u64) -> Result<(), Error> {
        (0..bytes.div_ceil(DATA_BYTES as u64)).try_for_each(|page| self.load(page).map(drop))
    }

    /// Passes rows on if they are `sound`. A right checksum does not prove that Ogive wrote them.
    pub fn vouch<Row>(&self, rows: Vec<Row>, sound: impl FnMut(&Row) -> bool) -> Result<Vec<Row>, Error> {
        let at = self.loaded.unwrap_or(0) * PAGE_BYTES as u64;
        rows.iter().all(sound).then_some(rows).ok_or_else(|| self.files.damaged(self.name, at, "a row is out of range"))
    }

    fn load(&mut self, page: u64) -> Result<&[u8], Error> {
        let (name, offset) = (self.name, page * PAGE_BYTES as u64);
        if self.loaded.take() != Some(page) {
            match self.file {
                Some(file) => self.files.read_from(name, file, &mut self.page, offset, self.wait)?,
                None => self.files.read(name, &mut self.page, offset, self.wait)?,
            }
            let (data, stored) = self.page.split_at(DATA_BYTES);
            if stored != checksum(self.fingerprint, page, data) {
                return Err(self.files.damaged(name, offset, "the page's checksum is wrong"));
            }
        }
        self.loaded = Some(page);
        Ok(self.page.split_at(DATA_BYTES).0)
    }
}

/// Where the rows of one type lie.
pub(crate) struct Section<Row> {
    start: u64,
    pub rows: u32,
    row: std::marker::PhantomData<Row>,
}

impl<Row: FromBytes + IntoBytes + Clone> Section<Row> {
    pub fn new(start: u64, rows: u32) -> Self {
        Self { start, rows, row: std::marker::PhantomData }
    }

    pub fn at(&self, slot: u32) -> u64 {
        self.start + u64::from(slot) * size_of::<Row>() as u64
    }

    /// Up to `count` rows from `slot`.
    pub fn read(&self, pages: &mut Pages<'_>, slot: u32, count: u32) -> Result<Vec<Row>, Error> {
        let count = count.min(self.rows.saturating_sub(slot));
        if count as usize > DATA_BYTES {
            // No memory is taken for rows that the file only claims to have.
            pages.read(self.at(slot + count - 1), &mut Row::new_zeroed())?;
        }
        let mut rows = vec![Row::new_zeroed(); count as usize];
        pages.read(self.at(slot), rows.as_mut_slice())?;
        Ok(rows)
    }

    /// The first slot whose row is not `before` what is sought.
    pub fn search(&self, pages: &mut Pages<'_>, before: impl Fn(&Row) -> bool) -> Result<u32, Error> {
        let (mut low, mut high, mut row) = (0, self.rows, Row::new_zeroed());
        while low < high {
            let middle = low.midpoint(high);
            pages.read(self.at(middle), &mut row)?;
            if before(&row) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}
