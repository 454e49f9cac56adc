//! A message that came from a broker.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use ogive_model::message::{self, compression, property, push_offset_id, system_flag};
use ogive_model::{Offset, Position, name};

use crate::{Queue, Result, time};

/// The most that a compressed body may inflate to.
const MAX_BODY_BYTES: usize = 64 << 20;

/// A stored message. It shares the buffer of the reply in which it came, so a clone is cheap.
#[derive(Clone)]
pub struct Received {
    queue: Arc<Queue>,
    body: Bytes,
    properties: Bytes,
    pub(crate) offset: Offset,
    pub(crate) position: Position,
    flag: i32,
    system_flag: i32,
    pub(crate) retries: u32,
    born_ms: i64,
    stored_ms: i64,
    born_host: SocketAddr,
    store_host: SocketAddr,
}

impl Received {
    /// `message` borrows from `buffer`.
    pub(crate) fn new(message: &message::Message<'_>, buffer: &Bytes, queue: Arc<Queue>) -> Self {
        Self {
            queue,
            body: buffer.slice_ref(message.body),
            properties: buffer.slice_ref(message.properties.as_bytes()),
            offset: message.stamp.offset,
            position: message.stamp.position,
            flag: message.flag,
            system_flag: message.system_flag,
            // A producer can claim any count.
            retries: message.reconsume_times.try_into().unwrap_or(0),
            born_ms: message.born_ms,
            stored_ms: message.stamp.stored_ms,
            born_host: message.born_host,
            store_host: message.store_host,
        }
    }

    /// Reads a run of messages, and leaves them compressed.
    pub(crate) fn decode(buffer: &Bytes, queue_of: impl Fn(&message::Message<'_>) -> Arc<Queue>) -> Result<Vec<Self>> {
        let mut rest = &buffer[..];
        // A pull usually gives 32 messages, and an empty one allocates nothing.
        let mut messages = Vec::with_capacity(buffer.len().min(32));
        while !rest.is_empty() {
            let message = message::Message::decode(&mut rest)?;
            messages.push(Self::new(&message, buffer, queue_of(&message)));
        }
        Ok(messages)
    }

    /// Reads messages from any of a shard's queues, and inflates them.
    pub(crate) fn decode_from(shard: &str, buffer: &Bytes) -> Result<impl Iterator<Item = Self> + use<>> {
        let queue_of = |message: &message::Message<'_>| {
            let queue_id = message.stamp.queue as i32;
            Arc::new(Queue { broker_name: shard.into(), queue_id, topic: message.topic.into() })
        };
        Ok(Self::decode(buffer, queue_of)?.into_iter().map(Self::inflated))
    }

    pub(crate) fn inflated(mut self) -> Self {
        match compression::inflate(&self.body, self.system_flag, MAX_BODY_BYTES) {
            Ok(Cow::Borrowed(_)) => {}
            Ok(Cow::Owned(plain)) => {
                self.body = plain.into();
                self.system_flag &= !system_flag::COMPRESSED;
            }
            Err(error) => tracing::warn!(offset_id = %self.offset_id(), %error, "a message stays compressed"),
        }
        self
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.properties.len()
    }

    /// The topic that it was sent to, even when it returns through a retry topic.
    pub fn topic(&self) -> &str {
        if self.queue.topic.starts_with(name::RETRY_PREFIX)
            && let Some(original) = self.property(property::RETRY_TOPIC)
        {
            return original;
        }
        &self.queue.topic
    }

    /// The body as it was sent.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Whether the body is still compressed, because it is damaged or would inflate to over 64 MiB.
    pub fn is_compressed(&self) -> bool {
        self.system_flag & system_flag::COMPRESSED != 0
    }

    /// The id that its producer gave it, which stays the same through retries. Without one, the offset id.
    pub fn id(&self) -> Cow<'_, str> {
        match self.property(property::UNIQUE_ID) {
            Some(id) => Cow::Borrowed(id),
            None => Cow::Owned(self.offset_id()),
        }
    }

    /// The id that names its broker and its position there.
    pub fn offset_id(&self) -> String {
        let mut id = String::new();
        push_offset_id(&mut id, self.store_host, self.position);
        id
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.property(property::TAG)
    }

    /// The keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property(property::KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    #[expect(clippy::expect_used, reason = "these bytes were taken from a text")]
    fn property_text(&self) -> &str {
        str::from_utf8(&self.properties).expect("properties are UTF-8")
    }

    /// One property.
    pub fn property(&self, name: &str) -> Option<&str> {
        property::get(self.property_text(), name)
    }

    /// Every property, RocketMQ's own too.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        property::iter(self.property_text())
    }

    /// The queue that holds it.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Its place in that queue.
    pub fn offset(&self) -> u64 {
        self.offset.0
    }

    /// How often consuming it has failed.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// See [`Message::flag`](crate::Message::flag).
    pub fn flag(&self) -> i32 {
        self.flag
    }

    /// When it was sent, by its producer's clock.
    pub fn born_at(&self) -> SystemTime {
        time::from_ms(self.born_ms)
    }

    /// Its producer's address.
    pub fn born_host(&self) -> SocketAddr {
        self.born_host
    }

    /// When it was stored, by its broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        time::from_ms(self.stored_ms)
    }
}

impl std::fmt::Debug for Received {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Received")
            .field("id", &self.id())
            .field("queue", &self.queue)
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
