//! Disks that fail, stall and fill.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use rustix::process::Signal;

use crate::harness::{Group, Home, PATIENCE, Server, assert_contains, eventually, faulty_disk, send};

/// Returns the old leader and the new one, once writes are stored through either.
async fn lose_the_leaders_disk(group: &Group, fault: &str, probe_says: &str, doctor_says: &str) -> (usize, usize) {
    let old = group.leader().await;
    group.set_disk(old, fault);
    // A disk that gives errors shows that only when it is written to. This goes to a queue that is not read.
    let victim = group.client(old).await;
    let _unanswered = victim.0.call(&send("orders", 1, "", "doubtful"), PATIENCE);

    let new = group.leader_other_than(old).await;
    group.store(new, "second").await;
    group.store(old, "third").await;
    group.await_queue(new, &["first", "second", "third"]).await;
    if fault != "full" {
        assert_contains(&group.await_readiness(old, 503).await, probe_says);
    }
    eventually("the doctor says why", async || {
        let doctor = group.shell.output("doctor", b"");
        let says = String::from_utf8_lossy(&doctor.stdout).split_whitespace().collect::<Vec<_>>().join(" ");
        !doctor.status.success() && says.contains(&format!("n{old} cannot write")) && says.contains(doctor_says)
    })
    .await;
    assert_contains(&group.await_readiness(old, 503).await, probe_says);
    eventually("it has left the routes", async || !group.is_routed(old).await).await;
    (old, new)
}

async fn comes_back(group: &Group, node: usize) {
    group.await_queue(node, &["first", "second", "third"]).await;
    group.await_readiness(node, 200).await;
    eventually("it is in the routes", async || group.is_routed(node).await).await;
}

#[tokio::test]
async fn leader_whose_disk_gives_errors_gives_way_and_says_why() {
    let mut group = Group::running().await;
    let (old, _) = lose_the_leaders_disk(&group, "fail", "error of its disk", "Input/output error").await;
    group.take(old).kill();
    group.set_disk(old, "sound");
    group.start(old);
    comes_back(&group, old).await;
}

#[tokio::test]
async fn leader_whose_disk_stalls_gives_way_and_returns_by_itself() {
    let group = Group::running().await;
    let (old, _) = lose_the_leaders_disk(&group, "stall", "stalled", "has not finished a write").await;
    group.set_disk(old, "sound");
    comes_back(&group, old).await;
}

#[tokio::test]
async fn leader_whose_disk_is_full_gives_way_and_returns_by_itself() {
    let group = Group::running().await;
    let (old, _) = lose_the_leaders_disk(&group, "full", "full", "No space left").await;
    group.set_disk(old, "sound");
    comes_back(&group, old).await;
}

#[tokio::test]
async fn leader_without_room_for_sends_hands_over_to_a_node_that_has_some() {
    let group = Group::running().await;
    let old = group.leader().await;
    let tighten = Command::new(request::CHANGE_BROKER_CONFIG).body("diskSpaceWarningLevelRatio=1");
    group.client(old).await.ok(tighten).await;
    let new = group.leader_other_than(old).await;
    group.store(old, "second").await;
    group.await_queue(old, &["first", "second"]).await;
    assert_eq!(group.leader().await, new);
}

#[tokio::test]
async fn leader_keeps_the_lead_while_no_other_disk_is_better() {
    let group = Group::running().await;
    let [leader, first, second] = group.roles().await;
    for node in [first, second] {
        group.set_disk(node, "stall");
    }
    for node in [first, second] {
        group.await_readiness(node, 503).await;
    }
    group.set_disk(leader, "stall");
    group.await_log(leader, "this node cannot write: ").await;
    assert!(!group.node(leader).log().contains("gives up the lead"));
    assert!(group.routed().await.iter().all(|&(node, id)| id != 0 || node == leader));
    (0..3).for_each(|node| group.set_disk(node, "sound"));
    group.store(leader, "second").await;
}

#[tokio::test]
async fn follower_whose_disk_stalls_serves_what_it_has_forwards_and_leaves_the_routes() {
    let group = Group::running().await;
    let [leader, stalled, _] = group.roles().await;
    group.set_disk(stalled, "stall");
    group.store(leader, "second").await;
    assert_eq!(group.client(stalled).await.read_queue("orders", 0).await, ["first"]);
    group.store(stalled, "third").await;

    eventually("it has left the routes", async || !group.is_routed(stalled).await).await;
    assert_eq!(group.client(stalled).await.read_queue("orders", 0).await, ["first"]);
    group.store(stalled, "third").await;
    group.set_disk(stalled, "sound");
    comes_back(&group, stalled).await;
}

#[tokio::test]
async fn lone_broker_whose_disk_stalls_says_so_though_nothing_is_sent() {
    let home = Home::new();
    let disk = home.path("disk");
    let server = Server::start(faulty_disk(home.plain().args(["--set", "syncFlushTimeout=1000"]), &disk));
    let http = server.http();
    let client = server.broker().await;
    std::fs::write(&disk, "stall").unwrap();
    eventually("it is not ready", async || http.ask("GET /readyz", "").await.1.contains("stalled")).await;
    assert!(http.column("GET /api/doctor", "findings", "kind").await.contains(&"stalled-disk".into()));

    // The first is in the disk's hands. The wait of those behind it has an end.
    let _held = client.0.call(&send("orders", 0, "", "held"), PATIENCE);
    eventually("a send is refused as busy", async || {
        let answer = client.0.call(&send("orders", 0, "", "refused"), PATIENCE / 5).await;
        answer.is_ok_and(|answer| answer.header.code == reply::BUSY)
    })
    .await;
    std::fs::remove_file(&disk).unwrap();
    eventually("it is ready", async || http.ask("GET /readyz", "").await.0 == 200).await;
}

#[tokio::test]
async fn second_signal_ends_a_broker_whose_disk_stalls() {
    let home = Home::new();
    let disk = home.path("disk");
    let mut server = Server::start(faulty_disk(home.plain().args(["--set", "syncFlushTimeout=1000"]), &disk));
    std::fs::write(&disk, "stall").unwrap();
    server.signal(Signal::TERM);
    eventually("it stops", async || server.log().contains("stopping")).await;
    server.signal(Signal::INT);
    eventually("it has ended", async || !server.is_running()).await;
    assert_contains(&server.log(), "the last writes may not be on the disk");
}
