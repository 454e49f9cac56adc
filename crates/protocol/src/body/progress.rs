//! How far queues reach, and how far groups have read them.

use std::collections::BTreeMap;

use super::{Queue, bodies};
use crate::json::QueueMap;

bodies! {
    pub struct TopicStatus {
        pub offset_table: QueueMap<QueueStatus>,
        pub topic_put_tps: f64,
    }

    pub struct QueueStatus {
        pub min_offset: i64,
        pub max_offset: i64,
        pub last_update_timestamp: i64,
    }

    pub struct GroupProgress {
        pub offset_table: QueueMap<QueueProgress>,
        pub consume_tps: f64,
    }

    pub struct QueueProgress {
        pub broker_offset: i64,
        pub consumer_offset: i64,
        pub pull_offset: i64,
        /// The store time of the last consumed message.
        pub last_timestamp: i64,
    }

    pub struct TimeSpans {
        pub consume_time_span_set: Vec<TimeSpan>,
    }

    /// Store times in one queue, each -1 if there is no such message.
    pub struct TimeSpan {
        pub message_queue: Queue,
        pub min_time_stamp: i64,
        pub max_time_stamp: i64,
        /// Of the last consumed message, or else of the first.
        pub consume_time_stamp: i64,
        /// The age of the first message that is not consumed, or zero.
        pub delay_time: i64,
    }

    /// The offsets that a consumer holds in its memory.
    pub struct OwnOffsets {
        pub message_queue_table: QueueMap<i64>,
    }

    /// Those of a group's members, by client id.
    pub struct MemberOffsets {
        pub consumer_table: BTreeMap<String, QueueMap<i64>>,
    }

    /// The targets of a reset.
    pub struct Offsets {
        pub offset_table: QueueMap<i64>,
    }

    /// The same, as the C++ client reads them.
    pub struct OffsetList {
        pub offset_table: Vec<QueueOffset>,
    }

    pub struct QueueOffset {
        pub broker_name: String,
        pub offset: i64,
        pub queue_id: i32,
        pub topic: String,
    }
}

impl From<Offsets> for OffsetList {
    fn from(offsets: Offsets) -> Self {
        let entry =
            |(Queue { broker_name, queue_id, topic }, offset)| QueueOffset { broker_name, offset, queue_id, topic };
        Self { offset_table: offsets.offset_table.0.into_iter().map(entry).collect() }
    }
}
