//! What each connection last pulled, by which an offset is known to be stale.
//!
//! An offset no longer holds if it was reached in a deleted topic of the same name, under another subscription, or
//! before its cohort was sent back.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ogive_model::{Offset, TopicId};
use ogive_node::collections::HashMap;
use ogive_node::{Connection, ConnectionId, WeakConnection};
use parking_lot::{Mutex, RwLock};

use crate::consume::commits::role::{ConsumerRole, GroupQueue};

/// A connection's further queues are not tracked. So many take 9 MiB.
const MAX_TRACKED_QUEUES: usize = 100_000;

/// What an offset in a queue holds under.
#[derive(Clone, Copy)]
struct Epoch {
    topic: TopicId,
    /// Half the key of the cohort by whose filter it was read, if that is known.
    subscription: Option<u64>,
    rewinds: u32,
}

/// What has changed since a connection last pulled a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Changed {
    Nothing,
    /// It has not pulled the queue before.
    Connection,
    /// It reads by other subscriptions, or its cohort was sent back.
    Cohort,
    /// The topic was deleted and made again.
    Topic,
}

impl Epoch {
    fn since(self, before: Self) -> Changed {
        let has_resubscribed = matches!((self.subscription, before.subscription), (Some(new), Some(old)) if new != old);
        if self.topic != before.topic {
            Changed::Topic
        } else if self.rewinds != before.rewinds || has_resubscribed {
            Changed::Cohort
        } else {
            Changed::Nothing
        }
    }
}

/// A queue as one connection reads it for one group.
#[derive(Clone, Copy)]
pub(crate) struct PulledQueue {
    /// A hash of the group, the topic's name and the queue.
    key: u64,
    epoch: Epoch,
}

impl PulledQueue {
    pub fn new(at: GroupQueue<'_>, role: ConsumerRole) -> Self {
        let key = FixedState::default().hash_one((at.group, at.topic.name(), at.queue.queue));
        let subscription = role.key.map(|key| key.0 as u64);
        Self { key, epoch: Epoch { topic: at.topic.id, subscription, rewinds: role.rewinds } }
    }
}

#[derive(Clone, Copy)]
struct LastPull {
    epoch: Epoch,
    is_trusted: bool,
    /// The commit with which it last came from a reset's target, and was told to move there.
    overruled_commit: Option<Offset>,
    /// A commit that lies ahead of its pulls. The C++ client keeps its old one when it is sent back.
    outdated_commit: Option<Offset>,
}

/// One connection's last pull of each queue.
struct ConnectionPulls {
    connection: WeakConnection,
    pulls: Mutex<HashMap<u64, LastPull>>,
}

impl ConnectionPulls {
    fn note(&self, PulledQueue { key, epoch }: PulledQueue, offset: Offset, commit: Option<Offset>) -> Changed {
        let mut pulls = self.pulls.lock();
        if pulls.len() >= MAX_TRACKED_QUEUES && !pulls.contains_key(&key) {
            return Changed::Nothing;
        }
        let ahead = |commit: Option<Offset>| commit.filter(|commit| *commit > offset);
        match pulls.entry(key) {
            Entry::Vacant(entry) => {
                let outdated_commit = ahead(commit);
                entry.insert(LastPull { epoch, is_trusted: true, overruled_commit: None, outdated_commit });
                Changed::Connection
            }
            Entry::Occupied(entry) => {
                let last = entry.into_mut();
                let changed = epoch.since(last.epoch);
                last.epoch = epoch;
                last.is_trusted = true;
                last.outdated_commit = ahead(last.outdated_commit).or(ahead(commit));
                changed
            }
        }
    }
}

/// The last pulls of all connections. Those of one that has closed stay until its last request has ended, since a
/// commit may still be on its way.
#[derive(Default)]
pub(crate) struct PulledQueues(RwLock<HashMap<ConnectionId, ConnectionPulls>>);

impl PulledQueues {
    pub fn note_pull(
        &self,
        connection: &Connection,
        queue: PulledQueue,
        offset: Offset,
        commit: Option<Offset>,
    ) -> Changed {
        if let Some(known) = self.0.read().get(&connection.id()) {
            return known.note(queue, offset, commit);
        }
        let new = || ConnectionPulls { connection: connection.downgrade(), pulls: Mutex::default() };
        self.0.write().entry(connection.id()).or_insert_with(new).note(queue, offset, commit)
    }

    /// Notes that a reset overrules a pull's commit. False if this connection has been told so already, and keeps it.
    pub fn overrule(&self, connection: &Connection, queue: PulledQueue, commit: Offset) -> bool {
        let before = self.with_last_pull(connection, queue, |last| last.overruled_commit.replace(commit));
        before.is_some_and(|before| before != Some(commit))
    }

    /// Until the connection pulls again, its commits move nothing forward: it was sent back, or may have read by a
    /// filter that is not its own.
    pub fn distrust(&self, connection: &Connection, queue: PulledQueue) {
        self.with_last_pull(connection, queue, |last| last.is_trusted = false);
    }

    /// Whether a commit is stale. That is unknown if the connection has not pulled the queue.
    pub(super) fn is_stale(&self, connection: &Connection, queue: PulledQueue, commit: Offset) -> Option<bool> {
        self.with_last_pull(connection, queue, |last| {
            let is_outdated = last.outdated_commit.is_some_and(|outdated| commit >= outdated);
            !last.is_trusted || is_outdated || queue.epoch.since(last.epoch) != Changed::Nothing
        })
    }

    /// Frees what is noted of connections that no longer exist.
    pub fn forget_gone_connections(&self) {
        // Pulls go on while the connections are looked through, and while their tables are freed.
        let has_gone = self.0.read().values().any(|pulls| pulls.connection.is_gone());
        if has_gone {
            let gone: Vec<_> = self.0.write().extract_if(|_, pulls| pulls.connection.is_gone()).collect();
            drop(gone);
        }
    }

    fn with_last_pull<T>(
        &self,
        connection: &Connection,
        queue: PulledQueue,
        use_it: impl FnOnce(&mut LastPull) -> T,
    ) -> Option<T> {
        let connections = self.0.read();
        let mut pulls = connections.get(&connection.id())?.pulls.lock();
        Some(use_it(pulls.get_mut(&queue.key)?))
    }
}
