//! Who may make which call.

use ogive_front_grpc::proto::{Code, Empty, HeartbeatRequest, LiteAction, StatusResponse, Verdict};
use ogive_model::access::Password;
use ogive_protocol::body::{Acl, Policy, PolicyEntry, UserInfo};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use prost::Message as _;

use super::admin::{members, put_group, put_topic};
use super::client::framed;
use super::requests::{
    self, consumer_settings, delayed_message, half_message, message, message_to, named, producer_settings, receive,
};
use super::transactions::{EAGER_CHECKS, commit_when_asked};
use super::{Client, GROUP, TOPIC};
use crate::rig::{Node, Remoting, TwoShards, assert_contains, eventually};

const GUARDED: &str = "authorizationEnabled=true\ninitAuthenticationUser=admin:secret-of-admin";
const SHOP_GRANTS: [&str; 2] = ["Pub,Sub Topic:orders", "Sub Group:readers"];

async fn admin_of(node: &Node) -> Remoting {
    node.remoting_as("admin", "secret-of-admin").await
}

/// Each grant is `ACTIONS RESOURCE`.
async fn create_user(node: &Node, name: &str, grants: &[&str]) {
    let admin = admin_of(node).await;
    let password = Some(Password(format!("secret-of-{name}")));
    let user = UserInfo { username: name.into(), password, user_type: Some("Normal".into()), user_status: None };
    admin.ok(Command::new(request::CREATE_USER).json(&user)).await;
    for grant in grants {
        let (actions, resource) = grant.split_once(' ').unwrap();
        let entry = PolicyEntry {
            decision: "Allow".into(),
            actions: actions.split(',').map(String::from).collect(),
            resource: resource.into(),
            source_ips: Vec::new(),
        };
        let acl =
            Acl { subject: format!("User:{name}"), policies: vec![Policy { policy_type: None, entries: vec![entry] }] };
        admin.ok(Command::new(request::CREATE_ACL).json(&acl)).await;
    }
}

fn as_user(client: &Client, name: &str) -> Client {
    client.signed(name, &format!("secret-of-{name}"))
}

/// A node with the usual topic, the user `shop` who may use it, and `nobody` who may not. Its client signs nothing.
async fn start_guarded(lines: &str) -> (Node, Client) {
    let node = Node::start(&format!("{GUARDED}\n{lines}")).await;
    admin_of(&node).await.ok(put_topic(TOPIC, 1, "")).await;
    create_user(&node, "shop", &SHOP_GRANTS).await;
    create_user(&node, "nobody", &[]).await;
    let client = Client::connect(&node, "shared").await;
    (node, client)
}

/// A request for each method that takes a grant, which succeeds for `shop` once.
async fn guarded_calls(node: &Node, shop: &Client) -> Vec<(&'static str, Vec<u8>)> {
    shop.publish_all(&["acknowledged", "changed", "given up"]).await;
    let held = shop.receive(receive(3)).await;
    let half = shop.publish(half_message("half")).await;
    let delayed = shop.publish(delayed_message("delayed", node.service().now_ms() + 600_000)).await;
    let verdict = requests::verdict(&half.message_id, &half.transaction_id, Verdict::Commit);
    vec![
        ("QueryRoute", requests::route(TOPIC).encode_to_vec()),
        ("QueryAssignment", requests::assignments().encode_to_vec()),
        ("SendMessage", requests::send([message("sent")]).encode_to_vec()),
        ("EndTransaction", verdict.encode_to_vec()),
        ("RecallMessage", requests::recall(&delayed.recall_handle).encode_to_vec()),
        ("ReceiveMessage", receive(1).encode_to_vec()),
        ("AckMessage", requests::ack_of(&held[0]).encode_to_vec()),
        ("ChangeInvisibleDuration", requests::change_invisible_time(&held[1], 9000).encode_to_vec()),
        ("ForwardMessageToDeadLetterQueue", requests::dead_letter(&held[2]).encode_to_vec()),
        ("Heartbeat", HeartbeatRequest { group: named(GROUP) }.encode_to_vec()),
        ("Telemetry", requests::telemetry(producer_settings()).encode_to_vec()),
        ("Telemetry", requests::telemetry(consumer_settings()).encode_to_vec()),
    ]
}

