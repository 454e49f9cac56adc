//! What a broker has done since it started, and what it holds.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ogive_store::{Positions, Space, Totals};
use parking_lot::Mutex;

use crate::{Broker, Result};

/// Rates are given over these spans.
const SPANS: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(60), Duration::from_secs(600)];
/// One a second, for the longest span.
const MAX_SAMPLES: usize = 601;

/// A count, and how fast it has grown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    /// Since the start.
    pub count: u64,
    /// The bytes of what was counted.
    pub bytes: u64,
    /// A second, over the last ten seconds, minute and ten minutes.
    pub per_second: [f64; 3],
}

/// A broker's figures.
#[derive(Debug, Clone, Copy)]
pub struct Stats {
    /// When it started, by the wall clock.
    pub started_ms: i64,
    /// Messages that producers sent.
    pub sent: Rates,
    /// Messages that consumers pulled.
    pub pulled: Rates,
    /// Pulls that found nothing.
    pub missed: Rates,
    /// How many topics it has.
    pub topics: usize,
    /// How many groups it has.
    pub groups: usize,
    /// How many transactions wait for a verdict.
    pub undecided: usize,
    /// How far its log has come.
    pub positions: Positions,
    /// What its log holds.
    pub totals: Totals,
    /// How full its disk is.
    pub space: Space,
}

#[derive(Default)]
pub(crate) struct Meter {
    count: AtomicU64,
    bytes: AtomicU64,
    /// The count at each uptime, newest first.
    samples: Mutex<VecDeque<(Duration, u64)>>,
}

impl Meter {
    pub fn add(&self, count: usize, bytes: usize) {
        self.count.fetch_add(count as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn rates(&self, uptime: Duration) -> Rates {
        let samples = self.samples.lock();
        let count = self.count.load(Relaxed);
        let rate = |span| {
            let oldest = samples.iter().take_while(|(at, _)| uptime.saturating_sub(*at) <= span).last();
            oldest.map_or(0.0, |(at, then)| (count - then) as f64 / uptime.saturating_sub(*at).as_secs_f64().max(1.0))
        };
        Rates { count, bytes: self.bytes.load(Relaxed), per_second: SPANS.map(rate) }
    }
}

#[derive(Default)]
pub(crate) struct Meters {
    started_ms: i64,
    pub sent: Meter,
    pub pulled: Meter,
    pub missed: Meter,
    last_damage: Mutex<String>,
}

impl Meters {
    pub fn new(started_ms: i64) -> Self {
        Self { started_ms, ..Self::default() }
    }

    pub fn sample(&self, uptime: Duration) {
        for meter in [&self.sent, &self.pulled, &self.missed] {
            let mut samples = meter.samples.lock();
            samples.truncate(MAX_SAMPLES - 1);
            samples.push_front((uptime, meter.count.load(Relaxed)));
        }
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
        let state = self.state.read();
        Ok(Stats {
            started_ms: self.meters.started_ms,
            sent: self.meters.sent.rates(uptime),
            pulled: self.meters.pulled.rates(uptime),
            missed: self.meters.missed.rates(uptime),
            topics: state.topics.len(),
            groups: state.groups.len(),
            undecided: state.transactions.len(),
            positions: self.store.positions(),
            totals: self.store.totals(),
            space,
        })
    }
}
