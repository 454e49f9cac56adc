//! The file of a thinned segment: the records that were still live, and a table of where each run of them lay.
//!
//! It has the segment's name and describes itself, so a reader gets the same bytes from whichever of the two it opened.

use std::io;
use std::ops::Range;

use ogive_model::Position;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::pages::{self, Pages, Section};
use super::{FileName, Files};
use crate::disk::{File, Wait};
use crate::error::Error;
use crate::format::frame::MAX_FRAME_BYTES;
use crate::format::record::Record;
use crate::format::{NEWEST_FORMAT, PAGED_LAYOUT, TimeSpan, is_plausible_end, too_new_file};

pub(super) const MAGIC: [u8; 4] = *b"OGTH";

/// The start of the file. It and the runs lie in checksummed pages, and the records follow unchanged.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct ThinnedHeader {
    pub(super) magic: [u8; 4],
    pub(super) format: u32,
    pub(super) fingerprint: u64,
    pub(super) base: Position,
    pub end: Position,
    /// The store times of the whole segment.
    pub times: TimeSpan,
    pub(super) run_count: u32,
    /// The size of the records that were kept.
    pub record_bytes: u32,
}

impl ThinnedHeader {
    /// What a segment's file says of itself, if it is a thinned one.
    pub(super) fn read(files: &Files, base: Position, file: &dyn File, wait: Wait) -> Result<Option<Self>, Error> {
        let name = FileName::Segment(base);
        let mut header = Self::new_zeroed();
        match file.read(header.as_mut_bytes(), 0, wait) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read.map_err(files.io_error(name))?,
        }
        if header.magic != MAGIC {
            return Ok(None);
        }

        // The first read gave the fingerprint, with which this one is verified.
        Pages::new(files, name, header.fingerprint, wait).pinned_to(file).read(0, &mut header)?;
        if header.format > NEWEST_FORMAT.into() {
            return Err(too_new_file(&files.path(name), header.format));
        }
        if header.format != PAGED_LAYOUT || header.base != base || !is_plausible_end(base, header.end) {
            return Err(files.damaged(name, 0, "it is not this segment"));
        }
        Ok(Some(header))
    }

    fn runs(&self) -> Section<Run> {
        Section::new(size_of::<Self>() as u64, self.run_count)
    }

    /// The byte of the file at which the first record is.
    pub(super) fn first_record_byte(&self) -> u64 {
        pages::file_bytes(self.runs().end())
    }

    /// The size of the whole file.
    pub fn file_bytes(&self) -> u64 {
        self.first_record_byte() + u64::from(self.record_bytes)
    }
}

/// A row of the table: records that followed each other in the segment.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Run {
    /// Where it starts, counted from the start of the segment.
    pub at: u32,
    pub size: u32,
    /// Where it starts among the records that were kept.
    pub packed_at: u32,
}

impl Run {
    /// It saturates, because a search looks at rows that are not yet validated.
    pub fn end(&self) -> u32 {
        self.at.saturating_add(self.size)
    }

    /// Leaves out what lies before `start`.
    fn starting_from(self, start: u32) -> Self {
        let skipped = start.saturating_sub(self.at).min(self.size);
        Self { at: self.at + skipped, size: self.size - skipped, packed_at: self.packed_at + skipped }
    }

    /// Leaves out what lies at `end` or later.
    fn ending_by(self, end: u32) -> Self {
        Self { size: self.size.min(end.saturating_sub(self.at)), ..self }
    }
}

/// A run by its place in the log and in the file.
pub(crate) struct KeptRun {
    pub positions: Range<Position>,
    pub first_byte: u64,
}

/// Reads a thinned segment.
pub(crate) struct ThinnedFile<'a> {
    files: &'a Files,
    file: &'a dyn File,
    header: ThinnedHeader,
}

impl<'a> ThinnedFile<'a> {
    pub(super) fn new(files: &'a Files, file: &'a dyn File, header: ThinnedHeader) -> Self {
        Self { files, file, header }
    }

    pub fn header(&self) -> ThinnedHeader {
        self.header
    }

    fn name(&self) -> FileName {
        FileName::Segment(self.header.base)
    }

