//! Sends of every type, what is stored of them, and what is refused.

use std::time::Duration;

use ogive_front_grpc::proto::{
    Code, DigestType, Encoding, Message, MessageType, RecallRequest, RecallResponse, SendResponse, SystemProperties,
    Timestamp, Verdict,
};
use ogive_model::message::compression::Compression;
use ogive_model::message::property;
use ogive_protocol::code::pull_flag;

use super::admin::put_topic;
use super::requests::{
    self, bodies, body, code, delayed_message, fifo_message, half_message, lite_message, message, message_to,
    message_with, named, priority_message, receive, receive_from, system,
};
use super::{Client, GROUP, TOPIC, start};
use crate::rig::{Node, assert_contains, requests as remoting};

const MAX_BODY_BYTES: usize = 4 << 20;

fn with_property(name: &str, value: &str) -> Message {
    Message { properties: [(name.into(), value.into())].into(), ..message("body") }
}

fn with_system(change: impl FnOnce(&mut SystemProperties)) -> Message {
    message_with("body", change)
}

fn compressed(id: &str, plain: &[u8]) -> Message {
    let (zlib, _) = Compression::Zlib.deflate(plain).unwrap();
    Message { body: zlib.into(), ..message_with(id, |system| system.set_encoding(Encoding::Gzip)) }
}

fn codes(response: &SendResponse) -> Vec<Code> {
    response.entries.iter().map(|entry| code(&entry.status)).collect()
}

#[tokio::test]
async fn every_field_arrives_over_both_protocols() {
    let (node, client) = start("").await;
    let mut sent = message_with("hello", |system| {
        system.tag = Some("paid".into());
        system.keys = vec!["k1".into(), "k2".into()];
        system.message_group = Some("g".into());
        system.born_at = Some(Timestamp::from_ms(1234));
        system.born_host = "till".into();
        system.trace_context = Some("span".into());
    });
    sent.properties = [("city".into(), "杭州".into()), ("empty".into(), String::new())].into();
    let result = client.publish(sent.clone()).await;
    assert_eq!(result.message_id, "id-hello");

    let received = client.receive_one().await;
    assert_eq!(received.topic, named(TOPIC));
    assert_eq!(body(&received), "hello");
    assert_eq!(received.properties, [("city".into(), "杭州".into())].into());
    let got = system(&received);
    let md5 = ogive_front_grpc::proto::Digest {
        digest_type: DigestType::Md5.into(),
        checksum: "5D41402ABC4B2A76B9719D911017C592".into(),
    };
    let expected = SystemProperties {
        digest: Some(md5),
        encoding: Encoding::Plain.into(),
        message_type: MessageType::Fifo.into(),
        stored_at: Some(got.stored_at.unwrap()),
        store_host: node.remoting_address().to_string(),
        receipt_handle: Some(got.receipt_handle.clone().unwrap()),
        offset: Some(result.offset),
        invisible: Some(requests::LEASE.into()),
        attempt: Some(1),
        ..sent.system.unwrap()
    };
    assert_eq!(*got, expected);

    let pulled = node.remoting().await.ok(remoting::pull(TOPIC, 0, 0, pull_flag::SUBSCRIPTION)).await;
    let stored = remoting::messages(&pulled)[0];
    assert_eq!(stored.body, b"hello");
    assert_eq!(stored.born_ms, 1234);
    for (name, value) in [
        (property::UNIQUE_ID, "id-hello"),
        (property::TAG, "paid"),
        (property::KEYS, "k1 k2"),
        (property::MESSAGE_GROUP, "g"),
        ("city", "杭州"),
    ] {
        assert_eq!(stored.property(name), Some(value));
    }
}

#[tokio::test]
async fn a_remoting_message_arrives_whole_and_inflated() {
    let (node, client) = start("").await;
    let properties = "UNIQ_KEY\x01C0FFEE\x02TAGS\x01paid\x02KEYS\x01k1 k2\x02WAIT\x01true\x02city\x01杭州";
    node.remoting().await.ok(remoting::send(TOPIC, 0, properties, "small")).await;
    let received = client.receive_one().await;
    assert_eq!(body(&received), "small");
    assert_eq!(system(&received).message_id, "C0FFEE");
    assert_eq!(system(&received).tag(), "paid");
    assert_eq!(system(&received).keys, ["k1", "k2"]);
    assert_eq!(received.properties, [("city".into(), "杭州".into())].into());

    for compression in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let (packed, system_flag) = compression.deflate(b"hello").unwrap();
        let send = ogive_protocol::frame::Command::new(ogive_protocol::code::request::SEND_V2);
        node.remoting().await.ok(send.field("b", TOPIC).field("e", 0).field("f", system_flag).body(packed)).await;
        let received = client.named("java").with("x-mq-language", "JAVA").receive_one().await;
        assert_eq!(body(&received), "hello");
        assert_eq!(system(&received).encoding(), Encoding::Plain);
        let digest = system(&received).digest.clone().unwrap();
        assert_eq!(digest.digest_type(), DigestType::Crc32);
        assert_eq!(digest.checksum, "3610A686");
    }
}

