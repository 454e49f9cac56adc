//! What has gone into each topic, as monitoring systems want to know it.

use std::time::Duration;

use super::histogram::Histogram;
use super::rate_counter::RateCounter;

/// What has gone into a topic since the shard started.
#[derive(Debug, Clone, Copy, Default)]
pub struct TopicCounts {
    /// The sizes of the messages that were to be delivered at once.
    pub plain: Histogram<6>,
    /// The sizes of those with a timer.
    pub delayed: Histogram<6>,
    /// The sizes of half messages.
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

impl TopicCounts {
    /// The bounds of sizes.
    pub const BYTES: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
    /// The bounds of delays.
    pub const SECONDS: [u64; 6] = [60, 600, 3600, 43_200, 86_400, 259_200];
}

/// Which histogram a send belongs in.
#[derive(Clone, Copy)]
pub(crate) enum SendKind {
    Plain,
    Delayed { delay_ms: i64 },
    Half,
}

/// All counters of one topic.
#[derive(Default)]
pub(crate) struct Traffic {
    pub sent: RateCounter,
    pub counts: TopicCounts,
}

impl Traffic {
    /// Counts one send. The messages of a batch count as equal in size.
    #[inline]
    pub fn add(&mut self, uptime: Duration, kind: SendKind, count: usize, bytes: usize) {
        self.sent.add(uptime, count, bytes);
        let sizes = match kind {
            SendKind::Plain => &mut self.counts.plain,
            SendKind::Half => &mut self.counts.half,
            SendKind::Delayed { delay_ms } => {
                self.counts.delays.add(&TopicCounts::SECONDS, delay_ms.max(0).unsigned_abs() / 1000, 1);
                &mut self.counts.delayed
            }
        };
        let each = if count > 1 { bytes / count } else { bytes };
        sizes.add(&TopicCounts::BYTES, each as u64, count as u64);
        sizes.sum += (bytes - each * count) as u64;
    }
}
