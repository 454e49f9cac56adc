//! Requests as SDKs make them, and the parts of answers that tests look at.

use std::time::Duration;

use ogive_front_grpc::proto::settings::Role;
use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{
    self, Ack, AckRequest, AssignmentRequest, ChangeInvisibleRequest, Code, ConsumerSettings, DeadLetterRequest,
    LiteAction, LiteSubscriptionRequest, Message, MessageType, ProducerSettings, Queue, RecallRequest, ReceiveRequest,
    Resource, RouteRequest, SendRequest, Settings, Shard, Status, Subscription, SystemProperties, TelemetryFrame,
    Timestamp, Verdict, VerdictRequest, name_of,
};
use prost::Message as _;

use super::{GROUP, TOPIC};

/// A lease that ends only if the test moves the clock.
pub const LEASE: Duration = Duration::from_secs(100);
/// Only a test that is about to fail waits this long for a message.
const HOLD: Duration = Duration::from_secs(20);

pub fn named(name: &str) -> Option<Resource> {
    Some(Resource::named(name))
}

pub fn route(topic: &str) -> RouteRequest {
    RouteRequest { topic: named(topic), endpoints: "dialled".into() }
}

pub fn assignments() -> AssignmentRequest {
    AssignmentRequest { topic: named(TOPIC), group: named(GROUP), endpoints: "dialled".into() }
}

/// A normal message for the usual topic. Its id follows from its body.
pub fn message(body: &str) -> Message {
    message_with(body, |_| {})
}

pub fn message_with(body: &str, change: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system = SystemProperties { message_id: format!("id-{body}"), ..SystemProperties::default() };
    system.set_message_type(MessageType::Normal);
    change(&mut system);
    Message { topic: named(TOPIC), system: Some(system), body: body.to_owned().into(), ..Message::default() }
}

pub fn message_to(topic: &str, body: &str) -> Message {
    Message { topic: named(topic), ..message(body) }
}

pub fn fifo_message(message_group: &str, body: &str) -> Message {
    message_with(body, |system| {
        system.set_message_type(MessageType::Fifo);
        system.message_group = Some(message_group.into());
    })
}

pub fn delayed_message(body: &str, due_ms: i64) -> Message {
    message_with(body, |system| {
        system.set_message_type(MessageType::Delay);
        system.due_at = Some(Timestamp::from_ms(due_ms));
    })
}

pub fn half_message(body: &str) -> Message {
    message_with(body, |system| system.set_message_type(MessageType::Transaction))
}

pub fn lite_message(lite_topic: &str, body: &str) -> Message {
    message_with(body, |system| {
        system.set_message_type(MessageType::Lite);
        system.lite_topic = Some(lite_topic.into());
    })
}

pub fn priority_message(priority: i32, body: &str) -> Message {
    message_with(body, |system| {
        system.set_message_type(MessageType::Priority);
        system.priority = Some(priority);
    })
}

pub fn send(messages: impl IntoIterator<Item = Message>) -> SendRequest {
    SendRequest { messages: messages.into_iter().map(|message| message.encode_to_vec().into()).collect() }
}

pub fn verdict(message_id: &str, transaction_id: &str, verdict: Verdict) -> VerdictRequest {
    VerdictRequest {
        topic: named(TOPIC),
        message_id: message_id.into(),
        transaction_id: transaction_id.into(),
        verdict: verdict.into(),
    }
}

pub fn recall(handle: &str) -> RecallRequest {
    RecallRequest { topic: named(TOPIC), recall_handle: handle.into() }
}

/// A simple consumer's, in the usual group and topic.
pub fn receive(max_messages: i32) -> ReceiveRequest {
    ReceiveRequest { max_messages, ..receive_from(GROUP, TOPIC) }
}

pub fn receive_from(group: &str, topic: &str) -> ReceiveRequest {
    ReceiveRequest {
        group: named(group),
        queue: Some(Queue { topic: named(topic), ..Queue::default() }),
        max_messages: 32,
        invisible: Some(LEASE.into()),
        hold: Some(HOLD.into()),
        ..ReceiveRequest::default()
    }
}

pub fn receive_at(shard: &str) -> ReceiveRequest {
    let shard = Some(Shard { name: shard.into(), ..Shard::default() });
    ReceiveRequest { queue: Some(Queue { topic: named(TOPIC), shard, ..Queue::default() }), ..receive(32) }
}

/// Its messages return at once, as if their consumer had failed.
pub fn receive_briefly(max_messages: i32) -> ReceiveRequest {
    ReceiveRequest { invisible: Some(proto::Duration::from_ms(1)), ..receive(max_messages) }
}

/// A push consumer's, whose lease is renewed.
pub fn receive_renewed() -> ReceiveRequest {
    ReceiveRequest { invisible: None, renew: true, ..receive(1) }
}

pub fn ack(topic: &str, handles: &[&str]) -> AckRequest {
    let entries = handles.iter().map(|handle| Ack { receipt_handle: handle.to_string(), ..Ack::default() });
    AckRequest { group: named(GROUP), topic: named(topic), entries: entries.collect() }
}

pub fn ack_of(message: &Message) -> AckRequest {
    ack(name_of(&message.topic), &[handle(message)])
}

pub fn change_invisible_time(message: &Message, invisible_ms: u64) -> ChangeInvisibleRequest {
    ChangeInvisibleRequest {
        group: named(GROUP),
        topic: message.topic.clone(),
        receipt_handle: handle(message).into(),
        invisible: Some(proto::Duration::from_ms(invisible_ms)),
        suspend: false,
    }
}

pub fn dead_letter(message: &Message) -> DeadLetterRequest {
    DeadLetterRequest {
        group: named(GROUP),
        topic: message.topic.clone(),
        receipt_handle: handle(message).into(),
        message_id: system(message).message_id.clone(),
    }
}

pub fn lite_subscription(action: LiteAction, lite_topics: &[&str]) -> LiteSubscriptionRequest {
    LiteSubscriptionRequest {
        action: action.into(),
        topic: named(TOPIC),
        group: named(GROUP),
        lite_topics: lite_topics.iter().map(|name| name.to_string()).collect(),
        start: None,
    }
}

pub fn producer_settings() -> Settings {
    let producer = ProducerSettings { topics: vec![Resource::named(TOPIC)], ..ProducerSettings::default() };
    Settings { role: Some(Role::Producer(producer)), ..Settings::default() }
}

pub fn consumer_settings() -> Settings {
    let subscriptions = vec![Subscription { topic: named(TOPIC), filter: None }];
    let consumer = ConsumerSettings { group: named(GROUP), subscriptions, ..ConsumerSettings::default() };
    Settings { role: Some(Role::Consumer(consumer)), ..Settings::default() }
}

pub fn telemetry(settings: Settings) -> TelemetryFrame {
    TelemetryFrame { status: None, content: Some(Content::Settings(settings)) }
}

pub fn code(status: &Option<Status>) -> Code {
    status.as_ref().expect("every status is filled in").code()
}

pub fn system(message: &Message) -> &SystemProperties {
    message.system.as_ref().unwrap()
}

pub fn handle(message: &Message) -> &str {
    system(message).receipt_handle()
}

pub fn body(message: &Message) -> &str {
    str::from_utf8(&message.body).unwrap()
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(body).collect()
}
