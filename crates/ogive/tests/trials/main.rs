//! The `ogive` binary under faults: kills, power cuts, full and slow disks, crowds, damage and old folders.
//! `docs/internals/testing.md` has the commands for the long versions, and for those that need root.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod crashes;
mod crowds;
mod failover;
mod full_disk;
#[allow(dead_code, unused_imports, reason = "the server's tests use the rest")]
#[path = "../server/harness/mod.rs"]
mod harness;
mod ledger;
mod load;
mod old_folders;
mod requests;
mod slow_disk;
mod small_files;
mod soak;
mod support;
mod volume;
