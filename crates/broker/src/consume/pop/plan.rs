//! What a pop may take from, and whether there is anything to do for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::{Offset, Result};
use ogive_node::clock;
use xxhash_rust::xxh3::xxh3_64;

use super::admit::{self, QueueToScan};
use super::request::Pop;
use crate::consume::scan::delivery::readable;
use crate::engine::Engine;
use crate::state::leases::{OrderKey, QueueLeases, QueueOffset, REDRIVE_QUEUE, TopicLeases};
use crate::state::topic_rules::Priority;
use crate::state::{Group, Topic};

/// Settling a message that has no order key wakes nobody, so a pop that waits behind one looks this often.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// One try of a pop.
pub(super) struct PopPlan {
    pub pop: Arc<Pop>,
    pub group: Arc<Group>,
    pub topic: Arc<Topic>,
    /// It is less than the pop asks for if the group's rate limit says so.
    pub max_messages: u32,
    /// The queues, in the order in which they are served.
    pub queues: Vec<u32>,
    /// For a group that reads lite topics, the keys of those that this consumer wants.
    pub lite_topics: Option<BTreeSet<OrderKey>>,
    pub is_ordered: bool,
    /// The group's other filters, as the pop found them.
    pub alternatives: Vec<Selector>,
}

/// What there is to do for a pop.
pub(super) struct PopWork {
    pub to_scan: Vec<QueueToScan>,
    /// For some queues, the first admitted message of which it is not known whether the pop's filter selects it.
    pub to_select: Vec<QueueOffset>,
    /// Where the group starts in a queue that it is new to.
    pub from_start: bool,
    is_ready: bool,
    is_new_filter: bool,
    /// When the next lease ends, or when else to look again.
    pub next_return_ms: Option<i64>,
}

impl PopWork {
    pub fn is_idle(&self) -> bool {
        !self.is_ready && !self.is_new_filter && self.to_scan.is_empty() && self.to_select.is_empty()
    }

    /// Whether the group or the filter is new here. Its start must be settled at once, or it would miss what comes
    /// while it waits.
    pub fn settles_a_start(&self) -> bool {
        self.is_new_filter || self.to_scan.iter().any(|queue| queue.cursor.is_none())
    }
}

impl PopPlan {
    pub fn new(engine: &Arc<Engine>, pop: Arc<Pop>) -> Result<Self> {
        let (group, topic) = readable(engine, &pop.group, &pop.topic)?;
        if let Some(queue) = pop.queue {
            topic.existing_queue(queue)?;
        }
        let mut lite_topics = None;
        if group.reads_lite_topics() {
            lite_topics = Some(pop.lite_topics.iter().map(|name| OrderKey::of_name(name)).collect());
        }
        Ok(Self {
            max_messages: pop.max_messages,
            queues: serving_order(&topic, pop.queue, engine.store().written().0),
            is_ordered: pop.ordered || group.settings.is_ordered || lite_topics.is_some(),
            lite_topics,
            alternatives: Vec::new(),
            pop,
            group,
            topic,
        })
    }

    /// Looks at the state, and notes the group's other filters on the way.
    pub fn find_work(&mut self, engine: &Engine) -> PopWork {
        let state = engine.state();
        let now_ms = engine.now_ms();
        let selector = &self.pop.selector;
        let leases = state.leases.get(&self.pop.group, self.topic.id);
        if let Some(leases) = leases
            && *selector != Selector::All
        {
            self.alternatives = leases.filters().others(selector).cloned().collect();
        }

        let is_ready = leases.is_some_and(|leases| self.can_take(engine, leases, now_ms));
        let to_select = leases.map_or_else(Vec::new, |leases| admit::unknown_to_filter(leases, self));
        let mut to_scan = Vec::new();
        if to_select.is_empty() {
            // What is ready for other lite consumers is no reason to look no further.
            let is_starved = self.lite_topics.is_some() && !is_ready;
            to_scan = admit::queues_to_scan(engine, &state, self, if is_starved { None } else { Some(admit::READY) });
        }
        let reads_topic = || state.offsets.reads_topic(&self.pop.group, self.topic.id);
        let has_claim = leases.is_some_and(|leases| leases.filters().note_use(selector, engine.uptime()));
        PopWork {
            to_scan,
            to_select,
            from_start: self.pop.from_start || self.lite_topics.is_some() || reads_topic(),
            is_ready,
            is_new_filter: !has_claim,
            next_return_ms: leases.and_then(|leases| self.next_return_ms(leases, now_ms)),
        }
    }

    /// Whether a message is ready, or room can be made for more.
    fn can_take(&self, engine: &Engine, leases: &TopicLeases, now_ms: i64) -> bool {
        if self.ready(leases, now_ms).next().is_some() {
            return true;
        }
        let start = |queue| engine.store().bounds(self.topic.queue(queue)).start;
        leases.is_full() && leases.removed(start, now_ms).next().is_some()
    }

