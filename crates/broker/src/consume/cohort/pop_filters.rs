//! Members that pop one topic with different filters.
//!
//! They share their leases, so acknowledgements and order hold for the whole group. Each filter has a claim to what it
//! selects, which ends as that of a cohort does. What only an ended filter selected is then settled.

use std::collections::BTreeMap;

use ogive_filter::Selector;
use ogive_model::{ROUTE_LIFETIME, Result, TopicId, ensure};
use ogive_node::members::MAX_COHORTS;
use ogive_node::{ConsumeMode, Consumer, Member};

use super::lifecycle::has_lapsed;
use crate::engine::Step;
use crate::engine::waiters::any_queue;
use crate::state::leases::{FilterSet, PopEvent, PopFilter, PopFilters, Run, SelectedStretch, Sweep};
use crate::state::selector::LoggedSelector;
use crate::state::{Change, Topic};

/// Gives a filter a claim to what it selects. Returns whether that is new.
pub(crate) fn claim(step: &mut Step<'_>, group: &str, topic: &Topic, selector: &Selector) -> Result<bool> {
    let leases = step.state.leases.get(group, topic.id);
    if leases.is_some_and(|leases| leases.filters().find(selector).is_some()) {
        return Ok(false);
    }
    let mut selectors: Vec<Selector> = leases.iter().flat_map(|leases| leases.filters().selectors()).cloned().collect();
    ensure!(
        selectors.len() < MAX_COHORTS,
        Forbidden,
        "group {group} already pops {} with {MAX_COHORTS} different filters, which is the most",
        topic.name()
    );

    let is_selective = *selector != Selector::All;
    let has_popped = leases.is_some_and(|leases| leases.queues().next().is_some());
    let has_inherited_none = !step.has_format_2() || step.state.was_elected_in_format_1;
    let may_lack_filters = has_inherited_none && members_may_still_return(step);
    if has_popped && selectors.is_empty() && is_selective && may_lack_filters {
        // One that selects everything stands in for the filters that have yet to come back.
        selectors.push(Selector::All);
    }
    let may_hold_others = is_selective && leases.is_some_and(|leases| leases.has_unsettled());
    let is_mixed = may_hold_others || !selectors.is_empty();
    selectors.push(selector.clone());

    set_filters(step, group, topic.id, FilterSet { selectors, is_mixed });
    if let Some(filters) = filters_of(step, group, topic.id) {
        filters.note_use(selector, step.uptime);
    }
    Ok(true)
}

/// Ends every claim, because the group goes back to pulling.
pub(crate) fn end_all_claims(step: &mut Step<'_>, group: &str, topic: TopicId) {
    if step.state.leases.has_filters(group, topic) {
        set_filters(step, group, topic, FilterSet { selectors: Vec::new(), is_mixed: false });
    }
}

/// Takes up what a pop has found out about its filter.
pub(crate) fn note_selections(
    step: &mut Step<'_>,
    group: &str,
    topic: TopicId,
    selector: &Selector,
    stretches: Vec<SelectedStretch>,
) {
    if step.state.leases.note_selections(group, topic, selector, stretches) {
        settle_unwanted(step, group, topic);
    }
}

/// Adds the filters of a group's members, and ends the claims that have run out. Returns whether nothing more will
/// happen while the members stay as they are.
pub(super) fn review(step: &mut Step<'_>, group: &str, members: &[Member], resigned: Option<&Consumer>) -> bool {
    let consumers: Vec<&Consumer> = members.iter().filter_map(|member| member.consumer.as_deref()).collect();
    let mut claimed = claim_for_members(step, group, &consumers);

    let popped = step.state.leases.of_group(group).filter(|(_, leases)| !leases.filters().is_empty());
    let topics: Vec<_> = popped.filter_map(|(id, _)| step.state.topics.by_id(id).cloned()).collect();
    let mut is_steady = true;
    for topic in topics {
        let of_members = claimed.remove(&topic.id).unwrap_or_default();
        step.state.leases.note_members(group, topic.id, &of_members, step.uptime);

        let selector_of = |consumer: &Consumer| consumer.subscriptions.get(topic.name())?.selector().ok();
        let is_kept_up = |given_up: &Selector| consumers.iter().any(|own| selector_of(own).as_ref() == Some(given_up));
        let given_up = resigned.and_then(selector_of).filter(|given_up| !is_kept_up(given_up));
        is_steady &= end_lapsed_claims(step, group, topic.id, given_up.as_ref());
        settle_unwanted(step, group, topic.id);
    }
    is_steady
}

