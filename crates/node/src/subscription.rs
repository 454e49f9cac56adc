//! What a consumer asks of a topic.

use ogive_filter::{ParseError, Selector};
use ogive_model::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// The language of a filter. Logs hold it by position, so the order of the variants must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// Tags joined by `||`, or `*`.
    Tags,
    /// SQL92 over properties.
    Sql,
}

impl Dialect {
    /// Parses a filter whatever the settings allow. A client's filter goes through [`crate::Node::selector`].
    pub fn parse(self, expression: &str) -> Result<Selector, ParseError> {
        match self {
            Self::Tags => Selector::tags(expression),
            Self::Sql => Selector::sql(expression),
        }
    }
}

/// A filter as a consumer wrote it, made by [`crate::Node::subscription`].
#[derive(Debug, Clone)]
pub struct Subscription {
    /// Its language.
    pub dialect: Dialect,
    /// Its text.
    pub expression: String,
    /// Rises whenever the consumer changes it.
    pub version: i64,
    selector: Result<Selector>,
}

impl Subscription {
    pub(crate) fn new(dialect: Dialect, expression: &str, version: i64, selector: Result<Selector>) -> Self {
        Self { dialect, expression: expression.into(), version, selector }
    }

    /// What it selects, or why it cannot be used. A filter that is wrong never selects everything or nothing instead.
    pub fn selector(&self) -> Result<Selector> {
        self.selector.clone()
    }

    pub(crate) fn selects_same(&self, other: &Self) -> bool {
        self.selector == other.selector
    }

    /// Adds it to the hash of a [`crate::CohortKey`]. The spelling of tags does not count, and that of SQL92 does.
    pub(crate) fn hash_into(&self, topic: &str, hasher: &mut Xxh3) {
        let (kind, texts): (u8, Vec<&str>) = match &self.selector {
            Ok(Selector::All) => (0, Vec::new()),
            Ok(Selector::Tags(tags)) => (1, tags.iter().collect()),
            Ok(Selector::Sql(_)) => (2, vec![self.expression.trim()]),
            Err(_) => (3, Vec::new()),
        };
        hasher.update(&[kind]);
        hasher.update(&(texts.len() as u64).to_le_bytes());
        for text in [topic].into_iter().chain(texts) {
            hasher.update(&(text.len() as u64).to_le_bytes());
            hasher.update(text.as_bytes());
        }
    }
}
