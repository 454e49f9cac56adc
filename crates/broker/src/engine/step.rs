//! What a rule works with while the sequencer runs it.

use std::time::Duration;

use ogive_model::cluster::CATALOG;
use ogive_model::{QueueId, TopicSettings};
use ogive_node::{Members, Settings};
use ogive_store::Batch;
use parking_lot::Mutex;

use crate::metrics::Activity;
use crate::state::{Change, FORMAT_2, State};

/// A committed change to the topics, as name servers must learn it.
#[derive(Debug, Clone, PartialEq)]
pub enum TopicEvent {
    /// A topic was created or changed, and is to be routed like this.
    Put(TopicSettings),
    /// The topic of this name was deleted.
    Deleted(String),
}

/// The newest state, the frame that is being filled, and the time.
///
/// All that one job adds is in one frame, so it happens whole or not at all. What a job has added stays even if it then
/// returns an error.
pub(crate) struct Step<'a> {
    pub shard_name: &'a str,
    pub settings: &'a Settings,
    pub members: &'a Members,
    pub activity: &'a Mutex<Activity>,
    /// What is logged in it changes only through [`Step::change`].
    pub state: &'a mut State,
    pub batch: Batch<'a>,
    pub effects: &'a mut Effects,
    pub now_ms: i64,
    pub uptime: Duration,
    /// See [`super::Engine::generation`].
    pub generation: u64,
}

impl Step<'_> {
    /// Applies a change and logs it.
    pub fn change(&mut self, change: Change) {
        let encoded = change.encode(Vec::with_capacity(128));
        let applied = self.state.apply(change);
        // Once logged, such a record would keep every replica from starting.
        assert!(applied.is_ok(), "a change that was just made cannot be applied: {applied:?}");
        self.batch.log_change(&encoded);
    }

    /// Whether this log is a cluster's catalog.
    pub fn is_catalog(&self) -> bool {
        self.shard_name == CATALOG
    }

    /// Whether every replica can read the records of [`FORMAT_2`].
    pub fn has_format_2(&self) -> bool {
        self.batch.format() >= FORMAT_2
    }
}

/// Who must hear of a frame once it is committed.
#[derive(Default)]
pub(crate) struct Effects {
    /// The queues whose held pulls should look again.
    pub(super) queues: Vec<QueueId>,
    /// The earliest time at which one of its timers, transactions or redrives needs attention.
    pub(super) due_ms: Option<i64>,
    pub(super) topics: Vec<TopicEvent>,
    /// It makes a topic or a group of which a catalog must hear.
    pub(super) has_first_use: bool,
}

impl Effects {
    /// Has the pulls and pops that wait on `queue` look again.
    #[inline]
    pub fn wake(&mut self, queue: QueueId) {
        if self.queues.last() != Some(&queue) {
            self.queues.push(queue);
        }
    }

    pub fn wake_all(&mut self, queues: impl IntoIterator<Item = QueueId>) {
        self.queues.extend(queues);
    }

    /// Has the scheduler run no later than `due_ms`.
    pub fn schedule_at(&mut self, due_ms: i64) {
        self.due_ms = Some(self.due_ms.map_or(due_ms, |earliest| earliest.min(due_ms)));
    }

    pub fn announce(&mut self, event: TopicEvent) {
        self.topics.push(event);
    }

    pub fn announce_first_use(&mut self) {
        self.has_first_use = true;
    }
}
