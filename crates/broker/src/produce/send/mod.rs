//! Producers' messages: checked and encoded by the caller's thread, then placed by the sequencer.

mod forwarded;
mod place;
mod properties;
mod sends;
mod types;
mod unsupported;

use std::sync::Arc;

use ogive_model::message::{BatchEntry, Message, MessageType, property, push_hex, system_flag};
use ogive_model::{ErrorKind, Result, ensure, name};
use ogive_node::Settings;
use ogive_store::Batch;

use self::properties::SendProperties;
use self::sends::{Delivery, Request};
pub use self::sends::{Destination, Receipt, Sends, SendsSize};
use self::types::MessageTypes;
use super::delay::{Delay, without_relative_delays};
use super::draft::{Drafts, Slot, check_room};
use super::{failed, transactions};
use crate::definitions::groups::use_group;
use crate::engine::{Engine, Pending};
use crate::state::dedup::Stored;

/// It leaves half of a frame for what the sequencer logs beside the messages.
const MAX_SENDS_BYTES: usize = Batch::MAX_BYTES / 2;
/// A consumer compresses what it sends to its retry topic. LZ4, the worst, makes random bytes longer by 1/255.
const COMPRESSION_GROWTH: usize = 128;

/// Takes producers' messages into a shard.
pub struct Producer {
    engine: Arc<Engine>,
}

impl Producer {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Adds one message to `sends`. `producer_group` is the sender's, if it names one. After an error nothing was
    /// added.
    pub fn add(
        &self,
        sends: &mut Sends,
        message: &Message<'_>,
        mut destination: Destination,
        producer_group: Option<&str>,
    ) -> Result<()> {
        let settings = &**self.engine.settings();
        check(message, settings)?;
        let properties = &mut sends.scratch;
        properties.clear();
        let Some(mut asked) = SendProperties::read(message, |name, value| property::push(properties, name, value))?
        else {
            let properties = &forwarded::properties(message, producer_group, self.engine.now_ms());
            let system_flag = message.system_flag & !system_flag::TRANSACTION;
            return self.add(sends, &Message { properties, system_flag, ..*message }, destination, producer_group);
        };

        push_origin(properties, settings);
        let made_id = if asked.indexed.unique_id.is_none() { Some(self.make_unique_id()) } else { None };
        if let Some(made_id) = &made_id {
            property::push(properties, property::UNIQUE_ID, made_id);
            asked.indexed.unique_id = Some(made_id);
        }

        let mut dead_letter_topic = None;
        if let Some(group) = message.topic.strip_prefix(name::RETRY_PREFIX) {
            dead_letter_topic = self.divert_retry(group, message, destination.max_retries)?;
            // The producer may have chosen its queue from the route of the template topic.
            destination.queue = None;
        }
        let topic = dead_letter_topic.as_deref().unwrap_or(message.topic);
        let delivery = if dead_letter_topic.is_some() {
            *properties = without_relative_delays(properties);
            Delivery::Now
        } else {
            self.delivery_of(message, &mut asked, settings)?
        };
        if !matches!(delivery, Delivery::Now) {
            property::push(properties, property::REAL_TOPIC, topic);
            property::push(properties, property::REAL_QUEUE, &destination.queue.unwrap_or(0).to_string());
        }
        if !message.topic.starts_with(name::RETRY_PREFIX) {
            check_room(properties)?;
        }

        let half = if matches!(delivery, Delivery::AfterCommit { .. }) { system_flag::HALF } else { 0 };
        let system_flag = message.system_flag & !system_flag::TRANSACTION | half;
        let stored = Message { topic, properties, system_flag, ..*message };
        sends.slots.push(sends.drafts.push_indexed(&stored, asked.indexed, settings)?);
        sends.requests.push(Request {
            topic: sends.text.push(topic),
            unique_id: asked.indexed.unique_id.map_or(0..0, |id| sends.text.push(id)),
            messages: sends.slots.len() - 1..sends.slots.len(),
            destination,
            delivery,
            types: MessageTypes::of(asked.message_type()),
            has_made_id: made_id.is_some(),
            refusal: None,
        });
        Ok(())
    }

    /// Adds the messages whose entries are `batch`'s body to `sends`. After an error nothing was added.
    pub fn add_batch(&self, sends: &mut Sends, batch: &Message<'_>, destination: Destination) -> Result<()> {
        let settings = &**self.engine.settings();
        check(batch, settings)?;
        let is_plain = Delay::of(batch.properties).is_none() && batch.property(property::TRANSACTIONAL) != Some("true");
        ensure!(is_plain, BadMessage, "a batch cannot be delayed or transactional");
        ensure!(!batch.topic.starts_with(name::RETRY_PREFIX), BadMessage, "a batch cannot go to a retry topic");
        ensure!(!batch.body.is_empty(), BadMessage, "the batch is empty");

        let first = sends.slots.len();
        let types = match self.draft_entries(sends, batch, settings) {
            Ok(types) => types,
            Err(error) => {
                sends.slots.truncate(first);
                return Err(error);
            }
        };
        sends.requests.push(Request {
            topic: sends.text.push(batch.topic),
            unique_id: 0..0,
            messages: first..sends.slots.len(),
            destination,
            delivery: Delivery::Now,
            types,
            has_made_id: false,
            refusal: None,
        });
        Ok(())
    }

