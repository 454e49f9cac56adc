//! A topic's `message.type` admits only messages of that type, whatever the protocol.

use ogive_broker::{Destination, Sends};
use ogive_model::message::property::{
    self, DELAY_LEVEL, DELAY_MS, DELIVER_MS, LITE_TOPIC, MESSAGE_GROUP, PRIORITY, PRODUCER_GROUP, REAL_TOPIC,
    TRANSACTIONAL,
};
use ogive_model::message::{BatchEntry, MessageType};
use ogive_model::{ErrorKind, Result, name};
use ogive_node::Settings;

use crate::rig::{GROUP, Properties, Rig, TOPIC, kind, message, to_queue};

/// Each type's own property, in the order in which they count.
const MARKS: [(&str, &str); 5] =
    [(TRANSACTIONAL, "true"), (DELAY_MS, "5000"), (MESSAGE_GROUP, "a"), (LITE_TOPIC, "b"), (PRIORITY, "1")];

async fn rig_of_type(message_type: &str) -> Rig {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+message.type", message_type)]).await.unwrap();
    rig
}

async fn send(rig: &Rig, properties: Properties<'_>, destination: Destination) -> Result<()> {
    let properties = property::with("", &[properties, &[(PRODUCER_GROUP, "checkout")]].concat());
    rig.send_message(&message(TOPIC, b"", &properties), destination).await.map(drop)
}

#[tokio::test]
async fn a_message_has_the_first_type_that_fits_and_only_a_topic_of_that_type_takes_it() {
    for expected in MessageType::ALL {
        let rig = rig_of_type(expected.name()).await;
        for (nth, actual) in MessageType::ALL.into_iter().enumerate() {
            let sent = send(&rig, &MARKS[nth..], Destination::default()).await;
            if actual == expected {
                sent.unwrap();
                continue;
            }
            let text = format!(
                "TopicMessageType validate failed, the expected type is {expected}, but actual type is {actual} \
                 (message.type of topic orders)"
            );
            assert_eq!(sent, Err(ErrorKind::WrongMessageType.because(text)));
        }
    }
}

#[tokio::test]
async fn a_topic_without_one_type_takes_all() {
    for rig in [Rig::new().await, rig_of_type("MIXED").await, rig_of_type("UNSPECIFIED").await] {
        for nth in 0..=MARKS.len() {
            send(&rig, &MARKS[nth..], Destination::default()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_setting_switches_the_check_off_at_once() {
    let rig = rig_of_type("DELAY").await;
    assert_eq!(kind(send(&rig, &[], to_queue(0)).await), ErrorKind::WrongMessageType);
    rig.node().reconfigure(Settings { check_message_types: false, ..Settings::clone(&rig.node().settings()) });
    send(&rig, &[], to_queue(0)).await.unwrap();
}

#[tokio::test]
async fn a_normal_message_that_names_its_queue_keeps_an_order_or_picks_a_priority_unless_it_is_declared_normal() {
    for message_type in ["FIFO", "PRIORITY"] {
        let rig = rig_of_type(message_type).await;
        send(&rig, &[], to_queue(1)).await.unwrap();
        let declared = Destination { message_type: Some(MessageType::Normal), ..to_queue(1) };
        assert_eq!(kind(send(&rig, &[], declared).await), ErrorKind::WrongMessageType);
        assert_eq!(kind(send(&rig, &[(DELAY_MS, "5000")], to_queue(1)).await), ErrorKind::WrongMessageType);
    }
}

#[tokio::test]
async fn a_declared_type_counts_in_place_of_the_properties() {
    let rig = rig_of_type("DELAY").await;
    send(&rig, &[], Destination { message_type: Some(MessageType::Delay), ..Destination::default() }).await.unwrap();
}

#[tokio::test]
async fn what_an_earlier_delivery_has_left_does_not_count() {
    let rig = rig_of_type("NORMAL").await;
    let delivered = property::with("", &[(TRANSACTIONAL, "true"), (DELIVER_MS, "1000"), (REAL_TOPIC, "earlier")]);
    rig.send_message(&message(TOPIC, b"sent on", &delivered), to_queue(0)).await.unwrap();
    rig.send("without a delay", &[(DELAY_LEVEL, "0")]).await;
    assert_eq!(rig.bodies().await, ["sent on", "without a delay"]);
}

#[tokio::test]
async fn a_batch_with_one_message_of_another_type_is_refused_whole_and_alone() {
    let rig = rig_of_type("NORMAL").await;
    let mut entries = Vec::new();
    for properties in [String::new(), property::with("", &[(MESSAGE_GROUP, "a")])] {
        BatchEntry { flag: 0, body: b"in the batch", properties: &properties }.encode(&mut entries);
    }
    let mut sends = Sends::default();
    rig.producer().add_batch(&mut sends, &message(TOPIC, &entries, ""), to_queue(0)).unwrap();
    rig.producer().add(&mut sends, &message(TOPIC, b"single", ""), to_queue(0), None).unwrap();
    let sends = rig.producer().send(sends).await.unwrap();
    assert_eq!(sends.receipts().next().unwrap().unwrap_err().kind, ErrorKind::WrongMessageType);
    assert_eq!(rig.bodies().await, ["single"]);
}

#[tokio::test]
async fn a_consumer_can_send_back_whatever_type_its_retry_topic_has() {
    let rig = Rig::new().await;
    let retries = name::retry_topic(GROUP);
    rig.set_topic(&retries, &[("+message.type", "NORMAL")]).await.unwrap();
    let properties = property::with("", &[(DELAY_LEVEL, "3"), (MESSAGE_GROUP, "a")]);
    rig.send_message(&message(&retries, b"", &properties), Destination::default()).await.unwrap();
}
