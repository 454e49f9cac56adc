//! A consumer group's settings. The log holds them as JSON, under the keys that are given here.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A consumer group's settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupSettings {
    /// Its name.
    #[serde(rename = "groupName")]
    pub name: String,
    /// Whether its members may consume at all.
    #[serde(rename = "consumeEnable")]
    pub may_consume: bool,
    /// Only kept, so that a tool which has set it can read it back.
    #[serde(rename = "consumeFromMinEnable")]
    pub may_start_at_first: bool,
    /// Whether its members may each read every queue.
    #[serde(rename = "consumeBroadcastEnable")]
    pub may_broadcast: bool,
    /// Its members pop the messages of one message group in their order.
    #[serde(rename = "consumeMessageOrderly")]
    pub is_ordered: bool,
    /// How many queues its retry topic has.
    #[serde(rename = "retryQueueNums")]
    pub retry_queues: u32,
    /// After this many retries a message becomes a dead letter.
    #[serde(rename = "retryMaxTimes")]
    pub max_retries: i32,
    /// How long a failed message waits for its retry.
    #[serde(rename = "groupRetryPolicy")]
    pub backoff: Backoff,
    /// Only kept.
    #[serde(rename = "brokerId")]
    pub usual_node: i64,
    /// The id of the slave to which a member is sent when it is far behind.
    #[serde(rename = "whichBrokerWhenConsumeSlowly")]
    pub node_when_behind: i64,
    /// Only kept: members are always told when others come and go.
    #[serde(rename = "notifyConsumerIdsChangedEnable")]
    pub notifies_members: bool,
    /// Only kept.
    #[serde(rename = "groupSysFlag")]
    pub flags: i32,
    /// Only kept.
    #[serde(rename = "consumeTimeoutMinute")]
    pub consume_timeout_minutes: i32,
    /// See [`crate::attribute`]. In an update, each name starts with `+` to set it or `-` to remove it.
    pub attributes: BTreeMap<String, String>,
}

impl GroupSettings {
    /// A group as it is created on first use.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            may_consume: true,
            may_start_at_first: true,
            may_broadcast: true,
            is_ordered: false,
            retry_queues: 1,
            max_retries: 16,
            backoff: Backoff::default(),
            usual_node: 0,
            node_when_behind: 1,
            notifies_members: true,
            flags: 0,
            consume_timeout_minutes: 15,
            attributes: BTreeMap::new(),
        }
    }
}

/// A group's own waits before retries. Only the part that `kind` names counts, and the other is kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// Which part counts.
    #[serde(rename = "type")]
    pub kind: BackoffKind,
    /// Without it, the broker's delay levels count.
    #[serde(rename = "customizedRetryPolicy", default, skip_serializing_if = "Option::is_none")]
    pub listed: Option<ListedBackoff>,
    /// Without it, [`ExponentialBackoff::default`] counts.
    #[serde(rename = "exponentialRetryPolicy", default, skip_serializing_if = "Option::is_none")]
    pub exponential: Option<ExponentialBackoff>,
}

impl Backoff {
    /// The wait of a message that has been retried `retries` times, if the group has waits of its own.
    pub fn wait_after(&self, retries: u32) -> Option<Duration> {
        let wait_ms = match self.kind {
            BackoffKind::Exponential => {
                let growth = self.exponential.clone().unwrap_or_default();
                let factor = growth.multiplier.saturating_pow(retries);
                growth.first_ms.saturating_mul(factor).min(growth.max_ms)
            }
            BackoffKind::Listed => {
                let waits_ms = &self.listed.as_ref()?.waits_ms;
                *waits_ms.get(retries as usize).or(waits_ms.last())?
            }
        };
        Some(Duration::from_millis(wait_ms))
    }
}

/// How the waits before retries are given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackoffKind {
    /// By a formula.
    #[serde(rename = "EXPONENTIAL")]
    Exponential,
    /// One by one.
    #[default]
    #[serde(rename = "CUSTOMIZED")]
    Listed,
}

/// Waits that are given one by one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedBackoff {
    /// The last holds for all further retries.
    #[serde(rename = "next")]
    pub waits_ms: Vec<u64>,
}

/// Waits that grow with each retry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExponentialBackoff {
    /// The first wait.
    #[serde(rename = "initial")]
    pub first_ms: u64,
    /// The longest wait.
    #[serde(rename = "max")]
    pub max_ms: u64,
    /// Each wait is this many times the one before.
    pub multiplier: u64,
}

impl Default for ExponentialBackoff {
    fn default() -> Self {
        Self { first_ms: 5_000, max_ms: 7_200_000, multiplier: 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_that_of_format_1() {
        let stored = concat!(
            r#"{"groupName":"billing","consumeEnable":true,"consumeFromMinEnable":true,"consumeBroadcastEnable":true,"#,
            r#""consumeMessageOrderly":false,"retryQueueNums":1,"retryMaxTimes":16,"#,
            r#""groupRetryPolicy":{"type":"CUSTOMIZED"},"brokerId":0,"whichBrokerWhenConsumeSlowly":1,"#,
            r#""notifyConsumerIdsChangedEnable":true,"groupSysFlag":0,"consumeTimeoutMinute":15,"attributes":{}}"#
        );
        let settings = GroupSettings::new("billing");
        assert_eq!(serde_json::to_string(&settings).unwrap(), stored);
        assert_eq!(serde_json::from_str::<GroupSettings>(stored).unwrap(), settings);
    }
}