#[tokio::test]
async fn a_bad_message_is_refused_with_its_cause_in_apaches_words() {
    let (_node, client) = start("").await;
    let with_body = |body: Vec<u8>| Message { body: body.into(), ..message("body") };
    let cases = [
        (message_to("../up", "body"), Code::BadTopic, "may hold only"),
        (with_system(|system| system.tag = Some("a|b".into())), Code::BadTag, "tag cannot contain '|'"),
        (with_system(|system| system.tag = Some("a\0b".into())), Code::BadTag, "tag cannot contain control character"),
        (
            with_system(|system| system.keys = vec!["a\x01b".into()]),
            Code::BadKey,
            "key cannot contain control character",
        ),
        (with_system(|system| system.keys = vec![" ".into()]), Code::BadKey, "key cannot be the char sequence of"),
        (with_system(|system| system.message_id = "a\x02b".into()), Code::BadMessageId, "control character 1 or 2"),
        (with_system(|system| system.set_encoding(Encoding::Gzip)), Code::BadRequest, "neither gzip nor zlib"),
        (fifo_message("a\0b", "body"), Code::BadMessageGroup, "message group cannot contain control character"),
        (fifo_message(&"g".repeat(65), "body"), Code::BadMessageGroup, "at most 64 bytes"),
        (lite_message(&"l".repeat(65), "body"), Code::BadMessageGroup, "at most 64 bytes"),
        (priority_message(-1, "body"), Code::BadRequest, "a priority is not negative"),
        (delayed_message("body", i64::MAX), Code::BadDeliveryTime, ""),
        (with_property("TRAN_MSG", "true"), Code::BadProperty, "property is used by system: TRAN_MSG"),
        (with_property("a\0b", "c"), Code::BadProperty, "the key of property cannot contain control character"),
        (with_property("a", "b\x02TAGS\x01c"), Code::BadProperty, "control character 1 or 2"),
        (with_property("a", &"b".repeat(40_000)), Code::PropertiesTooLarge, "the total size of user property is too"),
        (with_body(Vec::new()), Code::BodyEmpty, "message body cannot be empty"),
        (with_body(vec![1; MAX_BODY_BYTES + 1]), Code::BodyTooLarge, "message body cannot exceed the max 4194304"),
    ];
    for (message, expected, words) in cases {
        let status = client.try_publish(message).await;
        assert_eq!(status.code(), expected, "{status:?}");
        assert_contains(&status.message, words);
    }
    assert_eq!(code(&client.send([]).await.status), Code::BadRequest);
    assert_eq!(code(&client.send(vec![message("many"); 1025]).await.status), Code::BadRequest);

    client.publish(compressed("good", b"good")).await;
    client.expect(&["good"]).await;
}

#[tokio::test]
async fn a_topic_with_a_declared_type_takes_no_other() {
    let (node, client) = start("").await;
    let messages = [
        ("NORMAL", message("body")),
        ("FIFO", fifo_message("g", "body")),
        ("DELAY", delayed_message("body", 1)),
        ("TRANSACTION", half_message("body")),
        ("LITE", lite_message("l", "body")),
        ("PRIORITY", priority_message(0, "body")),
    ];
    for (declared, _) in &messages {
        node.remoting().await.ok(put_topic(declared, 1, &format!("+message.type={declared}"))).await;
        for (actual, message) in &messages {
            let status = client.try_publish(Message { topic: named(declared), ..message.clone() }).await;
            if actual == declared {
                assert_eq!(status.code(), Code::Ok, "{status:?}");
                continue;
            }
            assert_eq!(status.code(), Code::WrongType, "{actual} to {declared}: {status:?}");
            assert_contains(&status.message, &format!("the expected type is {declared}, but actual type is {actual}"));
        }
    }
}

