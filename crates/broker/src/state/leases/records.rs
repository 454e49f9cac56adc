//! What the log says of popped messages. The encoding of each type goes by position.

use ogive_model::Offset;
use ogive_node::ConnectionId;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Names a message within its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueOffset {
    /// Its queue.
    pub queue: u32,
    /// Its offset there.
    pub offset: Offset,
}

/// Messages that follow each other in a queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Run {
    pub first: QueueOffset,
    pub count: u32,
}

impl Run {
    pub fn single(first: QueueOffset) -> Self {
        Self { first, count: 1 }
    }

    /// Joins messages that follow each other.
    pub fn join(messages: impl IntoIterator<Item = QueueOffset>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for message in messages {
            match runs.last_mut() {
                Some(run) if run.first.queue == message.queue && run.end() == message.offset => run.count += 1,
                _ => runs.push(Self::single(message)),
            }
        }
        runs
    }

    /// The offset after its last message.
    pub fn end(&self) -> Offset {
        self.first.offset + u64::from(self.count)
    }

    pub fn messages(self) -> impl Iterator<Item = QueueOffset> {
        self.first.offset.until(self.end()).map(move |offset| QueueOffset { queue: self.first.queue, offset })
    }
}

/// Messages with the same order key are delivered one after another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct OrderKey(u64);

impl OrderKey {
    /// That of a message group, or of a lite topic.
    pub fn of_name(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    /// That of the messages in a queue that name neither.
    pub fn of_queue(queue: u32) -> Self {
        Self(queue.into())
    }
}

/// One delivery of a message.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// The wall clock when it was given, and later than that of the one before: a receipt handle names it.
    pub stamp_ms: i64,
    pub until_ms: i64,
    /// The connection for whose life it is renewed. A client that has come back on another may never have got it.
    pub holder: Option<ConnectionId>,
}

/// A message that was admitted and is not settled yet.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Unsettled {
    pub size: u32,
    pub order_key: Option<OrderKey>,
    pub deliveries: u32,
    /// Its last lease, which may have ended.
    pub lease: Option<Lease>,
    /// From when it is settled instead of being delivered.
    pub expires_ms: Option<i64>,
}

impl Unsettled {
    /// One that has never been delivered, and does not expire.
    pub fn new(size: u32, order_key: Option<OrderKey>) -> Self {
        Self { size, order_key, deliveries: 0, lease: None, expires_ms: None }
    }

    /// Whether no lease on it is running.
    pub fn is_visible(&self, now_ms: i64) -> bool {
        self.lease.is_none_or(|lease| lease.until_ms <= now_ms)
    }
}

/// What happens to a group's messages in one topic.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum PopEvent {
    /// A scan of a queue has come as far as `cursor`, and found these.
    Admitted {
        queue: u32,
        cursor: Offset,
        messages: Vec<(Offset, Unsettled)>,
    },
    /// Messages get a lease, and their counts of deliveries change by `counted`.
    Leased {
        runs: Vec<Run>,
        lease: Lease,
        counted: i32,
    },
    Settled {
        runs: Vec<Run>,
    },
}
