//! Whether a client is still there, judged by its calls. A proxy may give each call a connection of its own, so the end
//! of a connection says nothing by itself.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// A client that begins no call for this long is gone. SDKs send a heartbeat every 10 s, and Rust's every 30 s.
pub(crate) const SILENCE: Duration = Duration::from_secs(90);
/// The same for one whose last open call was cut off. That is how a proxy passes a death on, but also how it ends an
/// idle stream. A push consumer that lives asks for its assignments every 5 s.
const GRACE: Duration = Duration::from_secs(6);

/// How a call has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallEnd {
    Answered,
    /// The client or its proxy gave it up.
    Reset,
    ConnectionLost,
}

/// A client's open calls on one connection.
#[derive(Default)]
struct OpenCalls {
    count: usize,
    /// Several were open at once, as on a connection of the client's own.
    is_multiplexed: bool,
}

pub(super) struct Presence {
    by_connection: HashMap<u64, OpenCalls>,
    last_call_at: Instant,
    /// When it counts as gone if no call is open. Set by a call that is cut off, and cleared by a new one.
    gone_at: Option<Instant>,
}

impl Presence {
    pub fn new(now: Instant) -> Self {
        Self { by_connection: HashMap::new(), last_call_at: now, gone_at: None }
    }

    pub fn begin_call(&mut self, connection: u64, now: Instant) {
        let open = self.by_connection.entry(connection).or_default();
        open.count += 1;
        open.is_multiplexed |= open.count > 1;
        self.last_call_at = now;
        self.gone_at = None;
    }

    pub fn end_call(&mut self, connection: u64, end: CallEnd, now: Instant) {
        let Some(open) = self.by_connection.get_mut(&connection) else { unreachable!("a call ends once") };
        open.count -= 1;
        let is_multiplexed = open.is_multiplexed;
        if open.count == 0 {
            self.by_connection.remove(&connection);
        }

        match end {
            // The client may have taken this answer, so its grace starts anew. But a proxy takes the answers of a dead
            // client too, so only a new call shows that it lives.
            CallEnd::Answered if self.gone_at.is_some() => self.gone_at = Some(now + GRACE),
            CallEnd::Answered => {}
            // Even if the client lives, answers may have been lost, and their leases must not be renewed.
            CallEnd::ConnectionLost if is_multiplexed && self.has_calls_only_on(connection) => self.gone_at = Some(now),
            CallEnd::ConnectionLost | CallEnd::Reset => self.gone_at = Some(now + GRACE),
        }
    }

    fn has_calls_only_on(&self, connection: u64) -> bool {
        self.by_connection.keys().all(|other| *other == connection)
    }

    pub fn has_open_calls(&self) -> bool {
        !self.by_connection.is_empty()
    }

    pub fn is_gone(&self, now: Instant) -> bool {
        let is_cut_off = !self.has_open_calls() && self.gone_at.is_some_and(|gone_at| gone_at <= now);
        is_cut_off || self.last_call_at + SILENCE <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_calls_on(connections: &[u64]) -> (Presence, Instant) {
        let now = Instant::now();
        let mut presence = Presence::new(now);
        for connection in connections {
            presence.begin_call(*connection, now);
        }
        (presence, now)
    }

    fn assert_gone_from(presence: &Presence, time: Instant) {
        assert!(!presence.is_gone(time - Duration::from_millis(1)), "it is gone too early");
        assert!(presence.is_gone(time), "it is still there");
    }

    #[test]
    fn a_client_whose_calls_are_answered_stays_until_it_falls_silent() {
        let (mut presence, now) = with_calls_on(&[1]);
        presence.end_call(1, CallEnd::Answered, now);
        assert_gone_from(&presence, now + SILENCE);
    }

    #[test]
    fn an_open_stream_does_not_make_up_for_silence() {
        let (presence, now) = with_calls_on(&[1]);
        assert_gone_from(&presence, now + SILENCE);
    }

    #[test]
    fn a_client_that_loses_its_own_connection_is_gone_at_once() {
        let (mut presence, now) = with_calls_on(&[1, 1]);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        assert!(!presence.is_gone(now));
        presence.end_call(1, CallEnd::ConnectionLost, now);
        assert!(presence.is_gone(now));
    }

    #[test]
    fn a_client_that_loses_its_connection_while_it_has_another_gets_the_grace() {
        let (mut presence, now) = with_calls_on(&[1, 1, 2]);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.end_call(2, CallEnd::Answered, now);
        assert_gone_from(&presence, now + GRACE);
    }

    #[test]
    fn a_client_that_goes_on_calling_over_another_connection_stays() {
        let (mut presence, now) = with_calls_on(&[1, 1, 2]);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.begin_call(2, now);
        presence.end_call(2, CallEnd::Answered, now);
        presence.end_call(2, CallEnd::Answered, now);
        assert_gone_from(&presence, now + SILENCE);
    }

    #[test]
    fn a_client_whose_proxy_cuts_all_its_calls_is_gone_after_the_grace() {
        for (connections, end) in [([1, 2], CallEnd::ConnectionLost), ([1, 1], CallEnd::Reset)] {
            let (mut presence, now) = with_calls_on(&connections);
            presence.end_call(connections[0], end, now);
            assert!(!presence.is_gone(now + GRACE));
            presence.end_call(connections[1], end, now);
            assert_gone_from(&presence, now + GRACE);
        }
    }

    #[test]
    fn the_grace_runs_from_the_end_of_the_last_call() {
        let (mut presence, now) = with_calls_on(&[1, 2]);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.end_call(2, CallEnd::Answered, now + 2 * GRACE);
        assert_gone_from(&presence, now + 3 * GRACE);
    }

    #[test]
    fn a_call_within_the_grace_shows_that_a_client_lives() {
        let (mut presence, now) = with_calls_on(&[1]);
        presence.end_call(1, CallEnd::ConnectionLost, now);
        presence.begin_call(2, now + GRACE / 2);
        presence.end_call(2, CallEnd::Answered, now + GRACE / 2);
        assert_gone_from(&presence, now + GRACE / 2 + SILENCE);
    }
}
