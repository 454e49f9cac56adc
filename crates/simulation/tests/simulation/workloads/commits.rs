//! A group's offset is committed, forwards, backwards and beyond the queue, and is asked for again.

use std::collections::BTreeSet;

use ogive_model::Offset;
use ogive_protocol::code::reply;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Draft, Place, requests};
use crate::cluster::World;
use crate::time::{one_in, pause};

const IS_DURABLE: Check =
    Check::of_guarantee("offsets: an acknowledged commit lasts", "A commit that was acknowledged");
const STAYS_IN_QUEUE: Check =
    Check::of_guarantee("offsets: none lies beyond its queue", "No offset lies beyond its queue");

pub const WORKLOAD: Workload = Workload {
    name: "commits",
    checks: &[&IS_DURABLE, &STAYS_IN_QUEUE],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const GROUP: &str = "committer";
const MESSAGES: u64 = 40;

async fn run(world: &'static World) {
    let client = with_new_topic(world, "commits", 1, "").await;
    let topic = client.topic;
    let drafts = Vec::from_iter((0..MESSAGES).map(|_| Draft { padding: 0, ..Draft::new(topic) }));
    while client.send_batch(&drafts).await.is_none() {}
    let commit = |offset| requests::commit(GROUP, topic.name, Place { queue: 0, offset });

    let mut acknowledged = Offset::ZERO;
    let mut acknowledged_at = client.insist(&commit(acknowledged)).await.ended;
    // Any of these may be carried out at any time.
    let mut unanswered = BTreeSet::new();
    while world.is_troubled() {
        if one_in(5) {
            let beyond = Offset(1_000_000 + fastrand::u64(..100));
            if let Some(reply) = client.write(&commit(beyond)).await {
                check!(STAYS_IN_QUEUE, reply.code() == reply::INVALID_PARAMETER, "{}", reply.describe());
            }
        } else if one_in(2) && world.history().calm.is_on() || one_in(4) {
            let offset = Offset(fastrand::u64(..=MESSAGES));
            match client.write(&commit(offset)).await {
                Some(reply) if reply.is_ok() => {
                    acknowledged = offset;
                    acknowledged_at = reply.ended;
                }
                _ => _ = unanswered.insert(offset),
            }
        }
        pause(100..1200).await;

        let Some(reply) = client.write(&requests::group_offset(GROUP, topic.name, 0)).await else { continue };
        let offset: Option<Offset> = reply.command.header.fields.optional("offset").unwrap();
        let is_possible = offset.is_some_and(|offset| offset == acknowledged || unanswered.contains(&offset));
        let is_shaken = world.history().was_shaken_since(topic.shard, acknowledged_at);
        check!(STAYS_IN_QUEUE if false, offset < Some(Offset(1_000_000)), "{}", reply.describe());
        check!(IS_DURABLE if is_shaken, is_possible, "{acknowledged} was committed, and {}", reply.describe());
    }
}
