//! What an operator does over Remoting to set a test up, or to see what gRPC calls have done.

use ogive_protocol::body::{GroupConfig, GroupProgress};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::GROUP;
use crate::rig::Node;

/// `attributes` is like `+message.type=FIFO`.
pub fn put_topic(topic: &str, queues: u32, attributes: &str) -> Command {
    Command::new(request::PUT_TOPIC)
        .field("topic", topic)
        .field("readQueueNums", queues)
        .field("writeQueueNums", queues)
        .field("perm", 6)
        .field("attributes", attributes)
}

/// For the usual group.
pub fn put_group(change: impl FnOnce(&mut GroupConfig)) -> Command {
    let mut group = GroupConfig::new(GROUP);
    change(&mut group);
    Command::new(request::PUT_GROUP).json(&group)
}

pub fn put_ordered_group() -> Command {
    put_group(|group| group.consume_message_orderly = true)
}

/// That of the usual group.
pub async fn lag(node: &Node) -> i64 {
    let reply = node.remoting().await.ok(Command::new(request::GROUP_PROGRESS).field("consumerGroup", GROUP)).await;
    let progress: GroupProgress = json::from_slice(&reply.body).unwrap();
    progress.offset_table.0.values().map(|queue| queue.broker_offset - queue.consumer_offset).sum()
}

/// The ids of the usual group's members at this node.
pub fn members(node: &Node) -> Vec<String> {
    node.service().members().consumers(GROUP).into_iter().map(|member| member.client_id).collect()
}
