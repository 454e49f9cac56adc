//! A sealed segment's index file: a summary, then queues, their entries, keys and timers, as sorted rows.
//!
//! It lists every queue of its time, also those with no message in the segment. A queue's end therefore never falls
//! from one file to the next, and a binary search over the files finds any offset with nothing kept in memory.
//!
//! In every row, `at` is a record's place counted from the start of the segment.

use std::collections::BTreeSet;
use std::ops::Range;

use ogive_model::{Offset, Position, QueueId, TopicId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::MAX_FRAME_BYTES;
use crate::format::record::{Entry, Timer};
use crate::format::{MAX_SIGNED, PAGED_LAYOUT, TimeSpan, is_plausible_end};
use crate::segment::pages::{self, Pages, Section};
use crate::segment::{FileName, Files};

const MAGIC: [u8; 4] = *b"OGIX";

/// The start of the file.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Summary {
    magic: [u8; 4],
    format: u32,
    /// A hash of the rest of the file, from which each page's checksum starts. An index that is rebuilt may be
    /// laid out differently, and this keeps a reader of the old one from believing its pages.
    fingerprint: u64,
    pub base: Position,
    pub end: Position,
    /// The size of the segment's records if it is thinned, and else zero.
    pub thinned_bytes: u64,
    pub times: TimeSpan,
    queues: u32,
    entries: u32,
    keys: u32,
    pub timers: u32,
}

