//! Sending, and the topics that messages go to.

use std::sync::Arc;

use ogive_broker::{Destination, Sends, TopicEvent, Verdict};
use ogive_model::message::{BatchEntry, property};
use ogive_model::{ErrorKind, Offset, Permission, TopicSettings, name};
use parking_lot::Mutex;

use crate::rig::{NOTHING, Rig, TOPIC, kind, message, to_queue};

#[tokio::test]
async fn a_message_is_stamped_with_its_place_and_survives_a_kill() {
    let mut rig = Rig::new().await;
    rig.send("first", &[]).await;
    let stored = rig.send("second", &[("colour", "red")]).await;
    rig.kill_and_restart();
    let second = &rig.read(TOPIC).await[1];
    assert_eq!(
        (second.stamp.offset, second.stamp.position, second.stamp.stored_ms),
        (Offset(1), stored.position, rig.now_ms())
    );
    assert_eq!((&*second.body, second.property("colour")), ("second", Some("red")));
    assert_eq!(second.property(property::UNIQUE_ID).map(str::len), Some(32));
}

#[tokio::test]
async fn stored_sends_keep_their_receipts_but_not_their_bodies() {
    let rig = Rig::new().await;
    let mut sends = Sends::default();
    let body = vec![b'.'; 20_000];
    let properties = property::with("", &[(property::UNIQUE_ID, "own")]);
    rig.producer().add(&mut sends, &message(TOPIC, &body, &properties), to_queue(0), None).unwrap();
    let sends = rig.producer().send(sends).await.unwrap();
    let receipt = sends.receipts().next().unwrap().unwrap();
    let stamp = rig.read(TOPIC).await[0].stamp;
    assert_eq!((receipt.topic, receipt.unique_id, receipt.stored[0].position), (TOPIC, Some("own"), stamp.position));
    assert!(sends.held_bytes() < body.len());
}

#[tokio::test]
async fn sends_that_go_together_succeed_or_fail_alone() {
    let rig = Rig::new().await;
    rig.topics().put(TopicSettings { permission: Permission::READ, ..TopicSettings::new("closed", 1) }).await.unwrap();
    let mut sends = Sends::default();
    for (topic, queue) in [(TOPIC, 0), ("absent", 0), (TOPIC, 4), ("closed", 0), (name::TEMPLATE_TOPIC, 0), (TOPIC, 0)]
    {
        rig.producer().add(&mut sends, &message(topic, b"", ""), to_queue(queue), None).unwrap();
    }
    let sends = rig.producer().send(sends).await.unwrap();
    let results =
        sends.receipts().map(|receipt| receipt.map(|sent| sent.stored[0].offset.0).map_err(|error| error.kind));
    let refusals = [ErrorKind::NoTopic, ErrorKind::Invalid, ErrorKind::Forbidden, ErrorKind::Forbidden].map(Err);
    assert_eq!(Vec::from_iter(results), [&[Ok(0)], &refusals[..], &[Ok(1)]].concat());
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused() {
    let rig = Rig::with(|settings| settings.max_body_bytes = 4).await;
    rig.send("1234", &[]).await;
    assert_eq!(kind(rig.try_send(0, "12345", &[]).await), ErrorKind::BadMessage);
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all() {
    let rig = Rig::new().await;
    let mut entries = Vec::new();
    for body in ["a", "b"] {
        BatchEntry { flag: 0, body: body.as_bytes(), properties: "" }.encode(&mut entries);
    }
    let mut sends = Sends::default();
    let cut_short = message(TOPIC, &entries[..entries.len() - 1], "");
    assert_eq!(kind(rig.producer().add_batch(&mut sends, &cut_short, to_queue(0))), ErrorKind::BadMessage);
    rig.producer().add_batch(&mut sends, &message(TOPIC, &entries, ""), to_queue(0)).unwrap();
    let sends = rig.producer().send(sends).await.unwrap();
    assert_eq!(Vec::from_iter(sends.receipts().map(|receipt| receipt.unwrap().stored.len())), [2]);
    assert_eq!(rig.bodies().await, ["a", "b"]);
}

#[tokio::test]
async fn a_topic_is_created_on_first_use_and_announced_before_the_answer() {
    let rig = Rig::new().await;
    let events = Arc::new(Mutex::new(Vec::new()));
    let observed = events.clone();
    rig.topics().observe(move |event| observed.lock().push(event));
    let destination = Destination { create_queues: Some(99), ..Destination::default() };
    rig.send_message(&message("new", b"", ""), destination).await.unwrap();
    assert_eq!(*events.lock(), [TopicEvent::Put(TopicSettings::new("new", 8))]);
}

#[tokio::test]
async fn nothing_of_a_deleted_topic_returns_with_its_name() {
    let mut rig = Rig::new().await;
    let queued = rig.send("queued", &[]).await;
    rig.send("timer", &[(property::DELAY_MS, "10")]).await;
    let half = rig.send_half("half", &[]).await;
    rig.commit(0, 1);
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.roll().await;
    rig.restart();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    rig.pass(10).await;
    assert_eq!(kind(rig.verdict(half, Verdict::Commit).await), ErrorKind::TooLate);
    assert_eq!(rig.bodies().await, NOTHING);
    assert_eq!(rig.committed(), [None; 4]);
    assert_eq!(rig.lookup().message_at(&rig.client, queued.position).await.unwrap(), None);
}
