//! What has gone into each topic, as monitoring systems want to know it.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_protocol::body::TopicConfig;
use ogive_protocol::{name, property};

use crate::draft::Draft;
use crate::sequencer::Step;
use crate::topic::Topic;
use crate::{Broker, Consumption, Histogram, Tally, Verdict};

/// What has gone into a topic since the broker started.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    /// The sizes of the messages that were to be delivered at once.
    pub plain: Histogram<6>,
    /// Of those with a timer.
    pub delayed: Histogram<6>,
    /// Of half messages.
    pub half: Histogram<6>,
    /// How far ahead its timers were set.
    pub delays: Histogram<6>,
    /// Timers that fired.
    pub fired: u64,
    /// Transactions that were committed.
    pub committed: u64,
    /// Transactions that were rolled back.
    pub rolled_back: u64,
}

impl Counts {
    /// The bounds of sizes.
    pub const BYTES: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
    /// The bounds of delays.
    pub const SECONDS: [u64; 6] = [60, 600, 3600, 43_200, 86_400, 259_200];
}

/// Not logged.
#[derive(Default)]
pub(crate) struct Traffic {
    pub sent: Tally,
    pub counts: Counts,
}

impl Traffic {
    pub fn count_verdict(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Commit => self.counts.committed += 1,
            Verdict::Rollback => self.counts.rolled_back += 1,
        }
    }

    /// The messages of a batch count as equal in size.
    #[inline]
    pub fn add(&mut self, uptime: Duration, count: usize, bytes: usize, is_half: bool, delay_ms: Option<i64>) {
        self.sent.add(uptime, count, bytes);
        let Counts { plain, delayed, half, delays, .. } = &mut self.counts;
        let sizes = match delay_ms {
            _ if is_half => half,
            None => plain,
            Some(delay_ms) => {
                delays.add(&Counts::SECONDS, delay_ms.max(0).unsigned_abs() / 1000, 1);
                delayed
            }
        };
        let each = if count > 1 { bytes / count } else { bytes };
        sizes.add(&Counts::BYTES, each as u64, count as u64);
        sizes.sum += (bytes - each * count) as u64;
    }
}

/// A topic as it is now.
#[derive(Debug, Clone)]
pub struct TopicReport {
    /// Its settings.
    pub config: TopicConfig,
    /// How many messages its queues hold.
    pub messages: u64,
    /// Messages a second that were sent to it lately.
    pub rate: f64,
    /// What has gone into it.
    pub counts: Counts,
}

impl Step<'_> {
    /// Counts a message under the topic that it came from, if `topic` is a group's dead letters.
    #[inline]
    pub fn count_if_dead(&self, topic: &Topic, draft: Draft<'_>) {
        if let Some(group) = topic.name().strip_prefix(name::DEAD_LETTER_PREFIX)
            && let Some(group) = self.state.groups.get(group)
        {
            let source = draft.property(property::RETRY_TOPIC).and_then(|source| self.state.topics.get(source));
            group.consumption.lock().entry(source.map_or(topic.id, |source| source.id)).or_default().dead += 1;
        }
    }
}

impl Broker {
    /// The span over which reports give rates.
    pub const LATELY: Duration = Duration::from_secs(10);

    /// One topic, or all.
    pub fn topic_reports(&self, only: Option<&str>) -> Vec<TopicReport> {
        let topics: Vec<_> = match only {
            Some(name) => self.state.read().topics.get(name).cloned().into_iter().collect(),
            None => self.state.read().topics.iter().cloned().collect(),
        };
        let uptime = self.clock.uptime();
        let reports = topics.iter().map(|topic| {
            let messages = topic.queues().map(|queue| self.store.bounds(queue)).map(|held| held.end - held.start).sum();
            let (sent, counts) = {
                let traffic = topic.traffic.lock();
                (traffic.sent.read_at(uptime), traffic.counts)
            };
            TopicReport { config: topic.config.clone(), messages, rate: sent.rate(Self::LATELY), counts }
        });
        reports.collect()
    }

    /// How many transactions wait for a verdict in each topic that has any.
    pub fn undecided_by_topic(&self) -> BTreeMap<String, u64> {
        let (state, mut counts) = (self.state.read(), BTreeMap::new());
        state.transactions.iter().for_each(|(_, half)| *counts.entry(half.topic).or_default() += 1);
        counts.into_iter().filter_map(|(id, count)| Some((state.topics.by_id(id)?.name().into(), count))).collect()
    }

    /// Each group's name, a topic's name, and what the one has done with the other.
    pub fn consumptions(&self) -> Vec<(String, String, Consumption)> {
        let mut all = Vec::new();
        for name in self.group_names() {
            let Some(group) = self.state.read().groups.get(&name).cloned() else { continue };
            let by_topic = group.consumption.lock().clone();
            all.extend(by_topic.into_iter().filter_map(|(id, consumption)| {
                Some((name.clone(), self.state.read().topics.by_id(id)?.name().into(), consumption))
            }));
        }
        all
    }
}
