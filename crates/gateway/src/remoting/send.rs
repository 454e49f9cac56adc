//! Sends. Those of one read go to the broker together, and their replies come back together.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{Cause, Destination, Doubt, Pending, Receipt, Refusal, Result, Room, Sends};
use ogive_cluster::Lag;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{self, Command, Header, ReplyTo, Value};
use ogive_protocol::message::{Message, Stamp, push_offset_ids};
use ogive_protocol::{name, property};
use ogive_remoting::Replies;

use super::{Answer, Context, code_of, forward, link, outcome};

/// How long a requester has to take its reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// An offset id with an IPv4 address, and its comma.
const ID_BYTES: usize = 33;

/// A send's fields, which have long names in one version of the request and letters in the other.
#[derive(Default)]
struct Named<'a> {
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
    batch: bool,
    forwarded_for: &'a str,
}

impl<'a> Named<'a> {
    fn of(header: &'a Header) -> Self {
        let mut named = Self::default();
        for (name, value) in header.fields.iter() {
            match name {
                "a" | "producerGroup" => named.producer_group = value,
                "b" | "topic" => named.topic = value,
                "c" | "defaultTopic" => named.template = value,
                "d" | "defaultTopicQueueNums" => named.template_queues = value,
                "e" | "queueId" => named.queue = value,
                "f" | "sysFlag" => named.system_flag = value,
                "g" | "bornTimestamp" => named.born_ms = value,
                "h" | "flag" => named.flag = value,
                "i" | "properties" => named.properties = value,
                "j" | "reconsumeTimes" => named.reconsume_times = value,
                "l" | "maxReconsumeTimes" => named.max_retries = value,
                "m" | "batch" => named.batch = frame::flag(value) == Some(true),
                forward::FORWARDED_FOR => named.forwarded_for = value,
                _ => {}
            }
        }
        named
    }

    fn parse(&self, context: &Context, body: &'a [u8]) -> Result<(Message<'a>, Destination)> {
        #[inline]
        fn number<T: FromStr>(name: &str, value: &str) -> Result<Option<T>> {
            let invalid = |_| Cause::Malformed.because(format!("the field {name} cannot be {value:?}"));
            if value.is_empty() { Ok(None) } else { value.parse().map(Some).map_err(invalid) }
        }
        let message = Message {
            topic: self.topic,
            stamp: Stamp::default(),
            flag: number("flag", self.flag)?.unwrap_or(0),
            system_flag: number("sysFlag", self.system_flag)?.unwrap_or(0),
            born_ms: number("bornTimestamp", self.born_ms)?.unwrap_or(0),
            born_host: context
                .is_forwarded
                .then(|| self.forwarded_for.parse().ok())
                .flatten()
                .unwrap_or(context.peer.address()),
            store_host: context.store_host,
            reconsume_times: number("reconsumeTimes", self.reconsume_times)?.unwrap_or(0),
            half_position: 0,
            body,
            properties: self.properties,
        };
        let unsigned = |number: i32| u32::try_from(number).ok();
        let template_queues = number("defaultTopicQueueNums", self.template_queues)?.and_then(unsigned);
        let destination = Destination {
            queue: number("queueId", self.queue)?.and_then(unsigned),
            create_queues: template_queues.filter(|_| self.template == name::TEMPLATE_TOPIC),
            max_retries: number("maxReconsumeTimes", self.max_retries)?,
        };
        Ok((message, destination))
    }
}

/// The sends of the current read.
#[derive(Default)]
pub(super) struct Gathered {
    sends: Option<Sends>,
    reply_to: Vec<Option<ReplyTo>>,
    /// The size of the last read's, which the next one probably repeats.
    last: Room,
}

impl Gathered {
    pub fn push(&mut self, context: &Context, header: &Header, body: &[u8]) -> Result<()> {
        let named = Named::of(header);
        let (message, destination) = named.parse(context, body)?;
        let sends = self.sends.get_or_insert_with(|| {
            self.reply_to.reserve(self.last.requests);
            Sends::with_room(self.last)
        });
        if named.batch {
            sends.push_batch(&context.broker, &message, destination)?;
        } else {
            let producer_group = Some(named.producer_group).filter(|group| !group.is_empty());
            sends.push_from(producer_group, &context.broker, &message, destination)?;
        }
        self.reply_to.push(header.reply_to());
        Ok(())
    }

