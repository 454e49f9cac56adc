//! The way back to a client, which is its telemetry stream.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_model::access::{Actions, Resource};
use ogive_model::message::Message;
use ogive_model::{Result, Source};
use ogive_node::ClientChannel;
use ogive_node::channel::StatusRequest;
use ogive_protocol::body::{ConsumerStatus, consume_type};
use ogive_protocol::json;
use ogive_service::{AccessControl, Service};
use parking_lot::Mutex;

use super::profile::{Notice, Profile};
use crate::access::Requester;
use crate::receipt::transaction_id;
use crate::remote::describe_subscription;

/// Takes what this node, or another, tells or asks a client.
pub(super) struct Channel {
    pub profile: Mutex<Profile>,
    user: Option<String>,
    address: SocketAddr,
    /// It is weak, because the node that it leads to holds this channel.
    access: Weak<AccessControl>,
    /// When the client's first call came.
    since_ms: i64,
}

impl Channel {
    pub fn new(user: Option<String>, address: SocketAddr, service: &Service) -> Self {
        let access = Arc::downgrade(service.access());
        Self { profile: Mutex::default(), user, address, access, since_ms: service.now_ms() }
    }

    fn may_send_to(&self, topic: &str, source: Source) -> bool {
        let Some(access) = self.access.upgrade() else { return false };
        let caller = Requester { user: self.user.as_deref(), source }.caller(&access);
        caller.is_ok_and(|caller| caller.can(Actions::PUB, Resource::Topic(topic)))
    }
}

impl ClientChannel for Channel {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// Consumers that pop divide no queues.
    fn members_changed(&self, _group: &str) {}

    /// A half message is shown only to an address from which its topic may be written.
    fn check_transaction(&self, shard: &str, half: &Message<'_>) -> bool {
        let Some(stream) = self.profile.lock().newest_stream().cloned() else { return false };
        if !self.may_send_to(half.topic, stream.source) {
            return false;
        }
        let mut encoded = Vec::new();
        half.encode(&mut encoded);
        stream.offer(Notice::Check { transaction_id: transaction_id(shard, half.stamp.position), half: encoded.into() })
    }

    fn give_up_lite_topics(&self, _group: &str, lite_topics: &[String]) -> Result<()> {
        self.profile.lock().give_up_lite_topics(lite_topics);
        Ok(())
    }

    /// The SDKs cannot be asked this, so it is answered from what the client has said of itself.
    fn running_status<'a>(&'a self, _request: StatusRequest<'a>, _timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        let mut status = ConsumerStatus::default();
        status.properties.insert("PROP_CONSUME_TYPE".into(), consume_type::POP.into());
        status.properties.insert("PROP_CONSUMER_START_TIMESTAMP".into(), self.since_ms.to_string());
        for (topic, filter) in &self.profile.lock().subscriptions {
            status.subscription_set.push(describe_subscription(topic, filter.dialect(), &filter.expression));
        }
        Box::pin(ready(Ok(json::to_vec(&status).into())))
    }
}
