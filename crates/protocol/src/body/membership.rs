//! Who is connected, what they subscribe to, and which queues they lock.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Queue, bodies};
use crate::json::QueueMap;

/// The kinds of consumer.
pub mod consume_type {
    pub const PUSH: &str = "CONSUME_PASSIVELY";
    pub const PULL: &str = "CONSUME_ACTIVELY";
    pub const POP: &str = "CONSUME_POP";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum MessageModel {
    /// Members divide the queues among them.
    #[default]
    Clustering,
    /// Every member reads every queue, and keeps its own offsets.
    Broadcasting,
}

bodies! {
    pub struct Heartbeat {
        #[serde(rename = "clientID")]
        pub client_id: String,
        #[serde(deserialize_with = "or_default")]
        pub producer_data_set: Vec<ProducerData>,
        #[serde(deserialize_with = "or_default")]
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
        pub consume_type: String,
        #[serde(deserialize_with = "message_model")]
        pub message_model: MessageModel,
        /// `CONSUME_FROM_LAST_OFFSET`, `CONSUME_FROM_FIRST_OFFSET` or `CONSUME_FROM_TIMESTAMP`.
        #[serde(deserialize_with = "or_default")]
        pub consume_from_where: String,
        #[serde(deserialize_with = "or_default")]
        pub subscription_data_set: Vec<SubscriptionData>,
    }

    pub struct SubscriptionData {
        pub topic: String,
        /// The filter's text. It alone counts: clients disagree on how to hash tags.
        #[serde(deserialize_with = "or_default")]
        pub sub_string: String,
        /// `TAG` or `SQL92`.
        #[serde(deserialize_with = "or_default")]
        pub expression_type: String,
        pub sub_version: i64,
        /// Apache's broker filters by these tags' hashes, in `code_set`.
        #[serde(deserialize_with = "or_default")]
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
        #[serde(deserialize_with = "or_default")]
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

/// Go writes an empty list as `null`.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Clients spell the model in more than one case, and know others that divide queues as clustering does.
fn message_model<'de, D: serde::Deserializer<'de>>(from: D) -> Result<MessageModel, D::Error> {
    let broadcasting = or_default::<D, String>(from)?.eq_ignore_ascii_case("BROADCASTING");
    Ok(if broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering })
}
