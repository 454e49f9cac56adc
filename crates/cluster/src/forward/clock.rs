//! The clock by which a leader judges the deadlines of forwarded requests, and a follower's readings of it.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A node's clock for deadlines. It never jumps, and means nothing to another run of the node.
#[derive(Clone, Copy)]
pub(super) struct DeadlineClock {
    /// A random number that tells this run from others.
    run: u64,
    started_at: Instant,
}

/// A time on a [`DeadlineClock`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ClockTime {
    pub(super) run: u64,
    pub(super) ms: u64,
}

/// What another node's clock showed, no later than `at`.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    time: ClockTime,
    at: Instant,
}

impl DeadlineClock {
    pub fn new() -> io::Result<Self> {
        let run = getrandom::u64().map_err(io::Error::other)?;
        Ok(Self { run, started_at: Instant::now() })
    }

    pub fn now(&self) -> ClockTime {
        ClockTime { run: self.run, ms: self.started_at.elapsed().as_millis() as u64 }
    }

    /// Whether `deadline` is a time on this clock that has passed.
    pub fn is_past(&self, deadline: ClockTime) -> bool {
        deadline.run == self.run && deadline.ms < self.now().ms
    }
}

impl ClockTime {
    /// What tells the run of its node from others.
    pub fn run(self) -> u64 {
        self.run
    }

    /// For how long that node has run.
    pub fn uptime(self) -> Duration {
        Duration::from_millis(self.ms)
    }
}

impl ClockReading {
    pub fn taken_now(time: ClockTime) -> Self {
        Self { time, at: Instant::now() }
    }

    /// What that clock will show at `then`, at least.
    pub fn time_at(&self, then: Instant) -> ClockTime {
        let later_ms = then.saturating_duration_since(self.at).as_millis() as u64;
        ClockTime { ms: self.time.ms.saturating_add(later_ms), ..self.time }
    }
}
