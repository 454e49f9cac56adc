//! Who is connected, and in which groups. Nothing here is logged: clients repeat it in each heartbeat.
//!
//! The members of a group that divide queues and subscribe alike are a *cohort*.

mod absent;
mod member;
mod roster;
mod rosters;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ogive_model::{Result, ensure};
use parking_lot::{RwLock, RwLockReadGuard};

use self::absent::MemberRecord;
pub use self::member::{CohortKey, ConsumeMode, Consumer, Heartbeat, Member, StartFrom};
pub use self::roster::{Joined, MAX_COHORTS, Roster, RosterId};
use self::rosters::Role;
pub use self::rosters::{MAX_GROUPS_A_CONNECTION, Rosters};
use crate::connection::{Connection, ConnectionId};
use crate::node::Node;
use crate::observers::Observers;

/// The longest name of a producer group.
pub const MAX_PRODUCER_GROUP_BYTES: usize = 255;
const MAX_CLIENT_ID_BYTES: usize = 1024;

/// Refuses an id that no client may have.
pub fn check_client_id(id: &str) -> Result<()> {
    ensure!((1..=MAX_CLIENT_ID_BYTES).contains(&id.len()), Invalid, "a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes");
    Ok(())
}

/// What a heartbeat has done in one consumer group.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// The group.
    pub group: String,
    /// How the member consumes.
    pub consumer: Arc<Consumer>,
    /// The member's cohort, if it has one.
    pub cohort: Option<CohortKey>,
    /// What has changed.
    pub joined: Joined,
}

/// A member that has left a consumer group.
#[derive(Debug, Clone)]
pub struct Departure {
    /// The group.
    pub group: String,
    /// The member's connection.
    pub connection: ConnectionId,
    /// How the member consumed.
    pub consumer: Arc<Consumer>,
}

/// Why members have left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DepartureCause {
    /// They asked to.
    Unregistered,
    /// Their connection has closed. They may be back in a moment.
    Disconnected,
    /// They have sent no heartbeat for too long.
    Silent,
}

/// Hears of members that leave. No lock of [`Members`] is held during a call, and none may block.
pub trait MemberObserver: Send + Sync {
    /// A connection has closed. If it was in consumer groups, [`MemberObserver::departed`] follows.
    fn disconnected(&self, connection: ConnectionId);
    /// Members have left consumer groups.
    fn departed(&self, departures: &[Departure], cause: DepartureCause);
}

/// Who is in which group at one replica of one shard.
pub struct Members {
    node: Arc<Node>,
    rosters: RwLock<Rosters>,
    observers: Observers<dyn MemberObserver>,
}

