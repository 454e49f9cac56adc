//! A message that asks for an answer, and that answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use ogive_model::Position;
use ogive_model::message::property::{self, CORRELATION_ID, REPLY_TO, TTL};
use ogive_model::message::{self, Stamp};
use ogive_model::name::reply_topic;
use ogive_protocol::code::request as code;
use ogive_protocol::frame::Fields;
use ogive_remoting::{CallError, Peer};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Client, Error, Message, Queue, Received, Result, time};

/// Who waits for which reply, by correlation id.
#[derive(Default)]
pub(super) struct PendingRequests {
    callers: Mutex<HashMap<String, oneshot::Sender<Received>>>,
}

/// Removes a caller's entry when dropped, so that the entry lives no longer than the caller's future.
struct PendingRequest<'a> {
    all: &'a PendingRequests,
    correlation_id: String,
    reply: oneshot::Receiver<Received>,
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        self.all.callers.lock().remove(&self.correlation_id);
    }
}

impl PendingRequests {
    fn add(&self, correlation_id: String) -> PendingRequest<'_> {
        let (caller, reply) = oneshot::channel();
        self.callers.lock().insert(correlation_id.clone(), caller);
        PendingRequest { all: self, correlation_id, reply }
    }

    /// Hands a reply that a broker has pushed to the caller who waits for it.
    pub fn take_reply(&self, broker: &Peer, fields: &Fields, body: &[u8]) -> Result<()> {
        let Some(correlation_id) = property::get(fields.text("properties")?, CORRELATION_ID) else { return Ok(()) };
        // A reply that is late, or a second one, is no fault of its sender's.
        let Some(caller) = self.callers.lock().remove(correlation_id) else { return Ok(()) };
        let reply = read_reply(broker, fields, body)?;
        // The caller may have given up this very moment.
        _ = caller.send(reply);
        Ok(())
    }
}

fn read_reply(broker: &Peer, fields: &Fields, body: &[u8]) -> Result<Received> {
    // A `Received` holds its properties and its body as parts of one buffer.
    let properties = fields.text("properties")?;
    let buffer = Bytes::from([properties.as_bytes(), body].concat());
    let (properties, body) = buffer.split_at(properties.len());
    #[expect(clippy::expect_used, reason = "these bytes were copied from a text")]
    let properties = str::from_utf8(properties).expect("properties are UTF-8");

    let reply = message::Message {
        topic: fields.text("topic")?,
        stamp: Stamp { stored_ms: fields.required("storeTimestamp")?, ..Stamp::default() },
        flag: fields.required("flag")?,
        system_flag: fields.required("sysFlag")?,
        born_ms: fields.required("bornTimestamp")?,
        // The reply is worth having even if this is no address that can be parsed.
        born_host: fields.required("bornHost").unwrap_or(broker.address()),
        store_host: broker.address(),
        reconsume_times: 0,
        half_position: Position::ZERO,
        body,
        properties,
    };
    let queue = Queue { topic: reply.topic.into(), ..Queue::default() };
    Ok(Received::new(&reply, &buffer, Arc::new(queue)).inflated())
}

impl Client {
    /// Sends a message, and waits up to `timeout` for a consumer to [reply](Client::reply) to it.
    pub async fn request(&self, message: Message, timeout: Duration) -> Result<Received> {
        let responders = format!("the consumers of {}", message.topic);
        let mut pending = self.0.requests.add(self.0.message_ids.next(time::now_ms()));
        let message = message
            .property(CORRELATION_ID, &pending.correlation_id)
            .property(REPLY_TO, &self.0.id)
            .property(TTL, time::whole_ms(timeout).to_string());

        let no_reply = || Error::unanswered(&responders, CallError::Timeout(timeout));
        let exchange = async {
            self.connect_to_reply_brokers(&message.topic).await?;
            self.send(message).await?;
            // The wait ends early if the reply could not be read.
            (&mut pending.reply).await.map_err(|_| no_reply())
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(result) => result,
            Err(_) => Err(no_reply()),
        }
    }

    /// The reply comes through whichever broker its sender picks, and only to a client that is connected there.
    async fn connect_to_reply_brokers(&self, topic: &str) -> Result<()> {
        let route = self.0.routes.get_for_send(topic).await?;
        for cluster in &route.clusters {
            let reply_route = self.0.routes.get_for_send(&reply_topic(cluster)).await?;
            let masters = reply_route.shards.keys().filter_map(|shard| reply_route.master(shard).ok()).collect();
            // A failure does not matter, since a broker that is down carries no reply.
            self.0.connections.peers(masters).await;
        }
        Ok(())
    }

    /// Answers a message that was sent with [`Client::request`], or with Java's `request`.
    pub async fn reply(&self, request: &Received, body: impl Into<Bytes>) -> Result<()> {
        let required = |name| request.property(name).ok_or_else(|| Error::invalid("that message asks for no reply"));
        let topic = reply_topic(required(property::CLUSTER)?);
        let mut reply = Message::new(topic, body).property(property::KIND, "reply");
        for name in [CORRELATION_ID, REPLY_TO, TTL] {
            reply.set(name, required(name)?);
        }

        let mut outgoing = self.outgoing(reply);
        outgoing.code = code::SEND_REPLY_V2;
        self.send_outgoing(outgoing).await?;
        Ok(())
    }
}
