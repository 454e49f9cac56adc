//! The end of a run: every replica is read, and compared with the ledger and with the others.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::Position;
use tokio::time::sleep;

use crate::check::{Check, check};
use crate::client::{Client, Draft, Place, Receipt, Received, STORED_ONCE, Topic};
use crate::cluster::{Event, Flush, Replication, World, joined};
use crate::machine::frames;
use crate::time::{TICK, millis, now, pick, seconds};

const SYNC_FLUSH: Check = Check::of_guarantee(
    "durability: synchronous flush keeps a send through a crash",
    "survives a kill and a power cut",
);
const ASYNC_KILL: Check =
    Check::of_guarantee("durability: asynchronous flush keeps a send through a kill", "With asynchronous flush");
const ASYNC_POWER_CUT: Check =
    Check::of_guarantee("durability: a power cut takes only the last interval's sends", "A power cut loses up to");
const NO_GAP: Check = Check::of_guarantee("durability: a power cut leaves no gap", "never leaves a gap");
const SYNC_MASTER: Check =
    Check::of_guarantee("durability: a promoted slave has every SEND_OK", "survives the loss of the master's disk");
const FAILOVER: Check =
    Check::of_guarantee("durability: a send outlives its leader and a disk", "survives the death of the leader");
pub const THROUGH_MOVES: Check =
    Check::of_guarantee("joined: a send outlives the moves of its shard", "keeps its queue and its offset");
const NEVER_TAKEN_BACK: Check = Check::new("replicas: each holds every message that anyone has ever read");
const SAME_FRAMES: Check = Check::new("replicas: all have the same bytes at each position");

pub const CHECKS: &[&Check] =
    &[&SYNC_FLUSH, &ASYNC_KILL, &ASYNC_POWER_CUT, &NO_GAP, &SYNC_MASTER, &FAILOVER, &NEVER_TAKEN_BACK, &SAME_FRAMES];

/// `flushIntervalCommitLog`, and the longest that a simulated thread is late.
const UNFLUSHED_TIME: Duration = millis(500 + 200);

type Contents = BTreeMap<Place, Received>;

pub async fn run(world: &'static World) {
    for shard in 0..world.shards.len() {
        let members = world.shards[shard].members.borrow().clone();
        let client = Client::new(world, world.probes(shard));
        let last = client.send_until_acknowledged(&Draft::new(world.probes(shard))).await;
        let deadline = now() + seconds(20);
        while let Err(lack) = world.have_caught_up(&members, last.position).await {
            check!(NEVER_TAKEN_BACK if false, now() < deadline, "{lack}");
            sleep(millis(200)).await;
        }

        let members = Vec::from_iter(members);
        audit_replicas(&client, &members, last.position).await;
    }
}

/// In a joined cluster that has settled. Only a leader serves reads there, so the other copies are judged by their bytes.
pub async fn run_joined(world: &'static World) {
    for shard in (0..world.shards.len()).filter(|shard| world.is_founded(*shard)) {
        let client = Client::new(world, world.probes(shard));
        let end = joined::probe(&client).await;
        audit_topics(&client, &[pick(&world.joined_nodes())]).await;
        let members = Vec::from_iter(world.shards[shard].members.borrow().iter().copied());
        audit_frames(world, shard, &members, end);
    }
}

/// The nodes have committed the log up to `end`.
pub async fn audit_replicas(client: &Client, nodes: &[usize], end: Position) {
    audit_topics(client, nodes).await;
    audit_frames(client.world, client.topic.shard, nodes, end);
}

async fn audit_topics(client: &Client, nodes: &[usize]) {
    let world = client.world;
    let mut topics = Vec::from_iter(world.ledger().lasting_topics.values().copied());
    topics.retain(|topic| topic.shard == client.topic.shard);
    for topic in topics {
        for node in nodes {
            audit_topic_at(client, *node, topic).await;
        }
    }
}

pub async fn audit_topic_at(client: &Client, node: usize, topic: Topic) {
    let messages = client.read_topic_at(node, topic).await;
    let contents = messages.into_iter().map(|message| (message.place, message)).collect();
    audit_topic(client.world, topic, node, &contents);
}

