//! What a send is answered with.

use ogive_model::message::BatchEntry;
use ogive_protocol::code::pull_flag::SUBSCRIPTION;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Format};

use crate::harness::{Server, assert_contains, messages, pull, send};

#[tokio::test]
async fn first_send_creates_its_topic_and_is_kept() {
    let server = Server::plain();
    let client = server.broker().await;
    let routes = server.name_server().await;
    assert_eq!(routes.route("orders").await, None);
    assert_eq!(routes.route("TBW102").await.unwrap().queue_datas[0].perm, 7);
    for (offset, format) in [Format::Json, Format::Binary].into_iter().enumerate() {
        let mut request = send("orders", 3, "UNIQ_KEY\x01id\x02color\x01红", "hello");
        request.header.format = format;
        let sent = client.ok(request).await.header.fields;
        assert_eq!(["queueId", "transactionId"].map(|name| sent.get(name)), [Some("3"), Some("id")]);
        assert_eq!(sent.required("queueOffset"), Ok(offset));
        let pulled = client.ok(pull("orders", 3, offset as u64, SUBSCRIPTION)).await;
        let properties = ["color", "CLUSTER"].map(|name| messages(&pulled)[0].property(name));
        assert_eq!(properties, [Some("红"), Some("DefaultCluster")]);
    }
    assert_eq!(routes.route("orders").await.unwrap().queue_datas[0].write_queue_nums, 4);
}

#[tokio::test]
async fn creating_on_first_use_can_be_switched_off() {
    let server = Server::with(&["--set", "autoCreateTopicEnable=false,autoCreateSubscriptionGroup=false"]);
    let client = server.broker().await;
    assert_eq!(server.name_server().await.route("TBW102").await, None);
    client.expect(reply::NO_TOPIC, send("orders", 0, "", "hello")).await;
    client.expect(reply::NO_GROUP, pull("DefaultCluster", 0, 0, SUBSCRIPTION)).await;
}

#[tokio::test]
async fn batch_becomes_consecutive_messages() {
    let server = Server::plain();
    let client = server.broker().await;
    let mut entries = Vec::new();
    for body in [b"a", b"b", b"c"] {
        BatchEntry { flag: 0, body, properties: "" }.encode(&mut entries);
    }
    client.expect(reply::MESSAGE_ILLEGAL, send("orders", 0, "", &entries[..30]).field("m", true)).await;
    let sent = client.ok(send("orders", 0, "", entries).field("m", true)).await.header.fields;
    assert_eq!(sent.text("msgId").unwrap().split(',').count(), 3);
    assert_eq!(client.read_queue("orders", 0).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn body_over_the_limit_gets_a_reply() {
    let server = Server::plain();
    let client = server.broker().await;
    let largest = "x".repeat(4 << 20);
    let refused = client.expect(reply::MESSAGE_ILLEGAL, send("orders", 0, "", largest.clone() + "x")).await;
    assert_contains(&refused.header.remark, "4194305 bytes exceeds maxMessageSize (4194304)");
    client.expect(reply::MESSAGE_ILLEGAL, send("orders", 0, "", vec![0; 15 << 20])).await;
    client.ok(send("orders", 0, "", largest.clone())).await;
    assert!(client.read_queue("orders", 0).await == [largest]);
}

#[tokio::test]
async fn bad_send_gets_its_code_and_stores_nothing() {
    let server = Server::plain();
    let client = server.broker().await;
    for (code, request) in [
        (reply::INVALID_PARAMETER, send("orders", 4, "", "no such queue")),
        (reply::INVALID_PARAMETER, send("or ders", 0, "", "space in the name")),
        (reply::INVALID_PARAMETER, send(&"o".repeat(128), 0, "", "long name")),
        (reply::INVALID_PARAMETER, Command::new(request::SEND_V2)),
        (reply::NO_PERMISSION, send("SCHEDULE_TOPIC_XXXX", 0, "", "the broker's own")),
        (reply::MESSAGE_ILLEGAL, send("orders", 0, &format!("a\x01{}", "v".repeat(32_767)), "long properties")),
        (reply::MESSAGE_ILLEGAL, send("orders", 0, "TIMER_DELAY_MS\x01soon", "no number")),
        (reply::MESSAGE_ILLEGAL, send("orders", 0, "TIMER_DELAY_SEC\x0199999999", "too far ahead")),
    ] {
        assert_ne!(client.expect(code, request).await.header.remark, "");
    }
    assert!(client.read_queue("orders", 0).await.is_empty());
}
