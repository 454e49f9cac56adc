//! The accounts of a 4.x `plain_acl.yml`.

use std::fs;

use super::*;
use crate::harness::{Home, assert_contains, eventually, heartbeat, pull, refusal, send};

const FILE: &str = "
globalWhiteRemoteAddresses:
  - 10.10.103.*
  - 192.168.0.{1,2}
accounts:
  - accessKey: shop
    secretKey: 00012345
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: PUB
    defaultGroupPerm: DENY
    topicPerms:
      - payroll=DENY
      - orders=PUB|SUB
      - news=SUB
    groupPerms:
      # A comment.
      - readers=SUB
  - accessKey: admin
    secretKey: secret-of-admin
    whiteRemoteAddress: 192.168.1.1-9
    admin: true
";

fn start(home: &Home, keys: &str) -> Server {
    fs::write(home.path("plain_acl.yml"), FILE).unwrap();
    Server::start(home.plain().args(["--set", keys]))
}

async fn can_send(client: &Client, topic: &str) -> bool {
    client.call(send(topic, 0, "", "hello")).await.header.code != DENIED
}

#[tokio::test]
async fn permissions_count_whether_followed_or_migrated() {
    for keys in ["aclEnable=true", "migrateAuthFromV1Enabled=true,authorizationEnabled=true"] {
        let home = Home::new();
        let server = start(&home, keys);
        let shop = sign_in(server.broker_address(), "shop", "00012345").await;
        for (topic, expected) in [("orders", true), ("other", true), ("payroll", false), ("news", false)] {
            assert_eq!(can_send(&shop, topic).await, expected, "{topic}");
        }
        shop.ok(heartbeat("shop", "news", "*")).await;
        shop.expect(DENIED, heartbeat("shop", "other", "*")).await;
        shop.expect(DENIED, Command::new(request::DELETE_TOPIC).field("topic", "orders")).await;
        assert!(!can_send(&server.broker().await, "orders").await);
        let change = as_user(&server, "admin").await.call(grant("shop", &["Allow Pub Topic:news"])).await;
        assert_eq!(change.header.remark.contains("change it there"), keys == "aclEnable=true");
    }
}

