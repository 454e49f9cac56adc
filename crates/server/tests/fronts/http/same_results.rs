//! An operation has the same result whether it comes over HTTP or over Remoting.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use serde_json::{Value, json};

use super::SEND;
use super::curl::Curl;
use crate::rig::Node;
use crate::rig::requests::{offset, send};

/// The group `readers` has consumed one of three messages, and has a retry and a dead letter.
async fn busy_node() -> Node {
    let node = Node::start("").await;
    Curl::to(&node).ok("PUT /api/topics/orders?queues=1").await;
    let remoting = node.remoting().await;
    for _ in 0..3 {
        remoting.ok(send("orders", 0, "", "hello")).await;
    }
    remoting.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;
    remoting.ok(send("%RETRY%readers", 0, "", "again")).await;
    remoting.ok(send("%DLQ%readers", 0, "", "dead")).await;
    node
}

/// The node's topics and groups, with what each holds or has yet to consume.
async fn contents(node: &Node) -> Value {
    let http = Curl::to(node);
    json!({
        "topics": http.column("GET /api/topics?system=true", "items", "name").await,
        "messages": http.column("GET /api/topics?system=true", "items", "messages").await,
        "groups": http.column("GET /api/groups", "items", "name").await,
        "lags": http.column("GET /api/groups", "items", "lag").await,
        "deadLetters": http.column("GET /api/dead-letters", "items", "messages").await,
    })
}

#[tokio::test]
async fn deleted_group_leaves_nothing_to_the_next_of_its_name() {
    let over_http = busy_node().await;
    assert_eq!(contents(&over_http).await["deadLetters"], json!([1]));
    let http = Curl::to(&over_http);
    http.ok("DELETE /api/groups/readers").await;

    // These are the steps of Apache's tools.
    let over_remoting = busy_node().await;
    let remoting = over_remoting.remoting().await;
    remoting.ok(Command::new(request::DELETE_GROUP).field("groupName", "readers").field("cleanOffset", true)).await;
    for topic in ["%RETRY%readers", "%DLQ%readers"] {
        remoting.ok(Command::new(request::DELETE_TOPIC).field("topic", topic)).await;
    }
    assert_eq!(contents(&over_http).await, contents(&over_remoting).await);

    http.ok("PUT /api/groups/readers").await;
    let next = http.ok("GET /api/groups/readers").await;
    assert_eq!([&next["group"]["deadLetters"], &next["topics"]], [&json!(0), &json!([])]);
    http.refused("GET /api/topics/%25RETRY%25readers", "", 404, "does not exist").await;
}

#[tokio::test]
async fn reset_moves_a_group_alike() {
    let over_http = busy_node().await;
    let over_remoting = busy_node().await;
    let remoting = over_remoting.remoting().await;
    let far_ahead_ms = i64::MAX / 2;
    for (time_ms, force, lag) in [(far_ahead_ms, false, 2), (0, false, 3), (far_ahead_ms, true, 0)] {
        let line = format!("POST /api/topics/orders/groups/readers/reset?timeMs={time_ms}&force={force}");
        Curl::to(&over_http).ok(&line).await;
        let reset = Command::new(request::RESET_OFFSETS).field("group", "readers").field("topic", "orders");
        remoting.ok(reset.field("timestamp", time_ms).field("isForce", force)).await;

        let moved = contents(&over_http).await;
        assert_eq!(moved, contents(&over_remoting).await);
        assert_eq!(moved["lags"], json!([lag]));
    }
}

#[tokio::test]
async fn topic_with_a_type_refuses_other_messages_alike() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let remoting = node.remoting().await;
    http.ok("PUT /api/topics/orders?attribute.message.type=NORMAL").await;

    for (query, properties) in
        [("messageGroup=ann", "__SHARDINGKEY\x01ann"), ("delayMs=60000", "TIMER_DELAY_MS\x0160000")]
    {
        let refusal = remoting.expect(reply::MESSAGE_ILLEGAL, send("orders", 0, properties, "wrong")).await;
        let (status, answer) = http.ask(&format!("{SEND}?{query}"), "wrong").await;
        assert_eq!(status, 400);
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer, json!({ "error": "BadMessage", "message": refusal.header.remark }));
    }

    remoting.ok(send("orders", 0, "", "first")).await;
    http.send(SEND, "second").await;
    assert_eq!(http.bodies("").await, ["second", "first"]);
}
