//! What a node runs on. Each process has a runtime of its own with a paused clock, and all take turns on one thread.

mod clock;
mod disk;
mod files;
mod network;
mod process;
mod stall;
mod threads;

pub use self::clock::wall_ms;
pub use self::disk::{COPIED, DiskFaults, UPKEEP};
pub use self::files::{FOLDER, Flip, Layer, frames, holds, log_end};
pub use self::network::{CLIENTS, Network, ip, node_at};
pub use self::process::{Hardware, Process, paused_runtime, running_now};
