//! Ogive's own attributes of topics and groups that brokers and tools both name, and how their values are written.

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
/// No limit on age.
pub const FOREVER: &str = "forever";
/// Only messages that have a limit of their own expire.
pub const OWN: &str = "own";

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
