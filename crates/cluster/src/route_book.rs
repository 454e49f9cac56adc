//! Routes for a node that picks queues on its clients' behalf.
//!
//! A name server lists only the shards that are registered with it at the moment. Were that taken for the whole route, a
//! message group would move to another shard, and overtake its earlier messages, whenever a shard or the name server is
//! away. A topic would even be created anew. So a shard stays in a route until it is known to have left it.

use std::sync::Arc;

use ogive_model::Permission;
use ogive_node::collections::HashMap;
use parking_lot::Mutex;

use crate::name_server::NameServer;
use crate::registration::Registrar;
use crate::route::{RouteSurvey, ShardQueues};

/// Further topics are treated like those that have never been asked for.
const MAX_TOPICS: usize = 100_000;

/// Whom a node asks for routes.
pub enum RouteSource {
    /// The name servers that it registers with.
    NameServers(Registrar),
    /// The name server in its own process.
    Own(Arc<NameServer>),
}

/// The routes that a node has been asked for.
pub struct RouteBook {
    source: RouteSource,
    own_shard: String,
    /// By topic, the other shards that last had it.
    known: Mutex<HashMap<String, Vec<ShardQueues>>>,
}

impl RouteBook {
    /// For a node of `own_shard`.
    pub fn new(source: RouteSource, own_shard: &str) -> Self {
        Self { source, own_shard: own_shard.into(), known: Mutex::default() }
    }

    /// A topic's queues, in no order. A shard that is away has no master. The node's own shard may be missing.
    pub async fn route(&self, topic: &str) -> Vec<ShardQueues> {
        let known = self.known.lock().get(topic).cloned();
        let Some(route) = self.ask(topic, known.as_deref().unwrap_or_default()).await else {
            return known.unwrap_or_else(|| self.shards_that_may_have_it());
        };

        let mut all_known = self.known.lock();
        if route.is_empty() {
            all_known.remove(topic);
        } else if known.is_some() || all_known.len() < MAX_TOPICS {
            let others = route.iter().filter(|queues| queues.shard != self.own_shard);
            all_known.insert(topic.into(), others.cloned().collect());
        }
        route
    }

    /// What a name server lists, and those of the `known` shards that are only away. Nothing if none answers.
    async fn ask(&self, topic: &str, known: &[ShardQueues]) -> Option<Vec<ShardQueues>> {
        let listed = self.source.route(topic).await?;
        if unlisted(known, &listed).next().is_none() {
            return Some(listed);
        }

        let RouteSurvey { mut route, with_master, roster } = self.source.survey(topic).await?;
        let is_away = |queues: &&ShardQueues| {
            // One with a master has deleted the topic, and one that took no writes was drained.
            !with_master.contains(&queues.shard)
                && queues.permission.allows(Permission::WRITE)
                && !roster.0.get(&queues.shard).is_some_and(|entry| entry.is_forgotten)
        };
        let away = unlisted(known, &route).filter(is_away);
        let away: Vec<_> = away.map(|queues| ShardQueues { master: None, ..queues.clone() }).collect();
        route.extend(away);
        Some(route)
    }

    /// While no name server answers, any other shard may have a topic that has not been asked for before.
    fn shards_that_may_have_it(&self) -> Vec<ShardQueues> {
        let RouteSource::NameServers(registrar) = &self.source else { return Vec::new() };
        let others = registrar.known_shards().into_iter().filter(|shard| *shard != self.own_shard);
        let permission = Permission::READ | Permission::WRITE;
        others.map(|shard| ShardQueues { shard, permission, read_queues: 0, write_queues: 0, master: None }).collect()
    }
}

fn unlisted<'a>(known: &'a [ShardQueues], listed: &[ShardQueues]) -> impl Iterator<Item = &'a ShardQueues> {
    known.iter().filter(|queues| listed.iter().all(|other| other.shard != queues.shard))
}

impl RouteSource {
    async fn route(&self, topic: &str) -> Option<Vec<ShardQueues>> {
        match self {
            Self::NameServers(registrar) => registrar.route(topic).await,
            Self::Own(name_server) => Some(name_server.local_route(topic)),
        }
    }

    async fn survey(&self, topic: &str) -> Option<RouteSurvey> {
        match self {
            Self::NameServers(registrar) => registrar.survey(topic).await,
            Self::Own(name_server) => Some(name_server.local_survey(topic)),
        }
    }
}
