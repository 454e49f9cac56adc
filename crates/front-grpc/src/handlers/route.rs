//! Telling a client which queues a topic has, and which of them are its own.

use bytes::Bytes;
use ogive_model::access::{Actions, Resource};
use ogive_model::message::MessageType;

use crate::context::Context;
use crate::proto::{
    self, Assignment, AssignmentRequest, AssignmentResponse, Permission, Queue, RouteRequest, RouteResponse, Shard,
    Status, name_of,
};
use crate::routes::{Route, RoutedShard};
use crate::status::{Result, ensure};

/// The answer repeats much of the request for every queue.
const MAX_REQUEST_BYTES: usize = 2048;
/// How many receives a member of a FIFO group keeps open at one shard.
const MAX_ORDERED_RECEIVES: u32 = 16;
/// The id that stands for all queues of a shard.
const ALL_QUEUES: i32 = -1;

/// What all queues of one answer share.
struct QueueTemplate {
    topic: Option<proto::Resource>,
    /// Those that the client has dialled, which are right behind any NAT.
    endpoints: Bytes,
    accepted_types: Vec<i32>,
}

impl QueueTemplate {
    async fn new(context: &Context, route: &Route, topic: Option<proto::Resource>, endpoints: Bytes) -> Self {
        let declared = context.declared_type(name_of(&topic), route).await;
        let mut accepted_types = Vec::new();
        for message_type in MessageType::ALL {
            if declared.is_none_or(|only| only == message_type) && context.client.sdk.takes_type(message_type) {
                accepted_types.push(proto::MessageType::from(message_type).into());
            }
        }
        accepted_types.sort_unstable();
        Self { topic, endpoints, accepted_types }
    }

    fn queue(&self, shard: &RoutedShard, id: i32) -> Queue {
        let index = id.max(0) as u32;
        let permission = match (index < shard.read_queues, index < shard.write_queues) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        };
        Queue {
            topic: self.topic.clone(),
            id,
            permission: permission.into(),
            shard: Some(Shard { name: shard.location.shard.clone(), endpoints: self.endpoints.clone() }),
            accepted_types: self.accepted_types.clone(),
        }
    }
}

fn check_size(request: &impl prost::Message) -> Result<()> {
    let bytes = request.encoded_len();
    ensure!(bytes <= MAX_REQUEST_BYTES, BadRequest, "a request for queues takes at most {MAX_REQUEST_BYTES} bytes");
    Ok(())
}

pub(super) async fn route(context: &Context, request: RouteRequest) -> Result<RouteResponse> {
    let topic = name_of(&request.topic);
    context.require(Actions::PUB | Actions::SUB | Actions::GET, [Resource::Topic(topic)])?;
    check_size(&request)?;
    let route = context.fresh_route(topic).await?;
    let template = QueueTemplate::new(context, &route, request.topic, request.endpoints).await;

    let mut queues = Vec::new();
    for shard in route.shards() {
        // A shard whose queues are all forbidden is listed too.
        let count = shard.read_queues.max(shard.write_queues).max(1);
        queues.extend((0..count).map(|id| template.queue(shard, id as i32)));
    }
    Ok(RouteResponse { status: Some(Status::ok()), queues })
}

/// A push consumer keeps one receive open for each. A FIFO group gets several, since each receive gives it one message
/// group.
pub(super) async fn assignments(context: &Context, request: AssignmentRequest) -> Result<AssignmentResponse> {
    check_size(&request)?;
    let topic = name_of(&request.topic);
    let route = context.route(topic).await?;
    let group = context.group_settings(name_of(&request.group), topic).await?;
    let template = QueueTemplate::new(context, &route, request.topic, request.endpoints).await;

    let mut queues = Vec::new();
    for shard in route.shards().iter().filter(|shard| shard.read_queues > 0) {
        if group.is_ordered {
            let count = shard.read_queues.min(MAX_ORDERED_RECEIVES);
            queues.extend((0..count).map(|id| template.queue(shard, id as i32)));
        } else {
            queues.push(template.queue(shard, ALL_QUEUES));
        }
    }
    let assignments = queues.into_iter().map(|queue| Assignment { queue: Some(queue) }).collect();
    Ok(AssignmentResponse { status: Some(Status::ok()), assignments })
}
