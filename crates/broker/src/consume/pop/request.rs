//! A pop and its answer.

use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::Offset;

use crate::state::leases::QueueOffset;

/// A request for messages under leases.
#[derive(Debug, Clone)]
pub struct Pop {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// One queue, or all.
    pub queue: Option<u32>,
    /// Which messages it wants.
    pub selector: Selector,
    /// The most messages to return, from 1 to 32.
    pub max_messages: u32,
    /// How long until they return, unless they are acknowledged.
    pub invisible: Duration,
    /// The leases are renewed instead, for as long as the connection is in the group.
    pub renew: bool,
    /// How long to wait for a message.
    pub hold: Duration,
    /// The order within each message group is kept, whatever the consumer group's setting.
    pub ordered: bool,
    /// A group that is new to the topic reads all of it.
    pub from_start: bool,
    /// If the group is bound to a topic's lite topics, those that this consumer wants.
    pub lite_topics: Vec<String>,
}

/// The answer to a pop.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Popped {
    /// The messages, one after another in their stored layout. Each counts its earlier deliveries as failures.
    pub messages: Vec<u8>,
    /// The queue and the offset of each.
    pub offsets: Vec<QueueOffset>,
    /// It tells this delivery from others of the same messages.
    pub stamp_ms: i64,
}

impl Popped {
    /// The handle of each message.
    pub fn handles(&self) -> impl Iterator<Item = ReceiptHandle> {
        self.offsets.iter().map(|at| ReceiptHandle::new(*at, self.stamp_ms))
    }
}

/// Names one delivery of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReceiptHandle {
    /// The message's queue.
    pub queue: u32,
    /// Its offset there.
    pub offset: Offset,
    /// The delivery's [`Popped::stamp_ms`].
    pub stamp_ms: i64,
}

impl ReceiptHandle {
    pub(super) fn new(QueueOffset { queue, offset }: QueueOffset, stamp_ms: i64) -> Self {
        Self { queue, offset, stamp_ms }
    }

    pub(super) fn at(self) -> QueueOffset {
        QueueOffset { queue: self.queue, offset: self.offset }
    }
}

/// Whether a delivery counts towards the group's limit of retries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It does.
    Counted,
    /// It does not: the message's next delivery is the same attempt again.
    NotCounted,
}
