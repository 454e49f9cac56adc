//! Tells one name server which topics a master has, and which it has no more.
//!
//! A deleted topic is registered without queues or permissions. Ogive's name server drops it then, and also drops
//! what a whole table leaves out. Apache's only ever merges, so there a route is deleted once no group has queues in it.

use std::collections::HashSet;

use ogive_protocol::body::{Route, TopicConfig, table_part};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_remoting::Peer;

use super::{Shared, Standing, call, call_unless};

/// Name servers merge registrations, so a long table can go in parts that each fit a frame.
const TOPICS_A_REQUEST: usize = 10_000;
/// So many queues of a static topic take the room of another topic.
const STATIC_QUEUES_A_TOPIC: usize = 16;

/// The parts in which a table is registered. An empty one has one too.
fn parts(topics: &[TopicConfig]) -> Vec<&[TopicConfig]> {
    let mut room = TOPICS_A_REQUEST;
    let is_in_same_part = |topic: &TopicConfig, _: &TopicConfig| {
        let mapping = topic.queue_mapping.as_ref();
        room = room.saturating_sub(mapping.map_or(1, |mapping| 2 + mapping.curr_id_map.len() / STATIC_QUEUES_A_TOPIC));
        let is_full = room == 0;
        if is_full {
            room = TOPICS_A_REQUEST;
        }
        !is_full
    };
    if topics.is_empty() { vec![topics] } else { topics.chunk_by(is_in_same_part).collect() }
}

/// What a name server has been told.
#[derive(Default)]
pub(super) struct Told {
    /// The version of the table that it has.
    pub version: Option<i64>,
    /// It drops topics by itself.
    drops_topics: bool,
    /// Otherwise, the topics that it lists for this group. They outlive a connection, as they may do there.
    topics: HashSet<String>,
}

impl Shared {
    pub(super) async fn send_table(
        &self,
        peer: &Peer,
        standing: Standing,
        version: i64,
        told: &mut Told,
    ) -> Result<(), String> {
        if standing.id != 0 {
            // Only a master's topics count.
            *told = Told { version: Some(version), ..Told::default() };
            return call(peer, &self.registration(peer, standing, -1, &[]))
                .await
                .map(|answer| self.note_master(&answer));
        }
        let topics = (self.topics)();
        if topics.len() < 2 {
            // Name servers refuse a single topic from a broker that they do not know yet.
            call(peer, &self.registration(peer, standing, -1, &[])).await?;
        }
        let parts = parts(&topics);
        for (index, part) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            // Apache's name server skips a part that has the version of the part before.
            let counter = if is_last || told.version == Some(version) { version } else { -2 - index as i64 };
            let registration = self.registration(peer, standing, counter, part);
            let registration = registration.field(table_part::IS_FIRST, index == 0).field(table_part::IS_LAST, is_last);
            let answer = call(peer, &registration).await?;
            told.drops_topics = answer.header.fields.get(table_part::DROPS_TOPICS).is_some();
        }
        if told.drops_topics {
            told.topics = HashSet::new();
        } else {
            let present: HashSet<_> = topics.into_iter().map(|topic| topic.topic_name).collect();
            let deleted: Vec<_> = told.topics.difference(&present).cloned().collect();
            told.topics.extend(present);
            for name in deleted {
                call(peer, &self.registration(peer, standing, -1, &[])).await?;
                self.send_topic(peer, standing, version, TopicConfig::withdrawn(name), told).await?;
            }
        }
        told.version = Some(version);
        Ok(())
    }

    pub(super) async fn send_topic(
        &self,
        peer: &Peer,
        standing: Standing,
        version: i64,
        topic: TopicConfig,
        told: &mut Told,
    ) -> Result<(), String> {
        if standing.id == 0 {
            call(peer, &self.registration(peer, standing, version, std::slice::from_ref(&topic))).await?;
        }
        if standing.id == 0 && !told.drops_topics {
            if topic.queues_on(&self.broker.name).is_withdrawn() {
                self.delete_route_if_unused(peer, &topic.topic_name).await?;
                told.topics.remove(&topic.topic_name);
            } else {
                told.topics.insert(topic.topic_name);
            }
        }
        told.version = Some(version);
        Ok(())
    }

    async fn delete_route_if_unused(&self, peer: &Peer, topic: &str) -> Result<(), String> {
        let question = Command::new(request::ROUTE).field("topic", topic);
        let Some(answer) = call_unless(reply::NO_TOPIC, peer, &question).await? else { return Ok(()) };
        let route: Route = json::from_slice(&answer.body).map_err(|error| error.to_string())?;
        if route.queue_datas.iter().all(|queues| queues.is_withdrawn()) {
            call(peer, &Command::new(request::DELETE_ROUTE).field("topic", topic)).await?;
        }
        Ok(())
    }
}
