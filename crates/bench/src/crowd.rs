//! What a large installation has beside its busy topic: many queues, many groups, and their waiting long polls.

use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use ogive_model::name::TEMPLATE_TOPIC;
use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::{pull_flag, request};
use ogive_protocol::frame::Command;

use crate::connection::Connection;
use crate::topic::{self, Topic};

pub const TOPICS: u32 = 6250;
const QUEUES_A_TOPIC: u32 = 16;
const GROUPS: u32 = 10_000;
const POLLS_A_CONNECTION: usize = 100;
/// This is long enough for all that is measured while they wait.
const HOLD_MS: u32 = 60_000;

/// Creates these of the crowd's topics, with a message in every queue, and gives the microseconds that each took.
pub fn create_topics(beside: &Topic, numbers: std::ops::Range<u32>) -> Result<Histogram<u64>> {
    let mut connection = beside.connect()?;
    let mut micros = Histogram::new(3)?;
    for number in numbers {
        let name = numbered(beside, number);
        let start = Instant::now();
        connection.call(&topic::creation(&name, QUEUES_A_TOPIC))?;
        micros.record(start.elapsed().as_micros() as u64)?;

        let sends: Vec<_> = (0..QUEUES_A_TOPIC).map(|queue| send_request(&name, queue)).collect();
        connection.call_all(&sends)?;
    }
    Ok(micros)
}

/// Creates the groups. Each commits an offset, and waits for a next message for as long as the result lives.
pub fn start_polls(beside: &Topic) -> Result<Vec<Connection>> {
    let groups = Vec::from_iter(0..GROUPS);
    groups.chunks(POLLS_A_CONNECTION).map(|groups| start_polls_of(beside, groups)).collect()
}

fn start_polls_of(beside: &Topic, groups: &[u32]) -> Result<Connection> {
    let mut connection = beside.connect()?;
    let create = |group: &u32| Command::new(request::PUT_GROUP).json(&GroupConfig::new(numbered(beside, *group)));
    connection.call_all(&groups.iter().map(create).collect::<Vec<_>>())?;

    for group in groups {
        pull_request(beside, *group).encode_request(1, &mut connection.out);
    }
    // A pull that is refused, or answered at once, would come before this answer.
    connection.call(&Command::new(request::MAX_OFFSET).field("topic", &beside.names.topic).field("queueId", 0))?;
    Ok(connection)
}

/// The name of one of the crowd's topics or groups.
fn numbered(beside: &Topic, number: u32) -> String {
    format!("{}-{number}", beside.names.topic)
}

fn send_request(topic: &str, queue: u32) -> Command {
    Command::new(request::SEND_V2)
        .field("a", topic::GROUP)
        .field("b", topic)
        .field("c", TEMPLATE_TOPIC)
        .field("d", 4)
        .field("e", queue)
        .field("f", 0)
        .field("g", 0)
        .field("h", 0)
        .body("crowd")
}

/// Each group has a queue of its own, and waits behind the one message in it.
fn pull_request(beside: &Topic, group: u32) -> Command {
    Command::new(request::PULL)
        .field("consumerGroup", numbered(beside, group))
        .field("topic", numbered(beside, group % TOPICS))
        .field("queueId", group / TOPICS)
        .field("queueOffset", 1)
        .field("commitOffset", 1)
        .field("maxMsgNums", 32)
        .field("sysFlag", pull_flag::COMMIT | pull_flag::HOLD | pull_flag::SUBSCRIPTION)
        .field("suspendTimeoutMillis", HOLD_MS)
        .field("subscription", "*")
        .field("subVersion", 0)
}
