//! What a client says of itself, and what it is in a group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Error, name};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::connection::Connection;
use crate::subscription::Subscription;

/// A hash of what makes the members of a cohort alike. Logs hold it, so the way in which it is made must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CohortKey(pub u128);

/// How a consumer gets its messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsumeMode {
    /// Its application pulls.
    Pull,
    /// It pulls by itself and hands messages to a listener.
    Push,
    /// It only pops, so no queues are divided for it.
    Pop,
}

impl ConsumeMode {
    /// `pull`, `push` or `pop`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pull => "pull",
            Self::Push => "push",
            Self::Pop => "pop",
        }
    }
}

/// Where a consumer wants to start in a queue in which its group has no offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartFrom {
    /// At the queue's end.
    Last,
    /// At the queue's first message.
    First,
    /// At a time that only the consumer knows.
    Timestamp,
    /// It has said none of these.
    #[default]
    Unspecified,
}

/// How a member consumes.
#[derive(Debug, Clone)]
pub struct Consumer {
    /// How it gets its messages.
    pub mode: ConsumeMode,
    /// It reads every queue and keeps its own offsets.
    pub broadcasting: bool,
    /// Where it starts in a queue with no offset.
    pub start: StartFrom,
    /// Its filter for each topic.
    pub subscriptions: BTreeMap<String, Subscription>,
}

impl Consumer {
    /// Its subscriptions, but for those to retry topics.
    pub fn topics(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.subscriptions.iter().filter(|(topic, _)| !topic.starts_with(name::RETRY_PREFIX))
    }

    /// Those with their filters, for people.
    pub fn describe(&self) -> String {
        let topics: Vec<_> = self.topics().map(|(topic, wanted)| format!("{topic} ({})", wanted.expression)).collect();
        topics.join(", ")
    }

    /// The key of its cohort, if it divides the group's queues with others. One that names no topic picks its queues by
    /// hand.
    pub fn cohort_key(&self) -> Option<CohortKey> {
        if self.broadcasting || self.mode == ConsumeMode::Pop || self.topics().next().is_none() {
            return None;
        }
        let mut hasher = Xxh3::new();
        for (topic, subscription) in self.topics() {
            subscription.hash_into(topic, &mut hasher);
        }
        Some(CohortKey(hasher.digest128()))
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_shared = |(topic, own): (&String, &Subscription)| {
            other.subscriptions.get(topic).is_some_and(|theirs| own.selects_same(theirs))
        };
        self.broadcasting == other.broadcasting
            && self.topics().count() == other.topics().count()
            && self.topics().all(is_shared)
    }
}

/// What a client says of itself.
#[derive(Debug, Clone, Default)]
pub struct Heartbeat {
    /// Its id, by which its groups divide queues.
    pub client_id: String,
    /// Its programming language.
    pub language: &'static str,
    /// Its release, as an ordinal.
    pub version: i32,
    /// Its producer groups.
    pub producers: Vec<String>,
    /// Its consumer groups.
    pub consumers: Vec<(String, Consumer)>,
}

/// A client in a group.
#[derive(Clone)]
pub struct Member {
    /// Its connection.
    pub connection: Arc<Connection>,
    /// Its id.
    pub client_id: String,
    /// Its programming language.
    pub language: &'static str,
    /// Its release, as an ordinal.
    pub version: i32,
    /// How it consumes. A member of a producer group has nothing here.
    pub consumer: Option<Arc<Consumer>>,
    /// It is the same for all members with which it divides the queues, and nothing if it takes no share of them.
    pub cohort: Option<CohortKey>,
    /// Why it gets no queues, while its group has too many cohorts.
    pub refusal: Option<Error>,
    /// The uptime of its last heartbeat.
    pub heard_at: Duration,
    /// It has lost its connection with a node, and is expected back.
    pub is_absent: bool,
}

impl Member {
    /// Its subscription to a topic.
    pub fn subscription(&self, topic: &str) -> Option<&Subscription> {
        self.consumer.as_ref()?.subscriptions.get(topic)
    }

    /// Whether it subscribes to a topic.
    pub fn reads(&self, topic: &str) -> bool {
        self.subscription(topic).is_some()
    }

    /// Whether it has no connection of its own to this node. Another member with its id is then the same client.
    pub(super) fn is_indirect(&self) -> bool {
        self.is_absent || self.connection.is_forwarded()
    }

    /// Whether both are one client, as far as a node can tell.
    pub(super) fn is_same_client(&self, other: &Self) -> bool {
        self.client_id == other.client_id && self.connection.channel().user() == other.connection.channel().user()
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        let consumes_alike = match (&self.consumer, &other.consumer) {
            (Some(own), Some(theirs)) => own.is_like(theirs),
            _ => true,
        };
        self.client_id == other.client_id && self.cohort == other.cohort && consumes_alike
    }
}
