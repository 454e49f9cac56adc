//! Who is let in, and which grant decides.

use ogive_model::message::system_flag;
use ogive_protocol::body::{Heartbeat, ProducerData};

use super::*;
use crate::harness::{Home, Raw, Shell, assert_contains, eventually, frame, refusal, send};

fn hello(topic: &str) -> Command {
    send(topic, 0, "", "hello")
}

#[tokio::test]
async fn signature_covers_fields_and_body_of_every_request() {
    let server = guarded();
    let unsigned = server.broker().await;
    let credentials = Credentials::new("admin", "secret-of-admin");
    let signed = credentials.sign(&hello("orders"));
    let forged = [signed.clone().body("other"), signed.clone().field("topic", "payroll"), hello("orders")];
    for request in forged {
        // In one read, so that the first one's user is still at hand.
        let mut raw = Raw::connect(server.broker_address());
        raw.write(&[frame(&signed), frame(&request)].concat());
        let mut codes = [raw.code(), raw.code()];
        codes.sort();
        assert_eq!(codes, [Some(reply::SUCCESS), Some(DENIED)]);
    }
    for (user, password) in [("admin", "guess"), ("absent", ""), ("", ""), ("ogive:node", "")] {
        let request = hello("orders").field("forwardedAs", "admin 127.0.0.1");
        unsigned.expect(DENIED, Credentials::new(user, password).sign(&request)).await;
    }
    assert_contains(&server.log(), "refused a request request=310 source=127.0.0.1");
}

#[tokio::test]
async fn closest_grant_decides() {
    let server = guarded();
    let grants = [
        "Allow All Topic:* Default",
        "Allow Pub Topic:pay-fallback Default",
        "Deny Pub Topic:pay*",
        "Allow Pub Topic:pay-open*",
        "Deny All Topic:pay-open-2",
        "Allow Pub Topic:tie",
        "Deny Pub Topic:tie",
        "Allow Sub Topic:pay-read",
        "Allow Pub Topic:pay-near 10.0.0.1 127.0.0.0/8",
        "Allow Pub Topic:pay-far 127.0.0.2 128.0.0.0/1 ::1",
        "Allow Sub Group:own",
    ];
    let client = user(&server, "al", &grants).await;
    for topic in ["orders", "pay-open-1", "pay-near", "%RETRY%own"] {
        client.ok(hello(topic)).await;
    }
    for topic in ["payroll", "pay-fallback", "pay-open-2", "tie", "pay-read", "pay-far", "%RETRY%other"] {
        client.expect(DENIED, hello(topic)).await;
    }
    let twice = client.expect(DENIED, hello("orders").field("topic", "payroll")).await;
    assert_eq!(twice.header.remark, "user \"al\" at 127.0.0.1 lacks the permission Pub on Topic:payroll");
}

