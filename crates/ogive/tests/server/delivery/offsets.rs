//! No offset lies beyond its queue, and nothing unread is skipped.

use std::time::Duration;

use ogive_broker::Seed;
use ogive_protocol::code::pull_flag::{COMMIT, SUBSCRIPTION};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_store::Options;

use crate::harness::{Client, Home, PATIENCE, Server, bodies, eventually, heartbeat, offset, pull, send};

async fn send_many(client: &Client, count: usize) {
    for number in 0..count {
        client.ok(send("orders", 0, "", number.to_string())).await;
    }
}

fn commit(to: u64) -> Command {
    offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", to)
}

async fn committed(client: &Client) -> u64 {
    client.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await
}

async fn moved_to(client: &Client, pull: Command) -> u64 {
    client.expect(reply::PULL_OFFSET_MOVED, pull).await.header.fields.required("nextBeginOffset").unwrap()
}

#[tokio::test]
async fn an_offset_beyond_the_queue_moves_no_group() {
    let server = Server::plain();
    let client = server.broker().await;
    send_many(&client, 5).await;
    client.ok(commit(3)).await;
    client.expect(reply::INVALID_PARAMETER, commit(1000)).await;
    client.ok(pull("orders", 0, 3, SUBSCRIPTION | COMMIT).field("commitOffset", 1000)).await;
    assert_eq!(moved_to(&client, pull("orders", 0, 1000, SUBSCRIPTION)).await, 3);
    send_many(&client, 20).await;
    assert_eq!(committed(&client).await, 3);
}

#[tokio::test]
async fn a_running_consumer_reads_all_of_a_topic_that_was_made_again() {
    // The new queue is shorter than the consumer's offset, or already longer.
    for count in [4, 20] {
        let server = Server::plain();
        let producer = server.broker().await;
        let consumer = server.broker().await;
        send_many(&producer, 10).await;
        consumer.ok(heartbeat("one", "orders", "*")).await;
        consumer.ok(pull("orders", 0, 0, 0)).await;
        consumer.ok(commit(10)).await;
        producer.ok(Command::new(request::DELETE_TOPIC).field("topic", "orders")).await;
        send_many(&producer, count).await;

        consumer.call(commit(10)).await;
        assert_eq!(moved_to(&consumer, pull("orders", 0, 10, COMMIT).field("commitOffset", 10)).await, 0);
        consumer.call(commit(10)).await;
        assert_eq!(committed(&consumer).await, 0);
        assert_eq!(bodies(&consumer.ok(pull("orders", 0, 0, 0)).await).len(), count);
    }
}

#[tokio::test]
async fn a_stored_offset_beyond_its_queue_goes_back_to_the_start() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    send_many(&server.broker().await, 5).await;
    server.stop();
    let mut folder =
        Seed::open(&Options { segment_bytes: 256 << 10, ..Options::new(home.path("ogive-data")) }).unwrap();
    let queue = folder.queue("orders", 0).unwrap();
    folder.set_offsets("readers", vec![(queue, ogive_model::Offset(1000))]).unwrap();
    folder.close().unwrap();

    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    send_many(&client, 20).await;
    assert_eq!(committed(&client).await, 0);
}

#[tokio::test]
async fn a_rust_reader_gets_all_of_a_topic_that_was_made_again() {
    let server = Server::plain();
    let producer = server.broker().await;
    send_many(&producer, 5).await;
    let client = ogive_client::Client::builder(server.name_server_address().to_string()).timeout(PATIENCE);
    let client = client.refresh_every(Duration::from_millis(50)).connect().await.unwrap();
    let mut reader = client.reader().subscribe("orders", "*").pull().await.unwrap();
    producer.ok(Command::new(request::DELETE_TOPIC).field("topic", "orders")).await;
    eventually("the reader has lost its queues", async || reader.queues().is_empty()).await;
    send_many(&producer, 3).await;
    let first = reader.poll(1, PATIENCE).await.unwrap();
    assert_eq!(Vec::from_iter(first.iter().map(|message| message.offset())), [0]);
}
