//! What is written is read back, what others write is understood, and no input panics.

use std::collections::BTreeMap;

use ogive_protocol::body::{Offsets, Queue, Route};
use ogive_protocol::frame::{self, Command, Format, Header};
use ogive_protocol::json;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn framed(format: u8, header: &[u8]) -> Vec<u8> {
    let lengths =
        [(header.len() as u32 + 4).to_be_bytes(), (u32::from(format) << 24 | header.len() as u32).to_be_bytes()];
    [lengths.as_flattened(), header].concat()
}

fn fields(header: &Header) -> BTreeMap<String, String> {
    header.fields.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_command_survives_both_formats(
        binary: bool, code in 0..300_000, opaque: i32, remark in "(?s).*", body: Vec<u8>,
        values in prop::collection::btree_map("(?s).*", "(?s).*", 0..6),
    ) {
        let mut command = values.iter().fold(Command::new(code), |command, (name, value)| command.field(name, value));
        command = command.remark(&remark).body(body.clone());
        command.header.format = if binary { Format::Binary } else { Format::Json };
        let mut bytes = Vec::new();
        command.encode_request(opaque, &mut bytes);
        prop_assert_eq!(frame::size(&bytes), Ok(Some(bytes.len())));
        let mut header = Header::default();
        prop_assert_eq!(header.decode(&bytes), Ok(&body[..]));
        prop_assert_eq!((header.code, header.opaque, &header.remark, fields(&header)), (code, opaque, &remark, values));
    }

    #[test]
    fn the_header_reader_agrees_with_serde_json(
        pretty: bool, code: i32, values in prop::collection::btree_map("(?s).*", "(?s).*", 0..6), other in "(?s).*",
    ) {
        let value = serde_json::json!({"code": code, "extFields": values, "remark": null, "x": [{"y": other}], "z": other});
        let text = if pretty { format!("{value:#}") } else { value.to_string() };
        let mut header = Header::default();
        header.decode(&framed(0, text.as_bytes())).unwrap();
        prop_assert_eq!((header.code, fields(&header)), (code, values));
    }

    #[test]
    fn a_cut_header_is_refused(cut in 0..60_usize, binary: bool) {
        let mut command = Command::new(10).field("topic", "é\u{1}".repeat(20));
        command.header.format = if binary { Format::Binary } else { Format::Json };
        let mut bytes = Vec::new();
        command.encode_request(1, &mut bytes);
        prop_assert!(Header::default().decode(&framed(binary.into(), &bytes[8..8 + cut])).is_err());
    }
}

#[test]
fn reads_escapes_and_loose_values_as_java_does() {
    let text = br#"{"code":310,"language":"GO","extFields":{"i":"a\u0001\ud83d\ude00\ud83d!","e":3,"k":null,"m":""}}"#;
    let mut header = Header::default();
    header.decode(&framed(0, text)).unwrap();
    assert_eq!(header.language.name(), "GO");
    assert_eq!(header.fields.get("i"), Some("a\u{1}😀\u{FFFD}!"));
    assert_eq!(header.fields.required::<i32>("e"), Ok(3));
    assert_eq!((header.fields.get("k"), header.fields.get("m")), (None, None));
    assert_eq!(header.fields.required::<i32>("i").unwrap_err().to_string(), r#"the field i cannot be "a\u{1}😀�!""#);
}

#[test]
fn refuses_frames_outside_the_limits() {
    assert_eq!(frame::size(&[0, 0, 0]), Ok(None));
    assert_eq!(frame::size(&[0, 0xFF, 0xFF, 0xFC]), Ok(Some(frame::MAX_FRAME_BYTES)));
    for length in [[0, 0, 0, 3], [0, 0xFF, 0xFF, 0xFD], [0xFF; 4]] {
        assert!(frame::size(&length).is_err());
    }
}

#[test]
fn speaks_fastjson() {
    let queue = Queue { broker_name: "b\"}:".into(), queue_id: 3, topic: "T".into() };
    let offsets = Offsets { offset_table: [(queue, 5)].into_iter().collect() };
    let text = json::to_vec(&offsets);
    assert_eq!(str::from_utf8(&text), Ok(r#"{"offsetTable":{{"brokerName":"b\"}:","queueId":3,"topic":"T"}:5}}"#));
    assert_eq!(json::from_slice(&text), Ok(offsets));

    let route: Route = json::from_slice(br#"{"brokerDatas":[{"brokerAddrs":{0:"h:1", 1 :"h:2"}}]}"#).unwrap();
    assert_eq!(route.broker_datas[0].broker_addrs, BTreeMap::from([(0, "h:1".into()), (1, "h:2".into())]));
    assert!(json::from_slice::<Route>(&[b'['; 100_000]).unwrap_err().to_string().contains("nests deeper"));
}
