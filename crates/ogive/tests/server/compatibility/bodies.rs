//! Requests and bodies as old clients and those of other languages write and read them.

use ogive_model::message::BatchEntry;
use ogive_protocol::body::{ConsumerConnections, ProducerConnections, Producers};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Format, Language};
use ogive_protocol::json;
use serde_json::json;

use crate::harness::{Raw, Server, bodies, frame, heartbeat, pull, send};

/// The next frame that `is_wanted`, which like all before it must name a language that every client knows.
fn next(raw: &mut Raw, is_wanted: impl Fn(&Command) -> bool) -> Command {
    loop {
        let command = raw.read().unwrap();
        assert_eq!(command.header.language.name(), "JAVA", "{:?}", command.header);
        if is_wanted(&command) {
            return command;
        }
    }
}

fn call(raw: &mut Raw, request: &Command) -> Command {
    raw.write(&frame(request));
    next(raw, |command| command.header.is_reply())
}

fn next_request(raw: &mut Raw, code: i32) -> Command {
    next(raw, |command| !command.header.is_reply() && command.header.code == code)
}

/// That of a push consumer of the tag `wanted` in `orders`, as the C++ client writes it.
fn cpp_heartbeat(client_id: &str, message_model: u8) -> Command {
    let subscription =
        json!({"topic": "orders", "subString": "wanted", "subVersion": "17", "tagsSet": ["wanted"], "codeSet": [0]});
    let consumer = json!({
        "groupName": "readers", "consumeType": 1, "messageModel": message_model, "consumeFromWhere": 4,
        "subscriptionDataSet": [subscription],
    });
    let body = json!({"clientID": client_id, "consumerDataSet": [consumer]});
    Command::new(request::HEARTBEAT).language(Language::CPP).body(format!("{body}\n"))
}

fn join(server: &Server, heartbeat: &Command) -> Raw {
    let mut raw = Raw::connect(server.broker_address());
    assert_eq!(call(&mut raw, heartbeat).header.code, reply::SUCCESS);
    raw
}

#[tokio::test]
async fn cpp_heartbeat_subscribes_by_its_text() {
    let server = Server::plain();
    let broker = server.broker().await;
    broker.ok(send("orders", 0, "TAGS\x01other", "other")).await;
    broker.ok(send("orders", 0, "TAGS\x01wanted", "wanted")).await;
    let mut member = join(&server, &cpp_heartbeat("c", 1));
    assert_eq!(bodies(&call(&mut member, &pull("orders", 0, 0, 0).field("subVersion", 17))), ["wanted"]);

    let listed = broker.ok(Command::new(request::CONSUMER_CONNECTIONS).field("consumerGroup", "readers")).await;
    let listed: serde_json::Value = serde_json::from_slice(&listed.body).unwrap();
    let kinds = ["consumeType", "messageModel", "consumeFromWhere"].map(|name| &listed[name]);
    assert_eq!(kinds, ["CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_FIRST_OFFSET"]);
}

#[tokio::test]
async fn batch_flag_may_be_a_digit() {
    let server = Server::plain();
    let broker = server.broker().await;
    let mut entries = Vec::new();
    for body in [b"a", b"b"] {
        BatchEntry { flag: 0, body, properties: "" }.encode(&mut entries);
    }
    broker.ok(send("orders", 0, "", entries).field("m", "1")).await;
    assert_eq!(broker.read_queue("orders", 0).await, ["a", "b"]);
}

#[tokio::test]
async fn reset_reaches_each_broadcasting_member_in_the_form_that_it_reads() {
    let list = r#"{"offsetTable":[{"brokerName":"broker-a","offset":1,"queueId":0,"topic":"orders"}]}"#;
    let map = r#"{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:1}}"#;
    let server = Server::plain();
    let broker = server.broker().await;
    broker.ok(send("orders", 0, "", "a")).await;
    let reset = Command::new(request::RESET_OFFSETS).field("group", "readers").field("topic", "orders");
    let reset = reset.field("timestamp", 0).field("queueId", 0).field("offset", 1);
    for (language, form) in [(Language::CPP, list), (Language::JAVA, map)] {
        let mut member = join(&server, &cpp_heartbeat(language.name(), 0).language(language));
        assert_eq!(broker.ok(reset.clone()).await.body, map);
        assert_eq!(next_request(&mut member, request::PUSH_OFFSETS).body, form);
        call(&mut member, &Command::new(request::LEAVE).field("consumerGroup", "readers"));
    }
}

#[tokio::test]
async fn replies_and_requests_name_a_language_that_every_client_knows() {
    let server = Server::with(&["--set", "transactionTimeOut=1000", "--set", "transactionCheckInterval=1000"]);
    let mut member = join(&server, &heartbeat("old", "orders", "*"));
    for format in [Format::Json, Format::Binary] {
        let mut request = send("orders", 0, "", "a");
        request.header.format = format;
        assert_eq!(call(&mut member, &request).header.format, format);
    }

    let _newcomer = join(&server, &heartbeat("new", "orders", "*"));
    next_request(&mut member, request::MEMBERS_CHANGED);

    let status = Command::new(request::CONSUMER_STATUS).field("consumerGroup", "readers").field("clientId", "old");
    let mut operator = Raw::connect(server.broker_address());
    operator.write(&frame(&status));
    next_request(&mut member, request::CONSUMER_STATUS);

    let producing = r#"{"clientID":"p","producerDataSet":[{"groupName":"producers"}]}"#;
    let mut producer = join(&server, &Command::new(request::HEARTBEAT).body(producing));
    call(&mut producer, &send("orders", 0, "TRAN_MSG\x01true\x02PGROUP\x01producers", "half"));
    next_request(&mut producer, request::CHECK_TRANSACTION);
}

/// Asks as the Java client of this release does.
fn ask_as_java<T: serde::de::DeserializeOwned>(server: &Server, version: i32, code: i32) -> T {
    let fields = json!({"consumerGroup": "readers", "producerGroup": "producers"});
    let header = json!({"code": code, "language": "JAVA", "version": version, "extFields": fields}).to_string();
    let length = header.len() as u32;
    let mut raw = Raw::connect(server.broker_address());
    raw.write(&[&(length + 4).to_be_bytes(), &length.to_be_bytes(), header.as_bytes()].concat());
    json::from_slice(&raw.read().unwrap().body).unwrap()
}

#[test]
fn lists_of_connections_hold_only_names_that_the_asker_knows() {
    let server = Server::plain();
    let body = json!({
        "clientID": "rust",
        "producerDataSet": [{"groupName": "producers"}],
        "consumerDataSet": [{"groupName": "readers", "consumeType": "CONSUME_POP"}],
    });
    let _member = join(&server, &Command::new(request::HEARTBEAT).json(&body));
    // 3.2.6, 4.9.8 and 5.5.0.
    for (version, language, mode) in
        [(79, "OTHER", "CONSUME_PASSIVELY"), (409, "RUST", "CONSUME_PASSIVELY"), (513, "RUST", "CONSUME_POP")]
    {
        let consumers: ConsumerConnections = ask_as_java(&server, version, request::CONSUMER_CONNECTIONS);
        assert_eq!(consumers.connection_set[0].language, language);
        assert_eq!(consumers.consume_type, mode);
        let producers: ProducerConnections = ask_as_java(&server, version, request::PRODUCER_CONNECTIONS);
        assert_eq!(producers.connection_set[0].language, language);
        let all: Producers = ask_as_java(&server, version, request::ALL_PRODUCERS);
        assert_eq!(all.data["producers"][0].language, language);
    }
}
