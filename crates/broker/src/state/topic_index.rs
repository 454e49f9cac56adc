//! Finds the groups that hold something in a topic, so that deleting the topic visits no others.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ogive_model::{QueueId, TopicId};
use ogive_node::collections::HashMap;

/// Every queue that a topic can have.
pub(super) fn queues_of(topic: TopicId) -> RangeInclusive<QueueId> {
    QueueId { topic, queue: 0 }..=QueueId { topic, queue: u32::MAX }
}

/// The names of some groups for each topic.
#[derive(Default)]
pub(super) struct TopicIndex(HashMap<TopicId, BTreeSet<String>>);

impl TopicIndex {
    pub fn insert(&mut self, topic: TopicId, group: &str) {
        let groups = self.0.entry(topic).or_default();
        if !groups.contains(group) {
            groups.insert(group.into());
        }
    }

    pub fn remove(&mut self, topic: TopicId, group: &str) {
        let Some(groups) = self.0.get_mut(&topic) else { return };
        groups.remove(group);
        if groups.is_empty() {
            self.0.remove(&topic);
        }
    }

    pub fn contains(&self, topic: TopicId, group: &str) -> bool {
        self.0.get(&topic).is_some_and(|groups| groups.contains(group))
    }

    pub fn groups(&self, topic: TopicId) -> impl Iterator<Item = &String> {
        self.0.get(&topic).into_iter().flatten()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TopicId, &String)> {
        self.0.iter().flat_map(|(topic, groups)| groups.iter().map(|group| (*topic, group)))
    }

    /// Forgets a topic, and returns its groups.
    pub fn take(&mut self, topic: TopicId) -> BTreeSet<String> {
        self.0.remove(&topic).unwrap_or_default()
    }

    /// Forgets a group, for which it visits every topic.
    pub fn remove_group(&mut self, group: &str) {
        self.0.retain(|_, groups| {
            groups.remove(group);
            !groups.is_empty()
        });
    }
}