    /// The messages that can be delivered at `now_ms`, of each order key only the first.
    pub fn ready<'a>(&'a self, leases: &'a TopicLeases, now_ms: i64) -> Box<dyn Iterator<Item = QueueOffset> + 'a> {
        if let Some(lite_topics) = &self.lite_topics {
            let first = lite_topics.iter().filter_map(|key| leases.with_order_key(*key).next());
            let is_visible = |at: &QueueOffset| leases.get(*at).is_some_and(|message| message.is_visible(now_ms));
            let mut ready: Vec<_> = first.filter(|at| self.selects(leases, *at)).filter(is_visible).collect();
            ready.sort_unstable_by_key(|at| (at.offset, at.queue));
            return Box::new(ready.into_iter());
        }
        let fresh = self.fresh(leases);
        let returned = self.returned(leases, now_ms);
        // Without priorities retries go first, or a backlog would keep them waiting for ever.
        if self.topic.rules.priority.is_some() {
            Box::new(fresh.chain(returned))
        } else {
            Box::new(returned.chain(fresh))
        }
    }

    /// The ready messages that were never delivered.
    fn fresh<'a>(&'a self, leases: &'a TopicLeases) -> impl Iterator<Item = QueueOffset> {
        let restriction = leases.filters().restriction(&self.pop.selector);
        self.served_queues(leases).flat_map(move |(queue, own)| {
            // One of the two is walked. They differ in type, and this spares a box for each queue.
            let (all, selected) = match restriction {
                None => (Some(own.fresh().iter()), None),
                Some(filter) => (None, Some(own.fresh().intersection(filter.selected(queue)))),
            };
            let offsets = all.into_iter().flatten().chain(selected.into_iter().flatten()).copied();
            let offsets = offsets.take_while(move |offset| self.keeps_order(queue, own, *offset));
            offsets.map(move |offset| QueueOffset { queue, offset })
        })
    }

    /// The ready messages whose lease has ended.
    fn returned<'a>(&'a self, leases: &'a TopicLeases, now_ms: i64) -> impl Iterator<Item = QueueOffset> {
        self.served_queues(leases).flat_map(move |(queue, own)| {
            let offsets = own.returned(now_ms).filter(move |offset| self.keeps_order(queue, own, *offset));
            offsets.map(move |offset| QueueOffset { queue, offset }).filter(move |at| self.selects(leases, *at))
        })
    }

    /// The pop's queues, after that of the dead letters which were given back.
    pub fn served_queues<'a>(&'a self, leases: &'a TopicLeases) -> impl Iterator<Item = (u32, &'a QueueLeases)> {
        [&REDRIVE_QUEUE].into_iter().chain(&self.queues).filter_map(|queue| Some((*queue, leases.queue(*queue)?)))
    }

    /// What was admitted before the group kept order has no order keys. Until it is settled, its whole queue is
    /// delivered in order.
    fn is_strictly_in_order(&self, queue: u32, leases: &QueueLeases) -> bool {
        self.is_ordered && leases.has_unordered() && queue != REDRIVE_QUEUE
    }

    fn keeps_order(&self, queue: u32, leases: &QueueLeases, offset: Offset) -> bool {
        !self.is_strictly_in_order(queue, leases) || leases.first_unsettled() == Some(offset)
    }

    /// Whether an admitted message is known to be one for this pop's filter.
    pub fn selects(&self, leases: &TopicLeases, at: QueueOffset) -> bool {
        let restriction = leases.filters().restriction(&self.pop.selector);
        restriction.is_none_or(|filter| filter.selected(at.queue).contains(&at.offset))
    }

    fn next_return_ms(&self, leases: &TopicLeases, now_ms: i64) -> Option<i64> {
        if self.is_ordered && leases.queues().any(|(queue, own)| self.is_strictly_in_order(queue, own)) {
            return Some(clock::after(now_ms, LOOK_AGAIN));
        }
        leases.queues().filter_map(|(_, own)| own.next_return_ms(now_ms)).min()
    }
}

/// A topic's queues, or `only` one, counting down from the first to be served. `spread` is any number that varies.
fn serving_order(topic: &Topic, only: Option<u32>, spread: u64) -> Vec<u32> {
    let count = topic.settings.read_queues;
    let random = xxh3_64(&spread.to_le_bytes());
    let first = match topic.rules.priority {
        Some(Priority::Strict) => count.saturating_sub(1),
        Some(Priority::Weighted) => {
            // Queue q has q + 1 lots. Those before it have the triangular number of q, which the square root inverts.
            let lots = u64::from(count) * u64::from(count + 1) / 2;
            let lot = random % lots.max(1);
            ((8 * lot + 1).isqrt() as u32 - 1) / 2
        }
        None => (random % u64::from(count.max(1))) as u32,
    };
    let queues = (0..count).map(|nth| (first + count - nth) % count);
    queues.filter(|queue| only.is_none_or(|only| only == *queue)).collect()
}
