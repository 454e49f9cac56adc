//! The keys that each topic has seen within its deduplication window.

use std::collections::VecDeque;

use ogive_model::{Offset, Position, TopicId};
use ogive_node::clock;
use ogive_node::collections::HashMap;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::topic_rules::DedupRule;
use super::topics::TopicTable;

/// A topic remembers no more keys than this, about 100 MB. Beyond it the oldest are forgotten early.
const MAX_KEYS: usize = 900_000;
/// Writes wait while keys are forgotten one by one: a few milliseconds for so many.
const KEYS_A_ROUND: usize = 50_000;

/// Where a message was stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Its queue.
    pub queue: u32,
    /// Its offset there. It is zero for a delayed or half message, which has none yet.
    pub offset: Offset,
    /// Its position in the log.
    pub position: Position,
}

/// The first message that had a key.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct DedupEntry {
    pub key: u128,
    pub stored: Stored,
    /// Its store time.
    pub time_ms: i64,
}

impl DedupEntry {
    pub fn is_within(&self, rule: &DedupRule, time_ms: i64) -> bool {
        time_ms < clock::after(self.time_ms, rule.window)
    }
}

#[derive(Default)]
struct Window {
    /// The oldest comes first.
    entries: VecDeque<DedupEntry>,
    /// How many have left `entries`.
    forgotten: usize,
    /// Each key's index in `entries`, counting those that have left.
    indexes: HashMap<u128, usize>,
    has_overflowed: bool,
}

impl Window {
    fn has_expired_keys(&self, rule: &DedupRule, time_ms: i64) -> bool {
        self.entries.front().is_some_and(|oldest| !oldest.is_within(rule, time_ms))
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.entries.pop_front() else { return };
        if self.indexes.get(&oldest.key) == Some(&self.forgotten) {
            self.indexes.remove(&oldest.key);
        }
        self.forgotten += 1;
    }

    /// The entries whose key was neither removed nor taken by a later message.
    fn current(&self) -> impl Iterator<Item = DedupEntry> {
        let indexed = self.entries.iter().zip(self.forgotten..);
        indexed.filter(|(entry, index)| self.indexes.get(&entry.key) == Some(index)).map(|(entry, _)| *entry)
    }
}

#[derive(Default)]
pub(crate) struct DedupTable(HashMap<TopicId, Window>);

impl DedupTable {
    /// The entry of a key, which may have outlasted its window.
    pub fn get(&self, topic: TopicId, key: u128) -> Option<&DedupEntry> {
        let window = self.0.get(&topic)?;
        window.entries.get(window.indexes.get(&key)? - window.forgotten)
    }

    pub fn has_expired_keys(&self, topics: &TopicTable, time_ms: i64) -> bool {
        self.0
            .iter()
            .any(|(topic, window)| topics.dedup_rule(*topic).is_some_and(|rule| window.has_expired_keys(rule, time_ms)))
    }

    /// Volatile: frees some of the keys whose window has ended by `time_ms`. That must be the time of the log, against
    /// which no later write can find them.
    pub fn forget_expired_keys(&mut self, topics: &TopicTable, time_ms: i64) {
        let mut budget = KEYS_A_ROUND;
        self.0.retain(|topic, window| {
            let Some(rule) = topics.dedup_rule(*topic) else { return false };
            if window.entries.back().is_none_or(|newest| !newest.is_within(rule, time_ms)) {
                return false;
            }
            while budget > 0 && window.has_expired_keys(rule, time_ms) {
                window.forget_oldest();
                budget -= 1;
            }
            if window.entries.len() < window.entries.capacity() / 8 {
                window.entries.shrink_to_fit();
                window.indexes.shrink_to_fit();
            }
            true
        });
    }

    pub(super) fn add(&mut self, topic: TopicId, rule: &DedupRule, entry: DedupEntry) {
        let window = self.0.entry(topic).or_default();
        while window.has_expired_keys(rule, entry.time_ms) {
            window.forget_oldest();
        }
        if window.entries.len() >= MAX_KEYS {
            window.forget_oldest();
            if !window.has_overflowed {
                window.has_overflowed = true;
                tracing::warn!(
                    topic_id = %topic,
                    most = MAX_KEYS,
                    "a topic's dedup.window spans too many messages, so older keys are forgotten early"
                );
            }
        }
        window.indexes.insert(entry.key, window.forgotten + window.entries.len());
        window.entries.push_back(entry);
    }

    pub(super) fn remove(&mut self, topic: TopicId, key: u128) {
        if let Some(window) = self.0.get_mut(&topic) {
            window.indexes.remove(&key);
        }
    }

    /// Follows a jump of the clock.
    pub(super) fn shift(&mut self, by_ms: i64) {
        for entry in self.0.values_mut().flat_map(|window| &mut window.entries) {
            entry.time_ms = entry.time_ms.saturating_add(by_ms);
        }
    }

    pub(super) fn drop_topic(&mut self, topic: TopicId) {
        self.0.remove(&topic);
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.0.iter().flat_map(|(&topic, window)| window.current().map(move |seen| Change::Seen { topic, seen }))
    }
}
