//! Where a topic's queues are, as the endpoint knows it, and which of them a message goes to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ogive_model::message::checksum;
use ogive_model::{ErrorKind, Result};
use parking_lot::RwLock;
use tokio::time::Instant;

/// How long it takes an endpoint to notice a new leader or a changed topic.
const LIFETIME: Duration = Duration::from_secs(1);
const MAX_CACHED: usize = 100_000;

/// A shard, and the node at which it is asked.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub shard: String,
    /// That of the shard's leader, unless this node is asked.
    pub address: Option<String>,
}

/// A topic's queues on one shard. Those that its permission forbids are not counted.
pub(crate) struct RoutedShard {
    pub location: Arc<Location>,
    pub read_queues: u32,
    pub write_queues: u32,
}

/// A topic's queues on the shards that can be asked.
pub(crate) struct Route {
    /// Sorted by name, and never empty.
    shards: Vec<RoutedShard>,
    /// If the topic does not exist, its first send creates it on the shards that are listed.
    pub topic_exists: bool,
    /// None of its shards is left out for lack of a leader.
    pub is_complete: bool,
    made_at: Instant,
}

impl Route {
    /// The route of a topic that exists on `shard_count` shards, of which these can be asked.
    pub fn of_topic(shards: Vec<RoutedShard>, shard_count: usize) -> Self {
        assert!(!shards.is_empty(), "a route has a shard");
        Self { is_complete: shards.len() == shard_count, shards, topic_exists: true, made_at: Instant::now() }
    }

    /// The route of a topic that would be created on these shards.
    pub fn of_future_topic(shards: Vec<RoutedShard>) -> Self {
        assert!(!shards.is_empty(), "a route has a shard");
        Self { shards, topic_exists: false, is_complete: true, made_at: Instant::now() }
    }

    pub fn shards(&self) -> &[RoutedShard] {
        &self.shards
    }

    #[expect(clippy::indexing_slicing, reason = "a route has a shard")]
    pub fn first_location(&self) -> &Arc<Location> {
        &self.shards[0].location
    }

    pub fn find(&self, shard: &str) -> Option<&Arc<Location>> {
        self.shards.iter().map(|routed| &routed.location).find(|location| location.shard == shard)
    }

    /// Where the shard is that a client's handle or id names.
    pub fn locate(&self, shard: &str) -> Result<&Arc<Location>> {
        self.find(shard).ok_or_else(|| ErrorKind::Unavailable.because(format!("broker {shard} is not in the route")))
    }

    /// The queue of all messages with this message group or lite topic, unless no queue may be written.
    pub fn queue_for_key(&self, key: &str) -> Option<(&RoutedShard, u32)> {
        let queue_count = self.shards.iter().fold(0, |count: u32, shard| count.saturating_add(shard.write_queues));
        let mut queue = checksum(key.as_bytes()).checked_rem(queue_count)?;
        for shard in &self.shards {
            if queue < shard.write_queues {
                return Some((shard, queue));
            }
            queue -= shard.write_queues;
        }
        unreachable!("the queue is one of those that were counted")
    }

    /// The shards take turns, and so do the queues of each. There is none if no queue may be written.
    pub fn queue_for_turn(&self, turn: usize) -> Option<(&RoutedShard, u32)> {
        let mut writable = self.shards.iter().filter(|shard| shard.write_queues > 0);
        let shard_count = writable.clone().count();
        let shard = writable.nth(turn.checked_rem(shard_count)?)?;
        Some((shard, (turn / shard_count) as u32 % shard.write_queues))
    }
}

/// The routes that were looked up a moment ago, by topic.
#[derive(Default)]
pub(crate) struct RouteCache {
    routes: RwLock<HashMap<String, Arc<Route>>>,
    turn: AtomicUsize,
}

impl RouteCache {
    pub fn get(&self, topic: &str) -> Option<Arc<Route>> {
        self.routes.read().get(topic).filter(|route| route.made_at.elapsed() < LIFETIME).cloned()
    }

    /// A topic that does not exist may be created at any moment, so its route is not kept.
    pub fn put(&self, topic: &str, route: &Arc<Route>) {
        let mut routes = self.routes.write();
        if !route.topic_exists {
            routes.remove(topic);
            return;
        }
        if routes.len() >= MAX_CACHED {
            routes.clear();
        }
        routes.insert(topic.into(), route.clone());
    }

    /// Has the routes looked up again that name a node which cannot be reached.
    pub fn forget(&self, location: &Location) {
        self.routes.write().retain(|_, route| route.shards.iter().all(|shard| *shard.location != *location));
    }

    /// For [`Route::queue_for_turn`].
    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Ordering::Relaxed)
    }
}
