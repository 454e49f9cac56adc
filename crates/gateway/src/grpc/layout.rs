//! Where a topic's queues are, for the endpoint to pick from and for clients to be told.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ogive_broker::Actions;
use ogive_broker::Resource::Topic;
use ogive_protocol::body::{QueueData, Route, TopicConfig, perm};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::{attribute, json, message, name};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::client::Client;
use super::status::{Code, Result, ensure};
use super::wire::{self, Assignment, Resource, Status};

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
    readable: u32,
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

impl Client {
    pub async fn layout(&self, topic: &str) -> Result<Arc<Layout>> {
        let known = self.endpoint.layouts.layouts.read().get(topic).cloned();
        match known.filter(|known| !known.is_future && known.made_at.elapsed() < LIFE) {
            Some(known) => Ok(known),
            None => Box::pin(self.look_up(topic)).await,
        }
    }

    async fn look_up(&self, topic: &str) -> Result<Arc<Layout>> {
        name::check_topic(topic).map_err(|error| Code::BadTopic.because(error))?;
        let gateway = &self.endpoint.gateway;
        let (route, is_future) = match gateway.route(topic).await {
            Ok(route) => (route, false),
            Err(missing) => (gateway.route(name::TEMPLATE_TOPIC).await.map_err(|_| missing)?, true),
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
        let mut layouts = self.endpoint.layouts.layouts.write();
        if layouts.len() >= MAX_CACHED {
            layouts.clear();
        }
        layouts.insert(topic.into(), layout.clone());
        Ok(layout)
    }

    fn part(&self, route: &Route, queues: &QueueData) -> Option<Part> {
        let (broker, name) = (&self.endpoint.gateway.broker, queues.broker_name.clone());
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

/// Every broker gets the `endpoints` that the client dialled, which are right behind any NAT.
fn queue(layout: &Layout, part: &Part, id: i32, topic: &Option<Resource>, endpoints: &Bytes) -> wire::Queue {
    wire::Queue {
        topic: topic.clone(),
        id,
        permission: 1 + i32::from(id.max(0) < part.readable as i32) + 2 * i32::from(id.max(0) < part.writable as i32),
        broker: Some(wire::Broker { name: part.place.name.clone(), endpoints: endpoints.clone() }),
        accepted_types: layout.accepted_types.clone(),
    }
}

/// The answer repeats much of the request for every queue.
fn check_size(request: &impl prost::Message) -> Result<()> {
    const MAX_BYTES: usize = 2048;
    ensure!(request.encoded_len() <= MAX_BYTES, BadRequest, "a request for queues takes at most {MAX_BYTES} bytes");
    Ok(())
}

pub(super) async fn route(client: &Client, request: wire::RouteRequest) -> Result<wire::Route> {
    client.may(Actions::PUB | Actions::SUB | Actions::GET, [Topic(wire::name(&request.topic))])?;
    check_size(&request)?;
    let layout = client.look_up(wire::name(&request.topic)).await?;
    let ids =
        layout.parts.iter().flat_map(|part| (0..part.readable.max(part.writable).max(1)).map(move |id| (part, id)));
    let queues = ids.map(|(part, id)| queue(&layout, part, id as i32, &request.topic, &request.endpoints));
    Ok(wire::Route { status: Status::ok(), queues: queues.collect() })
}

/// A push consumer receives once at a time for each. A FIFO group gets several, since each receive gives it one lane.
pub(super) async fn assignments(client: &Client, request: wire::AssignmentRequest) -> Result<wire::Assignments> {
    const MAX_RECEIVES: u32 = 16;
    check_size(&request)?;
    let topic = wire::name(&request.topic);
    let (layout, fifo) =
        (client.layout(topic).await?, client.group(wire::name(&request.group), topic).await?.consume_message_orderly);
    let ids = |part: &Part| if fifo { 0..part.readable.min(MAX_RECEIVES) as i32 } else { -1..0 };
    let ids = layout.parts.iter().filter(|part| part.readable > 0).flat_map(|part| ids(part).map(move |id| (part, id)));
    let assignments =
        ids.map(|(part, id)| Assignment { queue: Some(queue(&layout, part, id, &request.topic, &request.endpoints)) });
    Ok(wire::Assignments { status: Status::ok(), assignments: assignments.collect() })
}
