//! When a cohort begins, when its claim ends, and when it needs no offsets of its own any more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{TopicId, name};
use ogive_node::members::MAX_COHORTS;
use ogive_node::{CohortKey, Consumer, Member};

use crate::consume::commits::log::{follow_cohorts, record_cohort_event};
use crate::engine::Step;
use crate::state::Topic;
use crate::state::cohorts::{Cohort, CohortEvent, CohortId, Filters};

/// Beyond this, cohorts without members lose their claim early.
const MAX_LIVE: usize = 2 * MAX_COHORTS;
/// A member that has left may still have commits on their way. For this long they cannot be taken for the group's.
const LINGER: Duration = Duration::from_secs(5);

/// Whether a claim has run out that nobody has made since `uptime`. A new leader counts anew.
pub(super) fn has_lapsed(step: &Step<'_>, uptime: Duration) -> bool {
    uptime.max(step.state.claims_since()).saturating_add(step.settings.member_timeout) <= step.uptime
}

/// Gives every member a cohort, and returns the new ones.
pub(super) fn form(step: &mut Step<'_>, group: &str, members: &[Member]) -> Vec<CohortId> {
    let retry_topic = name::retry_topic(group);
    let mut formed = Vec::new();
    for member in members {
        let (Some(key), Some(consumer)) = (member.cohort, &member.consumer) else { continue };
        let reads_retries = || member.subscription(&retry_topic).is_some_and(|own| own.selector().is_ok());
        let cohort = match step.state.cohorts.get(group).and_then(|cohorts| cohorts.find(key)) {
            Some(known) if known.reads(&retry_topic) || !reads_retries() => continue,
            Some(known) => known.with_filters(filters_of(consumer)),
            None => {
                let id = next_id(step, group);
                formed.push(id);
                Cohort::new(id, key, filters_of(consumer))
            }
        };
        record_cohort_event(step, group, CohortEvent::Formed(cohort));
    }
    formed
}

/// A wrong filter selects nothing: its pulls are refused.
fn filters_of(consumer: &Consumer) -> Filters {
    let valid = consumer.subscriptions.iter().filter_map(|(topic, own)| Some((topic.clone(), own.selector().ok()?)));
    Filters::new(valid.collect())
}

/// The position of the next record, unless a cohort that was not logged has taken that.
fn next_id(step: &Step<'_>, group: &str) -> CohortId {
    let position = step.batch.end();
    match step.state.cohorts.get(group).and_then(|cohorts| cohorts.all().last()) {
        Some(newest) => CohortId(position.max(newest.id.0 + 1)),
        None => CohortId(position),
    }
}

/// The cohorts that have no members, and no claim any more.
pub(super) fn lapsed(
    step: &mut Step<'_>,
    group: &str,
    members: &[Member],
    resigned: Option<CohortKey>,
) -> Vec<CohortId> {
    let has_members = |key| members.iter().any(|member| member.cohort == Some(key));
    step.state.cohorts.note_members(group, step.uptime, has_members);
    let Some(cohorts) = step.state.cohorts.get(group) else { return Vec::new() };

    let mut empty: Vec<_> = cohorts.live().filter_map(|cohort| Some((cohort.empty_since()?, cohort))).collect();
    empty.sort_unstable_by_key(|(since, cohort)| (*since, cohort.id));
    let too_many = cohorts.live().count().saturating_sub(MAX_LIVE);
    let mut lapsed = Vec::new();
    for (nth, (since, cohort)) in empty.into_iter().enumerate() {
        if nth < too_many || Some(cohort.key) == resigned || has_lapsed(step, since) {
            lapsed.push(cohort.id);
        }
    }
    lapsed
}

/// Lets the group's offsets stand for a cohort again, in each topic that it has to itself.
pub(super) fn merge(step: &mut Step<'_>, group: &str) {
    for topic in mergeable_topics(step, group) {
        follow_cohorts(step, group, topic.queues());
        record_cohort_event(step, group, CohortEvent::Merged { topic: topic.id });
        if let Some(group) = step.state.groups.get(group) {
            group.pulls().retain(|puller, _| puller.queue.topic != topic.id);
        }
        step.effects.wake_all(topic.queues());
    }
}

fn mergeable_topics(step: &Step<'_>, group: &str) -> Vec<Arc<Topic>> {
    let state = &*step.state;
    let Some(cohorts) = state.cohorts.get(group) else { return Vec::new() };
    if cohorts.dissolved_at().is_some_and(|at| step.uptime < at + LINGER) {
        return Vec::new();
    }
    let mut split = BTreeSet::<TopicId>::new();
    let mut resetting = BTreeSet::<TopicId>::new();
    for (queue, own) in cohorts.live().flat_map(Cohort::own_offsets) {
        split.insert(queue.topic);
        if own.is_reset {
            resetting.insert(queue.topic);
        }
    }

    let can_merge = |topic: &&Arc<Topic>| {
        if state.leases.has_filters(group, topic.id) {
            // Cohorts that have gone over to popping will never move these offsets again.
            return state.leases.is_told_to_pop(group, topic.id);
        }
        !cohorts.has_several_readers(topic.name()) && !resetting.contains(&topic.id)
    };
    split.into_iter().filter_map(|id| state.topics.by_id(id)).filter(can_merge).cloned().collect()
}
