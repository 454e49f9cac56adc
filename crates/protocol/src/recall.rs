//! The handle with which a producer can take its delayed message back.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};

/// Clients read the broker's name out of a handle, so its form is Apache's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecallHandle {
    /// The message's topic.
    pub topic: String,
    /// The shard that holds it.
    pub shard: String,
    /// When it is due.
    pub due_ms: i64,
    /// Its unique id.
    pub unique_id: String,
}

impl RecallHandle {
    /// Reads a handle, with or without its padding.
    pub fn parse(handle: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(handle.trim_end_matches('=')).ok()?).ok()?;
        let mut parts = text.strip_prefix("v1 ")?.splitn(4, ' ');
        Some(Self {
            topic: parts.next()?.into(),
            shard: parts.next()?.into(),
            due_ms: parts.next()?.parse().ok()?,
            unique_id: parts.next()?.into(),
        })
    }
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, shard, due_ms, unique_id } = self;
        formatter.write_str(&URL_SAFE.encode(format!("v1 {topic} {shard} {due_ms} {unique_id}")))
    }
}
