//! Sending: choosing a queue, waiting for the broker's word, and trying again elsewhere.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::{Command, Fields};
use ogive_protocol::message::BatchEntry;
use ogive_protocol::{name, property};
use ogive_remoting::CallError;
use tokio::time::{Instant, sleep};

use crate::links::{failed, refusal, request};
use crate::message::Placement;
use crate::routes::{NEW_TOPIC_QUEUES, Route};
use crate::{Client, Error, Message, Queue, Result, SendError, time};

/// An answer that takes this long makes its broker slow.
const SLOW: Duration = Duration::from_millis(550);
const AVOID_SLOW: Duration = Duration::from_secs(5);
/// Long enough for the name servers to notice most deaths, and for the next route to come.
const AVOID_FAILED: Duration = Duration::from_secs(30);
/// How often a send looks for room on a connection that is full.
const CONGESTION_PAUSE: Duration = Duration::from_millis(1);
/// Before a retry, times the number of retries so far.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// For this long, attempts that reach no broker use up no retries. It covers an election and a look at the route.
const FAILOVER: Duration = Duration::from_secs(3);

/// How safe a stored message is. All but the first mean that a broker which should have waited gave up waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// As safe as the broker is set up to make it.
    Confirmed,
    /// The disk did not confirm it in time.
    FlushTimedOut,
    /// There was no slave to copy it to.
    NoSlave,
    /// The slave did not confirm it in time.
    SlaveTimedOut,
}

/// A broker's word that it has stored a message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The id that consumers see.
    pub id: String,
    /// The id that names the broker and the position there.
    pub offset_id: String,
    /// The queue.
    pub queue: Queue,
    /// The place in the queue. It means nothing for a message that is delayed or in a transaction.
    pub offset: u64,
    /// How safe it is.
    pub durability: Durability,
    recall_handle: Option<String>,
}

