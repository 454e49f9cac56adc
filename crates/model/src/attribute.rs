//! The attributes of topics and groups that several crates name, and how their values are written. All but the first
//! three are Ogive's own.

use std::collections::BTreeMap;

/// Of a topic: the one type of message that it takes.
pub const MESSAGE_TYPE: &str = "message.type";
/// Of a group: the topic whose lite topics its members choose among.
pub const LITE_PARENT: &str = "lite.bind.topic";
/// Of a group: `Exclusive` if a lite topic has one subscriber at a time, or else `Shared`.
pub const LITE_MODEL: &str = "lite.sub.model";
/// Of a topic: how long its messages are kept, or [`FOREVER`].
pub const RETENTION_AGE: &str = "retention.age";
/// Of a topic: how much of it each broker keeps.
pub const RETENTION_SIZE: &str = "retention.size";
/// Of a topic: `true` keeps a message until every group has consumed it.
pub const RETENTION_CONSUMED: &str = "retention.consumed";
/// Of a topic: after how long its messages are no longer delivered, or [`OWN`].
pub const EXPIRY: &str = "message.expiry";
/// Of a topic: how many messages a second each broker takes.
pub const SEND_RATE: &str = "rate.send";
/// Of a group: how many messages a second each broker gives it.
pub const CONSUME_RATE: &str = "rate.consume";
/// Of a group: `true` gives it no messages.
pub const PAUSED: &str = "paused";
/// Of a group, and followed by a topic's name: its function filter, a WebAssembly module in base64.
pub const FUNCTION_PREFIX: &str = "filter.wasm.";
/// No limit on age.
pub const FOREVER: &str = "forever";
/// Only messages that have a limit of their own expire.
pub const OWN: &str = "own";

/// Applies an update, in which `-name` removes an attribute, and `+name` or a bare name sets one.
pub fn apply_update(attributes: &mut BTreeMap<String, String>, update: BTreeMap<String, String>) {
    for (name, value) in update {
        if let Some(removed) = name.strip_prefix('-') {
            attributes.remove(removed);
        } else {
            attributes.insert(name.strip_prefix('+').unwrap_or(&name).into(), value);
        }
    }
}

/// Reads a number of bytes such as `500MB` or `1.5GiB`.
pub fn parse_size(value: &str) -> Result<u64, String> {
    // Without a unit, 10 may have been meant as gigabytes, and would empty the topic.
    let has_unit = value.ends_with(|last: char| last.is_ascii_alphabetic());
    let bytes = parse_size::parse_size(value).ok().filter(|bytes| has_unit && *bytes > 0);
    bytes.ok_or_else(|| format!("{value:?} is not a size such as 500MB or 20GiB"))
}

/// Reads a number of messages a second.
pub fn parse_rate(value: &str) -> Result<u32, String> {
    let rate = value.parse().ok().filter(|rate| (1..=100_000_000).contains(rate));
    rate.ok_or_else(|| format!("{value:?} is not a number of messages a second from 1 to 100000000"))
}
