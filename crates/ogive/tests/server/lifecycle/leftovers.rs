//! Limits hold whatever is leased, and what has ended takes no more space.

use std::path::Path;

use futures_util::future::join_all;
use ogive_model::message::property;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::requests::{bounds, consume, folder_bytes, pop, put_topic, send_with, settle, status};
use crate::harness::{Client, Home, Server, eventually, send};

/// That of the harness.
const SEGMENT_BYTES: u64 = 256 << 10;

async fn send_bulk(client: &Client, topic: &str, count: usize) {
    for _ in 0..count {
        client.ok(send(topic, 0, "", vec![b'.'; 50_000])).await;
    }
}

#[tokio::test]
async fn size_limit_holds_behind_a_lease() {
    let home = Home::new();
    let server = Server::start(home.plain().args(["--data", "data"]));
    let client = server.broker().await;
    client.ok(put_topic("metrics", "+retention.size=200kB")).await;
    send_bulk(&client, "metrics", 1).await;
    let popped = client.ok(pop("slow", "metrics")).await;
    send_bulk(&client, "metrics", 100).await;
    eventually("the topic is within its size", async || bounds(&client, "metrics").await == (97..101)).await;
    eventually("the disk has come back", async || folder_bytes(&home.path("data")) < 5 * SEGMENT_BYTES).await;
    client.ok(settle(request::ACKNOWLEDGE, "slow", "metrics", &popped)).await;
    client.ok(pop("slow", "metrics")).await;
}

/// Any disk in use is over 1% full.
#[tokio::test]
async fn eviction_goes_on_past_a_lease() {
    let server = Server::plain();
    let client = server.broker().await;
    send_bulk(&client, "leased", 1).await;
    client.ok(pop("slow", "leased")).await;
    send_bulk(&client, "other", 30).await;
    let evict = "cleanFileForciblyEnable=true\ndiskSpaceCleanForciblyRatio=1";
    client.ok(Command::new(request::CHANGE_BROKER_CONFIG).body(evict)).await;
    eventually("later segments are evicted too", async || bounds(&client, "other").await.start >= 20).await;
    assert_eq!(bounds(&client, "leased").await, 1..1);
}

fn checkpoint_bytes(folder: &Path) -> u64 {
    folder.join("checkpoint.0").metadata().map_or(0, |file| file.len())
}

#[tokio::test]
async fn expired_keys_of_an_idle_topic_leave_the_checkpoint() {
    let home = Home::new();
    let folder = home.path("data");
    let server = Server::start(home.plain().args(["--data", "data"]));
    let client = server.broker().await;
    client.ok(put_topic("orders", "+dedup.window=1h")).await;
    client.ok(put_topic("other", "+retention.size=100kB")).await;
    let sends = (0..1000).map(|id| client.ok(send_with("orders", &[(property::UNIQUE_ID, &id.to_string())], "order")));
    join_all(sends).await;
    let has_size = async |holds: fn(u64) -> bool| {
        send_bulk(&client, "other", 1).await;
        holds(checkpoint_bytes(&folder))
    };
    eventually("the keys are in a checkpoint", async || has_size(|bytes| bytes > 25_000).await).await;
    client.ok(put_topic("orders", "+dedup.window=1s")).await;
    eventually("they have left it", async || has_size(|bytes| bytes < 5000).await).await;
}

#[tokio::test]
async fn timers_of_a_deleted_topic_give_back_their_count_and_their_disk() {
    for restarts in [false, true] {
        let home = Home::new();
        let start = || Server::start(home.plain().args(["--data", "data"]));
        let mut server = start();
        let mut client = server.broker().await;
        let in_a_day = [(property::DELAY_SECONDS, "86400")];
        for number in 0..100 {
            client.ok(send_with("doomed", &in_a_day, vec![b'.'; 50_000])).await;
            if number % 10 == 0 {
                client.ok(send_with("kept", &in_a_day, "kept")).await;
            }
        }
        client.ok(send_with("kept", &[(property::DELAY_SECONDS, "3")], "soon")).await;
        client.ok(Command::new(request::DELETE_TOPIC).field("topic", "doomed")).await;
        if restarts {
            server.kill();
            server = start();
            client = server.broker().await;
        }
        assert_eq!(consume(&client, "kept", 0).await.body, b"soon");
        eventually("only the other topic's count", async || status(&client, "timerCongestNum").await == 10).await;
        eventually("the disk has come back", async || folder_bytes(&home.path("data")) < 5 * SEGMENT_BYTES).await;
        let listed = client.ok(Command::new(request::LIST_TIMERS).field("maxNum", 1000)).await;
        let listed: ogive_protocol::body::PendingTimers = ogive_protocol::json::from_slice(&listed.body).unwrap();
        assert_eq!(listed.timers.len(), 10);
    }
}
