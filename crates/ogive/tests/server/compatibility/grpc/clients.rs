//! A client is known by its id, whichever connections its calls come by.

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use super::{NO_MESSAGE, ask, connect, receive, received};
use crate::access::grpc::{Endpoint, OK, framed, nest, resource, send, with_number};
use crate::harness::{Server, assert_contains, eventually};

const THROTTLED: i32 = 42900;

async fn server_with_message() -> Server {
    let server = Server::plain();
    assert_eq!(connect(&server, "producer").await.call("SendMessage", None, send("orders")).await, OK);
    server
}

/// That of a consumer.
async fn open_stream(endpoint: &Endpoint) -> (RecvStream, SendStream<Bytes>) {
    let subscription = nest(&[(1, &resource("readers")), (2, &nest(&[(1, &resource("orders"))]))]);
    open_stream_with(endpoint, &nest(&[(6, &subscription)])).await
}

/// Sends settings, and leaves the stream open.
async fn open_stream_with(endpoint: &Endpoint, settings: &[u8]) -> (RecvStream, SendStream<Bytes>) {
    let (answer, mut input) = endpoint.open("Telemetry", None).await;
    input.send_data(framed(&nest(&[(2, settings)])), false).unwrap();
    let mut output = answer.await.unwrap().into_body();
    output.data().await.unwrap().unwrap();
    (output, input)
}

#[tokio::test]
async fn a_lease_outlives_the_connection_of_its_receive_and_ends_with_its_client() {
    let server = server_with_message().await;
    let for_stream = connect(&server, "holder").await;
    let _stream = open_stream(&for_stream).await;
    let for_receive = connect(&server, "holder").await;
    assert_eq!(received(&for_receive).await.body, b"hello");
    for_receive.cut();

    let other = connect(&server, "other").await;
    assert_eq!(other.call("ReceiveMessage", None, receive(2)).await, NO_MESSAGE);
    for_stream.cut();
    assert_eq!(received(&other).await.body, b"hello");
    // The broker has told the endpoint of each change in the group, which is no client's request.
    assert!(!server.log().contains("is not supported"), "{}", server.log());
}

#[tokio::test]
async fn a_client_that_shares_a_connection_is_gone_when_its_stream_is_reset() {
    let server = server_with_message().await;
    let shared = connect(&server, "holder").await;
    let (_output, mut input) = open_stream(&shared).await;
    assert_eq!(received(&shared).await.body, b"hello");
    input.send_reset(h2::Reason::CANCEL);
    assert_eq!(received(&shared.with("x-mq-client-id", "other")).await.body, b"hello");
}

#[tokio::test]
async fn a_receive_whose_connection_is_lost_keeps_nothing_for_its_client() {
    let server = server_with_message().await;
    let holder = connect(&server, "holder").await;
    let _stream = open_stream(&holder).await;
    received(&holder).await;
    let lost = connect(&server, "holder").await;
    let (_answer, mut input) = lost.open("ReceiveMessage", None).await;
    input.send_data(framed(&receive(40)), true).unwrap();
    // Calls are taken in order, so this answer shows that the receive is under way.
    assert_eq!(lost.call("Heartbeat", None, Vec::new()).await, OK);
    lost.cut();

    assert_eq!(holder.call("SendMessage", None, send("orders")).await, OK);
    assert_eq!(received(&connect(&server, "other").await).await.body, b"hello");
}

#[tokio::test]
async fn a_rust_consumer_that_restarts_with_the_same_id_inherits_no_lease() {
    let server = server_with_message().await;
    let mut unnoticed_deaths = Vec::new();
    for _ in 0..2 {
        let process = connect(&server, "pod@1#0").await.with("x-mq-language", "RUST");
        let stream = open_stream(&process).await;
        assert_eq!(received(&process).await.body, b"hello");
        unnoticed_deaths.push((process, stream));
    }
}

#[tokio::test]
async fn cpp_gives_a_fifo_message_up_by_its_id() {
    let server = server_with_message().await;
    let mut group = ogive_protocol::body::GroupConfig::new("readers");
    group.consume_message_orderly = true;
    let put = ogive_protocol::frame::Command::new(ogive_protocol::code::request::PUT_GROUP);
    server.broker().await.ok(put.json(&group)).await;
    let consumer = connect(&server, "consumer").await.with("x-mq-language", "CPP");
    let _stream = open_stream(&consumer).await;
    received(&consumer).await;

    let bury = with_number(nest(&[(1, &resource("readers")), (2, &resource("orders")), (4, b"01AB")]), 5, 17);
    assert_eq!(consumer.call("ForwardMessageToDeadLetterQueue", None, bury).await, OK);
    assert_eq!(server.broker().await.read_queue("%DLQ%readers", 0).await, ["hello"]);
}

#[tokio::test]
async fn clients_beyond_the_memory_limit_are_refused() {
    const MAX_CLIENTS: usize = (64 << 20) / (48 << 10);
    let server = Server::with(&["--set", "memoryLimit=64MiB,grpcServerPort=0"]);
    let heartbeat = nest(&[(1, &resource("readers"))]);
    let mut endpoint = Endpoint::connect(&server).await;
    for id in 0..MAX_CLIENTS {
        endpoint = endpoint.with("x-mq-client-id", &id.to_string());
        assert_eq!(endpoint.call("Heartbeat", None, heartbeat.clone()).await, OK, "client {id}");
    }
    let refusal = ask(&connect(&server, "one more").await, "Heartbeat", &heartbeat).await.status.unwrap();
    assert_eq!(refusal.code, THROTTLED);
    assert_contains(&refusal.message, "memoryLimit");
    assert_eq!(endpoint.call("Heartbeat", None, heartbeat).await, OK);
}

#[tokio::test]
async fn a_producer_is_in_its_producer_group_only_while_it_has_a_stream() {
    let server = server_with_message().await;
    let broker = server.broker().await;
    let list = Command::new(request::PRODUCER_CONNECTIONS).field("producerGroup", "orders");
    let is_member = async || broker.call(list.clone()).await.header.code == reply::SUCCESS;
    assert!(!is_member().await);

    let producer = connect(&server, "producer").await;
    let (_output, mut input) = open_stream_with(&producer, &nest(&[(5, &nest(&[(1, &resource("orders"))]))])).await;
    assert!(is_member().await);
    input.send_reset(h2::Reason::CANCEL);
    // Its calls keep the client itself alive.
    let has_left = async || producer.call("Heartbeat", None, Vec::new()).await == OK && !is_member().await;
    eventually("it has left its producer group", has_left).await;
}
