//! Pulls and pops that are held until their queue changes.

use std::sync::Arc;

use ogive_model::{QueueId, TopicId};
use ogive_node::collections::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// What to wait on for a change in any queue of a topic.
pub(crate) fn any_queue(topic: TopicId) -> QueueId {
    QueueId { topic, queue: u32::MAX }
}

/// It has at most one entry a queue, and none for a queue that nobody has waited on since it last changed.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<QueueId, Arc<Notify>>>);

impl Waiters {
    /// Completes at the first change after this call, even if it is awaited only later.
    pub fn next_change(&self, queue: QueueId) -> OwnedNotified {
        self.0.lock().entry(queue).or_default().clone().notified_owned()
    }

    pub fn wake_all(&self) {
        for (_, waiting) in self.0.lock().drain() {
            waiting.notify_waiters();
        }
    }

    pub fn wake(&self, queues: &[QueueId]) {
        let mut waiters = self.0.lock();
        if waiters.is_empty() {
            return;
        }
        for queue in queues.iter().flat_map(|queue| [*queue, any_queue(queue.topic)]) {
            if let Some(waiting) = waiters.remove(&queue) {
                waiting.notify_waiters();
            }
        }
    }
}