impl Summary {
    pub fn read(files: &Files, base: Position) -> Result<Self, Error> {
        let name = FileName::Index(base);
        let mut summary = Self::new_zeroed();
        // The first read gives the fingerprint, with which the second is verified.
        files.read(name, summary.as_mut_bytes(), 0, Wait::Yes)?;
        Pages::new(files, name, summary.fingerprint, Wait::Yes).read(0, &mut summary)?;

        let is_index = summary.magic == MAGIC && summary.format == PAGED_LAYOUT;
        if !is_index || summary.base != base || !is_plausible_end(base, summary.end) {
            return Err(files.damaged(name, 0, "it is not this segment's index"));
        }
        Ok(summary)
    }
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct QueueRow {
    pub queue: QueueId,
    /// The queue's next offset when the segment ended.
    pub end: Offset,
    /// How many of its messages are in the segment.
    pub(super) count: u32,
    /// The slot of the first one's entry.
    pub(super) slot: u32,
    /// Their size.
    pub bytes: u64,
}

impl QueueRow {
    /// The queue's offsets in the segment.
    pub fn offsets(&self) -> Range<Offset> {
        self.end.saturating_sub(self.count.into())..self.end
    }
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct EntryRow {
    pub at: u32,
    pub size: u32,
    pub tag: u32,
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct KeyRow {
    pub(super) hash: u32,
    pub(super) at: u32,
}

impl KeyRow {
    /// Keeps equal keys of different topics apart.
    pub fn hash(topic: TopicId, key: u32) -> u32 {
        key ^ topic.0.wrapping_mul(0x9E37_79B1)
    }
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct TimerRow {
    pub due_ms: i64,
    pub at: u32,
    pub size: u32,
}

/// A segment's queues and timers. Only the timers are in order yet.
#[derive(Clone, Default)]
pub(super) struct Rows {
    pub queues: Vec<QueueRow>,
    pub entries: Vec<EntryRow>,
    pub timers: Vec<TimerRow>,
    /// The topics of those timers. The file does not hold them.
    pub timer_topics: BTreeSet<TopicId>,
}

/// What goes into a file.
pub(crate) struct IndexContents {
    pub positions: Range<Position>,
    pub(super) thinned_bytes: Option<u64>,
    pub(super) times: Option<TimeSpan>,
    pub(super) keys: Vec<KeyRow>,
    pub(super) rows: Rows,
}

impl IndexContents {
    /// Sorts the rows, and writes the file in place of any other.
    pub(super) fn write(&mut self, files: &Files) -> Result<Summary, Error> {
        let Rows { queues, entries, timers, .. } = &mut self.rows;
        queues.sort_unstable_by_key(|row| row.queue);
        self.keys.sort_unstable_by_key(|row| u64::from(row.hash) << 32 | u64::from(row.at));

        let mut summary = Summary {
            magic: MAGIC,
            format: PAGED_LAYOUT,
            fingerprint: 0,
            base: self.positions.start,
            end: self.positions.end,
            // Zero would say that the segment is whole.
            thinned_bytes: self.thinned_bytes.map_or(0, |bytes| bytes.max(1)),
            times: self.times.unwrap_or(TimeSpan::EMPTY),
            queues: queues.len() as u32,
            entries: entries.len() as u32,
            keys: self.keys.len() as u32,
            timers: timers.len() as u32,
        };
        let sections = [queues.as_bytes(), entries.as_bytes(), self.keys.as_bytes(), timers.as_bytes()];
        let mut fingerprint = xxh3_64(summary.as_bytes());
        for section in sections {
            fingerprint = xxh3_64_with_seed(section, fingerprint);
        }
        summary.fingerprint = fingerprint;

        let name = FileName::Index(summary.base);
        let mut parts = vec![summary.as_bytes()];
        parts.extend(sections);
        let written = files.replace(&files.path(name), |file| pages::write(file, fingerprint, &parts));
        // Even after a failure the new file may have the name.
        files.forget(name);
        written?;
        Ok(summary)
    }
}

/// Looks things up in one file.
pub(crate) struct IndexReader<'a> {
    pages: Pages<'a>,
    base: Position,
    segment_bytes: u64,
    queues: Section<QueueRow>,
    entries: Section<EntryRow>,
    keys: Section<KeyRow>,
    timers: Section<TimerRow>,
}

impl<'a> IndexReader<'a> {
    pub(super) fn new(files: &'a Files, summary: &Summary, wait: Wait) -> Self {
        let queues = Section::<QueueRow>::new(size_of::<Summary>() as u64, summary.queues);
        let entries = Section::<EntryRow>::new(queues.end(), summary.entries);
        let keys = Section::<KeyRow>::new(entries.end(), summary.keys);
        let timers = Section::<TimerRow>::new(keys.end(), summary.timers);
        let pages = Pages::new(files, FileName::Index(summary.base), summary.fingerprint, wait);
        Self { pages, base: summary.base, segment_bytes: summary.end - summary.base, queues, entries, keys, timers }
    }

    fn position(&self, at: u32) -> Position {
        self.base + u64::from(at)
    }

    fn is_plausible_record(&self, at: u32, size: u32) -> bool {
        u64::from(at) < self.segment_bytes && size as usize <= MAX_FRAME_BYTES
    }

    fn is_plausible_queue(&self, row: &QueueRow) -> bool {
        let has_entries = u64::from(row.slot) + u64::from(row.count) <= self.entries.rows().into();
        let has_offsets = (Offset(row.count.into())..=Offset(MAX_SIGNED)).contains(&row.end);
        has_entries && has_offsets && row.bytes <= self.segment_bytes
    }

    fn queue_rows(&mut self, slot: u32, count: u32) -> Result<Vec<QueueRow>, Error> {
        let rows = self.queues.read(&mut self.pages, slot, count)?;
        if !rows.iter().all(|row| self.is_plausible_queue(row)) {
            return Err(self.pages.out_of_range());
        }
        Ok(rows)
    }

    pub fn queues(&mut self) -> Result<Vec<QueueRow>, Error> {
        self.queue_rows(0, u32::MAX)
    }

    pub fn queues_of(&mut self, topic: TopicId) -> Result<Vec<QueueRow>, Error> {
        let first = self.queues.search(&mut self.pages, |row| row.queue.topic < topic)?;
        let end = self.queues.search(&mut self.pages, |row| row.queue.topic <= topic)?;
        self.queue_rows(first, end.saturating_sub(first))
    }

    /// A queue's row, unless the queue is younger than the segment.
    pub fn queue(&mut self, queue: QueueId) -> Result<Option<QueueRow>, Error> {
        let slot = self.queues.search(&mut self.pages, |row| row.queue < queue)?;
        Ok(self.queue_rows(slot, 1)?.pop().filter(|row| row.queue == queue))
    }

    /// Up to `count` of a row's entries, leaving out those before `offset`.
    pub fn entries(&mut self, row: &QueueRow, offset: Offset, count: u32) -> Result<Vec<Entry>, Error> {
        let skipped = offset.beyond(row.offsets().start).min(row.count.into()) as u32;
        let rows = self.entries.read(&mut self.pages, row.slot + skipped, count.min(row.count - skipped))?;
        if !rows.iter().all(|row| self.is_plausible_record(row.at, row.size)) {
            return Err(self.pages.out_of_range());
        }
        Ok(rows.iter().map(|row| Entry { position: self.position(row.at), size: row.size, tag: row.tag }).collect())
    }

    /// The positions of the records with a key of this hash, oldest first.
    pub fn positions_of_key(&mut self, hash: u32) -> Result<Vec<Position>, Error> {
        let first = self.keys.search(&mut self.pages, |row| row.hash < hash)?;
        let end = self.keys.search(&mut self.pages, |row| row.hash <= hash)?;
        let rows = self.keys.read(&mut self.pages, first, end.saturating_sub(first))?;
        Ok(rows.iter().map(|row| self.position(row.at)).collect())
    }

    /// Up to `count` timers from `slot`, in the order in which they fire.
    pub fn timers(&mut self, slot: u32, count: u32) -> Result<Vec<Timer>, Error> {
        let rows = self.timers.read(&mut self.pages, slot, count)?;
        if !rows.iter().all(|row| self.is_plausible_record(row.at, row.size)) {
            return Err(self.pages.out_of_range());
        }
        let timer = |row: &TimerRow| Timer { due_ms: row.due_ms, position: self.position(row.at), size: row.size };
        Ok(rows.iter().map(timer).collect())
    }

    /// Reads every page, and returns the timers.
    pub fn verify(&mut self) -> Result<Vec<Timer>, Error> {
        self.pages.verify(self.timers.start())?;
        self.timers(0, u32::MAX)
    }
}
