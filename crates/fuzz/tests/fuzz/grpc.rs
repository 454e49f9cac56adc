//! gRPC, through its port to a whole node in memory: HTTP/2's frames, gRPC's own, and every field of every request.
//!
//! The calls of a conversation are separated by [`SEPARATOR`]. Each begins with a byte that picks one of [`METHODS`] and
//! may have the flags [`RAW`] and [`WITH_HANDLE`]. Its request follows.

use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use ogive_front_grpc::proto::receive_response::Part;
use ogive_front_grpc::proto::settings::Role;
use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{self, Code, MessageType, Resource};
use ogive_model::message::compression::Compression;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::node::SimulatedNode;

const SERVICE: &str = "/apache.rocketmq.v2.MessagingService";
const METHODS: [&str; 13] = [
    "QueryRoute",
    "QueryAssignment",
    "SendMessage",
    "EndTransaction",
    "RecallMessage",
    "ReceiveMessage",
    "AckMessage",
    "ChangeInvisibleDuration",
    "ForwardMessageToDeadLetterQueue",
    "SyncLiteSubscription",
    "Telemetry",
    "Heartbeat",
    "NotifyClientTermination",
];
const SEPARATOR: u8 = 0xFE;
/// The bytes are the call's whole stream, with gRPC's prefixes.
const RAW: u8 = 0x40;
/// The request is given the latest handle of its kind, which no fuzzer would guess.
const WITH_HANDLE: u8 = 0x20;
/// Longer than the node takes over any call.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(100);

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn call(method: &str, flags: u8, request: impl Message) -> Vec<u8> {
    let index = METHODS.iter().position(|known| *known == method).unwrap() as u8;
    let encoded = request.encode_to_vec();
    let request = if flags & RAW == 0 { encoded } else { framed(&encoded) };
    assert!(!request.contains(&SEPARATOR));
    [vec![index | flags], request].concat()
}

fn topic() -> Option<Resource> {
    Some(Resource::named("t"))
}

fn group() -> Option<Resource> {
    Some(Resource::named("g"))
}

fn send(body: &[u8], change: impl FnOnce(&mut proto::SystemProperties)) -> proto::SendRequest {
    let mut system = proto::SystemProperties {
        message_id: "id".into(),
        tag: Some("a".into()),
        keys: vec!["k".into()],
        born_at: Some(proto::Timestamp::from_ms(1001)),
        ..Default::default()
    };
    change(&mut system);
    let properties = [("n".into(), "1".into())].into();
    let message = proto::Message { topic: topic(), properties, system: Some(system), body: body.to_vec().into() };
    proto::SendRequest { messages: vec![message.encode_to_vec().into()] }
}

fn receive(filter_type: proto::FilterType, expression: &str) -> proto::ReceiveRequest {
    proto::ReceiveRequest {
        group: group(),
        queue: Some(proto::Queue { topic: topic(), ..Default::default() }),
        filter: Some(proto::Filter { filter_type: filter_type.into(), expression: expression.into() }),
        max_messages: 2,
        invisible: Some(proto::Duration::from_ms(9000)),
        hold: Some(proto::Duration::from_ms(1000)),
        attempt_id: "once".into(),
        renew: false,
    }
}

fn settings(role: Role) -> proto::TelemetryFrame {
    let user_agent = Some(proto::UserAgent { language: proto::Language::Node.into(), version: "1.0.8".into() });
    let settings = proto::Settings { role: Some(role), user_agent, ..Default::default() };
    proto::TelemetryFrame { status: None, content: Some(Content::Settings(settings)) }
}

fn producers_calls() -> Vec<Vec<u8>> {
    let producer = proto::ProducerSettings { topics: vec![Resource::named("t")], ..Default::default() };
    let half = send(b"half", |system| {
        system.set_message_type(MessageType::Transaction);
        system.check_after = Some(proto::Duration::from_ms(1000));
    });
    let commit = proto::VerdictRequest { topic: topic(), verdict: proto::Verdict::Commit.into(), ..Default::default() };
    let (packed, _) = Compression::Zlib.deflate(b"packed").unwrap();
    vec![
        call("QueryRoute", 0, proto::RouteRequest { topic: topic(), endpoints: "here".into() }),
        call("Telemetry", RAW, settings(Role::Producer(producer))),
        call("SendMessage", 0, half),
        call("EndTransaction", WITH_HANDLE, commit),
        call("SendMessage", 0, send(&packed, |system| system.set_encoding(proto::Encoding::Gzip))),
        call("SendMessage", RAW, send(b"urgent", |system| system.priority = Some(1))),
    ]
}

