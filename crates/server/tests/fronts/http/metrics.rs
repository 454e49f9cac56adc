//! The page for Prometheus: its format, and how it tells protocols and results apart.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::SEND;
use super::curl::Curl;
use crate::rig::requests::{heartbeat, send};
use crate::rig::{Node, assert_contains, eventually};

const COMMON_LABELS: &str = r#"node_type="broker",cluster="DefaultCluster",node_id="broker-a""#;

/// The page without the labels that every line must have.
async fn scrape(http: &Curl) -> String {
    let (status, page) = http.ask("GET /metrics", "").await;
    assert_eq!(status, 200);
    for line in page.lines() {
        assert!(line.starts_with('#') || line.contains(COMMON_LABELS), "{line}");
    }
    page.replace(&format!("{COMMON_LABELS},"), "").replace(&format!("{{{COMMON_LABELS}}}"), "")
}

#[tokio::test]
async fn page_is_in_the_text_format_with_apaches_names_and_bounds() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.send(SEND, "hello").await;
    assert_contains(
        &http.exchange("GET /metrics", b"").await,
        "content-type: text/plain; version=0.0.4; charset=utf-8",
    );

    let page = scrape(&http).await;
    let sent = r#"topic="orders",message_type="normal",is_system="false""#;
    assert_contains(&page, "# TYPE rocketmq_messages_in_total counter\n");
    assert_contains(&page, &format!("\nrocketmq_messages_in_total{{{sent}}} 1\n"));
    assert_contains(&page, "# TYPE rocketmq_message_size histogram\n");
    for bound in ["1024.0", "4194304.0", "+Inf"] {
        assert_contains(&page, &format!("\nrocketmq_message_size_bucket{{le=\"{bound}\",{sent}}} 1\n"));
    }
    assert_contains(&page, "\nogive_scrape_complete 1\n");
    assert!(!page.contains("# EOF") && !page.contains("_total_total"), "{page}");

    let mut declared: Vec<_> = page.lines().filter(|line| line.starts_with("# TYPE")).collect();
    let count = declared.len();
    declared.sort_unstable();
    declared.dedup();
    assert_eq!(declared.len(), count, "a name is declared twice");
}

#[tokio::test]
async fn requests_are_timed_by_their_protocol_and_their_result() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let remoting = node.remoting().await;
    scrape(&http).await;

    http.ok(SEND).await;
    http.ok("POST /api/topics/orders/groups/billing/receive").await;
    http.refused("GET /api/topics/none", "", 404, "NoTopic").await;
    remoting.ok(send("orders", 0, "", "hello")).await;
    remoting.expect(reply::NO_TOPIC, Command::new(request::TOPIC_CONFIG).field("topic", "none")).await;
    remoting.0.notify(&send("orders", 0, "", "one way")).unwrap();
    eventually("the one-way send is counted", async || scrape(&http).await.contains("oneway")).await;

    let page = scrape(&http).await;
    for (protocol, request, response, result, is_held) in [
        ("http", "send", 200, "success", false),
        ("http", "receive", 200, "success", true),
        ("http", "topic", 404, "process_request_failed", false),
        ("remoting", "310", 0, "success", false),
        ("remoting", "310", 0, "oneway", false),
        ("remoting", "351", reply::NO_TOPIC, "process_request_failed", false),
    ] {
        let labels = format!(
            r#"protocol_type="{protocol}",request_code="{request}",response_code="{response}",result="{result}",is_long_polling="{is_held}""#
        );
        assert_contains(&page, &format!("rocketmq_rpc_latency_milliseconds_count{{{labels}}} 1\n"));
    }
}

#[tokio::test]
async fn remoting_client_that_names_no_version_is_not_taken_for_one_of_grpc() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let header = format!(r#"{{"code":{},"flag":0,"language":"GO","opaque":1,"version":0}}"#, request::HEARTBEAT);
    let body = heartbeat("one", "orders", "*").body;
    let lengths = [4 + header.len() + body.len(), header.len()].map(|length| (length as u32).to_be_bytes());
    let mut member = TcpStream::connect(node.remoting_address()).await.unwrap();
    member.write_all(&[lengths.as_flattened(), header.as_bytes(), &body].concat()).await.unwrap();

    eventually("it has joined", async || scrape(&http).await.contains("rocketmq_consumer_connections")).await;
    let labels = r#"language="go",version="unknown",protocol_type="remoting",consumer_group="readers""#;
    assert_contains(&scrape(&http).await, labels);
}
