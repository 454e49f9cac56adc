//! What was acknowledged is there after any kind of end.

use std::collections::VecDeque;
use std::fs;

use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Client, Home, PATIENCE, Server, bodies, offset, send};

/// A message's queue, offset and body.
type Acknowledged = (u32, usize, String);

fn body(number: usize) -> String {
    format!("{number:0>500}")
}

/// Sends with 64 in flight, ends the server after 1,000 acknowledgements, and takes those that still come.
async fn load(server: Server, end: fn(Server), first: usize) -> Vec<Acknowledged> {
    let clients = [server.broker().await, server.broker().await, server.broker().await, server.broker().await];
    let mut sends = (first..).map(|number| {
        let queue = number % 4;
        (body(number), clients[queue].0.call(&send("orders", queue as u32, "", body(number)), PATIENCE))
    });
    let mut server = Some(server);
    let mut acknowledged = Vec::new();
    let mut in_flight: VecDeque<_> = sends.by_ref().take(64).collect();
    while let Some((body, answer)) = in_flight.pop_front() {
        match answer.await.map(|answer| answer.header) {
            Ok(header) if header.code == reply::SUCCESS => {
                let fields = header.fields;
                acknowledged.push((fields.required("queueId").unwrap(), fields.required("queueOffset").unwrap(), body));
            }
            failure => assert!(server.is_none(), "{failure:?}"),
        }
        if acknowledged.len() < 1000 {
            in_flight.extend(sends.next());
        } else if let Some(server) = server.take() {
            end(server);
        }
    }
    acknowledged
}

async fn survives(flush: &str, end: fn(Server)) {
    let home = Home::new();
    let start = || Server::start(home.plain().args(["--flush", flush]));
    let mut acknowledged = Vec::new();
    for round in 0..3 {
        acknowledged.extend(load(start(), end, round * 10_000).await);
    }
    let server = start();
    let client = server.broker().await;
    for queue in 0..4 {
        let stored = client.read_queue("orders", queue).await;
        assert!(stored.is_sorted_by(|earlier, later| earlier < later), "queue {queue} has a repeat or is out of order");
        for (_, offset, body) in acknowledged.iter().filter(|(own, ..)| *own == queue) {
            assert_eq!(stored.get(*offset), Some(body), "queue {queue}, offset {offset}");
        }
    }
}

#[tokio::test]
async fn kill_under_load_loses_nothing_with_sync_flush() {
    survives("sync", Server::kill).await;
}

#[tokio::test]
async fn kill_under_load_loses_nothing_with_async_flush() {
    survives("async", Server::kill).await;
}

#[tokio::test]
async fn sigterm_under_load_loses_nothing() {
    survives("async", Server::stop).await;
}

#[tokio::test]
async fn topics_groups_offsets_and_deletions_survive_a_kill() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    client.ok(send("orders", 0, "KEYS\x01key", "deleted")).await;
    client.ok(Command::new(request::DELETE_TOPIC).field("topic", "orders")).await;
    assert_eq!(server.name_server().await.route("orders").await, None);
    client.ok(send("orders", 0, "KEYS\x01key", "kept")).await;
    client.ok(Command::new(request::PUT_GROUP).json(&GroupConfig::new("idle"))).await;
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;
    server.kill();

    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    assert!(server.name_server().await.route("orders").await.is_some());
    assert!(str::from_utf8(&client.ok(Command::new(request::ALL_GROUPS)).await.body).unwrap().contains("idle"));
    assert_eq!(client.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await, 1);
    assert_eq!(client.read_queue("orders", 0).await, ["kept"]);
    assert_eq!(find(&client, "key").await, ["kept"]);
}

#[tokio::test]
async fn one_way_commit_survives_sigterm() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    client.ok(send("orders", 0, "", "hello")).await;
    client.0.notify(&offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).unwrap();
    client.ok(Command::new(request::BROKER_CONFIG)).await;
    server.stop();
    let server = Server::start(&mut home.plain());
    assert_eq!(server.broker().await.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await, 1);
}

#[tokio::test]
async fn deleted_indexes_are_rebuilt() {
    let home = Home::new();
    let server = Server::start(home.plain().args(["--flush", "async"]));
    let client = server.broker().await;
    let sent = Vec::from_iter((0..1500).map(body));
    for (number, body) in sent.iter().enumerate() {
        client.ok(send("orders", 0, &format!("KEYS\x01key{number}"), &**body)).await;
    }
    server.stop();
    let indexes = home.path("ogive-data/index");
    assert!(fs::read_dir(&indexes).unwrap().count() > 0);
    fs::remove_dir_all(indexes).unwrap();

    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    assert!(client.read_queue("orders", 0).await == sent);
    for number in [0, 700, 1499] {
        assert_eq!(find(&client, &format!("key{number}")).await, [body(number)]);
    }
}

async fn find(client: &Client, key: &str) -> Vec<String> {
    let find = Command::new(request::FIND_BY_KEY).field("topic", "orders").field("key", key).field("maxNum", 32);
    bodies(&client.ok(find.field("beginTimestamp", 0).field("endTimestamp", i64::MAX)).await)
}
