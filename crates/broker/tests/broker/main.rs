//! A shard's rules through its public interface, on real files and under a clock that the tests own.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod checkpoints;
mod clock_jumps;
mod cohorts;
mod dead_letters;
mod dedup;
mod definitions;
mod disk;
mod expiry;
mod filters;
mod locks;
mod lookup;
mod machine;
mod members;
mod message_types;
mod offsets;
mod one_thread;
mod pops;
mod priority;
mod pulls;
mod rate_limits;
mod repairs;
mod retention;
mod retries;
mod rig;
mod sends;
mod tasks;
mod timers;
mod transactions;
