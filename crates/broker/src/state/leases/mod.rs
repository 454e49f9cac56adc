//! The state of POP: which messages of a topic a group has taken up and not yet acknowledged.
//!
//! A message is *admitted* when a scan finds that the group wants it, *leased* each time that it is delivered, and
//! *settled* by its acknowledgement or as a dead letter. It is retried where it lies, so nothing is copied. Messages
//! with one *order key* are delivered in order: only the first is ever ready.

mod filters;
mod queue;
mod records;
mod topic;

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::{Offset, QueueId, TopicId};
use ogive_node::collections::HashMap;

pub(crate) use self::filters::{FilterSet, PopFilter, PopFilters, SelectedStretch, Sweep};
pub(crate) use self::queue::QueueLeases;
pub use self::records::QueueOffset;
pub(crate) use self::records::{Lease, OrderKey, PopEvent, Run, Unsettled};
pub(crate) use self::topic::TopicLeases;
use super::change::Change;
use super::selector::LoggedSelector;
use super::topic_index::TopicIndex;
use super::topics::MAX_QUEUES;

/// A group that pops reads no retry topic. Its dead letters return to this queue of their own topic, which no route
/// shows and no scan reads, and are admitted for it alone.
pub(crate) const REDRIVE_QUEUE: u32 = MAX_QUEUES;
/// The longest that one lease can run.
pub(crate) const MAX_INVISIBLE: Duration = Duration::from_hours(12);

#[derive(Default)]
pub(crate) struct LeaseTable {
    by_group: HashMap<String, BTreeMap<TopicId, TopicLeases>>,
    groups: TopicIndex,
    /// Where a push consumer that asks is told to pop.
    told_to_pop: TopicIndex,
}

impl LeaseTable {
    #[inline]
    pub fn get(&self, group: &str, topic: TopicId) -> Option<&TopicLeases> {
        self.by_group.get(group)?.get(&topic)
    }

    pub fn queue(&self, group: &str, queue: QueueId) -> Option<&QueueLeases> {
        self.get(group, queue.topic)?.queue(queue.queue)
    }

