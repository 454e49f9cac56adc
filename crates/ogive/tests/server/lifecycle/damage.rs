//! A pending timer with a flipped byte is not dropped.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ogive_model::message::property::DELAY_SECONDS;

use super::requests::{consume, paths, send_with};
use crate::harness::{Group, Home, Server, assert_contains, send};

const VICTIM: &str = "the victim's body";

/// Flips a bit of the victim's first byte where the log first holds it. Doing it again mends that.
fn flip(folder: &Path) {
    let mut segments = paths(folder);
    segments.retain(|path| path.extension().is_some_and(|kind| kind == "log"));
    segments.sort();
    let rest = &VICTIM.as_bytes()[1..];
    for path in segments {
        let bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(rest.len()).position(|window| window == rest) {
            let file = fs::File::options().write(true).open(path).unwrap();
            return file.write_all_at(&[bytes[at - 1] ^ 1], at as u64 - 1).unwrap();
        }
    }
    panic!("the log does not hold the victim");
}

/// Returns a lone broker on which the victim is overdue, and a later timer has fired.
async fn start_with_damaged_timer(home: &Home) -> Server {
    let start = || Server::start(home.plain().args(["--data", "data"]));
    let server = start();
    let client = server.broker().await;
    for body in [VICTIM, "later"] {
        client.ok(send_with("orders", &[(DELAY_SECONDS, "6")], body)).await;
    }
    server.stop();
    flip(&home.path("data"));
    let server = start();
    assert_eq!(consume(&server.broker().await, "orders", 0).await.body, b"later");
    server
}

#[tokio::test]
async fn damaged_timer_holds_up_no_other_and_fires_once_it_is_mended() {
    let home = Home::new();
    let server = start_with_damaged_timer(&home).await;
    flip(&home.path("data"));
    assert_eq!(consume(&server.broker().await, "orders", 1).await.body, VICTIM.as_bytes());
    assert_contains(&server.log(), "a timer is due, and waits");
}

#[tokio::test]
async fn only_a_repair_gives_a_damaged_timer_up_and_it_says_so() {
    let home = Home::new();
    start_with_damaged_timer(&home).await.stop();
    let store = |line: &str| home.bare().arg("store").args(line.split(' ')).args(["--data", "data"]).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&store("check").stdout), "the delayed message at position");
    let repair = store("repair --yes");
    assert!(repair.status.success());
    assert_contains(
        &String::from_utf8_lossy(&[repair.stdout, repair.stderr].concat()),
        "the delayed message at position",
    );
    assert!(store("check").status.success());
}

#[tokio::test]
async fn timer_that_is_damaged_on_the_leader_fires_after_the_mend() {
    let group = Group::running().await;
    let leader = group.leader().await;
    let client = group.client(leader).await;
    client.ok(send_with("timed", &[(DELAY_SECONDS, "10")], VICTIM)).await;
    // The leader keeps the last 8 MiB in memory. A follower that is behind would meet the damage first.
    for _ in 0..12 {
        client.ok(send("filler", 0, "", vec![b'.'; 1 << 20])).await;
    }
    group.store(leader, "last").await;
    for node in 0..3 {
        group.await_queue(node, &["first", "last"]).await;
    }
    flip(&group.folders[leader]);
    assert_eq!(consume(&client, "timed", 0).await.body, VICTIM.as_bytes());
    assert_eq!(client.read_queue("timed", 0).await.len(), 1);
}
