//! Whole nodes that run in this process and end with their test, and raw Remoting connections to them.

mod clusters;
mod log;
mod machine;
mod node;
mod remoting;
pub mod requests;

use std::time::{Duration, Instant};

pub use self::clusters::{MasterAndSlave, Replicas, TwoShards, leader_among};
pub use self::node::Node;
pub use self::remoting::Remoting;

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);

/// Waits until `holds`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