async fn assert_guarded(client: &Client, method: &str, request: &[u8]) {
    let first_code = async |client: Client| {
        let response: StatusResponse = client.start_raw(method, framed(request)).await.next().await.unwrap();
        requests::code(&response.status)
    };
    for unproven in [client.clone(), client.signed("shop", "guess"), client.signed("", "")] {
        assert_eq!(first_code(unproven).await, Code::Unauthenticated, "{method}");
    }
    assert_eq!(first_code(as_user(client, "nobody")).await, Code::Forbidden, "{method}");
    assert_eq!(first_code(as_user(client, "shop")).await, Code::Ok, "{method}");
}

#[tokio::test]
async fn every_method_takes_a_password_and_a_grant() {
    let (node, client) = start_guarded("").await;
    for (method, request) in guarded_calls(&node, &as_user(&client, "shop")).await {
        assert_guarded(&client, method, &request).await;
    }
    let bind = put_group(|group| group.attributes = [("+lite.bind.topic".into(), TOPIC.into())].into());
    admin_of(&node).await.ok(bind).await;
    let subscription = requests::lite_subscription(LiteAction::Add, &["a"]);
    assert_guarded(&client, "SyncLiteSubscription", &subscription.encode_to_vec()).await;

    assert_eq!(client.code("NotifyClientTermination", &Empty {}).await, Code::Unauthenticated);
    let refusal = as_user(&client, "shop").try_publish(message_to("payroll", "refused")).await;
    assert_eq!(refusal.code(), Code::Forbidden);
    assert_contains(&refusal.message, "Pub on Topic:payroll");
}

#[tokio::test]
async fn another_user_cannot_end_a_client_by_naming_its_id() {
    let (node, client) = start_guarded("").await;
    let _stream = as_user(&client, "shop").open_stream(consumer_settings()).await;
    assert_eq!(as_user(&client, "nobody").code("NotifyClientTermination", &Empty {}).await, Code::Ok);
    assert_eq!(members(&node), ["shared"]);
}

#[tokio::test]
async fn a_request_on_the_white_list_takes_a_password_and_no_grant() {
    let (_node, client) = start_guarded("authorizationWhitelist=310").await;
    let nobody = as_user(&client, "nobody");
    nobody.publish(message("taken")).await;
    assert_eq!(client.try_publish(message("refused")).await.code(), Code::Unauthenticated);
    assert_eq!(nobody.try_receive(receive(1)).await.unwrap_err().code(), Code::Forbidden);
}

#[tokio::test]
async fn a_half_message_is_shown_only_to_a_user_who_may_still_send_to_its_topic() {
    let (node, client) = start_guarded(EAGER_CHECKS).await;
    create_user(&node, "former", &SHOP_GRANTS).await;
    let (mut formers_stream, _) = as_user(&client, "former").open_stream(producer_settings()).await;
    admin_of(&node).await.ok(Command::new(request::DELETE_USER).field("username", "former")).await;

    let shop = as_user(&client, "shop");
    let (mut stream, _) = shop.open_stream(producer_settings()).await;
    shop.publish(half_message("secret")).await;
    // Producers are asked in turn, so the other has had its turn by the end of these.
    for _ in 0..2 {
        stream.notice().await;
    }
    commit_when_asked(&shop, &mut stream, "secret").await;
    formers_stream.input.send_data(Default::default(), true).unwrap();
    assert_eq!(formers_stream.end().await, 0);
}

#[tokio::test]
async fn another_shard_judges_a_client_by_its_own_grants() {
    let TwoShards { east, west, name_server: _name_server } =
        TwoShards::start(&format!("{GUARDED}\nclusterSecret=between-nodes")).await;
    for topic in [TOPIC, "payroll"] {
        admin_of(&west).await.ok(put_topic(topic, 1, "")).await;
    }
    create_user(&east, "shop", &["Pub,Sub Topic:*", "Sub Group:*"]).await;
    create_user(&west, "shop", &SHOP_GRANTS).await;

    let shop = as_user(&Client::connect(&east, "client").await, "shop");
    for topic in [TOPIC, "payroll"] {
        eventually("it is routed", async || shop.route(topic).await.queues.len() == 1).await;
    }
    shop.publish(message("taken")).await;
    assert_eq!(shop.try_publish(message_to("payroll", "refused")).await.code(), Code::Forbidden);
    shop.expect(&["taken"]).await;
}
