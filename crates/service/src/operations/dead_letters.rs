//! Counting, reading, redriving and purging dead letters. Each change gives how many messages it concerns.

use ogive_broker::DeadLetterQueue;
use ogive_model::{Result, name};

use crate::{Call, Operation};

/// Gives the groups that have dead letters.
#[derive(Debug, Clone, Copy)]
pub struct CountDeadLetters {
    /// Whether to read the store time of each group's newest.
    pub with_times: bool,
}

impl Operation for CountDeadLetters {
    type Reply = Vec<(DeadLetterQueue, Option<i64>)>;

    async fn run(self, call: &Call) -> Result<Self::Reply> {
        let viewer = call.viewer();
        let mut counted = Vec::new();
        for queue in call.shard().dead_letters().queues() {
            if !viewer.counts_dead_letters(&queue.group) {
                continue;
            }
            let newest_ms = if self.with_times { newest_ms(call, &queue.group).await? } else { None };
            counted.push((queue, newest_ms));
        }
        Ok(counted)
    }
}

async fn newest_ms(call: &Call, group: &str) -> Result<Option<i64>> {
    let topic = name::dead_letter_topic(group);
    let lookup = call.shard().lookup();
    let newest = lookup.bounds(&topic, 0).end.saturating_sub(1);
    lookup.stored_ms(call.connection(), &topic, 0, newest).await
}

/// Gives a group's dead letters, oldest first, in their stored layout.
#[derive(Debug, Clone)]
pub struct ReadDeadLetters {
    /// The consumer group.
    pub group: String,
    /// How many to pass over.
    pub skip: u64,
    /// The most to return.
    pub limit: u32,
}

impl Operation for ReadDeadLetters {
    type Reply = Vec<u8>;

    async fn run(self, call: &Call) -> Result<Vec<u8>> {
        call.shard().dead_letters().read(call.connection(), &self.group, self.skip, self.limit).await
    }
}

/// Starts giving a group its dead letters back.
#[derive(Debug, Clone)]
pub struct StartRedrive {
    /// The consumer group.
    pub group: String,
    /// Only the oldest this many.
    pub limit: Option<u64>,
    /// As fast as they can be stored, unless this is given.
    pub per_second: Option<u32>,
}

impl Operation for StartRedrive {
    type Reply = u64;

    async fn run(self, call: &Call) -> Result<u64> {
        call.shard().dead_letters().redrive(&self.group, self.limit, self.per_second).await
    }
}

/// Stops a group's redrive.
#[derive(Debug, Clone)]
pub struct StopRedrive {
    /// The consumer group.
    pub group: String,
}

impl Operation for StopRedrive {
    type Reply = u64;

    async fn run(self, call: &Call) -> Result<u64> {
        call.shard().dead_letters().stop_redrive(&self.group).await
    }
}

/// Deletes a group's dead letters.
#[derive(Debug, Clone)]
pub struct PurgeDeadLetters {
    /// The consumer group.
    pub group: String,
    /// Only those stored before this time.
    pub before_ms: Option<i64>,
}

impl Operation for PurgeDeadLetters {
    type Reply = u64;

    async fn run(self, call: &Call) -> Result<u64> {
        call.shard().dead_letters().purge(call.connection(), &self.group, self.before_ms).await
    }
}
