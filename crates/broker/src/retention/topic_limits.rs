//! A topic's own retention: by age, by size, or until every group has consumed a message.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Error, Offset, QueueId, Result, TopicId};
use ogive_node::collections::HashMap;
use ogive_store::{Cutoff, Error as StoreError, QueueExtent, Store, Wait};

use super::trim::{LEASE_GRACE, Starts, Trimmed, cutoff};
use crate::engine::reads::entry_of;
use crate::engine::search::{midpoint, stored_ms};
use crate::engine::{Engine, Pending};
use crate::state::leases::REDRIVE_QUEUE;
use crate::state::topic_rules::{NextRetentionCheck, RetentionRule};
use crate::state::{State, Topic};

/// A topic is looked at again when it may be beyond its age or size by this share.
const SLACK: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A topic whose limits have been looked at.
struct Checked {
    topic: Arc<Topic>,
    next: NextRetentionCheck,
    /// A lease may hold some of its new starts back, and then it must be looked at again soon.
    has_wanted_starts: bool,
}

/// One round of the topics' own rules, whose writes are on their way.
#[derive(Default)]
pub(super) struct TopicTrims {
    writes: Vec<Pending<Trimmed>>,
    checked: Vec<Checked>,
    failure: Option<Error>,
}

impl TopicTrims {
    /// Finds what is beyond its topic's limits and queues the writes that remove it, if this node leads. Blocks.
    pub fn start(engine: &Arc<Engine>) -> Self {
        let mut trims = Self::default();
        if !engine.leads() {
            return trims;
        }
        let topics = topics_with_rules(engine);
        if topics.is_empty() {
            return trims;
        }
        let extents = engine.store().trim_points().extents(|topic| topics.contains_key(&topic));
        let rule_of = |id| topics.get(&id)?.rules.retention.as_ref();
        let wanted = consumed(engine, &extents, |topic| rule_of(topic).is_some_and(|rule| rule.until_consumed));
        let mut starts = Starts { wanted, forced: Vec::new() };

        for of_topic in extents.chunk_by(|a, b| a.queue.topic == b.queue.topic) {
            if let Some(topic) = of_topic.first().and_then(|first| topics.get(&first.queue.topic))
                && let Some(rule) = &topic.rules.retention
            {
                match beyond_limits(engine, rule, of_topic) {
                    Ok((beyond, next)) => {
                        trims.checked.push(Checked {
                            topic: topic.clone(),
                            next,
                            has_wanted_starts: !beyond.wanted.is_empty(),
                        });
                        starts.wanted.extend(beyond.wanted);
                        starts.forced.extend(beyond.forced);
                    }
                    // One topic that cannot be read must not let the others grow.
                    Err(error) => trims.failure = Some(error.into()),
                }
            }
        }
        trims.writes = starts.log(engine);
        trims
    }

    /// Waits for the writes, and plans each topic's next check.
    pub async fn finish(self) -> Result<()> {
        let mut is_held_back = false;
        for write in self.writes {
            is_held_back |= write.await? == Trimmed::HeldBackByLease;
        }
        for Checked { topic, next, has_wanted_starts } in self.checked {
            if let Some(rule) = &topic.rules.retention
                && !(is_held_back && has_wanted_starts)
            {
                rule.plan_check(next);
            }
        }
        self.failure.map_or(Ok(()), Err)
    }
}

fn topics_with_rules(engine: &Engine) -> HashMap<TopicId, Arc<Topic>> {
    let state = engine.state();
    let topics = state.topics.iter().filter(|topic| topic.rules.retention.is_some());
    topics.map(|topic| (topic.id, topic.clone())).collect()
}

