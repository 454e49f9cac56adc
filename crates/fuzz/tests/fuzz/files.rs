//! The files that users write: the configuration, that of Apache's proxy, and the accounts of Apache RocketMQ 4.x.

use std::sync::Arc;

use ogive_server::{Accounts, Assignment, Config, ProxyFile, Role, SimulatedHost};

use crate::texts;

/// The first byte picks the role, and whether the rest is a file or what follows `--set`.
pub fn configurations() -> Vec<Vec<u8>> {
    texts(&[
        "0\u{FEFF}# 配置\r\nbrokerName : east\nmessageDelayLevel=1s \\\n  2m\nstorePathRootDir=~/\\u6d88\nlistenPort=1\n",
        "1brokerIP1=[::1]:5\nnamesrvAddr=a:1;::1:2\nenableDLegerCommitLog=true\ndLegerPeers=n0-127.0.0.1:1;n1-b:1\n",
        "1brokerRole=SLAVE\nbrokerId=1\nfileReservedTime=9\nhttpAllowedHosts=*.a;b\ntls.server.mode=disabled\nx=y",
        "2authenticationEnabled=true\ninnerClientAuthenticationCredentials={\"username\":\"a\",\"password\":\"b\"}",
        "3flushDiskType=sync, messageDelayLevel=1s 5s;initAuthenticationUser=a:b== grpcServerPort=off",
    ])
}

pub fn configuration(input: &[u8]) -> bool {
    let Some((pick, rest)) = input.split_first() else { return false };
    let assignments = match pick / 3 % 2 {
        0 => Assignment::parse_file(rest, "file"),
        _ => Assignment::parse_pairs(&String::from_utf8_lossy(rest)),
    };
    let Ok(mut assignments) = assignments else { return false };
    assignments.retain(|set| !reads_other_file(&set.key));
    let role = [Role::Both, Role::Broker, Role::NameServer][usize::from(pick % 3)];
    let Ok(config) = Config::new(role, Arc::new(SimulatedHost::default()), None, assignments) else { return false };

    // A change while it runs starts from this text.
    let shown = Assignment::parse_file(config.shown().as_bytes(), "shown").unwrap();
    assert_eq!(shown.len(), config.shown().lines().count(), "{}", config.shown());
    true
}

fn reads_other_file(key: &str) -> bool {
    let key = key.to_lowercase();
    key.starts_with("acl") || key.starts_with("migrate") || key.ends_with("path") || key == "tls.config.file"
}

pub fn proxy_files() -> Vec<Vec<u8>> {
    texts(&[r#"{"grpcServerPort": "8081", "enableACL": true, "tls_test_mode_enable": 0, "pools": {"a": [1, null]}}"#])
}

pub fn proxy_file(input: &[u8]) -> bool {
    let Ok(file) = ProxyFile::parse(&String::from_utf8_lossy(input), "file") else { return false };
    let Ok(assignments) = file.join(Vec::new(), "conf".as_ref(), &SimulatedHost::default()) else { return false };
    assert!(assignments.iter().any(|set| set.key == "grpcServerPort"));
    true
}

pub fn account_files() -> Vec<Vec<u8>> {
    texts(&["\
globalWhiteRemoteAddresses: [10.10.103.*, '192.168.0.1-9', '10.0.0.{1,2}', '::1', 10.0.0.0/8]
accounts:
  - accessKey: billing # 账户
    secretKey: &secret 12345678
    whiteRemoteAddress: 192.168.1.*
    admin: false
    defaultTopicPerm: DENY
    topicPerms:
      - orders=PUB|SUB
  - {accessKey: root, secretKey: *secret, admin: true, groupPerms: [a=SUB]}
"])
}

pub fn accounts(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("plain_acl.yml");
    std::fs::write(&file, input).unwrap();
    let Ok(accounts) = Accounts::read(&file, "DefaultCluster") else { return false };
    assert!(accounts.users.iter().all(|(name, user)| *name == user.name));
    true
}
