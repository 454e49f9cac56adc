//! What a process has once, however many shards it holds. A shard is handed these things and owns none of them.

pub mod clock;
mod threads;

pub use self::clock::{Clock, SystemClock};
pub use self::threads::{OsThreads, Threads};
