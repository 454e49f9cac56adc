//! Finding offsets and messages. Messages are given one after another, in their stored layout.

use std::ops::RangeInclusive;

use ogive_broker::{Boundary, Key};
use ogive_model::{ErrorKind, Offset, Position, Result};

use crate::{Call, Operation};

/// Gives the offset of a queue's oldest message.
#[derive(Debug, Clone)]
pub struct GetQueueStart {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
}

impl Operation for GetQueueStart {
    type Reply = Offset;

    async fn run(self, call: &Call) -> Result<Offset> {
        Ok(call.shard().lookup().bounds(&self.topic, self.queue).start)
    }
}

/// Gives the offset that a queue's next message gets. A consumer may take its place from it, so the leader answers.
#[derive(Debug, Clone)]
pub struct GetQueueEnd {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
}

impl Operation for GetQueueEnd {
    type Reply = Offset;

    async fn run(self, call: &Call) -> Result<Offset> {
        Ok(call.shard().lookup().bounds(&self.topic, self.queue).end)
    }
}

/// Turns a store time into an offset. A consumer may take its place from it, so the leader answers.
#[derive(Debug, Clone)]
pub struct FindOffsetByTime {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
    /// The time.
    pub time_ms: i64,
    /// Which of the messages around that time is meant.
    pub boundary: Boundary,
}

impl Operation for FindOffsetByTime {
    type Reply = Offset;

    async fn run(self, call: &Call) -> Result<Offset> {
        let Self { topic, queue, time_ms, boundary } = self;
        call.shard().lookup().offset_by_time(call.connection(), &topic, queue, time_ms, boundary).await
    }
}

/// Gives the store time of a queue's oldest message, if it has any.
#[derive(Debug, Clone)]
pub struct GetEarliestTime {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
}

impl Operation for GetEarliestTime {
    type Reply = Option<i64>;

    async fn run(self, call: &Call) -> Result<Option<i64>> {
        let lookup = call.shard().lookup();
        let first = lookup.bounds(&self.topic, self.queue).start;
        lookup.stored_ms(call.connection(), &self.topic, self.queue, first).await
    }
}

/// Gives the message at a position of the log.
#[derive(Debug, Clone)]
pub struct ReadMessageAt {
    /// Where it lies.
    pub position: Position,
}

impl Operation for ReadMessageAt {
    type Reply = Vec<u8>;

    async fn run(self, call: &Call) -> Result<Vec<u8>> {
        read_message_at(call, self.position).await
    }
}

pub(super) async fn read_message_at(call: &Call, position: Position) -> Result<Vec<u8>> {
    let message = call.shard().lookup().message_at(call.connection(), position).await?;
    message.ok_or_else(|| ErrorKind::Failed.because(format!("no message is stored at position {position}")))
}

/// Gives the messages of a topic that have a key or an id.
#[derive(Debug, Clone)]
pub struct FindMessagesByKey {
    /// The topic.
    pub topic: String,
    /// What they have.
    pub key: Key,
    /// Between which times they were stored.
    pub times_ms: RangeInclusive<i64>,
    /// The most to return.
    pub max_messages: usize,
}

/// The result of a search.
pub struct Found {
    /// The messages.
    pub messages: Vec<u8>,
    /// Up to where the log was searched.
    pub searched_until: Position,
}

impl Operation for FindMessagesByKey {
    type Reply = Found;

    async fn run(self, call: &Call) -> Result<Found> {
        let Self { topic, key, times_ms, max_messages } = self;
        let searched_until = call.shard().committed();
        let messages = call.shard().lookup().find(call.connection(), &topic, key, times_ms, max_messages).await?;
        Ok(Found { messages, searched_until })
    }
}