    pub fn submit(&mut self, context: &Arc<Context>, replies: &mut Replies) {
        let Some(sends) = self.sends.take().filter(|_| !self.reply_to.is_empty()) else { return };
        let (context, reply_to) = (context.clone(), std::mem::take(&mut self.reply_to));
        let Room { requests, messages, .. } = sends.room();
        self.last = sends.room();
        let (bytes, began) = (sends.held_bytes(), context.broker.start_timing());
        let pending = context.broker.send(sends);
        replies.later_encoded(bytes, async move {
            let stored = settle(&context, pending).await;
            let code = stored.as_ref().map_or_else(code_of, |(_, code)| *code);
            super::status::note_exchanges(&context, began, request::SEND_V2, code, reply_to.len());
            let mut frames = Vec::with_capacity(requests * 256 + messages * ID_BYTES);
            let mut ids = String::with_capacity(messages / requests.max(1) * ID_BYTES);
            let mut receipts =
                stored.iter().flat_map(|(sends, code)| sends.receipts().map(|receipt| Ok((receipt?, *code))));
            for to in reply_to {
                let receipt: Option<Result<_, &Refusal>> = receipts.next().or(stored.as_ref().err().map(Err));
                match to.zip(receipt) {
                    Some((to, Ok((receipt, code)))) => {
                        let encoder = to.encode(&mut frames, code, "");
                        describe(&context, &receipt, &mut ids, encoder).finish(&[]);
                    }
                    Some((to, Err(refusal))) => to.encode(&mut frames, code_of(refusal), &refusal.text).finish(&[]),
                    None => {}
                }
            }
            frames
        });
    }
}

/// Waits for the disk and for slaves, and gives the code that says how safe the messages are.
async fn settle(context: &Context, pending: Result<Pending<Sends>>) -> Result<(Sends, i32)> {
    let (sends, doubt) = pending?.or_doubt().await?;
    let code = match (doubt, context.gateway.master.as_ref().zip(sends.last_position())) {
        (Some(Doubt::SlowDisk), _) => reply::FLUSH_DISK_TIMEOUT,
        (None, None) => reply::SUCCESS,
        (None, Some((master, position))) => match master.confirm(position).await {
            Ok(()) => reply::SUCCESS,
            Err(Lag::NoSlave) => reply::SLAVE_NOT_AVAILABLE,
            Err(Lag::SlowSlave) => reply::FLUSH_SLAVE_TIMEOUT,
        },
    };
    sends.throttle().await;
    Ok((sends, code))
}

/// A reply that takes fields, whether it is being encoded or built.
trait TakesFields {
    fn with(self, name: &str, value: impl Value) -> Self;
}

impl TakesFields for ogive_protocol::frame::Encoder<'_> {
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

fn describe<R: TakesFields>(context: &Context, receipt: &Receipt<'_>, ids: &mut String, mut reply: R) -> R {
    let (settings, first) = (context.broker.settings(), receipt.stored.first().copied().unwrap_or_default());
    ids.clear();
    push_offset_ids(ids, context.store_host, receipt.stored.iter().map(|stored| stored.position));
    reply = reply.with("msgId", &*ids).with("queueId", first.queue).with("queueOffset", first.offset);
    if let Some(unique_id) = receipt.unique_id {
        reply = reply.with("transactionId", unique_id);
        if let Some(due_ms) = receipt.recall_before_ms {
            reply =
                reply.with("recallHandle", outcome::recall_handle(receipt.topic, &settings.name, due_ms, unique_id));
        }
    }
    reply.with(property::REGION, &settings.region).with(property::TRACE_ON, settings.trace_on)
}

/// Hands a reply to the producer that waits for it, and then stores it like any message.
pub(super) async fn reply_to_requester(context: &Arc<Context>, request: &Command) -> Answer {
    let (broker, named) = (&context.broker, Named::of(&request.header));
    let (message, destination) = named.parse(context, &request.body)?;
    let mut sends = Sends::default();
    sends.push(broker, &message, destination)?;

    let id = message.property(property::REPLY_TO).unwrap_or_default();
    let requester = broker.producer(id);
    if requester.is_none() && forward::follows(context) {
        return forward::pass_on(context, request.clone(), None).await;
    }
    let absent = || Cause::Failed.because(format!("the requester {id:?} is not connected, or two users claim its id"));
    let requester = requester.ok_or_else(absent)?;
    let push = Command::new(request::PUSH_REPLY)
        .field("producerGroup", named.producer_group)
        .field("topic", message.topic)
        .field("defaultTopic", named.template)
        .field("defaultTopicQueueNums", destination.create_queues.unwrap_or(0))
        .field("queueId", destination.queue.unwrap_or(0))
        .field("sysFlag", message.system_flag)
        .field("bornTimestamp", message.born_ms)
        .field("flag", message.flag)
        .field("properties", message.properties)
        .field("reconsumeTimes", message.reconsume_times)
        .field("bornHost", format!("{}:{}", message.born_host.ip(), message.born_host.port()))
        .field("storeHost", format!("{}:{}", message.store_host.ip(), message.store_host.port()))
        .field("storeTimestamp", broker.now_ms());
    let taken = link::call(&requester, &push.body(request.body.clone()), REPLY_TIMEOUT).await?.header;
    if taken.code != reply::SUCCESS {
        return Err(Cause::Failed.because(format!("the requester {id} did not take the reply: {}", taken.remark)));
    }

    if forward::follows(context) {
        let mut send = request.clone();
        send.header.code = request::SEND_V2;
        return forward::pass_on(context, send, None).await;
    }
    let (sends, code) = settle(context, broker.send(sends)).await?;
    let receipt = sends.receipts().next().ok_or_else(|| Cause::Failed.because("the reply was not stored"))?;
    Ok(describe(context, &receipt.map_err(Refusal::clone)?, &mut String::new(), Command::new(code)))
}
