//! Messages that expire while slow consumers pull them, pop them and have them retried.

use std::ops::Range;
use std::time::Duration;

use ogive_model::message::property;
use ogive_model::{Offset, name};
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check, count};
use crate::client::{Client, Draft, Pulled, Reach, Reader, Receipt, Received, Reply, requests};
use crate::cluster::World;
use crate::time::{millis, one_in, pause};

const NOT_DELIVERED: Check =
    Check::of_guarantee("expiry: an expired message is not pulled", "An expired message is given to no group");
const NOT_POPPED: Check = Check::of_guarantee("expiry: an expired message is not popped", "whether it pulls or pops");
const NOT_RETRIED: Check = Check::of_guarantee("expiry: an expired message is not retried", "and also not as a retry");
const NOT_EARLY: Check = Check::new("expiry: no pull passes a message that has not expired");

pub const WORKLOAD: Workload = Workload {
    name: "expiry",
    checks: &[&NOT_DELIVERED, &NOT_POPPED, &NOT_RETRIED, &NOT_EARLY],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const TOPICS_LIFETIME_MS: u64 = 4000;
const PULLERS: &str = "late-pullers";

async fn run(world: &'static World) {
    let client = with_new_topic(world, "expiring", 1, &format!("+message.expiry={TOPICS_LIFETIME_MS}ms")).await;
    let next = || {
        let draft = Draft::new(client.topic);
        if one_in(4) { draft } else { draft.with(property::EXPIRES_AFTER_MS, fastrand::u64(200..5000)) }
    };
    let consumer = || Client::new(world, client.topic);
    join!(client.produce(200..1000, next), pull(consumer()), pop(consumer()), pull_retries(consumer()));
}

/// The message expires within this time.
fn expiry(draft: &Draft, receipt: &Receipt) -> Range<Duration> {
    let own_ms = draft.property(property::EXPIRES_AFTER_MS).map_or(u64::MAX, |ms| ms.parse().unwrap());
    let lifetime = millis(own_ms.min(TOPICS_LIFETIME_MS));
    receipt.began + lifetime..receipt.ended + lifetime
}

/// The callers count each message that has been kept from them for having expired.
fn check_unexpired(check: &Check, world: &World, reply: &Reply, message: &Received) {
    let ledger = world.ledger();
    let Some(receipt) = &ledger.attempt(message).receipt else { return };
    if world.history().keeps_time(receipt.began..reply.ended) {
        let expiry = expiry(&ledger.sent[&message.id].draft, receipt);
        check!(check if false, reply.began <= expiry.end,
            "n{} gives {}, which expired by {:?}",
            reply.node,
            message.label(),
            expiry.end
        );
    }
}

fn check_passed(client: &Client, reply: &Reply, passed: impl Fn(Offset) -> bool) {
    let world = client.world;
    for (draft, receipt) in world.ledger().acknowledged(client.topic) {
        if passed(receipt.place.offset) && world.history().keeps_time(receipt.began..reply.ended) {
            let expiry = expiry(draft, receipt);
            check!(
                NOT_EARLY,
                expiry.start <= reply.ended,
                "n{} passes {receipt:?}, which expires after {:?}",
                reply.node,
                expiry.start
            );
        }
    }
}

async fn pull(client: Client) {
    let mut reader = Reader::new(PULLERS, client.topic.name, 0);
    while client.world.is_troubled() {
        let from = reader.next.offset;
        let Some(pulled) = reader.pull(&client, Reach::AnyReplica).await else { continue };
        let is_given = |offset| pulled.messages.iter().any(|message| message.place.offset == offset);
        check_passed(&client, &pulled.reply, |offset| (from..pulled.next).contains(&offset) && !is_given(offset));
        for message in &pulled.messages {
            check_unexpired(&NOT_DELIVERED, client.world, &pulled.reply, message);
        }
        count_passed(&NOT_DELIVERED, from, &pulled);
        if let Some(failed) = fastrand::choice(&pulled.messages) {
            client.write(&requests::send_back(PULLERS, failed.position, 1)).await;
        }
        pause(0..4000).await;
    }
}

fn count_passed(check: &Check, from: Offset, pulled: &Pulled) {
    for _ in pulled.messages.len() as u64..pulled.next.beyond(from) {
        count(check.name);
    }
}

/// It acknowledges nothing, so each message returns until it expires.
async fn pop(client: Client) {
    let mut last_popped = Vec::<Received>::new();
    while client.world.is_troubled() {
        if let Some(reply) = client.write(&requests::pop("late-poppers", client.topic.name, 32, 400)).await {
            let popped = client.receive(&reply);
            for message in &popped {
                check_unexpired(&NOT_POPPED, client.world, &reply, message);
            }
            if last_popped.iter().any(|last| popped.iter().all(|message| message.id != last.id)) {
                count(NOT_POPPED.name);
            }
            last_popped = popped;
        }
        pause(500..3000).await;
    }
}

async fn pull_retries(client: Client) {
    let mut reader = Reader::new(PULLERS, &name::retry_topic(PULLERS), 0);
    while client.world.is_troubled() {
        let from = reader.next.offset;
        if let Some(pulled) = reader.pull(&client, Reach::AnyReplica).await {
            for message in &pulled.messages {
                check_unexpired(&NOT_RETRIED, client.world, &pulled.reply, message);
            }
            count_passed(&NOT_RETRIED, from, &pulled);
        }
        pause(0..2000).await;
    }
}
