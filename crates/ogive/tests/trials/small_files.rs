//! Damage in the small files beside the log.

use std::fs;
use std::path::Path;

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Client, Home, Server, assert_contains, bodies, group_of_three, refusal, send};
use crate::old_folders::{self, lone_node, orphaned_slave};
use crate::requests::read;
use crate::support::{assert_sound, until};

/// With a flipped byte, cut short, empty, and garbage.
fn damaged(path: &Path) -> [Vec<u8>; 4] {
    let sound = fs::read(path).unwrap();
    let mut flipped = sound.clone();
    flipped[3] ^= 1;
    [flipped, sound[..sound.len() - 1].into(), Vec::new(), (0..=255).cycle().step_by(7).take(5000).collect()]
}

async fn send_at_last(client: &Client, body: &str) {
    let send = send("orders", 0, "", body);
    until("a send is taken", async || client.call(send.clone()).await.header.code == reply::SUCCESS).await;
}

#[tokio::test]
async fn damaged_flushed_is_written_anew() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", "hello")).await;
    server.stop();
    for (bytes, count) in damaged(&home.path("ogive-data/flushed")).into_iter().zip(2..) {
        fs::write(home.path("ogive-data/flushed"), bytes).unwrap();
        let server = Server::start(&mut home.plain());
        assert_contains(&server.log(), "flushed is missing or damaged");
        server.broker().await.ok(send("orders", 0, "", "hello")).await;
        assert_eq!(server.broker().await.read_queue("orders", 0).await, vec!["hello"; count]);
        server.stop();
        assert_sound(&home.path("ogive-data"));
    }
}

#[tokio::test]
async fn damaged_values_are_named_and_left_alone() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    let path = home.path("ogive-data/kvConfig.json");
    let put = Command::new(request::PUT_KV).field("namespace", "a").field("key", "b").field("value", "c");
    server.name_server().await.ok(put).await;
    server.stop();
    for bytes in damaged(&path) {
        fs::write(&path, &bytes).unwrap();
        let log = refusal(&mut home.plain());
        ["kvConfig.json", " at line ", "delete it"].iter().for_each(|part| assert_contains(&log, part));
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[tokio::test]
async fn slave_with_damaged_offsets_serves_their_messages_again() {
    let home = old_folders::copy(1);
    for bytes in damaged(&home.path("slave/offsets")) {
        fs::write(home.path("slave/offsets"), bytes).unwrap();
        let server = orphaned_slave(&home);
        assert_contains(&server.log(), "offsets is damaged");
        let client = server.broker().await;
        assert_eq!(client.offset(request::GROUP_OFFSET, "readers", "orders", 0).await, 1);
        assert_eq!(bodies(&client.ok(read("orders", 0, 1)).await), ["second"]);
        server.stop();
        assert_sound(&home.path("slave"));
    }
}

#[tokio::test]
async fn only_node_of_a_group_leads_again_after_a_damaged_vote() {
    let home = old_folders::copy(1);
    for bytes in damaged(&home.path("node/vote")) {
        fs::write(home.path("node/vote"), bytes).unwrap();
        let server = lone_node(&home).await;
        assert_contains(&server.log(), "vote is damaged");
        send_at_last(&server.broker().await, "later").await;
        server.stop();
        assert_sound(&home.path("node"));
    }
}

#[tokio::test]
async fn node_with_a_damaged_vote_catches_up_and_votes_again() {
    let home = Home::new();
    let (host, peers) = group_of_three();
    let start = |node| {
        Server::start(home.broker().args(["--listen", &host, "--peers", &peers, "--node", node, "--data", node]))
    };
    let is_voting = |node: &str| {
        // The last field of a ballot, before its checksum, says that the node is catching up.
        fs::read(home.path(node).join("vote")).is_ok_and(|bytes| bytes.iter().nth_back(4) == Some(&0))
    };
    let [first, second, third] = ["n0", "n1", "n2"].map(start);
    send_at_last(&first.broker().await, "before").await;
    until("all vote", async || ["n0", "n1", "n2"].into_iter().all(is_voting)).await;

    first.kill();
    let [flipped, ..] = damaged(&home.path("n0/vote"));
    fs::write(home.path("n0/vote"), flipped).unwrap();
    let first = start("n0");
    assert_contains(&first.log(), "vote is damaged");
    until("it votes again", async || is_voting("n0")).await;

    second.kill();
    let client = third.broker().await;
    send_at_last(&client, "after").await;
    until("both are there", async || {
        let mut stored = client.read_queue("orders", 0).await;
        // A send that got no answer was repeated.
        stored.dedup();
        stored == ["before", "after"]
    })
    .await;
}
