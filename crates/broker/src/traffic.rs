//! What has gone into each topic, and how long requests took, as monitoring systems want to know it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use ogive_protocol::body::TopicConfig;
use ogive_protocol::{name, property};
use parking_lot::Mutex;

use crate::draft::Draft;
use crate::sequencer::Step;
use crate::topic::Topic;
use crate::{Broker, Consumption, Tally, Verdict};

/// Counts of values by size. Its bounds are not kept in it, since each topic has several.
#[derive(Debug, Clone, Copy)]
pub struct Histogram<const N: usize> {
    /// For each bound, the values that are above the one before and not above it.
    pub buckets: [u64; N],
    /// All values, those above the last bound too.
    pub count: u64,
    /// Their sum.
    pub sum: u64,
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self { buckets: [0; N], count: 0, sum: 0 }
    }
}

impl<const N: usize> Histogram<N> {
    #[inline]
    fn add(&mut self, bounds: &[u64; N], value: u64, times: u64) {
        if let Some((_, bucket)) = bounds.iter().zip(&mut self.buckets).find(|(bound, _)| value <= **bound) {
            *bucket += times;
        }
        self.count += times;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(times));
    }
}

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

/// A kind of request, and how it ended, in its protocol's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exchange {
    /// The request's code.
    pub request: i32,
    /// The answer's code.
    pub reply: i32,
    /// It may wait for a message.
    pub is_held: bool,
}

impl Exchange {
    /// The bounds of the time that one takes.
    pub const MICROSECONDS: [u64; 9] = [1000, 3000, 5000, 7000, 10_000, 100_000, 1_000_000, 2_000_000, 3_000_000];
}

/// Empty until somebody asks, so that nobody else pays for the timing.
pub(crate) type Latencies = OnceLock<Mutex<BTreeMap<Exchange, Histogram<9>>>>;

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

    /// The time to give to [`Broker::note_exchanges`], if requests are being timed.
    #[inline]
    pub fn start_timing(&self) -> Option<Duration> {
        self.meters.latencies.get().map(|_| self.clock.uptime())
    }

    /// Notes `count` requests that began at the same time and have just ended.
    #[inline]
    pub fn note_exchanges(&self, began: Option<Duration>, exchange: Exchange, count: usize) {
        // A client that an operator's request is passed on to chooses the reply's code.
        const MAX_KINDS: usize = 1024;
        let Some((began, latencies)) = began.zip(self.meters.latencies.get()) else { return };
        let (took, mut latencies) = (self.clock.uptime().saturating_sub(began), latencies.lock());
        if latencies.len() < MAX_KINDS || latencies.contains_key(&exchange) {
            latencies.entry(exchange).or_default().add(&Exchange::MICROSECONDS, took.as_micros() as u64, count as u64);
        }
    }

    /// How long requests have taken since this was first called.
    pub fn latencies(&self) -> BTreeMap<Exchange, Histogram<9>> {
        self.meters.latencies.get_or_init(Mutex::default).lock().clone()
    }
}
