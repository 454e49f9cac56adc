//! Bodies and headers are read as Apache reads them. Each text here is one that fastjson2 2.0.59 (Apache 5.5.0) or
//! fastjson 1.2.83 (earlier releases) takes, or that both refuse.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fmt::Debug;

use ogive_protocol::body::{
    Acks, GroupConfig, Heartbeat, MessageModel, ModeRequest, Offsets, Queue, RetryKind, TopicConfig,
};
use ogive_protocol::frame::{Header, Language};
use ogive_protocol::json;
use serde::de::DeserializeOwned;

fn read<T: DeserializeOwned>(text: &str) -> T {
    json::from_slice(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn all_mean<T: DeserializeOwned + PartialEq + Debug>(meaning: T, texts: &[&str]) {
    for text in texts {
        assert_eq!(read::<T>(text), meaning, "{text}");
    }
}

fn refusal<T: DeserializeOwned + Debug>(text: &str) -> String {
    json::from_slice::<T>(text.as_bytes()).expect_err(text).to_string()
}

fn header(text: &str) -> Header {
    let length = text.len() as u32;
    let frame = [&(length + 4).to_be_bytes(), &length.to_be_bytes(), text.as_bytes()].concat();
    let mut header = Header::default();
    header.decode(&frame).unwrap();
    header
}

#[test]
fn scalars_are_converted() {
    all_mean(1, &["1", r#""1""#, "+1", r#""+1""#, "01", "1L", "1.", "1.9", r#""1.9""#, "true", r#""true""#]);
    all_mean(1000, &["1e3", r#""1e3""#, r#""1,000""#]);
    all_mean(0, &[r#""""#, r#""null""#, ".5"]);
    all_mean(-1, &["-1.9"]);
    all_mean(i64::MAX, &["9223372036854775807", r#""9223372036854775807""#, "9223372036854775807L"]);
    all_mean(1.5, &[r#""1.5""#, "1.5D", "1.5F"]);
    all_mean(true, &["1", r#""1""#, r#""True""#, r#""Y""#]);
    all_mean(false, &["0", "2", r#""0""#, r#""FALSE""#, r#""N""#, r#""""#]);
    for text in ["1.50", "true", r#"{"a":1}"#, r#"[1,"a"]"#] {
        assert_eq!(read::<String>(text), text);
    }
}

#[test]
fn strings_have_javas_quotes_and_escapes() {
    assert_eq!(read::<String>(r#"'a"b\'c'"#), r#"a"b'c"#);
    assert_eq!(read::<String>("\"a\tb\u{1}é\""), "a\tb\u{1}é");
    assert_eq!(read::<String>(r#""\x41\1\v\#\ud83d\ude00\ud83d😀""#), "A\u{1}\u{b}#😀\u{FFFD}😀");
}

#[test]
fn the_grammar_is_loose() {
    let texts = [
        r#"{"queueId":1,"topic":"T",}"#,
        r#"{,"queueId":1,,"topic":"T"}"#,
        r#"{"queueId":1 "topic":"T"}"#,
        "{queueId:1,'topic':'T'}\n\0",
        "\u{FEFF}/*é*/{\"queueId\":/**/1,// a\n\"topic\":\"T\"}// b",
        r#"{"other":[{"a":"}]\"",/* }" */'b':']'}],"queueId":1,"topic":"T"}"#,
        r#"{"@type":"x","other":{{"a":1}:2},"\u0071ueueId":1,"topic":"T","brokerName":null}"#,
        r#"{"queueId":7,"queueId":1,"topic":"T"}"#,
        r#"{"QUEUE_ID":1,"Topic":"T"}"#,
        r#"{"queue-id":7,"queueId":1,"QueueId":8,"topic":"T"}"#,
    ];
    all_mean(Queue { queue_id: 1, topic: "T".into(), ..Queue::default() }, &texts);
    assert!(read::<Heartbeat>(r#"{"isWithoutSub":true}"#).without_sub);
}

#[test]
fn nulls_are_left_out_and_one_item_is_a_list() {
    all_mean(vec!["a".to_owned()], &[r#""a""#, r#"["a",]"#, r#"[null,"a"]"#]);
    all_mean(Vec::<String>::new(), &[r#""""#]);
    all_mean(BTreeMap::from([(0, "1".to_owned())]), &["{0:1}", "{0L:1,2:null}", r#"{"0":"2","0":"1"}"#]);
    all_mean(TopicConfig::default(), &[r#"{"perm":null,"attributes":null}"#, r#"{"attributes":""}"#]);
    let heartbeat: Heartbeat = read(r#"{"producerDataSet":{"groupName":"p"},"consumerDataSet":[null]}"#);
    assert_eq!((heartbeat.producer_data_set[0].group_name.as_str(), heartbeat.consumer_data_set.len()), ("p", 0));
}

#[test]
fn enums_come_by_ordinal_and_in_any_case() {
    all_mean(MessageModel::Broadcasting, &["0", r#""BroadCasting""#]);
    all_mean(MessageModel::Clustering, &["1", "2", r#""Clustering""#, r#""LITE_SELECTIVE""#]);
    all_mean(RetryKind::Exponential, &["0", r#""exponential""#]);
    assert_eq!(
        read::<GroupConfig>(r#"{"groupRetryPolicy":{"type":1}}"#).group_retry_policy.kind,
        RetryKind::Customized
    );
    assert_eq!(read::<ModeRequest>(r#"{"mode":1}"#).mode, "POP");
    assert_eq!(read::<TopicConfig>(r#"{"topicFilterType":1}"#).topic_filter_type, "MULTI_TAG");
    let heartbeat: Heartbeat = read(r#"{"consumerDataSet":[{"consumeType":1,"consumeFromWhere":4}]}"#);
    assert_eq!(heartbeat.consumer_data_set[0].consume_type, "CONSUME_PASSIVELY");
    assert_eq!(heartbeat.consumer_data_set[0].consume_from_where, "CONSUME_FROM_FIRST_OFFSET");
}

#[test]
fn a_queue_is_a_key_whether_quoted_or_not() {
    let queue = Queue { queue_id: 1, ..Queue::default() };
    let texts = ["{\"offsetTable\":{{\n\t\"queueId\" : 1\n}:5}}", r#"{"offsetTable":{"{\"queueId\":\"1\"}":"5"}}"#];
    all_mean(Offsets { offset_table: [(queue, 5)].into_iter().collect() }, &texts);
}

#[test]
fn an_acknowledgement_has_long_names_too() {
    let long =
        r#"{"acks":[{"consumerGroup":"g","topic":"T","queueId":1,"startOffset":2,"popTime":3,"bitSet":"AQ=="}]}"#;
    assert_eq!(read::<Acks>(long), read(r#"{"acks":[{"c":"g","t":"T","q":1,"so":2,"pt":3,"b":"AQ=="}]}"#));
}

#[test]
fn a_refusal_names_the_field_or_the_byte() {
    let wrong = r#"{"consumerDataSet":[{"subscriptionDataSet":[{"subVersion":"x"}]}]}"#;
    assert!(
        refusal::<Heartbeat>(wrong).ends_with("consumerDataSet: subscriptionDataSet: subVersion: expected a number")
    );
    assert!(refusal::<Queue>(r#"{"queueId":4294967297}"#).contains("queueId: invalid value"));
    assert!(refusal::<Queue>(r#"{"topic":abc}"#).ends_with("expected a value at byte 9"));
    assert!(refusal::<Queue>("{}x").ends_with("expected the end at byte 2"));
    assert!(refusal::<TopicConfig>(r#"{"order":"no"}"#).ends_with("order: expected true or false"));
    for text in ["", "[1]", "{", "{}{}", "{}/*", r#"{"topic""#, r#"{"topic":"\q"}"#, r#"{"topic":"\é"#, "{\"a\":é}"] {
        assert!(refusal::<Queue>(text).starts_with("the JSON body is wrong"));
    }
}

#[test]
fn a_header_is_read_as_a_body_is() {
    let usual = header(r#"{"code":10,"language":"CPP","flag":1,"remark":"5","extFields":{"a":"1.50","b":"[1]"}}"#);
    for text in [
        r#"{"code":"10","language":1,"flag":true,"remark":5,"extFields":{"a":1.50,"b":[1]}}"#,
        "{'code':10,'language':'cpp','flag':1,'remark':'5','extFields':{'a':'1.50','b':'[1]',},}\0",
        r#"{"Code":10,"Language":"CPP","Flag":1,"Remark":"5","ExtFields":{"a":"1.50","b":"[1]"}}"#,
    ] {
        assert_eq!(header(text), usual, "{text}");
    }
    assert_eq!(header(r#"{"code":10,"language":1}"#).language, Language::CPP);
    assert_eq!(header(r#"{"flag":1,"extFields":""}"#).code, 0);
}

#[test]
fn a_flag_is_a_word_in_any_case_or_a_digit() {
    let fields = header(r#"{"code":10,"extFields":{"a":"True","b":"0","c":"1","d":"maybe"}}"#).fields;
    assert_eq!(["a", "b", "c"].map(|name| fields.required(name)), [Ok(true), Ok(false), Ok(true)]);
    assert!(fields.required::<bool>("d").is_err());
    assert!(fields.required::<i32>("a").is_err());
}