#[tokio::test]
async fn a_first_send_creates_a_topic_that_takes_every_type() {
    let node = Node::start("").await;
    let client = Client::connect(&node, "client").await;
    let early = client.named("early").start("ReceiveMessage", &receive_from("early", TOPIC)).await;
    client.heartbeat().await;

    for message in [message("a"), fifo_message("g", "b"), delayed_message("c", 1), priority_message(1, "d")] {
        client.publish(message).await;
    }
    client.publish(lite_message("l", "e")).await;
    let half = client.publish(half_message("f")).await;
    let commit = requests::verdict(&half.message_id, &half.transaction_id, Verdict::Commit);
    assert_eq!(client.code("EndTransaction", &commit).await, Code::Ok);

    let mut received = Vec::new();
    while received.len() < 6 {
        received.push(client.receive_one().await);
    }
    received.sort_by_key(|message| message.body.clone());
    let types: Vec<_> = received.iter().map(|message| system(message).message_type()).collect();
    use MessageType::*;
    assert_eq!(types, [Normal, Fifo, Delay, Priority, Lite, Transaction]);
    assert!(bodies(&early.received().await.unwrap()).contains(&"a"), "one that came before the topic misses nothing");
}

#[tokio::test]
async fn each_message_of_a_send_has_its_own_result() {
    let (node, client) = start("").await;
    node.remoting().await.ok(put_topic("ordered", 1, "+message.type=FIFO")).await;
    let mut request =
        requests::send([message("a"), message_to("../up", "b"), message_to("ordered", "c"), message("d")]);
    request.messages.insert(1, vec![0xff].into());

    let response: SendResponse = client.call("SendMessage", &request).await;
    assert_eq!(code(&response.status), Code::Mixed);
    assert_eq!(codes(&response), [Code::Ok, Code::BadRequest, Code::BadTopic, Code::WrongType, Code::Ok]);
    let ids: Vec<_> = response.entries.iter().map(|entry| entry.message_id.as_str()).collect();
    assert_eq!(ids, ["id-a", "", "id-b", "id-c", "id-d"]);
    assert_eq!(response.entries[4].offset, 1);
    client.expect(&["a", "d"]).await;
}

#[tokio::test]
async fn the_messages_of_one_send_are_committed_together() {
    let (_node, client) = start("flushDiskType=SYNC_FLUSH").await;
    assert_eq!(client.poll(receive(32)).await, []);
    // It wakes at the first commit, and takes what that has made visible.
    let held = client.start("ReceiveMessage", &receive(32)).await;
    client.heartbeat().await;

    let texts: Vec<String> = (0..32).map(|number| number.to_string()).collect();
    let response = client.send(texts.iter().map(|text| message(text))).await;
    assert_eq!(Vec::from_iter(response.entries.iter().map(|entry| entry.offset)), Vec::from_iter(0..32));
    let received = held.received().await.unwrap();
    assert_eq!(bodies(&received), texts);
    assert!(received.iter().all(|message| system(message).stored_at == system(&received[0]).stored_at));
}

#[tokio::test]
async fn the_inflated_bodies_of_one_send_are_bounded() {
    let (_node, client) = start("mappedFileSizeCommitLog=67108864\nflushDiskType=ASYNC_FLUSH").await;
    let largest = compressed("large", &vec![1; MAX_BODY_BYTES]);
    let response = client.send(vec![largest; 6]).await;
    assert_eq!(codes(&response), [Code::Ok, Code::Ok, Code::Ok, Code::Ok, Code::BodyTooLarge, Code::BodyTooLarge]);
    assert_eq!(client.receive_one().await.body.len(), MAX_BODY_BYTES);
}

#[tokio::test]
async fn a_delayed_message_waits_unless_it_is_recalled() {
    let (node, client) = start("").await;
    let due_ms = node.service().now_ms() + 60_000;
    let recalled = client.publish(delayed_message("recalled", due_ms)).await;
    let kept = client.publish(delayed_message("kept", due_ms + 1)).await;

    assert_eq!(client.code("RecallMessage", &requests::recall("garbled")).await, Code::BadRequest);
    let foreign = RecallRequest { topic: named("other"), ..requests::recall(&kept.recall_handle) };
    assert_eq!(client.code("RecallMessage", &foreign).await, Code::BadRequest);
    let response: RecallResponse = client.call("RecallMessage", &requests::recall(&recalled.recall_handle)).await;
    assert_eq!(code(&response.status), Code::Ok);
    assert_eq!(response.message_id, "id-recalled");
    assert_eq!(client.poll(receive_from(GROUP, TOPIC)).await, []);

    node.advance_clock(Duration::from_secs(61));
    let received = client.receive(receive(32)).await;
    assert_eq!(bodies(&received), ["kept"]);
    assert_eq!(system(&received[0]).due_at, Some(Timestamp::from_ms(due_ms + 1)));
    assert_eq!(client.code("RecallMessage", &requests::recall(&kept.recall_handle)).await, Code::BadRequest);
}
