//! A group's unsettled messages in one topic.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::Offset;
use ogive_node::collections::HashMap;

use super::filters::PopFilters;
use super::queue::QueueLeases;
use super::records::{OrderKey, PopEvent, QueueOffset, Run, Unsettled};

/// A group admits no more messages of a topic while this many are not settled. Each takes about 100 bytes.
const MAX_UNSETTLED: usize = 200_000;

#[derive(Default)]
pub(crate) struct TopicLeases {
    pub(super) queues: BTreeMap<u32, QueueLeases>,
    by_order_key: HashMap<OrderKey, BTreeSet<QueueOffset>>,
    len: usize,
    pub(super) filters: PopFilters,
}

impl TopicLeases {
    pub fn filters(&self) -> &PopFilters {
        &self.filters
    }

    pub fn has_unsettled(&self) -> bool {
        self.len > 0
    }

    pub fn is_full(&self) -> bool {
        self.len >= MAX_UNSETTLED
    }

    /// A queue that has been scanned.
    pub fn queue(&self, queue: u32) -> Option<&QueueLeases> {
        self.queues.get(&queue)
    }

    pub fn queues(&self) -> impl Iterator<Item = (u32, &QueueLeases)> {
        self.queues.iter().map(|(queue, leases)| (*queue, leases))
    }

    pub fn get(&self, at: QueueOffset) -> Option<&Unsettled> {
        self.queue(at.queue)?.get(at.offset)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueOffset, &Unsettled)> {
        self.queues().flat_map(|(queue, leases)| {
            leases.iter().map(move |(offset, message)| (QueueOffset { queue, offset }, message))
        })
    }

    /// The messages that have an order key, in their order.
    pub fn with_order_key(&self, key: OrderKey) -> impl Iterator<Item = QueueOffset> {
        self.by_order_key.get(&key).into_iter().flatten().copied()
    }

    /// The messages that lie before their queue's `start`, and can be settled. One whose lease runs is left to its
    /// consumer, and holds up those with its order key, unless there is no room for more.
    pub fn removed(&self, start: impl Fn(u32) -> Offset, now_ms: i64) -> impl Iterator<Item = QueueOffset> {
        let before_start = self.queues().flat_map(move |(queue, leases)| {
            leases.before(start(queue)).map(move |(offset, message)| (QueueOffset { queue, offset }, message))
        });
        before_start.filter(move |(_, message)| self.is_full() || message.is_visible(now_ms)).map(|(at, _)| at)
    }

    /// Returns the queues in which the group's offset may have moved.
    pub(super) fn apply(&mut self, event: PopEvent) -> BTreeSet<u32> {
        let mut moved = BTreeSet::new();
        match event {
            PopEvent::Admitted { queue, cursor, messages } => {
                self.queues.entry(queue).or_default().cursor = cursor;
                for (offset, message) in messages {
                    self.put(QueueOffset { queue, offset }, message);
                }
                moved.insert(queue);
            }
            PopEvent::Leased { runs, lease, counted } => {
                for at in runs.into_iter().flat_map(Run::messages) {
                    if let Some(&message) = self.get(at) {
                        let deliveries = message.deliveries.saturating_add_signed(counted);
                        self.put(at, Unsettled { deliveries, lease: Some(lease), ..message });
                    }
                }
            }
            PopEvent::Settled { runs } => {
                for at in runs.into_iter().flat_map(Run::messages) {
                    self.settle(at);
                    moved.insert(at.queue);
                }
            }
        }
        moved
    }

    /// Forgets a queue, which will be admitted anew.
    pub(super) fn clear(&mut self, queue: u32) {
        if let Some(leases) = self.queue(queue) {
            let offsets: Vec<_> = leases.offsets_from(Offset::ZERO).collect();
            for offset in offsets {
                self.settle(QueueOffset { queue, offset });
            }
        }
        self.queues.remove(&queue);
        self.filters.forget_queue(queue);
    }

    /// Adds or replaces a message.
    fn put(&mut self, at: QueueOffset, message: Unsettled) {
        self.unmark_first(at, message.order_key);
        if let Some(key) = message.order_key {
            self.by_order_key.entry(key).or_default().insert(at);
        }
        if self.queues.entry(at.queue).or_default().insert(at.offset, message).is_none() {
            self.len += 1;
        }
        self.mark_first(at, message.order_key);
    }

    fn settle(&mut self, at: QueueOffset) {
        let order_key = self.get(at).and_then(|message| message.order_key);
        self.unmark_first(at, order_key);
        if let Some(key) = order_key {
            let ordered = self.by_order_key.entry(key).or_default();
            ordered.remove(&at);
            if ordered.is_empty() {
                self.by_order_key.remove(&key);
            }
        }
        self.filters.forget(at);
        if self.queues.entry(at.queue).or_default().remove(at.offset).is_some() {
            self.len -= 1;
        }
        self.mark_first(at, order_key);
    }

    /// The message that is ready among those with an order key. Without one, that is the message `at` itself.
    fn first(&mut self, at: QueueOffset, order_key: Option<OrderKey>) -> Option<(&mut QueueLeases, Offset)> {
        let first = match order_key {
            Some(key) => self.with_order_key(key).next()?,
            None => at,
        };
        Some((self.queues.get_mut(&first.queue)?, first.offset))
    }

    fn mark_first(&mut self, at: QueueOffset, order_key: Option<OrderKey>) {
        if let Some((queue, offset)) = self.first(at, order_key) {
            queue.mark_ready(offset);
        }
    }

    fn unmark_first(&mut self, at: QueueOffset, order_key: Option<OrderKey>) {
        if let Some((queue, offset)) = self.first(at, order_key) {
            queue.unmark_ready(offset);
        }
    }
}
