//! The index of a segment that is open or closed, as far as the queues and the timers do not hold it.

use ogive_model::Position;

use super::file::{IndexContents, KeyRow, Rows};
use crate::format::TimeSpan;
use crate::format::record::Record;

/// A segment is closed early at this many frames, messages and keys, which holds its index in memory to about 30 MiB
/// and its replay to a fraction of a second.
const MAX_ROWS: usize = 1_500_000;

/// A segment whose index is in memory.
#[derive(Default)]
pub(crate) struct UnsealedSegment {
    base: Position,
    frames: usize,
    messages: usize,
    keys: Vec<KeyRow>,
    times: Option<TimeSpan>,
    /// These are copied when it is closed. Later frames delete topics and settle timers, and a power cut may undo those
    /// after the index file is written.
    rows: Rows,
}

impl UnsealedSegment {
    pub(super) fn new(base: Position) -> Self {
        Self { base, ..Self::default() }
    }

    pub fn base(&self) -> Position {
        self.base
    }

    /// The store times of its messages, if it has any.
    pub fn times(&self) -> Option<TimeSpan> {
        self.times
    }

    /// The positions of the records with a key of this hash, oldest first.
    pub fn positions_of_key(&self, hash: u32) -> impl Iterator<Item = Position> {
        self.keys.iter().filter(move |row| row.hash == hash).map(|row| self.base + u64::from(row.at))
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    pub(super) fn is_full(&self) -> bool {
        self.frames + self.messages + self.keys.len() >= MAX_ROWS
    }

    pub(super) fn add_message(&mut self, record: &Record<'_>, time_ms: i64) {
        let at = (record.position() - self.base) as u32;
        let topic = record.queue().topic;
        self.messages += 1;
        self.keys.extend(record.keys().map(|key| KeyRow { hash: KeyRow::hash(topic, key), at }));
        self.times = Some(TimeSpan::widened(self.times, time_ms));
    }

    pub(super) fn add_frame(&mut self) {
        self.frames += 1;
    }

    pub(super) fn forget_keys(&mut self) {
        self.keys.clear();
    }

    pub(super) fn close(&mut self, rows: Rows) {
        self.rows = rows;
    }

    /// A copy of what belongs in its index file, once it is closed at `end`.
    pub(super) fn contents(&self, end: Position) -> IndexContents {
        IndexContents {
            positions: self.base..end,
            thinned_bytes: None,
            times: self.times,
            keys: self.keys.clone(),
            rows: self.rows.clone(),
        }
    }
}
