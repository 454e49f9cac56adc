//! Commits on their way into the log.
//!
//! Clients repeat all their offsets every few seconds, so commits are only *noted* at first. Those that changed
//! something are logged once a second, or at once for a caller that waits. Whoever reads an offset must look here and
//! in the state.

pub(crate) mod handover;
pub(crate) mod log;
pub(crate) mod role;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ogive_model::{Offset, QueueId, Result, TopicId};
use parking_lot::Mutex;

use self::role::{CommitTarget, ConsumerRole, logged_offset};
use crate::engine::{Engine, Pending, ReplicationMode, Step};
use crate::state::State;
use crate::state::cohorts::{Cohort, CohortId};

/// Offsets of groups. A follower's report and a slave's file hold them in this form.
type GroupCommits = BTreeMap<String, BTreeMap<QueueId, Offset>>;
/// Offsets of the cohorts of one group.
type CohortCommits = BTreeMap<(CohortId, QueueId), Offset>;

/// The noted commits. They are taken out only while the state is locked for writing, so that a reader who holds the
/// state always finds a commit in one or the other.
pub(crate) struct Commits {
    engine: Arc<Engine>,
    of_groups: Mutex<GroupCommits>,
    of_cohorts: Mutex<BTreeMap<String, CohortCommits>>,
}

impl Commits {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, of_groups: Mutex::default(), of_cohorts: Mutex::default() }
    }

    /// Notes a connection's commit, for whatever that moves.
    pub fn note(&self, state: &State, group: &str, role: ConsumerRole, queue: QueueId, offset: Offset) {
        match role.commits {
            CommitTarget::Group => self.note_for_group(state, group, queue, offset),
            CommitTarget::Cohort(id) if role.reset_target(state, group, queue).is_none() => {
                self.of_cohorts.lock().entry(group.into()).or_default().insert((id, queue), offset);
            }
            CommitTarget::Cohort(_) | CommitTarget::Nothing => {}
        }
    }

    /// Notes a group's offset, unless a reset waits for its consumer.
    pub fn note_for_group(&self, state: &State, group: &str, queue: QueueId, offset: Offset) {
        if state.offsets.reset_target(group, queue).is_some() {
            return;
        }
        let mut noted = self.of_groups.lock();
        if let Some(offsets) = noted.get_mut(group) {
            offsets.insert(queue, offset);
        } else if state.offsets.get(group, queue) != Some(offset) {
            noted.entry(group.into()).or_default().insert(queue, offset);
        }
    }

    /// Notes a group's offset only if it has none yet.
    pub fn note_start(&self, state: &State, group: &str, queue: QueueId, offset: Offset) {
        if self.group_offset(state, group, queue).is_none() {
            self.note_for_group(state, group, queue, offset);
        }
    }

    /// A group's newest offset.
    pub fn group_offset(&self, state: &State, group: &str, queue: QueueId) -> Option<Offset> {
        let noted = || self.of_groups.lock().get(group)?.get(&queue).copied();
        state.offsets.reset_target(group, queue).or_else(noted).or_else(|| state.offsets.get(group, queue))
    }

    /// A cohort's newest offset, or else its group's.
    pub fn cohort_offset(&self, state: &State, group: &str, cohort: &Cohort, queue: QueueId) -> Option<Offset> {
        if let Some(logged) = logged_offset(state, group, cohort, queue)
            && logged.is_reset
        {
            return Some(logged.offset);
        }
        let noted = self.of_cohorts.lock().get(group).and_then(|noted| noted.get(&(cohort.id, queue)).copied());
        let own = noted.or_else(|| Some(cohort.own_offset(queue)?.offset));
        own.or_else(|| self.group_offset(state, group, queue))
    }

    /// The offset from which a connection would go on.
    pub fn offset_for(&self, state: &State, group: &str, role: ConsumerRole, queue: QueueId) -> Option<Offset> {
        match role.separate_cohort().and_then(|id| state.cohorts.cohort(group, id)) {
            Some(cohort) => self.cohort_offset(state, group, cohort, queue),
            None => self.group_offset(state, group, queue),
        }
    }

    /// Whether a group has an offset in any queue of a topic.
    pub fn reads_topic(&self, state: &State, group: &str, topic: TopicId) -> bool {
        if state.offsets.reads_topic(group, topic) {
            return true;
        }
        self.of_groups.lock().get(group).is_some_and(|noted| noted.keys().any(|queue| queue.topic == topic))
    }

    /// The topics in which a group has an offset.
    pub fn topics_of(&self, state: &State, group: &str) -> BTreeSet<TopicId> {
        let mut topics: BTreeSet<_> = state.offsets.topics_of(group).collect();
        if let Some(noted) = self.of_groups.lock().get(group) {
            topics.extend(noted.keys().map(|queue| queue.topic));
        }
        topics
    }

    /// Whether any offset of a group waits to be logged. Those of cohorts are logged by their group's review.
    pub fn has_noted(&self) -> bool {
        !self.of_groups.lock().is_empty()
    }

    /// Logs all that was noted.
    pub fn log_all(self: &Arc<Self>) -> Pending<()> {
        let commits = self.clone();
        self.engine.write(0, move |step| {
            commits.log_group_offsets(step);
            let of_cohorts = std::mem::take(&mut *commits.of_cohorts.lock());
            for (group, noted) in of_cohorts {
                log::log_cohort_commits(step, &group, noted);
            }
            Ok(())
        })
    }

    /// Completes once all that was read so far is committed, and this node is known to have led since. Only an elected
    /// leader can be in doubt of that, and any write that a majority commits removes it.
    pub async fn confirm_leadership(self: &Arc<Self>) -> Result<()> {
        if self.engine.mode() == ReplicationMode::Elected { self.log_all().await } else { Ok(()) }
    }

    /// Logs the noted offsets of all groups, but not those of their cohorts.
    pub fn log_group_offsets(&self, step: &mut Step<'_>) {
        let of_groups = std::mem::take(&mut *self.of_groups.lock());
        for (group, offsets) in of_groups {
            log::log_group_commits(step, group, offsets);
        }
    }

    /// Logs what was noted for one group, so that it counts under the cohorts and resets as they were.
    pub fn log_group(&self, step: &mut Step<'_>, group: &str) {
        let of_group = self.of_groups.lock().remove_entry(group);
        if let Some((group, offsets)) = of_group {
            log::log_group_commits(step, group, offsets);
        }
        let of_cohorts = self.of_cohorts.lock().remove(group);
        if let Some(noted) = of_cohorts {
            log::log_cohort_commits(step, group, noted);
        }
    }
}
