//! A machine's clocks, which follow its process's runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use ogive_node::Clock;
use tokio::time::Instant;

use crate::time::now;

/// Every run starts on 15 January 2027.
const START_MS: i64 = 1_800_000_000_000;

/// What a wall clock shows at a time of the simulation, if it has been set `offset_ms` ahead.
pub fn wall_ms(time: Duration, offset_ms: i64) -> i64 {
    START_MS + time.as_millis() as i64 + offset_ms
}

/// It is right only inside the runtime in which it was made.
pub struct SimulatedClock {
    started: Instant,
    started_at: Duration,
    offset_ms: Arc<AtomicI64>,
}

impl SimulatedClock {
    pub fn new(offset_ms: Arc<AtomicI64>) -> Self {
        Self { started: Instant::now(), started_at: now(), offset_ms }
    }
}

impl Clock for SimulatedClock {
    fn wall_ms(&self) -> i64 {
        wall_ms(self.started_at + self.uptime(), self.offset_ms.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}
