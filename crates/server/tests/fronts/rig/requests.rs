//! Remoting requests as clients make them.

use ogive_model::message::Message;
use ogive_model::name;
use ogive_protocol::body::{ConsumerData, Heartbeat, SubscriptionData};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

/// A send that creates its topic with four queues.
pub fn send(topic: &str, queue: u32, properties: &str, body: impl Into<Vec<u8>>) -> Command {
    let send = Command::new(request::SEND_V2).field("a", "producers").field("b", topic).field("e", queue);
    let send = send.field("c", name::TEMPLATE_TOPIC).field("d", 4).field("f", 0).field("g", 1).field("h", 0);
    send.field("i", properties).body(body.into())
}

/// A pull for the group `readers`. Unless `flags` say that the request has a filter, the heartbeat's counts.
pub fn pull(topic: &str, queue: u32, offset: u64, flags: i32) -> Command {
    let pull = Command::new(request::PULL).field("consumerGroup", "readers").field("topic", topic);
    pull.field("queueId", queue).field("queueOffset", offset).field("maxMsgNums", 32).field("sysFlag", flags)
}

/// Asks for or, with `commitOffset`, sets the offset of the group `readers`.
pub fn offset(code: i32, topic: &str, queue: u32) -> Command {
    Command::new(code).field("consumerGroup", "readers").field("topic", topic).field("queueId", queue)
}

/// That of a push consumer in the group `readers`, with a subscription of version 1.
pub fn heartbeat(client_id: &str, topic: &str, tags: &str) -> Command {
    let subscription =
        SubscriptionData { topic: topic.into(), sub_string: tags.into(), sub_version: 1, ..Default::default() };
    let consumer = ConsumerData {
        group_name: "readers".into(),
        consume_type: "CONSUME_PASSIVELY".into(),
        consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
        subscription_data_set: vec![subscription],
        ..Default::default()
    };
    let body = Heartbeat { client_id: client_id.into(), consumer_data_set: vec![consumer], ..Default::default() };
    Command::new(request::HEARTBEAT).json(&body)
}

pub fn messages(reply: &Command) -> Vec<Message<'_>> {
    let mut rest = &reply.body[..];
    let mut messages = Vec::new();
    while !rest.is_empty() {
        messages.push(Message::decode(&mut rest).unwrap());
    }
    messages
}

pub fn bodies(reply: &Command) -> Vec<String> {
    messages(reply).iter().map(|message| String::from_utf8_lossy(message.body).into()).collect()
}
