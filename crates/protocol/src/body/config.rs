//! The settings of topics and consumer groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{QueueData, QueueMapping, bodies};

/// The bits of a topic's `perm`.
pub mod perm {
    /// Unknown topics may be created in this one's image.
    pub const TEMPLATE: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const READ: u32 = 4;
    pub const READ_WRITE: u32 = READ | WRITE;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    #[serde(deserialize_with = "topic_filter_type")]
    pub topic_filter_type: String,
    pub topic_sys_flag: i32,
    pub order: bool,
    /// In an update, each name starts with `+` to set it or `-` to remove it.
    pub attributes: BTreeMap<String, String>,
    /// Ogive's own, and only of a static topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_mapping: Option<Box<QueueMapping>>,
}

fn topic_filter_type<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    crate::json::constant_name(from, &["SINGLE_TAG", "MULTI_TAG"])
}

impl TopicConfig {
    /// A readable and writable topic.
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        Self {
            topic_name: name.into(),
            read_queue_nums: queues,
            write_queue_nums: queues,
            perm: perm::READ_WRITE,
            topic_filter_type: "SINGLE_TAG".into(),
            topic_sys_flag: 0,
            order: false,
            attributes: BTreeMap::new(),
            queue_mapping: None,
        }
    }

    /// How a broker registers a topic that it has deleted.
    pub fn withdrawn(name: impl Into<String>) -> Self {
        Self { perm: 0, ..Self::new(name, 0) }
    }

    /// The queues that can be read or written.
    pub fn queue_count(&self) -> u32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }

    /// Its queues on a broker group, as a route lists them.
    pub fn queues_on(&self, broker_name: &str) -> QueueData {
        let Self { perm, read_queue_nums, write_queue_nums, topic_sys_flag, .. } = *self;
        QueueData { broker_name: broker_name.into(), perm, read_queue_nums, topic_sys_flag, write_queue_nums }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    pub consume_broadcast_enable: bool,
    pub consume_message_orderly: bool,
    pub retry_queue_nums: u32,
    pub retry_max_times: i32,
    pub group_retry_policy: RetryPolicy,
    pub broker_id: i64,
    pub which_broker_when_consume_slowly: i64,
    pub notify_consumer_ids_changed_enable: bool,
    pub group_sys_flag: i32,
    pub consume_timeout_minute: i32,
    /// In an update, each name starts with `+` to set it or `-` to remove it.
    pub attributes: BTreeMap<String, String>,
}

impl GroupConfig {
    /// A group as it is created on first use.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            group_name: name.into(),
            consume_enable: true,
            consume_from_min_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: RetryPolicy::default(),
            broker_id: 0,
            which_broker_when_consume_slowly: 1,
            notify_consumer_ids_changed_enable: true,
            group_sys_flag: 0,
            consume_timeout_minute: 15,
            attributes: BTreeMap::new(),
        }
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("")
    }
}

/// In the order of Java's ordinals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RetryKind {
    Exponential,
    #[default]
    Customized,
}

/// Delays of `initial`, times `multiplier` at each retry, up to `max`, in milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExponentialRetry {
    pub initial: u64,
    pub max: u64,
    pub multiplier: u64,
}

impl Default for ExponentialRetry {
    fn default() -> Self {
        Self { initial: 5_000, max: 7_200_000, multiplier: 2 }
    }
}

bodies! {
    /// A group's own back-off. Only the part that `kind` names counts.
    pub struct RetryPolicy {
        #[serde(rename = "type")]
        pub kind: RetryKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub customized_retry_policy: Option<CustomizedRetry>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub exponential_retry_policy: Option<ExponentialRetry>,
    }

    /// Delays in milliseconds.
    pub struct CustomizedRetry {
        pub next: Vec<u64>,
    }

    /// Differs whenever a table has changed.
    pub struct DataVersion {
        pub counter: i64,
        pub state_version: i64,
        pub timestamp: i64,
    }

    pub struct TopicTable {
        pub data_version: DataVersion,
        pub topic_config_table: BTreeMap<String, TopicConfig>,
        /// In a registration: those of its static topics, by topic.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub topic_queue_mapping_info_map: BTreeMap<String, QueueMapping>,
    }

    pub struct GroupTable {
        pub data_version: DataVersion,
        pub subscription_group_table: BTreeMap<String, GroupConfig>,
        pub forbidden_table: BTreeMap<String, BTreeMap<String, i32>>,
    }

    pub struct TopicConfigs {
        pub topic_config_list: Vec<TopicConfig>,
    }

    pub struct GroupConfigs {
        pub group_config_list: Vec<GroupConfig>,
    }

    /// Named texts, such as a broker's statistics.
    pub struct Table {
        pub table: BTreeMap<String, String>,
    }
}
