//! The cohorts of every group. A *cohort* is the members of a group that divide queues and subscribe alike.
//!
//! A log of format 1 cannot hold cohorts. Its leader keeps them in this table without logging them.

mod records;

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_model::{Offset, QueueId};
use ogive_node::CohortKey;
use ogive_node::collections::HashMap;

pub(crate) use self::records::{Cohort, CohortEvent, CohortId, CohortOffset, Dissolution, Division, Filters};
use super::change::Change;
use super::topic_index::queues_of;
use super::topics::Topic;

/// One group's cohorts. At least one of them is live.
#[derive(Default)]
pub(crate) struct GroupCohorts {
    all: Vec<Cohort>,
    divisions: Vec<Division>,
    dissolutions: Vec<Dissolution>,
    is_logged: bool,
    /// The uptime at which this leader last dissolved one. This is volatile.
    dissolved_at: Option<Duration>,
}

impl GroupCohorts {
    /// The oldest comes first. A dissolved one stays for as long as its dissolution does.
    pub fn all(&self) -> &[Cohort] {
        &self.all
    }

    /// The oldest comes first.
    pub fn divisions(&self) -> &[Division] {
        &self.divisions
    }

    /// The oldest comes first.
    pub fn dissolutions(&self) -> &[Dissolution] {
        &self.dissolutions
    }

    pub fn is_logged(&self) -> bool {
        self.is_logged
    }

    /// The uptime at which this leader last dissolved one.
    pub fn dissolved_at(&self) -> Option<Duration> {
        self.dissolved_at
    }

    #[inline]
    pub fn live(&self) -> impl Iterator<Item = &Cohort> + Clone {
        self.all.iter().filter(|cohort| !cohort.is_dissolved)
    }

    /// The live cohorts that read a topic.
    #[inline]
    pub fn readers(&self, topic: &str) -> impl Iterator<Item = &Cohort> + Clone {
        self.live().filter(move |cohort| cohort.reads(topic))
    }

    pub fn has_several_readers(&self, topic: &str) -> bool {
        self.all.len() > 1 && self.readers(topic).nth(1).is_some()
    }

    #[inline]
    pub fn find(&self, key: CohortKey) -> Option<&Cohort> {
        self.live().find(|cohort| cohort.key == key)
    }

    pub fn get(&self, id: CohortId) -> Option<&Cohort> {
        self.live().find(|cohort| cohort.id == id)
    }

    /// Whether a commit in this queue must say which cohort it is of.
    #[inline]
    pub fn is_split(&self, topic: &str, queue: QueueId) -> bool {
        self.has_several_readers(topic) || self.lowest_offset(queue).is_some()
    }

    /// The lowest offset among the cohorts that have one of their own.
    #[inline]
    pub fn lowest_offset(&self, queue: QueueId) -> Option<Offset> {
        self.live().filter_map(|cohort| Some(cohort.own_offset(queue)?.offset)).min()
    }

    /// Whether cohorts may still be going back in a queue for the messages of one that has ended.
    pub fn is_going_back(&self, queue: QueueId) -> bool {
        self.dissolutions.iter().any(|dissolution| dissolution.committed.contains_key(&queue))
    }

    /// The events that build it up again.
    pub fn events(&self) -> impl Iterator<Item = CohortEvent> {
        let formed =
            self.all.iter().map(|cohort| CohortEvent::Formed(Cohort { is_dissolved: false, ..cohort.clone() }));
        let divided = self.divisions.iter().cloned().map(CohortEvent::Divided);
        formed.chain(divided).chain(self.dissolutions.iter().cloned().map(CohortEvent::Dissolved))
    }

    fn get_mut(&mut self, id: CohortId) -> Option<&mut Cohort> {
        self.all.iter_mut().find(|cohort| cohort.id == id)
    }

