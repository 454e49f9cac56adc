//! How far each group has consumed each queue, as far as that is logged.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::{Offset, QueueId, TopicId};
use ogive_node::collections::HashMap;

use super::change::Change;
use super::topic_index::{TopicIndex, queues_of};

#[derive(Default)]
struct GroupOffsets {
    offsets: BTreeMap<QueueId, Offset>,
    /// The queues whose offset was reset, and whose consumer has not followed yet.
    resetting: BTreeSet<QueueId>,
}

/// The offsets of all groups. A deleted group may leave its offsets behind.
#[derive(Default)]
pub(crate) struct OffsetTable {
    by_group: HashMap<String, GroupOffsets>,
    readers: TopicIndex,
}

impl OffsetTable {
    #[inline]
    pub fn get(&self, group: &str, queue: QueueId) -> Option<Offset> {
        self.by_group.get(group)?.offsets.get(&queue).copied()
    }

    /// The group's offset, while that is a reset which its consumer has not followed.
    #[inline]
    pub fn reset_target(&self, group: &str, queue: QueueId) -> Option<Offset> {
        let own = self.by_group.get(group)?;
        if !own.resetting.contains(&queue) {
            return None;
        }
        own.offsets.get(&queue).copied()
    }

    pub fn reads_topic(&self, group: &str, topic: TopicId) -> bool {
        self.by_group.get(group).is_some_and(|own| own.offsets.range(queues_of(topic)).next().is_some())
    }

    /// Each topic with each group that has an offset in it.
    pub fn readers(&self) -> impl Iterator<Item = (TopicId, &String)> {
        self.readers.iter()
    }

    /// The groups that have an offset in a topic.
    pub fn readers_of(&self, topic: TopicId) -> impl Iterator<Item = &String> {
        self.readers.groups(topic)
    }

    /// Each group with its offsets.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &BTreeMap<QueueId, Offset>)> {
        self.by_group.iter().map(|(group, own)| (group, &own.offsets))
    }

    /// The topics in which a group has an offset. It takes one look-up for each, however many queues they have.
    pub fn topics_of(&self, group: &str) -> impl Iterator<Item = TopicId> {
        use std::ops::Bound::{Excluded, Unbounded};
        let offsets = self.by_group.get(group).map(|own| &own.offsets);
        let first = offsets.and_then(|offsets| offsets.keys().next()).map(|queue| queue.topic);
        std::iter::successors(first, move |topic| {
            let (next, _) = offsets?.range((Excluded(*queues_of(*topic).end()), Unbounded)).next()?;
            Some(next.topic)
        })
    }

    pub(super) fn set(&mut self, group: &str, offsets: &[(QueueId, Offset)]) {
        if offsets.is_empty() {
            return;
        }
        // This runs for every acknowledgement, so the name is copied only for a new group.
        let own = match self.by_group.get_mut(group) {
            Some(own) => own,
            None => self.by_group.entry(group.into()).or_default(),
        };
        for &(queue, offset) in offsets {
            if own.offsets.insert(queue, offset).is_none() {
                self.readers.insert(queue.topic, group);
            }
        }
    }

    /// Sets offsets that hold against commits until a consumer has followed them.
    pub(super) fn reset(&mut self, group: &str, offsets: &[(QueueId, Offset)]) {
        self.set(group, offsets);
        if let Some(own) = self.by_group.get_mut(group) {
            own.resetting.extend(offsets.iter().map(|(queue, _)| *queue));
        }
    }

    pub(super) fn end_reset(&mut self, group: &str, queue: QueueId) {
        if let Some(own) = self.by_group.get_mut(group) {
            own.resetting.remove(&queue);
        }
    }

    pub(super) fn drop_group(&mut self, group: &str) {
        let Some(own) = self.by_group.remove(group) else { return };
        for queue in own.offsets.keys() {
            self.readers.remove(queue.topic, group);
        }
    }

    pub(super) fn drop_topic(&mut self, id: TopicId) {
        for group in self.readers.take(id) {
            #[expect(clippy::expect_used, reason = "a group leaves the index when it leaves the table")]
            let own = self.by_group.get_mut(&group).expect("an indexed group has offsets");
            for (queue, _) in own.offsets.extract_if(queues_of(id), |_, _| true) {
                own.resetting.remove(&queue);
            }
            if own.offsets.is_empty() {
                self.by_group.remove(&group);
            }
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.by_group.iter().flat_map(|(group, own)| {
            let offsets = own.offsets.iter().map(|(queue, offset)| (*queue, *offset));
            let (reset, committed) = offsets.partition(|(queue, _)| own.resetting.contains(queue));
            [
                Change::Offsets { group: group.clone(), offsets: committed },
                Change::Reset { group: group.clone(), offsets: reset },
            ]
        })
    }
}
