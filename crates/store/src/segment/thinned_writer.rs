//! Writing the file of a thinned segment, for retention and for a repair.

use std::io;
use std::ops::Range;

use ogive_model::Position;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zerocopy::IntoBytes;

use super::pages;
use super::thinned::{MAGIC, Run, ThinnedHeader};
use crate::disk::File;
use crate::format::record::Entry;
use crate::format::{PAGED_LAYOUT, TimeSpan};

const BYTES_PER_WRITE: usize = 1 << 20;

/// Writes the table of runs, and then the records that it lists.
pub(crate) struct ThinnedWriter<'a> {
    file: &'a dyn File,
    header: ThinnedHeader,
    buffer: Vec<u8>,
    /// The byte of the file at which the buffer belongs.
    buffer_byte: u64,
}

impl<'a> ThinnedWriter<'a> {
    /// Writes all but the records of `entries`, which are in the order of the log and lie within `segment`.
    pub fn begin(file: &'a dyn File, segment: Range<Position>, times: TimeSpan, entries: &[Entry]) -> io::Result<Self> {
        assert!(entries.is_sorted_by_key(|entry| entry.position), "a thinned segment keeps the order of the log");

        let mut runs = Vec::<Run>::new();
        let mut record_bytes = 0_u32;
        for entry in entries {
            let at = (entry.position - segment.start) as u32;
            let packed_at = record_bytes;
            record_bytes = record_bytes.checked_add(entry.size).ok_or_else(wrong_sizes)?;
            match runs.last_mut() {
                Some(run) if run.end() == at => run.size += entry.size,
                _ => runs.push(Run { at, size: entry.size, packed_at }),
            }
        }

        let mut header = ThinnedHeader {
            magic: MAGIC,
            format: PAGED_LAYOUT,
            fingerprint: 0,
            base: segment.start,
            end: segment.end,
            times,
            run_count: runs.len() as u32,
            record_bytes,
        };
        header.fingerprint = xxh3_64_with_seed(runs.as_bytes(), xxh3_64(header.as_bytes()));
        pages::write(file, header.fingerprint, &[header.as_bytes(), runs.as_bytes()])?;
        Ok(Self { file, header, buffer: Vec::new(), buffer_byte: header.first_record_byte() })
    }

    /// Adds the next record to a buffer.
    pub fn push(&mut self, record: &[u8]) {
        self.buffer.extend_from_slice(record);
    }

    /// Whether it is time for [`ThinnedWriter::write_buffer`].
    pub fn is_buffer_full(&self) -> bool {
        self.buffer.len() >= BYTES_PER_WRITE
    }

    pub fn write_buffer(&mut self) -> io::Result<()> {
        if !self.buffer.is_empty() {
            self.file.write(&self.buffer, self.buffer_byte)?;
            self.buffer_byte += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes the last records. The file is not synced.
    pub fn finish(mut self) -> io::Result<ThinnedHeader> {
        self.write_buffer()?;
        // The entries may come from an index file, so this is no assertion.
        if self.buffer_byte != self.header.file_bytes() {
            return Err(wrong_sizes());
        }
        Ok(self.header)
    }
}

fn wrong_sizes() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the records do not have the sizes that their index gives")
}
