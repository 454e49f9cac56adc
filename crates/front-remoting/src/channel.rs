//! Requests from the node to a client, its own and those that it makes for an operator.

use std::net::SocketAddr;
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ogive_model::access::{Actions, Resource};
use ogive_model::message::{Message, property, push_offset_id};
use ogive_model::{Error, ErrorKind, Result, Source, name};
use ogive_node::ClientChannel;
use ogive_node::channel::{ConsumeRequest, OffsetReset, OwnOffset, Reply, StatusRequest};
use ogive_protocol::body::{OffsetList, Offsets, OwnOffsets, Queue};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Language};
use ogive_protocol::json;
use ogive_remoting::{CallError, Peer};
use ogive_service::{AccessControl, Caller};

pub(crate) struct Channel {
    peer: Peer,
    /// Set while access control is on.
    access: Option<Weak<AccessControl>>,
    /// The user of the connection's first heartbeat.
    user: OnceLock<(String, Source)>,
    /// The address of the client whose heartbeats another node passes on.
    forwarded_client: OnceLock<SocketAddr>,
}

impl Channel {
    pub fn new(peer: Peer, access: Option<Weak<AccessControl>>) -> Self {
        Self { peer, access, user: OnceLock::new(), forwarded_client: OnceLock::new() }
    }

    pub fn note_forwarded_client(&self, address: Option<SocketAddr>) {
        if let Some(address) = address {
            self.forwarded_client.get_or_init(|| address);
        }
    }

    pub fn note_user(&self, caller: &Caller) {
        self.user.get_or_init(|| (caller.name().into(), caller.source()));
    }

    /// Anyone may join a producer group, so only those who may send to a topic are shown its half messages.
    fn may_send_to(&self, topic: &str) -> bool {
        let Some(access) = &self.access else { return true };
        let (Some(access), Some((name, source))) = (access.upgrade(), self.user.get()) else { return false };
        access.recognize(name, *source).is_ok_and(|caller| caller.can(Actions::PUB, Resource::Topic(topic)))
    }

    fn notify(&self, request: Command) -> Result<()> {
        self.peer.notify(&request.language(Language::SERVER)).map_err(|error| self.unreachable(error))
    }

    /// Gives the body of the client's answer, if that is a success.
    async fn call(&self, request: Command, timeout: Duration) -> Result<Bytes> {
        let answer = self.peer.call(&request.language(Language::SERVER), timeout).await;
        let Command { header, body } = answer.map_err(|error| self.unreachable(error))?;
        if header.code != reply::SUCCESS {
            let address = self.address();
            let text = format!("the client at {address} answered with code {}: {}", header.code, header.remark);
            return Err(ErrorKind::Failed.because(text));
        }
        Ok(body)
    }

    fn unreachable(&self, error: CallError) -> Error {
        ErrorKind::Failed.because(format!("the client at {}: {error}", self.address()))
    }
}

/// RocketMQ writes IPv6 without brackets.
fn host_text(host: SocketAddr) -> String {
    format!("{}:{}", host.ip(), host.port())
}

impl ClientChannel for Channel {
    fn address(&self) -> SocketAddr {
        self.forwarded_client.get().copied().unwrap_or_else(|| self.peer.address())
    }

    fn user(&self) -> Option<&str> {
        self.user.get().map(|(name, _)| name.as_str())
    }

    fn members_changed(&self, group: &str) {
        // A client that misses this divides the queues anew within 20 s anyway.
        _ = self.notify(Command::new(request::MEMBERS_CHANGED).field("consumerGroup", group));
    }

    fn check_transaction(&self, shard: &str, half: &Message<'_>) -> bool {
        if !self.may_send_to(half.topic) {
            return false;
        }
        let unique_id = half.property(property::UNIQUE_ID).unwrap_or_default();
        let mut body = Vec::new();
        half.encode(&mut body);
        let check = Command::new(request::CHECK_TRANSACTION)
            .field("topic", half.topic)
            .field("commitLogOffset", half.stamp.position)
            .field("tranStateTableOffset", half.stamp.offset)
            .field("msgId", unique_id)
            .field("transactionId", unique_id)
            .field("offsetMsgId", half.offset_id())
            .field("bname", shard);
        self.notify(check.body(body)).is_ok()
    }

