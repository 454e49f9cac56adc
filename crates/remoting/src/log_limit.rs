//! Logging trouble that clients can cause many times a second.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(10);

/// Lets one kind of warning be logged at most once in ten seconds.
#[derive(Debug, Default)]
pub(crate) struct LogLimit {
    logged_at: Mutex<Option<Instant>>,
}

impl LogLimit {
    /// Whether the warning may be logged now. If so, it counts as logged.
    pub fn allows(&self) -> bool {
        let mut logged_at = self.logged_at.lock();
        if logged_at.is_some_and(|at| at.elapsed() < PERIOD) {
            return false;
        }
        *logged_at = Some(Instant::now());
        true
    }
}
