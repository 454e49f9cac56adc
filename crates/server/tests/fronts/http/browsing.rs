//! Reading messages without consuming them.

use ogive_model::message::compression::Compression;
use serde_json::json;

use super::SEND;
use super::curl::Curl;
use crate::rig::Node;
use crate::rig::requests::send;

#[tokio::test]
async fn bodies_are_inflated_and_bytes_survive() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let (packed, flags) = Compression::Zstd.deflate("欧".repeat(100).as_bytes()).unwrap();
    node.remoting().await.ok(send("orders", 0, "", packed).field("f", flags)).await;
    http.send(SEND, [0, 255, 1]).await;
    assert_eq!(http.bodies("").await, ["AP8B".into(), "欧".repeat(100)]);
    assert_eq!(http.bodies("preview=7").await, ["AP8B", "欧欧"]);
}

#[tokio::test]
async fn messages_are_found_by_position_time_key_and_id() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let mut sent = Vec::new();
    for nth in 0..6 {
        sent.push(http.send(&format!("{SEND}?queue={}&keys=k{}", nth % 3, nth % 2), nth.to_string()).await);
    }
    assert_eq!(http.bodies("limit=4").await, ["5", "4", "3", "2"]);
    assert_eq!(http.bodies(&format!("before={}", sent[2]["position"])).await, ["1", "0"]);
    assert_eq!(http.bodies(&format!("after={}&limit=2", sent[2]["position"])).await, ["3", "4"]);
    assert_eq!(http.bodies("sinceMs=0&limit=2").await, ["0", "1"]);
    assert!(http.bodies("untilMs=0").await.is_empty());
    assert_eq!(http.bodies("queue=1&offset=1").await, ["4"]);
    assert_eq!(http.bodies("key=k1&limit=2").await, ["5", "3"]);
    assert_eq!(http.bodies("key=k1&limit=2&sinceMs=0").await, ["1", "3"]);
    assert_eq!(http.bodies(&format!("key={}", sent[4]["id"].as_str().unwrap())).await, ["4"]);

    let stored = node.remoting().await.ok(send("orders", 0, "", "by offset id")).await;
    let key = format!("key={}", stored.header.fields.get("msgId").unwrap());
    assert_eq!(http.bodies(&key).await, ["by offset id"]);
    http.ok("PUT /api/topics/other").await;
    assert_eq!(http.ok(&format!("GET /api/topics/other/messages?{key}")).await["messages"], json!([]));
    http.refused(&format!("GET /api/topics/other/messages/{}", sent[0]["position"]), "", 404, "no message").await;
}