    fn apply(&mut self, event: CohortEvent) {
        match event {
            CohortEvent::Formed(cohort) => match self.get_mut(cohort.id) {
                Some(known) => *known = cohort,
                None => self.all.push(cohort),
            },
            CohortEvent::Divided(division) => {
                // No message was stored under a division that starts where the next one does.
                self.divisions.pop_if(|last| last.starts == division.starts);
                self.divisions.push(division);
            }
            CohortEvent::Dissolved(dissolution) => {
                if let Some(cohort) = self.get_mut(dissolution.cohort) {
                    cohort.is_dissolved = true;
                    cohort.offsets.clear();
                }
                self.dissolutions.push(dissolution);
            }
            CohortEvent::Committed { cohort, offsets } => {
                let Some(cohort) = self.get_mut(cohort) else { return };
                for (queue, _) in offsets.iter().filter(|(_, offset)| offset.is_reset) {
                    *cohort.rewinds.entry(*queue).or_default() += 1;
                }
                cohort.offsets.extend(offsets);
            }
            CohortEvent::Merged { topic } => {
                for cohort in &mut self.all {
                    cohort.offsets.extract_if(queues_of(topic), |_, _| true).for_each(drop);
                }
            }
            CohortEvent::Pruned { divisions, dissolutions } => {
                self.divisions.drain(..self.divisions.len().min(divisions as usize));
                for pruned in self.dissolutions.drain(..self.dissolutions.len().min(dissolutions as usize)) {
                    self.all.retain(|cohort| cohort.id != pruned.cohort);
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct CohortTable {
    by_group: HashMap<String, GroupCohorts>,
    /// The groups that have a live cohort on a topic, by its name. The topic need not exist.
    subscribers: HashMap<String, BTreeSet<String>>,
}

impl CohortTable {
    #[inline]
    pub fn get(&self, group: &str) -> Option<&GroupCohorts> {
        self.by_group.get(group)
    }

    /// One live cohort of a group.
    pub fn cohort(&self, group: &str, id: CohortId) -> Option<&Cohort> {
        self.get(group)?.get(id)
    }

    /// See [`GroupCohorts::is_split`].
    pub fn is_split(&self, group: &str, topic: &str, queue: QueueId) -> bool {
        self.get(group).is_some_and(|cohorts| cohorts.is_split(topic, queue))
    }

    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.by_group.keys()
    }

    /// Volatile: applies an event that the log's format cannot hold.
    pub fn apply_unlogged(&mut self, group: &str, event: CohortEvent) {
        self.update(group, event, GroupCohorts::default);
    }

    /// Volatile: notes which of a group's live cohorts have members.
    pub fn note_members(&mut self, group: &str, uptime: Duration, has_members: impl Fn(CohortKey) -> bool) {
        let Some(cohorts) = self.by_group.get_mut(group) else { return };
        for cohort in cohorts.all.iter_mut().filter(|cohort| !cohort.is_dissolved) {
            if has_members(cohort.key) {
                cohort.empty_since = None;
            } else {
                cohort.empty_since.get_or_insert(uptime);
            }
        }
    }

    /// Volatile: notes that this leader has just dissolved one of a group's cohorts.
    pub fn note_dissolution(&mut self, group: &str, uptime: Duration) {
        if let Some(cohorts) = self.by_group.get_mut(group) {
            cohorts.dissolved_at = Some(uptime);
        }
    }

    pub(super) fn apply(&mut self, group: &str, event: CohortEvent) {
        // What this node kept in memory while it led gives way to the log.
        if self.get(group).is_some_and(|cohorts| !cohorts.is_logged) {
            self.drop_group(group);
        }
        self.update(group, event, || GroupCohorts { is_logged: true, ..GroupCohorts::default() });
    }

    fn update(&mut self, group: &str, event: CohortEvent, new: impl FnOnce() -> GroupCohorts) {
        let cohorts = self.by_group.entry(group.into()).or_insert_with(new);
        let changed = match &event {
            CohortEvent::Formed(cohort) => Some(cohort.filters.clone()),
            CohortEvent::Dissolved(dissolution) => cohorts.get(dissolution.cohort).map(|ended| ended.filters.clone()),
            _ => None,
        };
        cohorts.apply(event);
        if cohorts.live().next().is_none() {
            self.by_group.remove(group);
        }
        if let Some(filters) = changed {
            self.index(group, &filters);
        }
    }

    /// Brings `subscribers` up to date for these topics.
    fn index(&mut self, group: &str, filters: &Filters) {
        let cohorts = self.by_group.get(group);
        for topic in filters.topics() {
            let groups = self.subscribers.entry(topic.clone()).or_default();
            if cohorts.is_some_and(|cohorts| cohorts.readers(topic).next().is_some()) {
                groups.insert(group.into());
            } else {
                groups.remove(group);
            }
            if groups.is_empty() {
                self.subscribers.remove(topic);
            }
        }
    }

    /// The group's offset was set, for all its cohorts.
    pub(super) fn reset(&mut self, group: &str, queue: QueueId) {
        let Some(cohorts) = self.by_group.get_mut(group) else { return };
        for cohort in &mut cohorts.all {
            cohort.offsets.remove(&queue);
        }
        for dissolution in &mut cohorts.dissolutions {
            dissolution.committed.remove(&queue);
        }
    }

    pub(super) fn drop_group(&mut self, group: &str) {
        let Some(cohorts) = self.by_group.remove(group) else { return };
        for cohort in cohorts.live() {
            self.index(group, &cohort.filters);
        }
    }

    pub(super) fn drop_topic(&mut self, topic: &Topic) {
        for group in self.subscribers.get(topic.name()).into_iter().flatten() {
            // A cohort that was formed anew with fewer topics leaves its group in the index.
            let Some(cohorts) = self.by_group.get_mut(group) else { continue };
            cohorts.apply(CohortEvent::Merged { topic: topic.id });
            for cohort in cohorts.all.iter_mut().filter(|cohort| cohort.reads(topic.name())) {
                cohort.deleted_topics.insert(topic.name().into());
            }
        }
    }

    /// A topic exists. Returns the groups whose members may have offsets in a deleted one of its name.
    pub(super) fn put_topic(&mut self, name: &str) -> Vec<String> {
        let mut groups = Vec::new();
        for group in self.subscribers.get(name).into_iter().flatten() {
            let Some(cohorts) = self.by_group.get_mut(group) else { continue };
            let mut has_read = false;
            for cohort in &mut cohorts.all {
                has_read |= cohort.deleted_topics.remove(name);
            }
            if has_read {
                groups.push(group.clone());
            }
        }
        groups
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let logged = self.by_group.iter().filter(|(_, cohorts)| cohorts.is_logged);
        logged.flat_map(|(group, cohorts)| cohorts.events().map(|event| Change::Cohort { group: group.clone(), event }))
    }
}
