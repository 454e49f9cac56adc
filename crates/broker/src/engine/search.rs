//! Finding stored messages by key and by time.

use std::ops::{ControlFlow, RangeInclusive};

use ogive_model::message::{Message, property};
use ogive_model::{Offset, QueueId, TopicId};
use ogive_store::{Error as StoreError, Record, RecordKind, Store, Wait, key_hash};

use super::reads::entry_of;

/// Every store time.
pub(crate) const ANY_TIME: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The properties that the index holds hashes of, and whether the message has an expiry of its own.
#[derive(Default, Clone, Copy)]
pub(crate) struct IndexedProperties<'a> {
    pub tag: Option<&'a str>,
    keys: Option<&'a str>,
    pub unique_id: Option<&'a str>,
    pub has_expiry: bool,
}

impl<'a> IndexedProperties<'a> {
    pub fn of(properties: &'a str) -> Self {
        let mut indexed = Self::default();
        for (name, value) in property::iter(properties) {
            indexed.note(name, value);
        }
        indexed
    }

    #[inline]
    pub fn note(&mut self, name: &str, value: &'a str) {
        match name {
            property::TAG => self.tag = Some(value),
            property::KEYS => self.keys = Some(value),
            property::UNIQUE_ID => self.unique_id = Some(value),
            property::EXPIRES_AT_MS | property::EXPIRES_AFTER_MS => self.has_expiry = true,
            _ => {}
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.keys.into_iter().flat_map(|keys| keys.split(' ')).filter(|key| !key.is_empty())
    }
}

/// What to search for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Key {
    /// One of the keys that the producer set.
    Key(String),
    /// The unique id.
    UniqueId(String),
    /// Either of them, for a client that does not say which.
    Either(String),
}

impl Key {
    fn text(&self) -> &str {
        let (Self::Key(text) | Self::UniqueId(text) | Self::Either(text)) = self;
        text
    }

    fn is_of(&self, message: &Message<'_>) -> bool {
        let indexed = IndexedProperties::of(message.properties);
        let is_key = || indexed.keys().any(|key| key == self.text());
        let is_unique_id = || indexed.unique_id == Some(self.text());
        match self {
            Self::Key(_) => is_key(),
            Self::UniqueId(_) => is_unique_id(),
            Self::Either(_) => is_key() || is_unique_id(),
        }
    }
}

/// A search among a topic's records of one kind.
pub(crate) struct KeySearch<'a> {
    pub topic: TopicId,
    pub key: &'a Key,
    pub kind: RecordKind,
    pub times_ms: RangeInclusive<i64>,
}

impl KeySearch<'_> {
    /// Hands `each` the records that really have the key, whatever the hashes say, newest first. Blocks.
    pub fn run(&self, store: &Store, mut each: impl FnMut(Record<'_>) -> ControlFlow<()>) -> Result<(), StoreError> {
        store.find(self.topic, key_hash(self.key.text()), &self.times_ms, |position| {
            let entry = store.entry_at(position, Wait::Yes)?;
            store.read_one(entry, Wait::Yes, |record| {
                if self.matches(&record) { each(record) } else { ControlFlow::Continue(()) }
            })
        })
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        if record.kind() != self.kind || record.queue().topic != self.topic {
            return false;
        }
        let Ok(message) = Message::decode(&mut record.payload()) else { return false };
        self.times_ms.contains(&message.stamp.stored_ms) && self.key.is_of(&message)
    }
}

/// Which message a time names when it falls between two, or on several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    /// The first at or after it, or else the queue's end.
    Lower,
    /// The last at or before it, or else the queue's start.
    Upper,
}

/// The store time of a record's message, unless an import or a repair has lost that.
pub(crate) fn stored_ms(record: Record<'_>) -> Option<i64> {
    Some(Message::decode(&mut record.payload()).ok()?.stamp.stored_ms)
}

/// The store time of the message at an offset, if the queue holds it. A lost message has the time of the next.
pub(crate) fn time_at(store: &Store, queue: QueueId, offset: Offset, wait: Wait) -> Result<Option<i64>, StoreError> {
    for offset in offset.until(Offset::MAX) {
        let Some(entry) = entry_of(store, queue, offset, wait)? else { break };
        if !entry.is_lost() {
            return store.read_one(entry, wait, stored_ms);
        }
    }
    Ok(None)
}

/// The offset that a store time names. Store times fall along a queue only where the clock was put back, so elsewhere a
/// binary search is exact. Blocks.
pub(crate) fn offset_by_time(
    store: &Store,
    queue: QueueId,
    time_ms: i64,
    boundary: Boundary,
) -> Result<Offset, StoreError> {
    let is_before = |stored_ms| stored_ms < time_ms || (stored_ms == time_ms && boundary == Boundary::Upper);
    let bounds = store.bounds(queue);
    let mut low = bounds.start;
    let mut high = bounds.end;
    while low < high {
        let middle = midpoint(low, high);
        if time_at(store, queue, middle, Wait::Yes)?.is_none_or(is_before) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    match boundary {
        Boundary::Lower => Ok(low),
        Boundary::Upper => Ok(low.saturating_sub(1).max(bounds.start)),
    }
}

/// The offset halfway between two, rounded down.
pub(crate) fn midpoint(low: Offset, high: Offset) -> Offset {
    low + (high - low) / 2
}
