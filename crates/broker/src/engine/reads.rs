//! Reading single messages, and where a read runs that may wait for the disk.

use std::ops::ControlFlow;
use std::sync::Arc;

use ogive_model::message::Message;
use ogive_model::{Error, ErrorKind, Offset, Position, QueueId, Result};
use ogive_node::Connection;
use ogive_store::{Entry, Error as StoreError, Record, Store, Wait, key_hash};

use super::Engine;
use super::search::IndexedProperties;

impl Engine {
    /// Runs `read` on a thread that may wait for the disk, in its turn among a connection's reads.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        connection: &Connection,
        read: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = connection.disk_turn().await;
        let engine = self.clone();
        self.node.threads().run_blocking(move || read(&engine)).await?
    }

    /// Runs a short `read` on this thread if all that it needs is in memory, and otherwise where it may wait.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        connection: &Connection,
        read: impl Fn(&Self, Wait) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        match read(self, Wait::No) {
            Err(StoreError::WouldBlock) => self.on_disk(connection, move |engine| Ok(read(engine, Wait::Yes)?)).await,
            result => Ok(result?),
        }
    }

    /// The message at a position that a client names, unless its topic is deleted. That of a delayed or half message
    /// names it as it was sent, not as it was delivered.
    pub async fn message_at(
        self: &Arc<Self>,
        connection: &Connection,
        position: Position,
    ) -> Result<Option<StoredMessage>> {
        self.on_disk(connection, move |engine| {
            let store = engine.store();
            let queued = store.queued_at(position, Wait::Yes)?;
            let Some(entry) = queued.or_else(|| unqueued_at(store, position)) else { return Ok(None) };
            let stored = StoredMessage::read(store, entry, Wait::Yes)?;
            let has_topic = engine.state().topics.by_id(stored.queue.topic).is_some();
            Ok(has_topic.then_some(stored))
        })
        .await
    }
}

/// A copy of a stored message.
pub(crate) struct StoredMessage {
    pub queue: QueueId,
    /// The message in its stored layout.
    pub bytes: Vec<u8>,
}

impl StoredMessage {
    fn of(record: Record<'_>) -> Self {
        Self { queue: record.queue(), bytes: record.payload().into() }
    }

    pub fn read(store: &Store, entry: Entry, wait: Wait) -> Result<Self, StoreError> {
        store.read_one(entry, wait, Self::of)
    }

    /// Reads the record at a position that is known to hold a message.
    pub fn read_at(store: &Store, position: Position, wait: Wait) -> Result<Self, StoreError> {
        Self::read(store, store.entry_at(position, wait)?, wait)
    }

    pub fn message(&self) -> Result<Message<'_>> {
        Message::decode(&mut &self.bytes[..]).map_err(|error| ErrorKind::Failed.because(error))
    }
}

pub(crate) fn no_message_at(position: Position) -> Error {
    ErrorKind::Failed.because(format!("no message is stored at position {position}"))
}

/// The messages that lie one after another in `bytes`, as far as they can be decoded.
pub(crate) fn decode_all(mut bytes: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || Message::decode(&mut bytes).ok())
}

/// The entry at one offset, if the queue holds it.
pub(crate) fn entry_of(store: &Store, queue: QueueId, offset: Offset, wait: Wait) -> Result<Option<Entry>, StoreError> {
    Ok(store.entries(queue, offset, 1, wait)?.pop())
}

/// Up to `count` entries from `first` on. One call to the store ends with its segment, and this goes on into the next.
pub(crate) fn entries_from(
    store: &Store,
    queue: QueueId,
    first: Offset,
    count: u32,
    wait: Wait,
) -> Result<Vec<Entry>, StoreError> {
    let mut entries = Vec::new();
    while entries.len() < count as usize {
        let found = entries.len() as u32;
        let more = store.entries(queue, first + u64::from(found), count - found, wait)?;
        if more.is_empty() {
            break;
        }
        entries.extend(more);
    }
    Ok(entries)
}

/// The entry of a delayed or half message at a position that a client names. Any bytes may lie there, so they count
/// only if the index of unique ids points there too, and a read that fails means that there is none. Blocks.
pub(crate) fn unqueued_at(store: &Store, position: Position) -> Option<Entry> {
    let entry = store.entry_at(position, Wait::Yes).ok()?;
    let read = |record: Record<'_>| if record.offset().is_none() { Some(StoredMessage::of(record)) } else { None };
    let stored = store.read_one(entry, Wait::Yes, read).ok()??;
    let message = stored.message().ok()?;
    let unique_id = IndexedProperties::of(message.properties).unique_id?;
    let time_ms = message.stamp.stored_ms;

    let mut is_indexed = false;
    let note = |found| {
        is_indexed |= found == position;
        Ok(ControlFlow::Continue(()))
    };
    store.find(stored.queue.topic, key_hash(unique_id), &(time_ms..=time_ms), note).ok()?;
    is_indexed.then_some(entry)
}
