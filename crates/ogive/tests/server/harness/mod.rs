//! Servers that end with their test, and clients that make raw requests.

mod addresses;
mod client;
#[cfg(target_os = "linux")]
mod group;
mod http;
#[cfg(target_os = "linux")]
mod nodes;
mod process;
mod shell;

use std::time::{Duration, Instant};

pub use self::addresses::{dead_address, group_of_three, own_host, own_port};
pub use self::client::{Client, Raw, bodies, frame, heartbeat, messages, offset, pull, send};
#[cfg(target_os = "linux")]
pub use self::group::{Group, faulty_disk};
pub use self::http::Http;
#[cfg(target_os = "linux")]
pub use self::nodes::Nodes;
pub use self::process::{Home, Server, refusal};
pub use self::shell::Shell;

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Lets a group's leader stall for 5 s, where by default a second is enough to replace it.
pub const SLOW_ELECTIONS: &str = "electionTimeout=2000";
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
