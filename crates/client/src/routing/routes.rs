//! The routes of the topics that are in use, as the name servers last gave them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use ogive_model::name;
use ogive_protocol::body::{self, Queue};
use ogive_protocol::frame::Command;
use ogive_remoting::Dialer;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connections::Connections;
use super::name_servers::{NameServers, has_master};
use super::route::{Origin, Route, about_queue};
use crate::{Error, Result};

/// The cache starts over at this size.
const MAX_TOPICS: usize = 100_000;
/// A route this young is not fetched again, however many calls fail.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// A route that is not used for this long is forgotten.
const MAX_IDLE: Duration = Duration::from_secs(300);

struct Cached {
    route: Arc<Route>,
    fetch_begun_at: Instant,
    /// A use only sets this, so that a send reads no clock. The next refresh turns it into `last_used_at`.
    is_used: bool,
    last_used_at: Instant,
}

pub(crate) struct Routes {
    /// They go to the name servers, and to brokers for whatever needs no heartbeat.
    pub connections: Connections,
    pub name_servers: NameServers,
    cache: Mutex<HashMap<String, Cached>>,
}

impl Routes {
    pub fn new(name_servers: &str, timeout: Duration, dialer: Dialer) -> Self {
        Self {
            connections: Connections::new(timeout, dialer, None, Arc::new(())),
            name_servers: NameServers::new(name_servers),
            cache: Mutex::default(),
        }
    }

    pub fn cached(&self, topic: &str) -> Option<Arc<Route>> {
        let mut cache = self.cache.lock();
        let cached = cache.get_mut(topic)?;
        cached.is_used = true;
        Some(cached.route.clone())
    }

    pub fn forget(&self, topic: &str) {
        self.cache.lock().remove(topic);
    }

    /// The route of a topic that exists, from the cache if it is there.
    pub async fn get(&self, topic: &str) -> Result<Arc<Route>> {
        match self.cached(topic) {
            Some(route) if route.origin == Origin::Topic => Ok(route),
            _ => self.fetch(topic).await,
        }
    }

    /// Like [`Routes::get`], but a topic that a send would create has a route too.
    pub async fn get_for_send(&self, topic: &str) -> Result<Arc<Route>> {
        match self.cached(topic) {
            Some(route) => Ok(route),
            None => Box::pin(self.fetch_for_send(topic)).await,
        }
    }

    /// Asks the name servers, whatever the cache holds.
    pub async fn fetch(&self, topic: &str) -> Result<Arc<Route>> {
        name::check_topic(topic).map_err(Error::invalid)?;
        let route = self.look_up(topic).await?.ok_or_else(|| Error::no_topic(topic))?;
        Ok(self.keep(topic, Route::new(topic, route, Origin::Topic)))
    }

    async fn fetch_for_send(&self, topic: &str) -> Result<Arc<Route>> {
        match self.fetch(topic).await {
            Err(Error::NoTopic(_)) => {}
            result => return result,
        }
        if let Some(template) = self.look_up(name::TEMPLATE_TOPIC).await? {
            return Ok(self.keep(topic, Route::new(topic, template, Origin::Template)));
        }

        // Only a master tells the name servers of its topics, so a shard without one may have the topic.
        let shards = self.name_servers.shards(&self.connections).await?;
        match shards.iter().find(|(_, shard)| !has_master(shard)) {
            Some((name, _)) => Err(Error::no_master(name)),
            None => Err(Error::no_topic(topic)),
        }
    }

    async fn look_up(&self, topic: &str) -> Result<Option<body::Route>> {
        // It is boxed, so that it adds nothing to the futures of calls that find their route cached.
        Box::pin(self.name_servers.route(&self.connections, topic)).await
    }

    fn keep(&self, topic: &str, route: Route) -> Arc<Route> {
        let route = Arc::new(route);
        let now = Instant::now();
        let mut new = Cached { route: route.clone(), fetch_begun_at: now, is_used: true, last_used_at: now };

        let mut cache = self.cache.lock();
        if cache.len() >= MAX_TOPICS {
            cache.clear();
        }
        if let Some(old) = cache.get(topic) {
            route.turn.store(old.route.turn.load(Relaxed), Relaxed);
            new.is_used = old.is_used;
            new.last_used_at = old.last_used_at;
        }
        cache.insert(topic.into(), new);
        route
    }

    /// The old route stays if there is no new one, so that traffic outlives the name servers.
    pub async fn refresh_after_failure(&self, topic: &str) {
        let fetched = match self.claim_fetch(topic) {
            Some(Origin::Topic) => self.fetch(topic).await,
            Some(Origin::Template) => self.fetch_for_send(topic).await,
            None => return,
        };
        if let Err(error) = fetched {
            tracing::debug!(%topic, error = ?error.to_string(), "keeping the old route");
        }
    }

    /// Notes that a fetch begins and gives the origin of the cached route, unless that route is too young.
    fn claim_fetch(&self, topic: &str) -> Option<Origin> {
        let mut cache = self.cache.lock();
        let cached = cache.get_mut(topic)?;
        if cached.fetch_begun_at.elapsed() < MIN_FETCH_INTERVAL {
            return None;
        }
        cached.fetch_begun_at = Instant::now();
        Some(cached.route.origin)
    }

    /// Fetches the routes in use again, and forgets the others.
    pub async fn refresh(&self) {
        for topic in self.forget_idle_topics() {
            if let Err(error) = self.fetch(&topic).await
                && error.is_transient()
            {
                tracing::warn!(error = ?error.to_string(), "keeping the old routes");
                return;
            }
        }
    }

    /// Gives the topics that are left.
    fn forget_idle_topics(&self) -> Vec<String> {
        let mut cache = self.cache.lock();
        for cached in cache.values_mut() {
            if cached.is_used {
                cached.is_used = false;
                cached.last_used_at = Instant::now();
            }
        }
        cache.retain(|_, cached| cached.last_used_at.elapsed() < MAX_IDLE);
        cache.keys().cloned().collect()
    }

    /// Calls the master of a queue, or a slave if the master cannot be reached.
    pub async fn call_replica(&self, connections: &Connections, queue: &Queue, request: Command) -> Result<Command> {
        let route = self.get(&queue.topic).await?;
        let addresses = route.replicas(&queue.broker_name).map(|(_, address)| address).collect();
        connections.call_first(addresses, &about_queue(queue, request)).await
    }
}
