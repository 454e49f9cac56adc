//! What waits in Apache's own topics: delays, retries, timers and half messages.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use ogive_model::message::{Message, property};
use ogive_model::{Offset, Position};
use ogive_node::Settings;
use xxhash_rust::xxh3::xxh3_128;

use super::ApacheStore;
use super::names::{DELAY_TOPIC, HALF_GROUP, HALF_TOPIC, TIMER_TOPIC, VERDICT_TOPIC};

/// A timer is filed under the second before the one in which it is due.
const TIMER_STEP_MS: i64 = 1000;

/// A message that is not in its queue yet.
#[derive(Clone, Copy)]
pub struct Pending {
    pub position: Position,
    /// A half message has none.
    pub due_ms: Option<i64>,
}

impl ApacheStore {
    /// All that is pending, in the same order at every call.
    pub fn pending(&mut self) -> Result<Vec<Pending>> {
        let mut pending = self.delays()?;
        pending.extend(self.timers()?);
        pending.extend(self.halves()?);
        pending.sort_unstable_by_key(|pending| pending.position);
        Ok(pending)
    }

    /// Each delay level has a queue, whose number is one less.
    fn delays(&mut self) -> Result<Vec<Pending>> {
        let apache_defaults = Settings::default();
        let mut pending = Vec::new();
        for (topic, queue) in self.queues_of(DELAY_TOPIC) {
            let level = queue.saturating_add(1);
            let undelivered = self.config.delays.get(&level).copied().unwrap_or(Offset::ZERO);
            let delay_ms = apache_defaults.level_delay(level.into()).as_millis() as i64;
            self.for_each_message(&topic, queue, undelivered, |entry, message| {
                let due_ms = if entry.tag > 0 { entry.tag } else { message.stamp.stored_ms.saturating_add(delay_ms) };
                pending.push(Pending { position: entry.position, due_ms: Some(due_ms) });
            })?;
        }
        Ok(pending)
    }

    fn timers(&mut self) -> Result<Vec<Pending>> {
        let (fired_ms, unread) = self.config.timers;
        let mut timers = Timers::default();
        self.for_each_message(TIMER_TOPIC, 0, Offset::ZERO, |entry, message| {
            let filed_ms = time_property(message, "TIMER_OUT_MS").unwrap_or(message.stamp.stored_ms);
            if let Some(id) = message.property(property::DELETED_TIMER) {
                timers.recall(message, id, filed_ms);
            } else if filed_ms >= fired_ms || message.stamp.offset >= unread {
                timers.add(entry.position, message, filed_ms);
            }
        })?;
        Ok(timers.into_pending())
    }

    /// Each check writes a half message again, and a verdict may name any of its copies.
    fn halves(&mut self) -> Result<Vec<Pending>> {
        let unchecked = self.config.offset(HALF_TOPIC, HALF_GROUP, 0).unwrap_or(Offset::ZERO);
        let mut undecided = HashMap::new();
        self.for_each_message(HALF_TOPIC, 0, unchecked, |entry, half| {
            undecided.insert(lineage(half), entry.position);
        })?;
        if undecided.is_empty() {
            return Ok(Vec::new());
        }

        let mut decided = OffsetSet::default();
        self.for_each_message(VERDICT_TOPIC, 0, Offset::ZERO, |_, verdicts| {
            for offset in String::from_utf8_lossy(verdicts.body).split(',').filter_map(|item| item.parse().ok()) {
                decided.insert(offset);
            }
        })?;
        self.for_each_message(HALF_TOPIC, 0, Offset::ZERO, |_, half| {
            if decided.contains(half.stamp.offset) {
                undecided.remove(&lineage(half));
            }
        })?;
        Ok(undecided.into_values().map(|position| Pending { position, due_ms: None }).collect())
    }
}

/// How a recall names a timer.
#[derive(PartialEq, Eq, Hash)]
struct TimerName {
    identity: u128,
    filed_ms: i64,
}

struct Timer {
    /// One without an id cannot be recalled.
    name: Option<TimerName>,
    due_ms: i64,
}

/// The timers that have not fired. A recall may be met before its timer.
#[derive(Default)]
struct Timers {
    waiting: BTreeMap<Position, Timer>,
    /// By lineage. Apache writes a distant timer again each time its wheel comes round.
    last_copies: HashMap<u128, Position>,
    recalled: HashSet<TimerName>,
}

impl Timers {
    fn add(&mut self, position: Position, message: &Message<'_>, filed_ms: i64) {
        if let Some(earlier) = self.last_copies.insert(lineage(message), position)
            && message.property("TIMER_ROLL_TIMES").is_some()
        {
            self.waiting.remove(&earlier);
        }
        let latest_ms = filed_ms.saturating_add(TIMER_STEP_MS);
        let due_ms = match time_property(message, property::DELIVER_MS) {
            Some(exact_ms) if (filed_ms..latest_ms).contains(&exact_ms) => exact_ms,
            _ => latest_ms,
        };
        let name = identity(message).map(|identity| TimerName { identity, filed_ms });
        self.waiting.insert(position, Timer { name, due_ms });
    }

    /// Its `id` comes with the topic in front, or without.
    fn recall(&mut self, recall: &Message<'_>, id: &str, filed_ms: i64) {
        self.recalled.insert(TimerName { identity: xxh3_128(id.as_bytes()), filed_ms });
        if let Some(topic) = recall.property(property::REAL_TOPIC) {
            self.recalled.insert(TimerName { identity: identity_of(topic, id), filed_ms });
        }
    }

    fn into_pending(self) -> Vec<Pending> {
        let mut pending = Vec::new();
        for (position, Timer { name, due_ms }) in self.waiting {
            if !name.is_some_and(|name| self.recalled.contains(&name)) {
                pending.push(Pending { position, due_ms: Some(due_ms) });
            }
        }
        pending
    }
}

/// It has one bit for each offset.
#[derive(Default)]
struct OffsetSet(HashMap<u64, u64>);

impl OffsetSet {
    fn insert(&mut self, Offset(offset): Offset) {
        *self.0.entry(offset / 64).or_default() |= 1 << (offset % 64);
    }

    fn contains(&self, Offset(offset): Offset) -> bool {
        self.0.get(&(offset / 64)).is_some_and(|bits| bits >> (offset % 64) & 1 == 1)
    }
}

fn time_property(message: &Message<'_>, name: &str) -> Option<i64> {
    message.property(name)?.parse().ok()
}

/// It is the same for all copies of a message.
fn identity(message: &Message<'_>) -> Option<u128> {
    Some(identity_of(message.property(property::REAL_TOPIC)?, message.property(property::UNIQUE_ID)?))
}

/// It is hashed from the form in which a recall names a message.
fn identity_of(topic: &str, id: &str) -> u128 {
    xxh3_128(format!("{topic}+{id}").as_bytes())
}

/// It is the same for a message and the copies that the broker makes while it waits, with or without an id.
fn lineage(message: &Message<'_>) -> u128 {
    let Message { born_ms, born_host, body, .. } = message;
    xxh3_128(format!("{:?} {born_ms} {born_host} {}", identity(message), xxh3_128(body)).as_bytes())
}
