//! A real shard on a faulty disk, beside a model of its rules. It runs on one thread, so a seed decides everything.
//!
//! `OGIVE_SEED=n` replays one run and prints its steps, and `OGIVE_SEEDS=n` makes that many runs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod cohorts;
mod consumers;
mod driver;
mod follow;
mod model;
#[path = "../one_thread/mod.rs"]
mod one_thread;
mod producers;
mod run;

use crate::run::{Run, Tally};

const SEEDS: u64 = 30;
/// A simulation in which one of these never happens proves nothing of it.
const EVENTS: [&str; 23] = [
    "acknowledged",
    "batch",
    "check",
    "commit",
    "commit refused",
    "dead letter",
    "duplicate",
    "expired",
    "extended",
    "failed request",
    "fired",
    "given up",
    "jump",
    "kill",
    "lock refused",
    "popped again",
    "power cut",
    "recalled",
    "redriven",
    "retried",
    "stale receipt",
    "thinned",
    "trimmed",
];

#[test]
fn whatever_fails_every_rule_of_delivery_holds() {
    play(SEEDS, &EVENTS, |seed, is_traced| Run::new(seed, is_traced).play());
}

#[test]
fn however_members_come_and_go_each_message_reaches_one_that_selects_it() {
    play(2 * SEEDS, &cohorts::EVENTS, |seed, is_traced| cohorts::Deploy::new(seed, is_traced).play());
}

fn play(seeds: u64, events: &[&str], run: fn(u64, bool) -> Tally) {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (only, mut tally, mut failed) = (setting("OGIVE_SEED"), Tally::new(), Vec::new());
    for seed in only.map_or(0..setting("OGIVE_SEEDS").unwrap_or(seeds), |seed| seed..seed + 1) {
        match std::panic::catch_unwind(|| run(seed, only.is_some())) {
            Ok(own) => own.into_iter().for_each(|(event, count)| *tally.entry(event).or_default() += count),
            Err(_) => {
                eprintln!("that was seed {seed}");
                failed.push(seed);
            }
        }
        if failed.len() == 5 {
            break;
        }
    }
    assert!(failed.is_empty(), "replay each of these with OGIVE_SEED: {failed:?}");
    println!("{tally:?}");
    let missing = Vec::from_iter(events.iter().filter(|event| !tally.contains_key(**event)));
    assert!(missing.is_empty() || only.is_some(), "these never happened: {missing:?}");
}
