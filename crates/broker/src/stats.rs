//! What a broker has done since it started, and what it holds.

use std::sync::Arc;
use std::time::Duration;

use ogive_store::{Positions, Space, Totals};
use parking_lot::Mutex;

use crate::group::Group;
use crate::{Broker, Client, Result, Tally};

/// What a broker has done since it started.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    /// Messages that producers sent.
    pub sent: Tally,
    /// Messages that consumers pulled.
    pub pulled: Tally,
    /// Pulls that found nothing.
    pub missed: Tally,
    /// Timers that were set by a send.
    pub scheduled: Tally,
    /// Timers that fired.
    pub fired: Tally,
    /// Syncs of the log, with microseconds in place of bytes.
    pub syncs: Tally,
    /// The longest that a write has waited for its commit.
    pub slowest_write: Duration,
    /// The longest that a pull has spent reading.
    pub slowest_read: Duration,
}

/// What a group has done with one topic since the broker started.
#[derive(Debug, Clone, Default)]
pub struct Consumption {
    /// Messages that it pulled.
    pub pulled: Tally,
    /// Messages that it sent back.
    pub retried: Tally,
    /// Messages that became its dead letters.
    pub dead: u64,
    /// What of `pulled` it popped, and what it did then.
    pub popped: PopCounts,
}

/// What a group has done with the leases of one topic.
#[derive(Debug, Clone, Copy, Default)]
pub struct PopCounts {
    /// Pops that gave it messages, and changes of a message's invisible time.
    pub leases: u64,
    /// Messages that it acknowledged.
    pub acknowledged: u64,
    /// Messages that it was given again, because their lease had ended.
    pub redelivered: u64,
    /// Their bytes.
    pub redelivered_bytes: u64,
}

/// A broker's figures.
#[derive(Debug, Clone)]
pub struct Stats {
    /// When it started, by the wall clock.
    pub started_ms: i64,
    /// What it has done since.
    pub activity: Activity,
    /// How many topics it has.
    pub topics: usize,
    /// How many groups it has.
    pub groups: usize,
    /// How many transactions wait for a verdict.
    pub undecided: usize,
    /// How many writes wait for the sequencer.
    pub queued_writes: usize,
    /// How long the oldest write that is not committed has waited.
    pub oldest_write: Duration,
    /// How far its log has come.
    pub positions: Positions,
    /// What its log holds.
    pub totals: Totals,
    /// How full its disk is.
    pub space: Space,
}

#[derive(Default)]
pub(crate) struct Meters {
    started_ms: i64,
    pub activity: Mutex<Activity>,
    pub latencies: crate::latency::Latencies,
    last_damage: Mutex<String>,
}

impl Meters {
    pub fn new(started_ms: i64) -> Self {
        Self { started_ms, ..Self::default() }
    }

    pub fn note_write(&self, waited: Duration) {
        let mut activity = self.activity.lock();
        activity.slowest_write = activity.slowest_write.max(waited);
    }

    /// Logs a failed read once, however often a consumer runs into it.
    pub fn report_damage(&self, error: &ogive_store::Error) {
        let text = error.to_string();
        if std::mem::replace(&mut *self.last_damage.lock(), text.clone()) != text {
            tracing::error!("{text}");
        }
    }
}

impl Broker {
    /// Its figures.
    pub fn stats(&self) -> Result<Stats> {
        let (uptime, space) = (self.clock.uptime(), self.store.space()?);
        let mut activity = self.meters.activity.lock().clone();
        let Activity { sent, pulled, missed, scheduled, fired, syncs, .. } = &mut activity;
        [sent, pulled, missed, scheduled, fired, syncs].into_iter().for_each(|tally| *tally = tally.read_at(uptime));
        let oldest_write =
            self.uncommitted.lock().front().map_or(Duration::ZERO, |oldest| uptime.saturating_sub(oldest.at));
        let state = self.state.read();
        Ok(Stats {
            started_ms: self.meters.started_ms,
            activity,
            topics: state.topics.len(),
            groups: state.groups.len(),
            undecided: state.transactions.len(),
            queued_writes: self.jobs.len(),
            oldest_write,
            positions: self.store.positions(),
            totals: self.store.totals(),
            space,
        })
    }

    /// Runs `work` that walks all topics or groups on a thread that may take its time, in its turn among a client's reads.
    pub async fn walk<T: Send + 'static>(
        self: &Arc<Self>,
        client: &Client,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_disk(client, work).await
    }

    /// The time since the broker started, which never jumps.
    pub fn uptime(&self) -> Duration {
        self.clock.uptime()
    }

    /// Counts messages that were read for a group since the uptime `began`.
    pub(crate) fn count_delivery(&self, group: &Group, topic: u32, began: Duration, count: usize, bytes: usize) {
        self.count_delivery_with(group, topic, began, (count, bytes), |_| {});
    }

    /// The same, and counts a pop in the same step, so that no scrape takes its retries for first deliveries.
    #[inline]
    pub(crate) fn count_delivery_with(
        &self,
        group: &Group,
        topic: u32,
        began: Duration,
        (count, bytes): (usize, usize),
        count_pop: impl FnOnce(&mut PopCounts),
    ) {
        let uptime = self.clock.uptime();
        let mut by_topic = group.consumption.lock();
        let consumption = by_topic.entry(topic).or_default();
        consumption.pulled.add(uptime, count, bytes);
        count_pop(&mut consumption.popped);
        drop(by_topic);
        let mut activity = self.meters.activity.lock();
        activity.pulled.add(uptime, count, bytes);
        activity.slowest_read = activity.slowest_read.max(uptime.saturating_sub(began));
    }

    /// What producers have sent to a topic.
    pub fn sent_to(&self, topic: &str) -> Tally {
        self.state
            .read()
            .topics
            .get(topic)
            .map(|topic| topic.traffic.lock().sent.read_at(self.clock.uptime()))
            .unwrap_or_default()
    }

    /// What a group has done with a topic.
    pub fn consumption(&self, group: &str, topic: &str) -> Consumption {
        let (state, uptime) = (self.state.read(), self.clock.uptime());
        let found = state.groups.get(group).zip(state.topics.get(topic));
        let found = found.and_then(|(group, topic)| group.consumption.lock().get(&topic.id).cloned());
        let found = found.unwrap_or_default();
        Consumption { pulled: found.pulled.read_at(uptime), retried: found.retried.read_at(uptime), ..found }
    }
}
