//! Every kind of filter, through the public interface.

#![cfg(test)]

mod function;
mod message;
mod model;
mod sql;
mod tags;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so that a failure repeats.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(92), failure_persistence: None, ..Config::default() }
}