#[tokio::test]
async fn changes_reach_open_connections_and_outlast_a_kill() {
    let home = Home::new();
    let server = Server::start(home.plain().args(["--set", GUARDED]));
    let admin = as_user(&server, "admin").await;
    let client = user(&server, "al", &["Allow Pub Topic:*"]).await;
    let change = |json: &'static str| Command::new(request::CHANGE_USER).field("username", "al").body(json);
    let revoke = Command::new(request::DELETE_ACL).field("subject", "User:al").field("resource", "topic:*");
    for (request, expected) in [
        (change(r#"{"userStatus":"disable"}"#), DENIED),
        (change(r#"{"userStatus":"enable"}"#), reply::SUCCESS),
        (change(r#"{"password":"new"}"#), DENIED),
        (change(r#"{"password":"secret-of-al"}"#), reply::SUCCESS),
        (revoke, DENIED),
        (grant("al", &["Allow Pub Topic:orders"]), reply::SUCCESS),
    ] {
        admin.ok(request).await;
        client.expect(expected, hello("orders")).await;
    }
    // Enough for a checkpoint.
    for _ in 0..6 {
        admin.ok(send("filler", 0, "", vec![0; 100 << 10])).await;
    }
    server.kill();

    let server = Server::start(home.plain().args(["--set", "authorizationEnabled=true"]));
    let client = as_user(&server, "al").await;
    client.ok(hello("orders")).await;
    client.expect(DENIED, hello("other")).await;
    as_user(&server, "admin").await.ok(Command::new(request::DELETE_USER).field("username", "al")).await;
    client.expect(DENIED, hello("orders")).await;
}

#[tokio::test]
async fn only_super_users_touch_super_users() {
    let server = guarded();
    let manager = user(&server, "manager", &["Allow Update Cluster:DefaultCluster"]).await;
    manager.ok(create_user("al", "Normal")).await;
    manager.expect(DENIED, create_user("root", "super")).await;
    let change = |json: &'static str| Command::new(request::CHANGE_USER).field("username", "al").body(json);
    manager.expect(DENIED, change(r#"{"userType":"Super"}"#)).await;
    manager.expect(DENIED, change(r#"{"username":"admin","password":"mine"}"#)).await;
    manager.expect(DENIED, Command::new(request::DELETE_USER).field("username", "admin")).await;
    let admin = as_user(&server, "admin").await;
    admin.ok(create_user("root", "super")).await;
    admin.ok(change(r#"{"userType":"Super"}"#)).await;
}

#[tokio::test]
async fn authentication_alone_needs_no_grants_but_for_users() {
    let keys = r#"authenticationEnabled=true,initAuthenticationUser={"username":"admin","password":"secret-of-admin"}"#;
    let server = Server::with(&["--set", keys, "--set", "authenticationWhitelist=28"]);
    let client = user(&server, "al", &[]).await;
    let stranger = server.broker().await;
    client.ok(hello("orders")).await;
    client.expect(DENIED, create_user("bo", "Normal")).await;
    stranger.ok(Command::new(request::BROKER_STATUS)).await;
    stranger.expect(DENIED, hello("orders")).await;
}

#[tokio::test]
async fn wrong_users_and_grants_are_refused_with_the_cause() {
    let server = guarded();
    let admin = as_user(&server, "admin").await;
    for (request, cause) in [
        (create_user("admin", "Normal"), "exists already"),
        (create_user("a b", "Normal"), "no space"),
        (create_user("al", "Boss"), "neither Normal nor Super"),
        (Command::new(request::CREATE_USER).field("username", "al"), "needs a password"),
        (Command::new(request::DELETE_USER).field("username", "admin"), "in the broker's configuration"),
        (grant("absent", &["Allow Pub Topic:a"]), "does not exist"),
        (grant("admin", &["Allow Write Topic:a"]), "none of Pub, Sub"),
        (grant("admin", &["Allow Pub orders"]), "nor Topic:"),
        (grant("admin", &["Allow Pub Topic:a*b"]), "may end in *"),
        (grant("admin", &["Permit Pub Topic:a"]), "neither Deny nor Allow"),
        (grant("admin", &["Allow Pub Topic:a 10.0.0.0/33"]), "is no address"),
        (grant("admin", &["Allow Pub Topic:a 10.*.0.1"]), "is no address"),
    ] {
        let answer = admin.call(request).await.header;
        assert_ne!(answer.code, reply::SUCCESS);
        assert_contains(&answer.remark, cause);
    }
}

fn half(topic: &str) -> Command {
    let properties = "TRAN_MSG\x01true\x02PGROUP\x01producers\x02UNIQ_KEY\x01AB12\x02";
    Command::new(request::SEND_V2).field("b", topic).field("f", system_flag::HALF).field("i", properties).body("half")
}

#[tokio::test]
async fn position_is_judged_by_the_stored_topic() {
    let server = guarded();
    let admin = as_user(&server, "admin").await;
    let client = user(&server, "al", &["Allow All Topic:open", "Allow All Group:readers"]).await;
    for (topic, expected) in [("open", reply::SUCCESS), ("closed", DENIED)] {
        let position = stored(&admin, hello(topic)).await;
        client.expect(expected, look_up(position)).await;
        client.expect(expected, send_back(position)).await;
        let now = Command::new(request::CONSUME_NOW).field("consumerGroup", "readers").field("clientId", "absent");
        let answer = client.call(now.field("msgId", format!("{position:032X}"))).await;
        assert_eq!(answer.header.code == DENIED, expected == DENIED);
        let end = Command::new(request::END_TRANSACTION).field("topic", "open").field("producerGroup", "producers");
        let end = end.field("commitLogOffset", stored(&admin, half(topic)).await);
        client.expect(expected, end.field("commitOrRollback", system_flag::COMMITTED)).await;
    }
}

#[tokio::test]
async fn half_message_is_shown_only_to_a_producer_that_may_send_it() {
    let server = Server::with(&["--set", GUARDED, "--set", "transactionTimeOut=0,transactionCheckInterval=20"]);
    let admin = as_user(&server, "admin").await;
    user(&server, "al", &["Allow Pub Topic:open"]).await;
    let producer_data_set = vec![ProducerData { group_name: "producers".into() }];
    let heartbeat = Heartbeat { client_id: "al".into(), producer_data_set, ..Heartbeat::default() };
    let mut raw = Raw::connect(server.broker_address());
    raw.write(&frame(&Credentials::new("al", "secret-of-al").sign(&Command::new(request::HEARTBEAT).json(&heartbeat))));
    assert_eq!(raw.code(), Some(reply::SUCCESS));
    for topic in ["closed", "open"] {
        admin.ok(hello(topic)).await;
        admin.ok(half(topic)).await;
    }
    for _ in 0..3 {
        assert_eq!(raw.read().unwrap().header.fields.get("topic"), Some("open"));
    }
}

#[tokio::test]
async fn reply_is_not_given_to_another_user_who_claims_the_requesters_id() {
    let server = guarded();
    let producer_data_set = vec![ProducerData { group_name: "producers".into() }];
    let heartbeat = Heartbeat { client_id: "requester".into(), producer_data_set, ..Heartbeat::default() };
    let heartbeat = Command::new(request::HEARTBEAT).json(&heartbeat);
    let mut reply = send("DefaultCluster_REPLY_TOPIC", 0, "REPLY_TO_CLIENT\x01requester", "secret");
    reply.header.code = request::SEND_REPLY_V2;
    let admin = as_user(&server, "admin").await;
    let mut claimants = Vec::new();
    // These connections turn every request down, which shows whether they were offered the reply.
    for (name, outcome) in [("al", "did not take the reply"), ("eve", "is not connected")] {
        let claimant = user(&server, name, &["Allow Pub Topic:open"]).await;
        claimant.ok(heartbeat.clone()).await;
        claimants.push(claimant);
        let remark = admin.expect(reply::ERROR, reply.clone()).await.header.remark;
        assert!(remark.contains(outcome), "{remark}");
    }
}

#[tokio::test]
async fn open_port_without_authentication_is_warned_of() {
    let home = Home::new();
    let warns = |keys: &str| {
        let server = Server::start(home.plain().args(["--listen", "0.0.0.0", "--set", keys]));
        server.log().contains("nothing authenticates")
    };
    assert!(warns("authenticationEnabled=false"));
    assert!(!warns(GUARDED));
    let server = Server::start(home.plain().args(["--set", "initAuthenticationUser=admin:other"]));
    eventually("it says so", async || server.log().contains("keeps its password")).await;
}

#[test]
fn wrong_keys_stop_the_start_and_show_no_password() {
    let home = Home::new();
    for (keys, cause) in [
        ("initAuthenticationUser=secret-of-admin", "must be NAME:PASSWORD"),
        (r#"initAuthenticationUser={"password":"secret-of-admin""#, "must be NAME:PASSWORD"),
        ("authenticationProvider=com.example.Ldap", "runs no Java classes"),
        ("aclEnable=true", "cannot read plain_acl.yml"),
        ("authenticationEnabled=true,brokerRole=SLAVE,brokerId=1", "clusterSecret is wrong"),
    ] {
        let log = refusal(home.broker().args(["--set", keys]));
        assert_contains(&log, cause);
        assert!(!log.contains(SECRET));
    }
}

#[test]
fn users_at_the_command_line() {
    let mut shell = Shell::at(Server::with(&["--set", GUARDED, "--set", "tls.server.mode=enforcing"]));
    let mut run = |user: &str, lines: &str| {
        for line in lines.lines() {
            let line = format!("{} --tls-insecure --user {user} --password {SECRET}{user}", line.trim());
            shell.pipe(if line.contains("-from -") { b"secret-of-shop\n" } else { b"" }, &line);
        }
    };
    run(
        "admin",
        "topic create orders --queues 1
         user add shop --password-from - --send orders,pay-* --consume orders --group billing
         user add shop
         user add typo --on Queue:x=Pub
         user deny shop --send pay-roll
         user allow shop --on Topic:orders=Get --from 127.0.0.0/8
         user list",
    );
    run("shop", "send orders hello\n tail orders --from start --no-follow --raw\n send pay-roll hello\n user list");
    run("admin", "user revoke shop Topic:absent\n user revoke shop Topic:orders Group:billing\n user disable shop");
    run("shop", "send pay-in hello");
    run("admin", "user enable shop\n user delete shop --yes\n user show shop");
    shell.run("topic list --tls-insecure");
    shell.check("users");

    let made = shell.json("user add viewer --view --tls-insecure --user admin --password secret-of-admin");
    shell.json(&format!("topic list --tls-insecure --user viewer --password {}", made["password"].as_str().unwrap()));
}
