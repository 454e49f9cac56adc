//! Finding stored messages by position, key and time.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use ogive_model::{Offset, Position, QueueId, Result};
use ogive_node::Connection;
use ogive_store::{RecordKind, Store};

use super::browse::{self, Browse};
use crate::engine::Engine;
use crate::engine::reads::no_message_at;
use crate::engine::search::{self, Boundary, Key, KeySearch};

/// The most messages, and about the most bytes, that a search by key returns.
const MAX_FOUND: usize = 64;
const MAX_FOUND_BYTES: usize = 8 << 20;

/// Finds a shard's messages. They are returned in their stored layout, one after another.
pub struct Lookup {
    engine: Arc<Engine>,
}

impl Lookup {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// A queue's first offset, and the one after its last. A topic that does not exist has empty queues.
    pub fn bounds(&self, topic: &str, queue: u32) -> Range<Offset> {
        self.queue_id(topic, queue).map_or(Offset::ZERO..Offset::ZERO, |queue| self.engine.store().bounds(queue))
    }

    /// The store time of the message at an offset, if there is one.
    pub async fn stored_ms(
        &self,
        connection: &Connection,
        topic: &str,
        queue: u32,
        offset: Offset,
    ) -> Result<Option<i64>> {
        let Some(queue) = self.queue_id(topic, queue) else { return Ok(None) };
        self.engine.read(connection, move |engine, wait| search::time_at(engine.store(), queue, offset, wait)).await
    }

    /// The offset of the message that a store time names.
    pub async fn offset_by_time(
        &self,
        connection: &Connection,
        topic: &str,
        queue: u32,
        time_ms: i64,
        boundary: Boundary,
    ) -> Result<Offset> {
        let Some(queue) = self.queue_id(topic, queue) else { return Ok(Offset::ZERO) };
        let search = move |engine: &Arc<Engine>| Ok(search::offset_by_time(engine.store(), queue, time_ms, boundary)?);
        self.engine.on_disk(connection, search).await
    }

    /// The message that an offset id names. That of a delayed or half message names it as it was sent, not as it was
    /// delivered.
    pub async fn message_at(&self, connection: &Connection, position: Position) -> Result<Option<Vec<u8>>> {
        Ok(self.engine.message_at(connection, position).await?.map(|stored| stored.bytes))
    }

    /// The topic of the message at a position, for a check of access. It is an error if no message is there.
    pub async fn topic_at(&self, connection: &Connection, position: Position) -> Result<String> {
        if let Some(topic) = self.topic_of_undecided(position) {
            return Ok(topic);
        }
        let stored = self.engine.message_at(connection, position).await?.ok_or_else(|| no_message_at(position))?;
        Ok(stored.message()?.topic.into())
    }

    /// The newest delivered messages with a key and a store time in `times_ms`, up to `count` of them.
    pub async fn find(
        &self,
        connection: &Connection,
        topic: &str,
        key: Key,
        times_ms: RangeInclusive<i64>,
        count: usize,
    ) -> Result<Vec<u8>> {
        let Some(topic) = self.engine.state().topics.get(topic).map(|topic| topic.id) else { return Ok(Vec::new()) };
        let find = move |engine: &Arc<Engine>| {
            let search = KeySearch { topic, key: &key, kind: RecordKind::Queued, times_ms };
            find_queued(engine.store(), &search, count.clamp(1, MAX_FOUND))
        };
        self.engine.on_disk(connection, find).await
    }

    /// Reads a topic across its queues, oldest first if [`Browse::forward`] is set and otherwise newest first. Blocks.
    pub fn browse(&self, topic: &str, browse: &Browse) -> Result<Vec<u8>> {
        let topic = self.engine.state().topics.existing(topic)?.clone();
        browse::read(self.engine.store(), &topic, browse)
    }

    fn queue_id(&self, topic: &str, queue: u32) -> Option<QueueId> {
        Some(self.engine.state().topics.get(topic)?.queue(queue))
    }

    /// This needs no read, so a verdict is not slowed by its check of access.
    fn topic_of_undecided(&self, position: Position) -> Option<String> {
        let state = self.engine.state();
        Some(state.topics.by_id(state.transactions.get(position)?.topic)?.name().into())
    }
}

/// Blocks.
fn find_queued(store: &Store, search: &KeySearch<'_>, mut left: usize) -> Result<Vec<u8>> {
    let mut found = Vec::new();
    search.run(store, |record| {
        if !found.is_empty() && found.len() + record.payload().len() > MAX_FOUND_BYTES {
            return ControlFlow::Break(());
        }
        if record.offset().is_some_and(|offset| store.bounds(record.queue()).contains(&offset)) {
            found.extend_from_slice(record.payload());
            left -= 1;
        }
        if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(found)
}
