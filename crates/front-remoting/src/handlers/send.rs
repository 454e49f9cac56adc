//! Sends. Those of one read go to the service together, and their replies come back together.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use ogive_model::message::{Message, MessageType, Stamp, property, push_offset_ids};
use ogive_model::{Error, ErrorKind, Position, Result, name};
use ogive_node::Settings;
use ogive_protocol::code::{reply, request};
use ogive_protocol::error;
use ogive_protocol::frame::{self, Command, Encoder, Header, ReplyTo, Value};
use ogive_protocol::recall::RecallHandle;
use ogive_remoting::Replies;
use ogive_service::meter::{Began, Ending};
use ogive_service::operations::{DeliverReply, Destination, Durability, Receipt, SendMessage, Sent};
use ogive_service::session::{Queued, Submitted, vouch};
use ogive_service::{Answer, Origin, Pipeline};

use crate::exchange::{ending, exchange};
use crate::request::{Client, Request};

/// About what the reply to a send takes, beside its ids.
const REPLY_BYTES: usize = 256;
/// An offset id with an IPv4 address, and its comma.
const ID_BYTES: usize = 33;

/// A send's fields, which have long names in one version of the request and letters in the other.
#[derive(Default)]
struct SendFields<'a> {
    producer_group: &'a str,
    topic: &'a str,
    template: &'a str,
    template_queues: &'a str,
    queue: &'a str,
    system_flag: &'a str,
    born_ms: &'a str,
    flag: &'a str,
    properties: &'a str,
    reconsume_times: &'a str,
    max_retries: &'a str,
    is_batch: bool,
    /// Ogive's own: the type that a gRPC client has declared to another node.
    message_type: Option<&'a str>,
}

impl<'a> SendFields<'a> {
    #[inline]
    fn of(header: &'a Header) -> Self {
        let mut fields = Self::default();
        for (name, value) in header.fields.iter() {
            match name {
                "a" | "producerGroup" => fields.producer_group = value,
                "b" | "topic" => fields.topic = value,
                "c" | "defaultTopic" => fields.template = value,
                "d" | "defaultTopicQueueNums" => fields.template_queues = value,
                "e" | "queueId" => fields.queue = value,
                "f" | "sysFlag" => fields.system_flag = value,
                "g" | "bornTimestamp" => fields.born_ms = value,
                "h" | "flag" => fields.flag = value,
                "i" | "properties" => fields.properties = value,
                "j" | "reconsumeTimes" => fields.reconsume_times = value,
                "l" | "maxReconsumeTimes" => fields.max_retries = value,
                "m" | "batch" => fields.is_batch = frame::flag(value) == Some(true),
                "messageType" => fields.message_type = Some(value),
                _ => {}
            }
        }
        fields
    }
}

#[inline]
fn parse<T: FromStr>(name: &str, value: &str) -> Result<Option<T>> {
    if value.is_empty() {
        return Ok(None);
    }
    match value.parse() {
        Ok(parsed) => Ok(Some(parsed)),
        Err(_) => Err(ErrorKind::Malformed.because(format!("the field {name} cannot be {value:?}"))),
    }
}

/// A number that clients set below zero to mean "none".
#[inline]
fn unsigned(name: &str, value: &str) -> Result<Option<u32>> {
    Ok(parse::<i32>(name, value)?.and_then(|number| number.try_into().ok()))
}

#[inline]
fn decode<'a>(request: &Request<'a>) -> Result<SendMessage<'a>> {
    let fields = SendFields::of(request.header);
    let forwarded_for = match request.client.origin {
        Origin::Follower => vouch::named_client(request.header),
        Origin::Client => None,
    };
    let message = Message {
        topic: fields.topic,
        stamp: Stamp::default(),
        flag: parse("flag", fields.flag)?.unwrap_or(0),
        system_flag: parse("sysFlag", fields.system_flag)?.unwrap_or(0),
        born_ms: parse("bornTimestamp", fields.born_ms)?.unwrap_or(0),
        born_host: forwarded_for.unwrap_or(request.client.peer.address()),
        store_host: request.client.store_host,
        reconsume_times: parse("reconsumeTimes", fields.reconsume_times)?.unwrap_or(0),
        half_position: Position::ZERO,
        body: request.body,
        properties: fields.properties,
    };
    let template_queues = unsigned("defaultTopicQueueNums", fields.template_queues)?;
    let destination = Destination {
        queue: unsigned("queueId", fields.queue)?,
        create_queues: if fields.template == name::TEMPLATE_TOPIC { template_queues } else { None },
        max_retries: parse("maxReconsumeTimes", fields.max_retries)?,
        message_type: fields.message_type.and_then(MessageType::named),
    };
    let producer_group = if fields.producer_group.is_empty() { None } else { Some(fields.producer_group) };
    Ok(SendMessage { message, is_batch: fields.is_batch, destination, producer_group })
}

/// Where the sends of the current read are to be answered.
#[derive(Default)]
pub(crate) struct AwaitedSends {
    /// Nothing for one that is one-way.
    reply_to: Vec<Option<ReplyTo>>,
    /// How many the last read had, which the next one probably repeats.
    last_count: usize,
}

impl AwaitedSends {
    #[inline]
    pub fn add(&mut self, request: &mut Request<'_>) -> Result<()> {
        let send = decode(request)?;
        match request.pipeline.send(request.caller, &send, request.frame())? {
            Queued::Here => {
                if self.reply_to.is_empty() {
                    self.reply_to.reserve(self.last_count);
                }
                self.reply_to.push(request.header.reply_to());
            }
            Queued::Forwarded(reply) => request.answer_later(reply),
        }
        Ok(())
    }

