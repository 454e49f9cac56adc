//! What the process needs of the system, and how it ends.

use std::fs;

use ogive_protocol::code::pull_flag::{HOLD, SUBSCRIPTION};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use rustix::process::Signal;

use crate::harness::{Home, Raw, Server, assert_contains, eventually, frame, pull, refusal, send};

#[tokio::test]
async fn second_process_on_a_folder_is_refused() {
    let home = Home::new();
    let first = Server::start(&mut home.plain());
    first.broker().await.ok(send("orders", 0, "", "before")).await;
    for same in ["storePathRootDir=ogive-data", "storePathRootDir=other,storePathCommitLog=ogive-data/commitlog"] {
        assert_contains(&refusal(home.broker().args(["--set", same])), "another process is using this folder");
    }
    let client = first.broker().await;
    client.ok(send("orders", 0, "", "after")).await;
    assert_eq!(client.read_queue("orders", 0).await, ["before", "after"]);
}

#[test]
fn taken_port_is_named_with_its_key() {
    let first = Server::plain();
    let home = Home::new();
    let taken = first.name_server_address();
    let log = refusal(home.plain().args(["--set", &format!("namesrvListenPort={}", taken.port())]));
    assert_contains(&log, &format!("cannot listen on {taken} (namesrvListenPort)"));
}

#[test]
fn apaches_store_is_left_alone() {
    let home = Home::new();
    fs::create_dir_all(home.path("store/commitlog")).unwrap();
    fs::write(home.path("store/commitlog/00000000000000000000"), "messages").unwrap();
    assert_contains(&refusal(&mut home.broker()), "Apache RocketMQ's commit log");
    assert_eq!(["store", "store/commitlog"].map(|folder| fs::read_dir(home.path(folder)).unwrap().count()), [1, 1]);
}

#[tokio::test]
async fn signal_answers_held_pulls_and_ends_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let server = Server::plain();
        server.broker().await.ok(send("orders", 0, "", "first")).await;
        let mut raw = Raw::connect(server.broker_address());
        raw.write(&frame(&pull("orders", 0, 1, SUBSCRIPTION | HOLD).field("suspendTimeoutMillis", 60_000)));
        // Requests are read in order, so this reply shows that the pull is held.
        raw.write(&frame(&Command::new(request::BROKER_CONFIG)));
        assert_eq!(raw.code(), Some(reply::SUCCESS));
        server.signal(signal);
        assert_eq!([raw.code(), raw.code()], [Some(reply::PULL_NOT_FOUND), None]);
        server.expect_exit();
    }
}

fn crowd(server: &Server) -> Vec<Raw> {
    let address = server.broker_address();
    let request = frame(&Command::new(request::BROKER_STATUS));
    let mut crowd: Vec<_> = (0..100).map(|_| Raw::connect(address)).collect();
    crowd.iter_mut().for_each(|raw| raw.write(&request));
    crowd
}

#[test]
fn soft_limit_on_open_files_is_raised() {
    let home = Home::new();
    let server = Server::start(&mut home.limited("-Sn 64"));
    crowd(&server).iter_mut().for_each(|raw| assert_eq!(raw.code(), Some(reply::SUCCESS)));
}

#[tokio::test]
async fn at_the_hard_limit_connections_wait_their_turn() {
    let home = Home::new();
    let server = Server::start(&mut home.limited("-n 64"));
    let crowd = crowd(&server);
    eventually("the limit is logged", async || server.log().contains("cannot accept connections")).await;
    crowd.into_iter().for_each(|mut raw| assert!(raw.read().is_some()));
    server.broker().await.ok(send("orders", 0, "", "accepted")).await;
}