/// The outcome of [`Client::submit`]. The message is on its way whether or not this is awaited, but a failed attempt
/// is repeated only while it is.
#[must_use = "only this tells whether the message was stored"]
pub struct Sending(BoxFuture<'static, Result<Receipt, SendError>>);

impl Future for Sending {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

/// A message as it travels.
pub(crate) struct Parcel {
    pub message: Message,
    pub code: i32,
    pub system_flag: i32,
    /// The compressed body, if that is smaller.
    packed: Option<Bytes>,
    born_ms: i64,
}

/// A queue, and the route that it is from.
struct Target {
    route: Arc<Route>,
    queue: Queue,
}

/// One attempt, once its request is queued.
type Flight = (Target, BoxFuture<'static, Result<Command, CallError>>);

impl Client {
    /// Sends a message and waits until it is stored. Sends from many tasks share connections and writes.
    ///
    /// ```no_run
    /// # use ogive_client::{Client, Message};
    /// # async fn example(client: Client, outbox: &mut Vec<Message>) {
    /// match client.send(Message::new("orders", "2 apples")).await {
    ///     Ok(receipt) => println!("stored as {}", receipt.id),
    ///     Err(error) => outbox.push(error.into_message()),
    /// }
    /// # }
    /// ```
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        self.send_parcel(self.pack(message)).await
    }

    pub(crate) async fn send_parcel(&self, parcel: Parcel) -> Result<Receipt, SendError> {
        let flight = self.launch(&parcel).await;
        self.land(parcel, flight, true).await
    }

    /// Queues a message behind those submitted before it, and returns without waiting for the broker's answer. It waits
    /// only for a route, a connection, or room on that connection. An attempt that is repeated loses its place.
    ///
    /// ```no_run
    /// # use ogive_client::{Client, Message, SendError};
    /// # async fn example(client: Client) -> Result<(), SendError> {
    /// let mut sendings = Vec::new();
    /// for number in 0..1000 {
    ///     sendings.push(client.submit(Message::new("numbers", number.to_string())).await);
    /// }
    /// for sending in sendings {
    ///     sending.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn submit(&self, message: Message) -> Sending {
        let (client, parcel) = (self.clone(), self.pack(message));
        let flight = self.launch(&parcel).await;
        Sending(async move { client.land(parcel, flight, false).await }.boxed())
    }

    /// Queues a message for a broker that will not answer, so it can be lost unnoticed. See [`Client::flush`].
    pub async fn send_one_way(&self, message: Message) -> Result<(), SendError> {
        let parcel = self.pack(message);
        let queued = async {
            let (target, request) = self.address(&parcel).await?;
            let (server, peer) = self.reach(&target).await?;
            self.when_there_is_room(|| peer.notify(&request)).await.map_err(|cause| failed(server, cause))
        };
        queued.await.map_err(|cause| SendError::new(parcel.message, cause, false))
    }

    /// Waits until the brokers have read all that is queued for them, or have timed out. Call it before a program that
    /// sends one-way ends.
    pub async fn flush(&self) {
        self.0.links.heartbeat().await;
    }

    /// Stores messages of one topic side by side in one queue, which the first one chooses. They may not be delayed,
    /// are not compressed, and together must fit the broker's limit for one message.
    pub async fn send_batch(&self, mut messages: Vec<Message>) -> Result<Vec<Receipt>, SendError<Vec<Message>>> {
        let born_ms = time::now_ms();
        messages.iter_mut().for_each(|message| self.identify(message, born_ms));
        let message = match bundle(&messages) {
            Ok(Some(message)) => message,
            Ok(None) => return Ok(Vec::new()),
            Err(cause) => return Err(SendError::new(messages, cause, false)),
        };
        match self.send_parcel(Parcel { message, code: code::SEND_BATCH, system_flag: 0, packed: None, born_ms }).await
        {
            Ok(all) => {
                let mut offset_ids = all.offset_id.split(',');
                let receipt = |(index, message): (usize, &Message)| Receipt {
                    id: message.id().unwrap_or_default().into(),
                    offset_id: offset_ids.next().unwrap_or_default().into(),
                    queue: all.queue.clone(),
                    offset: all.offset.saturating_add(index as u64),
                    durability: all.durability,
                    recall_handle: None,
                };
                Ok(messages.iter().enumerate().map(receipt).collect())
            }
            Err(error) => Err(SendError::new(messages, error.cause().clone(), error.may_be_stored())),
        }
    }

    /// Takes back a message that was sent with [`Message::delay`] or [`Message::deliver_at`] and is not due yet. The
    /// broker needs `recallMessageEnable`.
    pub async fn recall(&self, receipt: &Receipt) -> Result<()> {
        let Queue { topic, broker_name, .. } = &receipt.queue;
        let handle = receipt.recall_handle.as_ref().ok_or_else(|| Error::invalid("that message has no timer"))?;
        let recall = request(code::RECALL).field("topic", topic).field("recallHandle", handle);
        let route = self.0.routes.get_for_send(topic).await?;
        self.0.links.call(route.master(broker_name)?, &recall.field("producerGroup", &self.0.settings.group)).await?;
        Ok(())
    }

    fn identify(&self, message: &mut Message, now_ms: i64) {
        if message.id().is_none() {
            property::push(&mut message.properties, property::UNIQUE_ID, &self.0.message_ids.next(now_ms));
        }
    }

    pub(crate) fn pack(&self, mut message: Message) -> Parcel {
        let (born_ms, settings, body) = (time::now_ms(), &self.0.settings, &message.body);
        let compression = settings.compression.filter(|_| body.len() >= settings.compress_from_bytes);
        let packed = compression.and_then(|way| way.deflate(body).ok()).filter(|(packed, _)| packed.len() < body.len());
        let (packed, system_flag) = packed.map_or((None, 0), |(packed, flag)| (Some(packed.into()), flag));
        self.identify(&mut message, born_ms);
        Parcel { message, code: code::SEND_V2, system_flag, packed, born_ms }
    }

    /// Chooses the queue and writes the request.
    async fn address(&self, parcel: &Parcel) -> Result<(Target, Command)> {
        let Message { topic, properties, placement, .. } = &parcel.message;
        parcel.message.check()?;
        let route = self.0.routes.get_for_send(topic).await?;
        let at = |index: usize| route.writable.get(index % route.writable.len());
        let queue = match placement {
            _ if route.writable.is_empty() => None,
            Placement::Any => at(self.0.health.choose(&route)),
            Placement::Hash(hash) => at(*hash as usize),
            Placement::Selected(select) => at(select(&route.writable)),
            Placement::Queue(queue) if queue.topic == *topic => Some(&**queue),
            Placement::Queue(queue) => {
                return Err(Error::Invalid(format!("the queue is of {}, not {topic}", queue.topic)));
            }
        };
        let queue = queue.ok_or_else(|| route.why_unwritable(topic))?.clone();

        let mut request = request(parcel.code);
        request.header.fields = Fields::with_capacity(11, 128 + topic.len() + properties.len());
        let request = request
            .field("a", &self.0.settings.group)
            .field("b", topic)
            .field("c", name::TEMPLATE_TOPIC)
            .field("d", NEW_TOPIC_QUEUES)
            .field("e", queue.queue_id)
            .field("f", parcel.system_flag)
            .field("g", parcel.born_ms)
            .field("h", parcel.message.flag)
            .field("i", properties)
            .field("m", parcel.code == code::SEND_BATCH)
            .field("n", &queue.broker_name);
        Ok((Target { route, queue }, request.body(parcel.packed.as_ref().unwrap_or(&parcel.message.body).clone())))
    }

    async fn reach<'a>(&self, target: &'a Target) -> Result<(&'a str, ogive_remoting::Peer)> {
        let server = target.route.master(&target.queue.broker_name)?;
        let peer = self.0.links.peer(server).await;
        Ok((server, peer.inspect_err(|_| self.0.health.avoid(&target.queue.broker_name, AVOID_FAILED))?))
    }

    async fn when_there_is_room<T>(&self, mut queue: impl FnMut() -> Result<T, CallError>) -> Result<T, CallError> {
        let mut since = None;
        loop {
            match queue() {
                Err(CallError::Congested)
                    if since.get_or_insert_with(Instant::now).elapsed() < self.0.links.timeout => {}
                result => return result,
            }
            sleep(CONGESTION_PAUSE).await;
        }
    }

    async fn launch(&self, parcel: &Parcel) -> Result<Flight> {
        let (target, request) = self.address(parcel).await?;
        let (_, peer) = self.reach(&target).await?;
        let call = self.when_there_is_room(|| {
            // A call that was not queued says so when it is first polled.
            let mut call = peer.call(&request, self.0.links.timeout).boxed();
            (&mut call).now_or_never().transpose().map(|early| early.map_or(call, |reply| async { Ok(reply) }.boxed()))
        });
        Ok((target, call.await.unwrap_or_else(|cause| async move { Err(cause) }.boxed())))
    }

    /// Sees a send through. Only one that is awaited from its start is `timed`: another's answer may have long been there.
    async fn land(&self, parcel: Parcel, mut flight: Result<Flight>, timed: bool) -> Result<Receipt, SendError> {
        let (mut retries, mut counted, mut may_be_stored) = (0, 0, false);
        loop {
            let (cause, broker) = match flight {
                Ok((Target { route, queue }, call)) => {
                    let (began, reply) = (timed.then(Instant::now), call.await);
                    if began.is_some_and(|began| began.elapsed() >= SLOW) {
                        self.0.health.avoid(&queue.broker_name, AVOID_SLOW);
                    }
                    let server = route.master(&queue.broker_name).unwrap_or_default();
                    match reply.map_err(|cause| failed(server, cause)).and_then(|reply| read_reply(server, reply)) {
                        Ok(receipt) => {
                            return Ok(Receipt {
                                id: parcel.message.id().unwrap_or_default().into(),
                                queue,
                                ..receipt
                            });
                        }
                        Err(cause) => (cause, Some(queue.broker_name)),
                    }
                }
                Err(cause) => (cause, None),
            };
            // Code 1 is whatever the broker did not expect, and may come after the write.
            let unsure =
                matches!(cause, Error::Unanswered { .. } | Error::Malformed(_)) || cause.code() == Some(reply::ERROR);
            may_be_stored |= unsure && broker.is_some();
            // Another broker may have the topic, or take writes to it.
            let curable = cause.is_transient() || matches!(cause.code(), Some(reply::NO_TOPIC | reply::NO_PERMISSION));
            if let Some(broker) = broker.filter(|_| curable) {
                self.0.health.avoid(&broker, if cause.code().is_some() { AVOID_SLOW } else { AVOID_FAILED });
            }
            if !curable || counted == self.0.settings.retries {
                return Err(SendError::new(parcel.message, cause, may_be_stored));
            }
            // It counts from the birth, so that sends which are awaited one after another do not each wait.
            let is_young = time::from_ms(parcel.born_ms).elapsed().is_ok_and(|age| age < FAILOVER);
            counted += u32::from(!(is_young && matches!(cause, Error::Unreachable { .. })));
            tracing::debug!("sending to {} again: {cause}", parcel.message.topic);
            flight = Box::pin(async {
                sleep(RETRY_PAUSE * retries.min(20)).await;
                self.0.routes.doubt(&parcel.message.topic).await;
                self.launch(&parcel).await
            })
            .await;
            retries += 1;
        }
    }
}

