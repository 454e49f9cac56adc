//! The simulation's own time, which no fault touches.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Each process runs for this long in its turn. Bytes move between processes only when all have had theirs.
pub const TICK: Duration = millis(5);

static NOW_MS: AtomicU64 = AtomicU64::new(0);

/// The start of the current tick. So a node carries out a request after the time at which its client sends it, and
/// before the time at which that client has the reply.
pub fn now() -> Duration {
    millis(NOW_MS.load(Ordering::Relaxed))
}

pub fn end_tick() {
    NOW_MS.fetch_add(TICK.as_millis() as u64, Ordering::Relaxed);
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Sleeps for a random number of milliseconds.
pub async fn pause(range_ms: Range<u64>) {
    tokio::time::sleep(millis(fastrand::u64(range_ms))).await;
}

pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub fn pick<T: Clone>(items: &[T]) -> T {
    items[fastrand::usize(..items.len())].clone()
}
