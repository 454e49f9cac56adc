//! One queue: its offsets, and its entries in the segments that are not sealed.

use std::collections::{VecDeque, vec_deque};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ogive_model::{Offset, Position};

use crate::format::record::Entry;

/// Offsets come from the disk and from other nodes, so the arithmetic on them saturates.
#[derive(Default)]
pub(crate) struct Queue {
    start: Offset,
    next: Offset,
    added_bytes: u64,
    /// The newest entries, up to `next`.
    entries: VecDeque<Entry>,
    /// A position in the sealed segment that was last read, where the next read most likely goes on.
    read_hint: AtomicU64,
}

impl Queue {
    pub(super) fn new(offsets: Range<Offset>) -> Self {
        Self { start: offsets.start, next: offsets.end, ..Self::default() }
    }

    /// Its offsets, those that are not yet committed included.
    pub fn offsets(&self) -> Range<Offset> {
        self.start..self.next
    }

    /// Its offsets, leaving out the messages at or after `position`.
    pub fn offsets_before(&self, position: Position) -> Range<Offset> {
        let has_later = self.entries.back().is_some_and(|last| last.position >= position);
        let later = if has_later { self.entries.len() - self.count_before(position) } else { 0 };
        self.start..self.next.saturating_sub(later as u64).max(self.start)
    }

    /// Rises by the size of each message.
    pub fn added_bytes(&self) -> u64 {
        self.added_bytes
    }

    /// The offset from which its entries are in memory.
    pub fn first_in_memory(&self) -> Offset {
        self.next.saturating_sub(self.entries.len() as u64)
    }

    /// The entries in memory that have `offset` or a later one.
    pub fn entries_from(&self, offset: Offset) -> vec_deque::Iter<'_, Entry> {
        let skipped = offset.beyond(self.first_in_memory()) as usize;
        self.entries.range(skipped.min(self.entries.len())..)
    }

    pub(super) fn entries_at_or_after(&self, position: Position) -> vec_deque::Iter<'_, Entry> {
        self.entries.range(self.count_before(position)..)
    }

    fn count_before(&self, position: Position) -> usize {
        self.entries.partition_point(|entry| entry.position < position)
    }

    pub fn read_hint(&self) -> Position {
        Position(self.read_hint.load(Relaxed))
    }

    pub fn set_read_hint(&self, position: Position) {
        self.read_hint.store(position.0, Relaxed);
    }

    pub(super) fn push(&mut self, offset: Offset, entry: Entry) {
        self.next = offset.saturating_add(1);
        self.added_bytes += u64::from(entry.size);
        self.entries.push_back(entry);
    }

    /// Moves its start forward, but not past its end.
    pub(super) fn trim(&mut self, start: Offset) {
        self.start = self.start.max(start.min(self.next));
    }

    pub(super) fn set_start(&mut self, start: Offset) {
        self.start = start;
    }

    pub(super) fn forget_entries_before(&mut self, position: Position) {
        let forgotten = self.count_before(position);
        self.entries.drain(..forgotten);
        // It keeps room for as many again, so that a steady queue does not grow anew in each segment.
        self.entries.shrink_to(forgotten + self.entries.len());
    }
}
