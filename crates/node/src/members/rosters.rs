//! The rosters of all groups, and the groups of each connection.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_model::{Result, ensure};

use super::absent::ABSENCE;
use super::member::Member;
use super::roster::{Joined, Roster, RosterId};
use crate::collections::HashMap;
use crate::connection::ConnectionId;

/// The most groups that one connection may be in.
pub const MAX_GROUPS_A_CONNECTION: usize = 20_000;

/// A producer group and a consumer group may have the same name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Producer(String),
    Consumer(String),
}

/// The rosters of all groups, as [`super::Members::read`] shows them.
#[derive(Default)]
pub struct Rosters {
    producers: HashMap<String, Roster>,
    consumers: HashMap<String, Roster>,
    roles: HashMap<ConnectionId, BTreeSet<Role>>,
    last_roster: RosterId,
    /// Rises with each heartbeat and each departure of a consumer.
    pub(super) version: u64,
}

impl Rosters {
    /// A consumer group's roster, if it has members.
    #[inline]
    pub fn group(&self, group: &str) -> Option<&Roster> {
        self.consumers.get(group)
    }

    /// Each consumer group that has members.
    pub fn groups(&self) -> impl Iterator<Item = (&String, &Roster)> {
        self.consumers.iter()
    }

    /// A connection's member of a consumer group.
    pub fn member(&self, group: &str, connection: ConnectionId) -> Option<&Member> {
        self.group(group)?.member(connection)
    }

    pub(super) fn producer_group(&self, group: &str) -> Option<&Roster> {
        self.producers.get(group)
    }

    /// Each producer with its producer group.
    pub(super) fn producers(&self) -> impl Iterator<Item = (&String, &Member)> + Clone {
        members_of(&self.producers)
    }

    pub(super) fn join(&mut self, role: Role, member: Member) -> Result<Joined> {
        let roles = self.roles.entry(member.connection.id()).or_default();
        let has_room = roles.len() < MAX_GROUPS_A_CONNECTION || roles.contains(&role);
        ensure!(has_room, Invalid, "a client joins at most {MAX_GROUPS_A_CONNECTION} groups");
        roles.insert(role.clone());
        self.version += u64::from(matches!(role, Role::Consumer(_)));

        let (rosters, group) = match &role {
            Role::Producer(group) => (&mut self.producers, group),
            Role::Consumer(group) => (&mut self.consumers, group),
        };
        let roster = rosters.entry(group.clone()).or_insert_with(|| {
            self.last_roster.0 += 1;
            Roster::new(self.last_roster)
        });
        let is_back = |known: &&Member| known.is_absent && known.is_same_client(&member);
        let absent = roster.members().iter().find(is_back).map(|known| known.connection.id());
        let joined = roster.put(group, member);
        if let Some(absent) = absent {
            self.leave(&role, absent);
        }
        Ok(joined)
    }

    /// Returns the member that has left, if the connection had that role.
    pub(super) fn leave(&mut self, role: &Role, connection: ConnectionId) -> Option<Member> {
        if let Some(roles) = self.roles.get_mut(&connection) {
            roles.remove(role);
            if roles.is_empty() {
                self.roles.remove(&connection);
            }
        }
        self.version += u64::from(matches!(role, Role::Consumer(_)));
        let (rosters, group) = match role {
            Role::Producer(group) => (&mut self.producers, group),
            Role::Consumer(group) => (&mut self.consumers, group),
        };
        let roster = rosters.get_mut(group)?;
        let left = roster.remove(group, connection)?;
        if roster.members().is_empty() {
            rosters.remove(group);
        }
        Some(left)
    }

    /// The consumer groups of a connection.
    pub(super) fn groups_of(&self, connection: ConnectionId) -> impl Iterator<Item = &String> {
        self.roles.get(&connection).into_iter().flatten().filter_map(|role| match role {
            Role::Consumer(group) => Some(group),
            Role::Producer(_) => None,
        })
    }

    /// Forgets which roles a connection has, and returns them. It has yet to leave each.
    pub(super) fn take_roles(&mut self, connection: ConnectionId) -> Vec<Role> {
        self.roles.remove(&connection).into_iter().flatten().collect()
    }

    /// The members that have been silent for too long at `uptime`, in an order that does not depend on hashing.
    pub(super) fn silent(&self, uptime: Duration, timeout: Duration) -> Vec<(Role, ConnectionId)> {
        let is_silent = |(_, member): &(&String, &Member)| {
            uptime.saturating_sub(member.heard_at) > if member.is_absent { timeout.min(ABSENCE) } else { timeout }
        };
        let mut silent = Vec::new();
        for (group, member) in members_of(&self.producers).filter(is_silent) {
            silent.push((Role::Producer(group.clone()), member.connection.id()));
        }
        for (group, member) in members_of(&self.consumers).filter(is_silent) {
            silent.push((Role::Consumer(group.clone()), member.connection.id()));
        }
        silent.sort_unstable();
        silent
    }
}

fn members_of(rosters: &HashMap<String, Roster>) -> impl Iterator<Item = (&String, &Member)> + Clone {
    rosters.iter().flat_map(|(group, roster)| roster.members().iter().map(move |member| (group, member)))
}
