//! One group sends messages back until they are dead letters. Another gives them up at once, and has them redriven.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::message::property;
use ogive_model::name;
use ogive_protocol::body::{CustomizedRetry, GroupConfig, RetryPolicy};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use tokio::join;
use tokio::time::sleep;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, MessageId, Reach, Reader, Received, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause};

const RETURNS: Check =
    Check::of_guarantee("retries: a message that is sent back returns or dies", "has acknowledged a send-back");
const BACKS_OFF: Check = Check::of_guarantee("retries: none returns before its back-off", "returns after its back-off");
const REDRIVEN_ONCE: Check =
    Check::of_guarantee("retries: a redrive gives each letter back once", "each dead letter back once");

pub const WORKLOAD: Workload = Workload {
    name: "retries",
    checks: &[&RETURNS, &BACKS_OFF, &REDRIVEN_ONCE],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const RETRYING: &str = "retrying";
const REDRIVING: &str = "redriving";
const MAX_RETRIES: i32 = 2;
const BACK_OFF_MS: u64 = 800;

/// The send-backs of one message after one number of failures. Each that was carried out makes one copy.
#[derive(Debug)]
struct SendBacks {
    began: Duration,
    began_ms: i64,
    attempts: usize,
    acknowledged: usize,
}

/// By message and its `reconsumeTimes`.
type Failures = BTreeMap<(MessageId, i32), SendBacks>;

async fn run(world: &'static World) {
    let client = with_new_topic(world, "failing", 1, "").await;
    let back_off = CustomizedRetry { next: vec![BACK_OFF_MS] };
    let group_retry_policy = RetryPolicy { customized_retry_policy: Some(back_off), ..RetryPolicy::default() };
    let config = GroupConfig { retry_max_times: MAX_RETRIES, group_retry_policy, ..GroupConfig::new(RETRYING) };
    client.insist(&requests::put_group(&config)).await;
    client.insist(&requests::put_group(&GroupConfig::new(REDRIVING))).await;

    let other = || Client::new(world, client.topic);
    let next = || Draft::new(client.topic);
    join!(client.produce(500..2000, next), retry(other()), give_up(other()), redrive(other()));
}

async fn send_back(client: &Client, group: &str, message: &Received, level: i32, failures: &mut Failures) {
    let first = SendBacks { began: now(), began_ms: client.world.wall_ms(), attempts: 0, acknowledged: 0 };
    let send_backs = failures.entry((message.id, message.reconsume_times)).or_insert(first);
    send_backs.attempts += 1;
    if client.write(&requests::send_back(group, message.position, level)).await.is_some_and(|reply| reply.is_ok()) {
        send_backs.acknowledged += 1;
    }
}

async fn read_all(client: &Client, topics: &[String]) -> Vec<Received> {
    let mut messages = Vec::new();
    for topic in topics {
        messages.extend(client.read_topic(topic, 1).await);
    }
    messages
}

async fn retry(client: Client) {
    let world = client.world;
    let mut failures = Failures::new();
    let mut readers = [client.topic.name, &name::retry_topic(RETRYING)].map(|topic| Reader::new(RETRYING, topic, 0));
    while world.is_troubled() {
        for reader in &mut readers {
            let Some(pulled) = reader.pull(&client, Reach::AnyReplica).await else { continue };
            for message in pulled.messages.iter().filter(|_| !one_in(3)) {
                send_back(&client, RETRYING, message, 0, &mut failures).await;
            }
        }
        pause(0..1000).await;
    }

    let topics = [name::retry_topic(RETRYING), name::dead_letter_topic(RETRYING)];
    let mut copies = Vec::new();
    let first_owed = async || {
        copies = read_all(&client, &topics).await;
        let is_owed = |(key, own): &(&(MessageId, i32), &SendBacks)| copies_of(&copies, **key).len() < own.acknowledged;
        failures.iter().find(is_owed).map(|missing| format!("{missing:?} has not returned"))
    };
    world.await_delivery(&RETURNS, first_owed).await;

    for copy in &copies {
        let own = failures.get(&(copy.id, copy.reconsume_times - 1));
        let count = copies_of(&copies, (copy.id, copy.reconsume_times - 1)).len();
        let is_dead = copy.reconsume_times > MAX_RETRIES;
        let is_in_place = copy.topic == topics[usize::from(is_dead)];
        let names_origin = copy.property(property::RETRY_TOPIC) == Some(client.topic.name);
        let is_due = own.is_some_and(|own| count <= own.attempts);
        check!(RETURNS, is_due && is_in_place && names_origin, "there are {count} like {copy:?}, after {own:?}");

        let own = own.unwrap();
        if !is_dead && world.history().keeps_wall_clock(own.began..own.began + World::LONGEST_WAIT) {
            check!(BACKS_OFF, copy.stored_ms >= own.began_ms + BACK_OFF_MS as i64, "{copy:?} follows {own:?}");
        }
    }
}

/// Those that the send-backs with this key have made.
fn copies_of(copies: &[Received], (id, failed): (MessageId, i32)) -> Vec<&Received> {
    copies.iter().filter(|copy| copy.id == id && copy.reconsume_times == failed + 1).collect()
}

fn redrive_request() -> Command {
    Command::new(request::REDRIVE).field("group", REDRIVING)
}

/// It is slow, so that a crash can come in the middle.
async fn redrive(client: Client) {
    while client.world.is_troubled() {
        pause(1000..8000).await;
        client.write(&redrive_request().field("perSecond", fastrand::u32(1..4))).await;
    }
}

async fn give_up(client: Client) {
    let world = client.world;
    let mut failures = Failures::new();
    let mut reader = Reader::new(REDRIVING, client.topic.name, 0);
    while world.is_troubled() {
        let Some(pulled) = reader.pull(&client, Reach::AnyReplica).await else { continue };
        for message in &pulled.messages {
            send_back(&client, REDRIVING, message, -1, &mut failures).await;
        }
        pause(0..1500).await;
    }

    let first_left = async || {
        client.insist(&redrive_request()).await;
        sleep(millis(300)).await;
        let left = client.read_topic(&name::dead_letter_topic(REDRIVING), 1).await;
        left.first().map(|letter| format!("{} is not redriven", letter.label()))
    };
    world.await_delivery(&REDRIVEN_ONCE, first_left).await;

    // The other group's check finds any that has gone to that group.
    let given_back = client.read_topic(&name::retry_topic(REDRIVING), 1).await;
    for ((id, _), own) in &failures {
        let count = given_back.iter().filter(|copy| copy.id == *id && copy.reconsume_times == 0).count();
        check!(
            REDRIVEN_ONCE,
            (own.acknowledged..=own.attempts).contains(&count),
            "m{id} came {count} times after {own:?}"
        );
    }
}
