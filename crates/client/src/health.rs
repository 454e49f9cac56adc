//! Which brokers a send that may go anywhere stays away from.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Queue;
use crate::routes::Route;

/// The brokers to stay away from, and until when.
#[derive(Default)]
pub(crate) struct Health(Mutex<Vec<(String, Instant)>>);

impl Health {
    pub fn avoid(&self, broker: &str, period: Duration) {
        let mut avoided = self.0.lock();
        avoided.retain(|(name, _)| name != broker);
        avoided.push((broker.into(), Instant::now() + period));
    }

    /// The next queue in turn on a healthy broker, or else on the one that has been avoided longest.
    pub fn choose(&self, route: &Route) -> usize {
        let (turn, mut avoided) = (route.turn.fetch_add(1, Relaxed), self.0.lock());
        avoided.retain(|(_, until)| *until > Instant::now());
        if avoided.is_empty() {
            return turn;
        }
        let until = |queue: &Queue| avoided.iter().find(|(name, _)| *name == queue.broker_name).map(|(_, until)| until);
        let best = route.writable.iter().map(until).min().flatten();
        let candidates = route.writable.iter().enumerate().filter(|(_, queue)| until(queue) == best);
        candidates.clone().nth(turn % candidates.count().max(1)).map_or(turn, |(index, _)| index)
    }
}
