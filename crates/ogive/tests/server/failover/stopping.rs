//! Nodes that are told to stop, or are removed.

use std::cell::Cell;

use futures_util::future::join_all;
use ogive_protocol::code::pull_flag;
use ogive_protocol::code::reply;
use rustix::process::Signal;

use crate::harness::{Client, Group, Home, PATIENCE, Server, assert_contains, eventually, pull, send};

/// Keeps 16 sends in flight until it `is_done`. All must be stored, in their order.
async fn keep_sending(client: &Client, queue: u32, sent: &Cell<usize>, is_done: &Cell<bool>) {
    let mut last = None;
    let mut in_flight = std::collections::VecDeque::new();
    while !is_done.get() || !in_flight.is_empty() {
        while !is_done.get() && in_flight.len() < 16 {
            in_flight.push_back(client.0.call(&send("orders", queue, "", "steady"), PATIENCE));
        }
        let answer = in_flight.pop_front().unwrap().await.unwrap().header;
        assert_eq!(answer.code, reply::SUCCESS, "{answer:?}");
        let offset: u64 = answer.fields.required("queueOffset").unwrap();
        assert_eq!(offset, last.map_or(0, |last| last + 1));
        last = Some(offset);
        sent.set(sent.get() + 1);
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

#[tokio::test]
async fn stopping_leader_hands_over_and_forwards_in_order_with_no_failure() {
    let mut group = Group::running().await;
    let roles @ [old, ..] = group.roles().await;
    let clients = join_all(roles.map(|node| group.client(node))).await;
    let sent = [(); 3].map(|()| Cell::new(0));
    let is_done = Cell::new(false);
    let await_sends = async || {
        let before = sent.each_ref().map(Cell::get);
        let goes_on = async || sent.iter().zip(before).all(|(sent, before)| sent.get() > before + 50);
        eventually("every client has sent more", goes_on).await;
    };
    let operate = async {
        await_sends().await;
        group.node(old).signal(Signal::TERM);
        group.leader_other_than(old).await;
        eventually("it has left the routes", async || !group.is_routed(old).await).await;
        assert_contains(&group.await_readiness(old, 503).await, "stopping");
        await_sends().await;
        is_done.set(true);
    };
    let send = |nth: usize| keep_sending(&clients[nth], nth as u32 + 1, &sent[nth], &is_done);
    tokio::join!(join_all((0..3).map(send)), operate);

    let mut stopping = group.take(old);
    assert!(stopping.is_running());
    drop(clients);
    eventually("it ends with its last client", async || !stopping.is_running()).await;
    stopping.expect_exit();
}

#[tokio::test]
async fn second_signal_ends_the_forwarding() {
    let mut group = Group::running().await;
    let [_, follower, _] = group.roles().await;
    let client = group.client(follower).await;
    client.ok(send("orders", 0, "", "second")).await;
    group.node(follower).signal(Signal::TERM);
    group.await_log(follower, "A second signal ends that").await;
    client.ok(send("orders", 0, "", "third")).await;
    group.node(follower).signal(Signal::INT);
    group.take(follower).expect_exit();
}

#[tokio::test]
async fn brokers_with_no_successor_do_not_wait_for_their_clients() {
    let home = Home::new();
    let alone = Server::start(&mut home.broker());
    let client = alone.broker().await;
    client.ok(send("orders", 0, "", "hello")).await;
    alone.signal(Signal::TERM);
    alone.expect_exit();

    let mut group = Group::running().await;
    let _clients = join_all((0..3).map(|node| group.client(node))).await;
    (0..3).for_each(|node| group.node(node).signal(Signal::TERM));
    (0..3).for_each(|node| group.take(node).expect_exit());
}

#[tokio::test]
async fn removed_node_serves_nothing_until_it_is_added_again() {
    let mut group = Group::running().await;
    let [leader, removed, other] = group.roles().await;
    let read = pull("orders", 0, 0, pull_flag::SUBSCRIPTION);
    // It is away, so it never gets the entry that removes it.
    group.take(removed).kill();
    group.shell.quietly(&format!("cluster remove n{removed} --yes"), b"");
    group.start(removed);
    let client = group.client(removed).await;
    eventually("it refuses", async || client.call(read.clone()).await.header.code == reply::UNAVAILABLE).await;
    assert_contains(&group.await_readiness(removed, 503).await, "no member");
    group.node(removed).http().refused("GET /api/topics", "", 503, "no member").await;
    eventually("it has left the routes", async || !group.is_routed(removed).await).await;

    // It remembers, with nobody to ask.
    eventually("it has noted that", async || group.folders[removed].join("removed").exists()).await;
    (0..3).for_each(|node| group.take(node).kill());
    group.start(removed);
    group.client(removed).await.expect(reply::UNAVAILABLE, read).await;

    group.start(leader);
    group.start(other);
    group.store(leader, "second").await;
    let peer = group.peer(removed);
    let address = peer.split_once('-').unwrap().1;
    group.shell.quietly(&format!("cluster add n{removed} {address}"), b"");
    group.await_queue(removed, &["first", "second"]).await;
    group.await_readiness(removed, 200).await;
}