    fn pages(&self, wait: Wait) -> Pages<'a> {
        Pages::new(self.files, self.name(), self.header.fingerprint, wait).pinned_to(self.file)
    }

    /// Fills `buffer` from a byte of the file.
    pub fn read_bytes(&self, buffer: &mut [u8], byte: u64, wait: Wait) -> Result<(), Error> {
        self.files.read_from(self.name(), self.file, buffer, byte, wait)
    }

    /// Fails unless each of these runs, which were read in a row, lies within the records and follows the one before.
    fn validate(&self, pages: &Pages<'_>, runs: &[Run]) -> Result<(), Error> {
        let is_in_range = |run: &Run| {
            let packed_end = run.packed_at.checked_add(run.size);
            run.at.checked_add(run.size).is_some() && packed_end.is_some_and(|end| end <= self.header.record_bytes)
        };
        let is_in_order = |[run, next]: &[Run; 2]| run.end() <= next.at && run.packed_at + run.size == next.packed_at;
        if runs.iter().all(is_in_range) && runs.array_windows().all(is_in_order) {
            Ok(())
        } else {
            Err(pages.out_of_range())
        }
    }

    /// The parts of runs that lie within `size` bytes from `position`. The first byte must be one that was kept.
    fn runs_within(&self, position: Position, size: usize, wait: Wait) -> Result<Vec<Run>, Error> {
        const RUNS_PER_READ: u32 = 64;

        // A file may claim a longer segment than any run can describe.
        let Ok(start) = u32::try_from(position - self.header.base) else { return Err(Error::Expired) };
        let end = start.saturating_add(size as u32);
        let section = self.header.runs();
        let mut pages = self.pages(wait);
        let first_slot = section.search(&mut pages, |run| run.end() <= start)?;

        let mut runs = Vec::<Run>::new();
        let mut slot = first_slot;
        while slot < section.rows() && runs.last().is_none_or(|run| run.end() < end) {
            runs.extend(section.read(&mut pages, slot, RUNS_PER_READ)?);
            slot = first_slot + runs.len() as u32;
        }
        self.validate(&pages, &runs)?;
        if runs.first().is_none_or(|run| run.at > start) {
            return Err(Error::Expired);
        }

        let overlapping = runs.into_iter().take_while(|run| run.at < end);
        Ok(overlapping.map(|run| run.starting_from(start).ending_by(end)).collect())
    }

    /// Fills `buffer` with what the segment had at `position`, and with zeros for what was dropped.
    #[expect(clippy::indexing_slicing, reason = "the runs are in order, and cut to the buffer's range")]
    pub(super) fn read(&self, buffer: &mut [u8], position: Position, wait: Wait) -> Result<(), Error> {
        let runs = self.runs_within(position, buffer.len(), wait)?;
        // Only an empty buffer has no run.
        let Some(&first) = runs.first() else { return Ok(()) };
        let packed_bytes = runs.iter().map(|run| run.size as usize).sum();
        self.read_bytes(&mut buffer[..packed_bytes], self.locate(first).first_byte, wait)?;

        // The runs lie packed at the buffer's start. Each moves to its place, the last first so that none is
        // overwritten.
        let mut placed_from = buffer.len();
        for run in runs.iter().rev() {
            let from = (run.packed_at - first.packed_at) as usize;
            let to = (run.at - first.at) as usize;
            let size = run.size as usize;
            buffer.copy_within(from..from + size, to);
            buffer[to + size..placed_from].fill(0);
            placed_from = to;
        }
        Ok(())
    }

    /// The byte of the file that has this position.
    pub(super) fn byte_of(&self, position: Position, wait: Wait) -> Result<u64, Error> {
        let runs = self.runs_within(position, 1, wait)?;
        let run = runs.first().ok_or(Error::Expired)?;
        Ok(self.locate(*run).first_byte)
    }

    pub fn all_runs(&self) -> Result<Vec<KeptRun>, Error> {
        let mut pages = self.pages(Wait::Yes);
        let runs = self.header.runs().read(&mut pages, 0, u32::MAX)?;
        self.validate(&pages, &runs)?;
        Ok(runs.into_iter().map(|run| self.locate(run)).collect())
    }

    /// The first few runs that have something at `position` or later, without what lies before it.
    pub fn runs_from(&self, position: Position) -> Result<Vec<KeptRun>, Error> {
        const RUNS_PER_READ: u32 = 256;

        let start = (position - self.header.base) as u32;
        let section = self.header.runs();
        let mut pages = self.pages(Wait::Yes);
        let first_slot = section.search(&mut pages, |run| run.end() <= start)?;
        let runs = section.read(&mut pages, first_slot, RUNS_PER_READ)?;
        self.validate(&pages, &runs)?;
        Ok(runs.into_iter().map(|run| self.locate(run.starting_from(start))).collect())
    }

    fn locate(&self, run: Run) -> KeptRun {
        let start = self.header.base + u64::from(run.at);
        KeptRun {
            positions: start..start + u64::from(run.size),
            first_byte: self.header.first_record_byte() + u64::from(run.packed_at),
        }
    }

    /// Hands `each` every record, in the order of the log, and fails at the first that is damaged. No frame vouches for
    /// the heads here, so each record's own checksum must.
    pub fn for_each_record(&self, mut each: impl FnMut(Record<'_>)) -> Result<(), Error> {
        const BYTES_PER_READ: u64 = 512 << 10;

        let mut buffer = Vec::new();
        let mut buffered = 0..0;
        for run in self.all_runs()? {
            let end_byte = run.first_byte + (run.positions.end - run.positions.start);
            let mut byte = run.first_byte;
            while byte < end_byte {
                let position = run.positions.start + (byte - run.first_byte);
                let in_buffer =
                    (byte - buffered.start) as usize..(end_byte.min(buffered.end) - buffered.start) as usize;
                if let Some(record) = buffer.get(in_buffer).and_then(|bytes| Record::parse(bytes, position)) {
                    if !record.is_intact() {
                        let cause = format!("the record at position {position} fails its checksum");
                        return Err(self.files.damaged(self.name(), byte, cause));
                    }
                    byte += record.bytes().len() as u64;
                    each(record);
                    continue;
                }

                // The record may only be longer than what has been read of it.
                let tried_bytes = buffered.end.saturating_sub(byte);
                if buffered.end >= end_byte || tried_bytes > MAX_FRAME_BYTES as u64 {
                    return Err(self.files.damaged(self.name(), byte, "no sound record starts here"));
                }
                buffered = byte..self.header.file_bytes().min(byte + BYTES_PER_READ.max(2 * tried_bytes));
                buffer.resize((buffered.end - byte) as usize, 0);
                self.read_bytes(&mut buffer, byte, Wait::Yes)?;
            }
        }
        Ok(())
    }
}
