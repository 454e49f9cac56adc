//! What has been pulled, what the user holds, and so how far each queue may be committed. Nothing here does I/O or
//! reads a clock.
//!
//! A message is *unsettled* from its pull until the user is done with it, and *in flight* while the user holds it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::sync::Arc;

use ogive_model::Offset;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Queue, Received};

/// When a consumer stops pulling a queue. Each limit is per queue, and one more pull's messages may pass it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlowControl {
    /// Messages that are pulled but not settled. The default is 1,000.
    pub messages: usize,
    /// Their bytes, as stored. The default is 16 MiB.
    pub bytes: usize,
    /// Offsets from the oldest unsettled message to the newest. It bounds what comes twice after a crash while one
    /// message is stuck. The default is 2,000.
    pub span: u64,
}

impl Default for FlowControl {
    fn default() -> Self {
        Self { messages: 1000, bytes: 16 << 20, span: 2000 }
    }
}

/// A queue gets a new buffer, with a new id, each time that the member takes it up.
pub(super) type BufferId = u64;

/// Names a message that is in flight.
#[derive(Debug, Clone, Copy)]
pub(super) struct DeliveryId {
    pub buffer: BufferId,
    epoch: u64,
    offset: Offset,
}

pub(super) struct NextPull {
    pub epoch: u64,
    pub offset: Offset,
}

