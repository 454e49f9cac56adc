//! A message that asks for an answer, and that answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use ogive_protocol::code::request as code;
use ogive_protocol::frame::Fields;
use ogive_protocol::message::{self, Stamp};
use ogive_protocol::name::reply_topic;
use ogive_protocol::property::{self, CORRELATION_ID, REPLY_TO, TTL};
use ogive_remoting::Peer;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Client, Error, Message, Queue, Received, Result, time};

/// Who waits for which reply. An entry lives no longer than its caller's future.
#[derive(Default)]
pub(crate) struct Requests(Mutex<HashMap<String, oneshot::Sender<Received>>>);

struct Waiting<'a>(&'a Requests, String);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Requests {
    pub fn answer(&self, broker: &Peer, fields: &Fields, body: &[u8]) -> Result<()> {
        let properties = fields.text("properties")?;
        let waiting = property::get(properties, CORRELATION_ID).and_then(|id| self.0.lock().remove(id));
        // A reply that is late, or a second one, is no fault of its sender's.
        let Some(waiting) = waiting else { return Ok(()) };
        let buffer = Bytes::from([properties.as_bytes(), body].concat());
        let (properties, body) = buffer.split_at(properties.len());
        let reply = message::Message {
            topic: fields.text("topic")?,
            stamp: Stamp { stored_ms: fields.required("storeTimestamp")?, ..Stamp::default() },
            flag: fields.required("flag")?,
            system_flag: fields.required("sysFlag")?,
            born_ms: fields.required("bornTimestamp")?,
            born_host: fields.required("bornHost").unwrap_or(broker.address()),
            store_host: broker.address(),
            reconsume_times: 0,
            half_position: 0,
            body,
            properties: str::from_utf8(properties).unwrap_or_default(),
        };
        let queue = Queue { topic: reply.topic.into(), ..Queue::default() };
        _ = waiting.send(Received::new(&reply, &buffer, Arc::new(queue)).inflated());
        Ok(())
    }
}

impl Client {
    /// Sends a message, and waits up to `timeout` for a consumer to [reply](Client::reply) to it.
    pub async fn request(&self, message: Message, timeout: Duration) -> Result<Received> {
        let (waiting, (answer, reply)) =
            (Waiting(&self.0.requests, self.0.message_ids.next(time::now_ms())), oneshot::channel());
        self.0.requests.0.lock().insert(waiting.1.clone(), answer);
        let server = format!("the consumers of {}", message.topic);
        let message = message.property(CORRELATION_ID, &waiting.1).property(REPLY_TO, &self.0.id);
        let exchange = async {
            let topic = message.topic.clone();
            // The reply comes through whichever broker its sender picks, and only to a client that is connected there.
            self.connect_to_reply_brokers(&topic).await?;
            self.send(message.property(TTL, time::whole_ms(timeout).to_string())).await?;
            Ok::<_, Error>(reply.await.ok())
        };
        let reply = tokio::time::timeout(timeout, exchange).await.unwrap_or(Ok(None))?;
        reply.ok_or_else(|| Error::Unanswered { server, cause: format!("no reply came within {timeout:?}") })
    }

    async fn connect_to_reply_brokers(&self, topic: &str) -> Result<()> {
        let route = self.0.routes.get_for_send(topic).await?;
        for cluster in &route.clusters {
            let replies = self.0.routes.get_for_send(&reply_topic(cluster)).await?;
            let masters = replies.brokers.keys().filter_map(|broker| replies.master(broker).ok());
            // A broker that is down carries no reply.
            futures_util::future::join_all(masters.map(|master| self.0.links.peer(master)).collect::<Vec<_>>()).await;
        }
        Ok(())
    }

    /// Answers a message that was sent with [`Client::request`], or with Java's `request`.
    pub async fn reply(&self, request: &Received, body: impl Into<Bytes>) -> Result<()> {
        let copied = |name| request.property(name).ok_or_else(|| Error::invalid("that message asks for no reply"));
        let mut reply = Message::new(reply_topic(copied(property::CLUSTER)?), body).property(property::KIND, "reply");
        for name in [CORRELATION_ID, REPLY_TO, TTL] {
            reply.set(name, copied(name)?);
        }
        let mut parcel = self.pack(reply);
        parcel.code = code::SEND_REPLY_V2;
        Ok(self.send_parcel(parcel).await.map(drop)?)
    }
}
