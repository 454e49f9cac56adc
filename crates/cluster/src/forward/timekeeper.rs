//! What all of a node's relays know of time: its own clock, those of the leaders, and whether it has stalled.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::clock::{ClockReading, ClockTime, DeadlineClock};
use super::stalls::StallDetector;

/// Far more than a cluster has nodes. Beyond it all are forgotten, and those that are still there are soon read again.
const MAX_READINGS: usize = 4096;

/// Judges the deadlines of forwarded requests. A node has one.
pub struct Timekeeper {
    pub(super) clock: DeadlineClock,
    pub(super) stalls: Arc<StallDetector>,
    /// By a member's address, the last look at its clock.
    readings: Mutex<BTreeMap<String, ClockReading>>,
}

impl Timekeeper {
    /// Its [`Timekeeper::watch_for_stalls`] has yet to be spawned.
    pub fn new() -> io::Result<Arc<Self>> {
        let stalls = Arc::new(StallDetector::new());
        Ok(Arc::new(Self { clock: DeadlineClock::new()?, stalls, readings: Mutex::default() }))
    }

    /// Notices when this process does not run. It never returns.
    pub async fn watch_for_stalls(self: Arc<Self>) {
        loop {
            sleep(StallDetector::TICK).await;
            self.stalls.tick();
        }
    }

    /// The time on this node's clock for deadlines.
    pub(crate) fn now(&self) -> ClockTime {
        self.clock.now()
    }

    /// Notes what the clock of the member at `address` has shown a moment ago.
    pub(crate) fn note_clock(&self, address: &str, time: ClockTime) {
        let mut readings = self.readings.lock();
        if readings.len() >= MAX_READINGS {
            readings.clear();
        }
        readings.insert(address.into(), ClockReading::taken_now(time));
    }

    /// A deadline by the clock of the member at `address`, if that clock has been read.
    pub(super) fn deadline_at(&self, address: &str, deadline: Instant) -> Option<ClockTime> {
        Some(self.readings.lock().get(address)?.time_at(deadline))
    }
}
