//! How the bytes of the files that operators write become settings.

use std::sync::Arc;

use encoding_rs::GBK;
use ogive_server::{Accounts, Assignment, Config, ProxyFile, Role, SimulatedHost};

fn config(assignments: Vec<Assignment>) -> Result<Config, String> {
    Config::new(Role::Broker, Arc::new(SimulatedHost::default()), None, assignments).map_err(|error| error.to_string())
}

fn load(file: &[u8]) -> Result<Config, String> {
    config(Assignment::parse_file(file, "broker.conf").map_err(|error| error.to_string())?)
}

fn gbk(text: &str) -> Vec<u8> {
    GBK.encode(text).0.into()
}

#[test]
fn a_value_may_be_in_utf_8_or_in_what_a_byte_order_mark_names() {
    let plain = "storePathRootDir=消息";
    let marked = format!("\u{FEFF}{plain}");
    let files = [
        plain.into(),
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        b"storePathRootDir=\\u6d88\\u606f".into(),
    ];
    for file in files {
        assert_eq!(load(&file).unwrap().folder().to_str(), Some("消息"), "{}", file.escape_ascii());
    }
}

#[test]
fn comments_and_ignored_keys_may_be_in_gbk() {
    // The second byte of 誠 is a backslash.
    let file =
        gbk("# 配置誠\nbrokerName=east # 名字\nowner=张三\nbrokerIP1=10.0.0.1#外网\nstorePathRootDir=/mq # 数据\n");
    let config = load(&file).unwrap();
    assert_eq!(config.shard_name(), "east");
    assert_eq!(config.folder().to_str(), Some("/mq"));
    assert!(config.shown().contains("brokerIP1=10.0.0.1\n"));
}

#[test]
fn a_value_means_the_same_in_gbk_and_in_utf_8_whatever_the_comments_are_in() {
    for folder in ["/库", "/消息", "/data/订单队列", "/數據/訊息", "/mq/生产环境/store", "/誠"] {
        let line = format!("storePathRootDir={folder}\n");
        let comments = "# 配置誠\n; 说明\nbrokerName=east # 名字\n";
        for value in [gbk(&line), line.clone().into_bytes()] {
            for comments in [Vec::new(), gbk(comments), comments.into()] {
                let config = load(&[comments, value.clone()].concat()).unwrap();
                assert_eq!(config.folder().to_str(), Some(folder), "{value:?}");
            }
        }
    }
}

#[test]
fn a_value_that_cannot_be_decoded_is_refused_with_its_line_and_is_not_shown() {
    for key in ["storePathRootDir", "brokerName", "clusterSecret"] {
        let marked_as_utf_8 = ["\u{FEFF}".as_bytes(), &gbk(&format!("traceOn=true\n{key}=消息"))].concat();
        let error = load(&marked_as_utf_8).err().unwrap();
        assert_eq!(error, format!("broker.conf:2: {key} has characters that are not in UTF-8: save the file in UTF-8"));
    }
}

#[test]
fn half_a_character_does_not_swallow_the_next_line() {
    let error = load(&gbk("brokerName=east # 誠\nauthorizationEnabled=true")).err().unwrap();
    assert!(error.starts_with("broker.conf:1: the line has characters that are not in UTF-8"), "{error}");
}

#[test]
fn a_password_of_an_account_that_cannot_be_decoded_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("plain_acl.yml");
    std::fs::write(&file, gbk("accounts:\n- {accessKey: shop, secretKey: 密码123456}")).unwrap();
    let error = format!("{:#}", Accounts::read(&file, "cluster").err().unwrap());
    assert!(
        error.ends_with("\"shop\": secretKey has characters that are not in UTF-8: save the file in UTF-8"),
        "{error}"
    );
}

#[test]
fn a_carriage_return_in_a_value_is_shown_within_its_line() {
    let config = load(b"storePathRootDir=a\\rtraceOn=false").unwrap();
    let shown = Assignment::parse_file(config.shown().as_bytes(), "shown").unwrap();
    assert_eq!(shown.len(), config.shown().lines().count());
}

#[test]
fn the_proxys_file_turns_the_check_of_message_types_off() {
    let checks_types = |proxy_file: &str| {
        let proxy = ProxyFile::parse(proxy_file, "rmq-proxy.json").unwrap();
        let assignments = proxy.join(Vec::new(), "conf".as_ref(), &SimulatedHost::default()).unwrap();
        config(assignments).unwrap().settings().check_message_types
    };
    assert!(checks_types("{}"));
    assert!(!checks_types(r#"{"enableTopicMessageTypeCheck": false}"#));
    assert!(!checks_types(r#"{"enable_topic_message_type_check": "0"}"#));
}