/// Returns the members' filters for each topic that they pop.
fn claim_for_members(step: &mut Step<'_>, group: &str, consumers: &[&Consumer]) -> BTreeMap<TopicId, Vec<Selector>> {
    let mut claimed = BTreeMap::<TopicId, Vec<Selector>>::new();
    for consumer in consumers.iter().filter(|consumer| !consumer.broadcasting) {
        for (name, subscription) in consumer.topics() {
            let Some(topic) = step.state.topics.get(name).cloned() else { continue };
            let leases = &step.state.leases;
            // A member that is told to pop may still pull, so it counts only once somebody does pop.
            let pops = consumer.mode == ConsumeMode::Pop
                || (leases.is_told_to_pop(group, topic.id) && leases.has_filters(group, topic.id));
            // A filter that is wrong, or beyond the limit, is refused when it pops.
            if pops
                && let Ok(selector) = subscription.selector()
                && claim(step, group, &topic, &selector).is_ok()
            {
                claimed.entry(topic.id).or_default().push(selector);
            }
        }
    }
    claimed
}

/// Returns whether all claims that are left are those of members, and the leases are not mixed.
fn end_lapsed_claims(step: &mut Step<'_>, group: &str, topic: TopicId, given_up: Option<&Selector>) -> bool {
    let Some(filters) = filters_of(step, group, topic) else { return true };
    let kept: Vec<_> = filters.all().iter().filter(|filter| keeps_claim(step, filters, filter, given_up)).collect();
    let is_steady = !filters.is_mixed() && kept.iter().all(|filter| filter.has_members());

    let can_be_logged = !filters.is_logged() && step.has_format_2();
    if kept.len() < filters.all().len() || can_be_logged {
        let is_mixed = filters.is_mixed() && !kept.is_empty();
        let selectors = kept.iter().map(|filter| filter.selector().clone()).collect();
        set_filters(step, group, topic, FilterSet { selectors, is_mixed });
    }
    is_steady
}

fn keeps_claim(step: &Step<'_>, filters: &PopFilters, filter: &PopFilter, given_up: Option<&Selector>) -> bool {
    if filter.has_members() {
        return true;
    }
    if (!filters.is_logged() || step.state.was_elected_in_format_1) && *filter.selector() == Selector::All {
        // It stands in for the filters that have yet to come back, even if a member has brought it.
        if members_may_still_return(step) {
            return true;
        }
        if filter.used_at().is_zero() {
            return false;
        }
    }
    given_up != Some(filter.selector()) && !has_lapsed(step, filter.used_at())
}

/// Settles the messages that no filter selects any more. With one filter left, the leases then cease to be mixed.
fn settle_unwanted(step: &mut Step<'_>, group: &str, topic: TopicId) {
    let Some(Sweep { unwanted, sole_selector }) = step.state.leases.sweep(group, topic) else { return };
    if !unwanted.is_empty() {
        let event = PopEvent::Settled { runs: Run::join(unwanted) };
        step.change(Change::Popped { group: group.into(), topic, event });
        step.effects.wake(any_queue(topic));
    }
    if let Some(selector) = sole_selector {
        set_filters(step, group, topic, FilterSet { selectors: vec![selector], is_mixed: false });
    }
}

fn filters_of<'a>(step: &'a Step<'_>, group: &str, topic: TopicId) -> Option<&'a PopFilters> {
    Some(step.state.leases.get(group, topic)?.filters())
}

fn set_filters(step: &mut Step<'_>, group: &str, topic: TopicId, set: FilterSet) {
    if step.has_format_2() {
        let selectors = set.selectors.into_iter().map(LoggedSelector).collect();
        step.change(Change::PopFilters { group: group.into(), topic, selectors, is_mixed: set.is_mixed });
    } else {
        step.state.leases.set_unlogged_filters(group, topic, set);
    }
    step.effects.wake(any_queue(topic));
}

/// In a log of format 1, a new leader knows no filters. Every member has found it once their routes are renewed.
fn members_may_still_return(step: &Step<'_>) -> bool {
    step.uptime < step.state.claims_since() + ROUTE_LIFETIME
}
