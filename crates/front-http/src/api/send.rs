//! Sending, for programs that have no client but HTTP.

use std::collections::BTreeMap;

use ogive_model::message::{Message, Stamp, checksum, property};
use ogive_model::{ErrorKind, Position, Result, ensure};
use ogive_service::operations::{Destination, Durability, SendMessage};

use super::call::{Call, EarlyEnd, Handled};
use super::schema::{inputs, outputs};

/// With these a message would wait for the verdict of a producer, which the broker cannot ask over HTTP.
const OF_TRANSACTIONAL_PRODUCERS: [&str; 3] =
    [property::TRANSACTIONAL, property::PRODUCER_GROUP, property::CHECK_IMMUNITY_SECONDS];

inputs! {
    pub struct SendParameters {
        topic: String,
        tag: Option<String>,
        /// Separated by spaces.
        keys: Option<String>,
        /// The unique id, by which a topic that deduplicates knows a repeated send.
        id: Option<String>,
        queue: Option<u32>,
        /// Messages that share it go to one queue, and an ordered group receives them in order.
        message_group: Option<String>,
        /// In a priority topic.
        priority: Option<u32>,
        /// Deliver it this much later.
        delay_ms: Option<u64>,
        /// Deliver it at this time.
        deliver_ms: Option<i64>,
    }
}

outputs! {
    pub struct Sent {
        id: String,
        queue: u32,
        /// None for a delayed message, which has none yet.
        offset: Option<u64>,
        position: u64,
        /// In a joined cluster, its shard.
        #[serde(skip_serializing_if = "Option::is_none")]
        broker: Option<String>,
    }
}

impl SendParameters {
    /// The message's properties: those that the sender has named itself, and then those that parameters stand for.
    fn properties(&self, named: &BTreeMap<String, String>) -> Result<String> {
        let mut properties = String::new();
        // What else a broker has added to a message that was received, the shard removes, as for every protocol.
        let was_received = named.contains_key(property::REAL_TOPIC);
        for (name, value) in named {
            if OF_TRANSACTIONAL_PRODUCERS.contains(&name.as_str()) {
                ensure!(
                    was_received,
                    BadMessage,
                    "the property {name} is for transactional producers, and HTTP has none"
                );
            } else {
                push_property(&mut properties, name, value)?;
            }
        }

        let by_parameters = [
            (property::TAG, self.tag.clone()),
            (property::KEYS, self.keys.clone()),
            (property::UNIQUE_ID, self.id.clone()),
            (property::MESSAGE_GROUP, self.message_group.clone()),
            (property::PRIORITY, self.priority.map(|priority| priority.to_string())),
            (property::DELAY_MS, self.delay_ms.map(|delay_ms| delay_ms.to_string())),
            (property::DELIVER_MS, self.deliver_ms.map(|time_ms| time_ms.to_string())),
        ];
        for (name, value) in by_parameters {
            if let Some(value) = value {
                push_property(&mut properties, name, &value)?;
            }
        }
        Ok(properties)
    }
}

fn push_property(properties: &mut String, name: &str, value: &str) -> Result<()> {
    let has_separator = |text: &str| text.contains(['\x01', '\x02']);
    let is_sound = !name.is_empty() && !has_separator(name) && !has_separator(value);
    ensure!(is_sound, BadMessage, "the property {name:?} has no name, or a byte 1 or 2");
    property::push(properties, name, value);
    Ok(())
}

/// The queue that is named, or else the one of the message group. Without either the shard picks one.
async fn queue_for(
    call: &Call<SendMessage<'static>>,
    send: &SendParameters,
    default_queues: u32,
) -> Handled<Option<u32>> {
    let (None, Some(message_group)) = (send.queue, &send.message_group) else { return Ok(send.queue) };
    let queues = match call.topic_settings(&send.topic).await {
        Ok(settings) => settings.write_queues,
        Err(EarlyEnd::Error(error)) if error.kind == ErrorKind::NoTopic => default_queues,
        Err(end) => return Err(end),
    };
    Ok(checksum(message_group.as_bytes()).checked_rem(queues))
}

/// HTTP has no status for a message that is stored and may yet be lost, so that is an error which says so.
fn check_is_safe(durability: Durability) -> Result<()> {
    let text = match durability {
        Durability::Safe => return Ok(()),
        Durability::FlushTimedOut => "stored, but the disk did not confirm it within syncFlushTimeout",
        Durability::NoSlave | Durability::SlaveTimedOut => "stored, but too few slaves have confirmed it",
    };
    Err(ErrorKind::Failed.because(text))
}

pub async fn send(call: Call<SendMessage<'static>>, send: SendParameters) -> Handled<Sent> {
    let service = call.service();
    let properties = send.properties(&call.prefixed)?;
    let default_queues = service.node().settings().default_queues;
    let queue = queue_for(&call, &send, default_queues).await?;
    let message = Message {
        topic: &send.topic,
        stamp: Stamp::default(),
        flag: 0,
        system_flag: 0,
        born_ms: service.now_ms(),
        born_host: call.request.from,
        store_host: service.address().socket(call.request.local.ip()),
        reconsume_times: 0,
        half_position: Position::ZERO,
        body: &call.request.body,
        properties: &properties,
    };
    let destination = Destination { queue, create_queues: Some(default_queues), ..Destination::default() };
    let sent = call.send(SendMessage { message, is_batch: false, destination, producer_group: None }).await?;

    let (receipt, durability) = sent.only_receipt()?;
    check_is_safe(durability)?;
    let ([stored], Some(id)) = (receipt.stored, receipt.unique_id) else {
        unreachable!("a single message is stored in one place, and has an id");
    };
    let is_delayed = send.delay_ms.is_some() || send.deliver_ms.is_some();
    let offset = if is_delayed { None } else { Some(stored.offset.0) };
    Ok(Sent { id: id.into(), queue: stored.queue, offset, position: stored.position.0, broker: None })
}