    /// Stores the messages, and hands them back with their [`Sends::receipts`].
    pub fn send(&self, mut sends: Sends) -> Pending<Sends> {
        if let Err(error) = self.engine.check_room_for_sends() {
            return Pending::refused(error);
        }
        sends.stored.resize(sends.slots.len(), Stored::default());
        let order = place::order(&sends);
        self.engine.write(sends.drafts.size(), move |step| {
            place::place_all(step, &mut sends, order);
            // The answer may wait for a slow disk, and needs no bodies.
            sends.drafts = Drafts::default();
            Ok(sends)
        })
    }

    /// When consumers are to see a message. What a retry only carries along is taken out of `asked`.
    #[inline]
    fn delivery_of(
        &self,
        message: &Message<'_>,
        asked: &mut SendProperties<'_>,
        settings: &Settings,
    ) -> Result<Delivery> {
        let is_retry =
            message.topic.starts_with(name::RETRY_PREFIX) || (message.reconsume_times > 0 && asked.delay.has_level());
        if is_retry {
            // It still has the timer and the transaction of its first delivery.
            asked.delay = asked.delay.level_only();
            asked.is_transactional = false;
        }
        // For a half message this only refuses at once what could not be scheduled at the commit.
        let due_ms = asked.delay.due_ms(settings, || self.engine.now_ms())?;
        if asked.is_transactional {
            let (producer_group, first_check) = transactions::terms_of_half(message, settings)?;
            return Ok(Delivery::AfterCommit { producer_group, first_check });
        }
        match due_ms {
            Some(due_ms) => Ok(Delivery::Later { due_ms, is_recallable: settings.recall && !asked.delay.has_level() }),
            None => Ok(Delivery::Now),
        }
    }

    /// For a consumer's own send to its group's retry topic: the dead-letter topic, if the message must go there
    /// instead. Orderly consumers send only what they have given up on, and old ones show that only by holding locks.
    fn divert_retry(&self, group: &str, message: &Message<'_>, max_retries: Option<i32>) -> Result<Option<String>> {
        let settings = &use_group(&self.engine, group)?.settings;
        let is_exhausted = message.reconsume_times > failed::max_retries(settings, max_retries);
        if is_exhausted || self.engine.state().locks.any_running(group, self.engine.uptime()) {
            return Ok(Some(name::dead_letter_topic(group)));
        }
        Ok(None)
    }

    /// Adds a slot for each entry of a batch, and returns their types.
    fn draft_entries(&self, sends: &mut Sends, batch: &Message<'_>, settings: &Settings) -> Result<MessageTypes> {
        let system_flag = batch.system_flag & !system_flag::TRANSACTION;
        let mut types = MessageTypes::default();
        let mut entries = batch.body;
        while !entries.is_empty() {
            let BatchEntry { flag, body, properties } =
                BatchEntry::decode(&mut entries).map_err(|error| ErrorKind::BadMessage.because(error))?;
            ensure!(sends.drafts.size() < MAX_SENDS_BYTES, BadMessage, "the batch takes over {MAX_SENDS_BYTES} bytes");
            let message = Message { flag, body, properties, system_flag, ..*batch };
            let (slot, message_type) = self.draft_entry(&mut sends.drafts, &message, settings)?;
            sends.slots.push(slot);
            types.add(message_type);
        }
        Ok(types)
    }

    /// A message of a batch is stored with its own properties only.
    #[inline]
    fn draft_entry(
        &self,
        drafts: &mut Drafts,
        message: &Message<'_>,
        settings: &Settings,
    ) -> Result<(Slot, MessageType)> {
        let Some(asked) = SendProperties::read(message, |_, _| {})? else {
            let properties = &forwarded::properties(message, None, self.engine.now_ms());
            return self.draft_entry(drafts, &Message { properties, ..*message }, settings);
        };
        let is_delayed = asked.delay.due_ms(settings, || self.engine.now_ms())?.is_some();
        let is_plain = !is_delayed && !asked.is_transactional;
        ensure!(is_plain, BadMessage, "a message in a batch cannot be delayed or transactional");
        check_room(message.properties)?;
        Ok((drafts.push_indexed(message, asked.indexed, settings)?, asked.message_type()))
    }

    /// An id for a message whose producer gave it none.
    fn make_unique_id(&self) -> String {
        let mut id = String::with_capacity(32);
        push_hex(&mut id, &self.engine.now_ms().to_be_bytes());
        push_hex(&mut id, &self.engine.node().random().to_be_bytes());
        id
    }
}

/// Refuses what no topic takes.
fn check(message: &Message<'_>, settings: &Settings) -> Result<()> {
    let size = message.body.len();
    let limit = settings.max_body_bytes;
    let fits_as_retry = || message.topic.starts_with(name::RETRY_PREFIX) && size - limit <= limit / COMPRESSION_GROWTH;
    ensure!(size <= limit || fits_as_retry(), BadMessage, "a body of {size} bytes exceeds maxMessageSize ({limit})");
    unsupported::check_flags(message)?;
    name::check_topic(message.topic)
}

/// Adds the properties that tell consumers where a message was stored.
#[inline]
fn push_origin(properties: &mut String, settings: &Settings) {
    property::push(properties, property::CLUSTER, &settings.cluster);
    property::push(properties, property::REGION, &settings.region);
    property::push(properties, property::TRACE_ON, if settings.trace_on { "true" } else { "false" });
}
