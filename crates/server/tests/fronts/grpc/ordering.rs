//! Message groups, priorities and lite topics.

use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{
    ClientType, Code, DeadLetterRequest, Empty, LiteAction, LiteSubscriptionRequest, LiteTopicLost, Settings,
};

use super::admin::{put_group, put_ordered_group, put_topic};
use super::client::Call;
use super::requests::{
    self, body, consumer_settings, fifo_message, lite_message, lite_subscription, priority_message, receive,
    receive_briefly, system,
};
use super::{Client, TOPIC, start};
use crate::rig::Node;

async fn start_ordered() -> (Node, Client) {
    let (node, client) = start("").await;
    node.remoting().await.ok(put_ordered_group()).await;
    (node, client)
}

#[tokio::test]
async fn an_expired_message_comes_before_its_successor() {
    let (_node, client) = start_ordered().await;
    client.send([fifo_message("a", "a0"), fifo_message("a", "a1")]).await;
    assert_eq!(body(&client.receive(receive_briefly(1)).await[0]), "a0");
    let again = client.receive_one().await;
    assert_eq!(body(&again), "a0");
    assert_eq!(system(&again).attempt, Some(2));
    assert_eq!(client.poll(receive(1)).await, []);
    client.acknowledge(&again).await;
    client.expect(&["a1"]).await;
}

#[tokio::test]
async fn a_stuck_message_group_holds_up_no_other() {
    let (_node, slow) = start_ordered().await;
    slow.send(["a0", "a1", "a2", "b0", "b1"].map(|body| fifo_message(&body[..1], body))).await;
    let stuck = slow.receive_one().await;
    assert_eq!(body(&stuck), "a0");

    let other = slow.named("other");
    other.expect(&["b0", "b1"]).await;
    slow.acknowledge(&stuck).await;
    other.expect(&["a1", "a2"]).await;
}

#[tokio::test]
async fn a_message_group_keeps_to_one_queue_and_other_messages_take_turns() {
    let node = Node::start("").await;
    let admin = node.remoting().await;
    admin.ok(put_topic(TOPIC, 4, "")).await;
    let client = Client::connect(&node, "client").await;
    client.publish_all(&["plain"; 4]).await;
    client.send(["a0", "a1", "a2"].map(|body| fifo_message("a", body))).await;

    let mut queues = Vec::new();
    for queue in 0..4 {
        queues.push(admin.read_queue(TOPIC, queue).await.join(" "));
    }
    // The checksum of the group decides, and must stay as it is for order to survive an upgrade.
    assert_eq!(queues, ["plain", "plain", "plain", "plain a0 a1 a2"]);
}

#[tokio::test]
async fn cpp_gives_a_fifo_message_up_by_its_id_and_its_successor_comes() {
    let (node, client) = start_ordered().await;
    client.send([fifo_message("a", "a0"), fifo_message("a", "a1")]).await;
    let consumer = client.named("consumer").with("x-mq-language", "CPP");
    let _stream = consumer.open_stream(consumer_settings()).await;

    let by_id =
        DeadLetterRequest { receipt_handle: String::new(), ..requests::dead_letter(&consumer.receive_one().await) };
    assert_eq!(consumer.code("ForwardMessageToDeadLetterQueue", &by_id).await, Code::Ok);
    assert_eq!(node.remoting().await.read_queue("%DLQ%readers", 0).await, ["a0"]);
    consumer.expect(&["a1"]).await;
}

#[tokio::test]
async fn a_higher_priority_comes_first() {
    let node = Node::start("").await;
    node.remoting().await.ok(put_topic(TOPIC, 4, "+message.type=PRIORITY")).await;
    let client = Client::connect(&node, "client").await;
    client.send([1, 0, 9, 2].map(|priority| priority_message(priority, &format!("p{priority}")))).await;
    for priority in [9, 2, 1, 0] {
        let message = client.receive_one().await;
        assert_eq!(body(&message), format!("p{priority}"));
        assert_eq!(system(&message).priority, Some(priority));
    }
}

pub async fn put_lite_group(node: &Node, model: &str) {
    let attributes = [("+lite.bind.topic".into(), TOPIC.into()), ("+lite.sub.model".into(), model.into())];
    node.remoting().await.ok(put_group(|group| group.attributes = attributes.into())).await;
}

/// Makes a client a consumer of these lite topics, and gives its stream.
pub async fn consume_lite(client: &Client, lite_topics: &[&str]) -> Call {
    let settings = Settings { client_type: Some(ClientType::LitePushConsumer.into()), ..consumer_settings() };
    let (stream, _) = client.open_stream(settings).await;
    subscribe(client, LiteAction::Replace, lite_topics).await;
    stream
}

async fn subscribe(client: &Client, action: LiteAction, lite_topics: &[&str]) {
    assert_eq!(client.code("SyncLiteSubscription", &lite_subscription(action, lite_topics)).await, Code::Ok);
}

#[tokio::test]
async fn each_client_gets_the_lite_topics_that_it_has_named_with_what_was_sent_before() {
    let (node, first) = start("").await;
    put_lite_group(&node, "Shared").await;
    let second = first.named("second");
    let _streams = [consume_lite(&first, &["a"]).await, consume_lite(&second, &["b"]).await];
    first.send(["c0", "a0", "b0", "a1", "b1"].map(|body| lite_message(&body[..1], body))).await;
    first.expect(&["a0", "a1"]).await;
    second.expect(&["b0", "b1"]).await;

    subscribe(&first, LiteAction::Remove, &["a"]).await;
    first.publish(lite_message("a", "a2")).await;
    let held = first.start("ReceiveMessage", &receive(32)).await;
    subscribe(&first, LiteAction::Add, &["c"]).await;
    let received = held.received().await.unwrap();
    assert_eq!(requests::bodies(&received), ["c0"]);
    assert_eq!(system(&received[0]).lite_topic(), "c");

    subscribe(&second, LiteAction::Clear, &[]).await;
    first.publish(lite_message("b", "b2")).await;
    second.expect(&[]).await;
}

#[tokio::test]
async fn in_an_exclusive_group_a_new_subscriber_displaces_the_old() {
    let (node, old) = start("").await;
    put_lite_group(&node, "Exclusive").await;
    let mut old_stream = consume_lite(&old, &["a", "b"]).await;
    let successor = old.named("successor");
    let _stream = consume_lite(&successor, &["a"]).await;
    assert_eq!(old_stream.notice().await, Content::LiteTopicLost(LiteTopicLost { lite_topic: "a".into() }));

    old.send([lite_message("a", "a0"), lite_message("b", "b0")]).await;
    old.expect(&["b0"]).await;
    successor.expect(&["a0"]).await;
}

#[tokio::test]
async fn a_bad_lite_subscription_is_refused() {
    let (node, client) = start("").await;
    let good = lite_subscription(LiteAction::Add, &["a"]);
    assert_eq!(client.code("SyncLiteSubscription", &good).await, Code::BadGroup);

    put_lite_group(&node, "Shared").await;
    for bad in [
        LiteSubscriptionRequest { start: Some(Empty {}), ..good.clone() },
        LiteSubscriptionRequest { action: 9, ..good.clone() },
        lite_subscription(LiteAction::Add, &["a\nb"]),
        LiteSubscriptionRequest { lite_topics: (0..2001).map(|number| number.to_string()).collect(), ..good.clone() },
    ] {
        assert_eq!(client.code("SyncLiteSubscription", &bad).await, Code::BadRequest);
    }
    assert_eq!(client.code("SyncLiteSubscription", &good).await, Code::Ok);
}
