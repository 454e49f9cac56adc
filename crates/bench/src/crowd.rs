//! What a large installation has beside its busy topic: many queues, many groups, and their waiting long polls.

use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::message::pull_flag;

use crate::link::Link;
use crate::topic::{self, Topic};

pub const TOPICS: u32 = 6250;
const QUEUES_A_TOPIC: u32 = 16;
const GROUPS: u32 = 10_000;
const POLLS_A_CONNECTION: usize = 100;
/// Long enough for all that is measured while they wait.
const HOLD_MS: u32 = 60_000;

/// Creates these of the crowd's topics, with a message in every queue, and gives the microseconds that each took.
pub fn create_topics(beside: &Topic, numbers: std::ops::Range<u32>) -> Result<Histogram<u64>> {
    let (mut link, mut micros) = (beside.connect()?, Histogram::new(3)?);
    for name in numbers.map(|number| format!("{}-{number}", beside.names.topic)) {
        let start = Instant::now();
        link.call(&topic::creation(&name, QUEUES_A_TOPIC))?;
        micros.record(start.elapsed().as_micros() as u64)?;
        let send = |queue| {
            let send = Command::new(request::SEND_V2).field("a", topic::GROUP).field("b", &name).field("c", "TBW102");
            send.field("d", 4).field("e", queue).field("f", 0).field("g", 0).field("h", 0).body("crowd")
        };
        link.call_all(&(0..QUEUES_A_TOPIC).map(send).collect::<Vec<_>>())?;
    }
    Ok(micros)
}

/// Creates the groups. Each commits an offset, and waits for a next message for as long as the result lives.
pub fn start_polls(beside: &Topic) -> Result<Vec<Link>> {
    let (prefix, groups) = (&beside.names.topic, Vec::from_iter(0..GROUPS));
    let start = |groups: &[u32]| {
        let mut link = beside.connect()?;
        let create = |group| Command::new(request::PUT_GROUP).json(&GroupConfig::new(format!("{prefix}-{group}")));
        link.call_all(&groups.iter().map(create).collect::<Vec<_>>())?;
        for group in groups {
            let pull = Command::new(request::PULL).field("consumerGroup", format!("{prefix}-{group}"));
            let pull = pull.field("topic", format!("{prefix}-{}", group % TOPICS)).field("queueId", group / TOPICS);
            let pull = pull.field("queueOffset", 1).field("commitOffset", 1).field("maxMsgNums", 32);
            let pull = pull.field("sysFlag", pull_flag::COMMIT | pull_flag::HOLD | pull_flag::SUBSCRIPTION);
            let pull = pull.field("suspendTimeoutMillis", HOLD_MS).field("subscription", "*").field("subVersion", 0);
            pull.encode_request(1, &mut link.out);
        }
        // A pull that is refused, or answered at once, would come before this answer.
        link.call(&Command::new(request::MAX_OFFSET).field("topic", prefix).field("queueId", 0))?;
        Ok(link)
    };
    groups.chunks(POLLS_A_CONNECTION).map(start).collect()
}
