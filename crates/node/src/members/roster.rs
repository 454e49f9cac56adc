//! The members of one group.

use std::sync::Arc;

use ogive_model::{Error, ErrorKind};

use super::member::{CohortKey, ConsumeMode, Consumer, Member};
use crate::connection::ConnectionId;

/// The most ways in which a group's members may subscribe. Each message of a topic is put to the filter of every
/// cohort, and to every filter that pops it.
pub const MAX_COHORTS: usize = 32;
/// Versions from here on are times in milliseconds, as the Java client makes them, and so tell members apart.
const FIRST_TIMED_VERSION: i64 = 1 << 40;

/// Names one time during which a group has members. Once its last member has left, the next to come begins another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RosterId(pub(super) u64);

/// What a heartbeat has changed in a group.
#[derive(Debug, Clone)]
pub enum Joined {
    /// Nothing.
    AsBefore,
    /// The connection is new to the group.
    Newly,
    /// The member's id or subscriptions differ from before.
    Differently {
        /// How it consumed until then.
        before: Option<Arc<Consumer>>,
    },
}

/// The members of one group. It is never empty.
pub struct Roster {
    id: RosterId,
    /// The longest-standing comes first.
    members: Vec<Member>,
    /// The cohorts of the members, oldest first.
    cohorts: Vec<CohortKey>,
}

impl Roster {
    pub(super) fn new(id: RosterId) -> Self {
        Self { id, members: Vec::new(), cohorts: Vec::new() }
    }

    /// Its id.
    pub fn id(&self) -> RosterId {
        self.id
    }

    /// All members, the refused ones too, longest-standing first.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The same with each client once, though it may have come by several ways.
    pub(super) fn clients(&self) -> Vec<Member> {
        let mut clients: Vec<Member> = Vec::with_capacity(self.members.len());
        for member in &self.members {
            // Those with one id stand together.
            let is_repeat = clients
                .last()
                .is_some_and(|last| last.is_same_client(member) && (last.is_indirect() || member.is_indirect()));
            if !is_repeat {
                clients.push(member.clone());
            }
        }
        clients
    }

    /// The member that speaks for the group where one must.
    pub fn senior(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.cohort.is_some()).or(self.members.first())
    }

    /// The member on a connection.
    #[inline]
    pub fn member(&self, connection: ConnectionId) -> Option<&Member> {
        self.members.iter().find(|member| member.connection.id() == connection)
    }

    /// The newest connection with this id.
    pub fn named(&self, client_id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.client_id == client_id)
    }

    /// The member that a pull is of, when its connection has sent no heartbeat. Old Java clients send theirs to the VIP
    /// port, and pull from the other.
    pub fn with_subscription(&self, topic: &str, version: i64) -> Option<&Member> {
        if version < FIRST_TIMED_VERSION {
            return None;
        }
        let has_it = |member: &&Member| member.subscription(topic).is_some_and(|own| own.version == version);
        let mut found = self.members.iter().filter(has_it);
        let first = found.next()?;
        found.all(|other| other.cohort == first.cohort).then_some(first)
    }

    /// Why a connection may neither pull nor commit for the group. A consumer that pulls by hand chooses its queues
    /// itself, so it is only left out when they are divided.
    #[inline]
    pub fn refusal(&self, connection: ConnectionId) -> Option<&Error> {
        let member = self.member(connection)?;
        if member.consumer.as_ref()?.mode != ConsumeMode::Push {
            return None;
        }
        member.refusal.as_ref()
    }

    /// Whether any member subscribes to a topic.
    pub fn reads(&self, topic: &str) -> bool {
        self.members.iter().any(|member| member.reads(topic))
    }

    /// Whether members of several cohorts read a topic.
    #[inline]
    pub fn has_cohorts_on(&self, topic: &str) -> bool {
        if self.cohorts.len() < 2 {
            return false;
        }
        let mut cohorts = self.members.iter().filter(|member| member.reads(topic)).filter_map(|member| member.cohort);
        cohorts.next().is_some_and(|first| cohorts.any(|other| other != first))
    }

    /// The topics in which shards keep offsets for a member. One may come more than once.
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        let consumers = self.members.iter().filter_map(|member| member.consumer.as_ref());
        consumers.filter(|consumer| !consumer.broadcasting).flat_map(|consumer| consumer.subscriptions.keys())
    }

    pub(super) fn put(&mut self, group: &str, member: Member) -> Joined {
        let joined = self.insert(member);
        if !matches!(joined, Joined::AsBefore) {
            self.rebalance(group);
        }
        joined
    }

    pub(super) fn remove(&mut self, group: &str, connection: ConnectionId) -> Option<Member> {
        let index = self.members.iter().position(|member| member.connection.id() == connection)?;
        let left = self.members.remove(index);
        self.rebalance(group);
        Some(left)
    }

    fn insert(&mut self, member: Member) -> Joined {
        let connection = member.connection.id();
        let Some(known) = self.members.iter_mut().find(|known| known.connection.id() == connection) else {
            // A client that reconnects keeps its seniority.
            let earlier = self.members.iter().position(|known| known.client_id == member.client_id);
            self.members.insert(earlier.unwrap_or(self.members.len()), member);
            return Joined::Newly;
        };
        let is_unchanged = known.is_like(&member);
        let before = known.consumer.take();
        *known = Member { refusal: known.refusal.take(), ..member };
        if is_unchanged { Joined::AsBefore } else { Joined::Differently { before } }
    }

    /// Counts the cohorts of a consumer group anew, and tells all members, a newcomer too.
    fn rebalance(&mut self, group: &str) {
        let Some(senior) = self.senior().filter(|senior| senior.consumer.is_some()).cloned() else { return };
        self.cohorts.retain(|key| self.members.iter().any(|member| member.cohort == Some(*key)));

        for member in &mut self.members {
            let was_refused = member.refusal.take().is_some();
            member.connection.channel().members_changed(group);
            let Some(key) = member.cohort else { continue };
            if self.cohorts.contains(&key) {
                continue;
            }
            if self.cohorts.len() == MAX_COHORTS {
                refuse(group, member, was_refused);
                continue;
            }
            if !self.cohorts.is_empty() && member.client_id != senior.client_id {
                report_conflict(group, member, &senior);
            }
            self.cohorts.push(key);
        }
    }
}

fn refuse(group: &str, member: &mut Member, was_refused: bool) {
    let id = &member.client_id;
    if !was_refused {
        tracing::warn!(
            ?group,
            client = ?id,
            most = MAX_COHORTS,
            "a member gets no messages, because its group already subscribes in the most ways"
        );
    }
    member.refusal = Some(ErrorKind::Forbidden.because(format!(
        "the members of group {group} already subscribe in {MAX_COHORTS} ways, which is the most. {id} gets no \
         messages until one of those has left"
    )));
}

fn report_conflict(group: &str, member: &Member, senior: &Member) {
    let (Some(own), Some(seniors)) = (&member.consumer, &senior.consumer) else { return };
    tracing::warn!(
        ?group,
        client = ?member.client_id,
        subscribes = ?own.describe(),
        first_client = ?senior.client_id,
        first_subscribes = ?seniors.describe(),
        "subscription conflict: each message goes to one member that selects it"
    );
}
