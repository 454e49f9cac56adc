//! The first step of a pop: scanning ahead for the messages that a group wants. Any number of consumers may scan the
//! same stretch at once, and the sequencer takes each message once.

use ogive_filter::Selector;
use ogive_model::message::{Message, property};
use ogive_model::{Offset, QueueId, Result};
use ogive_store::{Error as StoreError, Wait};

use super::plan::{PopPlan, PopWork};
use crate::consume::cohort::pop_filters;
use crate::consume::cohort::review::Reviews;
use crate::consume::scan::delivery::is_young;
use crate::consume::scan::{FunctionFilter, Scan, ScanFilters};
use crate::engine::expiry::Expiry;
use crate::engine::reads::{decode_all, entries_from};
use crate::engine::{Engine, Step};
use crate::state::leases::{OrderKey, PopEvent, QueueLeases, QueueOffset, SelectedStretch, TopicLeases, Unsettled};
use crate::state::{Change, State};

/// A queue is scanned while it has fewer messages ready than one pop can take, and then for [`MESSAGES_AHEAD`].
pub(super) const READY: usize = 32;
const MESSAGES_AHEAD: u32 = 128;
/// To find out what a filter selects among admitted messages, a pop reads so many of a queue.
const MESSAGES_TO_SELECT: u32 = 1024;
/// For either purpose, one pop reads no more queues than this, and in each no more bytes.
const QUEUES_A_POP: usize = 64;
const BYTES_A_QUEUE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct QueueToScan {
    queue: u32,
    /// Where the scan starts, unless the group is new to the queue.
    pub cursor: Option<Offset>,
}

/// What the scan of one queue has found.
struct Admission {
    queue: u32,
    from: Offset,
    next: Offset,
    messages: Vec<(Offset, Unsettled)>,
}

/// What a pop has read before it is decided.
pub(super) struct ReadAhead {
    admissions: Vec<Admission>,
    selections: Vec<SelectedStretch>,
}

/// Where the next scan starts. A pull consumer's commit or a reset may have moved the group on.
fn cursor(state: &State, group: &str, queue: QueueId) -> Option<Offset> {
    state.leases.queue(group, queue).map(QueueLeases::cursor).max(state.offsets.get(group, queue))
}

/// The queues that are worth a scan, in the order in which they are served. One with `enough` messages ready is not.
pub(super) fn queues_to_scan(
    engine: &Engine,
    state: &State,
    plan: &PopPlan,
    enough: Option<usize>,
) -> Vec<QueueToScan> {
    let group = &plan.pop.group;
    let leases = state.leases.get(group, plan.topic.id);
    let has_room = leases.is_none_or(|leases| !leases.is_full());
    let has_enough = |queue| enough.is_some_and(|enough| count_ready(leases, plan, queue, enough) >= enough);

    let mut behind = Vec::new();
    let mut new = Vec::new();
    for &queue in &plan.queues {
        let id = plan.topic.queue(queue);
        let cursor = cursor(state, group, id);
        let may_scan = has_room && behind.len() < QUEUES_A_POP;
        match cursor {
            None => new.push(QueueToScan { queue, cursor }),
            Some(from) if may_scan && !has_enough(queue) && from < engine.store().bounds(id).end => {
                behind.push(QueueToScan { queue, cursor });
            }
            Some(_) => {}
        }
    }
    // A group's start is settled for all queues at once.
    behind.extend(new);
    behind
}

/// How many messages of a queue the pop could be given for the first time. It may stop counting at `enough`.
fn count_ready(leases: Option<&TopicLeases>, plan: &PopPlan, queue: u32, enough: usize) -> usize {
    let Some(leases) = leases else { return 0 };
    let Some(own) = leases.queue(queue) else { return 0 };
    match leases.filters().restriction(&plan.pop.selector) {
        Some(filter) => own.fresh().intersection(filter.selected(queue)).take(enough).count(),
        None => own.fresh().len(),
    }
}

/// In each of the pop's queues, the first admitted message of which it is not known whether its filter selects it.
pub(super) fn unknown_to_filter(leases: &TopicLeases, plan: &PopPlan) -> Vec<QueueOffset> {
    let Some(filter) = leases.filters().restriction(&plan.pop.selector) else { return Vec::new() };
    let first_unknown = |(queue, own): (u32, &QueueLeases)| {
        Some(QueueOffset { queue, offset: own.offsets_from(filter.known_until(queue)).next()? })
    };
    plan.served_queues(leases).filter_map(first_unknown).take(QUEUES_A_POP).collect()
}

impl ReadAhead {
    pub fn read(engine: &Engine, plan: &PopPlan, work: &PopWork, wait: Wait) -> Result<Self, StoreError> {
        let has_slow_filters = plan.group.function(plan.topic.name()).is_some() || !plan.alternatives.is_empty();
        if has_slow_filters && wait == Wait::No {
            return Err(StoreError::WouldBlock);
        }
        let selections =
            work.to_select.iter().map(|from| select(engine, plan, *from, wait)).collect::<Result<_, _>>()?;

        let mut admissions = Vec::new();
        for &QueueToScan { queue, cursor } in &work.to_scan {
            let from = match cursor {
                Some(cursor) => cursor,
                None => start_of_new_group(engine, plan.topic.queue(queue), work, wait)?,
            };
            if admissions.len() < QUEUES_A_POP {
                admissions.push(scan_queue(engine, plan, queue, from, wait)?);
            } else {
                admissions.push(Admission { queue, from, next: from, messages: Vec::new() });
            }
        }
        Ok(Self { admissions, selections })
    }

