//! Time, behind a trait so that a test can own it. Rules take it as an argument.

use std::time::{Duration, Instant, SystemTime};

/// Both of a machine's clocks.
pub trait Clock: Send + Sync {
    /// Milliseconds since 1970. It can jump, so only times that users give or see follow it.
    fn wall_ms(&self) -> i64;
    /// Time since the clock was made. It never jumps, so leases and waits follow it.
    fn uptime(&self) -> Duration;
}

/// The machine's own clocks.
#[derive(Debug, Clone, Copy)]
pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The time `duration` after `time_ms`.
pub fn after(time_ms: i64, duration: Duration) -> i64 {
    time_ms.saturating_add(millis(duration))
}

/// The time `duration` before `time_ms`.
pub fn before(time_ms: i64, duration: Duration) -> i64 {
    time_ms.saturating_sub(millis(duration))
}
