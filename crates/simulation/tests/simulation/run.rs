//! The general run: workloads on a cluster of some shape, faults, recovery, and an audit of all that was stored.

use fastrand::Rng;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::info;

use crate::cluster::{Plan, World, inflict_faults};
use crate::time::{millis, now, seconds};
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
        let mut running = Vec::from_iter(chosen.iter().map(|own| (own.name, spawn_local((own.run)(world)))));
        sleep(seconds(2)).await;

        inflict_faults(world, &mut rng, most_episodes).await;

        let deadline = now() + 2 * World::DELIVERY;
        while !running.is_empty() {
            assert!(now() < deadline, "the workload {} does not come to an end", running[0].0);
            sleep(millis(100)).await;
            running.retain(|(_, task)| !task.is_finished());
        }
        audit::run(world).await;
    });
}