    /// The groups that have popped.
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.by_group.keys()
    }

    /// The topics that a group has popped.
    pub fn of_group(&self, group: &str) -> impl Iterator<Item = (TopicId, &TopicLeases)> {
        self.by_group.get(group).into_iter().flatten().map(|(topic, leases)| (*topic, leases))
    }

    /// Each group with each queue that it has scanned.
    pub fn all_queues(&self) -> impl Iterator<Item = (&String, QueueId, &QueueLeases)> {
        self.iter().flat_map(|(group, topic, leases)| {
            leases.queues().map(move |(queue, leases)| (group, QueueId { topic, queue }, leases))
        })
    }

    /// Whether some filter has a claim, which is so while members of the group pop the topic.
    #[inline]
    pub fn has_filters(&self, group: &str, topic: TopicId) -> bool {
        self.get(group, topic).is_some_and(|leases| !leases.filters.is_empty())
    }

    /// Whether the group's push consumers are told to pop the topic.
    pub fn is_told_to_pop(&self, group: &str, topic: TopicId) -> bool {
        self.told_to_pop.contains(topic, group)
    }

    /// Whether some of a group pop a topic, apart from its cohorts. Where cohorts are told to pop, they are the
    /// poppers.
    #[inline]
    pub fn is_popped_apart(&self, group: &str, topic: TopicId) -> bool {
        self.has_filters(group, topic) && !self.is_told_to_pop(group, topic)
    }

    /// Volatile: sets filters that the log's format cannot hold.
    pub fn set_unlogged_filters(&mut self, group: &str, topic: TopicId, set: FilterSet) {
        let filters = &mut self.entry(group, topic).filters;
        filters.set(set);
        filters.is_logged = false;
    }

    /// Volatile: notes which filters members subscribe to.
    pub fn note_members(&mut self, group: &str, topic: TopicId, of_members: &[Selector], uptime: Duration) {
        if let Some(leases) = self.get_mut(group, topic) {
            leases.filters.note_members(of_members, uptime);
        }
    }

    /// Volatile: adds to a filter's selections. False if it needs none.
    pub fn note_selections(
        &mut self,
        group: &str,
        topic: TopicId,
        selector: &Selector,
        stretches: Vec<SelectedStretch>,
    ) -> bool {
        let Some(leases) = self.get_mut(group, topic) else { return false };
        leases.filters.note_selections(&leases.queues, selector, stretches)
    }

    /// Volatile: goes through the selections of mixed leases, and says what can be settled.
    pub fn sweep(&mut self, group: &str, topic: TopicId) -> Option<Sweep> {
        let leases = self.get_mut(group, topic).filter(|leases| leases.filters.is_mixed())?;
        Some(leases.filters.sweep(&leases.queues))
    }

    fn iter(&self) -> impl Iterator<Item = (&String, TopicId, &TopicLeases)> {
        self.by_group
            .iter()
            .flat_map(|(group, topics)| topics.iter().map(move |(topic, leases)| (group, *topic, leases)))
    }

    fn get_mut(&mut self, group: &str, topic: TopicId) -> Option<&mut TopicLeases> {
        self.by_group.get_mut(group)?.get_mut(&topic)
    }

    fn entry(&mut self, group: &str, topic: TopicId) -> &mut TopicLeases {
        self.by_group.entry(group.into()).or_default().entry(topic).or_insert_with(|| {
            self.groups.insert(topic, group);
            TopicLeases::default()
        })
    }

    /// Returns the group's offsets in the queues where they may have moved.
    pub(super) fn apply(&mut self, group: &str, topic: TopicId, event: PopEvent) -> Vec<(QueueId, Offset)> {
        let leases = self.entry(group, topic);
        let moved = leases.apply(event).into_iter();
        moved.filter_map(|queue| Some((QueueId { topic, queue }, leases.queue(queue)?.settled_until()))).collect()
    }

    pub(super) fn set_logged_filters(&mut self, group: &str, topic: TopicId, set: FilterSet) {
        let filters = &mut self.entry(group, topic).filters;
        filters.set(set);
        filters.is_logged = true;
    }

    pub(super) fn tell_to_pop(&mut self, group: &str, topic: TopicId) {
        self.told_to_pop.insert(topic, group);
    }

    pub(super) fn tell_to_pull(&mut self, group: &str, topic: TopicId) {
        self.told_to_pop.remove(topic, group);
    }

    /// Forgets what a group has taken up in a queue, because its offset there was set.
    pub(super) fn clear(&mut self, group: &str, queue: QueueId) {
        if let Some(leases) = self.get_mut(group, queue.topic) {
            leases.clear(queue.queue);
        }
    }

    /// Follows a jump of the clock.
    pub(super) fn shift(&mut self, by_ms: i64) {
        let topics = self.by_group.values_mut().flat_map(BTreeMap::values_mut);
        for queue in topics.flat_map(|topic| topic.queues.values_mut()) {
            queue.shift(by_ms);
        }
    }

    pub(super) fn drop_group(&mut self, group: &str) {
        for topic in self.by_group.remove(group).into_iter().flat_map(BTreeMap::into_keys) {
            self.groups.remove(topic, group);
        }
        self.told_to_pop.remove_group(group);
    }

    pub(super) fn drop_topic(&mut self, id: TopicId) {
        for group in self.groups.take(id) {
            #[expect(clippy::expect_used, reason = "a group leaves the index when it leaves the table")]
            let topics = self.by_group.get_mut(&group).expect("an indexed group has leases");
            topics.remove(&id);
            if topics.is_empty() {
                self.by_group.remove(&group);
            }
        }
        self.told_to_pop.take(id);
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let admissions = self.all_queues().map(|(group, queue, leases)| {
            let messages = leases.iter().map(|(offset, message)| (offset, *message)).collect();
            let event = PopEvent::Admitted { queue: queue.queue, cursor: leases.cursor(), messages };
            Change::Popped { group: group.clone(), topic: queue.topic, event }
        });
        let logged = self.iter().filter(|(_, _, leases)| leases.filters.is_logged && !leases.filters.is_empty());
        let filters = logged.map(|(group, topic, leases)| {
            let selectors = leases.filters.selectors().cloned().map(LoggedSelector).collect();
            Change::PopFilters { group: group.clone(), topic, selectors, is_mixed: leases.filters.is_mixed() }
        });
        let modes =
            self.told_to_pop.iter().map(|(topic, group)| Change::Popping { group: group.clone(), topic, on: true });
        admissions.chain(filters).chain(modes)
    }
}
