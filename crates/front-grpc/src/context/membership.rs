//! Keeping shards up to date on which groups a client is in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::access::{Actions, Resource};
use ogive_model::name;
use tokio::time::timeout;

use super::Context;
use crate::proto::{Code, Filter};
use crate::remote::Frames;
use crate::requests::{Leave, Request};
use crate::routes::Location;
use crate::status::{Result, ensure};

/// Of one client.
pub(crate) const MAX_TOPICS: usize = 10_000;
/// Of one client.
const MAX_FILTER_BYTES: usize = 1 << 20;
/// How long a call waits for the shards to take a heartbeat.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(2);
/// SDKs wait 3 s for the answer to their goodbye.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn check_topic_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_TOPICS, BadRequest, "a client has at most {MAX_TOPICS} topics");
    Ok(())
}

impl Context {
    /// Notes a topic about whose transactions the client may be asked.
    pub async fn note_producer_topic(&self, topic: &str) -> Result<()> {
        {
            let topics = &mut self.client.profile().topics;
            if topics.contains(topic) {
                return Ok(());
            }
            check_topic_count(topics.len() + 1)?;
            topics.insert(topic.into());
        }
        self.client.pay_for_profile()?;
        self.announce().await;
        Ok(())
    }

    /// Notes a subscription, which each receive repeats.
    pub async fn note_subscription(&self, group: &str, topic: &str, filter: &Filter) -> Result<()> {
        name::check_group(group).map_err(|error| Code::BadGroup.because(error))?;
        name::check_topic(topic).map_err(|error| Code::BadTopic.because(error))?;
        self.require(Actions::SUB, [Resource::Group(group), Resource::Topic(topic)])?;
        {
            let mut profile = self.client.profile();
            if profile.group.as_deref() == Some(group) && profile.subscriptions.get(topic) == Some(filter) {
                return Ok(());
            }
            check_topic_count(profile.subscriptions.len() + 1)?;
            let filters = profile.subscriptions.values().chain([filter]);
            let filter_bytes: usize = filters.map(|filter| filter.expression.len()).sum();
            ensure!(
                filter_bytes <= MAX_FILTER_BYTES,
                BadFilter,
                "a client's filters take at most {MAX_FILTER_BYTES} bytes"
            );
            profile.group = Some(group.into());
            profile.subscriptions.insert(topic.into(), filter.clone());
        }
        self.client.pay_for_profile()?;
        Box::pin(self.announce()).await;
        Ok(())
    }

    /// Tells the shards of its topics what the client is now. One that cannot be reached hears of it when it can.
    pub async fn announce(&self) {
        let topics: Vec<String> = {
            let profile = self.client.profile();
            profile.topics.iter().chain(profile.subscriptions.keys()).cloned().collect()
        };
        let locations = self.locations_of(topics).await;
        let announcements = locations.iter().map(|location| self.send_heartbeat(location));
        _ = timeout(ANNOUNCE_TIMEOUT, join_all(announcements)).await;
    }

    async fn send_heartbeat(&self, location: &Arc<Location>) -> ogive_model::Result<()> {
        let shard = self.connection_to(location).await?;
        // It is made only now, since the client's stream may have ended while the connection was being made.
        let heartbeat = self.client.heartbeat(self.service().node());
        shard.call(self.requester(), &heartbeat).await
    }

    /// Takes a client that has no stream left out of its producer groups.
    pub async fn stop_checks(&self) {
        let shards = self.client.connections.all().await;
        let topics = {
            let profile = self.client.profile();
            if profile.has_stream() {
                return;
            }
            profile.topics.clone()
        };
        for shard in shards {
            for topic in &topics {
                shard.notify(self.requester(), &Leave::ProducerGroup(topic));
            }
        }
    }

    /// Takes a client that says goodbye out of its groups.
    pub async fn leave(&self) {
        // A closed connection may be a fault, so only this request ends the claim of the client's filters at once. At a
        // shard that does not hear of it, the claim runs out.
        let group = self.client.profile().group.clone();
        if let Some(group) = group {
            let topics = self.client.profile().subscriptions.keys().cloned().collect();
            let request = Leave::Group { group: &group, client_id: &self.client.identity.id };
            _ = timeout(LEAVE_TIMEOUT, self.call_shards_of(topics, &request)).await;
        }
        self.client.leave();
    }

    async fn call_shards_of<R: Request + Frames<R::Reply>>(&self, topics: Vec<String>, request: &R) {
        let locations = self.locations_of(topics).await;
        join_all(locations.iter().map(|location| self.call(location, request))).await;
    }

    /// The shards of those topics that have a route.
    async fn locations_of(&self, topics: Vec<String>) -> BTreeSet<Arc<Location>> {
        let mut locations = BTreeSet::new();
        for topic in topics {
            if let Ok(route) = self.route(&topic).await {
                locations.extend(route.shards().iter().map(|shard| shard.location.clone()));
            }
        }
        locations
    }
}
