//! What a follower passes on, in which order, and what it does not.

use std::io::Write;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use rustix::process::Signal;

use super::pop;
use crate::harness::{Client, Group, PATIENCE, Raw, bodies, eventually, frame, offset, send};

#[tokio::test]
async fn send_that_sat_out_a_stall_is_not_stored_behind_its_resend() {
    let group = Group::running().await;
    let old = group.leader().await;
    let mut known = Raw::connect(group.node(old).broker_address());
    known.write(&frame(&send("orders", 1, "", "hello")));
    known.read();

    group.node(old).signal(Signal::STOP);
    let frozen_at = tokio::time::Instant::now();
    // Those that are read first meet a node that still takes itself for the leader. The others wait to be accepted.
    let mut stale = vec![known];
    stale.extend((0..100).map(|_| Raw::connect(group.node(old).broker_address())));
    stale.iter_mut().for_each(|connection| connection.write(&frame(&send("orders", 0, "", "paid"))));
    let new = group.leader_other_than(old).await;
    group.store(new, "paid").await;
    group.store(new, "shipped").await;
    // Longer than it goes on leading without word from a majority.
    tokio::time::sleep_until(frozen_at + Duration::from_secs(6)).await;

    group.node(old).signal(Signal::CONT);
    for connection in &mut stale {
        assert_ne!(connection.code(), Some(reply::SUCCESS));
    }
    group.store(old, "delivered").await;
    group.await_queue(new, &["first", "paid", "shipped", "delivered"]).await;
}

#[tokio::test]
async fn send_that_waited_at_a_frozen_follower_is_not_stored_behind_its_resend() {
    let group = Group::running().await;
    let [leader, follower, _] = group.roles().await;
    let mut stale = Raw::connect(group.node(follower).broker_address());
    group.node(follower).signal(Signal::STOP);
    stale.write(&frame(&send("orders", 0, "", "paid")));
    // As long as a client waits.
    tokio::time::sleep(Duration::from_secs(3)).await;
    group.store(leader, "paid").await;
    group.store(leader, "shipped").await;

    group.node(follower).signal(Signal::CONT);
    assert_eq!(stale.code(), Some(reply::UNAVAILABLE));
    group.store(follower, "delivered").await;
    group.await_queue(leader, &["first", "paid", "shipped", "delivered"]).await;
}

#[tokio::test]
async fn pipelined_sends_through_a_follower_keep_their_order() {
    let group = Group::running().await;
    let [_, follower, _] = group.roles().await;
    let mut whole_rounds = 0;
    // A machine that stalls has some refused, and the rest must be in order even then.
    eventually("three rounds are stored whole", async || {
        let mut connection = Raw::connect(group.node(follower).broker_address());
        let mut writer = connection.0.try_clone().unwrap();
        let writing = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            (0..128).for_each(|number| send("orders", 1, "", vec![b'.'; 64 << 10]).encode_request(number, &mut bytes));
            writer.write_all(&bytes).unwrap();
        });
        let mut answers: Vec<_> = (0..128).map(|_| connection.read().unwrap().header).collect();
        writing.join().unwrap();
        answers.retain(|answer| answer.code == reply::SUCCESS);
        answers.sort_by_key(|answer| answer.opaque);
        let offsets: Vec<u64> = answers.iter().map(|answer| answer.fields.required("queueOffset").unwrap()).collect();
        assert!(offsets.is_sorted(), "{offsets:?}");
        whole_rounds += usize::from(offsets.len() == 128);
        whole_rounds == 3
    })
    .await;
}

/// Returns once all that this connection has sent before has been read by the leader.
async fn round_trip(client: &Client) {
    let ask = offset(request::MAX_OFFSET, "orders", 0);
    eventually("the leader answers", async || client.call(ask.clone()).await.header.code == reply::SUCCESS).await;
}

#[tokio::test]
async fn pops_that_wait_at_a_follower_hold_up_no_send() {
    let group = Group::running().await;
    let [leader, follower, _] = group.roles().await;
    group.client(leader).await.ok(send("idle", 0, "", "taken")).await;
    assert_eq!(bodies(&group.client(leader).await.ok(pop("idle", 0)).await), ["taken"]);
    let consumers = join_all((0..10).map(|_| group.client(follower))).await;
    let mut held = Vec::new();
    for consumer in &consumers {
        held.extend((0..1000).map(|_| consumer.0.call(&pop("idle", 60_000), 2 * PATIENCE)));
        round_trip(consumer).await;
    }
    group.store(follower, "second").await;
    group.await_queue(leader, &["first", "second"]).await;
    let waiting = held.into_iter().map(futures_util::FutureExt::now_or_never).filter(Option::is_none).count();
    assert!(waiting >= 1000, "only {waiting} pops wait");
}

/// The follower's connections to its leader, as Linux lists them.
fn sockets(group: &Group, node: usize) -> usize {
    std::fs::read_dir(group.node(node).proc("fd"))
        .unwrap()
        .flatten()
        .filter(|file| {
            std::fs::read_link(file.path()).is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
        })
        .count()
}

async fn nothing_is_leased_after(group: &Group, leader: usize, client: &crate::harness::Client, leave: impl FnOnce()) {
    let before = sockets(group, leader);
    leave();
    eventually("the leader notices", async || sockets(group, leader) < before).await;
    client.ok(send("jobs", 0, "", "job")).await;
    assert_eq!(bodies(&client.call(pop("jobs", 5000)).await), ["job"]);
}

#[tokio::test]
async fn nothing_is_leased_to_a_consumer_that_has_left_a_follower() {
    let group = Group::running().await;
    let [leader, follower, _] = group.roles().await;
    let at_leader = group.client(leader).await;
    at_leader.ok(send("jobs", 0, "", "taken")).await;
    assert_eq!(bodies(&at_leader.ok(pop("jobs", 0)).await), ["taken"]);

    let consumer = group.client(follower).await;
    let _held = consumer.0.call(&pop("jobs", 60_000), PATIENCE);
    round_trip(&consumer).await;
    nothing_is_leased_after(&group, leader, &at_leader, || drop(consumer)).await;

    let http = group.node(follower).http();
    let before = sockets(&group, leader);
    let mut receiver = std::net::TcpStream::connect(http.address).unwrap();
    let head =
        format!("POST /api/topics/jobs/groups/workers/receive?waitMs=20000 HTTP/1.1\r\nHost: {}\r\n\r\n", http.address);
    receiver.write_all(head.as_bytes()).unwrap();
    eventually("it is passed on", async || sockets(&group, leader) > before).await;
    nothing_is_leased_after(&group, leader, &at_leader, || drop(receiver)).await;
}

#[tokio::test]
async fn one_way_sends_are_passed_on_though_their_client_has_gone() {
    let group = Group::running().await;
    let [leader, follower, _] = group.roles().await;
    let mut bytes = Vec::new();
    let sends: [Command; 2] = ["second", "third"].map(|body| send("orders", 0, "", body));
    sends.iter().for_each(|send| send.encode_one_way(&mut bytes));
    Raw::connect(group.node(follower).broker_address()).write(&bytes);
    group.await_queue(leader, &["first", "second", "third"]).await;
}
