//! Which offset a connection's commits move.
//!
//! A cohort gets an offset of its own in a queue that it shares, with another cohort or with members that pop. The
//! group's offset is then the lowest, so lag and retention need not know of cohorts.

use ogive_model::{Offset, QueueId};
use ogive_node::members::Roster;
use ogive_node::{CohortKey, Connection, Member};

use crate::engine::Engine;
use crate::state::cohorts::{Cohort, CohortId, CohortOffset};
use crate::state::{State, Topic};

/// One queue as one group reads it.
#[derive(Clone, Copy)]
pub(crate) struct GroupQueue<'a> {
    pub group: &'a str,
    pub topic: &'a Topic,
    pub queue: QueueId,
}

/// Which offset a connection's commits move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitTarget {
    Group,
    Cohort(CohortId),
    /// They move none, since they could take the group past messages of a cohort that is not the connection's own.
    Nothing,
}

/// What a connection is to a group in one queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ConsumerRole {
    /// The key of the subscriptions by which it reads.
    pub key: Option<CohortKey>,
    /// Its cohort, if that is known and reads the topic.
    pub cohort: Option<CohortId>,
    pub commits: CommitTarget,
    /// How often its cohort was sent back in the queue.
    pub rewinds: u32,
}

impl ConsumerRole {
    /// The role of a connection. It locks the members.
    pub fn of_connection(engine: &Engine, state: &State, at: GroupQueue<'_>, connection: &Connection) -> Self {
        let rosters = engine.members().read();
        let roster = rosters.group(at.group);
        Self::of_member(engine, state, at, roster, roster.and_then(|roster| roster.member(connection.id())))
    }

    /// The role of a `member` of the group's `roster`, or of a connection that is none.
    pub fn of_member(
        engine: &Engine,
        state: &State,
        GroupQueue { group, topic, queue }: GroupQueue<'_>,
        roster: Option<&Roster>,
        member: Option<&Member>,
    ) -> Self {
        let name = topic.name();
        let cohorts = state.cohorts.get(group);
        let is_split = cohorts.is_some_and(|cohorts| cohorts.is_split(name, queue));
        let is_mixed = is_split || roster.is_some_and(|roster| roster.has_cohorts_on(name));
        let Some(key) = member.filter(|member| member.reads(name)).and_then(|member| member.cohort) else {
            let commits = if is_mixed { CommitTarget::Nothing } else { CommitTarget::Group };
            return Self { key: None, cohort: None, commits, rewinds: 0 };
        };

        let oldest = cohorts.and_then(|cohorts| cohorts.readers(name).next());
        let own = cohorts.and_then(|cohorts| cohorts.find(key)).filter(|own| own.reads(name));
        let is_popped_apart = state.leases.is_popped_apart(group, topic.id);
        let is_alone = !is_mixed && !is_popped_apart && oldest.is_none_or(|oldest| oldest.key == key);
        let commits = match own {
            _ if is_alone => CommitTarget::Group,
            // Until the other cohort is in the log, nothing there keeps the group's offset back for it.
            Some(own) if engine.leads() && (is_split || is_popped_apart) => CommitTarget::Cohort(own.id),
            _ => CommitTarget::Nothing,
        };
        Self {
            key: Some(key),
            cohort: own.map(|own| own.id),
            commits,
            rewinds: own.map_or(0, |own| own.rewinds(queue)),
        }
    }

    /// Its cohort, while that has offsets apart from the group's.
    pub fn separate_cohort(self) -> Option<CohortId> {
        if self.commits == CommitTarget::Group { None } else { self.cohort }
    }

    /// Where its consumer has been told to go, and has not arrived yet.
    pub fn reset_target(self, state: &State, group: &str, queue: QueueId) -> Option<Offset> {
        match self.commits {
            CommitTarget::Group => state.offsets.reset_target(group, queue),
            CommitTarget::Cohort(id) => {
                let logged = logged_offset(state, group, state.cohorts.cohort(group, id)?, queue)?;
                logged.is_reset.then_some(logged.offset)
            }
            CommitTarget::Nothing => None,
        }
    }

    /// Whether its cohort may still be going back in a queue for the messages of one that has ended. A connection that
    /// has not pulled the queue yet may bring an offset from before that.
    pub fn is_going_back(self, state: &State, group: &str, queue: QueueId) -> bool {
        self.cohort.is_some() && state.cohorts.get(group).is_some_and(|cohorts| cohorts.is_going_back(queue))
    }
}

/// A cohort's own offset, or else its group's. Commits that are only noted do not count.
pub(crate) fn logged_offset(state: &State, group: &str, cohort: &Cohort, queue: QueueId) -> Option<CohortOffset> {
    if let Some(own) = cohort.own_offset(queue) {
        return Some(own);
    }
    let offset = state.offsets.get(group, queue)?;
    Some(CohortOffset { offset, is_reset: state.offsets.reset_target(group, queue).is_some() })
}
