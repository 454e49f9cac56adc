//! The ways to send a message.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use ogive_model::message::{BatchEntry, property};
use ogive_protocol::code::request as code;
use ogive_protocol::frame::MAX_FRAME_BYTES;
use ogive_remoting::CallError;

use super::attempt::{Awaited, Outgoing};
use crate::routing::request;
use crate::{Client, Error, Message, Queue, Receipt, Result, SendError, time};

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
        self.send_outgoing(self.outgoing(message)).await
    }

    pub(super) async fn send_outgoing(&self, outgoing: Outgoing) -> Result<Receipt, SendError> {
        let attempt = self.begin_attempt(&outgoing).await;
        self.complete_send(outgoing, attempt, Awaited::AtOnce).await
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
        let outgoing = self.outgoing(message);
        let attempt = self.begin_attempt(&outgoing).await;
        let client = self.clone();
        Sending(async move { client.complete_send(outgoing, attempt, Awaited::Later).await }.boxed())
    }

    /// Queues a message for a broker that will not answer, so it can be lost unnoticed. See [`Client::flush`].
    pub async fn send_one_way(&self, message: Message) -> Result<(), SendError> {
        let outgoing = self.outgoing(message);
        let queued = self.queue_one_way(&outgoing).await;
        queued.map_err(|cause| SendError::not_stored(outgoing.message, cause))
    }

    /// Waits until the brokers have read all that is queued for them, or have timed out. Call it before a program that
    /// sends one-way ends.
    pub async fn flush(&self) {
        self.0.connections.send_heartbeats().await;
    }

    /// Stores messages of one topic side by side in one queue, which the first one chooses. They may not be delayed,
    /// are not compressed, and together must fit the broker's limit for one message.
    pub async fn send_batch(&self, mut messages: Vec<Message>) -> Result<Vec<Receipt>, SendError<Vec<Message>>> {
        let born_ms = time::now_ms();
        for message in &mut messages {
            self.assign_id(message, born_ms);
        }
        let carrier = match batch_carrier(&messages) {
            Ok(Some(carrier)) => carrier,
            Ok(None) => return Ok(Vec::new()),
            Err(cause) => return Err(SendError::not_stored(messages, cause)),
        };

        let outgoing = Outgoing { message: carrier, code: code::SEND_BATCH, system_flag: 0, compressed: None, born_ms };
        match self.send_outgoing(outgoing).await {
            Ok(receipt) => Ok(split_receipt(&receipt, &messages)),
            Err(error) => Err(error.map_message(|_carrier| messages)),
        }
    }

    /// Takes back a message that was sent with [`Message::delay`] or [`Message::deliver_at`] and is not due yet. The
    /// broker needs `recallMessageEnable`.
    pub async fn recall(&self, receipt: &Receipt) -> Result<()> {
        let Queue { topic, broker_name, .. } = &receipt.queue;
        let handle = receipt.recall_handle.as_ref().ok_or_else(|| Error::invalid("that message has no timer"))?;
        let recall = request(code::RECALL)
            .field("topic", topic)
            .field("recallHandle", handle)
            .field("producerGroup", &self.0.settings.group);
        let route = self.0.routes.get_for_send(topic).await?;
        self.0.connections.call(route.master(broker_name)?, &recall).await?;
        Ok(())
    }

    /// A message that is sent again keeps its id.
    fn assign_id(&self, message: &mut Message, now_ms: i64) {
        if message.id().is_none() {
            property::push(&mut message.properties, property::UNIQUE_ID, &self.0.message_ids.next(now_ms));
        }
    }

    /// Gives a message its id, and compresses it if that is worth it.
    pub(super) fn outgoing(&self, mut message: Message) -> Outgoing {
        let born_ms = time::now_ms();
        self.assign_id(&mut message, born_ms);
        let mut outgoing = Outgoing { message, code: code::SEND_V2, system_flag: 0, compressed: None, born_ms };

        let settings = &self.0.settings;
        let body = &outgoing.message.body;
        if let Some(compression) = settings.compression
            && body.len() >= settings.compress_from_bytes
            && let Ok((compressed, system_flag)) = compression.deflate(body)
            && compressed.len() < body.len()
        {
            outgoing.compressed = Some(compressed.into());
            outgoing.system_flag = system_flag;
        }
        outgoing
    }
}

/// The one message that carries a batch, unless the batch is empty.
fn batch_carrier(messages: &[Message]) -> Result<Option<Message>> {
    let Some(first) = messages.first() else { return Ok(None) };
    let mut body = Vec::new();
    for message in messages {
        message.check()?;
        if message.topic != first.topic || message.is_delayed() {
            return Err(Error::invalid("the messages of a batch have one topic, and no delay"));
        }
        if body.len() + message.body.len() > MAX_FRAME_BYTES {
            return Err(Error::invalid(CallError::TooLarge));
        }
        BatchEntry { flag: message.flag, body: &message.body, properties: &message.properties }.encode(&mut body);
    }

    let mut carrier = Message::new(&first.topic, body);
    carrier.placement = first.placement.clone();
    Ok(Some(carrier))
}

/// Makes a receipt for each message from that of their batch.
fn split_receipt(batch: &Receipt, messages: &[Message]) -> Vec<Receipt> {
    let mut offset_ids = batch.offset_id.split(',');
    let mut receipts = Vec::with_capacity(messages.len());
    for (index, message) in messages.iter().enumerate() {
        #[expect(clippy::expect_used, reason = "each message got an id before it was sent")]
        let id = message.id().expect("a message that was sent has an id");
        receipts.push(Receipt {
            id: id.into(),
            // The messages are stored even if the broker names too few of them.
            offset_id: offset_ids.next().unwrap_or_default().into(),
            queue: batch.queue.clone(),
            offset: batch.offset.saturating_add(index as u64),
            durability: batch.durability,
            recall_handle: None,
        });
    }
    receipts
}
