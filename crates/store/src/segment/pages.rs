//! A file of checksummed pages, read and written as one run of bytes.

use std::io;
use std::marker::PhantomData;

use zerocopy::{FromBytes, IntoBytes};

use super::{FileName, Files};
use crate::disk::{File, Wait};
use crate::error::Error;

const PAGE_BYTES: usize = 4096;
const DATA_BYTES: usize = PAGE_BYTES - size_of::<u32>();
const BYTES_PER_WRITE: usize = 64 * PAGE_BYTES;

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

/// Writes `parts` one after another, from the start of the file. Zeros fill the last page.
pub(crate) fn write(file: &dyn File, fingerprint: u64, parts: &[&[u8]]) -> io::Result<()> {
    let mut writer = PageWriter { file, fingerprint, pages: 0, buffer: Vec::with_capacity(BYTES_PER_WRITE) };
    for part in parts {
        writer.append(part)?;
    }
    if writer.room() < DATA_BYTES {
        writer.append(&vec![0; writer.room()])?;
    }
    writer.write_buffer()
}

struct PageWriter<'a> {
    file: &'a dyn File,
    fingerprint: u64,
    /// How many pages are complete.
    pages: u64,
    /// The complete pages that are not yet written, and then the beginning of the next.
    buffer: Vec<u8>,
}

impl PageWriter<'_> {
    /// How much more data the last page takes.
    fn room(&self) -> usize {
        DATA_BYTES - self.buffer.len() % PAGE_BYTES
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(self.room().min(bytes.len()));
            self.buffer.extend_from_slice(fitting);
            bytes = rest;
            if self.room() == 0 {
                self.complete_page()?;
            }
        }
        Ok(())
    }

    fn complete_page(&mut self) -> io::Result<()> {
        let (_, data) = self.buffer.split_at(self.buffer.len() - DATA_BYTES);
        let checksum = checksum(self.fingerprint, self.pages, data);
        self.buffer.extend_from_slice(&checksum);
        self.pages += 1;
        if self.buffer.len() == BYTES_PER_WRITE {
            self.write_buffer()?;
        }
        Ok(())
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        assert!(self.buffer.len().is_multiple_of(PAGE_BYTES), "only whole pages are written");
        if !self.buffer.is_empty() {
            self.file.write(&self.buffer, self.pages * PAGE_BYTES as u64 - self.buffer.len() as u64)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

/// Reads such a file, keeping the last page for the next steps of a search.
pub(crate) struct Pages<'a> {
    files: &'a Files,
    name: FileName,
    file: Option<&'a dyn File>,
    fingerprint: u64,
    wait: Wait,
    /// The number of the page in the buffer, once that is verified.
    loaded: Option<u64>,
    buffer: [u8; PAGE_BYTES],
}

impl<'a> Pages<'a> {
    pub fn new(files: &'a Files, name: FileName, fingerprint: u64, wait: Wait) -> Self {
        Self { files, name, file: None, fingerprint, wait, loaded: None, buffer: [0; PAGE_BYTES] }
    }

    /// Reads this file, whichever has the name by then.
    pub fn pinned_to(self, file: &'a dyn File) -> Self {
        Self { file: Some(file), ..self }
    }

    /// Fills `value` from byte `at` of the run.
    pub fn read<T: FromBytes + IntoBytes + ?Sized>(&mut self, mut at: u64, value: &mut T) -> Result<(), Error> {
        let mut unfilled = value.as_mut_bytes();
        while !unfilled.is_empty() {
            let (_, data) = self.load(at / DATA_BYTES as u64)?.split_at(at as usize % DATA_BYTES);
            let (data, _) = data.split_at(data.len().min(unfilled.len()));
            let (target, rest) = unfilled.split_at_mut(data.len());
            target.copy_from_slice(data);
            unfilled = rest;
            at += data.len() as u64;
        }
        Ok(())
    }

    /// Reads each page that holds some of the run's first `bytes`.
    pub fn verify(&mut self, bytes: u64) -> Result<(), Error> {
        for page in 0..bytes.div_ceil(DATA_BYTES as u64) {
            self.load(page)?;
        }
        Ok(())
    }

    /// The error for rows that were just read, and cannot be true. A right checksum does not prove that Ogive wrote
    /// them.
    pub fn out_of_range(&self) -> Error {
        let at = self.loaded.map_or(0, |page| page * PAGE_BYTES as u64);
        self.files.damaged(self.name, at, "a row is out of range")
    }

    /// The data of a page.
    fn load(&mut self, page: u64) -> Result<&[u8], Error> {
        if self.loaded != Some(page) {
            self.loaded = None;
            let at = page * PAGE_BYTES as u64;
            match self.file {
                Some(file) => self.files.read_from(self.name, file, &mut self.buffer, at, self.wait)?,
                None => self.files.read(self.name, &mut self.buffer, at, self.wait)?,
            }
            let (data, stored_checksum) = self.buffer.split_at(DATA_BYTES);
            if stored_checksum != checksum(self.fingerprint, page, data) {
                return Err(self.files.damaged(self.name, at, "the page's checksum is wrong"));
            }
            self.loaded = Some(page);
        }
        let (data, _) = self.buffer.split_at(DATA_BYTES);
        Ok(data)
    }
}

/// Where the rows of one type lie. A row's number in it is its *slot*.
pub(crate) struct Section<Row> {
    start: u64,
    rows: u32,
    row: PhantomData<Row>,
}

impl<Row: FromBytes + IntoBytes + Clone> Section<Row> {
    pub fn new(start: u64, rows: u32) -> Self {
        Self { start, rows, row: PhantomData }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    /// The byte of the run at which the next section starts.
    pub fn end(&self) -> u64 {
        self.byte_of(self.rows)
    }

    fn byte_of(&self, slot: u32) -> u64 {
        self.start + u64::from(slot) * size_of::<Row>() as u64
    }

    /// Up to `count` rows from `slot`.
    pub fn read(&self, pages: &mut Pages<'_>, slot: u32, count: u32) -> Result<Vec<Row>, Error> {
        let count = count.min(self.rows.saturating_sub(slot));
        if count as usize > DATA_BYTES {
            // No memory is taken for rows that the file only claims to have.
            pages.read(self.byte_of(slot + count - 1), &mut Row::new_zeroed())?;
        }
        let mut rows = vec![Row::new_zeroed(); count as usize];
        pages.read(self.byte_of(slot), rows.as_mut_slice())?;
        Ok(rows)
    }

    /// The first slot whose row is not before what is sought.
    pub fn search(&self, pages: &mut Pages<'_>, is_before: impl Fn(&Row) -> bool) -> Result<u32, Error> {
        let mut candidates = 0..self.rows;
        let mut row = Row::new_zeroed();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            pages.read(self.byte_of(middle), &mut row)?;
            if is_before(&row) {
                candidates.start = middle + 1;
            } else {
                candidates.end = middle;
            }
        }
        Ok(candidates.start)
    }
}
