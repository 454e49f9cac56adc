//! Finding a topic's route, its type, and a group's settings.

use std::sync::Arc;

use ogive_model::access::{Actions, Resource};
use ogive_model::message::MessageType;
use ogive_model::{GroupSettings, Permission, name};
use ogive_service::operations::{FindGroup, GetRoute, GetTopic, ShardQueues, UseGroup};

use super::Context;
use crate::proto::{Code, Status};
use crate::routes::{Location, Route, RoutedShard};
use crate::status::Result;

/// In Apache's words, on which programs match.
fn no_topic(topic: &str) -> Status {
    Code::NoTopic.because(format!("CODE: 17  DESC: No topic route info in name server for the topic: {topic}"))
}

fn no_leader(topic: &str) -> Status {
    Code::Failed.because(format!("no broker of topic {topic} has a leader"))
}

impl Context {
    /// A topic's route, as it was a moment ago.
    pub async fn route(&self, topic: &str) -> Result<Arc<Route>> {
        match self.endpoint.routes.get(topic) {
            Some(route) => Ok(route),
            None => Box::pin(self.fresh_route(topic)).await,
        }
    }

    /// A topic's route, as it is now.
    pub async fn fresh_route(&self, topic: &str) -> Result<Arc<Route>> {
        name::check_topic(topic).map_err(|error| Code::BadTopic.because(error))?;
        let route = match self.endpoint.look_up(GetRoute { topic: topic.into() }).await {
            Ok(all) => {
                let shard_count = all.len();
                let shards: Vec<_> = all.into_iter().filter_map(|queues| self.locate(queues)).collect();
                if shards.is_empty() {
                    return Err(no_leader(topic));
                }
                Route::of_topic(shards, shard_count)
            }
            Err(_) => Route::of_future_topic(self.future_shards(topic).await?),
        };
        let route = Arc::new(route);
        self.endpoint.routes.put(topic, &route);
        Ok(route)
    }

    /// Where the first sends to a topic would create it.
    async fn future_shards(&self, topic: &str) -> Result<Vec<RoutedShard>> {
        let template = self.endpoint.look_up(GetRoute { topic: name::TEMPLATE_TOPIC.into() }).await;
        let all = template.map_err(|_| no_topic(topic))?;
        let shards: Vec<_> = match self.service().cluster() {
            Some(cluster) => cluster.future_route(topic).into_iter().filter_map(|queues| self.locate(queues)).collect(),
            None => all.into_iter().find_map(|queues| self.locate(queues)).into_iter().collect(),
        };
        if shards.is_empty() { Err(no_leader(topic)) } else { Ok(shards) }
    }

    /// Where a shard is asked. Another shard cannot be asked while it has no leader.
    fn locate(&self, queues: ShardQueues) -> Option<RoutedShard> {
        let address = match self.endpoint.replica_of(&queues.shard) {
            None => Some(queues.master?),
            Some(service) if service.leads() => None,
            // A leader asks only its own clients about transactions, so the client connects there. While no leader is
            // routed, this node holds requests until there is one, and forwards them.
            Some(_) => queues.master,
        };
        let allowed = |wanted, count| if queues.permission.allows(wanted) { count } else { 0 };
        Some(RoutedShard {
            read_queues: allowed(Permission::READ, queues.read_queues),
            write_queues: allowed(Permission::WRITE, queues.write_queues),
            location: Arc::new(Location { shard: queues.shard, address }),
        })
    }

    /// The one type of message that a topic takes. There is none if it takes all, or its settings cannot be had.
    pub async fn declared_type(&self, topic: &str, route: &Route) -> Option<MessageType> {
        let request = GetTopic { topic: topic.into() };
        let settings = match self.endpoint.look_up(request.clone()).await {
            Ok(settings) => settings,
            Err(_) if route.topic_exists => self.call(route.first_location(), &request).await.ok()?,
            Err(_) => return None,
        };
        settings.message_type()
    }

    /// A group's settings here, or at a shard of one of its topics, or else those with which it would be created.
    pub async fn group_settings(&self, group: &str, topic: &str) -> Result<GroupSettings> {
        name::check_group(group).map_err(|error| Code::BadGroup.because(error))?;
        self.require(Actions::SUB, [Resource::Group(group)])?;
        // A consumer may have subscribed to nothing yet.
        if !topic.is_empty() {
            self.require(Actions::SUB, [Resource::Topic(topic)])?;
        }

        if let Ok(route) = self.route(topic).await
            && route.shards().iter().all(|shard| shard.location.address.is_some())
            && let Ok(settings) = self.call(route.first_location(), &UseGroup { group: group.into() }).await
        {
            return Ok(settings);
        }
        let found = self.endpoint.look_up(FindGroup { group: group.into() }).await;
        Ok(found.ok().and_then(|found| found.settings(0)).unwrap_or_else(|| GroupSettings::new(group)))
    }
}
