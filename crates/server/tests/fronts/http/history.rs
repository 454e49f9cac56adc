//! What has become of a message, which the API calls its story.

use ogive_protocol::code::{pull_flag, request};
use ogive_protocol::frame::Command;
use serde_json::{Value, json};

use super::curl::Curl;
use super::{BILLING, SEND};
use crate::rig::requests::{heartbeat, messages, offset, pull, send};
use crate::rig::{Node, eventually};

async fn story(http: &Curl, position: &Value) -> Value {
    http.ok(&format!("GET /api/topics/orders/messages/{position}")).await
}

async fn in_group(http: &Curl, position: &Value, group: &str) -> Value {
    let story = story(http, position).await;
    story["groups"].as_array().unwrap().iter().find(|part| part["group"] == group).unwrap().clone()
}

#[tokio::test]
async fn story_follows_a_pulled_message_to_its_end() {
    let node = Node::start("messageDelayLevel=1ms 1h").await;
    let http = Curl::to(&node);
    let remoting = node.remoting().await;
    let mut positions = Vec::new();
    for tag in ["paid", "other", "paid", "paid", "paid"] {
        positions.push(http.ok(&format!("{SEND}?queue=0&tag={tag}")).await["position"].take());
    }
    remoting.ok(heartbeat("one", "orders", "paid")).await;
    let fate = async |nth: usize| in_group(&http, &positions[nth], "readers").await["fate"].take();
    assert_eq!([fate(0).await, fate(1).await], ["waiting", "filteredOut"]);
    assert_eq!(in_group(&http, &positions[3], "readers").await["ahead"], 3);
    remoting.ok(pull("orders", 0, 0, 0).field("subVersion", 1)).await;
    assert_eq!(fate(0).await, "inFlight");

    for (nth, level) in [(2, 2), (3, -1), (4, 1)] {
        let back = Command::new(request::SEND_BACK).field("group", "readers").field("delayLevel", level);
        remoting.ok(back.field("offset", positions[nth].to_string())).await;
    }
    remoting.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 5)).await;
    assert_eq!(
        [fate(0).await, fate(1).await, fate(2).await, fate(3).await],
        ["consumed", "filteredOut", "retrying", "dead"]
    );
    assert_eq!(http.column("GET /api/dead-letters", "items", "messages").await, [1]);

    let again = pull("%RETRY%readers", 0, 0, pull_flag::SUBSCRIPTION);
    eventually("the retry is due", async || messages(&remoting.call(again.clone()).await).len() == 1).await;
    assert_eq!(fate(4).await, "inFlight");
    remoting.ok(offset(request::COMMIT_OFFSET, "%RETRY%readers", 0).field("commitOffset", 1)).await;
    let last = in_group(&http, &positions[4], "readers").await;
    assert_eq!([&last["fate"], &last["failures"]], [&json!("consumed"), &json!(1)]);
}

#[tokio::test]
async fn story_follows_a_received_message_to_its_end() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok("PUT /api/groups/billing?maxRetries=1").await;
    let first = http.ok(&format!("{SEND}?queue=0")).await;
    let second = http.ok(&format!("{SEND}?queue=0")).await;
    let fate = async |sent: &Value| in_group(&http, &sent["position"], "billing").await["fate"].take();
    let receive =
        async || http.column(&format!("{BILLING}/receive?limit=2&invisibleMs=600000"), "messages", "receipt").await;
    let settle = async |how: &str, receipt: &Value| {
        http.send(&format!("{BILLING}/{how}"), json!({ "receipt": receipt }).to_string()).await
    };

    let receipts = receive().await;
    settle("ack", &receipts[1]).await;
    assert_eq!([fate(&first).await, fate(&second).await], ["inFlight", "consumed"]);
    settle("extend?invisibleMs=0", &receipts[0]).await;
    assert_eq!(fate(&first).await, "retrying");
    settle("extend?invisibleMs=0", &receive().await[0]).await;
    assert!(receive().await.is_empty());
    assert_eq!(fate(&first).await, "dead");

    assert_eq!(http.ok("POST /api/groups/billing/redrive").await["messages"], 1);
    eventually("it is given back", async || fate(&first).await == "retrying").await;
    assert_eq!(http.ok("GET /api/groups/billing").await["group"]["lag"], 1);
    settle("ack", &receive().await[0]).await;
    assert_eq!(fate(&first).await, "consumed");

    let third = http.ok(SEND).await;
    http.ok("PUT /api/topics/orders?attribute.message.expiry=1ms").await;
    eventually("it has expired", async || fate(&third).await == "expired").await;
}

#[tokio::test]
async fn timers_and_transactions_are_listed_and_settled() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let timer = http.ok(&format!("{SEND}?delayMs=3600000")).await;
    assert_eq!(http.column("GET /api/timers", "items", "position").await, [timer["position"].clone()]);
    assert_eq!(story(&http, &timer["position"]).await["phase"], "scheduled");
    http.ok(&format!("DELETE /api/topics/orders/timers/{}", timer["id"].as_str().unwrap())).await;
    assert_eq!(story(&http, &timer["position"]).await["phase"], "withdrawn");

    http.ok("PUT /api/topics/other").await;
    for (commit, phase) in [(true, "queued"), (false, "withdrawn")] {
        node.remoting().await.ok(send("orders", 0, "TRAN_MSG\x01true\x02PGROUP\x01shop", phase)).await;
        let position = http.column("GET /api/transactions", "items", "position").await.remove(0);
        assert_eq!(story(&http, &position).await["phase"], "undecided");
        http.refused(&format!("POST /api/topics/other/transactions/{position}?commit=true"), "", 409, "no open").await;
        http.ok(&format!("POST /api/topics/orders/transactions/{position}?commit={commit}")).await;
        assert_eq!(story(&http, &position).await["phase"], phase);
    }
    assert_eq!(http.bodies("").await, ["queued"]);
}
