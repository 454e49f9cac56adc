//! A message on its way to a broker.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use ogive_model::message::property;

use crate::{Error, Queue, Result, id, time};

/// The properties that delay a message. It has at most one of them.
const TIMERS: [&str; 4] = [property::DELAY_LEVEL, property::DELAY_SECONDS, property::DELAY_MS, property::DELIVER_MS];

type Selector = Arc<dyn Fn(&[Queue]) -> usize + Send + Sync>;

/// Which queue a message goes to.
#[derive(Clone, Default)]
pub(crate) enum Placement {
    #[default]
    Any,
    Hash(u32),
    Queue(Box<Queue>),
    Selected(Selector),
}

/// A message to send.
///
/// ```
/// # use std::time::Duration;
/// let reminder = ogive_client::Message::new("orders", "is it paid?")
///     .tag("reminder")
///     .key("order-17")
///     .property("region", "eu")
///     .delay(Duration::from_mins(30));
/// assert_eq!(reminder.properties().find(|(name, _)| *name == "region"), Some(("region", "eu")));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Message {
    pub(crate) topic: String,
    pub(crate) body: Bytes,
    pub(crate) properties: String,
    pub(crate) flag: i32,
    pub(crate) placement: Placement,
    /// The first setting that was wrong. It fails the send.
    invalid_setting: Option<&'static str>,
}

impl Message {
    /// This leaves room for the id and a few short properties.
    const USUAL_PROPERTY_BYTES: usize = 112;

    /// A message that goes to any queue of its topic, at once.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        let properties = String::with_capacity(Self::USUAL_PROPERTY_BYTES);
        Self {
            topic: topic.into(),
            body: body.into(),
            properties,
            flag: 0,
            placement: Placement::Any,
            invalid_setting: None,
        }
    }

    /// Sets the one tag, by which consumers can filter.
    pub fn tag(self, tag: impl AsRef<str>) -> Self {
        self.property(property::TAG, tag)
    }

    /// Adds a key by which the message can be found. It holds no space, and does not choose the queue.
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        let key = key.as_ref();
        if key.contains(' ') {
            self.invalid_setting.get_or_insert("a key may not hold a space");
        }
        match self.get(property::KEYS) {
            Some(earlier) => {
                let keys = format!("{earlier} {key}");
                self.property(property::KEYS, keys)
            }
            None => self.property(property::KEYS, key),
        }
    }

    /// Sets a property, or removes it if `value` is empty.
    pub fn property(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.set(name.as_ref(), value.as_ref());
        self
    }

    /// Sets the number that RocketMQ carries for its users and never reads.
    pub fn flag(self, flag: i32) -> Self {
        Self { flag, ..self }
    }

    /// Has the broker hold the message for this long.
    pub fn delay(self, delay: Duration) -> Self {
        self.timer(property::DELAY_MS, time::whole_ms(delay))
    }

    /// Has the broker hold the message until this time, by the broker's clock.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        self.timer(property::DELIVER_MS, time::to_ms(time))
    }

    /// Has the broker hold the message for one of its fixed delays, from 1 (1 s) to 18 (2 h). RocketMQ 4 has only these.
    pub fn delay_level(self, level: u8) -> Self {
        self.timer(property::DELAY_LEVEL, level.into())
    }

    /// Sends it to the same queue as every message with this key, so that they stay in order. Java's
    /// `SelectMessageQueueByHash` chooses the same queue for the same string.
    pub fn order_by(self, key: impl AsRef<str>) -> Self {
        Self { placement: Placement::Hash(id::java_hash(key.as_ref()).unsigned_abs()), ..self }
    }

    /// Sends it to this queue of its topic.
    pub fn queue(self, queue: Queue) -> Self {
        Self { placement: Placement::Queue(Box::new(queue)), ..self }
    }

    /// Sends it to the queue whose index `select` returns, modulo their number. It is given at least one.
    pub fn select_queue(self, select: impl Fn(&[Queue]) -> usize + Send + Sync + 'static) -> Self {
        Self { placement: Placement::Selected(Arc::new(select)), ..self }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The id, which its first send gives it.
    pub fn id(&self) -> Option<&str> {
        self.get(property::UNIQUE_ID)
    }

    /// Every property, under RocketMQ's names for the tag, the keys, the delay and the id. Given to
    /// [`Message::property`], they restore a message that was kept elsewhere.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        property::iter(&self.properties)
    }

    fn timer(mut self, name: &str, value: i64) -> Self {
        for earlier in TIMERS {
            self.set(earlier, "");
        }
        self.property(name, value.to_string())
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.properties().any(|(name, _)| TIMERS.contains(&name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        property::get(&self.properties, name)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        if name.is_empty() || name.bytes().chain(value.bytes()).any(|byte| matches!(byte, 1 | 2)) {
            self.invalid_setting.get_or_insert("a property needs a name, and may not hold U+0001 or U+0002");
        } else if self.get(name).is_some() {
            self.properties = property::with(&self.properties, &[(name, value)]);
        } else if !value.is_empty() {
            property::push(&mut self.properties, name, value);
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let size = self.properties.len();
        let limit = property::MAX_BYTES;
        if size > limit {
            return Err(Error::Invalid(format!("the properties take {size} bytes, and the limit is {limit}")));
        }
        match self.invalid_setting {
            Some(cause) => Err(Error::invalid(cause)),
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let properties: Vec<_> = self.properties().collect();
        f.debug_struct("Message")
            .field("topic", &self.topic)
            .field("properties", &properties)
            .field("body_bytes", &self.body.len())
            .finish()
    }
}