/// An offset that has moved since it was last stored.
pub(super) struct PendingCommit {
    buffer: BufferId,
    pub queue: Arc<Queue>,
    pub offset: Offset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Concurrency {
    Concurrent,
    /// A queue hands out nothing while any of its messages is in flight.
    Orderly,
}

/// How a buffer wakes the task of its queue.
#[derive(Default)]
pub(super) struct Signals {
    /// There is room again, or nothing is left in flight.
    pub settled: Notify,
    /// The next pull must start elsewhere.
    pub moved: Notify,
}

struct Pulled {
    offset: Offset,
    /// The message's size, until it is settled.
    unsettled_bytes: Option<usize>,
}

/// The pulled messages of one queue.
#[derive(Default)]
pub(super) struct QueueBuffer {
    queue: Arc<Queue>,
    signals: Arc<Signals>,
    /// It rises with each seek. What was pulled in an earlier epoch does not count.
    epoch: u64,
    /// Where the next pull starts.
    next: Offset,
    /// What was last stored for the group.
    pub committed: Option<Offset>,
    /// How long the queue's lock may be trusted, if it needs one.
    pub locked_until: Option<Instant>,
    /// The messages that are yet to be handed out.
    waiting: VecDeque<Received>,
    /// Every message from the oldest unsettled one on.
    window: VecDeque<Pulled>,
    unsettled_messages: usize,
    unsettled_bytes: usize,
    in_flight: usize,
    /// A message has been put back, and the pause before its retry has not ended.
    is_paused: bool,
    /// It hands out nothing more.
    is_closing: bool,
    is_in_ready_list: bool,
    is_task_waiting_for_room: bool,
}

impl QueueBuffer {
    pub fn new(queue: Arc<Queue>, next: Offset, signals: Arc<Signals>) -> Self {
        Self { queue, next, signals, ..Self::default() }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn unsettled_messages(&self) -> usize {
        self.unsettled_messages
    }

    pub fn has_any_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    /// Everything before this offset is settled.
    pub fn committable(&self) -> Offset {
        self.window.front().map_or(self.next, |oldest| oldest.offset)
    }

    /// Forgets what was pulled, and goes on from `offset`.
    pub fn seek(&mut self, offset: Offset) {
        self.epoch += 1;
        self.next = offset;
        self.waiting.clear();
        self.window.clear();
        self.unsettled_messages = 0;
        self.unsettled_bytes = 0;
        self.signals.settled.notify_one();
        self.signals.moved.notify_one();
    }

    /// From here on, `settled` is signalled when the last message in flight comes back.
    pub fn stop_handing_out(&mut self) {
        self.is_closing = true;
    }

    fn is_full(&self, limits: &FlowControl) -> bool {
        let Some(newest) = self.window.back() else { return false };
        let span = newest.offset - self.committable();
        self.unsettled_messages >= limits.messages || self.unsettled_bytes >= limits.bytes || span >= limits.span
    }

    fn push(&mut self, message: Received) {
        self.next = message.offset.saturating_add(1);
        self.window.push_back(Pulled { offset: message.offset, unsettled_bytes: Some(message.size()) });
        self.unsettled_messages += 1;
        self.unsettled_bytes += message.size();
        self.waiting.push_back(message);
    }

    fn end_flight(&mut self) {
        self.in_flight -= 1;
        if self.is_closing && self.in_flight == 0 {
            self.signals.settled.notify_one();
        }
    }

    fn settle(&mut self, offset: Offset, limits: &FlowControl) {
        // Offsets come from the broker, so one that is settled already is passed over.
        if let Ok(index) = self.window.binary_search_by_key(&offset, |pulled| pulled.offset)
            && let Some(pulled) = self.window.get_mut(index)
            && let Some(bytes) = pulled.unsettled_bytes.take()
        {
            self.unsettled_messages -= 1;
            self.unsettled_bytes -= bytes;
        }
        while self.window.front().is_some_and(|oldest| oldest.unsettled_bytes.is_none()) {
            self.window.pop_front();
        }

        if self.is_task_waiting_for_room && !self.is_full(limits) {
            self.is_task_waiting_for_room = false;
            self.signals.settled.notify_one();
        }
    }
}

/// The buffers that may have something to hand out, in turn.
struct ReadyList {
    ids: VecDeque<BufferId>,
    concurrency: Concurrency,
    /// It wakes one who waits for a message, who wakes the next if more are left.
    arrival: Arc<Notify>,
}

impl ReadyList {
    /// It must follow every change that can let a buffer hand out a message.
    fn add_if_ready(&mut self, id: BufferId, buffer: &mut QueueBuffer) {
        let waits_for_order = self.concurrency == Concurrency::Orderly && buffer.has_any_in_flight();
        let is_blocked = buffer.is_paused || buffer.is_closing || waits_for_order;
        if !buffer.is_in_ready_list && !is_blocked && !buffer.waiting.is_empty() {
            buffer.is_in_ready_list = true;
            self.ids.push_back(id);
            self.arrival.notify_one();
        }
    }
}

/// The buffers of all queues that a member reads. A delivery can outlive its buffer, and then changes nothing.
pub(super) struct Buffers {
    limits: FlowControl,
    by_id: BTreeMap<BufferId, QueueBuffer>,
    ready: ReadyList,
    last_id: BufferId,
}

impl Buffers {
    pub fn new(limits: FlowControl, concurrency: Concurrency, arrival: Arc<Notify>) -> Self {
        let ready = ReadyList { ids: VecDeque::new(), concurrency, arrival };
        Self { limits, by_id: BTreeMap::new(), ready, last_id: 0 }
    }

    pub fn add(&mut self, buffer: QueueBuffer) -> BufferId {
        self.last_id += 1;
        self.by_id.insert(self.last_id, buffer);
        self.last_id
    }