    /// About what it adds to a frame.
    pub fn size(&self) -> usize {
        self.admissions.len() << 10
    }

    /// Takes up what was read. Returns whether another try may find more, because the pop has come further in leases
    /// that are mixed, or must read again.
    pub fn log(self, step: &mut Step<'_>, plan: &PopPlan, reviews: &Reviews) -> Result<bool> {
        let PopPlan { pop, topic, .. } = plan;
        let is_new_filter = pop_filters::claim(step, &pop.group, topic, &pop.selector)?;
        if is_new_filter {
            reviews.review(step, &pop.group, None);
        }
        let has_read = !self.selections.is_empty() || !self.admissions.is_empty();
        if !self.selections.is_empty() {
            pop_filters::note_selections(step, &pop.group, topic.id, &pop.selector, self.selections);
        }

        let Some(filters) = step.state.leases.get(&pop.group, topic.id).map(TopicLeases::filters) else {
            return Ok(false);
        };
        let is_restricted = filters.restriction(&pop.selector).is_some();
        // A scan for other filters than the group's would pass over, or take up, the wrong messages.
        if pop.selector != Selector::All && !filters.others(&pop.selector).eq(&plan.alternatives) {
            return Ok(true);
        }
        for admission in self.admissions {
            admit(step, &pop.group, topic.queue(admission.queue), admission);
        }
        Ok(is_restricted && (has_read || is_new_filter))
    }
}

fn start_of_new_group(engine: &Engine, queue: QueueId, work: &PopWork, wait: Wait) -> Result<Offset, StoreError> {
    let bounds = engine.store().bounds(queue);
    let reads_all = work.from_start || (engine.settings().replay_young_topics && is_young(engine, queue, wait)?);
    Ok(if reads_all { bounds.start } else { bounds.end })
}

/// Finds out what the pop's own filter selects, from one admitted message on.
fn select(engine: &Engine, plan: &PopPlan, from: QueueOffset, wait: Wait) -> Result<SelectedStretch, StoreError> {
    let queue = plan.topic.queue(from.queue);
    let scan = Scan {
        queue,
        offset: from.offset.max(engine.store().bounds(queue).start),
        max_messages: MESSAGES_TO_SELECT,
        max_bytes: BYTES_A_QUEUE,
        filters: ScanFilters::of(plan.pop.selector.clone()),
    };
    let scanned = scan.run(engine, wait)?;
    let selected = decode_all(&scanned.messages).map(|message| message.stamp.offset).collect();
    Ok(SelectedStretch { queue: from.queue, from: from.offset, until: scanned.next, selected })
}

/// Finds the next messages that any filter of the group selects.
fn scan_queue(engine: &Engine, plan: &PopPlan, queue: u32, from: Offset, wait: Wait) -> Result<Admission, StoreError> {
    let id = plan.topic.queue(queue);
    let offset = from.max(engine.store().bounds(id).start);
    let filters = ScanFilters {
        selector: plan.pop.selector.clone(),
        alternatives: plan.alternatives.clone(),
        routing: None,
        expiry: Expiry::of(engine, &plan.topic),
        function: FunctionFilter::of(&plan.group, plan.topic.name()),
    };
    if filters.takes_all() && !plan.is_ordered {
        // The index alone will do. A pop that stopped at the end of a segment would go on to a lower priority.
        let entries = entries_from(engine.store(), id, offset, MESSAGES_AHEAD, wait)?;
        let next = offset + entries.len() as u64;
        let present = offset.until(next).zip(entries).filter(|(_, entry)| !entry.is_lost());
        let messages = present.map(|(offset, entry)| (offset, Unsettled::new(entry.size, None))).collect();
        return Ok(Admission { queue, from, next, messages });
    }

    let scan = Scan { queue: id, offset, max_messages: MESSAGES_AHEAD, max_bytes: BYTES_A_QUEUE, filters };
    let scanned = scan.run(engine, wait)?;
    let mut messages = Vec::new();
    for message in decode_all(&scanned.messages) {
        let order_key = if plan.is_ordered { Some(order_key(&message, queue)) } else { None };
        let expires_ms = scan.filters.expiry.as_ref().and_then(|expiry| expiry.time_ms(&message));
        messages
            .push((message.stamp.offset, Unsettled { expires_ms, ..Unsettled::new(message.size() as u32, order_key) }));
    }
    Ok(Admission { queue, from, next: scanned.next, messages })
}

/// Without a lite topic or a message group, a message keeps the order of its queue.
fn order_key(message: &Message<'_>, queue: u32) -> OrderKey {
    let name = message.property(property::LITE_TOPIC).or_else(|| message.property(property::MESSAGE_GROUP));
    name.map_or(OrderKey::of_queue(queue), OrderKey::of_name)
}

/// Takes what is new of a scan. One that began beyond the cursor, which a reset has moved back, is void.
fn admit(step: &mut Step<'_>, group: &str, queue: QueueId, Admission { from, next, mut messages, .. }: Admission) {
    if step.state.offsets.reset_target(group, queue).is_some() {
        step.change(Change::ResetFollowed { group: group.into(), queue });
    }
    let cursor = cursor(step.state, group, queue);
    if cursor.is_none_or(|cursor| (from..next).contains(&cursor)) {
        messages.retain(|(offset, _)| Some(*offset) >= cursor);
        let event = PopEvent::Admitted { queue: queue.queue, cursor: next, messages };
        step.change(Change::Popped { group: group.into(), topic: queue.topic, event });
    }
}
