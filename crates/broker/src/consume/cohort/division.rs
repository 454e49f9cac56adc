//! Sharing new messages among cohorts by their numbers of members, and forgetting the shares that concern none any
//! more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_model::{Offset, QueueId};
use ogive_node::Member;

use crate::consume::commits::log::record_cohort_event;
use crate::engine::Step;
use crate::state::State;
use crate::state::cohorts::{Cohort, CohortEvent, CohortId, Dissolution, Division, GroupCohorts};

/// A cohort's share of the members is rounded up to so many parts, so a rolling deploy of any size makes few divisions.
const PARTS: usize = 32;
/// Beyond this, the last weights hold until the slowest cohort has moved on.
const MAX_DIVISIONS: usize = 4 * PARTS;
/// Beyond this the oldest is forgotten, which can only repeat messages.
const MAX_DISSOLUTIONS: usize = 16;

/// Whether a group is orderly. Most such groups show that only by locking queues.
pub(super) fn keeps_order(state: &State, group: &str, uptime: Duration) -> bool {
    let division = state.cohorts.get(group).and_then(|cohorts| cohorts.divisions().last());
    division.is_some_and(|division| division.is_ordered)
        || state.groups.get(group).is_some_and(|group| group.settings.is_ordered)
        || state.locks.any_running(group, uptime)
}

/// Logs a new division, unless the last one fits the members.
pub(super) fn divide(step: &mut Step<'_>, group: &str, members: &[Member]) {
    let Some(cohorts) = step.state.cohorts.get(group).filter(|cohorts| cohorts.is_logged()) else { return };
    if cohorts.live().nth(1).is_none() || cohorts.divisions().len() >= MAX_DIVISIONS {
        return;
    }
    let is_ordered = keeps_order(step.state, group, step.uptime);
    let mut takers: Vec<&Cohort> = cohorts.live().filter(|cohort| cohort.empty_since().is_none()).collect();
    if is_ordered {
        takers = widest(&takers);
    }
    let Some(weights) = weights(&takers, members) else { return };
    if cohorts.divisions().last().is_some_and(|last| last.weights == weights && last.is_ordered == is_ordered) {
        return;
    }
    let division = Division { starts: ends_of_shared_queues(step, cohorts), weights, is_ordered };
    record_cohort_event(step, group, CohortEvent::Divided(division));
}

/// In order, cohorts that take turns in a queue wait for each other's commits. So one that can take all that another
/// selects does.
fn widest<'a>(cohorts: &[&'a Cohort]) -> Vec<&'a Cohort> {
    let is_wider =
        |one: &Cohort, other: &Cohort| one.filters.covers(&other.filters) && !other.filters.covers(&one.filters);
    cohorts.iter().copied().filter(|cohort| !cohorts.iter().any(|other| is_wider(other, cohort))).collect()
}

/// Nothing if none of the cohorts has a member.
fn weights(cohorts: &[&Cohort], members: &[Member]) -> Option<Vec<(CohortId, u8)>> {
    let size = |cohort: &Cohort| members.iter().filter(|member| member.cohort == Some(cohort.key)).count();
    let total: usize = cohorts.iter().map(|cohort| size(cohort)).sum();
    if total == 0 {
        return None;
    }
    Some(cohorts.iter().map(|cohort| (cohort.id, (size(cohort) * PARTS).div_ceil(total) as u8)).collect())
}

/// The ends of the queues that several cohorts read, but for those that are zero.
fn ends_of_shared_queues(step: &Step<'_>, cohorts: &GroupCohorts) -> BTreeMap<QueueId, Offset> {
    let names: BTreeSet<&String> = cohorts.all().iter().flat_map(|cohort| cohort.filters.topics()).collect();
    let is_shared = |name: &&String| cohorts.all().iter().filter(|cohort| cohort.reads(name)).nth(1).is_some();
    let topics = names.into_iter().filter(is_shared).filter_map(|name| step.state.topics.get(name));
    let ends = topics.flat_map(|topic| topic.queues()).map(|queue| (queue, step.batch.bounds(queue).end));
    ends.filter(|(_, end)| *end > Offset::ZERO).collect()
}

/// Forgets the oldest divisions and dissolutions, as far as the group has consumed all that they concern.
pub(super) fn prune(step: &mut Step<'_>, group: &str) {
    let state = &*step.state;
    let Some(cohorts) = state.cohorts.get(group) else { return };
    let has_reached = |queue: QueueId, offset: Offset| {
        let topic = state.topics.by_id(queue.topic);
        let is_read = topic.is_some_and(|topic| cohorts.readers(topic.name()).next().is_some());
        !is_read || state.offsets.get(group, queue) >= Some(offset) || step.batch.bounds(queue).start >= offset
    };
    let is_past = |dissolution: &&Dissolution| {
        let mut queues = dissolution.committed.iter();
        queues.all(|(queue, offsets)| offsets.iter().all(|(_, offset)| has_reached(*queue, *offset)))
    };
    let has_begun = |division: &&Division| division.starts.iter().all(|(queue, start)| has_reached(*queue, *start));

    let too_many = cohorts.dissolutions().len().saturating_sub(MAX_DISSOLUTIONS);
    let dissolutions = cohorts.dissolutions().iter().take_while(is_past).count().max(too_many);
    let divisions = if cohorts.all().len() - dissolutions == 1 {
        cohorts.divisions().len()
    } else {
        // A division is over once the next has begun.
        cohorts.divisions().iter().skip(1).take_while(has_begun).count()
    };
    if divisions + dissolutions > 0 {
        let pruned = CohortEvent::Pruned { divisions: divisions as u32, dissolutions: dissolutions as u32 };
        record_cohort_event(step, group, pruned);
    }
}