fn timers_calls(now_ms: i64) -> Vec<Vec<u8>> {
    let due_at = Some(proto::Timestamp { seconds: now_ms / 1000 + 3600, nanos: 0 });
    vec![
        call("SendMessage", 0, send(b"later", |system| system.due_at = due_at)),
        call("RecallMessage", WITH_HANDLE, proto::RecallRequest { topic: topic(), ..Default::default() }),
    ]
}

fn consumers_calls() -> Vec<Vec<u8>> {
    let subscriptions = vec![proto::Subscription { topic: topic(), filter: None }];
    let consumer = proto::ConsumerSettings { group: group(), subscriptions, ..Default::default() };
    let invisible = Some(proto::Duration::from_ms(5000));
    let change = proto::ChangeInvisibleRequest { group: group(), topic: topic(), invisible, ..Default::default() };
    let dead_letter = proto::DeadLetterRequest { group: group(), topic: topic(), ..Default::default() };
    let renewed = proto::ReceiveRequest { renew: true, ..receive(proto::FilterType::Sql, "n > 0") };
    vec![
        call("SendMessage", 0, send(b"first", |system| system.message_group = Some("m".into()))),
        call("Telemetry", 0, settings(Role::Consumer(consumer))),
        call("QueryAssignment", 0, proto::AssignmentRequest { topic: topic(), group: group(), ..Default::default() }),
        call("ReceiveMessage", 0, receive(proto::FilterType::Tags, "a || b")),
        call("ChangeInvisibleDuration", WITH_HANDLE, change),
        call("ForwardMessageToDeadLetterQueue", WITH_HANDLE, dead_letter),
        call("SendMessage", 0, send(b"second", |system| system.lite_topic = Some("l".into()))),
        call("ReceiveMessage", 0, proto::ReceiveRequest { attempt_id: "twice".into(), ..renewed }),
        call("AckMessage", WITH_HANDLE, proto::AckRequest { group: group(), topic: topic(), entries: Vec::new() }),
        call("Heartbeat", 0, proto::HeartbeatRequest { group: group() }),
        call("NotifyClientTermination", 0, proto::Empty {}),
    ]
}

fn lite_calls() -> Vec<Vec<u8>> {
    let lite_topics = vec!["l".into()];
    let subscription =
        proto::LiteSubscriptionRequest { topic: topic(), group: group(), lite_topics, ..Default::default() };
    vec![
        call("SendMessage", 0, send(b"body", |system| system.lite_topic = Some("l".into()))),
        call("SyncLiteSubscription", 0, subscription),
        call("ReceiveMessage", 0, receive(proto::FilterType::Tags, "*")),
    ]
}

pub fn conversations() -> Vec<Vec<u8>> {
    let now_ms = SimulatedNode::start("").service().now_ms();
    [producers_calls(), timers_calls(now_ms), consumers_calls(), lite_calls()]
        .map(|calls| calls.join(&SEPARATOR))
        .into()
}

/// The latest handle of each kind that the node has given out.
#[derive(Default)]
struct Handles {
    receipt: String,
    transaction: String,
    recall: String,
}

impl Handles {
    /// Encoded fields that put the handle into a request when they are appended to it.
    fn fields_for(&self, method: &str) -> Vec<u8> {
        let receipt_handle = self.receipt.clone();
        match method {
            "EndTransaction" => {
                proto::VerdictRequest { transaction_id: self.transaction.clone(), ..Default::default() }.encode_to_vec()
            }
            "RecallMessage" => proto::RecallRequest { topic: None, recall_handle: self.recall.clone() }.encode_to_vec(),
            "AckMessage" => {
                let entries = vec![proto::Ack { receipt_handle, ..Default::default() }];
                proto::AckRequest { entries, ..Default::default() }.encode_to_vec()
            }
            // A request for a dead letter has its handle in the same field.
            _ => proto::ChangeInvisibleRequest { receipt_handle, ..Default::default() }.encode_to_vec(),
        }
    }

    fn note(&mut self, method: &str, response: &[u8]) {
        match method {
            "SendMessage" => {
                if let Some(entry) = proto::SendResponse::decode(response).unwrap().entries.pop() {
                    self.transaction = entry.transaction_id;
                    self.recall = entry.recall_handle;
                }
            }
            "ReceiveMessage" => {
                if let Some(Part::Message(message)) = proto::ReceiveResponse::decode(response).unwrap().part {
                    self.receipt = message.system.unwrap().receipt_handle.unwrap();
                }
            }
            "ChangeInvisibleDuration" => {
                self.receipt = proto::ChangeInvisibleResponse::decode(response).unwrap().receipt_handle;
            }
            _ => {}
        }
    }
}

