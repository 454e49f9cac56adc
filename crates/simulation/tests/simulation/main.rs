//! The whole server on simulated disks, clocks and network. One seed decides the cluster, the clients and the faults.
//!
//! `OGIVE_SEEDS=1000` runs more seeds. `OGIVE_SEED=17` replays one, and with `--nocapture` prints what happened.
//! `OGIVE_TRACE=debug` adds every request to that.
//!
//! | folder | job |
//! |---|---|
//! | `machine` | what a node runs on: its runtime, threads, clock, disk and network |
//! | `cluster` | the nodes of a run, the faults that strike them, and what an operator does |
//! | `client` | model clients, and the ledger of all that they send and receive |
//! | `workloads` | one file for each feature: its clients, its model and its checks |
//! | `scenarios` | scripts for troubles that a random run seldom brings |

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod audit;
mod check;
mod client;
mod cluster;
mod guarantees;
mod machine;
mod run;
mod scenarios;
mod seed;
mod time;
mod workloads;

use crate::cluster::{Plan, joined};
use crate::seed::Counts;

/// The checks that have had nothing to judge, and the upkeep that has not happened.
fn unexercised(counts: &Counts) -> Vec<&'static str> {
    let mut names: Vec<_> = guarantees::general_checks().iter().map(|check| check.name).collect();
    names.extend(machine::UPKEEP);
    names.retain(|name| !counts.contains_key(*name));
    names
}

#[test]
fn every_guarantee_holds_through_faults_and_the_cluster_recovers() {
    let is_enough = |counts: &Counts| unexercised(counts).is_empty();
    let Some(counts) = seed::run_until(Plan::VARIED_SEEDS, run::random, is_enough) else { return };
    for (name, count) in &counts {
        println!("{count:>9}  {name}");
    }
    assert!(is_enough(&counts), "no run had anything to judge for these: {:#?}", unexercised(&counts));
}

#[test]
fn a_joined_cluster_grows_shrinks_and_heals_through_faults() {
    let unexercised = |counts: &Counts| {
        let names = guarantees::joined_checks().into_iter().map(|check| check.name);
        Vec::from_iter(names.chain([joined::FAULT_IN_MOVE]).filter(|name| !counts.contains_key(*name)))
    };
    let is_enough = |counts: &Counts| unexercised(counts).is_empty();
    let Some(counts) = seed::run_until(2, run::joined, is_enough) else { return };
    for (name, count) in &counts {
        println!("{count:>9}  {name}");
    }
    assert!(is_enough(&counts), "no run had anything to judge for these: {:#?}", unexercised(&counts));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_seed_gives_the_same_trace_twice() {
    let [first, again] = seed::trace_twice(0, |seed| run::with_episodes(seed, 2));
    for (line, repeated) in first.lines().zip(again.lines()) {
        assert_eq!(line, repeated);
    }
    assert_eq!(first.len(), again.len());
}
