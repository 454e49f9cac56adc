//! How far queues reach, and how far groups have read them.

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
