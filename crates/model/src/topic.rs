//! A topic's settings. The log holds them as JSON, under the keys that are given here.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{BitAnd, BitOr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::attribute;
use crate::message::MessageType;

/// For how long a client may go by a topic's old route. Clients fetch theirs every 30 s, and the rest is a margin.
pub const ROUTE_LIFETIME: Duration = Duration::from_secs(35);

/// What may be done with a topic. Operators write it as a number: 2 to write, 4 to read, 6 for both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Permission(pub u32);

impl Permission {
    /// Topics that do not exist may be created in this one's image.
    pub const TEMPLATE: Self = Self(1);
    /// Producers may send to it.
    pub const WRITE: Self = Self(2);
    /// Consumers may read it.
    pub const READ: Self = Self(4);
    /// Both.
    pub const READ_WRITE: Self = Self(6);

    /// Whether it includes all of `wanted`.
    pub fn allows(self, wanted: Self) -> bool {
        self & wanted == wanted
    }

    /// The same without `removed`.
    #[must_use]
    pub fn without(self, removed: Self) -> Self {
        Self(self.0 & !removed.0)
    }
}

impl BitOr for Permission {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Permission {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A topic's settings on one shard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicSettings {
    /// Its name.
    #[serde(rename = "topicName")]
    pub name: String,
    /// How many queues consumers read.
    #[serde(rename = "readQueueNums")]
    pub read_queues: u32,
    /// How many queues producers write.
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u32,
    /// Whether it may be read and written.
    #[serde(rename = "perm")]
    pub permission: Permission,
    /// Only kept, so that a tool which has set it can read it back.
    #[serde(rename = "topicFilterType")]
    pub filter_type: String,
    /// Only kept, and shown in routes.
    #[serde(rename = "topicSysFlag")]
    pub flags: i32,
    /// Its producers keep an order, so they must not turn to another shard when this one refuses a send.
    #[serde(rename = "order")]
    pub is_ordered: bool,
    /// See [`crate::attribute`]. In an update, each name starts with `+` to set it or `-` to remove it.
    pub attributes: BTreeMap<String, String>,
    /// Set if it is a static topic.
    #[serde(rename = "queueMapping", default, skip_serializing_if = "Option::is_none")]
    pub static_queues: Option<Box<StaticQueues>>,
}

impl TopicSettings {
    /// A topic that can be read and written.
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        Self {
            name: name.into(),
            read_queues: queues,
            write_queues: queues,
            permission: Permission::READ_WRITE,
            filter_type: "SINGLE_TAG".into(),
            flags: 0,
            is_ordered: false,
            attributes: BTreeMap::new(),
            static_queues: None,
        }
    }

    /// How many queues can be read or written.
    pub fn queue_count(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    /// The one type of message that it takes, unless it takes all.
    pub fn message_type(&self) -> Option<MessageType> {
        MessageType::named(self.attributes.get(attribute::MESSAGE_TYPE)?)
    }
}

/// One shard's part of a static topic, whose queues are numbered across all shards.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StaticQueues {
    /// The topic.
    pub topic: String,
    /// Clients make of it the broker name under which they show the queues.
    pub scope: String,
    /// How many queues the topic has on all shards together.
    #[serde(rename = "totalQueues")]
    pub total: u32,
    /// The shard's name.
    #[serde(rename = "bname")]
    pub shard: String,
    /// Rises with each change.
    pub epoch: i64,
    /// For each of the shard's queues, by its number in the whole topic, the number under which it is stored.
    #[serde(rename = "currIdMap")]
    pub queues: BTreeMap<u32, u32>,
}

impl StaticQueues {
    /// The most queues on one shard. Each is listed in every route, in about 12 bytes.
    pub const MAX_QUEUES: usize = 4096;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_that_of_format_1() {
        let stored = r#"{"topicName":"orders","readQueueNums":4,"writeQueueNums":4,"perm":6,"topicFilterType":"SINGLE_TAG","topicSysFlag":0,"order":false,"attributes":{}}"#;
        let settings = TopicSettings::new("orders", 4);
        assert_eq!(serde_json::to_string(&settings).unwrap(), stored);
        assert_eq!(serde_json::from_str::<TopicSettings>(stored).unwrap(), settings);
    }
}
