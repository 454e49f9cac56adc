//! How far each group has consumed each queue.

pub(crate) mod pulled_queues;
pub(crate) mod purge;
pub(crate) mod reset;
pub(crate) mod stale;
mod start;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ogive_model::{Error, ErrorKind, Offset, Result};
use ogive_node::Connection;

use self::pulled_queues::PulledQueues;
use self::start::FreeStarts;
use crate::consume::commits::Commits;
use crate::consume::commits::handover::OffsetHandover;
use crate::consume::commits::role::{CommitTarget, ConsumerRole, GroupQueue};
use crate::definitions::groups::use_group;
use crate::engine::{Engine, ReplicationMode};
use crate::state::State;
use crate::state::cohorts::Cohort;
use crate::state::groups::Puller;

/// One queue as one group sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueProgress {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
    /// The offsets that it holds.
    pub bounds: Range<Offset>,
    /// The group's offset, if it has one.
    pub committed: Option<Offset>,
    /// How far the group has pulled since the shard was opened.
    pub pulled: Option<Offset>,
}

/// The offsets of a shard's groups.
pub struct Offsets {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    handover: Arc<OffsetHandover>,
    pulled: Arc<PulledQueues>,
    free_starts: FreeStarts,
}

impl Offsets {
    pub(crate) fn new(
        engine: Arc<Engine>,
        commits: Arc<Commits>,
        handover: Arc<OffsetHandover>,
        pulled: Arc<PulledQueues>,
    ) -> Self {
        Self { engine, commits, handover, pulled, free_starts: FreeStarts::default() }
    }

    /// Notes a group's offset, which may go backwards. It is durable after [`Offsets::persist`], or within a second.
    /// While a reset waits for the consumer, the reset wins. An offset outside the queue is refused.
    pub fn commit(&self, connection: &Connection, group: &str, topic: &str, queue: u32, offset: Offset) -> Result<()> {
        use_group(&self.engine, group)?;
        if let Some(refusal) = self.engine.members().read().group(group).and_then(|own| own.refusal(connection.id())) {
            return Err(refusal.clone());
        }
        let state = self.engine.state();
        let topic = state.topics.existing(topic)?;
        let at = GroupQueue { group, topic, queue: topic.existing_queue(queue)? };
        let role = ConsumerRole::of_connection(&self.engine, &state, at, connection);
        self.check_commit(&state, connection, at, role, offset)?;
        if role.commits == CommitTarget::Nothing {
            return Err(self.why_nothing_moves(connection, group));
        }
        self.commits.note(&state, group, role, at.queue, offset);
        Ok(())
    }

    fn why_nothing_moves(&self, connection: &Connection, group: &str) -> Error {
        let mixed = format!("the members of group {group} subscribe in different ways");
        if self.engine.members().read().member(group, connection.id()).is_some() {
            ErrorKind::Unavailable.because(format!("{mixed}, so only the master that knows this one takes its commits"))
        } else {
            ErrorKind::NoSubscription.because(format!("{mixed}, so only a member can commit. A reset moves them all"))
        }
    }

    /// Completes once the offsets that were committed so far survive a crash. A slave keeps them in a file.
    pub async fn persist(&self, connection: &Connection) -> Result<()> {
        if self.engine.mode() == ReplicationMode::Slave {
            let handover = self.handover.clone();
            return self.engine.on_disk(connection, move |_| handover.update_file()).await;
        }
        self.commits.log_all().await
    }

    /// A group's offset, if it has one.
    pub fn committed(&self, group: &str, topic: &str, queue: u32) -> Option<Offset> {
        let state = self.engine.state();
        self.commits.group_offset(&state, group, state.topics.get(topic)?.queue(queue))
    }

    /// The same for a connection. A member whose cohort has an offset of its own gets that.
    pub fn committed_for(&self, connection: &Connection, group: &str, topic: &str, queue: u32) -> Option<Offset> {
        let state = self.engine.state();
        let topic = state.topics.get(topic)?;
        let queue = topic.queue(queue);
        let role = ConsumerRole::of_connection(&self.engine, &state, GroupQueue { group, topic, queue }, connection);
        self.commits.offset_for(&state, group, role, queue)
    }

    /// Every queue of `topic`, or else of each topic in which the group has an offset.
    pub fn progress(&self, group: &str, topic: Option<&str>) -> Vec<QueueProgress> {
        let state = self.engine.state();
        let topics: Vec<_> = match topic {
            Some(name) => state.topics.get(name).into_iter().collect(),
            None => self.commits.topics_of(&state, group).into_iter().filter_map(|id| state.topics.by_id(id)).collect(),
        };
        let mut progress = Vec::new();
        for topic in topics {
            for queue in topic.readable_queues() {
                let popped = state.leases.queue(group, queue).map(|leases| leases.delivered_until());
                progress.push(QueueProgress {
                    topic: topic.name().into(),
                    queue: queue.queue,
                    bounds: self.engine.store().bounds(queue),
                    committed: self.commits.group_offset(&state, group, queue),
                    pulled: popped.or_else(|| sent_until(&state, GroupQueue { group, topic, queue })),
                });
            }
        }
        progress
    }

    /// The groups that have an offset in a topic, or subscribe to it.
    pub fn groups_reading(&self, topic: &str) -> BTreeSet<String> {
        let state = self.engine.state();
        let Some(id) = state.topics.get(topic).map(|topic| topic.id) else { return BTreeSet::new() };
        let rosters = self.engine.members().read();
        let subscribers = rosters.groups().filter(|(_, roster)| roster.reads(topic)).map(|(group, _)| group);
        state.offsets.readers_of(id).chain(subscribers).cloned().collect()
    }

    /// A member has left a group. If it was the last, the next members are not bound by what these were told.
    pub(crate) fn member_left(&self, group: &str) {
        self.free_starts.forget_unless_of(group, self.engine.members().read().group(group));
    }
}

/// How far a group has been sent a queue since the shard was opened. Where it is split, that is as far as every cohort.
pub(crate) fn sent_until(state: &State, GroupQueue { group, topic, queue }: GroupQueue<'_>) -> Option<Offset> {
    let pulls = state.groups.get(group)?.pulls();
    let sent = |cohort| pulls.get(&Puller { cohort, queue }).map(|progress| progress.sent);
    let Some(cohorts) = state.cohorts.get(group).filter(|cohorts| cohorts.is_split(topic.name(), queue)) else {
        return sent(None);
    };
    let reached = |cohort: &Cohort| sent(Some(cohort.id)).max(cohort.own_offset(queue).map(|own| own.offset));
    cohorts.readers(topic.name()).map(reached).min()?
}
