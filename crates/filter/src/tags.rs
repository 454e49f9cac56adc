//! Selection by tag.

use std::collections::BTreeSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::ParseError;

/// The hash of a message's tag that indexes keep: the low 32 bits of XXH3-64, or 0 for no tag. It is stored on disk,
/// so it never changes.
pub fn tag_hash(tag: Option<&str>) -> u32 {
    tag.map_or(0, |tag| xxh3_64(tag.as_bytes()) as u32)
}

/// One or more tags.
#[derive(Debug, Clone, Eq)]
pub struct Tags {
    /// They are sorted by hash and then by text, without repeats, so that either can be searched for.
    entries: Arc<[Entry]>,
    pub(crate) source: Arc<str>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    hash: u32,
    tag: Box<str>,
}

impl PartialEq for Tags {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl Tags {
    /// `None` stands for every message.
    pub(crate) fn parse(expression: &str) -> Result<Option<Self>, ParseError> {
        if matches!(trim(expression), "" | "*") {
            return Ok(None);
        }

        let tags = expression.split("||").map(trim).filter(|tag| !tag.is_empty());
        let entries: BTreeSet<_> = tags.map(|tag| Entry { hash: tag_hash(Some(tag)), tag: tag.into() }).collect();
        if entries.is_empty() {
            return Err(ParseError::new(expression, 0, "expected a tag or `*`, found only `||`"));
        }
        Ok(Some(Self { entries: entries.into_iter().collect(), source: expression.into() }))
    }

    /// Each tag once, in an order that does not depend on how they were written.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.tag)
    }

    pub(crate) fn contains_hash(&self, hash: u32) -> bool {
        self.entries.binary_search_by_key(&hash, |entry| entry.hash).is_ok()
    }

    pub(crate) fn contains(&self, tag: &str) -> bool {
        let wanted = (tag_hash(Some(tag)), tag);
        self.entries.binary_search_by_key(&wanted, |entry| (entry.hash, &entry.tag)).is_ok()
    }
}

/// Trims what the Java client trims, since it filters again by its own reading of the expression.
fn trim(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ')
}
