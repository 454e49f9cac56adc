//! How long requests take, by protocol and by how they end.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ogive_broker::Histogram;
use ogive_node::{Clock, Protocol};
use parking_lot::Mutex;

/// The bounds of the time that a request takes.
pub const LATENCY_BOUNDS_US: [u64; 9] = [1000, 3000, 5000, 7000, 10_000, 100_000, 1_000_000, 2_000_000, 3_000_000];
/// The most kinds of exchange that are told apart. Another node chooses the code of a reply that is passed on.
const MAX_KINDS: usize = 1024;

/// A request or a reply, as its protocol knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// By a number.
    Number(i32),
    /// By a name.
    Name(&'static str),
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// It was carried out, and answered.
    Success,
    /// It was carried out, and its client wanted no answer.
    OneWay,
    /// It was refused, or it failed.
    Failure,
}

/// A kind of request, and how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exchange {
    /// The protocol by which it came.
    pub protocol: Protocol,
    /// What was asked.
    pub request: Code,
    /// What was answered.
    pub reply: Code,
    /// How it ended.
    pub ending: Ending,
    /// It may wait for a message.
    pub is_held: bool,
}

/// When a request began, if requests are being timed.
#[derive(Debug, Clone, Copy)]
pub struct Began(Option<Duration>);

/// Times requests from the first time that anybody asks for the result, so that nobody else pays for it.
pub struct RequestMeter {
    clock: Arc<dyn Clock>,
    latencies: OnceLock<Mutex<BTreeMap<Exchange, Histogram<9>>>>,
}

impl RequestMeter {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, latencies: OnceLock::new() }
    }

    /// Notes that a request begins.
    #[inline]
    pub fn begin(&self) -> Began {
        Began(self.latencies.get().map(|_| self.clock.uptime()))
    }

    /// Notes that `count` requests which began together have ended alike.
    #[inline]
    pub fn end(&self, began: Began, count: usize, exchange: impl FnOnce() -> Exchange) {
        let (Began(Some(began)), Some(latencies)) = (began, self.latencies.get()) else { return };
        let took = self.clock.uptime().saturating_sub(began);
        let exchange = exchange();
        let mut latencies = latencies.lock();
        if latencies.len() < MAX_KINDS || latencies.contains_key(&exchange) {
            latencies.entry(exchange).or_default().add(&LATENCY_BOUNDS_US, took.as_micros() as u64, count as u64);
        }
    }

    /// How long requests have taken since this was first called.
    pub fn latencies(&self) -> BTreeMap<Exchange, Histogram<9>> {
        self.latencies.get_or_init(Mutex::default).lock().clone()
    }
}
