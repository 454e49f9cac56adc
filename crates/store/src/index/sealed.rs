//! A sealed segment, as its index file describes it, and what has been learnt of it since that was opened.

use std::collections::BTreeSet;
use std::ops::Range;

use ogive_model::{Position, TopicId};
use parking_lot::Mutex;

use super::file::{IndexContents, IndexReader, Summary};
use super::sealed_timers::SealedTimers;
use crate::disk::Wait;
use crate::error::Error;
use crate::format::TimeSpan;
use crate::segment::Files;

/// Counts of all that can make a segment's records useless. While they stand, so does its [`Usage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ChangeCounts {
    pub trims: u64,
    pub timer_settlements: u64,
    pub held_records: usize,
}

/// How much of a sealed segment was live when retention last measured it. That can only have fallen since.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The counts at that time, or nothing if it was never measured.
    pub measured_under: Option<ChangeCounts>,
    /// The end of the log at that time.
    pub as_of: Position,
    /// The size of its messages that queues hold.
    pub queued_bytes: u64,
    /// That, and the size of its pending timers and held records unless the queues alone hold half of it.
    pub live_bytes: u64,
    pub stored_bytes: u64,
    /// Thinning has met a live record that is damaged.
    pub is_damaged: bool,
}

impl Usage {
    pub fn is_dead(&self) -> bool {
        self.measured_under.is_some() && self.live_bytes == 0
    }

    /// Whether a queue may still hold one of its messages.
    pub fn is_queued(&self) -> bool {
        self.measured_under.is_none() || self.queued_bytes > 0
    }
}

/// A new one takes its place when the index file is written anew.
pub(crate) struct SealedSegment {
    summary: Summary,
    timers: SealedTimers,
    usage: Mutex<Usage>,
}

impl SealedSegment {
    fn new(summary: Summary, timer_topics: Option<BTreeSet<TopicId>>) -> Self {
        Self { summary, timers: SealedTimers::new(summary.timers, timer_topics), usage: Mutex::default() }
    }

    /// Writes a segment's index file, in place of any other.
    pub fn write(files: &Files, mut contents: IndexContents) -> Result<Self, Error> {
        let summary = contents.write(files)?;
        Ok(Self::new(summary, Some(contents.rows.timer_topics)))
    }

    /// Reads the start of a segment's index file.
    pub fn open(files: &Files, base: Position) -> Result<Self, Error> {
        Ok(Self::new(Summary::read(files, base)?, None))
    }

    pub fn base(&self) -> Position {
        self.summary.base
    }

    pub fn end(&self) -> Position {
        self.summary.end
    }

    pub fn positions(&self) -> Range<Position> {
        self.base()..self.end()
    }

    /// Whether its frames are gone, or are about to be.
    pub fn is_thinned(&self) -> bool {
        self.summary.thinned_bytes > 0
    }

    /// The size of its frames, or of its records if it is thinned.
    pub fn bytes(&self) -> u64 {
        if self.is_thinned() { self.summary.thinned_bytes } else { self.end() - self.base() }
    }

    /// The store times of its messages, if it has any.
    pub fn times(&self) -> Option<TimeSpan> {
        self.summary.times.unless_empty()
    }

    pub fn timers(&self) -> &SealedTimers {
        &self.timers
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// Takes a new measurement. Damage that was noted stays.
    pub fn set_usage(&self, measured: Usage) {
        let mut usage = self.usage.lock();
        *usage = Usage { is_damaged: usage.is_damaged, ..measured };
    }

    pub fn note_damage(&self) {
        self.usage.lock().is_damaged = true;
    }

    pub fn reader<'a>(&self, files: &'a Files, wait: Wait) -> IndexReader<'a> {
        IndexReader::new(files, &self.summary, wait)
    }
}
