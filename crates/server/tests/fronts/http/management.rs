//! Creating, changing, moving and deleting topics and groups.

use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use serde_json::{Value, json};

use super::SEND;
use super::curl::Curl;
use crate::rig::requests::heartbeat;
use crate::rig::{Node, eventually};

const RESET: &str = "POST /api/topics/orders/groups/readers/reset";

#[tokio::test]
async fn topics_and_groups_are_managed() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.send("PUT /api/topics/orders", r#"{"queues": 3, "attribute": {"message.type": "FIFO"}}"#).await;
    http.send("PUT /api/topics/orders", "writable=false").await;
    let topic = http.ok("GET /api/topics/orders").await;
    assert_eq!([&topic["topic"]["queues"], &topic["topic"]["kind"]], [&json!(3), &json!("FIFO")]);
    http.refused(SEND, "", 403, "not writable").await;
    http.ok("PUT /api/topics/orders?attribute.message.type=").await;
    assert_eq!(http.ok("GET /api/topics/orders").await["attributes"], json!({}));
    http.refused("PUT /api/topics/orders?onlyNew=true", "", 409, "exists already").await;

    http.ok("PUT /api/topics/Audit").await;
    assert_eq!(http.column("GET /api/topics", "items", "name").await, ["Audit", "orders"]);
    assert_eq!(http.column("GET /api/topics?search=AUD", "items", "name").await, ["Audit"]);
    assert_eq!(http.column("GET /api/topics?skip=1", "items", "name").await, ["orders"]);
    http.ok("DELETE /api/topics/orders").await;
    http.refused("GET /api/topics/orders", "", 404, "does not exist").await;

    http.ok("PUT /api/groups/billing?maxRetries=2").await;
    assert_eq!(http.ok("GET /api/groups/billing").await["maxRetries"], 2);
    http.ok("DELETE /api/groups/billing").await;
    assert_eq!(http.ok("GET /api/groups").await["total"], 0);
}

#[tokio::test]
async fn change_keeps_the_attributes_that_it_does_not_name() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok("PUT /api/topics/orders?attribute.rate.send=5").await;
    http.ok("PUT /api/topics/orders?queues=2").await;
    assert_eq!(http.ok("GET /api/topics/orders").await["attributes"], json!({ "rate.send": "5" }));

    http.ok("PUT /api/groups/billing?attribute.rate.consume=5").await;
    http.ok("POST /api/groups/billing/pause").await;
    http.ok("PUT /api/groups/billing?maxRetries=2").await;
    let group = http.ok("GET /api/groups/billing").await;
    assert_eq!([&group["attributes"]["rate.consume"], &group["group"]["paused"]], [&json!("5"), &json!(true)]);
}

#[tokio::test]
async fn bad_requests_say_what_is_wrong() {
    let node = Node::start("maxMessageSize=10").await;
    let http = Curl::to(&node);
    for (line, body, status, part) in [
        ("PUT /api/topics/orders?queus=2", "", 400, "unknown field `queus`"),
        ("PUT /api/topics/orders?queues=many", "", 400, "queues: invalid digit"),
        ("PUT /api/topics/orders", "topic=other", 400, "topic is given twice"),
        ("PUT /api/topics/orders", "{", 400, "bad JSON"),
        ("PUT /api/topics/a%20b", "", 400, "topic"),
        ("PUT /api/topics/%FF", "", 400, "UTF-8"),
        ("GET /api/topics?limit=0", "", 400, "limit is from 1 to 1000"),
        ("POST /api/topics/orders/messages", "eleven byte", 413, "maxMessageSize (10)"),
        ("POST /api/topics/orders/messages?tag=a%02DELAY%013", "", 400, "byte 1 or 2"),
        ("POST /api/topics/orders/groups/g/ack?receipt=x", "", 400, "not a receipt"),
        ("POST /api/topics/orders/groups/g/reset", "", 400, "give one of"),
        ("GET /api/nothing", "", 404, "openapi.json"),
        ("DELETE /api/topics", "", 405, "another method"),
    ] {
        http.refused(line, body, status, part).await;
    }

    // Opened, its members would take 5 GB of names.
    let members: Vec<_> = (0..20_000).map(|member| format!(r#""{member}":0"#)).collect();
    let nested = format!(r#"{{"{}":{{{}}}}}"#, "x".repeat(250_000), members.join(","));
    http.refused("PUT /api/topics/orders", &nested, 400, "xxx`, expected").await;
    assert_eq!(http.ok("GET /api/topics").await["total"], 0);
}

#[tokio::test]
async fn group_is_not_deleted_while_a_member_is_online() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let member = node.remoting().await;
    member.ok(heartbeat("one", "orders", "*")).await;
    http.refused("DELETE /api/groups/readers", "", 409, "1 member online").await;
    assert_eq!(http.column("GET /api/groups", "items", "name").await, ["readers"]);

    member.0.close();
    eventually("it is deleted", async || http.ask("DELETE /api/groups/readers", "").await.0 == 200).await;
    assert_eq!(http.ok("GET /api/groups").await["total"], 0);
}

/// A node whose topic `orders` has one queue with three messages, at the start of which the group `readers` is.
async fn three_messages() -> Node {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok("PUT /api/topics/orders?queues=1").await;
    http.ok("PUT /api/groups/readers").await;
    for _ in 0..3 {
        http.ok(SEND).await;
    }
    http.ok(&format!("{RESET}?queue=0&offset=0")).await;
    node
}

#[tokio::test]
async fn reset_skips_messages_only_if_it_is_forced_or_names_its_place() {
    let node = three_messages().await;
    let http = Curl::to(&node);
    let far_ahead = format!("timeMs={}", i64::MAX / 2);
    for (query, expected) in [
        (far_ahead.as_str(), 0),
        (&format!("{far_ahead}&force=true"), 3),
        ("timeMs=0", 0),
        ("queue=0&offset=2&force=false", 0),
        ("queue=0&offset=2", 2),
        ("end=true&force=false", 2),
        ("end=true", 3),
        ("queue=0&offset=1&force=false", 1),
    ] {
        assert_eq!(http.ok(&format!("{RESET}?{query}")).await["offsets"]["0"], expected, "{query}");
        assert_eq!(http.ok("GET /api/groups/readers").await["group"]["lag"], 3 - expected, "{query}");
    }
}

#[tokio::test]
async fn reset_is_told_to_a_broadcasting_member() {
    let node = three_messages().await;
    let member = node.remoting().await;
    let consumer = json!({ "groupName": "readers", "messageModel": "BROADCASTING", "subscriptionDataSet": [{ "topic": "orders" }] });
    let body: Value = json!({ "clientID": "one", "consumerDataSet": [consumer] });
    member.ok(Command::new(request::HEARTBEAT).body(body.to_string())).await;

    Curl::to(&node).ok(&format!("{RESET}?queue=0&offset=2")).await;
    let mut told = member.next_request().await;
    while told.header.code == request::MEMBERS_CHANGED {
        told = member.next_request().await;
    }
    assert_eq!(told.header.code, request::PUSH_OFFSETS);
    assert_eq!([told.header.fields.get("group"), told.header.fields.get("topic")], [Some("readers"), Some("orders")]);
    assert!(String::from_utf8_lossy(&told.body).contains("}:2"), "{:?}", told.body);
}
