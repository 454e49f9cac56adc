//! Topics, groups and users are created, topics are deleted, and the leader must know of it ever after.
//!
//! The other state that a change of leader must keep is checked where it is used: offsets in `commits`, leases in
//! `pop`, and timers, transactions, locks and windows in the workloads of those names.

use std::time::Duration;

use ogive_protocol::body::{GroupConfig, TopicConfig, UserInfo};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Reply, Topic, requests};
use crate::cluster::{Event, World};
use crate::time::{one_in, pause};

const SURVIVES: Check = Check::of_guarantee(
    "catalog: topics, groups and users survive a change of leader",
    "all survive a change of leader",
);

pub const WORKLOAD: Workload =
    Workload { name: "catalog", checks: &[&SURVIVES], is_constant: false, run: |world| Box::pin(run(world)) };

#[derive(Debug, Clone, Copy)]
enum Entry {
    Topic { queues: u32 },
    DeletedTopic,
    Group { retries: i32 },
    User,
}

/// An acknowledged change. Each name is used once, so no change that is under way can undo it.
#[derive(Debug)]
struct Change {
    name: &'static str,
    entry: Entry,
    at: Duration,
}

async fn run(world: &'static World) {
    let client = with_new_topic(world, "catalog", 1, "").await;
    let mut changes = Vec::new();
    let mut count = 0;
    while world.is_troubled() {
        count += 1;
        changes.extend(make_change(&client, format!("entry{count}").leak()).await);
        pause(200..1500).await;
        if let Some(change) = fastrand::choice(&changes) {
            verify(&client, change).await;
        }
    }
    for change in &changes {
        while !verify(&client, change).await {}
    }
}

async fn make_change(client: &Client, name: &'static str) -> Option<Change> {
    let (mut entry, request) = match fastrand::u8(..3) {
        0 => {
            let queues = fastrand::u32(1..5);
            (Entry::Topic { queues }, requests::put_topic(Topic { name, queues, ..client.topic }, ""))
        }
        1 => {
            let retries = fastrand::i32(1..10);
            let config = GroupConfig { retry_max_times: retries, ..GroupConfig::new(name) };
            (Entry::Group { retries }, requests::put_group(&config))
        }
        _ => {
            let user = format!(r#"{{"username":"{name}","password":"a password"}}"#);
            (Entry::User, Command::new(request::CREATE_USER).body(user))
        }
    };
    let mut reply = client.write(&request).await.filter(Reply::is_ok)?;
    if matches!(entry, Entry::Topic { .. }) && one_in(2) {
        reply = client.write(&Command::new(request::DELETE_TOPIC).field("topic", name)).await.filter(Reply::is_ok)?;
        entry = Entry::DeletedTopic;
    }
    Some(Change { name, entry, at: reply.ended })
}

/// Returns whether the leader has answered.
async fn verify(client: &Client, change: &Change) -> bool {
    let question = match change.entry {
        Entry::Topic { .. } | Entry::DeletedTopic => Command::new(request::TOPIC_CONFIG).field("topic", change.name),
        Entry::Group { .. } => Command::new(request::GROUP_CONFIG).field("group", change.name),
        Entry::User => Command::new(request::USER).field("username", change.name),
    };
    let Some(reply) = client.ask_leader(&question).await else { return false };
    let body = &reply.command.body;
    let is_known = match change.entry {
        Entry::Topic { queues } => json::from_slice(body).is_ok_and(|own: TopicConfig| own.read_queue_nums == queues),
        Entry::DeletedTopic => reply.code() == reply::NO_TOPIC,
        Entry::Group { retries } => json::from_slice(body).is_ok_and(|own: GroupConfig| own.retry_max_times == retries),
        Entry::User => json::from_slice(body).is_ok_and(|own: UserInfo| own.username == change.name),
    };
    let has_new_leader = client.world.history().has_since(client.topic.shard, Event::NewLeader, change.at);
    check!(SURVIVES if has_new_leader, is_known, "after {change:?}, {}", reply.describe());
    true
}
