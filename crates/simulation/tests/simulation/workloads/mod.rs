//! One file for each feature: the clients that use it, its model, and its checks.
//!
//! A workload uses its own topics and groups. It works while the world [is troubled](World::is_troubled), then waits
//! for all that it is owed, and returns. A request without a reply may be carried out at any later time, so its model
//! has to allow for both outcomes. A new feature adds a file here, and a line to [`ALL`].

mod catalog;
mod cohorts;
mod commits;
mod consuming;
mod deduplication;
pub mod definitions;
mod expiry;
mod filters;
mod locks;
mod lookups;
mod ordering;
mod pauses;
mod plain;
mod pop;
mod priority;
mod request_reply;
mod resends;
mod resets;
mod retention;
mod retries;
mod timers;
mod transactions;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;

use crate::check::Check;
use crate::client::{Client, Topic};
use crate::cluster::{Plan, World};

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub checks: &'static [&'static Check],
    /// It is in every run, and not only in some.
    pub is_constant: bool,
    pub run: fn(&'static World) -> LocalBoxFuture<'static, ()>,
}

pub const ALL: &[Workload] = &[
    plain::WORKLOAD,
    ordering::WORKLOAD,
    retention::WORKLOAD,
    timers::WORKLOAD,
    catalog::WORKLOAD,
    cohorts::WORKLOAD,
    commits::WORKLOAD,
    consuming::WORKLOAD,
    deduplication::WORKLOAD,
    expiry::WORKLOAD,
    filters::WORKLOAD,
    locks::WORKLOAD,
    lookups::WORKLOAD,
    pauses::WORKLOAD,
    pop::WORKLOAD,
    priority::WORKLOAD,
    request_reply::WORKLOAD,
    resends::WORKLOAD,
    resets::WORKLOAD,
    retries::WORKLOAD,
    transactions::WORKLOAD,
];

/// Some of them. Runs that leave features out differ more from each other, and are quicker. The first four seeds have
/// each at least once.
pub fn choose(seed: u64, plan: &Plan, rng: &mut Rng) -> Vec<Workload> {
    if plan.loses_writes {
        return vec![plain::WORKLOAD];
    }
    let percent = if plan.is_costly() { 12 } else { 45 };
    let mut chosen = Vec::new();
    for (nth, workload) in (0..).zip(ALL) {
        let has_its_turn = seed % 4 == nth % 4;
        if workload.is_constant || has_its_turn || rng.u8(..100) < percent {
            chosen.push(*workload);
        }
    }
    chosen
}

/// Those that every joined cluster carries, and three of the others in turn.
pub fn choose_for_joined(seed: u64) -> Vec<Workload> {
    let is_constant = |workload: &Workload| workload.is_constant || ["pop", "transactions"].contains(&workload.name);
    let (mut chosen, others): (Vec<_>, Vec<_>) = ALL.iter().copied().partition(is_constant);
    chosen.push(definitions::WORKLOAD);
    chosen.extend(others.iter().cycle().skip(3 * seed as usize % others.len()).take(3));
    chosen
}

/// Creates a topic on any shard, and gives the client that has done so.
async fn with_new_topic(world: &'static World, name: &'static str, queues: u32, attributes: &str) -> Client {
    let topic = Topic { name, shard: fastrand::usize(..world.plan.shards.len()), queues };
    let client = Client::new(world, topic);
    client.create_topic(topic, attributes).await;
    client
}
