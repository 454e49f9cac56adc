//! What producers do: sends, replies to requests, verdicts and recalls.

use std::net::SocketAddr;

use bytes::Bytes;
use ogive_broker::{Destination, Receipt, Sends, Shard, Verdict};
use ogive_model::message::{Message, Stamp, property};
use ogive_model::{Error, Position, Result, ensure};
use ogive_node::channel::{REPLY_TIMEOUT, Reply};

use crate::{Call, Operation};

/// Stores a message or a batch. It borrows from its request, so it goes through [`crate::Pipeline::send`] or
/// [`crate::Session::send`], which encode it at once.
#[derive(Debug, Clone, Copy)]
pub struct SendMessage<'a> {
    /// The message. For a batch, its body holds the entries, which share all else.
    pub message: Message<'a>,
    /// Whether it is a batch.
    pub is_batch: bool,
    /// Where it goes within its topic.
    pub destination: Destination,
    /// The sender's producer group, if it names one.
    pub producer_group: Option<&'a str>,
}

impl SendMessage<'_> {
    #[inline]
    pub(crate) fn add_to(&self, sends: &mut Sends, shard: &Shard) -> Result<()> {
        if self.is_batch {
            shard.producer().add_batch(sends, &self.message, self.destination)
        } else {
            shard.producer().add(sends, &self.message, self.destination, self.producer_group)
        }
    }
}

/// How safe stored messages are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// As safe as the node's settings promise.
    Safe,
    /// The disk has not confirmed them within `syncFlushTimeout`.
    FlushTimedOut,
    /// Too few slaves are connected to a synchronous master.
    NoSlave,
    /// Too few slaves have confirmed them in time.
    SlaveTimedOut,
}

/// What became of some sends.
pub struct Sent {
    sends: Sends,
    durability: Durability,
}

impl Sent {
    pub(crate) fn new(sends: Sends, durability: Durability) -> Self {
        Self { sends, durability }
    }

    /// For each send, in their order: where it was stored and how safe it is, or why it was refused.
    pub fn receipts(&self) -> impl Iterator<Item = Result<(Receipt<'_>, Durability), &Error>> {
        self.sends.receipts().map(|receipt| Ok((receipt?, self.durability)))
    }

    /// The same for the result of [`crate::Session::send`].
    #[expect(clippy::expect_used, reason = "no write is made of no send")]
    pub fn only_receipt(&self) -> Result<(Receipt<'_>, Durability)> {
        self.receipts().next().expect("each send has a receipt").map_err(Error::clone)
    }
}

/// Hands a reply to the producer that waits for it. The responder's front then stores it like any message.
#[derive(Debug, Clone)]
pub struct DeliverReply {
    /// The topic in which it will be stored.
    pub topic: String,
    /// Where it goes there.
    pub destination: Destination,
    /// The responder's producer group.
    pub producer_group: String,
    /// The user's own flag.
    pub flag: i32,
    /// See [`ogive_model::message::system_flag`].
    pub system_flag: i32,
    /// When the responder made it.
    pub born_ms: i64,
    /// The responder's address.
    pub born_host: SocketAddr,
    /// The shard's address as the responder knows it.
    pub store_host: SocketAddr,
    /// How often consuming it has failed.
    pub reconsume_times: i32,
    /// Its body.
    pub body: Bytes,
    /// Its properties, which name the requester.
    pub properties: String,
}

impl DeliverReply {
    /// The send that stores it.
    pub fn as_send(&self) -> SendMessage<'_> {
        let message = Message {
            topic: &self.topic,
            stamp: Stamp::default(),
            flag: self.flag,
            system_flag: self.system_flag,
            born_ms: self.born_ms,
            born_host: self.born_host,
            store_host: self.store_host,
            reconsume_times: self.reconsume_times,
            half_position: Position::ZERO,
            body: &self.body,
            properties: &self.properties,
        };
        SendMessage { message, is_batch: false, destination: self.destination, producer_group: None }
    }
}

impl Operation for DeliverReply {
    /// The reply that was delivered.
    type Reply = Self;

    async fn run(self, call: &Call) -> Result<Self> {
        let send = self.as_send();
        // What could not be stored is not delivered.
        send.add_to(&mut Sends::default(), call.shard())?;

        let id = send.message.property(property::REPLY_TO).unwrap_or_default();
        let queue = self.destination.queue.unwrap_or(0);
        let stamp = Stamp { queue, stored_ms: call.service().now_ms(), ..Stamp::default() };
        let reply = Reply {
            message: Message { stamp, ..send.message },
            producer_group: &self.producer_group,
            create_queues: self.destination.create_queues,
        };
        if let Some(requester) = call.shard().members().producer(id) {
            requester.channel().push_reply(reply, REPLY_TIMEOUT).await?;
            return Ok(self);
        }
        if call.can_forward() {
            return Err(Error::not_leader());
        }
        let is_delivered = match call.service().cluster() {
            Some(cluster) => cluster.push_reply(id, reply).await?,
            None => false,
        };
        ensure!(is_delivered, Failed, "the requester {id:?} is not connected, or two users claim its id");
        Ok(self)
    }
}

/// A producer's verdict on its half message.
#[derive(Debug, Clone)]
pub struct EndTransaction {
    /// Where the half message lies.
    pub position: Position,
    /// The producer group that sent it.
    pub producer_group: String,
    /// The ids by which the producer knows it. If any are given, one must be the message's.
    pub ids: Vec<String>,
    /// Nothing if the producer does not know yet, which changes nothing.
    pub verdict: Option<Verdict>,
}

impl Operation for EndTransaction {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let Some(verdict) = self.verdict else { return Ok(()) };
        let ids: Vec<&str> = self.ids.iter().map(String::as_str).collect();
        call.shard().transactions().decide(call.connection(), self.position, &self.producer_group, &ids, verdict).await
    }
}

/// A producer takes its delayed message back.
#[derive(Debug, Clone)]
pub struct Recall {
    /// The topic.
    pub topic: String,
    /// The shard that the recall handle names.
    pub shard: String,
    /// The message's unique id.
    pub unique_id: String,
}

impl Operation for Recall {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let topic = &self.topic;
        let is_own = self.shard == call.shard().name();
        ensure!(is_own, TooLate, "the recall handle is not one of topic {topic} on this broker");
        call.shard().timers().recall(call.connection(), topic, &self.unique_id).await
    }
}
