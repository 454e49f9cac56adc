//! Sending and receiving, for programs that have no client but HTTP.

use std::time::Duration;

use ogive_broker::{Cause, Destination, Dialect, Pop, Refusal, Result, Sends, Ticket};
use ogive_protocol::message::{Message, Stamp};
use ogive_protocol::property;

use super::Done;
use super::messages::{Messages, decode};
use crate::operation::{Call, inputs, outputs};

/// Within the time for which a follower waits for its leader.
const MAX_WAIT_MS: u64 = 20_000;
const MAX_RECEIPTS: usize = 1024;

inputs! {
    pub struct Send {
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

    pub struct Receive {
        topic: String,
        group: String,
        /// 1 unless given, and at most 32.
        limit: Option<u32>,
        /// How long to wait for a message: not at all unless given, and at most 20,000.
        wait_ms: Option<u64>,
        /// How long until they return: 30,000 unless given.
        invisible_ms: Option<u64>,
        /// Only these, joined by `||`. The group skips the rest for good.
        tags: Option<String>,
        /// The same, in SQL92.
        sql: Option<String>,
    }

    pub struct Ack {
        topic: String,
        group: String,
        /// One, or several separated by commas.
        receipt: String,
    }

    pub struct Extend {
        topic: String,
        group: String,
        receipt: String,
        /// It returns this long from now. 0 hands it back at once, as a failure.
        invisible_ms: u64,
    }
}

outputs! {
    pub struct Sent {
        id: String,
        queue: u32,
        /// None for a delayed message, which has none yet.
        offset: Option<u64>,
        position: u64,
    }

    pub struct Extended {
        /// Replaces the old one.
        receipt: String,
    }
}

pub async fn send(call: Call, send: Send) -> Result<Sent> {
    let Send { topic, tag, keys, id, mut queue, message_group, priority, delay_ms, deliver_ms } = send;
    let (broker, request) = (&call.broker, &call.request);
    let default_queues = broker.settings().default_queues;
    if let Some(name) = message_group.as_ref().filter(|_| queue.is_none()) {
        let queues = broker.topic(&topic).map_or(default_queues, |topic| topic.write_queue_nums);
        queue = ogive_protocol::message::checksum(name.as_bytes()).checked_rem(queues);
    }
    let own = [
        (property::TAG, tag),
        (property::KEYS, keys),
        (property::UNIQUE_ID, id),
        (property::MESSAGE_GROUP, message_group),
        (property::PRIORITY, priority.map(|priority| priority.to_string())),
        (property::DELAY_MS, delay_ms.map(|delay_ms| delay_ms.to_string())),
        (property::DELIVER_MS, deliver_ms.map(|time_ms| time_ms.to_string())),
    ];
    let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
    let mut properties = String::new();
    for (name, value) in call.family.iter().map(|(name, value)| (name.as_str(), value)).chain(own) {
        if name.is_empty() || [name, value].iter().any(|text| text.contains(['\x01', '\x02'])) {
            return Err(Cause::BadMessage.because(format!("the property {name:?} has no name, or a byte 1 or 2")));
        }
        property::push(&mut properties, name, value);
    }
    let message = Message {
        topic: &topic,
        stamp: Stamp::default(),
        flag: 0,
        system_flag: 0,
        born_ms: broker.now_ms(),
        born_host: request.from,
        store_host: call.console.node.address.socket(request.local.ip()),
        reconsume_times: 0,
        half_position: 0,
        body: &request.body,
        properties: &properties,
    };
    let mut sends = Sends::default();
    sends.push(broker, &message, Destination { queue, create_queues: Some(default_queues), max_retries: None })?;
    let sends = broker.send(sends)?.await?;
    let receipt = sends.receipts().next().ok_or_else(|| Cause::Failed.because("the message was not stored"))?;
    let receipt = receipt.map_err(Refusal::clone)?;
    let stored = receipt.stored.first().copied().unwrap_or_default();
    if let Some(master) = &call.console.node.master {
        let alone = |_| Cause::Failed.because("stored, but too few slaves have confirmed it");
        master.confirm(stored.position).await.map_err(alone)?;
    }
    sends.throttle().await;
    let offset = delay_ms.is_none() && deliver_ms.is_none();
    let (id, offset) = (receipt.unique_id.unwrap_or_default().into(), offset.then_some(stored.offset));
    Ok(Sent { id, queue: stored.queue, offset, position: stored.position })
}

fn receipt(Ticket { queue, offset, stamp_ms }: Ticket) -> String {
    format!("{queue}-{offset}-{stamp_ms}")
}

fn ticket(receipt: &str) -> Result<Ticket> {
    let parse = || {
        let (queue, (offset, stamp_ms)) = receipt.split_once('-').and_then(|(a, b)| Some((a, b.split_once('-')?)))?;
        Some(Ticket { queue: queue.parse().ok()?, offset: offset.parse().ok()?, stamp_ms: stamp_ms.parse().ok()? })
    };
    parse().ok_or_else(|| Cause::Invalid.because(format!("{receipt:?} is not a receipt")))
}

pub async fn receive(call: Call, receive: Receive) -> Result<Messages> {
    let Receive { topic, group, limit, wait_ms, invisible_ms, tags, sql } = receive;
    let selector = match (tags, sql) {
        (Some(_), Some(_)) => return Err(Cause::Invalid.because("give tags or sql, not both")),
        (None, Some(sql)) => call.broker.selector(Dialect::Sql, &sql)?,
        (tags, None) => call.broker.selector(Dialect::Tags, tags.as_deref().unwrap_or("*"))?,
    };
    if wait_ms > Some(MAX_WAIT_MS) {
        return Err(Cause::Invalid.because(format!("waitMs is at most {MAX_WAIT_MS}")));
    }
    let pop = Pop {
        group,
        topic,
        queue: None,
        selector,
        max_messages: limit.unwrap_or(1),
        invisible: Duration::from_millis(invisible_ms.unwrap_or(30_000)),
        renew: false,
        hold: Duration::from_millis(wait_ms.unwrap_or(0)),
        ordered: false,
        from_start: true,
        lite_topics: Vec::new(),
    };
    let popped = call.broker.pop(&call.console.client, pop, call.console.last_calls()).await?;
    let mut messages = decode(&popped.messages, None)?;
    for (message, (queue, offset)) in messages.iter_mut().zip(popped.places) {
        message.receipt = Some(receipt(Ticket { queue, offset, stamp_ms: popped.stamp_ms }));
    }
    Ok(Messages { messages })
}

pub async fn ack(call: Call, Ack { topic, group, receipt }: Ack) -> Result<Done> {
    let tickets = receipt.split(',').take(MAX_RECEIPTS + 1).map(ticket).collect::<Result<Vec<_>>>()?;
    if tickets.len() > MAX_RECEIPTS {
        return Err(Cause::Invalid.because(format!("one request takes at most {MAX_RECEIPTS} receipts")));
    }
    call.broker.acknowledge(group, topic, tickets).await?.into_iter().collect::<Result<()>>().map(|()| Done {})
}

pub async fn extend(call: Call, Extend { topic, group, receipt: old, invisible_ms }: Extend) -> Result<Extended> {
    let old = ticket(&old)?;
    let stamp_ms = call.broker.extend(group, topic, old, Duration::from_millis(invisible_ms), true).await?;
    Ok(Extended { receipt: receipt(Ticket { stamp_ms, ..old }) })
}
