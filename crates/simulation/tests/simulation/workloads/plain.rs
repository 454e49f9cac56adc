//! Plain messages and batches on every shard, and what is on the disks when one is acknowledged. The audit at the end
//! of the run checks that they have survived.

use futures_util::future::join_all;
use tokio::join;
use tokio::time::sleep;

use super::Workload;
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reach, Reader, Receipt, Topic};
use crate::cluster::{Event, Exposed, Flush, Replication, World};
use crate::machine::{Layer, holds};
use crate::time::{TICK, now, one_in, pause, seconds};

const ON_THE_DISK: Check =
    Check::of_guarantee("durability: SEND_OK comes after the synchronous flush", "With synchronous flush");
const ON_A_SLAVE: Check = Check::of_guarantee(
    "durability: SEND_OK comes after a slave's flush",
    "flushed on the master and on at least one slave",
);
const ON_A_MAJORITY: Check =
    Check::of_guarantee("durability: SEND_OK comes after a majority's flush", "flushed on a majority of the nodes");
const SLAVE_IS_BEHIND: Check =
    Check::of_guarantee("durability: a slave has only what its master has flushed", "never ahead of the master");

pub const WORKLOAD: Workload = Workload {
    name: "plain",
    checks: &[&ON_THE_DISK, &ON_A_SLAVE, &ON_A_MAJORITY, &SLAVE_IS_BEHIND],
    is_constant: true,
    run: |world| Box::pin(run(world)),
};

async fn run(world: &'static World) {
    join_all((0..world.shards.len()).map(|shard| run_on(world, shard))).await;
}

async fn run_on(world: &'static World, shard: usize) {
    let topic = Topic { name: "plain", shard, queues: 2 };
    let client = || Client::new(world, topic);
    if shard < world.plan.shards.len() {
        client().create_topic(topic, "").await;
        join!(produce(client()), produce(client()), follow(client()));
        return;
    }

    // A joined cluster may make this shard later.
    while world.is_troubled() && !world.is_founded(shard) {
        pause(200..400).await;
    }
    if world.is_troubled() {
        client().create_topic(topic, "").await;
        produce(client()).await;
    }
}

async fn produce(client: Client) {
    // Where it is the only workload, it has the time to itself.
    let most_pause_ms = if client.world.plan.loses_writes { 150 } else { 900 };
    while client.world.is_troubled() {
        let count = if one_in(4) { fastrand::usize(2..5) } else { 1 };
        let drafts = Vec::from_iter((0..count).map(|_| Draft::new(client.topic)));
        for _ in 0..3 {
            let receipts = match drafts.as_slice() {
                [draft] => client.send(draft).await.map(|receipt| vec![receipt]),
                batch => client.send_batch(batch).await,
            };
            if let Some(receipts) = receipts {
                look_at_disks(&client, drafts.last().unwrap(), receipts.last().unwrap()).await;
                break;
            }
        }
        pause(0..most_pause_ms).await;
    }
}

/// Reads the newest messages on any replica. The audit finds it if a node has shown one that was taken back later.
async fn follow(client: Client) {
    let mut reader = Reader::new("plain", client.topic.name, 0);
    while client.world.is_troubled() && !client.world.plan.loses_writes {
        reader.pull(&client, Reach::AnyReplica).await;
    }
}

async fn look_at_disks(client: &Client, draft: &Draft, receipt: &Receipt) {
    let world = client.world;
    let shard = &world.shards[client.topic.shard];
    let label = draft.label(receipt.attempt);
    let has = |node: usize, layer| holds(&world.disk(node), &shard.folder, layer, receipt.position, &label);
    // After a second, its segment may have been compacted.
    let can_tell = || {
        now() < receipt.began + seconds(1)
            && !world.history().has_since(client.topic.shard, Event::DiskLoss, receipt.began)
    };
    world.exposed.borrow_mut().push(Exposed {
        shard: client.topic.shard,
        id: draft.id,
        label: label.clone(),
        position: receipt.position,
        acknowledged_at: receipt.ended,
        due_at: None,
    });
    if !can_tell() {
        return;
    }

    let flushed = Vec::from_iter(shard.machines.clone().filter(|node| has(*node, Layer::Synced)));
    let is_on_master = flushed.contains(&receipt.node);
    match shard.replication {
        Replication::Alone(Flush::Async) => {}
        Replication::Alone(Flush::Sync) => check!(ON_THE_DISK, is_on_master, "{label} is not flushed"),
        Replication::SyncMaster { awaited, .. } => {
            check!(ON_A_SLAVE, is_on_master && flushed.len() > awaited, "{label} is flushed on {flushed:?}");
        }
        Replication::Failover { founders, machines } => {
            // Where members come and go, there are at least three.
            let voters = if machines > 3 { 3 } else { founders };
            check!(ON_A_MAJORITY, flushed.len() > voters / 2, "{label} is flushed on {flushed:?}");
        }
        Replication::Placed => {
            let majority = if shard.needs_others() { 2 } else { 1 };
            check!(ON_A_MAJORITY, flushed.len() >= majority, "{label} is flushed on {flushed:?}");
        }
        Replication::AsyncMaster => {
            let slave = shard.machines.clone().find(|node| *node != receipt.node).unwrap();
            while can_tell() && !has(slave, Layer::Written) {
                sleep(TICK).await;
            }
            if can_tell() {
                check!(SLAVE_IS_BEHIND, has(receipt.node, Layer::Synced), "n{slave} has {label} before it is flushed");
            }
        }
    }
}
