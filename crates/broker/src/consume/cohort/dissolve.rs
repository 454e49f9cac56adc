//! The end of a cohort. The others are sent back for what it had not committed.

use std::collections::BTreeMap;

use ogive_filter::Selector;
use ogive_model::{Offset, QueueId, name};

use crate::consume::commits::log::{follow_cohorts, record_cohort_event};
use crate::consume::commits::role::logged_offset;
use crate::engine::Step;
use crate::state::cohorts::{Cohort, CohortEvent, CohortId, CohortOffset, Dissolution, GroupCohorts};
use crate::state::{Change, Topic};

/// What the end of a cohort changes.
#[derive(Default)]
struct Consequences {
    /// See [`Dissolution::committed`].
    committed: BTreeMap<QueueId, Vec<(CohortId, Offset)>>,
    /// The offsets that each of the other cohorts gets.
    heirs: BTreeMap<CohortId, Vec<(QueueId, CohortOffset)>>,
    /// Where the whole group is sent back, in queues that no other cohort reads.
    resets: Vec<(QueueId, Offset)>,
    /// What the pulls wait on that are sent back.
    wake_keys: Vec<QueueId>,
}

/// A cohort that is about to end.
struct Ending<'a> {
    step: &'a Step<'a>,
    group: &'a str,
    cohorts: &'a GroupCohorts,
    ended: &'a Cohort,
    /// The cohorts that this review has formed. They have passed nothing.
    formed: &'a [CohortId],
}

pub(super) fn dissolve(step: &mut Step<'_>, group: &str, id: CohortId, formed: &[CohortId]) {
    let Some(Consequences { committed, heirs, resets, wake_keys }) = consequences(step, group, id, formed) else {
        return;
    };
    if !heirs.is_empty() {
        tracing::info!(group, "a cohort has ended, and what it had not committed goes to the others");
    }
    let queues: Vec<QueueId> = committed.keys().copied().collect();
    record_cohort_event(step, group, CohortEvent::Dissolved(Dissolution { cohort: id, committed }));
    for (cohort, offsets) in heirs {
        record_cohort_event(step, group, CohortEvent::Committed { cohort, offsets });
    }
    follow_cohorts(step, group, queues);
    if !resets.is_empty() {
        step.change(Change::Reset { group: group.into(), offsets: resets });
    }

    step.effects.wake_all(wake_keys);
    step.state.cohorts.note_dissolution(group, step.uptime);
    if let Some(group) = step.state.groups.get(group) {
        group.pulls().retain(|puller, _| puller.cohort != Some(id));
    }
}

fn consequences(step: &Step<'_>, group: &str, id: CohortId, formed: &[CohortId]) -> Option<Consequences> {
    let cohorts = step.state.cohorts.get(group)?;
    let ended = cohorts.get(id)?;
    let ending = Ending { step, group, cohorts, ended, formed };
    let mut consequences = Consequences::default();
    for (name, selector) in ended.filters.iter() {
        // A cohort may subscribe to a topic that does not exist.
        let Some(topic) = step.state.topics.get(name) else { continue };
        for queue in topic.queues() {
            ending.hand_on(topic, selector, queue, &mut consequences);
        }
    }
    Some(consequences)
}

impl Ending<'_> {
    /// Works out what becomes of one queue, of which the cohort wanted what `selector` selects.
    fn hand_on(&self, topic: &Topic, selector: &Selector, queue: QueueId, consequences: &mut Consequences) {
        let state = &*self.step.state;
        let Some(left_at) = logged_offset(state, self.group, self.ended, queue) else { return };
        let readers = self.cohorts.readers(topic.name());
        let heirs = readers.clone().filter(|cohort| cohort.id != self.ended.id);
        if heirs.clone().next().is_none() {
            consequences.resets.extend(self.reset_without_heirs(queue).map(|offset| (queue, offset)));
            return;
        }
        if self.is_only_popped(queue) {
            return;
        }

        let offset_of = |cohort: &Cohort| logged_offset(state, self.group, cohort, queue).unwrap_or(left_at);
        consequences.committed.insert(queue, readers.map(|cohort| (cohort.id, offset_of(cohort).offset)).collect());
        // Otherwise every cohort has been given all that it selects.
        let was_exclusive = self.cohorts.is_logged() || topic.name().starts_with(name::RETRY_PREFIX);
        let has_left_some = was_exclusive && left_at.offset < self.step.batch.bounds(queue).end;
        for heir in heirs {
            let may_inherit = heir.filters.get(topic.name()).is_some_and(|own| own.may_overlap(selector));
            let may_have_passed = !self.formed.contains(&heir.id) || left_at.is_reset;
            let mut own = offset_of(heir);
            if has_left_some && may_inherit && may_have_passed {
                own = CohortOffset { offset: own.offset.min(left_at.offset), is_reset: true };
                consequences.wake_keys.push(topic.wake_key(queue.queue));
            }
            consequences.heirs.entry(heir.id).or_default().push((queue, own));
        }
    }

    /// Members that come back on their own offsets must first get what they passed for another cohort.
    fn reset_without_heirs(&self, queue: QueueId) -> Option<Offset> {
        let state = &*self.step.state;
        let was_shared = self.cohorts.is_going_back(queue);
        let is_reset = self.ended.own_offset(queue).is_some_and(|own| own.is_reset);
        let is_popped = state.leases.is_popped_apart(self.group, queue.topic);
        if self.cohorts.is_logged() && (was_shared || is_reset) && !is_popped {
            return state.offsets.get(self.group, queue);
        }
        None
    }

    /// Cohorts that pop a queue have no offsets in it.
    fn is_only_popped(&self, queue: QueueId) -> bool {
        let state = &*self.step.state;
        let leases = state.leases.queue(self.group, queue);
        let is_popped = leases.is_some_and(|leases| Some(leases.cursor()) >= state.offsets.get(self.group, queue));
        is_popped && self.cohorts.lowest_offset(queue).is_none()
    }
}
