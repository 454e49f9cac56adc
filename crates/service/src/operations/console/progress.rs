//! How far one group is in one topic, as the details of both show it.

use std::time::Duration;

use ogive_broker::{Backlog, TopicReport};
use ogive_model::Offset;

use crate::Service;

/// One group in one topic.
#[derive(Debug, Clone)]
pub struct TopicProgress {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Messages a second that the group was given over the last ten seconds.
    pub rate: f64,
    /// The messages that it has not consumed.
    pub lag: u64,
    /// The age of the oldest of them.
    pub lag_age: Duration,
    /// Those of them that consumers have been given.
    pub in_flight: u64,
    /// The same for each queue.
    pub queues: Vec<QueueLag>,
}

/// One group in one queue.
#[derive(Debug, Clone)]
pub struct QueueLag {
    /// The queue.
    pub queue: u32,
    /// The first offset that is not consumed.
    pub offset: Offset,
    /// The offset that the queue's next message gets.
    pub end: Offset,
    /// The messages that are not consumed.
    pub lag: u64,
    /// The age of the oldest of them.
    pub lag_age: Duration,
    /// Those of them that consumers have been given.
    pub in_flight: u64,
}

impl TopicProgress {
    /// The backlog's times must have been read.
    pub(super) fn of(service: &Service, backlog: &Backlog) -> Self {
        let queues = backlog.queues.iter().map(|queue| QueueLag {
            queue: queue.queue,
            offset: queue.head,
            end: queue.bounds.end,
            lag: queue.lag,
            lag_age: age_or_zero(service, queue.head_ms),
            in_flight: queue.in_flight,
        });
        Self {
            group: backlog.group.clone(),
            topic: backlog.topic.clone(),
            rate: delivery_rate(service, backlog),
            lag: backlog.lag(),
            lag_age: age_or_zero(service, backlog.oldest_ms()),
            in_flight: backlog.in_flight(),
            queues: queues.collect(),
        }
    }
}

/// Messages a second that the backlog's group was given of its topic.
pub(super) fn delivery_rate(service: &Service, backlog: &Backlog) -> f64 {
    service.shard().stats().consumption(&backlog.group, &backlog.topic).pulled.rate(TopicReport::RATE_SPAN)
}

/// The age of a message, or zero where there is none.
pub(super) fn age_or_zero(service: &Service, stored_ms: Option<i64>) -> Duration {
    stored_ms.map_or(Duration::ZERO, |stored_ms| service.age_of(stored_ms))
}

/// Reads the store times of each backlog's first messages. It may wait for the disk.
pub(super) fn read_times(service: &Service, backlogs: &mut [Backlog]) {
    for backlog in backlogs {
        service.shard().backlogs().read_times(backlog);
    }
}