    pub fn submit(&mut self, client: &Arc<Client>, pipeline: &mut Pipeline, replies: &mut Replies) {
        let began = client.service().meter().begin();
        let Some(Submitted { size, held_bytes, sent }) = pipeline.submit_sends() else { return };
        let reply_to = std::mem::take(&mut self.reply_to);
        assert_eq!(reply_to.len(), size.requests, "each send that is queued has its place for a reply");
        self.last_count = reply_to.len();

        let client = client.clone();
        replies.later_encoded(held_bytes, async move {
            let sent = sent.await;
            let mut frames = Vec::with_capacity(size.requests * REPLY_BYTES + size.messages * ID_BYTES);
            match &sent {
                Ok(sent) => encode_receipts(&client, began, sent, &reply_to, &mut frames),
                Err(error) => reply_to.iter().for_each(|to| encode_refusal(&client, began, error, *to, &mut frames)),
            }
            frames
        });
    }
}

fn encode_receipts(client: &Client, began: Began, sent: &Sent, reply_to: &[Option<ReplyTo>], frames: &mut Vec<u8>) {
    let settings = client.service().node().settings();
    let meter = client.service().meter();
    let mut ids = String::with_capacity(ID_BYTES);
    let mut successes = 0;
    for (receipt, to) in sent.receipts().zip(reply_to) {
        let (receipt, durability) = match receipt {
            Ok(stored) => stored,
            Err(error) => {
                encode_refusal(client, began, error, *to, frames);
                continue;
            }
        };
        let code = code_of(durability);
        if let Some(to) = to {
            describe(client, &settings, &receipt, &mut ids, to.encode(frames, code, "")).finish(&[]);
        }
        if code == reply::SUCCESS && to.is_some() {
            successes += 1;
        } else {
            meter.end(began, 1, || exchange(request::SEND_V2, code, ending(code != reply::SUCCESS, to.is_none())));
        }
    }
    if successes > 0 {
        meter.end(began, successes, || exchange(request::SEND_V2, reply::SUCCESS, Ending::Success));
    }
}

fn encode_refusal(client: &Client, began: Began, error: &Error, to: Option<ReplyTo>, frames: &mut Vec<u8>) {
    if let Some(to) = to {
        error::encode_reply(error, to, frames);
    }
    client.service().meter().end(began, 1, || exchange(request::SEND_V2, error::code_of(error.kind), Ending::Failure));
}

fn code_of(durability: Durability) -> i32 {
    match durability {
        Durability::Safe => reply::SUCCESS,
        Durability::FlushTimedOut => reply::FLUSH_DISK_TIMEOUT,
        Durability::NoSlave => reply::SLAVE_NOT_AVAILABLE,
        Durability::SlaveTimedOut => reply::FLUSH_SLAVE_TIMEOUT,
    }
}

/// A reply that takes fields, whether it is being encoded or built.
trait TakesFields {
    fn with(self, name: &str, value: impl Value) -> Self;
}

impl TakesFields for Encoder<'_> {
    #[inline]
    fn with(self, name: &str, value: impl Value) -> Self {
        self.field(name, value)
    }
}

impl TakesFields for Command {
    fn with(self, name: &str, value: impl Value) -> Self {
        self.field(name, value)
    }
}

/// Adds the fields that tell of a stored send. `ids` is a buffer to reuse.
#[inline]
fn describe<R: TakesFields>(
    client: &Client,
    settings: &Settings,
    receipt: &Receipt<'_>,
    ids: &mut String,
    reply: R,
) -> R {
    let [first, ..] = receipt.stored else { unreachable!("a send has at least one message") };
    ids.clear();
    push_offset_ids(ids, client.store_host, receipt.stored.iter().map(|stored| stored.position));
    let mut reply = reply.with("msgId", &*ids).with("queueId", first.queue).with("queueOffset", first.offset);
    if let Some(unique_id) = receipt.unique_id {
        reply = reply.with("transactionId", unique_id);
        if let Some(due_ms) = receipt.recall_before_ms {
            let shard = client.service().shard_name().into();
            let handle = RecallHandle { topic: receipt.topic.into(), shard, due_ms, unique_id: unique_id.into() };
            reply = reply.with("recallHandle", handle.to_string());
        }
    }
    reply.with(property::REGION, &settings.region).with(property::TRACE_ON, settings.trace_on)
}

/// Hands a reply to the producer that waits for it, and then stores it like any message.
pub(super) fn reply_to_requester(request: &mut Request<'_>) -> Result<()> {
    let SendMessage { message, destination, producer_group, .. } = decode(request)?;
    let reply = DeliverReply {
        topic: message.topic.into(),
        destination,
        producer_group: producer_group.unwrap_or_default().into(),
        flag: message.flag,
        system_flag: message.system_flag,
        born_ms: message.born_ms,
        born_host: message.born_host,
        store_host: message.store_host,
        reconsume_times: message.reconsume_times,
        body: Bytes::copy_from_slice(message.body),
        properties: message.properties.into(),
    };
    let client = request.client.clone();
    let caller = request.caller.clone();
    let mut as_send = Command { header: request.header.clone(), body: reply.body.clone() };
    as_send.header.code = request::SEND_V2;

    request.call_then(reply, async move |delivered| {
        let sent = match client.session.send(&caller, delivered.as_send(), || as_send.clone()).await? {
            Answer::Done(sent) => sent,
            Answer::Forwarded(reply) => return Ok(reply),
        };
        let (receipt, durability) = sent.only_receipt()?;
        let settings = client.service().node().settings();
        Ok(describe(&client, &settings, &receipt, &mut String::new(), Command::new(code_of(durability))))
    })
}
