//! Requests that the harness lacks, and looks at a data folder.

use std::fs;
use std::path::{Path, PathBuf};

use ogive_model::message::property;
use ogive_model::message::{Message, system_flag};
use ogive_protocol::code::pull_flag;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, eventually, messages, pull, send};

pub type Properties<'a> = &'a [(&'a str, &'a str)];

/// With one queue. `attributes` are as mqadmin takes them.
pub fn put_topic(topic: &str, attributes: &str) -> Command {
    let put = Command::new(request::PUT_TOPIC).field("topic", topic).field("perm", 6).field("attributes", attributes);
    put.field("readQueueNums", 1).field("writeQueueNums", 1)
}

pub fn send_with(topic: &str, properties: Properties<'_>, body: impl Into<Vec<u8>>) -> Command {
    send(topic, 0, &property::with("", properties), body)
}

/// A half message of the group that the harness sends as.
pub fn half(topic: &str, properties: &str, body: &str) -> Command {
    let marks = [(property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, "producers")];
    send(topic, 0, &property::with(properties, &marks), body)
}

/// The verdict on the half message whose send got `answer`.
pub fn verdict(answer: &Command, commits: bool) -> Command {
    let id = answer.header.fields.text("msgId").unwrap();
    let position = u64::from_str_radix(&id[id.len() - 16..], 16).unwrap();
    let flag = if commits { system_flag::COMMITTED } else { system_flag::ROLLED_BACK };
    let end = Command::new(request::END_TRANSACTION).field("producerGroup", "producers").field("msgId", id);
    end.field("commitLogOffset", position).field("commitOrRollback", flag)
}

/// Has a message retried after a delay level, or below zero made a dead letter.
pub fn send_back(group: &str, message: &Consumed, level: i32) -> Command {
    let back = Command::new(request::SEND_BACK).field("group", group).field("offset", message.position);
    back.field("delayLevel", level)
}

pub fn pop(group: &str, topic: &str) -> Command {
    let pop = Command::new(request::POP).field("consumerGroup", group).field("topic", topic).field("initMode", 0);
    pop.field("maxMsgNums", 1).field("invisibleTime", 3_600_000)
}

/// Acknowledges or buries the one message of the answer `popped`.
pub fn settle(code: i32, group: &str, topic: &str, popped: &Command) -> Command {
    let stamp = messages(popped)[0].stamp;
    let handle = format!("0 {}", popped.header.fields.text("popTime").unwrap());
    let settle = Command::new(code).field("consumerGroup", group).field("topic", topic).field("queueId", stamp.queue);
    settle.field("offset", stamp.offset).field("extraInfo", &*handle)
}

/// A message as a consumer got it.
pub struct Consumed {
    pub topic: String,
    pub position: u64,
    pub properties: String,
    pub body: Vec<u8>,
}

impl Consumed {
    pub fn of(message: &Message<'_>) -> Self {
        Self {
            topic: message.topic.into(),
            position: message.stamp.position.0,
            properties: message.properties.into(),
            body: message.body.into(),
        }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        property::get(&self.properties, name)
    }

    /// The topic that a listener is shown.
    pub fn first_topic(&self) -> &str {
        self.property(property::RETRY_TOPIC).unwrap_or(&self.topic)
    }

    /// A plain producer's send of the same object.
    pub fn sent_on(&self, topic: &str) -> Command {
        send(topic, 0, &self.properties, self.body.clone())
    }
}

/// Waits for the message at an offset of a topic's first queue.
pub async fn consume(client: &Client, topic: &str, offset: u64) -> Consumed {
    let request = || pull(topic, 0, offset, pull_flag::SUBSCRIPTION);
    let what = format!("{topic} has a message at offset {offset}");
    eventually(&what, async || client.call(request()).await.header.code == reply::SUCCESS).await;
    Consumed::of(&messages(&client.ok(request()).await)[0])
}

/// The offsets that a topic's first queue holds.
pub async fn bounds(client: &Client, topic: &str) -> std::ops::Range<u64> {
    let ask = async |code| client.number("offset", Command::new(code).field("topic", topic).field("queueId", 0)).await;
    ask(request::MIN_OFFSET).await..ask(request::MAX_OFFSET).await
}

/// A figure of `mqadmin brokerStatus`.
pub async fn status(client: &Client, name: &str) -> u64 {
    let status: serde_json::Value =
        json::from_slice(&client.ok(Command::new(request::BROKER_STATUS)).await.body).unwrap();
    status["table"][name].as_str().unwrap().parse().unwrap()
}

/// A folder, and all that is in it or below it.
pub fn paths(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| paths(&entry.path())).chain([folder.to_owned()]).collect()
}

/// The size of the files in a folder or below it.
pub fn folder_bytes(folder: &Path) -> u64 {
    let files = paths(folder).into_iter().filter_map(|path| path.metadata().ok()).filter(|file| file.is_file());
    files.map(|file| file.len()).sum()
}
