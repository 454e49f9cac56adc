//! An operator moves a group's offsets.
//!
//! The target is logged, and commits for its queue are ignored, until a pull arrives from the target. Other pulls are
//! told to move. So the reset holds with consumers online or not, and through a crash of either side.

use std::sync::Arc;

use ogive_model::{Offset, QueueId, Result, ensure};
use ogive_node::Connection;
use ogive_store::Store;

use super::Offsets;
use crate::consume::commits::Commits;
use crate::consume::commits::log::{follow_cohorts, record_cohort_event};
use crate::consume::commits::role::{CommitTarget, ConsumerRole};
use crate::engine::search::{Boundary, offset_by_time};
use crate::engine::{Engine, Pending, Step};
use crate::state::Change;
use crate::state::cohorts::{CohortEvent, CohortOffset};

/// Where to move to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// The first message stored at or after this time.
    Time(i64),
    /// This offset.
    Offset(Offset),
    /// Past every message.
    End,
}

/// An operator's request to move a group.
#[derive(Debug, Clone, Copy)]
pub struct Reset<'a> {
    /// The group.
    pub group: &'a str,
    /// The topic.
    pub topic: &'a str,
    /// One queue, or all.
    pub queue: Option<u32>,
    /// Where to move to.
    pub target: Target,
    /// Unless it is set, a queue in which the group is not that far is left alone, so no message is skipped.
    pub force: bool,
}

impl Offsets {
    /// Moves a group, and returns each queue's new offset.
    pub async fn reset(&self, connection: &Connection, reset: Reset<'_>) -> Result<Vec<(u32, Offset)>> {
        let Reset { target, force, .. } = reset;
        let topic = self.engine.state().topics.existing(reset.topic)?.clone();
        let queues: Vec<QueueId> = match reset.queue {
            Some(queue) => vec![topic.existing_queue(queue)?],
            None => topic.queues().collect(),
        };
        let resolve_all = move |engine: &Arc<Engine>| {
            queues.into_iter().map(|queue| Ok((queue, resolve(engine.store(), queue, target)?))).collect()
        };
        let offsets: Vec<(QueueId, Offset)> = self.engine.on_disk(connection, resolve_all).await?;

        let commits = self.commits.clone();
        let group = reset.group.to_owned();
        let logged = self.engine.write(offsets.len() * 20, move |step| {
            step.state.topics.check_not_deleted(&topic)?;
            step.state.groups.existing(&group)?.pulls().retain(|puller, _| puller.queue.topic != topic.id);
            commits.log_group(step, &group);
            let mut outcome = Vec::with_capacity(offsets.len());
            let mut moves = Vec::with_capacity(offsets.len());
            for (queue, offset) in offsets {
                match commits.group_offset(step.state, &group, queue) {
                    // Even a move to where the group stands would end its leases, and repeat what it has acknowledged.
                    Some(committed) if !force && committed < offset => outcome.push((queue.queue, committed)),
                    _ => {
                        outcome.push((queue.queue, offset));
                        moves.push((queue, offset));
                        step.effects.wake(topic.wake_key(queue.queue));
                    }
                }
            }
            if !moves.is_empty() {
                step.change(Change::Reset { group, offsets: moves });
            }
            Ok(outcome)
        });
        logged.await
    }
}

/// Blocks.
fn resolve(store: &Store, queue: QueueId, target: Target) -> Result<Offset> {
    let bounds = store.bounds(queue);
    match target {
        Target::End => Ok(bounds.end),
        Target::Time(time_ms) => Ok(offset_by_time(store, queue, time_ms, Boundary::Lower)?),
        Target::Offset(offset) => {
            let is_held = (bounds.start..=bounds.end).contains(&offset);
            ensure!(is_held, Invalid, "offset {offset} is outside {} to {}", bounds.start, bounds.end);
            Ok(offset)
        }
    }
}

/// Ends a reset whose consumer has arrived at `target`.
pub(crate) fn end_reset(
    engine: &Arc<Engine>,
    commits: Arc<Commits>,
    group: String,
    role: ConsumerRole,
    queue: QueueId,
    target: Offset,
) -> Pending<()> {
    engine.write(0, move |step| {
        // This drops the commits that the reset has overtaken.
        commits.log_group(step, &group);
        if role.reset_target(step.state, &group, queue) != Some(target) {
            return Ok(());
        }
        match role.commits {
            CommitTarget::Cohort(cohort) => {
                let offsets = vec![(queue, CohortOffset { offset: target, is_reset: false })];
                record_cohort_event(step, &group, CohortEvent::Committed { cohort, offsets });
                follow_cohorts(step, &group, [queue]);
            }
            CommitTarget::Group if !is_split(step, &group, queue) => {
                step.change(Change::ResetFollowed { group, queue })
            }
            CommitTarget::Group | CommitTarget::Nothing => {}
        }
        Ok(())
    })
}

/// Another cohort may have come since the pull was looked at, and must follow the reset too.
fn is_split(step: &Step<'_>, group: &str, queue: QueueId) -> bool {
    step.state.topics.by_id(queue.topic).is_some_and(|topic| step.state.cohorts.is_split(group, topic.name(), queue))
}
