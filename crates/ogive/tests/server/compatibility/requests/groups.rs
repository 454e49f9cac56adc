//! A group's first use through Apache's proxy, and where a group stands.

use ogive_model::access::Password;
use ogive_protocol::body::{Acl, GroupConfig, GroupTable, Policy, PolicyEntry, TimeSpans, UserInfo};
use ogive_protocol::signature::Credentials;
use ogive_remoting::Dialer;

use super::*;
use crate::harness::{PATIENCE, offset};

fn settings_of(group: &str) -> Command {
    Command::new(request::GROUP_CONFIG).field("group", group)
}

async fn has_group(client: &Client, group: &str) -> bool {
    let table: GroupTable = json::from_slice(&client.ok(Command::new(request::ALL_GROUPS)).await.body).unwrap();
    table.subscription_group_table.contains_key(group)
}

#[tokio::test]
async fn asking_for_a_group_creates_it_only_where_first_use_does() {
    let server = Server::plain();
    let client = server.broker().await;
    let config: GroupConfig = json::from_slice(&client.ok(settings_of("new")).await.body).unwrap();
    assert_eq!(config, GroupConfig::new("new"));
    assert!(has_group(&client, "new").await);
    assert_refused(&client, reply::INVALID_PARAMETER, settings_of("no spaces"), "may hold only").await;

    let server = Server::with(&["--set", "autoCreateSubscriptionGroup=false"]);
    let client = server.broker().await;
    client.expect(reply::NO_GROUP, settings_of("new")).await;
    assert!(!has_group(&client, "new").await);
}

#[tokio::test]
async fn user_who_may_only_look_creates_no_group() {
    let server = Server::with(&["--set", "authorizationEnabled=true,initAuthenticationUser=admin:a-long-secret"]);
    let sign_in = async |user| {
        let dialer = Dialer::default().signing(Credentials::new(user, "a-long-secret"));
        Client(dialer.connect(&server.broker_address().to_string(), PATIENCE, |_| ()).await.unwrap())
    };
    let admin = sign_in("admin").await;
    for (name, action, code) in [("watcher", "Get", reply::NO_GROUP), ("reader", "Sub", reply::SUCCESS)] {
        let password = Some(Password("a-long-secret".into()));
        let user = UserInfo { username: name.into(), password, user_type: None, user_status: None };
        admin.ok(Command::new(request::CREATE_USER).json(&user)).await;
        let entry = PolicyEntry {
            decision: "Allow".into(),
            actions: vec![action.into()],
            resource: "Group:new".into(),
            source_ips: Vec::new(),
        };
        let policies = vec![Policy { policy_type: None, entries: vec![entry] }];
        admin.ok(Command::new(request::CREATE_ACL).json(&Acl { subject: format!("User:{name}"), policies })).await;
        sign_in(name).await.expect(code, settings_of("new")).await;
        assert_eq!(has_group(&admin, "new").await, code == reply::SUCCESS);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn follower_has_its_leader_create_a_group() {
    let group = crate::harness::Group::running().await;
    let [leader, follower, _] = group.roles().await;
    group.client(follower).await.ok(settings_of("new")).await;
    assert!(has_group(&group.client(leader).await, "new").await);
}

#[tokio::test]
async fn time_spans_are_the_store_times_around_the_groups_offset() {
    let server = Server::plain();
    let client = server.broker().await;
    for body in ["first", "consumed", "next", "last"] {
        client.ok(send("orders", 0, "", body)).await;
    }
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 2)).await;
    let pulled = pull_all(&client, "orders", 0).await;
    let stored_ms = Vec::from_iter(messages(&pulled).iter().map(|message| message.stamp.stored_ms));

    let question = |topic| Command::new(request::TIME_SPANS).field("topic", topic).field("group", "readers");
    let spans: TimeSpans = json::from_slice(&client.ok(question("orders")).await.body).unwrap();
    let [used, empty, _, _] = &spans.consume_time_span_set[..] else { panic!("{spans:?}") };
    let times_ms = [used.min_time_stamp, used.consume_time_stamp, used.max_time_stamp];
    assert_eq!(times_ms, [stored_ms[0], stored_ms[1], stored_ms[3]]);
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    assert!((0..=now_ms - stored_ms[2]).contains(&used.delay_time), "{used:?}");
    assert_eq!(
        [empty.min_time_stamp, empty.consume_time_stamp, empty.max_time_stamp, empty.delay_time],
        [-1, -1, -1, 0]
    );
    client.expect(reply::NO_TOPIC, question("missing")).await;
}

#[tokio::test]
async fn offsets_of_members_need_a_member_that_answers() {
    let server = Server::plain();
    let client = server.broker().await;
    let question = Command::new(request::MEMBER_OFFSETS).field("topic", "orders").field("group", "readers");
    assert_refused(&client, reply::ERROR, question.clone(), "no consumer of group readers is online").await;
    let member = server.broker().await;
    member.ok(crate::harness::heartbeat("mute", "orders", "*")).await;
    client.expect(reply::ERROR, question.clone()).await;
    assert_refused(&client, reply::ERROR, question.field("clientAddr", "other"), "consumer other of group").await;
}
