//! Who is connected, what they subscribe to, and which queues they lock.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Queue, bodies};
use crate::json::{self, QueueMap};

/// The kinds of consumer.
pub mod consume_type {
    pub const PUSH: &str = "CONSUME_PASSIVELY";
    pub const PULL: &str = "CONSUME_ACTIVELY";
    pub const POP: &str = "CONSUME_POP";
}

/// In the order of Java's ordinals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum MessageModel {
    /// Every member reads every queue, and keeps its own offsets.
    Broadcasting,
    /// Members divide the queues among them, as they do in every other model that clients know.
    #[default]
    #[serde(other)]
    Clustering,
}

bodies! {
    pub struct Heartbeat {
        #[serde(rename = "clientID")]
        pub client_id: String,
        pub producer_data_set: Vec<ProducerData>,
        pub consumer_data_set: Vec<ConsumerData>,
        /// The subscriptions are left out, because the client takes them to be known.
        pub without_sub: bool,
    }

    pub struct ProducerData {
        pub group_name: String,
    }

    pub struct ConsumerData {
        pub group_name: String,
        /// One of [`consume_type`].
        #[serde(deserialize_with = "consume_type")]
        pub consume_type: String,
        pub message_model: MessageModel,
        /// `CONSUME_FROM_LAST_OFFSET`, `CONSUME_FROM_FIRST_OFFSET` or `CONSUME_FROM_TIMESTAMP`.
        #[serde(deserialize_with = "consume_from_where")]
        pub consume_from_where: String,
        pub subscription_data_set: Vec<SubscriptionData>,
    }

    pub struct SubscriptionData {
        pub topic: String,
        /// The filter's text. It alone counts: clients disagree on how to hash tags.
        pub sub_string: String,
        /// `TAG` or `SQL92`.
        pub expression_type: String,
        pub sub_version: i64,
        /// Apache's broker filters by these tags' hashes, in `code_set`.
        pub tags_set: Vec<String>,
        #[serde(skip_deserializing)]
        pub code_set: Vec<i32>,
    }

    pub struct FilterCheck {
        pub subscription_data: SubscriptionData,
    }

    pub struct MemberIds {
        pub consumer_id_list: Vec<String>,
    }

    /// Locks or unlocks queues.
    pub struct LockRequest {
        pub consumer_group: String,
        pub client_id: String,
        pub mq_set: Vec<Queue>,
    }

    pub struct LocksGranted {
        #[serde(rename = "lockOKMQSet")]
        pub queues: Vec<Queue>,
    }

    pub struct Connection {
        pub client_id: String,
        pub client_addr: String,
        pub language: String,
        pub version: i32,
    }

    pub struct ProducerConnections {
        pub connection_set: Vec<Connection>,
    }

    pub struct ConsumerConnections {
        pub connection_set: Vec<Connection>,
        pub subscription_table: BTreeMap<String, SubscriptionData>,
        pub consume_type: String,
        pub message_model: MessageModel,
        pub consume_from_where: String,
    }

    /// What a consumer tells an operator about itself.
    pub struct ConsumerStatus {
        pub properties: BTreeMap<String, String>,
        pub subscription_set: Vec<SubscriptionData>,
        pub mq_table: QueueMap<QueueBuffer>,
    }

    pub struct QueueBuffer {
        pub commit_offset: i64,
        pub cached_msg_count: i64,
        pub locked: bool,
    }

    pub struct GroupNames {
        pub group_list: Vec<String>,
    }
}

fn consume_type<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    json::constant_name(from, &[consume_type::PULL, consume_type::PUSH, consume_type::POP])
}

fn consume_from_where<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let names = [
        "CONSUME_FROM_LAST_OFFSET",
        "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        "CONSUME_FROM_MIN_OFFSET",
        "CONSUME_FROM_MAX_OFFSET",
        "CONSUME_FROM_FIRST_OFFSET",
        "CONSUME_FROM_TIMESTAMP",
    ];
    json::constant_name(from, &names)
}
