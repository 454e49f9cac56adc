//! The store through its public interface: scenarios on real files, and a seeded simulation on a faulty disk.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod backups;
mod checkpoints;
mod damage;
mod faults;
mod folders;
mod indexes;
mod installs;
mod lookup;
mod patches;
mod races;
mod repairs;
mod replicas;
mod retention;
mod rig;
mod round_trip;
mod simulation;
mod thinning;
mod timers;
mod torn_writes;
