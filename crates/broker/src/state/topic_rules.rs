//! What a topic's attributes mean, parsed once when its settings change, and which values they may have.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::attribute::{
    self, EXPIRY, FOREVER, MESSAGE_TYPE, OWN, RETENTION_AGE, RETENTION_CONSUMED, RETENTION_SIZE, SEND_RATE,
};
use ogive_model::message::{MessageType, property};
use ogive_model::{TopicSettings, name};
use parking_lot::Mutex;

use super::rate_limiter::RateLimiter;

pub(crate) const DEDUP_WINDOW: &str = "dedup.window";
pub(crate) const DEDUP_KEY: &str = "dedup.key";
const PRIORITY_MODE: &str = "priority.mode";
const MESSAGE_TYPES: [&str; 8] = ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE", "MIXED"];

type Attributes = BTreeMap<String, String>;

/// The rules that a topic has. A stored value that does not parse, which only a newer release could write, sets none.
pub(crate) struct TopicRules {
    /// The one type of message that it takes.
    pub message_type: Option<MessageType>,
    pub priority: Option<Priority>,
    pub dedup: Option<DedupRule>,
    pub retention: Option<RetentionRule>,
    /// Without it, messages are read without a look at their expiry.
    pub lifetime: Option<Lifetime>,
    pub send_limiter: Option<RateLimiter>,
}

impl TopicRules {
    pub(super) fn of(settings: &TopicSettings) -> Self {
        let attributes = &settings.attributes;
        let send_rate = attributes.get(SEND_RATE).and_then(|rate| attribute::parse_rate(rate).ok());
        // A consumer must be able to send any message back, so a group's own topics take every type.
        let is_of_group = name::group_of(&settings.name).is_some();
        Self {
            message_type: if is_of_group { None } else { settings.message_type() },
            priority: Priority::of(attributes),
            dedup: DedupRule::of(attributes),
            retention: RetentionRule::of(attributes),
            lifetime: Lifetime::of(&settings.name, attributes),
            send_limiter: send_rate.map(RateLimiter::new),
        }
    }
}

/// How the queues of a priority topic take turns. Priority p lives in queue p.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// A queue is read only while no higher one has messages waiting.
    Strict,
    /// Among queues with messages waiting, queue q gets a share in proportion to q + 1.
    Weighted,
}

impl Priority {
    pub fn of(attributes: &Attributes) -> Option<Self> {
        let mode = attributes.get(PRIORITY_MODE).map(String::as_str);
        let message_type = attributes.get(MESSAGE_TYPE).map(String::as_str);
        match (mode, message_type) {
            (Some("weighted"), _) => Some(Self::Weighted),
            (Some(_), _) | (_, Some("PRIORITY")) => Some(Self::Strict),
            _ => None,
        }
    }
}

/// Within the window, a message with a key that was seen is not stored again.
pub(crate) struct DedupRule {
    pub window: Duration,
    /// The property that identifies a message, where it has it.
    pub key_property: Option<String>,
}

impl DedupRule {
    fn of(attributes: &Attributes) -> Option<Self> {
        let window = parse_duration(attributes.get(DEDUP_WINDOW)?).ok()?;
        Some(Self { window, key_property: attributes.get(DEDUP_KEY).cloned() })
    }
}

/// When a topic's messages stop being delivered.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Lifetime {
    /// Only those with a limit of their own do.
    OwnLimitOnly,
    /// All do after this long, or at their own limit if that is earlier.
    AtMost(Duration),
}

impl Lifetime {
    fn parse(value: &str) -> Result<Self, String> {
        if value == OWN {
            return Ok(Self::OwnLimitOnly);
        }
        parse_duration(value).map(Self::AtMost).map_err(|cause| format!("{cause}, nor {OWN}"))
    }

