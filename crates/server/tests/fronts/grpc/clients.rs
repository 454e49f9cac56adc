//! A client is known by its id, whichever connections its calls come by.

use ogive_front_grpc::proto::{Code, Empty};
use ogive_node::Protocol;
use ogive_protocol::body::ConsumerStatus;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::admin::members;
use super::requests::{LEASE, bodies, body, consumer_settings, receive, receive_renewed, system};
use super::{Client, GROUP, TOPIC, start};
use crate::rig::{Node, eventually};

/// Checks how an operator sees the one member of the usual group.
pub async fn assert_listed(node: &Node, id: &str) {
    assert_eq!(members(node), [id]);
    let member = node.service().members().consumers(GROUP).remove(0);
    assert_eq!(member.language, "PYTHON");
    assert!(member.reads(TOPIC));

    let ask = Command::new(request::CONSUMER_STATUS).field("consumerGroup", GROUP).field("clientId", id);
    let status: ConsumerStatus = json::from_slice(&node.remoting().await.ok(ask).await.body).unwrap();
    assert_eq!(status.properties["PROP_CONSUME_TYPE"], "CONSUME_POP");
    assert_eq!(status.subscription_set[0].topic, TOPIC);
}

#[tokio::test]
async fn a_consumer_is_listed_until_it_says_goodbye() {
    let (node, client) = start("").await;
    let _stream = client.open_stream(consumer_settings()).await;
    assert_listed(&node, "client").await;
    assert_eq!(node.service().members().consumers(GROUP)[0].connection.protocol(), Protocol::Grpc);

    assert_eq!(client.code("NotifyClientTermination", &Empty {}).await, Code::Ok);
    assert_eq!(members(&node), [""; 0]);
}

#[tokio::test]
async fn a_renewed_lease_outlives_the_connection_of_its_receive_and_ends_with_its_client() {
    let (node, other) = start("").await;
    other.publish_all(&["held"]).await;
    let for_stream = Client::connect(&node, "holder").await;
    let _stream = for_stream.open_stream(consumer_settings()).await;
    let for_receive = Client::connect(&node, "holder").await;
    assert_eq!(bodies(&for_receive.receive(receive_renewed()).await), ["held"]);
    for_receive.cut();

    node.advance_clock(LEASE);
    for_stream.heartbeat().await;
    assert_eq!(other.poll(receive(1)).await, []);
    for_stream.cut();
    eventually("it has left", async || members(&node) == ["client"]).await;
    assert_eq!(body(&other.receive_one().await), "held");
}

#[tokio::test]
async fn a_receive_that_is_cut_off_keeps_nothing_and_uses_up_no_attempt() {
    let (node, client) = start("").await;
    let _stream = client.open_stream(consumer_settings()).await;
    assert_eq!(client.poll(receive(1)).await, []);
    let mut given_up = client.start("ReceiveMessage", &receive_renewed()).await;
    client.heartbeat().await;
    given_up.input.send_reset(h2::Reason::CANCEL);

    client.publish_all(&["wanted"]).await;
    let received = Client::connect(&node, "other").await.receive_one().await;
    assert_eq!(body(&received), "wanted");
    assert_eq!(system(&received).attempt, Some(1));
}

#[tokio::test]
async fn a_rust_consumer_that_restarts_with_the_same_id_inherits_no_lease() {
    let (node, producer) = start("").await;
    producer.publish_all(&["held"]).await;
    let mut unnoticed_deaths = Vec::new();
    for _ in 0..2 {
        let process = Client::connect(&node, "pod@1#0").await.with("x-mq-language", "RUST");
        unnoticed_deaths.push(process.open_stream(consumer_settings()).await);
        assert_eq!(bodies(&process.receive(receive_renewed()).await), ["held"]);
    }
}

#[tokio::test]
async fn a_fifth_stream_ends_the_oldest() {
    let (_node, client) = start("").await;
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(client.open_stream(consumer_settings()).await.0);
    }
    assert_eq!(streams[0].end().await, 0);
}