/// A receipt without its id and its queue.
fn read_reply(server: &str, reply: Command) -> Result<Receipt> {
    let durability = match reply.header.code {
        reply::SUCCESS => Durability::Confirmed,
        reply::FLUSH_DISK_TIMEOUT => Durability::FlushTimedOut,
        reply::SLAVE_NOT_AVAILABLE => Durability::NoSlave,
        reply::FLUSH_SLAVE_TIMEOUT => Durability::SlaveTimedOut,
        _ => return Err(refusal(server, reply)),
    };
    let fields = &reply.header.fields;
    Ok(Receipt {
        id: String::new(),
        offset_id: fields.text("msgId")?.into(),
        queue: Queue::default(),
        offset: fields.required::<i64>("queueOffset")?.try_into().unwrap_or(0),
        durability,
        recall_handle: fields.get("recallHandle").map(String::from),
    })
}

/// The one message that carries a batch.
fn bundle(messages: &[Message]) -> Result<Option<Message>> {
    let (Some(first), mut body) = (messages.first(), Vec::new()) else { return Ok(None) };
    for message in messages {
        message.check()?;
        if message.topic != first.topic || message.is_delayed() {
            return Err(Error::invalid("the messages of a batch have one topic, and no delay"));
        } else if body.len() + message.body.len() > ogive_protocol::frame::MAX_FRAME_BYTES {
            return Err(Error::invalid(CallError::TooLarge));
        }
        BatchEntry { flag: message.flag, body: &message.body, properties: &message.properties }.encode(&mut body);
    }
    let mut bundle = Message::new(&first.topic, body);
    bundle.placement = first.placement.clone();
    Ok(Some(bundle))
}
