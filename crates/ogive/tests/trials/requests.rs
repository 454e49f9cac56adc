//! Requests that the harness lacks.

use ogive_model::message::property;
use ogive_model::message::{Stamp, system_flag};
use ogive_protocol::body::{PendingTimer, PendingTimers, Undecided, UndecidedTransactions};
use ogive_protocol::code::pull_flag;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, pull, send};

/// `attributes` are as mqadmin takes them.
pub fn put_topic(topic: &str, queues: u32, attributes: &str) -> Command {
    let put = Command::new(request::PUT_TOPIC).field("topic", topic).field("perm", 6).field("attributes", attributes);
    put.field("readQueueNums", queues).field("writeQueueNums", queues)
}

pub fn send_with(topic: &str, queue: u32, properties: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Command {
    send(topic, queue, &property::with("", properties), body)
}

pub fn half(topic: &str, id: &str, body: impl Into<Vec<u8>>) -> Command {
    let properties =
        [(property::UNIQUE_ID, id), (property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, "producers")];
    send_with(topic, 0, &properties, body)
}

/// Where the answer to a send says that the message lies in the log.
pub fn position(answer: &Command) -> u64 {
    let id = answer.header.fields.text("msgId").unwrap();
    u64::from_str_radix(&id[id.len() - 16..], 16).unwrap()
}

pub fn verdict(position: u64, id: &str, commits: bool) -> Command {
    let flag = if commits { system_flag::COMMITTED } else { system_flag::ROLLED_BACK };
    let end = Command::new(request::END_TRANSACTION).field("producerGroup", "producers").field("msgId", id);
    end.field("commitLogOffset", position).field("commitOrRollback", flag)
}

pub fn recall(topic: &str, id: &str) -> Command {
    Command::new(request::CANCEL_TIMER).field("topic", topic).field("msgId", id)
}

/// A pull of everything, which does not wait.
pub fn read(topic: &str, queue: u32, offset: u64) -> Command {
    pull(topic, queue, offset, pull_flag::SUBSCRIPTION)
}

/// A request about one queue, as a group sees it.
pub fn about(code: i32, group: &str, topic: &str, queue: u32) -> Command {
    Command::new(code).field("consumerGroup", group).field("topic", topic).field("queueId", queue)
}

pub fn commit(group: &str, topic: &str, queue: u32, offset: u64) -> Command {
    about(request::COMMIT_OFFSET, group, topic, queue).field("commitOffset", offset)
}

pub fn pop(group: &str, topic: &str, count: u32, invisible_ms: i64) -> Command {
    let pop = Command::new(request::POP).field("consumerGroup", group).field("topic", topic).field("initMode", 0);
    pop.field("maxMsgNums", count).field("invisibleTime", invisible_ms)
}

/// Acknowledges or buries a message of the answer `popped`.
pub fn settle(code: i32, group: &str, topic: &str, popped: &Command, message: Stamp) -> Command {
    let handle = format!("0 {}", popped.header.fields.text("popTime").unwrap());
    about(code, group, topic, message.queue).field("offset", message.offset).field("extraInfo", &*handle)
}

impl Client {
    /// The number that [`about`] is answered with.
    pub async fn offset(&self, code: i32, group: &str, topic: &str, queue: u32) -> u64 {
        self.number("offset", about(code, group, topic, queue)).await
    }

    pub async fn timers(&self) -> Vec<PendingTimer> {
        let list = self.ok(Command::new(request::LIST_TIMERS).field("maxNum", 10_000)).await;
        json::from_slice::<PendingTimers>(&list.body).unwrap().timers
    }

    pub async fn transactions(&self) -> Vec<Undecided> {
        let list = self.ok(Command::new(request::LIST_TRANSACTIONS).field("maxNum", 10_000)).await;
        json::from_slice::<UndecidedTransactions>(&list.body).unwrap().transactions
    }
}