#[tokio::test]
async fn every_way_of_saving_a_file_means_the_same() {
    let forms: [(&str, Vec<u8>); _] = [
        ("byte-order mark", format!("\u{FEFF}{}", FILE.trim_start()).into()),
        ("spaces and CRLF", FILE.replace('\n', "  \r\n").replace('=', " = ").into()),
        ("GBK", encoding_rs::GBK.encode(&FILE.replace("A comment.", "配置誠")).0.into()),
        ("UTF-16", format!("\u{FEFF}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("letter case", FILE.replace("PUB", "pub").replace("DENY", "Deny").replace("false", "FALSE").into()),
    ];
    for (form, bytes) in forms {
        let home = Home::new();
        fs::write(home.path("plain_acl.yml"), bytes).unwrap();
        let server = Server::start(home.plain().args(["--set", "aclEnable=true"]));
        let shop = sign_in(server.broker_address(), "shop", "00012345").await;
        assert_eq!([can_send(&shop, "orders").await, can_send(&shop, "payroll").await], [true, false], "{form}");
    }
}

#[tokio::test]
async fn changed_files_count_unless_they_are_wrong() {
    let home = Home::new();
    let server = start(&home, "aclEnable=true");
    let shop = sign_in(server.broker_address(), "shop", "00012345").await;
    let stranger = server.broker().await;
    let write = |text: &str| fs::write(home.path("plain_acl.yml"), text).unwrap();

    write(&FILE.replace("orders=PUB|SUB", "orders=PUBLISH"));
    eventually("the mistake is logged", async || server.log().contains("the accounts stay as they were")).await;
    assert!(can_send(&shop, "orders").await);
    write(&FILE.replace("orders=PUB|SUB", "orders=DENY"));
    eventually("the topic is denied", async || !can_send(&shop, "orders").await).await;

    let guesser = sign_in(server.broker_address(), "admin", "guess").await;
    write(&FILE.replace("192.168.1.1-9", "127.0.0.1-9"));
    eventually("the account's address is trusted", async || can_send(&guesser, "payroll").await).await;
    assert!(!can_send(&stranger, "payroll").await);
    fs::create_dir(home.path("acl")).unwrap();
    fs::write(home.path("acl/more.yml"), "globalWhiteRemoteAddresses: ['127.0.0.{1,2}']").unwrap();
    eventually("the address is trusted", async || can_send(&stranger, "payroll").await).await;
}

#[tokio::test]
async fn white_addresses_do_not_count_beside_the_users_of_5x() {
    let white = FILE.replace("10.10.103.*", "127.0.0.*").replace("192.168.1.1-9", "127.0.0.1-9");
    for key in ["authenticationEnabled", "authorizationEnabled"] {
        let home = Home::new();
        fs::write(home.path("plain_acl.yml"), &white).unwrap();
        let server = Server::start(home.plain().args(["--set", &format!("aclEnable=true,{key}=true")]));
        let refuses_the_unsigned = async || {
            assert!(!can_send(&server.broker().await, "orders").await);
            assert!(!can_send(&sign_in(server.broker_address(), "admin", "guess").await, "orders").await);
            server.http().refused("POST /api/topics/orders/messages", "hello", 401, "Unauthenticated").await;
            let endpoint = grpc::Endpoint::connect(&server).await;
            assert_eq!(endpoint.call("SendMessage", None, grpc::send("orders")).await, grpc::UNAUTHENTICATED);
        };
        refuses_the_unsigned().await;
        assert_contains(&server.log(), "the white addresses of aclFile are ignored");

        let shop = sign_in(server.broker_address(), "shop", "00012345").await;
        assert!(can_send(&shop, "orders").await);
        fs::write(home.path("plain_acl.yml"), white.replace("orders=PUB|SUB", "orders=DENY")).unwrap();
        eventually("the file is read again", async || !can_send(&shop, "orders").await).await;
        refuses_the_unsigned().await;
    }
}

#[tokio::test]
async fn a_leftover_account_does_not_hide_a_user_of_5x() {
    let home = Home::new();
    let server = start(&home, "aclEnable=true,authorizationEnabled=true,initAuthenticationUser=admin:rotated");
    assert!(!can_send(&as_user(&server, "admin").await, "orders").await);
    assert!(can_send(&sign_in(server.broker_address(), "admin", "rotated").await, "orders").await);
}

#[tokio::test]
async fn leftover_key_leaves_the_users_of_5x_as_they_are() {
    let home = Home::new();
    let keys = "aclEnable=true,authenticationEnabled=true,initAuthenticationUser=admin:secret-of-admin";
    let server = Server::start(home.plain().args(["--set", keys]));
    assert_contains(&server.log(), "aclEnable counts as false: there is no plain_acl.yml");
    as_user(&server, "admin").await.ok(create_user("al", "Normal")).await;
    assert!(can_send(&as_user(&server, "al").await, "orders").await);
    assert!(!can_send(&server.broker().await, "orders").await);
}

#[tokio::test]
async fn first_of_two_entries_for_an_account_counts() {
    let home = Home::new();
    let second = "  - {accessKey: shop, secretKey: 00012345, whiteRemoteAddress: '127.*', defaultTopicPerm: DENY}";
    fs::write(home.path("plain_acl.yml"), format!("{FILE}{second}")).unwrap();
    let server = Server::start(home.plain().args(["--set", "aclEnable=true"]));
    assert_contains(&server.log(), "account \"shop\" is listed twice");
    assert!(can_send(&sign_in(server.broker_address(), "shop", "00012345").await, "other").await);
    assert!(!can_send(&sign_in(server.broker_address(), "shop", "guess").await, "other").await);
}

#[tokio::test]
async fn permission_that_apache_reads_as_a_denial_gets_a_notice() {
    let home = Home::new();
    fs::write(home.path("plain_acl.yml"), FILE.replace("news=SUB", "news=sub")).unwrap();
    let log = Server::start(home.plain().args(["--set", "aclEnable=true"])).log();
    assert_contains(&log, "account \"shop\": the permission \"sub\" counts");
    assert_eq!(log.matches("the permission").count(), 1);
}

#[tokio::test]
async fn every_account_writes_traces_and_replies_and_nothing_more() {
    const TRACES: &str = "RMQ_SYS_TRACE_TOPIC";
    let home = Home::new();
    let mute = format!("  - {{accessKey: mute, secretKey: secret-of-mute, topicPerms: [{TRACES}=DENY]}}");
    fs::write(home.path("plain_acl.yml"), FILE.replace("Perm: PUB", "Perm: DENY") + &mute).unwrap();
    let server = Server::start(home.plain().args(["--set", "aclEnable=true"]));
    let shop = sign_in(server.broker_address(), "shop", "00012345").await;
    let admin = as_user(&server, "admin").await;
    assert!(can_send(&shop, "DefaultCluster_REPLY_TOPIC").await);
    for closed in ["other", "TBW102", "DefaultCluster", "SCHEDULE_TOPIC_XXXX", "rmq_sys_wheel_timer", "%DLQ%readers"] {
        assert!(!can_send(&shop, closed).await, "{closed}");
    }
    assert!(!can_send(&as_user(&server, "mute").await, TRACES).await);
    assert!(!can_send(&server.broker().await, TRACES).await);
    shop.expect(DENIED, pull(TRACES, 0, 0, 0)).await;

    admin.ok(send("payroll", 0, "", "real")).await;
    let detour = "REAL_TOPIC\x01payroll\x02REAL_QID\x010\x02RETRY_TOPIC\x01payroll\x02TIMER_DELAY_MS\x011\x02";
    shop.ok(send(TRACES, 0, detour, "forged")).await;
    eventually("the timer has fired", async || admin.read_queue(TRACES, 0).await == ["forged"]).await;
    assert_eq!(admin.read_queue("payroll", 0).await, ["real"]);
}

#[test]
fn wrong_file_stops_the_start() {
    let home = Home::new();
    for (right, wrong, cause) in [
        ("topicPerms", "topicPerm", "unknown field `topicPerm`"),
        ("- accessKey: admin", "- secretKey:secret-of-admin\n  - accessKey: admin", "accounts[1]: invalid type"),
        ("news=SUB", "news", "account \"shop\": \"news\" must be like"),
        ("news=SUB", "news:SUB", "\"news:SUB\" must be like orders=PUB|SUB"),
        ("news=SUB", "news: SUB", "topicPerms[2]: invalid type: map, expected a string at line 15"),
        ("    admin: true", "\tadmin: true", "YAML is indented with spaces, not tabs"),
        ("secretKey", "secretkey", "unknown field `secretkey`, expected one of `accessKey`, `secretKey`"),
        ("secretKey: 00012345", "secretKey:", "needs a password"),
        ("10.10.103.*", "10.10.103", "globalWhiteRemoteAddresses"),
    ] {
        fs::write(home.path("plain_acl.yml"), FILE.replace(right, wrong)).unwrap();
        let log = refusal(home.plain().args(["--set", "aclEnable=true"]));
        assert_contains(&log, cause);
        assert!(!log.contains(SECRET));
    }
}
