//! What has been learnt of one sealed segment's timers, so that its index file need not be read again for it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use ogive_model::TopicId;
use parking_lot::{Mutex, MutexGuard};

/// Timers are named by their slots in the index file, which are in the order of firing.
pub(crate) struct SealedTimers {
    count: u32,
    /// No timer before this slot is pending.
    first_pending: AtomicU32,
    /// No pending timer is due before this. The maximum means that none is left.
    next_due_ms: AtomicI64,
    cancellations: Mutex<Cancellations>,
}

impl SealedTimers {
    /// `topics` are at least those of the timers. They are unknown in a segment that was sealed before the store was
    /// opened.
    pub(super) fn new(count: u32, topics: Option<BTreeSet<TopicId>>) -> Self {
        let next_due_ms = if count == 0 { i64::MAX } else { i64::MIN };
        let cancellations = Cancellations { slots: Vec::new(), other_topics: topics, deletions_seen: 0 };
        Self { count, first_pending: 0.into(), next_due_ms: next_due_ms.into(), cancellations: cancellations.into() }
    }

    /// Whether the segment has no timer at all, pending or not.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many may be pending.
    pub fn left(&self) -> usize {
        let first = self.first_pending();
        self.count.saturating_sub(first) as usize - self.cancellations().count_from(first)
    }

    pub fn first_pending(&self) -> u32 {
        self.first_pending.load(Relaxed)
    }

    pub(super) fn note_none_pending_before(&self, slot: u32) {
        self.first_pending.fetch_max(slot, Relaxed);
    }

    pub(super) fn next_due_ms(&self) -> i64 {
        self.next_due_ms.load(Relaxed)
    }

    pub(super) fn note_none_due_before(&self, time_ms: i64) {
        self.next_due_ms.fetch_max(time_ms, Relaxed);
    }

    pub fn cancellations(&self) -> MutexGuard<'_, Cancellations> {
        self.cancellations.lock()
    }
}

/// The timers that will not fire because their topics are deleted.
pub(crate) struct Cancellations {
    /// Their slots, in order.
    slots: Vec<u32>,
    /// The topics of the other timers, if they are known.
    other_topics: Option<BTreeSet<TopicId>>,
    /// How many topics had been deleted at the last look.
    pub deletions_seen: u64,
}

impl Cancellations {
    pub(super) fn contains(&self, slot: u32) -> bool {
        self.slots.binary_search(&slot).is_ok()
    }

    fn count_from(&self, slot: u32) -> usize {
        self.slots.len() - self.slots.partition_point(|cancelled| *cancelled < slot)
    }

    pub fn other_topics(&self) -> Option<BTreeSet<TopicId>> {
        self.other_topics.clone()
    }

    pub fn replace(&mut self, slots: Vec<u32>, other_topics: BTreeSet<TopicId>) {
        assert!(slots.is_sorted(), "cancelled timers are found by a binary search");
        self.slots = slots;
        self.other_topics = Some(other_topics);
    }
}
