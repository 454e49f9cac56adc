//! Telling a client which queues a topic has, and which of them are its own.

use bytes::Bytes;
use ogive_broker::Actions;
use ogive_broker::Resource::Topic;

use super::caller::Caller;
use super::layout::{Layout, Part};
use super::sdk::Sdk;
use super::status::{Result, ensure};
use super::wire::{self, Assignment, Resource, Status};

/// Every broker gets the `endpoints` that the client dialled, which are right behind any NAT.
fn queue(sdk: Sdk, layout: &Layout, part: &Part, id: i32, topic: &Option<Resource>, endpoints: &Bytes) -> wire::Queue {
    wire::Queue {
        topic: topic.clone(),
        id,
        permission: 1 + i32::from(id.max(0) < part.readable as i32) + 2 * i32::from(id.max(0) < part.writable as i32),
        broker: Some(wire::Broker { name: part.place.name.clone(), endpoints: endpoints.clone() }),
        accepted_types: layout.accepted_types.iter().copied().filter(|kind| sdk.takes_type(*kind)).collect(),
    }
}

/// The answer repeats much of the request for every queue.
fn check_size(request: &impl prost::Message) -> Result<()> {
    const MAX_BYTES: usize = 2048;
    ensure!(request.encoded_len() <= MAX_BYTES, BadRequest, "a request for queues takes at most {MAX_BYTES} bytes");
    Ok(())
}

pub(super) async fn route(caller: &Caller, request: wire::RouteRequest) -> Result<wire::Route> {
    caller.may(Actions::PUB | Actions::SUB | Actions::GET, [Topic(wire::name(&request.topic))])?;
    check_size(&request)?;
    let layout = caller.look_up(wire::name(&request.topic)).await?;
    let ids =
        layout.parts.iter().flat_map(|part| (0..part.readable.max(part.writable).max(1)).map(move |id| (part, id)));
    let queues =
        ids.map(|(part, id)| queue(caller.client.sdk, &layout, part, id as i32, &request.topic, &request.endpoints));
    Ok(wire::Route { status: Status::ok(), queues: queues.collect() })
}

/// A push consumer receives once at a time for each. A FIFO group gets several, since each receive gives it one lane.
pub(super) async fn assignments(caller: &Caller, request: wire::AssignmentRequest) -> Result<wire::Assignments> {
    const MAX_RECEIVES: u32 = 16;
    check_size(&request)?;
    let topic = wire::name(&request.topic);
    let (layout, fifo) =
        (caller.layout(topic).await?, caller.group(wire::name(&request.group), topic).await?.consume_message_orderly);
    let ids = |part: &Part| if fifo { 0..part.readable.min(MAX_RECEIVES) as i32 } else { -1..0 };
    let ids = layout.parts.iter().filter(|part| part.readable > 0).flat_map(|part| ids(part).map(move |id| (part, id)));
    let assignments = ids.map(|(part, id)| Assignment {
        queue: Some(queue(caller.client.sdk, &layout, part, id, &request.topic, &request.endpoints)),
    });
    Ok(wire::Assignments { status: Status::ok(), assignments: assignments.collect() })
}
