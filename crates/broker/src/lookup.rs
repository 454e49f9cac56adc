//! Finding stored messages by position, key and time.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use ogive_protocol::message::Message;
use ogive_store::{Entry, Error, Kind, QueueId, Record, Wait, key_hash};

use crate::draft::Handles;
use crate::{Broker, Cause, Client, Result};

/// The most messages, and about the most bytes, that a search by key returns.
const MAX_FOUND: usize = 64;
const MAX_FOUND_BYTES: usize = 8 << 20;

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
        let handles = Handles::of(message.properties);
        let is_key = !matches!(self, Self::UniqueId(_)) && handles.keys().any(|key| key == self.text());
        is_key || (!matches!(self, Self::Key(_)) && handles.unique_id == Some(self.text()))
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

/// A copy of a stored message, in the wire layout.
pub(crate) struct Copy {
    pub queue: QueueId,
    pub bytes: Vec<u8>,
}

impl Copy {
    pub fn of(record: Record<'_>) -> Self {
        Self { queue: record.queue(), bytes: record.payload().into() }
    }

    pub fn message(&self) -> Result<Message<'_>> {
        Message::decode(&mut &self.bytes[..]).map_err(|error| Cause::Failed.because(error))
    }
}

impl Broker {
    /// A queue's first offset, and the one after its last. A topic that does not exist has empty queues.
    pub fn bounds(&self, topic: &str, queue: u32) -> Range<u64> {
        self.queue_id(topic, queue).map_or(0..0, |queue| self.store.bounds(queue))
    }

    fn queue_id(&self, topic: &str, queue: u32) -> Option<QueueId> {
        Some(self.state.read().topics.get(topic)?.queue(queue))
    }

    /// The store time of the message at an offset, if there is one.
    pub async fn stored_ms(
        self: &Arc<Self>,
        client: &Client,
        topic: &str,
        queue: u32,
        offset: u64,
    ) -> Result<Option<i64>> {
        let Some(queue) = self.queue_id(topic, queue) else { return Ok(None) };
        self.read(client, move |broker, wait| broker.time_at(queue, offset, wait)).await
    }

    pub(crate) fn time_at(&self, queue: QueueId, offset: u64, wait: Wait) -> Result<Option<i64>, Error> {
        // A lost message has the time of the next.
        let mut entries =
            (offset..u64::MAX).map(|offset| self.store.entries(queue, offset, 1, wait).map(|mut one| one.pop()));
        let entry = entries.find(|entry| !matches!(entry, Ok(Some(entry)) if entry.is_lost()));
        let Some(entry) = entry.transpose()?.flatten() else { return Ok(None) };
        self.store.read_one(entry, wait, |record| Some(Message::decode(&mut record.payload()).ok()?.stamp.stored_ms))
    }

    /// The offset of the message that a store time names.
    pub async fn offset_by_time(
        self: &Arc<Self>,
        client: &Client,
        topic: &str,
        queue: u32,
        time_ms: i64,
        boundary: Boundary,
    ) -> Result<u64> {
        let Some(queue) = self.queue_id(topic, queue) else { return Ok(0) };
        self.on_disk(client, move |broker| broker.search_time(queue, time_ms, boundary)).await
    }

    /// Store times fall along a queue only where the clock was put back, so elsewhere a binary search is exact.
    pub(crate) fn search_time(&self, queue: QueueId, time_ms: i64, boundary: Boundary) -> Result<u64> {
        let bounds = self.store.bounds(queue);
        let (mut low, mut high) = (bounds.start, bounds.end);
        while low < high {
            let middle = low.midpoint(high);
            let before = |stored_ms| stored_ms < time_ms || (stored_ms == time_ms && boundary == Boundary::Upper);
            if self.time_at(queue, middle, Wait::Yes)?.is_none_or(before) { low = middle + 1 } else { high = middle }
        }
        Ok(if boundary == Boundary::Upper { low.saturating_sub(1).max(bounds.start) } else { low })
    }

    /// The message that an offset id names, in the wire layout. That of a delayed or half message names it as it was
    /// sent, not as it was delivered.
    pub async fn message_at(self: &Arc<Self>, client: &Client, position: u64) -> Result<Option<Vec<u8>>> {
        self.on_disk(client, move |broker| {
            let entry = broker.store.queued_at(position, Wait::Yes)?.map_or_else(|| broker.unqueued_at(position), Some);
            let copy = entry.map(|entry| broker.store.read_one(entry, Wait::Yes, Copy::of)).transpose()?;
            Ok(copy.filter(|copy| broker.state.read().topics.by_id(copy.queue.topic).is_some()).map(|copy| copy.bytes))
        })
        .await
    }

    /// What lies at a position counts only if the index of unique ids points there too.
    pub(crate) fn unqueued_at(&self, position: u64) -> Option<Entry> {
        let entry = self.store.entry_at(position, Wait::Yes).ok()?;
        let copy = self
            .store
            .read_one(entry, Wait::Yes, |record| record.offset().is_none().then(|| Copy::of(record)))
            .ok()??;
        let message = copy.message().ok()?;
        let (id, time_ms) = (Handles::of(message.properties).unique_id?, message.stamp.stored_ms);
        let mut indexed = false;
        let note = |found| {
            indexed |= found == position;
            Ok(ControlFlow::Continue(()))
        };
        self.store.find(copy.queue.topic, key_hash(id), &(time_ms..=time_ms), note).ok()?;
        indexed.then_some(entry)
    }

    /// Up to `count` delivered messages with a key and a store time in `times_ms`: the newest, in the wire layout.
    pub async fn find(
        self: &Arc<Self>,
        client: &Client,
        topic: &str,
        key: Key,
        times_ms: RangeInclusive<i64>,
        count: usize,
    ) -> Result<Vec<u8>> {
        let Some(topic) = self.state.read().topics.get(topic).map(|topic| topic.id) else { return Ok(Vec::new()) };
        self.on_disk(client, move |broker| {
            let (mut found, mut left) = (Vec::new(), count.clamp(1, MAX_FOUND));
            broker.each_with_key(topic, &key, &times_ms, Kind::Queued, |record| {
                if !found.is_empty() && found.len() + record.payload().len() > MAX_FOUND_BYTES {
                    return ControlFlow::Break(());
                }
                if record.offset().is_some_and(|offset| broker.store.bounds(record.queue()).contains(&offset)) {
                    found.extend_from_slice(record.payload());
                    left -= 1;
                }
                if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            Ok(found)
        })
        .await
    }

    /// Hands `each` the records of one kind that really have the key, whatever the hashes say, newest first.
    pub(crate) fn each_with_key(
        &self,
        topic: u32,
        key: &Key,
        times_ms: &RangeInclusive<i64>,
        kind: Kind,
        mut each: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let is_wanted = |message: Message<'_>| times_ms.contains(&message.stamp.stored_ms) && key.is_of(&message);
        self.store.find(topic, key_hash(key.text()), times_ms, |position| {
            self.store.read_one(self.store.entry_at(position, Wait::Yes)?, Wait::Yes, |record| {
                let is_here = record.kind() == kind && record.queue().topic == topic;
                let matches = is_here && Message::decode(&mut record.payload()).is_ok_and(is_wanted);
                if matches { each(record) } else { ControlFlow::Continue(()) }
            })
        })
    }
}
