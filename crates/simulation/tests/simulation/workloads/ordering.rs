//! Producers that depend on order: some send each message after the one before is acknowledged, and one pipelines.

use std::collections::BTreeMap;

use ogive_protocol::code::request;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, MessageId, Reach};
use crate::cluster::World;
use crate::time::pause;

const NO_LATE_COPY: Check = Check::of_guarantee(
    "ordering: no copy of a message is stored behind the producer's next one",
    "in the order in which the broker stored them",
);
const CONNECTION_ORDER: Check = Check::new("ordering: sends on one connection are stored in their order");

pub const WORKLOAD: Workload = Workload {
    name: "ordering",
    checks: &[&NO_LATE_COPY, &CONNECTION_ORDER],
    is_constant: true,
    run: |world| Box::pin(run(world)),
};

async fn run(world: &'static World) {
    let client = with_new_topic(world, "ordered", 1, "").await;
    let producer = || Client::new(world, client.topic);
    let (first, second, bursts) = join!(send_in_turn(producer()), send_in_turn(producer()), pipeline(producer()));

    let stored = client.read_topic(client.topic.name, 1).await;
    for sequence in [first, second] {
        let own = Vec::from_iter(stored.iter().filter(|message| sequence.contains(&message.id)));
        for [earlier, later] in own.array_windows() {
            let was_resent = world.ledger().sent[&earlier.id].attempts.len() > 1;
            let rises = earlier.id <= later.id;
            check!(NO_LATE_COPY if was_resent, rises, "{} is behind {}", later.label(), earlier.label());
        }
    }

    let offsets: BTreeMap<_, _> = stored.iter().map(|message| (message.id, message.place.offset)).collect();
    for burst in bursts {
        let stored = Vec::from_iter(burst.iter().filter_map(|id| offsets.get(id)));
        check!(CONNECTION_ORDER if stored.len() > 1, stored.is_sorted(), "the messages {burst:?} lie at {stored:?}");
    }
}

/// Returns the ids, which rise.
async fn send_in_turn(client: Client) -> Vec<MessageId> {
    let mut sequence = Vec::new();
    while client.world.is_troubled() {
        let draft = Draft::new(client.topic);
        client.send_until_acknowledged(&draft).await;
        sequence.push(draft.id);
        pause(0..900).await;
    }
    sequence
}

async fn pipeline(client: Client) -> Vec<Vec<MessageId>> {
    let mut bursts = Vec::new();
    while client.world.is_troubled() {
        let drafts = Vec::from_iter((0..fastrand::usize(2..8)).map(|_| Draft::new(client.topic)));
        let node = client.choose(Reach::Writer).await;
        let sends = Vec::from_iter(drafts.iter().map(|draft| client.begin_send(request::SEND_V2, draft).1));
        let replies = client.pipeline(node, &sends).await;
        for (draft, reply) in drafts.iter().zip(replies) {
            if let Some(reply) = reply.filter(|reply| reply.is_ok()) {
                client.end_send(draft, 0, 0, &reply);
            }
        }
        bursts.push(drafts.iter().map(|draft| draft.id).collect());
        client.back_off(Reach::Writer).await;
        pause(0..3000).await;
    }
    bursts
}
