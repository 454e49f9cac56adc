//! Where a topic's queues are, as the endpoint knows it, and which of them a message goes to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ogive_protocol::body::{QueueData, Route, TopicConfig, perm};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::{attribute, json, message, name};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::caller::Caller;
use super::status::{Code, Result};
use super::wire;

/// How long it takes an endpoint to notice a new leader or a changed topic.
const LIFE: Duration = Duration::from_secs(1);
const MAX_CACHED: usize = 100_000;

/// A broker group, and the address of its leader unless that is this broker.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub name: String,
    pub address: Option<String>,
}

pub(super) struct Part {
    pub place: Place,
    pub readable: u32,
    pub writable: u32,
}

pub(super) struct Layout {
    pub parts: Vec<Part>,
    /// The topic does not exist. Its first send creates it, on the one broker that is listed.
    pub is_future: bool,
    /// None of its broker groups is left out for lack of a leader.
    pub is_whole: bool,
    pub accepted_types: Vec<i32>,
    made_at: Instant,
}

#[derive(Default)]
pub(super) struct Cache {
    layouts: RwLock<HashMap<String, Arc<Layout>>>,
    turn: AtomicUsize,
}

impl Cache {
    /// Has the layouts that name a broker which cannot be reached looked up again.
    pub fn forget(&self, place: &Place) {
        self.layouts.write().retain(|_, layout| layout.parts.iter().all(|part| part.place != *place));
    }

    /// The queue for a message: always the same for one `lane`, and otherwise each broker's in turn.
    pub fn pick<'a>(&self, layout: &'a Layout, lane: Option<&str>) -> Option<(&'a Part, u32)> {
        let mut parts = layout.parts.iter().filter(|part| part.writable > 0);
        let Some(lane) = lane else {
            let (turn, count) = (self.turn.fetch_add(1, Ordering::Relaxed), parts.clone().count());
            return parts.nth(turn.checked_rem(count)?).map(|part| (part, (turn / count) as u32 % part.writable));
        };
        let mut queue =
            message::checksum(lane.as_bytes()).checked_rem(parts.clone().map(|part| part.writable).sum())?;
        parts.find(|part| queue.checked_sub(part.writable).map(|rest| queue = rest).is_none()).map(|part| (part, queue))
    }
}

impl Layout {
    pub fn place(&self, broker: &str) -> Result<&Place> {
        let part = self.parts.iter().find(|part| part.place.name == broker);
        part.map(|part| &part.place).ok_or_else(|| Code::Failed.because(format!("broker {broker} is not in the route")))
    }
}

fn accepted_types(topic: Option<TopicConfig>) -> Vec<i32> {
    let declared = topic.and_then(|mut topic| topic.attributes.remove(attribute::MESSAGE_TYPE)).unwrap_or_default();
    let only = wire::MESSAGE_TYPES.iter().zip(1..).find(|(name, _)| **name == declared);
    only.map_or_else(|| (1..=wire::MESSAGE_TYPES.len() as i32).collect(), |(_, only)| vec![only])
}

/// In Apache's words, on which programs match.
fn no_topic(topic: &str) -> wire::Status {
    Code::NoTopic.because(format!("CODE: 17  DESC: No topic route info in name server for the topic: {topic}"))
}

impl Caller {
    pub async fn layout(&self, topic: &str) -> Result<Arc<Layout>> {
        let known = self.connection.endpoint.layouts.layouts.read().get(topic).cloned();
        match known.filter(|known| !known.is_future && known.made_at.elapsed() < LIFE) {
            Some(known) => Ok(known),
            None => Box::pin(self.look_up(topic)).await,
        }
    }

    pub async fn look_up(&self, topic: &str) -> Result<Arc<Layout>> {
        name::check_topic(topic).map_err(|error| Code::BadTopic.because(error))?;
        let gateway = &self.connection.endpoint.gateway;
        let (route, is_future) = match gateway.route(topic).await {
            Ok(route) => (route, false),
            Err(_) => (gateway.route(name::TEMPLATE_TOPIC).await.map_err(|_| no_topic(topic))?, true),
        };
        let parts = route.queue_datas.iter().filter_map(|queues| self.part(&route, queues));
        let parts: Vec<Part> = parts.take(if is_future { 1 } else { usize::MAX }).collect();
        let first =
            parts.first().ok_or_else(|| Code::Failed.because(format!("no broker of topic {topic} has a leader")))?;
        let is_whole = is_future || parts.len() == route.queue_datas.len();
        let mut config = gateway.broker.topic(topic).ok();
        if config.is_none() && !is_future {
            let answer =
                self.call(&first.place, Command::new(request::TOPIC_CONFIG).field("topic", topic), Duration::ZERO);
            config = answer.await.ok().and_then(|answer| json::from_slice(&answer.body).ok());
        }
        let layout = Arc::new(Layout {
            parts,
            is_future,
            is_whole,
            accepted_types: accepted_types(config),
            made_at: Instant::now(),
        });
        let mut layouts = self.connection.endpoint.layouts.layouts.write();
        if layouts.len() >= MAX_CACHED {
            layouts.clear();
        }
        layouts.insert(topic.into(), layout.clone());
        Ok(layout)
    }

    fn part(&self, route: &Route, queues: &QueueData) -> Option<Part> {
        let (broker, name) = (&self.connection.endpoint.gateway.broker, queues.broker_name.clone());
        let leader = route
            .broker_datas
            .iter()
            .find(|group| group.broker_name == name)
            .and_then(|group| group.broker_addrs.get(&0));
        let address = match name == broker.settings().name {
            // During an election this broker holds requests until there is a leader.
            true => leader.filter(|_| !broker.leads()).cloned(),
            false => Some(leader?.clone()),
        };
        let allowed = |bit: u32, count: u32| if queues.perm & bit == 0 { 0 } else { count };
        let (readable, writable) =
            (allowed(perm::READ, queues.read_queue_nums), allowed(perm::WRITE, queues.write_queue_nums));
        Some(Part { place: Place { name, address }, readable, writable })
    }
}
