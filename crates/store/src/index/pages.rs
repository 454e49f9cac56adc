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

/// Writes `parts` one after another as an index file.
pub(super) fn write(file: &dyn File, fingerprint: u64, parts: &[&[u8]]) -> io::Result<()> {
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

/// Reads an index file, keeping the last page for the next steps of a search.
pub(super) struct Pages<'a> {
    files: &'a Files,
    base: u64,
    fingerprint: u64,
    wait: Wait,
    loaded: Option<u64>,
    page: [u8; PAGE_BYTES],
}

impl<'a> Pages<'a> {
    pub fn new(files: &'a Files, base: u64, fingerprint: u64, wait: Wait) -> Self {
        Self { files, base, fingerprint, wait, loaded: None, page: [0; PAGE_BYTES] }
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

    fn load(&mut self, page: u64) -> Result<&[u8], Error> {
        let (name, offset) = (Name::Index(self.base), page * PAGE_BYTES as u64);
        if self.loaded.take() != Some(page) {
            self.files.read(name, &mut self.page, offset, self.wait)?;
            let (data, stored) = self.page.split_at(DATA_BYTES);
            if stored != checksum(self.fingerprint, page, data) {
                return Err(self.files.damaged(name, offset, "the page's checksum is wrong"));
            }
        }
        self.loaded = Some(page);
        Ok(self.page.split_at(DATA_BYTES).0)
    }
}
