//! Sending, receiving and acknowledging.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::curl::Curl;
use super::{BILLING, SEND};
use crate::rig::{MasterAndSlave, Node, eventually};

#[tokio::test]
async fn message_is_sent_received_and_acknowledged() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let sent = http.send(&format!("{SEND}?tag=paid&keys=a+b&queue=1&property.region=%E6%AC%A7"), "héllo").await;
    assert_eq!(node.remoting().await.read_queue("orders", 1).await, ["héllo"]);

    let receive = async |query| http.ok(&format!("{BILLING}/receive?{query}")).await["messages"][0].clone();
    let first = receive("waitMs=20000&invisibleMs=600000").await;
    assert_eq!([&first["id"], &first["tag"], &first["keys"]], [&sent["id"], &json!("paid"), &json!(["a", "b"])]);
    assert_eq!([&first["body"], &first["properties"]["region"]], ["héllo", "欧"]);
    assert_eq!(receive("").await, Value::Null);

    let receipt = |message: &Value| json!({ "receipt": [message["receipt"]] }).to_string();
    http.send(&format!("{BILLING}/extend?invisibleMs=0"), receipt(&first)).await;
    let second = receive("waitMs=20000&invisibleMs=600000").await;
    assert_eq!([&second["id"], &second["failures"]], [&sent["id"], &json!(1)]);
    http.refused(&format!("{BILLING}/ack"), &receipt(&first), 409, "has expired").await;
    http.refused(&format!("{BILLING}/ack"), &receipt(&first), 409, r#""error":"Stale""#).await;
    assert_eq!(http.ok("GET /api/groups/billing").await["topics"][0]["inFlight"], 1);
    http.send(&format!("{BILLING}/ack"), receipt(&second)).await;
    assert_eq!(http.ok("GET /api/groups/billing").await["group"]["lag"], 0);

    http.ok(&format!("{BILLING}/reset?timeMs=0")).await;
    assert_eq!(receive("waitMs=20000").await["id"], sent["id"]);
}

#[tokio::test]
async fn messages_of_one_message_group_go_to_one_queue() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    let mut queues = Vec::new();
    for message_group in ["ann", "bob", "cid", "dan"] {
        let line = format!("{SEND}?messageGroup={message_group}");
        let first = http.ok(&line).await["queue"].take();
        assert_eq!(http.ok(&line).await["queue"], first);
        queues.push(first);
    }
    assert!(queues.iter().any(|queue| *queue != queues[0]), "{queues:?}");
}

#[tokio::test]
async fn sender_over_its_topics_rate_is_slowed_and_not_refused() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok("PUT /api/topics/orders?attribute.rate.send=5").await;
    let began = Instant::now();
    for _ in 0..15 {
        http.send(SEND, "hello").await;
    }
    assert!(began.elapsed() >= Duration::from_millis(1900), "5 pass at once, and 10 take 2 s");
}

#[tokio::test]
async fn sender_cannot_begin_a_transaction() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok("PUT /api/topics/orders").await;
    for name in ["TRAN_MSG", "PGROUP", "CHECK_IMMUNITY_TIME_IN_SECONDS"] {
        http.refused(&format!("{SEND}?property.{name}=true"), "", 400, &format!("the property {name}")).await;
    }
    assert_eq!(http.ok("GET /api/transactions").await["total"], 0);
    assert!(http.bodies("").await.is_empty());
}

#[tokio::test]
async fn what_a_broker_has_added_to_a_message_decides_nothing_when_it_is_sent_on() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok(&format!("{SEND}?id=plain")).await;
    let added = ["TRAN_MSG=true", "PGROUP=shop", "REAL_TOPIC=other", "REAL_QID=1", "RETRY_TOPIC=other", "POP_CK=1"];
    http.ok(&format!("{SEND}?id=plain&property.{}", added.join("&property."))).await;

    let properties = http.column("GET /api/topics/orders/messages", "messages", "properties").await;
    assert!(matches!(&properties[..], [plain, sent_on] if plain == sent_on), "{properties:?}");
    assert_eq!(http.ok("GET /api/transactions").await["total"], 0);
}

#[tokio::test]
async fn reset_that_moves_nothing_repeats_nothing() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    for body in ["held", "acknowledged"] {
        http.send(&format!("{SEND}?queue=0"), body).await;
    }
    let receipts = http.column(&format!("{BILLING}/receive?limit=2"), "messages", "receipt").await;
    let acknowledge =
        async |nth: usize| http.send(&format!("{BILLING}/ack"), json!({ "receipt": receipts[nth] }).to_string()).await;
    acknowledge(1).await;

    assert_eq!(http.ok(&format!("{BILLING}/reset?timeMs={}", i64::MAX)).await["offsets"]["0"], 0);
    assert!(http.column(&format!("{BILLING}/receive"), "messages", "body").await.is_empty());
    acknowledge(0).await;
}

#[tokio::test]
async fn received_message_can_be_sent_on_with_its_properties() {
    let node = Node::start("").await;
    let http = Curl::to(&node);
    http.ok(&format!("{SEND}?property.region=eu&property.EXPIRES_AFTER_MS=3600000")).await;
    let properties = http.column(&format!("{BILLING}/receive"), "messages", "properties").await.remove(0);

    let mut line = "POST /api/topics/audit/messages?".to_owned();
    for (name, value) in properties.as_object().unwrap() {
        line.push_str(&format!("&property.{name}={}", value.as_str().unwrap()));
    }
    http.ok(&line).await;
    assert_eq!(http.column("GET /api/topics/audit/messages", "messages", "properties").await, [properties]);
}

#[tokio::test]
async fn send_that_no_slave_has_confirmed_is_an_error_that_says_so() {
    let MasterAndSlave { master, slave, name_server: _name_server } =
        MasterAndSlave::start("brokerRole=SYNC_MASTER").await;
    let http = Curl::to(&master);
    http.send(SEND, "safe").await;
    Curl::to(&slave).refused(SEND, "", 503, r#""error":"Unavailable""#).await;

    drop(slave);
    let states = async || http.column("GET /api/cluster", "nodes", "state").await;
    eventually("the slave is missed", async || states().await == ["healthy", "silent"]).await;
    http.refused(SEND, "alone", 500, "stored, but too few slaves have confirmed it").await;
    assert_eq!(http.bodies("").await, ["alone", "safe"]);
}
