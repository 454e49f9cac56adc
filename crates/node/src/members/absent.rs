//! Members whose connection has ended through no wish of theirs: the node that held it has died, or another node has
//! taken the lead. They stay in their groups until their next heartbeat, so that their queues stay theirs, and so that
//! their pulls are served meanwhile.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Malformed;
use ogive_model::message::Message;
use serde::{Deserialize, Serialize};

use super::member::{ConsumeMode, Consumer, Member, StartFrom};
use crate::channel::ClientChannel;
use crate::connection::Protocol;
use crate::node::Node;
use crate::subscription::Dialect;

/// A client may take 30 s to learn of the new leader, and 30 s more to send it a heartbeat.
pub(super) const ABSENCE: Duration = Duration::from_secs(65);

/// One member of one group, as a leader tells the replicas that may succeed it.
#[derive(Serialize, Deserialize)]
pub(super) struct MemberRecord {
    pub group: String,
    client_id: String,
    address: SocketAddr,
    user: Option<String>,
    version: i32,
    is_push: bool,
    broadcasting: bool,
    start: StartFrom,
    /// Each topic with its filter's dialect, text and version.
    subscriptions: Vec<(String, Dialect, String, i64)>,
}

impl MemberRecord {
    /// There is none of a member that only pops, since no queues are divided for it.
    pub fn of(group: &str, member: &Member) -> Option<Self> {
        let consumer = member.consumer.as_ref().filter(|consumer| consumer.mode != ConsumeMode::Pop)?;
        let subscriptions = consumer.subscriptions.iter();
        let subscriptions =
            subscriptions.map(|(topic, own)| (topic.clone(), own.dialect, own.expression.clone(), own.version));
        Some(Self {
            group: group.into(),
            client_id: member.client_id.clone(),
            address: member.connection.address(),
            user: member.connection.channel().user().map(Into::into),
            version: member.version,
            is_push: consumer.mode == ConsumeMode::Push,
            broadcasting: consumer.broadcasting,
            start: consumer.start,
            subscriptions: subscriptions.collect(),
        })
    }

    #[expect(clippy::expect_used, reason = "texts, numbers and addresses have an encoding")]
    pub fn encode(records: &[Self]) -> String {
        serde_json::to_string(records).expect("members can be written as JSON")
    }

    pub fn decode(text: &str) -> Result<Vec<Self>, Malformed> {
        serde_json::from_str(text).map_err(|error| Malformed::new(error.to_string()))
    }

    /// The member, on a connection of its own that leads nowhere.
    pub fn into_absent_member(self, node: &Node) -> Member {
        let subscriptions = self.subscriptions.into_iter();
        let subscriptions =
            subscriptions.map(|(topic, dialect, text, version)| (topic, node.subscription(dialect, &text, version)));
        let consumer = Consumer {
            mode: if self.is_push { ConsumeMode::Push } else { ConsumeMode::Pull },
            broadcasting: self.broadcasting,
            start: self.start,
            subscriptions: subscriptions.collect(),
        };
        let channel = Arc::new(AbsentChannel { address: self.address, user: self.user });
        Member {
            connection: node.connect(Protocol::Remoting, channel),
            client_id: self.client_id,
            language: "OTHER",
            version: self.version,
            cohort: consumer.cohort_key(),
            consumer: Some(Arc::new(consumer)),
            refusal: None,
            heard_at: node.clock().uptime(),
            is_absent: true,
        }
    }
}

struct AbsentChannel {
    address: SocketAddr,
    user: Option<String>,
}

impl ClientChannel for AbsentChannel {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    fn members_changed(&self, _group: &str) {}

    fn check_transaction(&self, _shard: &str, _half: &Message<'_>) -> bool {
        false
    }
}