    fn of(topic: &str, attributes: &Attributes) -> Option<Self> {
        let set = attributes.get(EXPIRY).and_then(|value| Self::parse(value).ok());
        if set.is_none() && topic.starts_with(name::RETRY_PREFIX) {
            return Some(Self::OwnLimitOnly);
        }
        set
    }
}

/// A topic's own retention, in place of the node's. A message goes as soon as one of the limits says so.
pub(crate) struct RetentionRule {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
    pub until_consumed: bool,
    /// This is volatile, and starts anew whenever the topic's settings change.
    next_check: Mutex<NextRetentionCheck>,
}

/// Until when a topic surely keeps within its limits, which spares measuring it every second.
#[derive(Default, Clone, Copy)]
pub(crate) struct NextRetentionCheck {
    /// The uptime before which nothing is too old.
    pub age_at: Duration,
    /// The topic's count of added bytes when it was measured.
    pub measured_at_bytes: u64,
    /// The count at which it may be too large.
    pub too_large_at_bytes: u64,
}

impl RetentionRule {
    fn of(attributes: &Attributes) -> Option<Self> {
        let age = attributes.get(RETENTION_AGE).and_then(|age| parse_age(age).ok());
        let bytes = attributes.get(RETENTION_SIZE).and_then(|size| attribute::parse_size(size).ok());
        let until_consumed = attributes.get(RETENTION_CONSUMED).is_some_and(|value| value == "true");
        if age.is_none() && bytes.is_none() && !until_consumed {
            return None;
        }
        Some(Self { age: age.flatten(), bytes, until_consumed, next_check: Mutex::default() })
    }

    pub fn next_check(&self) -> NextRetentionCheck {
        *self.next_check.lock()
    }

    /// Volatile: notes when the limits must next be looked at.
    pub fn plan_check(&self, next: NextRetentionCheck) {
        *self.next_check.lock() = next;
    }
}

fn parse_duration(value: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(value).ok().filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| format!("{value:?} is not a length of time such as 30s, 10m or 2h"))
}

/// Nothing stands for no limit.
fn parse_age(value: &str) -> Result<Option<Duration>, String> {
    if value == FOREVER {
        return Ok(None);
    }
    parse_duration(value).map(Some).map_err(|cause| format!("{cause}, nor {FOREVER}"))
}

/// Says why a topic cannot have an attribute, if it cannot.
pub(crate) fn check_attribute(name: &str, value: &str) -> Result<(), String> {
    match name {
        MESSAGE_TYPE => check_one_of(value, &MESSAGE_TYPES),
        "queue.type" => check_one_of(value, &["SimpleCQ"]),
        "cleanup.policy" => check_one_of(value, &["DELETE"]),
        "reserve.time" => check_one_of(value, &["-1"]),
        PRIORITY_MODE => check_one_of(value, &["strict", "weighted"]),
        DEDUP_WINDOW => parse_duration(value).map(drop),
        DEDUP_KEY if value.is_empty() || value.len() > property::MAX_BYTES => Err("it must name a property".into()),
        DEDUP_KEY => Ok(()),
        RETENTION_AGE => parse_age(value).map(drop),
        RETENTION_SIZE => attribute::parse_size(value).map(drop),
        RETENTION_CONSUMED => check_one_of(value, &["true", "false"]),
        EXPIRY => Lifetime::parse(value).map(drop),
        SEND_RATE => attribute::parse_rate(value).map(drop),
        _ => Err(format!(
            "a topic has {MESSAGE_TYPE}, {RETENTION_AGE}, {RETENTION_SIZE}, {RETENTION_CONSUMED}, {EXPIRY}, \
             {SEND_RATE}, {PRIORITY_MODE}, {DEDUP_WINDOW} and {DEDUP_KEY}"
        )),
    }
}

fn check_one_of(value: &str, allowed: &[&str]) -> Result<(), String> {
    if allowed.contains(&value) {
        return Ok(());
    }
    Err(format!("{value:?} is not supported; use {}", allowed.join(" or ")))
}
