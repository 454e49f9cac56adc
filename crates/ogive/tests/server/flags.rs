//! Flags, their variables, and each role's defaults.

use std::fs;

use crate::harness::{Home, Server, assert_contains, refusal};

#[tokio::test]
async fn each_role_has_its_own_defaults() {
    let home = Home::new();
    let plain = Server::start(&mut home.plain());
    let broker = Server::start(&mut home.broker());
    assert!(plain.broker_address().ip().is_loopback() && plain.name_server_address().ip().is_loopback());
    assert!(home.path("ogive-data/commitlog").is_dir() && home.path("store/commitlog").is_dir());

    let configs = [plain.broker().await.config().await, broker.broker().await.config().await];
    for (key, defaults) in [
        ("flushDiskType", ["SYNC_FLUSH", "SYNC_FLUSH"]),
        ("enablePropertyFilter", ["true", "false"]),
        ("recallMessageEnable", ["true", "false"]),
        ("traceTopicEnable", ["true", "false"]),
        ("timerMaxDelaySec", ["31622400", "259200"]),
        ("autoCreateTopicEnable", ["true", "true"]),
        ("cleanFileForciblyEnable", ["false", "false"]),
    ] {
        assert_eq!(configs.each_ref().map(|config| &config[key]), defaults, "{key}");
    }
}

#[tokio::test]
async fn flags_and_variables_set_the_same_keys() {
    let home = Home::new();
    fs::write(home.path("broker.conf"), "regionId=north").unwrap();
    let settings = [
        ("--data", "OGIVE_DATA", "my data"),
        ("--listen", "OGIVE_LISTEN", "localhost"),
        ("--advertise", "OGIVE_ADVERTISE", "127.0.0.9:2000"),
        ("--flush", "OGIVE_FLUSH", "async"),
        ("-c", "OGIVE_CONFIG", "broker.conf"),
        ("--set", "OGIVE_SET", "listenPort=0,namesrvListenPort=0,mappedFileSizeCommitLog=65536,brokerName=east"),
    ];
    let mut by_flag = home.bare();
    let mut by_variable = home.bare();
    for (flag, variable, value) in settings {
        by_flag.args([flag, value]);
        by_variable.env(variable, value);
    }
    for mut command in [by_flag, by_variable] {
        let server = Server::start(&mut command);
        let config = server.broker().await.config().await;
        assert_eq!(
            ["storePathRootDir", "bindAddress", "flushDiskType", "regionId", "brokerName"].map(|key| &config[key]),
            ["my data", "127.0.0.1", "ASYNC_FLUSH", "north", "east"]
        );
        assert_eq!(server.name_server().await.masters().await, ["127.0.0.9:2000"]);
        assert!(home.path("my data/commitlog").is_dir());
    }
}

#[tokio::test]
async fn flag_beats_variable_beats_set_beats_file() {
    let home = Home::new();
    fs::write(home.path("broker.conf"), "brokerName=file\nregionId=file\nstorePathRootDir=file").unwrap();
    let mut command = home.plain();
    command.args(["-c", "broker.conf", "--set", "regionId=set,storePathRootDir=set", "--flush", "async"]);
    let server = Server::start(command.env("OGIVE_DATA", "variable").env("OGIVE_FLUSH", "sync"));
    let config = server.broker().await.config().await;
    assert_eq!(
        ["brokerName", "regionId", "storePathRootDir", "flushDiskType"].map(|key| &config[key]),
        ["file", "set", "variable", "ASYNC_FLUSH"]
    );
}

#[tokio::test]
async fn empty_variable_is_no_setting() {
    let home = Home::new();
    fs::write(home.path("broker.conf"), "flushDiskType=ASYNC_FLUSH\nstorePathRootDir=kept").unwrap();
    let server = Server::start(home.broker().args(["-c", "broker.conf"]).env("OGIVE_FLUSH", "").env("OGIVE_DATA", ""));
    let config = server.broker().await.config().await;
    assert_eq!([&config["flushDiskType"], &config["storePathRootDir"]], ["ASYNC_FLUSH", "kept"]);
}

#[tokio::test]
async fn set_adds_to_its_variable() {
    let home = Home::new();
    let server =
        Server::start(home.plain().env("OGIVE_SET", "regionId=north,brokerName=a").args(["--set", "brokerName=b"]));
    let config = server.broker().await.config().await;
    assert_eq!([&config["regionId"], &config["brokerName"]], ["north", "b"]);
}

#[tokio::test]
async fn set_takes_several_pairs_whose_values_hold_separators() {
    let server = Server::with(&["--set", "messageDelayLevel=1s 2m, regionId = north;brokerName=east traceOn=false"]);
    let config = server.broker().await.config().await;
    assert_eq!(
        ["messageDelayLevel", "regionId", "brokerName", "traceOn"].map(|key| &config[key]),
        ["1s 2m", "north", "east", "false"]
    );
}

#[test]
fn tilde_that_no_shell_expanded_is_the_home_folder() {
    let home = Home::new();
    let _server = Server::start(home.plain().env("OGIVE_DATA", "~/mine"));
    assert!(home.path("mine/commitlog").is_dir() && !home.path("~").exists());
}

#[test]
fn bad_flag_is_named() {
    let home = Home::new();
    for (arguments, complaint) in [
        (["--flush", "fast"], "--flush: flushDiskType is \"fast\""),
        (["--listen", "127.0.0.1:80"], "--listen: bindAddress is \"127.0.0.1:80\""),
        (["--advertise", "0.0.0.0"], "--advertise: brokerIP1 is \"0.0.0.0\""),
        (["--advertise", "127.0.0.1:0"], "--advertise: brokerIP1 is \"127.0.0.1:0\""),
        (["--set", "traceOn"], "--set takes KEY=VALUE"),
        (["--set", "=true"], "--set takes KEY=VALUE"),
        (["-c", "missing.conf"], "cannot read missing.conf"),
    ] {
        assert_contains(&refusal(home.plain().args(arguments)), complaint);
    }
    assert!(!home.path("ogive-data").exists());
}
