//! Noticing that this process has not run for a while.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// After a pause this long another leader may have been elected, and clients may have gone to it.
pub(super) const STALL: Duration = Duration::from_secs(1);
/// The ticks after a stall within which every connection has its turn. A busy node's ticks are late by as much.
pub(super) const RECOVERY_TICKS: u32 = 3;

/// Takes a tick that is late for a stall.
pub(super) struct StallDetector(Mutex<Ticks>);

struct Ticks {
    last: Instant,
    /// When the last stall was found to be over.
    stalled_until: Option<Instant>,
    recovery_ticks_left: u32,
}

impl StallDetector {
    pub const TICK: Duration = Duration::from_millis(100);

    pub fn new() -> Self {
        Self(Mutex::new(Ticks { last: Instant::now(), stalled_until: None, recovery_ticks_left: 0 }))
    }

    pub fn tick(&self) {
        let mut ticks = self.0.lock();
        let now = Instant::now();
        if now - ticks.last > STALL {
            ticks.stalled_until = Some(now);
            ticks.recovery_ticks_left = RECOVERY_TICKS;
        } else {
            ticks.recovery_ticks_left = ticks.recovery_ticks_left.saturating_sub(1);
        }
        ticks.last = now;
    }

    /// Whether what is read now may have arrived during a stall.
    pub fn is_recovering(&self) -> bool {
        let ticks = self.0.lock();
        ticks.recovery_ticks_left > 0 || ticks.last.elapsed() > STALL
    }

    /// Whether the process has stalled since `then`.
    pub fn has_stalled_since(&self, then: Instant) -> bool {
        let ticks = self.0.lock();
        ticks.stalled_until.is_some_and(|until| until > then) || ticks.last.elapsed() > STALL
    }
}
