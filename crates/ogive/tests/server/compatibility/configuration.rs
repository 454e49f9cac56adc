//! Files and command lines that were made for Apache RocketMQ.

use std::collections::BTreeMap;
use std::fs;

use ogive_model::message::property;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Home, Server, assert_contains, eventually, messages, refusal, send};

/// What counts after `ogive broker -c broker.conf ARGUMENTS`, and the log.
fn printed(home: &Home, file: &str, arguments: &[&str]) -> (BTreeMap<String, String>, String) {
    fs::write(home.path("broker.conf"), file).unwrap();
    let output = home.bare().args(["broker", "-p", "-c", "broker.conf"]).args(arguments).output().unwrap();
    let [config, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{file}: {log}");
    let pairs = config.lines().map(|line| line.split_once('=').unwrap());
    (pairs.map(|(key, value)| (key.into(), value.into())).collect(), log)
}

#[test]
fn line_that_apache_misreads_means_what_is_plain_and_gets_a_notice() {
    let home = Home::new();
    for (line, key, value) in [
        ("BrokerName=east", "brokerName", "east"),
        ("transactionTimeout=10000", "transactionTimeOut", "10000"),
        ("\u{FEFF}traceOn=false", "traceOn", "false"),
        ("enablePropertyFilter=true ", "enablePropertyFilter", "true"),
        ("listenPort=10921\t", "listenPort", "10921"),
        ("listenPort=10921#port", "listenPort", "10921"),
        ("brokerName = east  # 名字", "brokerName", "east"),
        ("brokerIP1=10.0.0.1#外网", "brokerIP1", "10.0.0.1"),
        ("namesrvAddr=a:1;b:2 // both", "namesrvAddr", "a:1;b:2"),
        ("storePathRootDir=/mq/store # data", "storePathRootDir", "/mq/store"),
        ("authenticationWhitelist=10,11 # sends", "authenticationWhitelist", "10,11"),
        ("brokerIP1= # none", "brokerIP1", ""),
        ("brokerIP1=0.0.0.0", "brokerIP1", "127.0.0.1"),
        ("namesrvAddr=\"a:1\" # one", "namesrvAddr", "a:1"),
        ("traceOn='false'", "traceOn", "false"),
        ("brokerId=1", "brokerId", "0"),
        ("brokerRole=sync_master", "brokerRole", "SYNC_MASTER"),
        ("flushDiskType=async", "flushDiskType", "ASYNC_FLUSH"),
        ("maxMessageSize=1024 * 1024 * 8", "maxMessageSize", "8388608"),
        ("maxMessageSize=8MB", "maxMessageSize", "8388608"),
        ("maxMessageSize=16777216", "maxMessageSize", "16711680"),
        ("maxMessageSize=1073741824 # 1G", "maxMessageSize", "16711680"),
        ("diskSpaceWarningLevelRatio=0.90", "diskSpaceWarningLevelRatio", "90"),
        ("diskSpaceCleanForciblyRatio=88%", "diskSpaceCleanForciblyRatio", "88"),
        ("metricsExporterType=OTLP_GRPC", "metricsExporterType", "DISABLE"),
        ("fetchNamesrvAddrByAddressServer=true", "fetchNamesrvAddrByAddressServer", "false"),
        ("migrateAuthFromV1Enabled=true", "migrateAuthFromV1Enabled", "false"),
    ] {
        let (config, log) = printed(&home, line, &[]);
        assert_eq!(config[key], value, "{line}");
        assert_eq!(log.matches("broker.conf:1: ").count(), 1, "{line}: {log}");
    }
}

#[test]
fn lines_that_apache_reads_alike_get_no_notice() {
    let file =
        "transactionTimeOut = 20\ntraceOn=false \nbrokerName=east \nflushDiskType=ASYNC_FLUSH \nfileReservedTime=04";
    let (config, log) = printed(&Home::new(), file, &["--flush", "sync"]);
    assert_eq!([&config["transactionTimeOut"], &config["fileReservedTime"]], ["20", "4"]);
    assert_eq!(log, "");
    let (_, log) = printed(&Home::new(), "httpPort=80\ntls.server.mode=enforcing", &[]);
    assert_contains(&log, "though Apache RocketMQ would ignore them: tls.server.mode, httpPort");
}

#[test]
fn line_that_apache_ignores_never_gives_a_message_up_sooner() {
    let home = Home::new();
    for (lines, key, value) in [
        ("transactionTimeout=20", "transactionTimeOut", "6000"),
        ("transactionTimeOut=9000\ntransactionTimeout=7000", "transactionTimeOut", "9000"),
        ("transactioncheckmax=1", "transactionCheckMax", "15"),
        ("TransactionCheckInterval=10", "transactionCheckInterval", "30000"),
        ("fileReservedTime=4 # days", "fileReservedTime", "72"),
        ("diskSpaceCleanForciblyRatio=0.5", "diskSpaceCleanForciblyRatio", ""),
    ] {
        let pairs = lines.replace('\n', ",");
        for (config, log) in [printed(&home, lines, &[]), printed(&home, "", &["--set", &pairs])] {
            assert_eq!(config[key], value, "{lines}");
            assert_contains(&log, "is ignored, since it could lose messages");
        }
    }
    assert_eq!(printed(&home, "", &["transactionTimeOut=20"]).0["transactionTimeOut"], "6000");
}

#[tokio::test]
async fn change_of_a_running_broker_is_read_in_the_same_way() {
    let home = Home::new();
    fs::write(home.path("broker.conf"), "").unwrap();
    let mut command = home.broker();
    let server = Server::start(command.args(["-c", "broker.conf"]).env("OGIVE_SET", "transactionTimeout=20"));
    let client = server.broker().await;
    let change = |lines: &'static str| Command::new(request::CHANGE_BROKER_CONFIG).body(lines);
    let refused = client.call(change("transactionTimeout=20")).await;
    assert_ne!(refused.header.code, reply::SUCCESS);
    assert_contains(&refused.header.remark, "write exactly transactionTimeOut=20 (a whole number of milliseconds");
    assert_eq!(client.config().await["transactionTimeOut"], "6000");

    client.ok(change("TRACEON=false\nfileReservedTime=1")).await;
    assert_contains(&server.log(), "TRACEON counts as traceOn=false");
    assert_eq!(fs::read_to_string(home.path("broker.conf")).unwrap().trim(), "fileReservedTime=1\ntraceOn=false");
}

#[test]
fn bare_argument_counts_unless_the_file_sets_its_key() {
    let home = Home::new();
    let arguments = ["autoCreateTopicEnable=false", "-n", "a:1", "traceOn=false", "&"];
    let (config, log) = printed(&home, "traceOn=true", &arguments);
    assert_eq!([&config["autoCreateTopicEnable"], &config["traceOn"]], ["false", "true"]);
    assert_contains(&log, "autoCreateTopicEnable counts as autoCreateTopicEnable=false");
    assert_contains(&log, "the bare argument for traceOn is ignored");
    assert_contains(&refusal(home.broker().arg("broker.conf")), "A file is named with -c");
    Server::start(home.name_server().args(["-n", "10.0.0.1:9876", "orderMessageEnable=true"]));
}

#[test]
fn proxy_file_sets_the_keys_that_matter_and_the_rest_is_reported() {
    let home = Home::new();
    assert_eq!(printed(&home, "", &["--enable-proxy"]).0["grpcServerPort"], "8081");
    let proxy = r#"{"grpcServerPort": "9081", "namesrvAddr": "proxy:1", "remotingListenPort": 9080,
        "authenticationEnabled": true, "authorizationEnabled": false, "tlsCertPath": "unused.crt"}"#;
    fs::write(home.path("proxy.json"), proxy).unwrap();
    let file = "namesrvAddr=file:1\nauthorizationEnabled=true";
    let (config, log) = printed(&home, file, &["--enable-proxy", "-pc", "proxy.json", "-pm", "local"]);
    assert_eq!(
        ["grpcServerPort", "namesrvAddr", "authenticationEnabled", "authorizationEnabled"].map(|key| &config[key]),
        ["9081", "proxy:1", "true", "true"]
    );
    assert_contains(&log, "proxy.json: remotingListenPort is ignored");
    assert_contains(&log, "proxy.json: tlsCertPath is ignored");

    for (proxy, cause) in [
        (r#"{"tlsTestModeEnable": false, "tlsCertPath": "absent.crt"}"#, "absent.crt cannot be read"),
        (r#"{"authenticationProvider": "com.example.Ldap"}"#, "runs no Java classes"),
        (r#"{"grpcServerPort": 70000}"#, "proxy.json: grpcServerPort is \"70000\""),
        ("[]", "proxy.json is not a JSON object"),
    ] {
        fs::write(home.path("proxy.json"), proxy).unwrap();
        assert_contains(&refusal(home.broker().arg("-pc=proxy.json")), cause);
    }
    assert_contains(&refusal(home.broker().args(["-pm", "cluster"])), "-pm takes only local");
}

#[tokio::test]
async fn proxy_finds_its_files_in_apaches_folder() {
    let home = Home::new();
    fs::create_dir(home.path("conf")).unwrap();
    fs::write(home.path("conf/broker.conf"), "brokerName=east").unwrap();
    fs::write(home.path("conf/rmq-proxy.json"), r#"{"grpcServerPort": 0}"#).unwrap();
    let server = Server::start(home.broker().arg("--enable-proxy").env("ROCKETMQ_HOME", home.path("")));
    assert_ne!(server.printed_address("gRPC").port(), 8081);
    assert_eq!(server.broker().await.config().await["brokerName"], "east");
}

#[tokio::test]
async fn largest_message_is_replicated_pulled_and_popped_with_the_least_memory() {
    let home = Home::new();
    let keys = "maxMessageSize=16777216,memoryLimit=32MiB,slaveTimeout=25000";
    let master = Server::start(home.broker().args(["--set", keys, "--set", "brokerRole=SYNC_MASTER"]));
    let follow = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={}", master.printed_address("for slaves"));
    let slave = Server::start(home.broker().args(["--data", "slave", "--set", keys, "--set", &follow]));
    eventually("the slave follows", async || master.log().contains("slave 1 has connected")).await;

    let client = master.broker().await;
    let largest: usize = client.config().await["maxMessageSize"].parse().unwrap();
    let body = "x".repeat(largest);
    let properties = format!("pad\x01{}", "y".repeat(property::MAX_BYTES - 700));
    client.expect(reply::MESSAGE_ILLEGAL, send("large", 0, "", vec![0; largest + 1])).await;
    client.ok(send("large", 0, "", "small")).await;
    client.ok(send("large", 0, &properties, body.clone())).await;
    for server in [&master, &slave] {
        assert!(server.broker().await.read_queue("large", 0).await == ["small", &body]);
    }
    let pop = Command::new(request::POP).field("consumerGroup", "poppers").field("topic", "large").field("queueId", -1);
    let pop = pop.field("maxMsgNums", 32).field("invisibleTime", 60_000).field("pollTime", 0).field("initMode", 0);
    let mut sizes = Vec::new();
    while sizes.len() < 2 {
        sizes.extend(messages(&client.ok(pop.clone()).await).iter().map(|message| message.body.len()));
    }
    assert_eq!(sizes, [5, largest]);
}
