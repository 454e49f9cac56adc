//! The topics of a shard.

use std::sync::Arc;

use ogive_model::{ErrorKind, QueueId, Result, TopicId, TopicSettings, ensure};
use ogive_node::collections::HashMap;
use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64;

use super::change::Change;
use super::topic_rules::{DedupRule, TopicRules};
use crate::metrics::Traffic;

/// With one retry topic for each of the most groups, as many again are left for users.
const MAX_TOPICS: usize = 200_000;
pub(crate) const MAX_QUEUES: u32 = 65_536;

/// One topic. A change of its settings replaces it.
pub(crate) struct Topic {
    pub id: TopicId,
    pub settings: TopicSettings,
    pub rules: TopicRules,
    traffic: Arc<Mutex<Traffic>>,
}

impl Topic {
    #[inline]
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    #[inline]
    pub fn queue(&self, queue: u32) -> QueueId {
        QueueId { topic: self.id, queue }
    }

    /// The queues that can be read or written.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        (0..self.settings.queue_count()).map(|queue| self.queue(queue))
    }

    /// The queues that consumers read.
    pub fn readable_queues(&self) -> impl Iterator<Item = QueueId> {
        (0..self.settings.read_queues).map(|queue| self.queue(queue))
    }

    #[inline]
    pub fn existing_queue(&self, queue: u32) -> Result<QueueId> {
        let count = self.settings.queue_count();
        ensure!(queue < count, Invalid, "topic {} has {count} queues, so there is no queue {queue}", self.name());
        Ok(self.queue(queue))
    }

    /// What held pulls of a queue wait on. In a priority topic one queue's progress frees another, so they share it.
    #[inline]
    pub fn wake_key(&self, queue: u32) -> QueueId {
        self.queue(if self.rules.priority.is_some() { 0 } else { queue })
    }

    /// The queue that gets a message which names `queue`, or none. `spread` is any number that varies.
    ///
    /// A queue that is only read is still accepted, because producers learn of a smaller count only with their next
    /// route.
    #[inline]
    pub fn queue_to_send_to(&self, queue: Option<u32>, spread: u64) -> Result<u32> {
        let queue = queue.unwrap_or_else(|| {
            let hash = xxh3_64(&spread.to_le_bytes()) as u32;
            self.readable_queue(hash % self.settings.write_queues.max(1))
        });
        self.existing_queue(queue)?;
        self.local_queue(queue)
    }

    /// A client that knows no static topics also sends to the numbers of other shards, which no client that knows them
    /// reads here. Each such number stands for one of this shard's queues.
    #[inline]
    fn local_queue(&self, queue: u32) -> Result<u32> {
        let Some(own) = &self.settings.static_queues else { return Ok(queue) };
        if own.queues.contains_key(&queue) {
            return Ok(queue);
        }
        let substitute = (queue as usize).checked_rem(own.queues.len()).and_then(|nth| own.queues.keys().nth(nth));
        substitute.copied().ok_or_else(|| {
            ErrorKind::Forbidden.because(format!("this broker has no queue of the static topic {}", own.topic))
        })
    }

    /// `queue`, or another if the topic has shrunk since a message chose it.
    pub fn readable_queue(&self, queue: u32) -> u32 {
        queue.checked_rem(self.settings.read_queues).unwrap_or(queue)
    }

    /// Volatile: its counters, which outlive a change of its settings.
    #[inline]
    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock()
    }
}

#[derive(Default)]
pub(crate) struct TopicTable {
    by_name: HashMap<String, Arc<Topic>>,
    by_id: HashMap<TopicId, Arc<Topic>>,
    /// The highest id that was ever used.
    last_id: TopicId,
}

impl TopicTable {
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    #[inline]
    pub fn existing(&self, name: &str) -> Result<&Arc<Topic>> {
        self.get(name).ok_or_else(|| ErrorKind::NoTopic.because(format!("topic {name} does not exist on this broker")))
    }

    pub fn by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Refuses a request whose topic has been deleted since it was looked up.
    pub fn check_not_deleted(&self, topic: &Topic) -> Result<()> {
        ensure!(self.by_id(topic.id).is_some(), NoTopic, "topic {} was deleted", topic.name());
        Ok(())
    }

    pub fn dedup_rule(&self, id: TopicId) -> Option<&DedupRule> {
        self.by_id(id)?.rules.dedup.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// How many topics were ever deleted.
    pub fn deletions(&self) -> u64 {
        u64::from(self.last_id.0).saturating_sub(self.len() as u64)
    }

    /// The id for a new topic, if there is room for one.
    pub fn next_id(&self) -> Result<TopicId> {
        ensure!(self.len() < MAX_TOPICS, Invalid, "a broker holds at most {MAX_TOPICS} topics");
        ensure!(self.last_id < TopicId::MAX, Invalid, "all topic numbers are used");
        Ok(TopicId(self.last_id.0 + 1))
    }

    pub(super) fn put(&mut self, id: TopicId, settings: TopicSettings) -> Arc<Topic> {
        let traffic = self.by_id(id).map_or_else(Arc::default, |old| old.traffic.clone());
        let topic = Arc::new(Topic { id, rules: TopicRules::of(&settings), settings, traffic });
        self.last_id = self.last_id.max(id);
        self.by_name.insert(topic.name().into(), topic.clone());
        self.by_id.insert(id, topic.clone());
        topic
    }

    pub(super) fn remove(&mut self, id: TopicId) {
        self.last_id = self.last_id.max(id);
        if let Some(topic) = self.by_id.remove(&id) {
            self.by_name.remove(topic.name());
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let topics = self.iter().map(|topic| Change::topic(topic.id, &topic.settings));
        // Deleting the last id first keeps it from being used again, whether or not its topic still exists.
        std::iter::once(Change::TopicDeleted { id: self.last_id }).chain(topics)
    }
}
