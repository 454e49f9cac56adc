//! Offsets that no longer hold: one beyond its queue's end, one in a deleted topic of the same name, one that was reached
//! under another subscription, or one from before its cohort was sent back.
//!
//! Such an offset says nothing of what was consumed. So it is never stored, and its consumer is sent back.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ogive_protocol::name;
use ogive_store::{QueueId, Wait};
use parking_lot::Mutex;

use crate::cohort::Standing;
use crate::refusal::ensure;
use crate::state::{Change, State};
use crate::topic::Topic;
use crate::{Broker, Client, Mode, Result};

/// A connection's further queues are not tracked. So many take 9 MiB.
const MAX_TRACKED_QUEUES: usize = 100_000;
/// Keeps one job's records well within a frame.
const QUEUES_A_JOB: usize = 1000;

/// What an offset in a queue holds under.
#[derive(Clone, Copy)]
struct Epoch {
    topic: u32,
    /// Half the key of the cohort by whose filter it was read, if that is known.
    subscription: Option<u64>,
    rewinds: u32,
}

/// What has changed since a connection last pulled a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Changed {
    Nothing,
    /// It has not pulled the queue before.
    Connection,
    /// It reads by other subscriptions, or its cohort was sent back.
    Cohort,
    Topic,
}

impl Epoch {
    fn since(self, before: Self) -> Changed {
        let has_resubscribed = self.subscription.zip(before.subscription).is_some_and(|(now, before)| now != before);
        if self.topic != before.topic {
            Changed::Topic
        } else if self.rewinds != before.rewinds || has_resubscribed {
            Changed::Cohort
        } else {
            Changed::Nothing
        }
    }
}

/// A queue as one connection reads it for one group.
#[derive(Clone, Copy)]
pub(crate) struct PulledQueue {
    /// A hash of group, topic name and queue.
    key: u64,
    epoch: Epoch,
}

impl PulledQueue {
    pub fn new(group: &str, topic: &Topic, queue: u32, standing: Standing) -> Self {
        let key = FixedState::default().hash_one((group, topic.name(), queue));
        let subscription = standing.key.map(|key| key.0 as u64);
        Self { key, epoch: Epoch { topic: topic.id, subscription, rewinds: standing.rewinds } }
    }
}

#[derive(Clone, Copy)]
struct LastPull {
    epoch: Epoch,
    is_trusted: bool,
    /// The commit with which it last came from a reset's target, and was told to move there.
    overruled_commit: Option<u64>,
    /// A commit that lies ahead of its pulls. The C++ client keeps its old one when it is sent back.
    outdated_commit: Option<u64>,
}

/// A connection's last pull of each queue.
#[derive(Default)]
pub(crate) struct PulledQueues(Mutex<HashMap<u64, LastPull>>);

impl PulledQueues {
    pub fn note_pull(&self, PulledQueue { key, epoch }: PulledQueue, offset: u64, commit: Option<u64>) -> Changed {
        let mut pulls = self.0.lock();
        if pulls.len() >= MAX_TRACKED_QUEUES && !pulls.contains_key(&key) {
            return Changed::Nothing;
        }
        let ahead = |commit: Option<u64>| commit.filter(|commit| *commit > offset);
        match pulls.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(LastPull {
                    epoch,
                    is_trusted: true,
                    overruled_commit: None,
                    outdated_commit: ahead(commit),
                });
                Changed::Connection
            }
            Entry::Occupied(entry) => {
                let last = entry.into_mut();
                last.is_trusted = true;
                last.outdated_commit = ahead(last.outdated_commit).or(ahead(commit));
                epoch.since(std::mem::replace(&mut last.epoch, epoch))
            }
        }
    }

    /// Notes that a reset overrules a pull's commit. False if this connection has been told so already, and keeps it.
    pub fn overrule(&self, queue: PulledQueue, commit: u64) -> bool {
        self.0.lock().get_mut(&queue.key).is_some_and(|last| last.overruled_commit.replace(commit) != Some(commit))
    }

    /// Until the connection pulls again, its commits move nothing forward: it was sent back, or may have read by
    /// a filter that is not its own.
    pub fn distrust(&self, queue: PulledQueue) {
        if let Some(last) = self.0.lock().get_mut(&queue.key) {
            last.is_trusted = false;
        }
    }

    fn has_pulled(&self, queue: PulledQueue) -> bool {
        self.0.lock().contains_key(&queue.key)
    }

    fn is_stale(&self, PulledQueue { key, epoch }: PulledQueue, commit: u64) -> bool {
        self.0.lock().get(&key).is_some_and(|last| {
            let is_outdated = last.outdated_commit.is_some_and(|outdated| commit >= outdated);
            !last.is_trusted || is_outdated || epoch.since(last.epoch) != Changed::Nothing
        })
    }
}

