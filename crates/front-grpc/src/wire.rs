//! The messages of `apache.rocketmq.v2` and `grpc.health.v1`, with the fields that Ogive uses. On the wire an
//! enumeration is an integer, and a `oneof` is fields of which one is set.

use std::collections::BTreeMap;

use bytes::Bytes;

macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty [$($kind:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(super) struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Empty {}
    Status {
        1 code: i32 [int32],
        2 message: String [string],
    }
    Answer {
        1 status: Option<Status> [message, optional],
    }
    AnswerWithText {
        1 status: Option<Status> [message, optional],
        2 text: String [string],
    }
    Time {
        1 seconds: i64 [int64],
        2 nanos: i32 [int32],
    }
    Resource {
        1 namespace: String [string],
        2 name: String [string],
    }
    Filter {
        1 kind: i32 [int32],
        2 expression: String [string],
    }

    RouteRequest {
        1 topic: Option<Resource> [message, optional],
        2 endpoints: Bytes [bytes = "bytes"],
    }
    Route {
        1 status: Option<Status> [message, optional],
        2 queues: Vec<Queue> [message, repeated],
    }
    Queue {
        1 topic: Option<Resource> [message, optional],
        2 id: i32 [int32],
        3 permission: i32 [int32],
        4 broker: Option<Broker> [message, optional],
        5 accepted_types: Vec<i32> [int32, repeated],
    }
    Broker {
        1 name: String [string],
        3 endpoints: Bytes [bytes = "bytes"],
    }
    AssignmentRequest {
        1 topic: Option<Resource> [message, optional],
        2 group: Option<Resource> [message, optional],
        3 endpoints: Bytes [bytes = "bytes"],
    }
    Assignments {
        1 status: Option<Status> [message, optional],
        2 assignments: Vec<Assignment> [message, repeated],
    }
    Assignment {
        1 queue: Option<Queue> [message, optional],
    }

    Message {
        1 topic: Option<Resource> [message, optional],
        2 properties: BTreeMap<String, String> [btree_map = "string, string"],
        3 system: Option<System> [message, optional],
        4 body: Bytes [bytes = "bytes"],
    }
    System {
        1 tag: Option<String> [string, optional],
        2 keys: Vec<String> [string, repeated],
        3 message_id: String [string],
        4 digest: Option<Digest> [message, optional],
        5 encoding: i32 [int32],
        6 message_type: i32 [int32],
        7 born: Option<Time> [message, optional],
        8 born_host: String [string],
        9 stored: Option<Time> [message, optional],
        10 store_host: String [string],
        11 due: Option<Time> [message, optional],
        12 receipt_handle: Option<String> [string, optional],
        13 queue: i32 [int32],
        14 offset: Option<i64> [int64, optional],
        15 invisible: Option<Time> [message, optional],
        16 attempt: Option<i32> [int32, optional],
        17 message_group: Option<String> [string, optional],
        18 trace_context: Option<String> [string, optional],
        19 check_after: Option<Time> [message, optional],
        20 dead_letter: Option<DeadLetter> [message, optional],
        21 lite_topic: Option<String> [string, optional],
        22 priority: Option<i32> [int32, optional],
    }
    Digest {
        1 kind: i32 [int32],
        2 checksum: String [string],
    }
    DeadLetter {
        1 topic: String [string],
        2 message_id: String [string],
    }

    SendRequest {
        1 messages: Vec<Bytes> [bytes = "bytes", repeated],
    }
    SendResults {
        1 status: Option<Status> [message, optional],
        2 entries: Vec<SendResult> [message, repeated],
    }
    SendResult {
        1 status: Option<Status> [message, optional],
        2 message_id: String [string],
        3 transaction_id: String [string],
        4 offset: i64 [int64],
        5 recall_handle: String [string],
    }
    Verdict {
        1 topic: Option<Resource> [message, optional],
        2 message_id: String [string],
        3 transaction_id: String [string],
        4 resolution: i32 [int32],
    }
    Recall {
        1 topic: Option<Resource> [message, optional],
        2 handle: String [string],
    }

    Receive {
        1 group: Option<Resource> [message, optional],
        2 queue: Option<Queue> [message, optional],
        3 filter: Option<Filter> [message, optional],
        4 batch_size: i32 [int32],
        5 invisible: Option<Time> [message, optional],
        6 auto_renew: bool [bool],
        7 hold: Option<Time> [message, optional],
        8 attempt_id: String [string],
    }
    Received {
        1 status: Option<Status> [message, optional],
        2 message: Option<Message> [message, optional],
        3 delivered: Option<Time> [message, optional],
    }
    Acks {
        1 group: Option<Resource> [message, optional],
        2 topic: Option<Resource> [message, optional],
        3 entries: Vec<Ack> [message, repeated],
    }
    Ack {
        1 message_id: String [string],
        2 handle: String [string],
    }
    AckResults {
        1 status: Option<Status> [message, optional],
        2 entries: Vec<AckResult> [message, repeated],
    }
    AckResult {
        1 message_id: String [string],
        2 handle: String [string],
        3 status: Option<Status> [message, optional],
    }
    ChangeInvisible {
        1 group: Option<Resource> [message, optional],
        2 topic: Option<Resource> [message, optional],
        3 handle: String [string],
        4 invisible: Option<Time> [message, optional],
        7 suspend: bool [bool],
    }
    Bury {
        1 group: Option<Resource> [message, optional],
        2 topic: Option<Resource> [message, optional],
        3 handle: String [string],
        4 message_id: String [string],
    }
    LiteSubscription {
        1 action: i32 [int32],
        2 topic: Option<Resource> [message, optional],
        3 group: Option<Resource> [message, optional],
        4 lite_topics: Vec<String> [string, repeated],
        6 start: Option<Empty> [message, optional],
    }

    Heartbeat {
        1 group: Option<Resource> [message, optional],
        2 client_type: i32 [int32],
    }
    Telemetry {
        1 status: Option<Status> [message, optional],
        2 settings: Option<Settings> [message, optional],
        5 check: Option<Check> [message, optional],
        9 displaced: Option<Displaced> [message, optional],
    }
    Displaced {
        1 lite_topic: String [string],
    }
    UserAgent {
        1 language: i32 [int32],
        2 version: String [string],
    }
    Check {
        1 message: Option<Message> [message, optional],
        2 transaction_id: String [string],
    }
    Settings {
        1 client_type: Option<i32> [int32, optional],
        2 access_point: Option<Bytes> [bytes = "bytes", optional],
        3 back_off: Option<BackOff> [message, optional],
        4 request_timeout: Option<Time> [message, optional],
        5 publishing: Option<Publishing> [message, optional],
        6 subscription: Option<Subscription> [message, optional],
        7 user_agent: Option<UserAgent> [message, optional],
        8 metrics: Option<Empty> [message, optional],
    }
    BackOff {
        1 max_attempts: i32 [int32],
        2 exponential: Option<Exponential> [message, optional],
        3 listed: Option<Listed> [message, optional],
    }
    Exponential {
        1 initial: Option<Time> [message, optional],
        2 max: Option<Time> [message, optional],
        3 multiplier: f32 [float],
    }
    Listed {
        1 next: Vec<Time> [message, repeated],
    }
    Publishing {
        1 topics: Vec<Resource> [message, repeated],
        2 max_body_bytes: i32 [int32],
        3 validate_type: bool [bool],
    }
    Subscription {
        1 group: Option<Resource> [message, optional],
        2 entries: Vec<SubscriptionEntry> [message, repeated],
        3 fifo: Option<bool> [bool, optional],
        4 batch_size: Option<i32> [int32, optional],
        5 hold: Option<Time> [message, optional],
        6 lite_quota: Option<i32> [int32, optional],
        7 max_lite_topic_bytes: Option<i32> [int32, optional],
    }
    SubscriptionEntry {
        1 topic: Option<Resource> [message, optional],
        2 filter: Option<Filter> [message, optional],
    }

    HealthRequest {
        1 service: String [string],
    }
    Health {
        1 status: i32 [int32],
    }
}

/// A message's types, by their numbers from 1, as the topic attribute `message.type` names them.
pub(super) const MESSAGE_TYPES: [&str; 6] = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "LITE", "PRIORITY"];
pub(super) const NORMAL: i32 = 1;
pub(super) const FIFO: i32 = 2;
pub(super) const DELAY: i32 = 3;
pub(super) const TRANSACTION: i32 = 4;
pub(super) const LITE: i32 = 5;
pub(super) const PRIORITY: i32 = 6;

pub(super) fn type_name(message_type: i32) -> &'static str {
    MESSAGE_TYPES.iter().zip(1..).find(|(_, number)| *number == message_type).map_or("UNSPECIFIED", |(name, _)| name)
}

/// Namespaces are ignored, as in Apache.
pub(super) fn name(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

pub(super) fn resource(name: &str) -> Option<Resource> {
    Some(Resource { namespace: String::new(), name: name.into() })
}

/// Both a timestamp and a duration.
impl Time {
    pub fn of(millis: i64) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }

    pub fn millis(&self) -> i64 {
        self.seconds.saturating_mul(1000).saturating_add((self.nanos / 1_000_000).into())
    }
}

impl Filter {
    /// Its dialect as Remoting names it.
    pub fn dialect(&self) -> &'static str {
        if self.kind == 2 { "SQL92" } else { "TAG" }
    }
}
