//! How the sequencer logs the offsets of groups and of their cohorts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ogive_model::{Offset, QueueId};

use super::CohortCommits;
use super::role::logged_offset;
use crate::definitions::groups::ensure_group;
use crate::engine::{Engine, Step};
use crate::state::cohorts::{CohortEvent, CohortId, CohortOffset, GroupCohorts};
use crate::state::{Change, State, Topic};

/// It keeps one job's records well within a frame.
const REPAIRS_A_JOB: usize = 1000;

/// Logs those of a group's commits that still hold and that change something.
pub(super) fn log_group_commits(step: &mut Step<'_>, group: String, offsets: BTreeMap<QueueId, Offset>) {
    let offsets: Vec<_> = offsets.into_iter().filter(|(queue, offset)| counts(step, &group, *queue, *offset)).collect();
    if !offsets.is_empty() && ensure_group(step, &group).is_ok() {
        step.change(Change::Offsets { group, offsets });
    }
}

fn counts(step: &Step<'_>, group: &str, queue: QueueId, offset: Offset) -> bool {
    let state = &*step.state;
    let Some(topic) = state.topics.by_id(queue.topic) else { return false };
    let logged = state.offsets.get(group, queue);
    // In a queue that is split the offset follows from those of the cohorts, once the group has a start.
    let follows_cohorts = logged.is_some() && state.cohorts.is_split(group, topic.name(), queue);
    !follows_cohorts
        && offset <= step.batch.bounds(queue).end
        && state.offsets.reset_target(group, queue).is_none()
        && logged != Some(offset)
}

/// Logs those commits of a group's cohorts that still hold and that change something.
pub(super) fn log_cohort_commits(step: &mut Step<'_>, group: &str, noted: CohortCommits) {
    let state = &*step.state;
    let mut changed = BTreeMap::<CohortId, Vec<_>>::new();
    for ((id, queue), offset) in noted {
        // The cohort may have ended since.
        let Some(cohort) = state.cohorts.cohort(group, id) else { continue };
        let commit = CohortOffset { offset, is_reset: false };
        let is_reset = logged_offset(state, group, cohort, queue).is_some_and(|logged| logged.is_reset);
        let has_topic = state.topics.by_id(queue.topic).is_some();
        if has_topic && !is_reset && cohort.own_offset(queue) != Some(commit) {
            changed.entry(id).or_default().push((queue, commit));
        }
    }
    let queues: BTreeSet<QueueId> = changed.values().flatten().map(|(queue, _)| *queue).collect();
    for (cohort, offsets) in changed {
        record_cohort_event(step, group, CohortEvent::Committed { cohort, offsets });
    }
    follow_cohorts(step, group, queues);
}

/// Applies an event to a group's cohorts, and logs it if the log's format allows that.
pub(crate) fn record_cohort_event(step: &mut Step<'_>, group: &str, event: CohortEvent) {
    if step.has_format_2() {
        log_unlogged_cohorts(step, group);
        step.change(Change::Cohort { group: group.into(), event });
    } else {
        step.state.cohorts.apply_unlogged(group, event);
    }
}

/// Logs the cohorts that were kept in memory until the log's format was raised.
pub(crate) fn log_unlogged_cohorts(step: &mut Step<'_>, group: &str) {
    let Some(cohorts) = step.state.cohorts.get(group).filter(|cohorts| !cohorts.is_logged()) else { return };
    let events: Vec<_> = cohorts.events().collect();
    for event in events {
        step.change(Change::Cohort { group: group.into(), event });
    }
}

/// Sets the group's offsets to the lowest of its cohorts and of its members that pop. A reset of the group lasts until
/// every cohort has followed it.
pub(crate) fn follow_cohorts(step: &mut Step<'_>, group: &str, queues: impl IntoIterator<Item = QueueId>) {
    let state = &*step.state;
    let Some(cohorts) = state.cohorts.get(group) else { return };
    let mut offsets = Vec::new();
    let mut followed = Vec::new();
    for queue in queues.into_iter().filter(|queue| cohorts.lowest_offset(*queue).is_some()) {
        let Some(topic) = state.topics.by_id(queue.topic) else { continue };
        if state.offsets.reset_target(group, queue).is_some() {
            if !cohorts.readers(topic.name()).all(|cohort| cohort.own_offset(queue).is_some()) {
                continue;
            }
            followed.push(queue);
        }
        if let Some(lowest) = lowest_offset(state, group, cohorts, topic, queue)
            && Some(lowest) != state.offsets.get(group, queue)
        {
            offsets.push((queue, lowest));
        }
    }

    for queue in followed {
        step.change(Change::ResetFollowed { group: group.into(), queue });
    }
    if !offsets.is_empty() {
        step.change(Change::Offsets { group: group.into(), offsets });
    }
}

fn lowest_offset(state: &State, group: &str, cohorts: &GroupCohorts, topic: &Topic, queue: QueueId) -> Option<Offset> {
    let mut popped = None;
    if state.leases.has_filters(group, topic.id) {
        let settled = state.leases.queue(group, queue).map(|leases| leases.settled_until());
        popped = settled.max(state.offsets.get(group, queue));
    }
    let readers = cohorts.readers(topic.name());
    let pulled = readers.filter_map(|cohort| Some(logged_offset(state, group, cohort, queue)?.offset));
    pulled.chain(popped).min()
}

/// Earlier releases stored offsets beyond their queues. What such a group has consumed is unknown, so it goes back to
/// the queue's start.
pub(crate) fn repair_offsets(engine: &Arc<Engine>) {
    let mut beyond = Vec::new();
    for (group, offsets) in engine.state().offsets.iter() {
        for (&queue, &offset) in offsets {
            if offset > engine.store().bounds(queue).end {
                beyond.push((group.clone(), queue));
            }
        }
    }
    for queues in beyond.chunks(REPAIRS_A_JOB).map(<[_]>::to_vec) {
        drop(engine.write(queues.len() * 256, move |step| {
            for (group, queue) in queues {
                repair_offset(step, group, queue);
            }
            Ok(())
        }));
    }
}

fn repair_offset(step: &mut Step<'_>, group: String, queue: QueueId) {
    // This end counts what is not committed yet, which a new leader may have much of.
    let bounds = step.batch.bounds(queue);
    let Some(offset) = step.state.offsets.get(&group, queue).filter(|offset| *offset > bounds.end) else { return };
    tracing::warn!(
        group,
        topic = step.state.topics.by_id(queue.topic).map(|topic| topic.name()),
        queue = queue.queue,
        %offset,
        start = %bounds.start,
        end = %bounds.end,
        "an offset lies beyond the queue's end, so the group goes back to its start"
    );
    step.change(Change::Reset { group, offsets: vec![(queue, bounds.start)] });
}
