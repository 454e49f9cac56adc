//! The random runs: workloads on a cluster of some shape, faults, recovery, and an audit of all that was stored.

use fastrand::Rng;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;
use tracing::info;

use crate::cluster::{Plan, World, inflict_faults, joined};
use crate::time::{millis, now, seconds};
use crate::workloads::Workload;
use crate::{audit, workloads};

pub fn random(seed: u64) {
    with_episodes(seed, usize::MAX);
}

pub fn with_episodes(seed: u64, most_episodes: usize) {
    // The shape, the workloads and the faults draw from a generator of their own, so that they stay much the same when
    // the server's code changes.
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::of_seed(seed, &mut rng);
    let chosen = workloads::choose(seed, &plan, &mut rng);
    info!("{plan:?}, with {:?}", Vec::from_iter(chosen.iter().map(|workload| workload.name)));

    World::simulate(plan, async move |world| {
        world.found().await;
        let running = begin(world, &chosen).await;
        inflict_faults(world, &mut rng, most_episodes).await;
        finish(running).await;
        audit::run(world).await;
    });
}

/// A joined cluster, whose nodes come and go during the faults.
pub fn joined(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::joined_of_seed(seed, &mut rng);
    let chosen = workloads::choose_for_joined(seed);
    info!("{plan:?}, with {:?}", Vec::from_iter(chosen.iter().map(|workload| workload.name)));

    World::simulate(plan, async move |world| {
        world.settle().await;
        let running = begin(world, &chosen).await;
        joined::change_and_strike(world, &mut rng).await;
        finish(running).await;
        audit::run_joined(world).await;
    });
}

/// Each workload's name and task.
type Running = Vec<(&'static str, JoinHandle<()>)>;

async fn begin(world: &'static World, chosen: &[Workload]) -> Running {
    let running = chosen.iter().map(|own| (own.name, spawn_local((own.run)(world)))).collect();
    sleep(seconds(2)).await;
    running
}

async fn finish(mut running: Running) {
    let deadline = now() + 2 * World::DELIVERY;
    while !running.is_empty() {
        assert!(now() < deadline, "the workload {} does not come to an end", running[0].0);
        sleep(millis(100)).await;
        running.retain(|(_, task)| !task.is_finished());
    }
}