/// Where a topic's queues must start to keep its age and its size, and when to look again.
fn beyond_limits(
    engine: &Engine,
    rule: &RetentionRule,
    extents: &[QueueExtent],
) -> Result<(Starts, NextRetentionCheck), StoreError> {
    let store = engine.store();
    let mut starts = Starts::default();
    let mut next = rule.next_check();

    let uptime = engine.uptime();
    if let Some(age) = rule.age
        && uptime >= next.age_at
    {
        let old = cutoff(engine, age);
        let overdue = cutoff(engine, age.saturating_add(LEASE_GRACE));
        for extent in extents {
            let Some(start) = first_young(store, extent, &old)? else { continue };
            starts.wanted.push((extent.queue, start));
            if let Some(start) = first_young(store, extent, &overdue)? {
                starts.forced.push((extent.queue, start));
            }
        }
        next.age_at = uptime + (age / SLACK).min(LONGEST_PAUSE);
    }

    let added: u64 = extents.iter().map(|extent| extent.added_bytes).sum();
    if let Some(limit) = rule.bytes
        && !(next.measured_at_bytes..next.too_large_at_bytes).contains(&added)
    {
        let queues: Vec<_> = extents.iter().map(|extent| extent.queue).collect();
        let trim = store.trim_points().by_size(&queues, limit)?;
        let room = limit.saturating_sub(trim.bytes).saturating_add(limit.div_ceil(SLACK.into()));
        next.measured_at_bytes = added;
        next.too_large_at_bytes = added.saturating_add(room);
        starts.forced.extend(trim.starts);
    }
    Ok((starts, next))
}

/// The offset of a queue's first young message, unless that is its start.
fn first_young(store: &Store, extent: &QueueExtent, cutoff: &Cutoff) -> Result<Option<Offset>, StoreError> {
    let mut low = extent.bounds.start;
    let mut high = extent.bounds.end;
    // Usually nothing is old, which the very first message shows.
    let mut probe = low;
    while low < high {
        if is_old(store, extent.queue, probe, high, cutoff)? {
            low = probe + 1;
        } else {
            high = probe;
        }
        probe = midpoint(low, high);
    }
    Ok((low > extent.bounds.start).then_some(low))
}

/// A message that cannot be read is as old as the next one before `end` that can.
fn is_old(store: &Store, queue: QueueId, offset: Offset, end: Offset, cutoff: &Cutoff) -> Result<bool, StoreError> {
    for offset in offset.until(end) {
        let Some(entry) = entry_of(store, queue, offset, Wait::Yes)? else { continue };
        match store.read_one(entry, Wait::Yes, stored_ms) {
            Ok(Some(stored_ms)) => return Ok(cutoff.covers(entry.position, stored_ms)),
            Ok(None) | Err(StoreError::Damaged { .. } | StoreError::Expired) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

/// How far all groups have consumed each queue of the `wanted` topics. A topic that no group reads is left out.
fn consumed(engine: &Engine, extents: &[QueueExtent], wanted: impl Fn(TopicId) -> bool) -> Vec<(QueueId, Offset)> {
    let extents: Vec<_> =
        extents.iter().filter(|extent| wanted(extent.queue.topic) && !extent.bounds.is_empty()).collect();
    if extents.is_empty() {
        return Vec::new();
    }
    let state = engine.state();
    let rosters = engine.members().read();
    // A member that has just joined has no offset yet.
    let subscribed = rosters.groups().flat_map(|(group, roster)| {
        roster.topics().filter_map(|topic| state.topics.get(topic)).map(move |topic| (topic.id, group))
    });
    let mut readers = HashMap::<TopicId, Vec<&String>>::default();
    for (topic, group) in state.offsets.readers().chain(subscribed) {
        if wanted(topic) && state.groups.get(group).is_some() {
            readers.entry(topic).or_default().push(group);
        }
    }

    let mut starts = Vec::new();
    for extent in extents {
        let groups = readers.get(&extent.queue.topic).into_iter().flatten();
        if let Some(start) = groups.map(|group| consumed_until(&state, group, extent)).min()
            && start > extent.bounds.start
        {
            starts.push((extent.queue, start));
        }
    }
    starts
}

fn consumed_until(state: &State, group: &str, QueueExtent { queue, bounds, .. }: &QueueExtent) -> Offset {
    let offset = if queue.queue == REDRIVE_QUEUE {
        // Redriven messages are only for the groups that have them among their unsettled ones.
        state.leases.queue(group, *queue).and_then(|leases| leases.first_unsettled()).unwrap_or(bounds.end)
    } else {
        state.offsets.get(group, *queue).unwrap_or(Offset::ZERO)
    };
    offset.min(bounds.end)
}
