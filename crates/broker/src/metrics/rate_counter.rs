//! A count that can say how much of it fell in the last minute, hour or day. It costs nothing while it is idle.

use std::time::Duration;

/// Marks are at least this far apart.
const FINEST: Duration = Duration::from_secs(1);
/// Older marks are up to this share of their age apart, which keeps a day in under a hundred. So a span of steady
/// traffic is counted short by at most this share, and its rate stays right.
const AGE_PER_GAP: u32 = 8;
const LONGEST: Duration = Duration::from_hours(48);

/// How much happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    /// Messages.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The requests that carried them.
    pub requests: u64,
}

/// What has happened since the shard started, and when.
#[derive(Debug, Clone, Default)]
pub struct RateCounter {
    /// All of it.
    pub total: Amount,
    /// The total just before an addition, with that addition's uptime. The oldest comes first.
    marks: Vec<(Duration, Amount)>,
    /// The uptime at which this copy was read.
    now: Duration,
}

impl RateCounter {
    /// Counts one request.
    pub(crate) fn add(&mut self, uptime: Duration, count: usize, bytes: usize) {
        if self.marks.last().is_none_or(|(at, _)| uptime >= *at + FINEST) {
            self.thin_marks(uptime);
            self.marks.push((uptime, self.total));
        }
        self.total.count += count as u64;
        self.total.bytes += bytes as u64;
        self.total.requests += 1;
    }

    fn thin_marks(&mut self, uptime: Duration) {
        let mut last_kept = None;
        self.marks.retain(|&(at, _)| {
            let age = uptime.saturating_sub(at);
            let is_kept = age <= LONGEST && last_kept.is_none_or(|before| at - before >= age / AGE_PER_GAP / 2);
            if is_kept {
                last_kept = Some(at);
            }
            is_kept
        });
    }

    /// A copy whose spans end at `uptime`.
    pub(crate) fn read_at(&self, uptime: Duration) -> Self {
        Self { now: uptime, ..self.clone() }
    }

    /// What happened within the last `span`, and the seconds over which to spread it for a rate.
    pub fn within(&self, span: Duration) -> (Amount, f64) {
        let age = |at: &Duration| self.now.saturating_sub(*at);
        let Some((at, then)) = self.marks.iter().find(|(at, _)| age(at) <= span) else {
            return (Amount::default(), 1.0);
        };
        let amount = Amount {
            count: self.total.count - then.count,
            bytes: self.total.bytes - then.bytes,
            requests: self.total.requests - then.requests,
        };
        let covered = if age(at) >= span - span / AGE_PER_GAP { age(at) } else { span.min(self.now) };
        (amount, covered.max(FINEST).as_secs_f64())
    }

    /// Messages a second over the last `span`.
    pub fn rate(&self, span: Duration) -> f64 {
        let (amount, seconds) = self.within(span);
        amount.count as f64 / seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_steady_traffic_keeps_its_rate_in_few_marks() {
        let mut counter = RateCounter::default();
        for second in 0..100_000 {
            counter.add(Duration::from_secs(second), 5, 50);
        }
        assert!(counter.marks.len() < 150, "{}", counter.marks.len());
        let read = counter.read_at(Duration::from_secs(100_000));
        for span in [10, 60, 3600, 86_400].map(Duration::from_secs) {
            assert_eq!(read.rate(span), 5.0);
            assert!((span.as_secs() * 7 / 8..=span.as_secs()).contains(&read.within(span).0.requests));
        }
    }

    #[test]
    fn a_burst_leaves_each_span_when_that_has_passed() {
        let mut counter = RateCounter::default();
        counter.add(Duration::from_secs(1000), 120, 0);
        assert_eq!(counter.read_at(Duration::from_secs(1030)).rate(Duration::from_secs(60)), 2.0);
        let later = counter.read_at(Duration::from_secs(1061));
        assert_eq!(later.within(Duration::from_secs(60)).0, Amount::default());
        assert_eq!(later.within(Duration::from_secs(3600)).0, Amount { count: 120, bytes: 0, requests: 1 });
    }
}
