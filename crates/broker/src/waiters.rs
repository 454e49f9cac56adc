//! Pulls that are held until their queue changes.

use std::sync::Arc;

use foldhash::HashMap;
use ogive_store::QueueId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// What to wait on for a change in any queue of a topic.
pub(crate) fn any_queue(topic: u32) -> QueueId {
    QueueId { topic, queue: u32::MAX }
}

/// At most one entry a queue, and none for a queue that nobody has waited on since it last changed.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<QueueId, Arc<Notify>>>);

impl Waiters {
    /// Completes at the first change after this call, even if it is awaited only later.
    pub fn next_change(&self, queue: QueueId) -> OwnedNotified {
        self.0.lock().entry(queue).or_default().clone().notified_owned()
    }

    pub fn wake_all(&self) {
        self.0.lock().drain().for_each(|(_, waiting)| waiting.notify_waiters());
    }

    pub fn wake(&self, queues: &[QueueId]) {
        let mut waiters = self.0.lock();
        if !waiters.is_empty() {
            let all = queues.iter().flat_map(|queue| [*queue, any_queue(queue.topic)]);
            all.filter_map(|queue| waiters.remove(&queue)).for_each(|waiting| waiting.notify_waiters());
        }
    }
}
