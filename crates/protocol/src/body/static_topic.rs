//! Static topics, whose queues are numbered across all broker groups. Those numbers are called logical.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{TopicConfig, bodies};

bodies! {
    /// Which of a static topic's queues one broker group has, as routes say it.
    pub struct QueueMapping {
        pub topic: String,
        /// Clients make of it the broker name under which they show the queues.
        pub scope: String,
        pub total_queues: u32,
        /// The broker group.
        pub bname: String,
        /// Rises with each change.
        pub epoch: i64,
        /// By logical number, the number under which the broker group stores the queue.
        pub curr_id_map: BTreeMap<u32, u32>,
    }

    /// The same as tools read and write it, with each queue's past.
    pub struct MappingDetail {
        pub topic: String,
        pub scope: String,
        pub total_queues: u32,
        pub bname: String,
        pub epoch: i64,
        /// By logical number. A queue that has never moved has one location.
        pub hosted_queues: BTreeMap<u32, Vec<QueueLocation>>,
    }

    /// Where a logical queue lies, or once lay.
    pub struct QueueLocation {
        /// How often the queue had moved before.
        #[serde(rename = "gen")]
        pub generation: i32,
        pub bname: String,
        pub queue_id: u32,
        /// The logical offset of the message at `start_offset`.
        pub logic_offset: i64,
        pub start_offset: i64,
    }
}

/// A topic's settings as Apache's tools ask for them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MappedTopicConfig {
    #[serde(flatten)]
    pub config: TopicConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapping_detail: Option<MappingDetail>,
}

impl QueueMapping {
    /// With queues that have never moved.
    pub fn into_detail(self) -> MappingDetail {
        let Self { topic, scope, total_queues, bname, epoch, curr_id_map } = self;
        let location = |queue_id| QueueLocation { bname: bname.clone(), queue_id, ..QueueLocation::default() };
        let hosted_queues =
            curr_id_map.into_iter().map(|(logical, stored)| (logical, vec![location(stored)])).collect();
        MappingDetail { topic, scope, total_queues, bname, epoch, hosted_queues }
    }
}
