//! Somebody sets the wall clock. Ages, leases and windows must not notice, so the sequencer logs each leap at its place
//! in the log, and a time that was stored before it is read with the leap added.

use std::sync::Arc;
use std::time::Duration;

use ogive_store::Cutoff;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::state::{Change, State};

/// A smaller step is taken as it comes: store time stands still until the clock has caught up.
pub(crate) const TOLERANCE_MS: i64 = 60_000;
/// A broker that starts cannot tell a leap from a long sleep. Beyond this it takes care, and ages nothing meanwhile.
const LONGEST_SLEEP_MS: i64 = 24 * 3_600_000;
const MAX_LEAPS: usize = 256;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Leap {
    /// The start of the first frame with the new time.
    position: u64,
    to_ms: i64,
    by_ms: i64,
    /// The broker may only have been stopped, or idle, for so long.
    is_doubtful: bool,
}

#[derive(Default, Clone)]
pub(crate) struct Leaps {
    /// Oldest first.
    logged: Arc<Vec<Leap>>,
    /// The wall clock at uptime zero, as the last frame that this leader decided saw it. Not logged.
    pub origin_ms: Option<i64>,
}

impl Leaps {
    /// The leap, if any, between the frame that had `last_ms` and the one at `position`.
    pub fn notice(&mut self, position: u64, last_ms: i64, now_ms: i64, uptime: Duration) -> Option<Leap> {
        let expected_ms =
            self.origin_ms.replace(clock::before(now_ms, uptime)).map(|origin| clock::after(origin, uptime));
        let by_ms = now_ms.saturating_sub(expected_ms.unwrap_or(last_ms));
        let leap = Leap { position, to_ms: now_ms, by_ms, is_doubtful: expected_ms.is_none() && by_ms > 0 };
        let limit_ms = if leap.is_doubtful { LONGEST_SLEEP_MS } else { TOLERANCE_MS };
        (last_ms > 0 && by_ms.saturating_abs() > limit_ms).then_some(leap)
    }

    /// The time by the clock that the log knows of, which is `now_ms` unless a leap is yet to be logged.
    pub fn steady_ms(&self, now_ms: i64, uptime: Duration) -> Option<i64> {
        let expected_ms = clock::after(self.origin_ms?, uptime);
        Some(if now_ms.abs_diff(expected_ms) > TOLERANCE_MS.unsigned_abs() { expected_ms } else { now_ms })
    }

    /// What the clock of today would have said in place of `time_ms`, when the record at `position` was stored.
    pub fn correct(&self, time_ms: i64, position: u64) -> i64 {
        let later = self.logged.iter().filter(|leap| leap.position > position && !leap.is_doubtful);
        later.fold(time_ms, |time_ms, leap| time_ms.saturating_add(leap.by_ms))
    }

    /// What is older than `age`.
    pub fn cutoff(&self, now_ms: i64, age: Duration) -> Cutoff {
        let mut cutoff = Cutoff::at(clock::before(now_ms, age));
        for leap in self.logged.iter().rev() {
            if cutoff.time_ms >= leap.to_ms {
                cutoff.positions.start = leap.position;
                break;
            }
            cutoff = Cutoff { positions: 0..leap.position, time_ms: cutoff.time_ms.saturating_sub(leap.by_ms) };
        }
        cutoff
    }

    /// They come first in a checkpoint, where there is nothing yet for them to move.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.logged.iter().map(|leap| Change::Leap(*leap))
    }
}

impl Leap {
    pub fn report(&self) {
        let (by, way) =
            (Duration::from_secs(self.by_ms.unsigned_abs() / 1000), if self.by_ms < 0 { "back" } else { "forward" });
        let by = humantime::format_duration(by);
        match self.is_doubtful {
            true => tracing::info!("the last write was {by} ago, which does not count towards any message's retention"),
            false => {
                tracing::warn!("the clock was put {way} by {by}. Timers follow it; retention, expiry and leases do not")
            }
        }
    }
}

impl State {
    pub fn leap(&mut self, leap: Leap) {
        let logged = Arc::make_mut(&mut self.leaps.logged);
        logged.drain(..logged.len().saturating_sub(MAX_LEAPS - 1));
        logged.push(leap);
        if !leap.is_doubtful {
            self.shares.shift(leap.by_ms);
            self.transactions.shift(leap.by_ms);
            self.windows.shift(leap.by_ms);
        }
    }
}