    fn push_reply<'a>(&'a self, reply: Reply<'a>, timeout: Duration) -> BoxFuture<'a, Result<()>> {
        let Reply { message, producer_group, create_queues } = reply;
        let push = Command::new(request::PUSH_REPLY)
            .field("producerGroup", producer_group)
            .field("topic", message.topic)
            .field("defaultTopic", name::TEMPLATE_TOPIC)
            .field("defaultTopicQueueNums", create_queues.unwrap_or(0))
            .field("queueId", message.stamp.queue)
            .field("sysFlag", message.system_flag)
            .field("bornTimestamp", message.born_ms)
            .field("flag", message.flag)
            .field("properties", message.properties)
            .field("reconsumeTimes", message.reconsume_times)
            .field("bornHost", host_text(message.born_host))
            .field("storeHost", host_text(message.store_host))
            .field("storeTimestamp", message.stamp.stored_ms)
            .body(Bytes::copy_from_slice(message.body));
        async move {
            match self.call(push, timeout).await {
                Ok(_) => Ok(()),
                Err(error) => Err(error.kind.because(format!("the requester did not take the reply: {error}"))),
            }
        }
        .boxed()
    }

    fn push_offsets(&self, reset: &OffsetReset<'_>) -> Result<()> {
        let queue = |id: u32| Queue { broker_name: reset.shard.into(), queue_id: id as i32, topic: reset.topic.into() };
        let offset_table = reset.offsets.iter().map(|&(id, offset)| (queue(id), offset.0 as i64)).collect();
        let offsets = Offsets { offset_table };
        let push = Command::new(request::PUSH_OFFSETS)
            .field("topic", reset.topic)
            .field("group", reset.group)
            .field("timestamp", reset.time_ms)
            .field("isForce", reset.is_forced);
        if reset.language == Language::CPP.name() {
            self.notify(push.json(&OffsetList::from(offsets)))
        } else {
            self.notify(push.json(&offsets))
        }
    }

    /// The client is the gRPC endpoint of another node, which speaks for the member.
    fn give_up_lite_topics(&self, _group: &str, lite_topics: &[String]) -> Result<()> {
        self.notify(Command::new(request::CLAIM_LITE_TOPICS).body(lite_topics.join("\n")))
    }

    fn own_offsets<'a>(
        &'a self,
        group: &'a str,
        topic: &'a str,
        timeout: Duration,
    ) -> BoxFuture<'a, Result<Vec<OwnOffset>>> {
        let question = Command::new(request::OWN_OFFSETS).field("topic", topic).field("group", group);
        async move {
            let own: OwnOffsets = json::from_slice(&self.call(question, timeout).await?)?;
            let offsets = own.message_queue_table.0.into_iter().map(|(queue, offset)| OwnOffset {
                topic: queue.topic,
                shard: queue.broker_name,
                queue: queue.queue_id,
                offset,
            });
            Ok(offsets.collect())
        }
        .boxed()
    }

    fn running_status<'a>(&'a self, status: StatusRequest<'a>, timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        let question = Command::new(request::CONSUMER_STATUS)
            .field("consumerGroup", status.group)
            .field("clientId", status.client_id)
            .field("jstackEnable", status.with_stacks);
        self.call(question, timeout).boxed()
    }

    fn consume_now<'a>(&'a self, consume: ConsumeRequest<'a>, timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        let mut id = String::new();
        push_offset_id(&mut id, consume.id.store_host, consume.id.position);
        let question = Command::new(request::CONSUME_NOW)
            .field("consumerGroup", consume.group)
            .field("clientId", consume.client_id)
            .field("msgId", id)
            .field("brokerName", consume.shard)
            .body(Bytes::copy_from_slice(consume.message));
        self.call(question, timeout).boxed()
    }
}
