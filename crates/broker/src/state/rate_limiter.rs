//! Spacing messages out evenly, for the rate limits of topics, groups and redrives. All of it is volatile.

use std::time::Duration;

use parking_lot::Mutex;

/// After a quiet time, this much of the rate passes at once.
const BURST: Duration = Duration::from_secs(1);
/// One request gets no more than a second's messages divided by this, so that queues take turns.
const TURNS_A_SECOND: u32 = 10;

/// A leaky bucket.
pub(crate) struct RateLimiter {
    per_second: u32,
    /// The uptime by which all that was let through would have passed at exactly that rate, plus [`BURST`].
    level: Mutex<Duration>,
}

impl RateLimiter {
    pub fn new(per_second: u32) -> Self {
        Self { per_second: per_second.max(1), level: Mutex::default() }
    }

    pub fn per_second(&self) -> u32 {
        self.per_second
    }

    /// The most messages that one request should take.
    pub fn turn_size(&self) -> u32 {
        self.per_second.div_ceil(TURNS_A_SECOND)
    }

    /// Reserves `count` messages and says how long they must wait, unless that is longer than `max_wait`. Those before
    /// them decide the wait, so a batch of any size has its turn.
    pub fn reserve(&self, count: u32, uptime: Duration, max_wait: Duration) -> Option<Duration> {
        let mut level = self.level.lock();
        let wait = (*level + self.time_for(1)).saturating_sub(uptime + BURST);
        if wait > max_wait {
            return None;
        }
        *level = uptime.max(*level) + self.time_for(count);
        Some(wait)
    }

    /// Gives back messages that were reserved and not used.
    pub fn release(&self, count: u32) {
        let mut level = self.level.lock();
        *level = level.saturating_sub(self.time_for(count));
    }

    fn time_for(&self, count: u32) -> Duration {
        Duration::from_secs(count.into()) / self.per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_the_rate_holds() {
        let limiter = RateLimiter::new(100);
        let start = Duration::from_secs(50);
        let waits = Vec::from_iter(std::iter::from_fn(|| limiter.reserve(1, start, Duration::from_secs(1))));
        assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 100);
        assert_eq!((waits.len(), waits[100], waits[199]), (200, Duration::from_millis(10), Duration::from_secs(1)));
        let later = (1..=10_000).map(|millis| start + Duration::from_millis(1000 + millis));
        assert_eq!(later.filter_map(|uptime| limiter.reserve(1, uptime, Duration::ZERO)).count(), 1000);
    }
}
