//! How long requests take.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Broker, Histogram};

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

impl Broker {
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
