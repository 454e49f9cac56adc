//! Waking a background task at the earliest time that anyone has asked for.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// How often routine work is done. No task that reads the wall clock sleeps longer, so each notices a jump of it.
pub(crate) const TICK: Duration = Duration::from_secs(1);

/// The alarms of the tasks that writes wake.
#[derive(Default)]
pub(crate) struct Alarms {
    pub flusher: Arc<Alarm>,
    pub sealer: Arc<Alarm>,
    pub scheduler: Arc<Alarm>,
}

#[derive(Default, Clone, Copy)]
struct Plan {
    ring_at: Option<Instant>,
    is_stopped: bool,
}

/// Wakes one task.
#[derive(Default)]
pub(crate) struct Alarm {
    plan: Mutex<Plan>,
    changed: Notify,
}

impl Alarm {
    pub fn ring(&self) {
        self.ring_within(Duration::ZERO);
    }

    pub fn ring_within(&self, wait: Duration) {
        if self.bring_forward(Instant::now() + wait) {
            self.changed.notify_one();
        }
    }

    /// Ends the task's present sleep and every later one.
    pub fn stop(&self) {
        self.plan.lock().is_stopped = true;
        self.changed.notify_one();
    }

    /// Waits for at most `wait`. False once it is stopped.
    pub async fn sleep(&self, wait: Duration) -> bool {
        self.bring_forward(Instant::now() + wait);
        loop {
            let ring_at = {
                let mut plan = self.plan.lock();
                match plan.ring_at {
                    Some(at) if !plan.is_stopped && Instant::now() < at => at,
                    _ => {
                        plan.ring_at = None;
                        return !plan.is_stopped;
                    }
                }
            };
            // Whichever comes first, the plan is looked at again.
            _ = timeout_at(ring_at, self.changed.notified()).await;
        }
    }

    /// Returns whether `at` is earlier than what was planned.
    fn bring_forward(&self, at: Instant) -> bool {
        let mut plan = self.plan.lock();
        let is_earlier = plan.ring_at.is_none_or(|planned| at < planned);
        if is_earlier {
            plan.ring_at = Some(at);
        }
        is_earlier
    }
}