impl Broker {
    /// Refuses an offset that a consumer cannot have reached in this queue.
    pub(crate) fn check_commit(
        &self,
        state: &State,
        client: &Client,
        group: &str,
        topic: &Topic,
        (standing, queue): (Standing, QueueId),
        offset: u64,
    ) -> Result<()> {
        let committed = self.offset_for(state, group, standing, queue);
        let bounds = self.store.bounds(queue);
        // A slow consumer may be behind the queue's start, but nobody goes back there.
        let goes_back_too_far = offset < bounds.start && Some(offset) < committed;
        ensure!(
            offset <= bounds.end && !goes_back_too_far,
            Invalid,
            "offset {offset} is outside {} to {}, which queue {} of {} holds",
            bounds.start,
            bounds.end,
            queue.queue,
            topic.name()
        );
        let pulled_queue = PulledQueue::new(group, topic, queue.queue, standing);
        let is_doubtful = || {
            let is_going_back = standing.cohort.is_some() && state.is_going_back(group, queue);
            is_going_back || self.may_be_of_lost_end(state, group, topic, queue, offset)
        };
        let is_stale = match client.pulled_queues.has_pulled(pulled_queue) {
            true => client.pulled_queues.is_stale(pulled_queue, offset),
            false => is_doubtful(),
        };
        // A commit is ignored anyway while a reset waits for the consumer.
        let is_harmless = || Some(offset) <= committed || state.reset_target(group, standing, queue).is_some();
        ensure!(
            !is_stale || is_harmless(),
            Invalid,
            "offset {offset} of {} may not hold: the topic, the subscription or the group's place has changed, or the \
             broker has restarted, since this connection last pulled the queue",
            topic.name()
        );
        Ok(())
    }

    /// Whether an offset may have been reached in messages that a power cut, or a slave's promotion, has taken from the
    /// queue's end. New messages have those offsets now. That is so if the group had members before this broker started,
    /// which may yet come back, and the offset lies behind a message that was stored since and that it was never sent.
    pub(crate) fn may_be_of_lost_end(
        &self,
        state: &State,
        group: &str,
        topic: &Topic,
        queue: QueueId,
        offset: u64,
    ) -> bool {
        let settings = self.settings();
        let is_recent = self.clock.uptime() < state.locks.led_since().saturating_add(settings.member_timeout);
        let had_members = || {
            let oldest = state.cohorts.get(group).and_then(|cohorts| cohorts.readers(topic.name()).next());
            oldest.is_some_and(|oldest| oldest.id.was_formed_before(self.opened_at))
        };
        let is_new = |last: u64| match self.store.entries(queue, last, 1, Wait::No) {
            Ok(entries) => entries.first().is_some_and(|entry| entry.position >= self.opened_at),
            Err(_) => true,
        };
        settings.mode == Mode::Master
            && is_recent
            && had_members()
            && self.sent_to_any(state, group, topic, queue) < Some(offset)
            && offset.checked_sub(1).is_some_and(is_new)
    }

    fn sent_to_any(&self, state: &State, group: &str, topic: &Topic, queue: QueueId) -> Option<u64> {
        let cohorts = state.cohorts.get(group)?.readers(topic.name()).map(|cohort| Some(cohort.id));
        let readings = state.groups.get(group)?.reading.lock();
        cohorts.chain([None]).filter_map(|cohort| Some(readings.get(&(cohort, queue))?.sent)).max()
    }

    /// Where a pull goes on that asked for an offset beyond the queue's end. `committed` is its group's offset.
    pub(crate) fn instead_of_beyond(
        &self,
        group: &str,
        queue: QueueId,
        committed: Option<u64>,
        is_member: bool,
    ) -> u64 {
        let bounds = self.store.bounds(queue);
        match committed {
            Some(offset) if offset <= bounds.end => offset.max(bounds.start),
            Some(_) => bounds.start,
            // A queue that is shorter than a member remembers, and has lost nothing to retention, was made anew.
            None if is_member && bounds.start == 0 && !name::is_of_tools(group) => 0,
            None => bounds.end,
        }
    }

    /// Earlier releases stored offsets beyond their queues. What such a group has consumed is unknown, so it goes back
    /// to the queue's start.
    pub(crate) fn mend_offsets(&self) {
        let beyond: Vec<(String, QueueId)> = {
            let state = self.state.read();
            let beyond = state.offsets.iter().filter(|(_, queue, offset)| *offset > self.store.bounds(*queue).end);
            beyond.map(|(group, queue, _)| (group.clone(), queue)).collect()
        };
        for queues in beyond.chunks(QUEUES_A_JOB).map(<[_]>::to_vec) {
            drop(self.write(queues.len() * 256, move |step| {
                for (group, queue) in queues {
                    // This end counts what is not committed yet, which a new leader may have much of.
                    let bounds = step.batch.bounds(queue);
                    let Some(offset) = step.state.offsets.get(&group, queue).filter(|offset| *offset > bounds.end)
                    else {
                        continue;
                    };
                    let topic = step.state.topics.by_id(queue.topic).map(|topic| topic.name());
                    tracing::warn!(
                        group,
                        topic,
                        queue = queue.queue,
                        "offset {offset} lies beyond the queue's end, {}, so the group goes back to {}",
                        bounds.end,
                        bounds.start
                    );
                    step.change(Change::Reset { group, offsets: vec![(queue, bounds.start)] });
                }
                Ok(())
            }));
        }
    }
}
