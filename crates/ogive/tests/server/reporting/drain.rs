//! `ogive cluster drain`.

use std::io::{BufRead, BufReader};

use ogive_protocol::body::perm::{READ, READ_WRITE};
use ogive_protocol::code::request;
use serde_json::json;

use super::*;
use crate::harness::{offset, send};

#[tokio::test]
async fn a_drain_lasts_shows_and_says_what_is_left() {
    let cluster = Cluster::new();
    let _east = cluster.broker("east").await;
    let west = cluster.start(cluster.broker_command("west").args(["--set", "transactionTimeOut=3600000"])).await;
    cluster.ok("topic create orders --queues 1");
    cluster.ok("topic create local --queues 1 --broker west");
    let client = west.broker().await;
    for properties in ["", "", "TIMER_DELAY_SEC\x013600", "TRAN_MSG\x01true\x02PGROUP\x01shop"] {
        client.ok(send("orders", 0, properties, "hello")).await;
    }
    client.ok(send("local", 0, "", "hello")).await;
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 0)).await;
    west.http().ok("POST /api/topics/orders/groups/poppers/receive?limit=1&invisibleMs=3600000").await;

    assert_contains(&cluster.run("cluster drain west").notes, "no other broker takes sends for 1 topic, such as local");
    eventually("both groups count", async || cluster.shell.json("cluster drain west")["backlog"] == 4).await;
    let held = cluster.shell.json("cluster drain west");
    assert_eq!(
        ["leases", "timers", "transactions", "unread"].map(|name| held[name].clone()),
        [1; 4].map(|one| json!(one))
    );
    assert_eq!(held["done"], false);
    let drained = [("east", READ_WRITE), ("west", READ)];
    cluster.await_route("orders", &drained).await;
    // A producer with an old route loses nothing.
    client.ok(send("orders", 0, "", "late")).await;

    let cluster = cluster.restart_name_server("orderMessageEnable=false");
    cluster.await_route("orders", &drained).await;
    cluster.kill(west).await;
    let _west = cluster.broker("west").await;
    cluster.await_route("orders", &drained).await;
    cluster.ok("topic create later");
    cluster.await_route("later", &drained).await;
    assert_eq!(cluster.shell.json("send orders hello")["broker"], "east");
    let shown = cluster.shell.json("cluster show");
    assert_eq!([&shown[0]["drained"], &shown[1]["drained"]], [false, true]);
    assert_contains(&cluster.doctor("").1.concat(), "drained-broker: The broker group west");

    cluster.ok("cluster drain west --undo");
    cluster.await_route("orders", &[("east", READ_WRITE), ("west", READ_WRITE)]).await;
}

#[tokio::test]
async fn a_drain_outlasts_a_failover() {
    let cluster = Cluster::new();
    let mut nodes = cluster.failover_group("west", &[]);
    eventually("there is a topic", async || cluster.run("topic create orders --if-absent").code == 0).await;
    eventually("it is drained", async || cluster.run("cluster drain west").code == 0).await;

    let routes = cluster.shell.server.name_server().await;
    let leaders = routes.masters().await;
    nodes.retain(|node| !leaders.contains(&node.broker_address().to_string()));
    // A name server that starts anew has only what the new leader tells it.
    let cluster = cluster.restart_name_server("orderMessageEnable=false");
    cluster.await_route("orders", &[("west", READ)]).await;
}

#[tokio::test]
async fn a_wait_ends_once_producers_have_had_time_and_the_backlog_is_consumed() {
    let shell = Shell::new();
    let client = shell.server.broker().await;
    let commit = |to: u64| offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", to);
    client.ok(send("orders", 0, "", "hello")).await;
    client.ok(commit(0)).await;
    let began = std::time::Instant::now();
    let mut waiting = shell.start("cluster drain broker-a --wait --json");
    eventually("it is drained", async || shell.json("cluster show")[0]["drained"] == true).await;
    assert_eq!(run(&shell, "send orders more").code, 1);
    assert!(waiting.try_wait().unwrap().is_none());
    client.ok(commit(1)).await;

    let held: Value = serde_json::from_slice(&waiting.wait_with_output().unwrap().stdout).unwrap();
    assert!(began.elapsed() >= ogive_model::ROUTE_LIFETIME);
    assert_eq!([&held["done"], &held["backlog"], &held["recent_sends"]], [&json!(true), &json!(0), &json!(0)]);
}

#[tokio::test]
async fn a_drained_group_does_not_count_as_taking_sends() {
    let cluster = Cluster::new();
    let _east = cluster.broker("east").await;
    let _west = cluster.broker("west").await;
    cluster.ok("topic create orders");
    assert!(!cluster.run("cluster drain west").notes.contains("no other broker"));
    assert_contains(&cluster.run("cluster drain east").notes, "no other broker takes sends for 1 topic");
    cluster.await_route("orders", &[("east", READ), ("west", READ)]).await;
    assert_contains(&cluster.run("send orders hello").notes, "cluster drain BROKER --undo");
}

#[tokio::test]
async fn a_wait_says_that_its_group_is_away() {
    let cluster = Cluster::new();
    let west = cluster.broker("west").await;
    let client = west.broker().await;
    client.ok(send("orders", 0, "TIMER_DELAY_SEC\x013600", "hello")).await;
    let mut waiting = cluster.shell.start("cluster drain west --wait");
    let mut notes = BufReader::new(waiting.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(notes.any(|note| note.contains("no other broker")));
    west.kill();
    assert!(notes.any(|note| note.contains("west is away")));
    waiting.kill().unwrap();
    waiting.wait().unwrap();
}

#[tokio::test]
async fn a_list_of_nodes_fails_without_a_leader() {
    let cluster = Cluster::new();
    let mut nodes = cluster.failover_group("west", &[]);
    let has_all = async || cluster.run("cluster show").output.matches("slave").count() == 2;
    eventually("the followers have registered", has_all).await;
    eventually("there is a leader", async || cluster.run("cluster nodes").code == 0).await;
    nodes.truncate(1);
    let fails = async || {
        let ran = cluster.run("cluster nodes");
        ran.code == 4 && ran.notes.contains("west has no leader")
    };
    eventually("the list fails", fails).await;
}
