//! The requests that several workloads make.

use ogive_model::message::system_flag;
use ogive_model::{Offset, Position};
use ogive_protocol::body::{
    ConsumerData, GroupConfig, Heartbeat, MessageModel, ProducerData, SubscriptionData, consume_type,
};
use ogive_protocol::code::{pull_flag, request};
use ogive_protocol::frame::Command;

use super::{Draft, Place, Topic};

pub const PRODUCER_GROUP: &str = "producers";

/// `attributes` is as in `+name=value,-name`.
pub fn put_topic(topic: Topic, attributes: &str) -> Command {
    Command::new(request::PUT_TOPIC)
        .field("topic", topic.name)
        .field("readQueueNums", topic.queues)
        .field("writeQueueNums", topic.queues)
        .field("perm", 6)
        .field("attributes", attributes)
}

pub fn put_group(config: &GroupConfig) -> Command {
    Command::new(request::PUT_GROUP).json(config)
}

/// A group with one attribute to set.
pub fn group_with(group: &str, attribute: &str, value: &str) -> GroupConfig {
    GroupConfig { attributes: [(format!("+{attribute}"), value.into())].into(), ..GroupConfig::new(group) }
}

/// A send without its body.
pub fn send(code: i32, draft: &Draft, properties: &str) -> Command {
    Command::new(code)
        .field("a", PRODUCER_GROUP)
        .field("b", draft.topic.name)
        .field("e", draft.queue)
        .field("f", draft.system_flag)
        .field("i", properties)
}

/// It has yet to be given its `sysFlag`.
pub fn bare_pull(group: &str, topic: &str, from: Place, max_messages: u32) -> Command {
    Command::new(request::PULL)
        .field("consumerGroup", group)
        .field("topic", topic)
        .field("queueId", from.queue)
        .field("queueOffset", from.offset)
        .field("maxMsgNums", max_messages)
}

/// A pull of every message, which commits nothing.
pub fn pull(group: &str, topic: &str, from: Place, max_messages: u32, hold_ms: u64) -> Command {
    bare_pull(group, topic, from, max_messages)
        .field("sysFlag", pull_flag::SUBSCRIPTION | pull_flag::HOLD)
        .field("suspendTimeoutMillis", hold_ms)
}

pub fn commit(group: &str, topic: &str, place: Place) -> Command {
    Command::new(request::COMMIT_OFFSET)
        .field("consumerGroup", group)
        .field("topic", topic)
        .field("queueId", place.queue)
        .field("commitOffset", place.offset)
}

pub fn group_offset(group: &str, topic: &str, queue: u32) -> Command {
    Command::new(request::GROUP_OFFSET).field("consumerGroup", group).field("topic", topic).field("queueId", queue)
}

/// A `level` of zero leaves the delay to the group, and one below zero makes a dead letter.
pub fn send_back(group: &str, position: Position, level: i32) -> Command {
    Command::new(request::SEND_BACK).field("group", group).field("offset", position).field("delayLevel", level)
}

/// It has yet to be given its filter, if it wants one.
pub fn pop(group: &str, topic: &str, max_messages: u32, invisible_ms: u64) -> Command {
    Command::new(request::POP)
        .field("consumerGroup", group)
        .field("topic", topic)
        .field("queueId", -1)
        .field("maxMsgNums", max_messages)
        .field("invisibleTime", invisible_ms)
        .field("pollTime", 300)
        .field("initMode", 0)
}

pub fn end_transaction(producer_group: &str, unique_id: &str, position: Position, commits: bool) -> Command {
    Command::new(request::END_TRANSACTION)
        .field("producerGroup", producer_group)
        .field("msgId", unique_id)
        .field("commitLogOffset", position)
        .field("commitOrRollback", if commits { system_flag::COMMITTED } else { system_flag::ROLLED_BACK })
}

pub fn producer_heartbeat(client_id: &str, producer_group: &str) -> Command {
    let producer_data_set = vec![ProducerData { group_name: producer_group.into() }];
    let heartbeat = Heartbeat { client_id: client_id.into(), producer_data_set, ..Heartbeat::default() };
    Command::new(request::HEARTBEAT).json(&heartbeat)
}

/// `kind` is one of [`consume_type`].
pub fn consumer_heartbeat(client_id: &str, group: &str, kind: &str, topic: &str, tags: &str) -> Command {
    assert!([consume_type::PUSH, consume_type::POP].contains(&kind));
    let subscription = SubscriptionData {
        topic: topic.into(),
        sub_string: tags.into(),
        expression_type: "TAG".into(),
        sub_version: 1,
        ..SubscriptionData::default()
    };
    let consumer = ConsumerData {
        group_name: group.into(),
        consume_type: kind.into(),
        message_model: MessageModel::Clustering,
        consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
        subscription_data_set: vec![subscription],
    };
    let heartbeat =
        Heartbeat { client_id: client_id.into(), consumer_data_set: vec![consumer], ..Heartbeat::default() };
    Command::new(request::HEARTBEAT).json(&heartbeat)
}

pub fn start_of(queue: u32) -> Place {
    Place { queue, offset: Offset::ZERO }
}

/// Whether a tag expression selects a tag.
pub fn selects(tags: &str, tag: Option<&str>) -> bool {
    tags == "*" || tags.split("||").any(|listed| Some(listed.trim()) == tag)
}
