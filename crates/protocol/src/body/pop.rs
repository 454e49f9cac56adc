//! POP, and the broker's assignment of queues.

use super::{MessageModel, Queue, bodies};
use crate::json;

bodies! {
    pub struct AssignmentRequest {
        pub topic: String,
        pub consumer_group: String,
        pub client_id: String,
        pub message_model: MessageModel,
        pub strategy_name: String,
    }

    pub struct Assignments {
        pub message_queue_assignments: Vec<Assignment>,
    }

    /// Queue -1 stands for all of a broker's.
    pub struct Assignment {
        pub message_queue: Queue,
        /// `POP` or `PULL`.
        pub mode: String,
    }

    pub struct ModeRequest {
        pub topic: String,
        pub consumer_group: String,
        #[serde(deserialize_with = "mode")]
        pub mode: String,
    }

    pub struct Acks {
        pub acks: Vec<Ack>,
    }

    /// Messages of one pop and one queue.
    pub struct Ack {
        #[serde(rename = "c", alias = "consumerGroup")]
        pub group: String,
        #[serde(rename = "t", alias = "topic")]
        pub topic: String,
        #[serde(rename = "q", alias = "queueId")]
        pub queue: u32,
        #[serde(rename = "so", alias = "startOffset")]
        pub first: u64,
        #[serde(rename = "pt", alias = "popTime")]
        pub stamp_ms: i64,
        /// In base64. Bit n, lowest first, is offset `first` + n.
        #[serde(rename = "b", alias = "bitSet")]
        pub bits: String,
    }
}

fn mode<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    json::constant_name(from, &["PULL", "POP"])
}
