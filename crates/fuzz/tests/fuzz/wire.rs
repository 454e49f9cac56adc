//! The protocol's parsers. What one accepts must read the same after it has been written again.

use std::fmt::Debug;

use ogive_model::access::Password;
use ogive_model::message::compression::{Compression, inflate};
use ogive_model::message::{BatchEntry, Message, Stamp, add_reconsume_times, property, system_flag};
use ogive_model::{Offset, Position};
use ogive_protocol::frame::{self, Command, Format, Header};
use ogive_protocol::{body, json, signature};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::texts;

const PROPERTIES: &str = "TAGS\x01paid\x02KEYS\x01a 订单\x02UNIQ_KEY\x017F00\x02\x02empty\x01\x02last\x01\"\\";

pub fn sample<'a>(topic: &'a str, body: &'a [u8], properties: &'a str) -> Message<'a> {
    Message {
        topic,
        stamp: Stamp::default(),
        flag: 0,
        system_flag: 0,
        born_ms: 0,
        born_host: "[::1]:1".parse().unwrap(),
        store_host: ([127, 0, 0, 1], 10911).into(),
        reconsume_times: 0,
        half_position: Position::ZERO,
        body,
        properties,
    }
}

fn encoded(mut command: Command, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    command.header.format = format;
    command.encode_request(command.header.opaque, &mut bytes);
    bytes
}

fn request() -> Command {
    Command::new(310).remark("a\n𝄞").field("b", "orders").field("i", PROPERTIES).field("Signature", "AAAA")
}

pub fn frames() -> Vec<Vec<u8>> {
    [Format::Json, Format::Binary].map(|format| encoded(request().body("body"), format)).into()
}

pub fn frame(input: &[u8]) -> bool {
    let Some(bytes) = frame::size(input).ok().flatten().and_then(|size| input.get(..size)) else { return false };
    // A connection uses one header for all its frames.
    let mut header = request().header;
    let mut again = Header::default();
    let Ok(body) = header.decode(bytes) else { return false };
    assert!(!signature::is_signed(&Password("secret".into()), &header, body));
    for format in [Format::Json, Format::Binary] {
        let bytes = encoded(Command { header: header.clone(), body: body.to_vec().into() }, format);
        assert_eq!(again.decode(&bytes), Ok(body));
        let Header { code, opaque, remark, fields, .. } = &header;
        assert_eq!((again.code, again.opaque, &again.remark, &again.fields), (*code, *opaque, remark, fields));
    }
    true
}

fn header(input: &[u8], format: Format) -> bool {
    let length = input.len() as u32;
    frame(&[&(length + 4).to_be_bytes(), &((format as u32) << 24 | length).to_be_bytes(), input].concat())
}

pub fn json_headers() -> Vec<Vec<u8>> {
    let loose =
        r#" { "code" : "10", "other":[{"a":1e3}], "remark":null, "extFields":{"n":-1,"\ud834\udd1e":"\u00e9"}}"#;
    vec![encoded(request(), Format::Json).split_off(8), loose.into()]
}

pub fn json_header(input: &[u8]) -> bool {
    header(input, Format::Json)
}

pub fn binary_headers() -> Vec<Vec<u8>> {
    vec![encoded(request(), Format::Binary).split_off(8)]
}

pub fn binary_header(input: &[u8]) -> bool {
    header(input, Format::Binary)
}

pub fn batches() -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    for properties in ["", PROPERTIES] {
        BatchEntry { flag: 1, body: b"body", properties }.encode(&mut bytes);
    }
    vec![bytes]
}

pub fn batch(mut input: &[u8]) -> bool {
    while !input.is_empty() {
        let before = input.len();
        let Ok(entry) = BatchEntry::decode(&mut input) else { return false };
        let mut bytes = Vec::new();
        entry.encode(&mut bytes);
        assert_eq!((bytes.len(), BatchEntry::decode(&mut &bytes[..])), (before - input.len(), Ok(entry)));
    }
    true
}

pub fn property_lists() -> Vec<Vec<u8>> {
    texts(&[PROPERTIES])
}

pub fn properties(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    assert!(property::iter(&property::with(text, &[])).eq(property::iter(text)));
    let mut longer = text.to_owned();
    property::push(&mut longer, "new", "1");
    assert!(property::iter(&longer).eq(property::iter(text).chain([("new", "1")])));
    assert_eq!(property::get(&property::with(&longer, &[("new", "")]), "new"), None);
    true
}

pub fn messages() -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    sample("orders", b"body", PROPERTIES).encode(&mut bytes);
    vec![bytes]
}

pub fn message(input: &[u8]) -> bool {
    let Ok(message) = Message::decode(&mut { input }) else { return false };
    let mut bytes = input.to_vec();
    let stamp = Stamp { queue: 1, offset: Offset(2), position: Position(3), stored_ms: 4 };
    stamp.write(&mut bytes);
    add_reconsume_times(&mut bytes, 1);
    let reconsume_times = message.reconsume_times.saturating_add(1);
    assert_eq!(Message::decode(&mut &bytes[..]), Ok(Message { stamp, reconsume_times, ..message }));
    // Only Apache writes longer topics.
    if message.topic.len() <= 127 {
        bytes.clear();
        message.encode(&mut bytes);
        assert_eq!((bytes.len(), Message::decode(&mut &bytes[..])), (message.size(), Ok(message)));
    }
    true
}

const INFLATED_BYTES: usize = 16 << 10;

/// The first byte names the compression. The second of each kind is one byte from being a bomb.
pub fn packed_bodies() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for kind in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        for body in [PROPERTIES.repeat(3).into_bytes(), vec![0; INFLATED_BYTES]] {
            let (packed, flag) = kind.deflate(&body).unwrap();
            samples.push([vec![(flag >> 8) as u8], packed].concat());
        }
    }
    samples
}

pub fn compression(input: &[u8]) -> bool {
    let Some((kind, body)) = input.split_first() else { return false };
    let flag = system_flag::COMPRESSED | i32::from(*kind) << 8;
    let Ok(plain) = inflate(body, flag, INFLATED_BYTES) else { return false };
    assert!(plain.len() <= INFLATED_BYTES);
    true
}

pub fn bodies() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"offsetTable":{{"brokerName":"a\"","queueId":0,"topic":"t"}:{"brokerOffset":1},{"queueId":1}:{}}}"#,
        r#"{"brokerDatas":[{"brokerAddrs":{0:"a:1", 1 :"b:1"},"brokerName":"a"}],"queueDatas":[{"perm":6}]}"#,
        r#"{"clientID":"c","consumerDataSet":[{"messageModel":"CLUSTERING","subscriptionDataSet":null}]}"#,
        r#"{"subscriptionGroupTable":{"g":{"groupRetryPolicy":{"type":"EXPONENTIAL"},"attributes":{"+a":"\u00e9"}}}}"#,
    ])
}

pub fn json(input: &[u8]) -> bool {
    fn body<T: Serialize + DeserializeOwned + PartialEq + Debug>(input: &[u8]) {
        if let Ok(body) = json::from_slice::<T>(input) {
            assert_eq!(json::from_slice(&json::to_vec(&body)), Ok(body));
        }
    }
    body::<body::TopicStatus>(input);
    body::<body::Route>(input);
    body::<body::Heartbeat>(input);
    body::<body::GroupTable>(input);
    let value = json::from_slice::<serde_json::Value>(input);
    if let Ok(plain) = serde_json::from_slice(input) {
        assert_eq!(value, Ok(plain), "plain JSON means the same in the dialect");
    }
    value.is_ok()
}