    pub fn remove(&mut self, id: BufferId) {
        self.by_id.remove(&id);
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueBuffer> {
        self.by_id.values()
    }

    pub fn find(&mut self, queue: &Queue) -> Option<&mut QueueBuffer> {
        self.by_id.values_mut().find(|buffer| *buffer.queue == *queue && !buffer.is_closing)
    }

    /// A buffer, for the task that has added it.
    pub fn own(&mut self, id: BufferId) -> &mut QueueBuffer {
        own(&mut self.by_id, id)
    }

    /// It gives `None` if the buffer is full, whose `settled` is then signalled when it has room.
    pub fn next_pull(&mut self, id: BufferId) -> Option<NextPull> {
        let buffer = own(&mut self.by_id, id);
        let is_full = buffer.is_full(&self.limits);
        buffer.is_task_waiting_for_room = is_full;
        if is_full { None } else { Some(NextPull { epoch: buffer.epoch, offset: buffer.next }) }
    }

    /// Adds the result of a pull that began in `epoch`.
    pub fn fill(&mut self, id: BufferId, epoch: u64, messages: Vec<Received>, next: Offset) {
        let buffer = own(&mut self.by_id, id);
        if buffer.epoch != epoch {
            return;
        }
        for message in messages {
            if message.offset >= buffer.next {
                buffer.push(message);
            }
        }
        buffer.next = buffer.next.max(next);
        self.ready.add_if_ready(id, buffer);
    }

    /// Hands up to `count` messages of one queue to `each`, and says whether there were any.
    pub fn take(
        &mut self,
        count: usize,
        now: impl Fn() -> Instant,
        mut each: impl FnMut(DeliveryId, Received),
    ) -> bool {
        while let Some(id) = self.ready.ids.pop_front() {
            // The buffer may have been removed, emptied or stopped since it was listed.
            let Some(buffer) = self.by_id.get_mut(&id) else { continue };
            buffer.is_in_ready_list = false;
            if buffer.locked_until.is_some_and(|until| now() >= until) {
                // Its task gives up a queue whose lock has run out.
                buffer.is_closing = true;
            }
            if buffer.is_paused || buffer.is_closing || buffer.waiting.is_empty() {
                continue;
            }

            let count = count.min(buffer.waiting.len());
            for message in buffer.waiting.drain(..count) {
                each(DeliveryId { buffer: id, epoch: buffer.epoch, offset: message.offset }, message);
            }
            buffer.in_flight += count;

            self.ready.add_if_ready(id, buffer);
            if !self.ready.ids.is_empty() {
                self.ready.arrival.notify_one();
            }
            return true;
        }
        false
    }

    /// The user is done with a message.
    pub fn settle(&mut self, delivery: DeliveryId) {
        let Some(buffer) = self.by_id.get_mut(&delivery.buffer) else { return };
        buffer.end_flight();
        if buffer.epoch == delivery.epoch {
            buffer.settle(delivery.offset, &self.limits);
        }
        self.ready.add_if_ready(delivery.buffer, buffer);
    }

    /// A message is to be handed out again, before those behind it. Returns whether that has paused its buffer, which
    /// the caller must then [resume](Buffers::resume).
    pub fn put_back(&mut self, delivery: DeliveryId, message: Received) -> bool {
        let Some(buffer) = self.by_id.get_mut(&delivery.buffer) else { return false };
        buffer.end_flight();
        if buffer.epoch != delivery.epoch {
            self.ready.add_if_ready(delivery.buffer, buffer);
            return false;
        }

        let index = buffer.waiting.partition_point(|other| other.offset < delivery.offset);
        buffer.waiting.insert(index, message);
        let was_paused = buffer.is_paused;
        buffer.is_paused = true;
        !was_paused
    }

    pub fn resume(&mut self, id: BufferId) {
        let Some(buffer) = self.by_id.get_mut(&id) else { return };
        buffer.is_paused = false;
        self.ready.add_if_ready(id, buffer);
    }

    pub fn pending_commits(&self, ids: impl RangeBounds<BufferId>) -> Vec<PendingCommit> {
        let mut commits = Vec::new();
        for (id, buffer) in self.by_id.range(ids) {
            let offset = buffer.committable();
            if buffer.committed != Some(offset) {
                commits.push(PendingCommit { buffer: *id, queue: buffer.queue.clone(), offset });
            }
        }
        commits
    }

    pub fn note_committed(&mut self, commit: &PendingCommit) {
        // The queue may have been given up while the commit was on its way.
        if let Some(buffer) = self.by_id.get_mut(&commit.buffer) {
            buffer.committed = Some(commit.offset);
        }
    }

    /// Has every offset stored again, whether or not it has moved.
    pub fn forget_commits(&mut self) {
        for buffer in self.by_id.values_mut() {
            buffer.committed = None;
        }
    }
}

#[expect(clippy::expect_used, reason = "only the task that has added a buffer removes it")]
fn own(by_id: &mut BTreeMap<BufferId, QueueBuffer>, id: BufferId) -> &mut QueueBuffer {
    by_id.get_mut(&id).expect("a task's buffer is there until the task removes it")
}