fn audit_frames(world: &World, shard: usize, nodes: &[usize], end: Position) {
    let mut known = BTreeMap::new();
    for node in nodes {
        for (position, frame) in frames(&world.disk(*node), &world.shards[shard].folder).range(..=end) {
            if let Some(other) = known.insert(*position, frame.clone()) {
                check!(SAME_FRAMES, other == frame, "n{node} has a frame of its own at {position}");
            }
        }
    }
}

fn audit_topic(world: &World, topic: Topic, node: usize, contents: &Contents) {
    let ledger = world.ledger();
    for seen in ledger.seen_in(topic) {
        check!(NEVER_TAKEN_BACK, contents.contains_key(&seen.place), "n{node} lacks {}", seen.label());
    }

    let mut placed = Vec::new();
    for (draft, receipt) in ledger.acknowledged(topic).filter(|(draft, _)| draft.is_placed_at_once) {
        let stored = contents.get(&receipt.place);
        let is_there = stored.is_some_and(|stored| {
            stored.id == draft.id && stored.attempt == receipt.attempt && stored.position == receipt.position
        });
        let describe = || {
            let instead = stored.map(Received::label);
            format!(
                "n{node} lacks {} of {}, with {receipt:?}, and has {instead:?}",
                draft.label(receipt.attempt),
                topic.name
            )
        };
        check_survival(world, topic.shard, receipt, is_there, describe);
        placed.push((receipt, is_there));

        // The ledger has compared each copy with the others as it was read.
        let place = ledger.sent[&draft.id].attempts[receipt.attempt].place;
        let is_shaken = world.history().was_shaken_since(topic.shard, receipt.ended);
        check!(STORED_ONCE if is_shaken, place.is_none_or(|place| place == receipt.place), "{}", describe());
    }
    check_no_gap(world, topic.shard, placed);
}

/// The first power cut that can have taken the message. Its reply may have been one tick ahead of that cut.
fn next_power_cut(world: &World, shard: usize, receipt: &Receipt) -> Option<Duration> {
    world.history().times(shard, Event::PowerCut).find(|time| *time + TICK >= receipt.ended)
}

fn check_survival(world: &World, shard: usize, receipt: &Receipt, is_there: bool, describe: impl Fn() -> String) {
    let has_happened = |event| world.history().has_since(shard, event, receipt.ended);
    let replication = world.shards[shard].replication;
    match replication {
        Replication::Failover { .. } => {
            let was_at_risk = has_happened(Event::NewLeader) && has_happened(Event::DiskLoss);
            check!(FAILOVER if was_at_risk, is_there, "{}", describe());
        }
        Replication::Placed => check!(THROUGH_MOVES if has_happened(Event::Move), is_there, "{}", describe()),
        _ if has_happened(Event::Promotion) => check!(SYNC_MASTER, is_there, "{}", describe()),
        _ if replication.flush() == Flush::Sync => {
            check!(SYNC_FLUSH if has_happened(Event::PowerCut), is_there, "{}", describe());
        }
        _ => match next_power_cut(world, shard, receipt) {
            Some(cut) => check!(ASYNC_POWER_CUT, is_there || cut < receipt.ended + UNFLUSHED_TIME, "{}", describe()),
            None => check!(ASYNC_KILL if has_happened(Event::Crash), is_there, "{}", describe()),
        },
    }
}

/// Of the messages that one power cut can have taken, none is there that was stored behind one that is gone.
fn check_no_gap(world: &World, shard: usize, mut placed: Vec<(&Receipt, bool)>) {
    placed.sort_by_key(|(receipt, _)| (next_power_cut(world, shard, receipt), receipt.position));
    for [(earlier, is_earlier_there), (later, is_later_there)] in placed.array_windows() {
        if !is_earlier_there && next_power_cut(world, shard, earlier) == next_power_cut(world, shard, later) {
            check!(NO_GAP, !is_later_there, "{earlier:?} is gone, and {later:?} is there");
        }
    }
}
