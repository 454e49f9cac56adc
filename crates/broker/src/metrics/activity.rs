//! What a whole shard has done, and what one group has done with one topic.

use std::time::Duration;

use super::rate_counter::RateCounter;

/// What a shard has done since it started.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    /// Messages that producers sent.
    pub sent: RateCounter,
    /// Messages that consumers pulled.
    pub pulled: RateCounter,
    /// Pulls that found nothing.
    pub missed: RateCounter,
    /// Timers that were set by a send.
    pub scheduled: RateCounter,
    /// Timers that fired.
    pub fired: RateCounter,
    /// Syncs of the log, with microseconds in place of bytes.
    pub syncs: RateCounter,
    /// The longest that a write has waited for its commit.
    pub slowest_write: Duration,
    /// The longest that a pull has spent reading.
    pub slowest_read: Duration,
}

impl Activity {
    /// A copy whose rates end at `uptime`.
    pub(crate) fn read_at(&self, uptime: Duration) -> Self {
        Self {
            sent: self.sent.read_at(uptime),
            pulled: self.pulled.read_at(uptime),
            missed: self.missed.read_at(uptime),
            scheduled: self.scheduled.read_at(uptime),
            fired: self.fired.read_at(uptime),
            syncs: self.syncs.read_at(uptime),
            ..*self
        }
    }
}

/// What a group has done with one topic since the shard started.
#[derive(Debug, Clone, Default)]
pub struct Consumption {
    /// Messages that it pulled.
    pub pulled: RateCounter,
    /// Messages that it sent back.
    pub retried: RateCounter,
    /// Messages that became its dead letters.
    pub dead: u64,
    /// What of `pulled` it popped, and what it did then.
    pub popped: PopCounts,
}

impl Consumption {
    /// A copy whose rates end at `uptime`.
    pub(crate) fn read_at(&self, uptime: Duration) -> Self {
        Self { pulled: self.pulled.read_at(uptime), retried: self.retried.read_at(uptime), ..*self }
    }
}

/// What a group has done with the leases of one topic.
#[derive(Debug, Clone, Copy, Default)]
pub struct PopCounts {
    /// Pops that gave it messages, and changes of a message's invisible time.
    pub leases: u64,
    /// Messages that it acknowledged.
    pub acknowledged: u64,
    /// Messages that it was given again, because their lease had ended.
    pub redelivered: u64,
    /// Their bytes.
    pub redelivered_bytes: u64,
}
