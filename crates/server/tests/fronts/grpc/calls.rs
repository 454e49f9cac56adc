//! What holds for calls of any method: gRPC's own statuses, health, metrics, and the end of a node.

use ogive_front_grpc::proto::health::{HealthRequest, HealthResponse, State};
use ogive_front_grpc::proto::{Code, Empty};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::framed;
use super::requests::{consumer_settings, message, message_to, receive};
use super::start;
use crate::rig::{Node, assert_contains, eventually};

const INVALID_ARGUMENT: u16 = 3;
const NOT_FOUND: u16 = 5;
const RESOURCE_EXHAUSTED: u16 = 8;
const UNIMPLEMENTED: u16 = 12;
const UNAVAILABLE: u16 = 14;

#[tokio::test]
async fn a_client_must_name_itself() {
    let (_node, client) = start("").await;
    assert_eq!(client.named("").code("Heartbeat", &Empty {}).await, Code::NoClientId);
    assert_eq!(client.named(&"x".repeat(1025)).code("Heartbeat", &Empty {}).await, Code::BadRequest);
}

#[tokio::test]
async fn what_cannot_be_served_gets_a_status_of_grpc_itself() {
    let (node, client) = start("").await;
    for method in ["PullMessage", "UpdateOffset", "GetOffset", "QueryOffset", "Check", "/other.Service/Heartbeat", "/"]
    {
        assert_eq!(client.start(method, &Empty {}).await.end().await, UNIMPLEMENTED, "{method}");
    }
    for (stream, expected) in [
        (framed(&[0xff]), INVALID_ARGUMENT),
        (framed(&[0; 9]).slice(..7), INVALID_ARGUMENT),
        (vec![1, 0, 0, 0, 0].into(), UNIMPLEMENTED),
        (vec![0, 0, 0x10, 0, 1].into(), RESOURCE_EXHAUSTED),
    ] {
        assert_eq!(client.start_raw("Heartbeat", stream).await.end().await, expected);
    }
    assert_contains(&node.log(), "PullMessage");
    client.heartbeat().await;
}

#[tokio::test]
async fn a_stop_answers_held_receives_and_ends_streams_and_watches() {
    let (node, client) = start("").await;
    let check = |service: &str| HealthRequest { service: service.into() };
    let anonymous = client.named("");
    eventually("it is serving", async || {
        let health: HealthResponse = anonymous.call("/grpc.health.v1.Health/Check", &check("")).await;
        health.state() == State::Serving
    })
    .await;
    assert_eq!(anonymous.start("/grpc.health.v1.Health/Check", &check("other")).await.end().await, NOT_FOUND);

    let mut watch = anonymous.start("/grpc.health.v1.Health/Watch", &check("")).await;
    assert_eq!(watch.next::<HealthResponse>().await.unwrap().state(), State::Serving);
    let (mut stream, _) = client.open_stream(consumer_settings()).await;
    let held = client.start("ReceiveMessage", &receive(1)).await;
    client.heartbeat().await;

    let last_answers = async {
        assert_eq!(held.received().await, Ok(Vec::new()));
        assert_eq!(stream.end().await, 0);
        assert_eq!(watch.next::<HealthResponse>().await.unwrap().state(), State::NotServing);
        assert_eq!(watch.end().await, UNAVAILABLE);
        client.cut();
    };
    tokio::join!(node.stop(), last_answers);
}

pub async fn metrics(node: &Node) -> String {
    let mut socket = TcpStream::connect(node.http_address()).await.unwrap();
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await.unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).await.unwrap();
    page
}

/// The value of the one series of a metric that has all these labels, each like `name=value`.
pub fn value_of<'a>(page: &'a str, metric: &str, labels: &str) -> &'a str {
    let quoted: Vec<_> = labels.split(' ').map(|label| label.replacen('=', "=\"", 1) + "\"").collect();
    let is_wanted = |line: &&str| line.starts_with(metric) && quoted.iter().all(|label| line.contains(label));
    let series: Vec<_> = page.lines().filter(is_wanted).collect();
    assert_eq!(series.len(), 1, "{metric} with {labels} in:\n{page}");
    series[0].rsplit(' ').next().unwrap()
}

#[tokio::test]
async fn metrics_name_the_protocol_the_method_the_status_and_the_ending() {
    let (node, client) = start("").await;
    // Calls are timed from the first scrape on.
    metrics(&node).await;
    assert_eq!(client.poll(receive(1)).await, []);
    client.publish(message("first")).await;
    client.publish(message("second")).await;
    client.try_publish(message_to("../up", "refused")).await;
    client.start_raw("AckMessage", framed(&[0xff])).await.end().await;

    let page = metrics(&node).await;
    for (labels, count) in [
        ("request_code=SendMessage response_code=20000 result=success is_long_polling=false", "2"),
        ("request_code=SendMessage response_code=40002 result=process_request_failed", "1"),
        ("request_code=ReceiveMessage response_code=40401 result=success is_long_polling=true", "1"),
        ("request_code=AckMessage response_code=3 result=process_request_failed", "1"),
    ] {
        let labels = format!("protocol_type=grpc {labels}");
        assert_eq!(value_of(&page, "rocketmq_rpc_latency_milliseconds_count", &labels), count);
    }
    assert_eq!(value_of(&page, "rocketmq_consumer_connections", "protocol_type=grpc language=python"), "1");
    assert!(!page.contains(r#"protocol_type="remoting",request_code="310""#), "a call is counted once");
}
