//! The locks that let a client consume a queue in order. Who holds one is logged, and until when is volatile.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::{QueueId, TopicId};
use ogive_node::collections::HashMap;

use super::change::Change;
use super::cohorts::CohortId;
use super::topic_index::{TopicIndex, queues_of};

/// The Java client trusts a lock for 30 s. Twice that keeps two holders apart.
const LOCK_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Lock {
    /// A client id.
    pub holder: String,
    /// The cohort within which it holds. Without one it holds for the whole group.
    pub cohort: Option<CohortId>,
    /// This is an uptime.
    expires_at: Duration,
}

impl Lock {
    pub fn is_running(&self, uptime: Duration) -> bool {
        uptime < self.expires_at
    }

    /// Volatile: lets it run for its whole time again.
    pub fn renew(&mut self, uptime: Duration) {
        self.expires_at = uptime + LOCK_TIME;
    }
}

#[derive(Default)]
pub(crate) struct LockTable {
    by_group: HashMap<String, BTreeMap<QueueId, Vec<Lock>>>,
    groups: TopicIndex,
}

impl LockTable {
    /// A group's locks on a queue, of which each cohort has at most one.
    pub fn on(&self, group: &str, queue: QueueId) -> impl Iterator<Item = &Lock> {
        self.by_group.get(group).and_then(|locks| locks.get(&queue)).into_iter().flatten()
    }

    pub fn held_by(&self, group: &str, queue: QueueId, client_id: &str) -> Option<&Lock> {
        self.on(group, queue).find(|lock| lock.holder == client_id)
    }

    /// Whether a group has a lock that is still running.
    pub fn any_running(&self, group: &str, uptime: Duration) -> bool {
        let mut locks = self.by_group.get(group).into_iter().flat_map(BTreeMap::values).flatten();
        locks.any(|lock| lock.is_running(uptime))
    }

    /// The records that would free the locks which have run out.
    pub fn releases_of_expired(&self, uptime: Duration) -> impl Iterator<Item = Change> {
        let expired = self.iter().filter(move |(_, _, lock)| !lock.is_running(uptime));
        expired.map(|(group, queue, lock)| Change::lock(group, queue, lock.cohort, None))
    }

    /// Volatile: renews the lock that a client holds on a queue. A lock that was just logged runs only after this.
    pub fn renew(&mut self, group: &str, queue: QueueId, client_id: &str, uptime: Duration) {
        let locks = self.by_group.get_mut(group).and_then(|locks| locks.get_mut(&queue));
        #[expect(clippy::expect_used, reason = "the caller has found or logged the lock")]
        let lock =
            locks.into_iter().flatten().find(|lock| lock.holder == client_id).expect("the client holds the lock");
        lock.renew(uptime);
    }

    pub(super) fn renew_all(&mut self, uptime: Duration) {
        for lock in self.by_group.values_mut().flat_map(BTreeMap::values_mut).flatten() {
            lock.renew(uptime);
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&String, QueueId, &Lock)> {
        self.by_group.iter().flat_map(|(group, queues)| {
            queues.iter().flat_map(move |(queue, locks)| locks.iter().map(move |lock| (group, *queue, lock)))
        })
    }

    pub(super) fn set(&mut self, group: String, queue: QueueId, cohort: Option<CohortId>, holder: Option<String>) {
        self.groups.insert(queue.topic, &group);
        let queues = self.by_group.entry(group.clone()).or_default();
        let locks = queues.entry(queue).or_default();
        locks.retain(|lock| lock.cohort != cohort);
        if let Some(holder) = holder {
            locks.push(Lock { holder, cohort, expires_at: Duration::ZERO });
        }

        if locks.is_empty() {
            queues.remove(&queue);
        }
        if queues.range(queues_of(queue.topic)).next().is_none() {
            self.groups.remove(queue.topic, &group);
        }
        if queues.is_empty() {
            self.by_group.remove(&group);
        }
    }

    pub(super) fn drop_topic(&mut self, id: TopicId) {
        for group in self.groups.take(id) {
            #[expect(clippy::expect_used, reason = "a group leaves the index when it leaves the table")]
            let locks = self.by_group.get_mut(&group).expect("an indexed group has locks");
            locks.extract_if(queues_of(id), |_, _| true).for_each(drop);
            if locks.is_empty() {
                self.by_group.remove(&group);
            }
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|(group, queue, lock)| Change::lock(group, queue, lock.cohort, Some(lock.holder.clone())))
    }
}
