//! Rate limits on a topic's sends and a group's deliveries, and pausing a group.
//!
//! Clients are slowed rather than refused, so they need not know: a send is answered later, and a pull or a pop is held.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::attribute::{self, CONSUME_RATE, PAUSED};
use parking_lot::Mutex;

use crate::group::Group;
use crate::refusal::ensure;
use crate::topic::Topic;
use crate::{Broker, Pending, Result};

/// After a quiet time, this much of the rate passes at once.
const BURST: Duration = Duration::from_secs(1);
/// A send that would have to wait longer is refused. Producers give up after 3 s.
const LONGEST_SEND_WAIT: Duration = Duration::from_secs(1);
/// A consumer that is kept waiting looks this often whether the group's settings have changed.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// One pull gets no more than a second's messages divided by this, so that queues take turns.
const TURNS_A_SECOND: u32 = 10;

/// Spaces messages out evenly. It is not logged.
pub(crate) struct Pace {
    pub per_second: u32,
    /// The uptime by which all that was let through would have passed at exactly that rate, plus [`BURST`].
    level: Mutex<Duration>,
}

impl Pace {
    pub fn new(per_second: u32) -> Self {
        Self { per_second: per_second.max(1), level: Mutex::default() }
    }

    pub fn of(attributes: &BTreeMap<String, String>, name: &str) -> Option<Self> {
        Some(Self::new(attribute::parse_rate(attributes.get(name)?).ok()?))
    }

    fn time_for(&self, count: u32) -> Duration {
        Duration::from_secs(count.into()) / self.per_second
    }

    pub fn a_turn(&self) -> u32 {
        self.per_second.div_ceil(TURNS_A_SECOND)
    }

    /// Books `count` messages and says how long they must wait, unless that is longer than `patience`. Those before
    /// them decide the wait, so a batch of any size has its turn.
    pub fn book(&self, count: u32, uptime: Duration, patience: Duration) -> Option<Duration> {
        let mut level = self.level.lock();
        let wait = (*level + self.time_for(1)).saturating_sub(uptime + BURST);
        (wait <= patience).then(|| *level = uptime.max(*level) + self.time_for(count)).map(|()| wait)
    }
}

impl Topic {
    /// How long the answer to a send of `count` messages must wait.
    #[inline]
    pub fn throttle(&self, count: usize, uptime: Duration) -> Result<Duration> {
        let Some(pace) = &self.pace else { return Ok(Duration::ZERO) };
        let (wait, rate) = (pace.book(count as u32, uptime, LONGEST_SEND_WAIT), pace.per_second);
        ensure!(
            wait.is_some(),
            Busy,
            "topic {} takes {rate} messages a second ({})",
            self.name(),
            attribute::SEND_RATE
        );
        Ok(wait.unwrap_or_default())
    }
}

/// What holds a group back.
pub(crate) enum Gate {
    Paused,
    Paced(Arc<Pace>),
}

impl Gate {
    pub fn of(attributes: &BTreeMap<String, String>) -> Option<Self> {
        let paused = attributes.get(PAUSED).is_some_and(|value| value == "true").then_some(Self::Paused);
        paused.or_else(|| Some(Self::Paced(Pace::of(attributes, CONSUME_RATE)?.into())))
    }
}

/// One request's place in the line before its group's gate. What it does not use is given back.
pub(crate) struct Permit {
    pace: Arc<Pace>,
    count: u32,
    /// The uptime from which it holds.
    from: Duration,
}

impl Permit {
    pub fn spend(permit: &mut Option<Self>, count: u32) {
        permit.iter_mut().for_each(|permit| permit.count = permit.count.saturating_sub(count));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut level = self.pace.level.lock();
        *level = level.saturating_sub(self.pace.time_for(self.count));
    }
}

impl Broker {
    /// How many of the `wanted` messages a group may have now, or else how long to sleep before asking again.
    #[inline]
    pub(crate) fn pass_gate(
        &self,
        group: &Group,
        permit: &mut Option<Permit>,
        wanted: u32,
        deadline: tokio::time::Instant,
    ) -> Result<u32, Duration> {
        let pace = match &group.gate {
            None => return Ok(wanted),
            Some(Gate::Paused) => return Err(LOOK_AGAIN),
            Some(Gate::Paced(pace)) => pace,
        };
        let (uptime, count) = (self.clock.uptime(), wanted.clamp(1, pace.a_turn()));
        if permit.as_ref().is_none_or(|permit| !Arc::ptr_eq(&permit.pace, pace)) {
            let wait = pace.book(count, uptime, deadline.saturating_duration_since(tokio::time::Instant::now()));
            *permit = wait.map(|wait| Permit { pace: pace.clone(), count, from: uptime + wait });
        }
        let permit = permit.as_ref().ok_or(LOOK_AGAIN)?;
        if permit.from <= uptime { Ok(permit.count) } else { Err((permit.from - uptime).min(LOOK_AGAIN)) }
    }

    /// Stops giving a group messages, or goes on. Its consumers see no error, and can settle what they have.
    pub fn pause_group(&self, group: &str, paused: bool) -> Result<Pending<()>> {
        self.set_group_attributes(
            group,
            [(format!("{}{PAUSED}", if paused { '+' } else { '-' }), "true".into())].into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_the_rate_holds() {
        let (pace, start) = (Pace::new(100), Duration::from_secs(50));
        let waits = Vec::from_iter(std::iter::from_fn(|| pace.book(1, start, Duration::from_secs(1))));
        assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 100);
        assert_eq!((waits.len(), waits[100], waits[199]), (200, Duration::from_millis(10), Duration::from_secs(1)));
        let later = (1..=10_000).map(|millis| start + Duration::from_millis(1000 + millis));
        assert_eq!(later.filter_map(|uptime| pace.book(1, uptime, Duration::ZERO)).count(), 1000);
    }
}
