//! What a follower adds to each request that it forwards, and how the leader checks it.

use std::fmt;

use ogive_model::{Error, Result};
use ogive_protocol::frame::Header;

use super::clock::{ClockTime, DeadlineClock};
use super::relay::ForwardError;

pub(super) const FIELD: &str = "forwardedIn";

/// The value of [`FIELD`]: the round, and then the two numbers of the deadline if there is one.
pub(super) struct ForwardTag {
    /// Rises when the follower sends again what was not carried out.
    pub round: u64,
    /// By the leader's clock, if the follower has seen that.
    pub deadline: Option<ClockTime>,
}

impl fmt::Display for ForwardTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.deadline {
            Some(ClockTime { run, ms }) => write!(f, "{} {run} {ms}", self.round),
            None => write!(f, "{}", self.round),
        }
    }
}

impl ForwardTag {
    /// The follower's own field comes last, after any that its client made up.
    fn of(header: &Header) -> Option<Self> {
        let (_, value) = header.fields.iter().filter(|(name, _)| *name == FIELD).last()?;
        let mut numbers = value.split(' ').map_while(|number| number.parse().ok());
        let round = numbers.next()?;
        let mut deadline = None;
        if let Some(run) = numbers.next()
            && let Some(ms) = numbers.next()
        {
            deadline = Some(ClockTime { run, ms });
        }
        Some(Self { round, deadline })
    }
}

/// Checks the requests that come over one of a follower's connections.
pub struct ForwardedRequests {
    clock: DeadlineClock,
    /// The round in which a request was turned back.
    broken_round: Option<u64>,
}

impl ForwardedRequests {
    pub(super) fn new(clock: DeadlineClock) -> Self {
        Self { clock, broken_round: None }
    }

    /// Whether a request that only the leader can carry out may be, given whether this node `leads`.
    ///
    /// It fails with [`Error::not_leader`] if this node does not lead, or did not for an earlier request. The follower
    /// then sends both again, in their order. It fails as [`ForwardError::Expired`] if the request took too long to
    /// come.
    pub fn check(&mut self, header: &Header, leads: bool) -> Result<()> {
        let tag = ForwardTag::of(header);
        let round = tag.as_ref().map(|tag| tag.round);
        let follows_one_turned_back = round.is_some() && round == self.broken_round;
        if !leads || follows_one_turned_back {
            self.broken_round = round;
            return Err(Error::not_leader());
        }

        let deadline = tag.and_then(|tag| tag.deadline);
        if deadline.is_some_and(|deadline| self.clock.is_past(deadline)) {
            return Err(ForwardError::Expired.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ogive_protocol::frame::Command;
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::forward::clock::ClockReading;

    fn sent(round: u64, deadline: Option<ClockTime>) -> Header {
        Command::new(10).field(FIELD, "made up").field(FIELD, ForwardTag { round, deadline }.to_string()).header
    }

    #[tokio::test(start_paused = true)]
    async fn no_request_passes_one_that_was_turned_back() {
        let mut requests = ForwardedRequests::new(DeadlineClock::new().unwrap());
        assert_eq!(requests.check(&sent(1, None), true), Ok(()));
        assert_eq!(requests.check(&sent(1, None), false), Err(Error::not_leader()));
        assert_eq!(requests.check(&sent(1, None), true), Err(Error::not_leader()));
        assert_eq!(requests.check(&sent(2, None), true), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_was_held_up_on_its_way_has_expired() {
        let clock = DeadlineClock::new().unwrap();
        let reading = ClockReading::taken_now(clock.now());
        let request = sent(1, Some(reading.time_at(Instant::now() + Duration::from_secs(2))));
        advance(Duration::from_secs(2)).await;
        assert_eq!(ForwardedRequests::new(clock).check(&request, true), Ok(()));
        advance(Duration::from_millis(1)).await;
        assert_eq!(ForwardedRequests::new(clock).check(&request, true), Err(ForwardError::Expired.into()));
    }
}
