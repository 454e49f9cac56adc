//! Messages as clients send and receive them. Each body starts with a label that names the message and the attempt.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ogive_model::message::{Message, property, system_flag};
use ogive_model::{Offset, Position};

pub type MessageId = usize;

static LAST_ID: AtomicUsize = AtomicUsize::new(0);

/// A topic on one shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub name: &'static str,
    pub shard: usize,
    pub queues: u32,
}

/// A message's place within its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub queue: u32,
    pub offset: Offset,
}

#[derive(Debug, Clone)]
pub struct Draft {
    pub id: MessageId,
    pub topic: Topic,
    pub queue: u32,
    pub properties: String,
    pub system_flag: i32,
    /// The length of the body after its label.
    pub padding: usize,
    /// Its receipt names the place at which this very attempt lies. That of a timer, a half or a duplicate does not.
    pub is_placed_at_once: bool,
}

impl Draft {
    pub fn new(topic: Topic) -> Self {
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
        let mut properties = String::new();
        property::push(&mut properties, property::UNIQUE_ID, &format!("ID{id:06}"));
        let queue = fastrand::u32(..topic.queues);
        Self { id, topic, queue, properties, system_flag: 0, padding: fastrand::usize(..100), is_placed_at_once: true }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        property::push(&mut self.properties, name, &value.to_string());
        self
    }

    pub fn placed_later(self) -> Self {
        Self { is_placed_at_once: false, ..self }
    }

    /// As the half message of a transaction.
    pub fn half(self, producer_group: &str) -> Self {
        let half = Self { system_flag: system_flag::HALF, ..self.placed_later() };
        half.with(property::TRANSACTIONAL, true).with(property::PRODUCER_GROUP, producer_group)
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        property::get(&self.properties, name)
    }

    pub fn unique_id(&self) -> &str {
        self.property(property::UNIQUE_ID).unwrap()
    }

    pub fn label(&self, attempt: usize) -> String {
        format!("<m{}/{attempt}>", self.id)
    }

    pub fn body(&self, attempt: usize) -> String {
        self.label(attempt) + &".".repeat(self.padding)
    }
}

/// What `SEND_OK` has said of one attempt.
#[derive(Debug, Clone)]
pub struct Receipt {
    pub attempt: usize,
    pub node: usize,
    pub place: Place,
    pub position: Position,
    pub recall_handle: Option<String>,
    pub began: Duration,
    pub ended: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received {
    pub id: MessageId,
    pub attempt: usize,
    pub topic: String,
    pub place: Place,
    pub position: Position,
    pub stored_ms: i64,
    pub reconsume_times: i32,
    pub system_flag: i32,
    pub properties: String,
}

impl Received {
    /// Nothing if the body has no label.
    pub(super) fn new(message: &Message<'_>) -> Option<Self> {
        let (label, _) = str::from_utf8(message.body).ok()?.strip_prefix("<m")?.split_once('>')?;
        let (id, attempt) = label.split_once('/')?;
        Some(Self {
            id: id.parse().ok()?,
            attempt: attempt.parse().ok()?,
            topic: message.topic.into(),
            place: Place { queue: message.stamp.queue, offset: message.stamp.offset },
            position: message.stamp.position,
            stored_ms: message.stamp.stored_ms,
            reconsume_times: message.reconsume_times,
            system_flag: message.system_flag,
            properties: message.properties.into(),
        })
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        property::get(&self.properties, name)
    }

    pub fn tag(&self) -> Option<&str> {
        self.property(property::TAG)
    }

    pub fn label(&self) -> String {
        format!(
            "<m{}/{}> at {} of queue {} of {}",
            self.id, self.attempt, self.place.offset, self.place.queue, self.topic
        )
    }
}