impl Members {
    /// With nobody in any group.
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, rosters: RwLock::default(), observers: Observers::default() }
    }

    /// All rosters. Heartbeats wait while the guard lives, and a shard's state must be locked before it, not after.
    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, Rosters> {
        self.rosters.read()
    }

    /// Has `observer` told of those who leave, for as long as it lives.
    pub fn observe(&self, observer: Weak<dyn MemberObserver>) {
        self.observers.add(observer);
    }

    /// Puts a client into the groups that it names, and says what that has done in each consumer group. A connection
    /// that has closed has left its groups, and does not join them again.
    ///
    /// A front calls its shard's `heartbeat` instead, which calls this and then logs what follows from it.
    pub fn join(&self, connection: &Arc<Connection>, heartbeat: Heartbeat) -> Result<Vec<Arrival>> {
        check_client_id(&heartbeat.client_id)?;
        let member = Member {
            connection: connection.clone(),
            client_id: heartbeat.client_id,
            language: heartbeat.language,
            version: heartbeat.version,
            consumer: None,
            cohort: None,
            refusal: None,
            heard_at: self.node.clock().uptime(),
            is_absent: false,
        };
        // The keys are hashed before the lock is taken.
        let mut arrivals = Vec::with_capacity(heartbeat.consumers.len());
        for (group, consumer) in heartbeat.consumers {
            let cohort = consumer.cohort_key();
            arrivals.push(Arrival { group, consumer: Arc::new(consumer), cohort, joined: Joined::AsBefore });
        }

        let mut rosters = self.rosters.write();
        if connection.is_closed() {
            return Ok(Vec::new());
        }
        for group in heartbeat.producers.into_iter().filter(|group| group.len() <= MAX_PRODUCER_GROUP_BYTES) {
            rosters.join(Role::Producer(group), member.clone())?;
        }
        for arrival in &mut arrivals {
            let consumer =
                Member { consumer: Some(arrival.consumer.clone()), cohort: arrival.cohort, ..member.clone() };
            arrival.joined = rosters.join(Role::Consumer(arrival.group.clone()), consumer)?;
        }
        Ok(arrivals)
    }

    /// Takes a client out of a producer group.
    pub fn leave_producer_group(&self, connection: &Connection, group: &str) {
        self.rosters.write().leave(&Role::Producer(group.into()), connection.id());
    }

    /// Takes a client out of a consumer group. If it was the last of its cohort, what that has not committed goes to
    /// the others at once.
    pub fn leave_group(&self, connection: &Connection, group: &str) {
        let departure = depart(&mut self.rosters.write(), Role::Consumer(group.into()), connection.id());
        self.announce(departure.as_slice(), DepartureCause::Unregistered);
    }

    /// The same for a client that may have joined the group by other ways too: through another node, or before a change of
    /// leader.
    pub fn leave_group_everywhere(&self, connection: &Connection, group: &str, client_id: &str) {
        let mut rosters = self.rosters.write();
        let is_own = |member: &&Member| {
            let is_same_user = member.connection.channel().user() == connection.channel().user();
            member.connection.id() == connection.id()
                || (member.is_indirect() && member.client_id == client_id && is_same_user)
        };
        let members = rosters.group(group).into_iter().flat_map(Roster::members);
        let own: Vec<_> = members.filter(is_own).map(|member| member.connection.id()).collect();
        let departures: Vec<_> =
            own.into_iter().filter_map(|own| depart(&mut rosters, Role::Consumer(group.into()), own)).collect();
        drop(rosters);
        self.announce(&departures, DepartureCause::Unregistered);
    }

    /// Closes a connection whose client has not left, and keeps that client in its consumer groups as an absent member.
    pub fn lose_connection(&self, connection: &Connection) {
        let rosters = self.read();
        let record = |group: &String| MemberRecord::of(group, rosters.member(group, connection.id())?);
        let records = rosters.groups_of(connection.id()).filter_map(record).collect();
        drop(rosters);
        self.add_absent(records, Some(connection.id()));
        self.disconnect(connection);
    }

    /// It differs whenever [`Members::export`] may give something else.
    pub fn version(&self) -> u64 {
        self.read().version
    }

    /// The members of all consumer groups, for the [`Members::inherit`] of another replica.
    pub fn export(&self) -> String {
        let rosters = self.read();
        let mut records = Vec::new();
        for (group, roster) in rosters.groups() {
            records.extend(roster.clients().iter().filter_map(|member| MemberRecord::of(group, member)));
        }
        drop(rosters);
        MemberRecord::encode(&records)
    }

    /// Takes the members of the last leader for absent ones, in place of any absent ones from before.
    pub fn inherit(&self, exported: &str) -> Result<()> {
        let records = MemberRecord::decode(exported)?;
        let mut rosters = self.rosters.write();
        let mut earlier = Vec::new();
        for (group, roster) in rosters.groups() {
            let absent = roster.members().iter().filter(|member| member.is_absent);
            earlier.extend(absent.map(|member| (Role::Consumer(group.clone()), member.connection.id())));
        }
        for (role, connection) in earlier {
            rosters.leave(&role, connection);
        }
        drop(rosters);
        self.add_absent(records, None);
        Ok(())
    }

    /// Passes over those who are in their group already, by another connection than the one that is `closing`.
    fn add_absent(&self, records: Vec<MemberRecord>, closing: Option<ConnectionId>) {
        for record in records {
            let group = record.group.clone();
            let absent = record.into_absent_member(&self.node);
            let is_there = |known: &Member| Some(known.connection.id()) != closing && known.is_same_client(&absent);
            let mut rosters = self.rosters.write();
            if !rosters.group(&group).is_some_and(|roster| roster.members().iter().any(is_there)) {
                let joined = rosters.join(Role::Consumer(group), absent);
                assert!(joined.is_ok(), "a new connection has room for one group");
            }
        }
    }

    /// Closes a connection for good, and takes it out of all its groups. Its cohorts keep their claims, since the
    /// client may be back in a moment.
    pub fn disconnect(&self, connection: &Connection) {
        connection.close();
        let roles = self.rosters.write().take_roles(connection.id());
        for observer in self.observers.alive() {
            observer.disconnected(connection.id());
        }
        // The lock is taken for each group, so that pulls go on while a client leaves thousands.
        let mut departures = Vec::new();
        for role in roles {
            departures.extend(depart(&mut self.rosters.write(), role, connection.id()));
        }
        self.announce(&departures, DepartureCause::Disconnected);
    }

    /// Removes the members that have been silent for longer than `timeout`. The shard calls it once a second.
    pub fn expire_silent(&self, timeout: Duration) {
        let mut departures = Vec::new();
        let mut rosters = self.rosters.write();
        for (role, connection) in rosters.silent(self.node.clock().uptime(), timeout) {
            departures.extend(depart(&mut rosters, role, connection));
        }
        drop(rosters);
        self.announce(&departures, DepartureCause::Silent);
    }

    fn announce(&self, departures: &[Departure], cause: DepartureCause) {
        if departures.is_empty() {
            return;
        }
        for departure in departures {
            tracing::debug!(group = ?departure.group, ?cause, "a member has left its group");
        }
        for observer in self.observers.alive() {
            observer.departed(departures, cause);
        }
    }

    /// The ids among which a group's queues are divided: for a member of a cohort, those of its cohort.
    pub fn member_ids(&self, connection: &Connection, group: &str) -> Result<Vec<String>> {
        let rosters = self.read();
        let Some(roster) = rosters.group(group) else { return Ok(Vec::new()) };
        let asking = roster.member(connection.id());
        if let Some(refusal) = asking.and_then(|asking| asking.refusal.clone()) {
            return Err(refusal);
        }
        let cohort = asking.and_then(|asking| asking.cohort);
        let is_shown = |member: &&Member| member.refusal.is_none() && (cohort.is_none() || member.cohort == cohort);
        let ids: BTreeSet<_> = roster.members().iter().filter(is_shown).map(|member| &member.client_id).collect();
        Ok(ids.into_iter().cloned().collect())
    }

    /// The id under which a connection is in a consumer group.
    pub fn member_id(&self, connection: &Connection, group: &str) -> Option<String> {
        Some(self.read().member(group, connection.id())?.client_id.clone())
    }

    /// The connection of the member with this id.
    pub fn member_named(&self, group: &str, client_id: &str) -> Option<Arc<Connection>> {
        Some(self.read().group(group)?.named(client_id)?.connection.clone())
    }

    /// A consumer group's members, the refused ones too, longest-standing first.
    pub fn consumers(&self, group: &str) -> Vec<Member> {
        self.read().group(group).map_or_else(Vec::new, Roster::clients)
    }

    /// A producer group's members.
    pub fn producers(&self, group: &str) -> Vec<Member> {
        self.read().producer_group(group).map_or_else(Vec::new, Roster::clients)
    }

    /// Every producer, with its producer group.
    pub fn all_producers(&self) -> Vec<(String, Member)> {
        self.read().producers().map(|(group, member)| (group.clone(), member.clone())).collect()
    }

    /// The newest connection of the producer with this id. Anyone can claim an id, so one that several users claim is
    /// nobody's.
    pub fn producer(&self, client_id: &str) -> Option<Arc<Connection>> {
        let rosters = self.read();
        let named = rosters.producers().filter(|(_, member)| member.client_id == client_id);
        let mut connections = named.map(|(_, member)| &member.connection);
        let newest = connections.clone().max_by_key(|connection| connection.id())?;
        if connections.any(|connection| connection.channel().user() != newest.channel().user()) {
            return None;
        }
        Some(newest.clone())
    }
}

/// Ends a role, and says who has left if that was a consumer.
fn depart(rosters: &mut Rosters, role: Role, connection: ConnectionId) -> Option<Departure> {
    let consumer = rosters.leave(&role, connection)?.consumer?;
    let (Role::Producer(group) | Role::Consumer(group)) = role;
    Some(Departure { group, connection, consumer })
}
