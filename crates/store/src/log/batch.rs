//! Adding records to the frame that is written next.

use std::ops::Range;

use ogive_model::{Offset, Position, QueueId, TopicId};
use parking_lot::RwLockWriteGuard;
use zerocopy::IntoBytes;

use crate::format::frame::{HEADER_BYTES, MAX_FRAME_BYTES};
use crate::format::record::{HEAD_BYTES, Head, Label, Record, RecordKind, Timer};
use crate::index::{Index, TimerMark};

/// Where a message is about to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    /// Its place in the log.
    pub position: Position,
    /// Its place in its queue, or zero outside one.
    pub offset: Offset,
    /// The store time.
    pub time_ms: i64,
}

/// The records of one frame. Each counts for the next one's decisions at once, and for readers once committed.
///
/// The methods that add a message take a `stamp`, which may write the placement into the frame's copy of the message.
pub struct Batch<'a> {
    index: RwLockWriteGuard<'a, Index>,
    frame: &'a mut Vec<u8>,
    /// The position of the frame.
    start: Position,
    time_ms: i64,
    format: u16,
}

impl<'a> Batch<'a> {
    /// The most that a frame may hold.
    pub const MAX_BYTES: usize = MAX_FRAME_BYTES;

    pub(super) fn new(
        index: RwLockWriteGuard<'a, Index>,
        frame: &'a mut Vec<u8>,
        start: Position,
        time_ms: i64,
        format: u16,
    ) -> Self {
        Self { index, frame, start, time_ms, format }
    }

    /// The position after the last record.
    pub fn end(&self) -> Position {
        self.index.end()
    }

    /// The newest format whose kinds of record it may hold.
    pub fn format(&self) -> u16 {
        self.format
    }

    /// The frame's store time.
    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// A queue's offsets, those not yet committed included.
    pub fn bounds(&self, queue: QueueId) -> Range<Offset> {
        self.index.offsets_before(queue, Position::MAX)
    }

    /// Whether a timer has neither fired nor been recalled.
    pub fn is_pending(&self, timer: Timer) -> bool {
        self.index.timers().is_pending(timer)
    }

    /// Whether a timer was recalled. That is forgotten once a later one has fired.
    pub fn is_recalled(&self, timer: Timer) -> bool {
        self.index.timers().is_recalled(timer)
    }

    /// Appends a message to its queue.
    pub fn enqueue(&mut self, label: Label<'_>, message: &[u8], stamp: impl FnOnce(Placement, &mut [u8])) -> Placement {
        let offset = self.index.offsets(label.queue).end;
        self.push(RecordKind::Queued, label, offset.0, message, stamp)
    }

    /// Takes up the queue's next offset with a message that [is lost](crate::Entry::is_lost).
    pub fn enqueue_lost(&mut self, queue: QueueId) {
        self.enqueue(Label { queue, ..Label::default() }, &[], |_, _| {});
    }

    /// Has a queue that was never used go on from `offset`.
    pub fn begin_queue_at(&mut self, queue: QueueId, offset: Offset) {
        if self.bounds(queue).end == Offset::ZERO
            && let Some(last_skipped) = offset.checked_sub(1)
        {
            self.push_plain(RecordKind::Queued, queue, last_skipped.0, &[]);
            self.trim(queue, offset);
        }
    }

    /// Keeps a message until [`Store::due_timers`](crate::Store::due_timers) returns it.
    pub fn schedule(
        &mut self,
        label: Label<'_>,
        due_ms: i64,
        message: &[u8],
        stamp: impl FnOnce(Placement, &mut [u8]),
    ) -> Placement {
        self.push(RecordKind::Timer, label, due_ms as u64, message, stamp)
    }

    /// Keeps a message outside any queue.
    pub fn hold(&mut self, label: Label<'_>, message: &[u8], stamp: impl FnOnce(Placement, &mut [u8])) -> Placement {
        self.push(RecordKind::Held, label, 0, message, stamp)
    }

    /// Logs a change of the owner's state.
    pub fn log_change(&mut self, change: &[u8]) {
        self.push_plain(RecordKind::State, QueueId::default(), 0, change);
    }

    /// Hides a queue's messages below `start`.
    pub fn trim(&mut self, queue: QueueId, start: Offset) {
        self.push_plain(RecordKind::Trim, queue, start.0, &[]);
    }

    /// Forgets all queues of a topic.
    pub fn drop_topic(&mut self, topic: TopicId) {
        self.push_plain(RecordKind::Drop, QueueId { topic, queue: 0 }, 0, &[]);
    }

    /// Marks `last` as fired, with every timer before it in the [`DueTimers`](crate::DueTimers) that had this
    /// `horizon`.
    pub fn mark_fired(&mut self, last: Timer, horizon: Position) {
        self.push_plain(RecordKind::Fired, QueueId::default(), 0, TimerMark::fired(last, horizon).as_bytes());
    }

    /// Cancels a timer. Returns false if too many cancelled ones are still ahead of their time.
    pub fn recall(&mut self, timer: Timer) -> bool {
        if !self.index.timers().can_recall() {
            return false;
        }
        self.push_plain(RecordKind::Recalled, QueueId::default(), 0, TimerMark::recalled(timer).as_bytes());
        true
    }

    /// Names the nodes that replicate the log from this frame on, whose `index` it is.
    pub(super) fn name_members(&mut self, index: u64, members: &[u8]) {
        self.push_plain(RecordKind::Members, QueueId::default(), index, members);
    }

    /// Adds a record with no tag, keys or stamp.
    fn push_plain(&mut self, kind: RecordKind, queue: QueueId, value: u64, payload: &[u8]) {
        self.push(kind, Label { queue, ..Label::default() }, value, payload, |_, _| {});
    }

    #[inline]
    #[expect(clippy::indexing_slicing, reason = "the frame has only grown since those lengths were taken")]
    fn push(
        &mut self,
        kind: RecordKind,
        label: Label<'_>,
        value: u64,
        payload: &[u8],
        stamp: impl FnOnce(Placement, &mut [u8]),
    ) -> Placement {
        if self.frame.is_empty() {
            self.frame.resize(HEADER_BYTES, 0);
        }
        let record_start = self.frame.len();
        let placement = Placement {
            position: self.start + record_start as u64,
            offset: if kind == RecordKind::Queued { Offset(value) } else { Offset::ZERO },
            time_ms: self.time_ms,
        };

        let keys = &label.keys[..label.keys.len().min(u16::MAX.into())];
        let head = Head {
            length: (HEAD_BYTES + size_of_val(keys) + payload.len()) as u32,
            checksum: 0,
            kind,
            key_count: keys.len() as u16,
            tag: label.tag,
            queue: label.queue,
            value,
        };
        self.frame.extend_from_slice(head.as_bytes());
        self.frame.extend_from_slice(keys.as_bytes());
        let payload_start = self.frame.len();
        self.frame.extend_from_slice(payload);
        stamp(placement, &mut self.frame[payload_start..]);

        let record = Record::parse_own(&self.frame[record_start..], placement.position);
        self.index.add_own(&record, self.time_ms);
        placement
    }
}
