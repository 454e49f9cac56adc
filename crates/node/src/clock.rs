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

/// Shortens a wait of at least a `beat`, so that it ends when the uptime is a multiple of that. The routine work of all of
/// a node's shards then takes one waking, which is most of its cost.
pub fn on_the_beat(wait: Duration, beat: Duration, uptime: Duration) -> Duration {
    /// A timer may wake this much before the beat that it was set for.
    const EARLY: Duration = Duration::from_millis(5);

    assert!(wait >= beat, "a wait of {wait:?} may hold no beat");
    let past_the_beat = (uptime + wait + EARLY).as_micros() % beat.as_micros();
    wait + EARLY - Duration::from_micros(past_the_beat as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_on_its_last_beat_and_an_early_timer_does_not_ring_twice() {
        let ms = Duration::from_millis;
        let waits = [0, 3, 1500, 1998].map(|uptime| on_the_beat(ms(2000), ms(2000), ms(uptime)));
        assert_eq!(waits, [2000, 1997, 500, 2002].map(ms));
        assert_eq!(on_the_beat(ms(10_000), ms(1000), ms(300)), ms(9700));
    }
}
