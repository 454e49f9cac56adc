//! Which shards a send that may go anywhere stays away from.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Queue;
use crate::routing::Route;

#[derive(Default)]
pub(super) struct Health {
    avoided: Mutex<Vec<Avoided>>,
}

struct Avoided {
    shard: String,
    until: Instant,
}

impl Health {
    pub fn avoid(&self, shard: &str, period: Duration) {
        let mut avoided = self.avoided.lock();
        avoided.retain(|other| other.shard != shard);
        avoided.push(Avoided { shard: shard.into(), until: Instant::now() + period });
    }

    /// The next queue in turn on a healthy shard, or else on the one that is avoided for the shortest time to come.
    /// The result is an index into the route's writable queues, modulo their number, which must not be zero.
    pub fn choose(&self, route: &Route) -> usize {
        let turn = route.turn.fetch_add(1, Relaxed);
        let mut avoided = self.avoided.lock();
        avoided.retain(|shard| shard.until > Instant::now());
        if avoided.is_empty() {
            return turn;
        }

        // A healthy shard has `None`, which is less than any time.
        let avoided_until =
            |queue: &Queue| avoided.iter().find(|other| other.shard == queue.broker_name).map(|other| other.until);
        let soonest = route.writable.iter().map(avoided_until).min().flatten();
        let mut candidates = route.writable.iter().enumerate().filter(|(_, queue)| avoided_until(queue) == soonest);
        let count = candidates.clone().count();
        #[expect(clippy::expect_used, reason = "the remainder is less than the count")]
        let (index, _) = candidates.nth(turn % count).expect("there are that many candidates");
        index
    }
}