/// Makes one call, and gives the messages of its answer. Whatever is asked, the call must end with a status.
async fn exchange(connection: &SendRequest<Bytes>, method: &str, stream: Vec<u8>) -> Vec<Vec<u8>> {
    let head = http::Request::post(format!("http://localhost{SERVICE}/{method}"))
        .header("x-mq-client-id", "c")
        .header("grpc-timeout", "2S");
    let mut connection = connection.clone().ready().await.unwrap();
    let (response, mut input) = connection.send_request(head.body(()).unwrap(), false).unwrap();
    input.send_data(stream.into(), true).unwrap();

    let mut output = response.await.unwrap().into_body();
    let mut frames = Vec::new();
    while let Some(data) = output.data().await {
        let data = data.unwrap();
        output.flow_control().release_capacity(data.len()).unwrap();
        frames.extend(data);
    }
    assert!(output.trailers().await.unwrap().unwrap().contains_key("grpc-status"));

    let mut messages = Vec::new();
    let mut rest = &frames[..];
    while let Some((&[_, ref length @ ..], tail)) = rest.split_first_chunk::<5>() {
        let (message, tail) = tail.split_at(u32::from_be_bytes(*length) as usize);
        messages.push(message.to_vec());
        rest = tail;
    }
    assert!(rest.is_empty(), "an answer holds only whole messages");
    messages
}

/// Whether every call succeeds, or is refused only because its group is not bound to lite topics.
async fn converse(connection: SendRequest<Bytes>, input: &[u8]) -> bool {
    let mut handles = Handles::default();
    let mut is_accepted = true;
    for call in input.split(|byte| *byte == SEPARATOR).take(20) {
        let Some((&first, request)) = call.split_first() else { return false };
        let Some(method) = METHODS.get(usize::from(first & !(RAW | WITH_HANDLE))) else { return false };
        let mut request = request.to_vec();
        if first & WITH_HANDLE != 0 {
            request.extend(handles.fields_for(method));
        }
        let stream = if first & RAW == 0 { framed(&request) } else { request };

        let answered = timeout(ANSWER_TIMEOUT, exchange(&connection, method, stream)).await;
        let responses = answered.expect("every call is answered");
        for response in &responses {
            handles.note(method, response);
        }
        let Some(response) = responses.first() else {
            is_accepted = false;
            continue;
        };
        let status = proto::StatusResponse::decode(&response[..]).unwrap().status.expect("a status comes first");
        is_accepted &=
            status.code() == Code::Ok || (*method == "SyncLiteSubscription" && status.code() == Code::BadGroup);
    }
    is_accepted
}

pub fn grpc_calls(input: &[u8]) -> bool {
    let node = SimulatedNode::start("");
    let is_accepted = node.runtime.block_on(async {
        let socket = node.connect(node.addresses.grpc.unwrap()).await;
        let (connection, driver) = h2::client::handshake(socket).await.unwrap();
        let driver = tokio::spawn(driver);
        let is_accepted = converse(connection, input).await;
        driver.abort();
        is_accepted
    });
    node.finish();
    is_accepted
}

fn http2_frame(frame_type: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[frame_type, flags], &stream.to_be_bytes(), payload].concat()
}

/// All that a client writes on a connection with one send.
pub fn connections() -> Vec<Vec<u8>> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;

    let mut headers = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &format!("{SERVICE}/SendMessage")),
        ("grpc-timeout", "3000m"),
        ("x-mq-client-id", "c"),
        ("x-mq-language", "JAVA"),
        ("x-mq-client-version", "5.2.2"),
    ] {
        // This is HPACK's plainest form, which has no table and no Huffman code.
        headers.extend([&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
    }
    let request = framed(&send(b"body", |_| {}).encode_to_vec());
    let (first_part, second_part) = request.split_at(3);
    let connection = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        http2_frame(SETTINGS, 0, 0, &[]),
        http2_frame(HEADERS, END_HEADERS, 1, &headers),
        http2_frame(DATA, 0, 1, first_part),
        http2_frame(DATA, END_STREAM, 1, second_part),
    ];
    vec![connection.concat()]
}

pub fn grpc_connection(input: &[u8]) -> bool {
    let node = SimulatedNode::start("");
    let answer = node.runtime.block_on(async {
        let mut socket = node.connect(node.addresses.grpc.unwrap()).await;
        let mut answer = Vec::new();
        // The node may close the connection at any point, or wait for more.
        _ = socket.write_all(input).await;
        _ = timeout(Duration::from_secs(1), socket.read_to_end(&mut answer)).await;
        answer
    });
    node.finish();
    let ok = proto::Status { code: Code::Ok.into(), message: "OK".into() }.encode_to_vec();
    answer.windows(ok.len()).any(|window| window == ok)
}
