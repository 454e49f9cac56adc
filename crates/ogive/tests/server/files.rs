//! Configuration files as people write and save them.

use std::fs;
use std::process::Command;

use crate::harness::{Home, Server, assert_contains, refusal};

const FILE: &str = "\
flushDiskType=ASYNC_FLUSH
# 生产环境
brokerName=east
messageDelayLevel=1s \\
    2m
storePathRootDir=消息
";

fn broker(home: &Home, file: impl AsRef<[u8]>) -> Command {
    fs::write(home.path("broker.conf"), file).unwrap();
    let mut command = home.broker();
    command.args(["-c", "broker.conf"]);
    command
}

#[tokio::test]
async fn every_way_of_saving_a_file_means_the_same() {
    let gbk = |text: &str| encoding_rs::GBK.encode(text).0.into_owned();
    let marked = format!("\u{FEFF}{FILE}");
    let forms: [(&str, Vec<u8>); _] = [
        ("plain", FILE.into()),
        ("byte-order mark", marked.clone().into()),
        ("CRLF", FILE.replace('\n', "\r\n").into()),
        ("CR", FILE.replace('\n', "\r").into()),
        ("no last line end", FILE.trim_end().into()),
        ("spaces", FILE.replace('=', " \t= ").replace("H\n", "H \t\n\n  ").replace("t\n", "t\u{A0}\n").into()),
        ("colons", FILE.replace('=', ": ").into()),
        ("letter case", FILE.replace("flushDiskType=ASYNC_FLUSH", "FlushDiskType=async_flush").into()),
        ("repeated key", format!("brokerName=west\n{FILE}").into()),
        ("joined files", format!("traceOn=true\n{marked}").into()),
        ("GBK", gbk(FILE)),
        // The second byte of 誠 is a backslash.
        ("GBK comment in UTF-8", [&gbk("# 配置誠\n"), FILE.as_bytes()].concat()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("Windows path in a comment", format!("# from C:\\users\\mq\\\n{FILE}").into()),
        ("other comments", format!("{FILE};aclEnable=true\n//brokerName=west\n＃traceOn=no\n! note\n").into()),
    ];
    for (form, bytes) in forms {
        let home = Home::new();
        let server = Server::start(&mut broker(&home, bytes));
        let config = server.broker().await.config().await;
        assert_eq!(
            ["flushDiskType", "brokerName", "messageDelayLevel", "storePathRootDir"].map(|key| &config[key]),
            ["ASYNC_FLUSH", "east", "1s 2m", "消息"],
            "{form}"
        );
        let is_lost_on_apache =
            ["byte-order mark", "letter case", "joined files", "UTF-16LE", "UTF-16BE"].contains(&form);
        assert_eq!(server.log().contains("broker.conf"), is_lost_on_apache, "{form}: {}", server.log());
    }
}

#[test]
fn key_without_effect_gets_one_notice() {
    let home = Home::new();
    let file = "flushDiskTyp=SYNC_FLUSH\nsendMessageThreadPoolNums=4\nflushDiskTyp=again\nbrokerIP1=\n\
                preferredLeaderId=n0\nenableLmq=true\n";
    let log = Server::start(&mut broker(&home, file)).log();
    assert_contains(&log, "broker.conf:1: flushDiskTyp is ignored: the nearest known key is flushDiskType");
    assert_contains(&log, "broker.conf:2: sendMessageThreadPoolNums is ignored: it tunes Apache RocketMQ");
    assert_contains(&log, "broker.conf:4: brokerIP1 has no value");
    assert_contains(&log, "broker.conf:5: preferredLeaderId is ignored: Ogive has no such key");
    assert_contains(&log, "broker.conf:6: enableLmq is ignored: Ogive has no light queues");
    assert_eq!(log.matches("broker.conf").count(), 5, "{log}");
}

#[test]
fn bad_values_are_all_named_with_file_line_and_key() {
    let lines = [
        ("maxMessageSize=large", "maxMessageSize is \"large\", but must be a whole number"),
        ("autoCreateTopicEnable=yes", "autoCreateTopicEnable is \"yes\", but must be true or false"),
        ("messageDelayLevel=1s,5s", "messageDelayLevel is \"1s,5s\""),
        ("namesrvAddr=localhost", "namesrvAddr is \"localhost\", but must be HOST:PORT"),
        ("storePathRootDir=${user.home}/store", "storePathRootDir is \"${user.home}/store\""),
        ("storePathCommitLog=D:/store", "storePathCommitLog is \"D:/store\""),
        ("traceOn=maybe # for now", "traceOn is \"maybe # for now\""),
        ("regionId=north#1", "regionId is \"north#1\""),
        ("brokerName=\"east", "but must be a name"),
        ("flushDiskType＝SYNC_FLUSH", "is not KEY=VALUE; the nearest key is flushDiskType"),
    ];
    let home = Home::new();
    let file = lines.iter().fold(String::from("# 配置\r\n\r\n"), |file, (line, _)| file + line + "\r\n");
    let log = refusal(&mut broker(&home, file));
    for (number, (_, complaint)) in (3..).zip(lines) {
        let place = format!("broker.conf:{number}: ");
        assert_contains(log.lines().find(|line| line.contains(&place)).unwrap_or(&place), complaint);
    }
    assert!(!home.path("store").exists());
}

#[test]
fn unsupported_safety_key_stops_the_start() {
    let home = Home::new();
    for (key, promise, harmless) in [
        ("enableControllerMode", "TRUE", "FALSE"),
        ("enableSlaveActingMaster", "yes", "false"),
        ("messageStorePlugIn", "com.example.Store", ""),
    ] {
        let log = refusal(&mut broker(&home, format!("brokerName=east\n{key} = {promise}")));
        assert_contains(&log, &format!("broker.conf:2: {key}={promise} is not supported"));
        Server::start(&mut broker(&home, format!("{key}={harmless}")));
    }
}

#[test]
fn file_that_is_not_text_is_refused() {
    let home = Home::new();
    let unmarked: Vec<u8> = FILE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_contains(&refusal(&mut broker(&home, unmarked)), "broker.conf is not a text file");
    assert_contains(&refusal(&mut broker(&home, "#".repeat(2 << 20))), "broker.conf is over 1 MiB");
}

#[test]
fn name_server_reads_a_file_too() {
    let home = Home::new();
    fs::write(home.path("namesrv.conf"), "\norderMessageEnable=1").unwrap();
    assert_contains(&refusal(home.name_server().args(["-c", "namesrv.conf"])), "namesrv.conf:2: orderMessageEnable");
}
