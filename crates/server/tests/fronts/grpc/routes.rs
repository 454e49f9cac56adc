//! Routes, assignments, and the settings that a client is given.

use ogive_front_grpc::proto::backoff::Waits;
use ogive_front_grpc::proto::settings::Role;
use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{
    self, AssignmentResponse, Code, ExponentialWaits, Language, MessageType, Permission, RouteRequest, Settings,
    UserAgent, name_of,
};
use ogive_protocol::body::CustomizedRetry;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::admin::{put_group, put_ordered_group, put_topic};
use super::requests::{self, code, consumer_settings, producer_settings};
use super::{Client, TOPIC, start};
use crate::rig::{Node, eventually};

#[tokio::test]
async fn a_route_lists_each_queue_at_the_address_that_was_dialled() {
    let node = Node::start("").await;
    let put = Command::new(request::PUT_TOPIC).field("topic", TOPIC).field("perm", 6);
    node.remoting().await.ok(put.field("readQueueNums", 3).field("writeQueueNums", 2)).await;

    let route = Client::connect(&node, "client").await.route(TOPIC).await;
    assert_eq!(code(&route.status), Code::Ok);
    let queues: Vec<_> = route.queues.iter().map(|queue| (queue.id, queue.permission())).collect();
    assert_eq!(queues, [(0, Permission::ReadWrite), (1, Permission::ReadWrite), (2, Permission::Read)]);
    for queue in &route.queues {
        assert_eq!(name_of(&queue.topic), TOPIC);
        assert_eq!(queue.shard, Some(proto::Shard { name: "broker-a".into(), endpoints: "dialled".into() }));
    }
}

#[tokio::test]
async fn a_route_lists_the_declared_type_or_all_that_the_sdk_can_take() {
    let (node, client) = start("").await;
    node.remoting().await.ok(put_topic("ordered", 1, "+message.type=FIFO")).await;
    assert_eq!(client.route("ordered").await.queues[0].accepted_types, [i32::from(MessageType::Fifo)]);

    for (language, version, count) in [
        ("JAVA", "5.0.7", 4),
        ("JAVA", "${project.version}", 4),
        ("JAVA", "5.1.0", 5),
        ("JAVA", "5.2.0-SNAPSHOT", 6),
        ("JAVA", "5.10.0", 6),
        ("DOTNET", "5.2.0-rc1", 4),
        ("DOTNET", "5.2.1+0a1b2c", 6),
        ("GO", "5.0.1-rc1", 6),
        ("", "", 4),
    ] {
        let sdk = client.named(&format!("{language}@{version}"));
        let sdk = sdk.with("x-mq-language", language).with("x-mq-client-version", version);
        assert_eq!(sdk.route(TOPIC).await.queues[0].accepted_types, Vec::from_iter(1..=count), "{language} {version}");
    }
}

#[tokio::test]
async fn a_topic_that_does_not_exist_has_a_route_only_if_a_send_would_create_it() {
    let (_node, client) = start("").await;
    assert_eq!(client.route("new").await.queues.len(), 8);
    assert_eq!(code(&client.route("../up").await.status), Code::BadTopic);
    let oversized = RouteRequest { endpoints: vec![0; 3000].into(), ..requests::route(TOPIC) };
    assert_eq!(client.code("QueryRoute", &oversized).await, Code::BadRequest);

    let (_node, client) = start("autoCreateTopicEnable=false").await;
    let missing = client.route("new").await.status.unwrap();
    assert_eq!(missing.code(), Code::NoTopic);
    assert_eq!(missing.message, "CODE: 17  DESC: No topic route info in name server for the topic: new");
}

#[tokio::test]
async fn a_push_consumer_is_assigned_the_shard_or_in_a_fifo_group_each_queue() {
    let node = Node::start("").await;
    let admin = node.remoting().await;
    admin.ok(put_topic(TOPIC, 3, "")).await;
    let client = Client::connect(&node, "client").await;
    let assigned = async || {
        let response: AssignmentResponse = client.call("QueryAssignment", &requests::assignments()).await;
        Vec::from_iter(response.assignments.into_iter().map(|assignment| assignment.queue.unwrap().id))
    };
    assert_eq!(assigned().await, [-1]);
    admin.ok(put_ordered_group()).await;
    assert_eq!(assigned().await, [0, 1, 2]);
}

fn exponential(first_ms: u64, max_ms: u64) -> Option<Waits> {
    let first = Some(proto::Duration::from_ms(first_ms));
    let max = Some(proto::Duration::from_ms(max_ms));
    Some(Waits::Exponential(ExponentialWaits { first, max, multiplier: 2.0 }))
}

#[tokio::test]
async fn a_producer_is_told_its_limits_and_whether_types_are_checked() {
    for checks in [true, false] {
        let (_node, client) = start(&format!("maxMessageSize=9000\nenableTopicMessageTypeCheck={checks}")).await;
        let (_stream, settings) = client.open_stream(producer_settings()).await;
        assert!(settings.metrics.is_some());
        assert_eq!(settings.backoff, Some(proto::Backoff { max_attempts: 3, waits: exponential(10, 1000) }));
        let Some(Role::Producer(producer)) = settings.role else { panic!("it is a producer") };
        assert_eq!(producer.max_body_bytes, 9000);
        assert_eq!(producer.checks_message_types, checks);
    }
}

#[tokio::test]
async fn a_consumer_is_told_its_groups_order_and_waits() {
    let (node, client) = start("").await;
    let put = put_group(|group| {
        group.consume_message_orderly = true;
        group.retry_max_times = 4;
        group.group_retry_policy.customized_retry_policy = Some(CustomizedRetry { next: vec![500, 2000] });
    });
    node.remoting().await.ok(put).await;

    let (_stream, settings) = client.open_stream(consumer_settings()).await;
    let waits = Some(Waits::Listed(proto::ListedWaits { waits: [500, 2000].map(proto::Duration::from_ms).into() }));
    assert_eq!(settings.backoff, Some(proto::Backoff { max_attempts: 5, waits }));
    let Some(Role::Consumer(consumer)) = settings.role else { panic!("it is a consumer") };
    assert_eq!(consumer.is_ordered, Some(true));
    assert_eq!(consumer.max_messages, Some(32));
    assert_eq!(consumer.hold, Some(proto::Duration::from_ms(20_000)));

    // Node takes seconds for milliseconds, and overlooks the first answer.
    let user_agent = Some(UserAgent { language: Language::Node.into(), version: "1.0.8".into() });
    let (mut stream, settings) = client.named("node").open_stream(Settings { user_agent, ..consumer_settings() }).await;
    assert_eq!(settings.backoff.as_ref().unwrap().waits, exponential(500_000, 2_000_000));
    assert_eq!(stream.notice().await, Content::Settings(settings));
}

#[tokio::test]
async fn a_topic_that_is_made_read_only_takes_no_more_sends() {
    let (node, client) = start("").await;
    client.publish_all(&["taken"]).await;
    let put = Command::new(request::PUT_TOPIC).field("topic", TOPIC).field("perm", 4);
    node.remoting().await.ok(put.field("readQueueNums", 1).field("writeQueueNums", 1)).await;

    eventually("the route says so", async || client.route(TOPIC).await.queues[0].permission() == Permission::Read)
        .await;
    assert_eq!(client.try_publish(requests::message("refused")).await.code(), Code::Forbidden);
    client.expect(&["taken"]).await;
}
