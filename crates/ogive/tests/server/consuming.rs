//! Pulls, heartbeats and offsets on the wire.

use ogive_protocol::body::MemberIds;
use ogive_protocol::code::pull_flag::{COMMIT, HOLD, SUBSCRIPTION};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, PATIENCE, Raw, Server, bodies, frame, heartbeat, offset, pull, send};

/// A server whose queue 0 of `orders` holds a message tagged `new` and one tagged `paid`.
async fn with_orders() -> (Server, Client) {
    let server = Server::plain();
    let client = server.broker().await;
    for tag in ["new", "paid"] {
        client.ok(send("orders", 0, &format!("TAGS\x01{tag}"), tag)).await;
    }
    (server, client)
}

#[tokio::test]
async fn every_outcome_of_a_pull_says_where_to_go_on() {
    let (_server, client) = with_orders().await;
    for (offset, tags, code, next) in [
        (0, "*", reply::SUCCESS, 2),
        (2, "*", reply::PULL_NOT_FOUND, 2),
        (0, "shipped", reply::PULL_AGAIN, 2),
        (3, "*", reply::PULL_OFFSET_MOVED, 2),
    ] {
        let pulled = client.expect(code, pull("orders", 0, offset, SUBSCRIPTION).field("subscription", tags)).await;
        let names = ["nextBeginOffset", "minOffset", "maxOffset", "suggestWhichBrokerId"];
        assert_eq!(names.map(|name| pulled.header.fields.required::<u64>(name).unwrap()), [next, 0, 2, 0], "{code}");
    }
}

#[tokio::test]
async fn pull_that_cannot_be_served_gets_its_code() {
    let (_server, client) = with_orders().await;
    client.expect(reply::NO_TOPIC, pull("missing", 0, 0, SUBSCRIPTION)).await;
    client.expect(reply::INVALID_PARAMETER, pull("orders", 4, 0, SUBSCRIPTION)).await;
    let sql = pull("orders", 0, 0, SUBSCRIPTION).field("expressionType", "SQL92");
    client.expect(reply::BAD_FILTER, sql.field("subscription", "a LIKE 'b'")).await;
}

#[tokio::test]
async fn pull_without_a_filter_takes_the_heartbeats() {
    let (_server, client) = with_orders().await;
    client.expect(reply::NO_SUBSCRIPTION, pull("orders", 0, 0, 0)).await;
    client.ok(heartbeat("one", "orders", "paid")).await;
    client.expect(reply::STALE_SUBSCRIPTION, pull("orders", 0, 0, 0).field("subVersion", 2)).await;
    assert_eq!(bodies(&client.ok(pull("orders", 0, 0, 0).field("subVersion", 1)).await), ["paid"]);
}

#[tokio::test]
async fn held_pull_blocks_nothing_and_wakes_for_a_match() {
    let (_server, client) = with_orders().await;
    let waiting = pull("orders", 0, 2, SUBSCRIPTION | HOLD).field("subscription", "paid");
    client.expect(reply::PULL_NOT_FOUND, waiting.clone().field("suspendTimeoutMillis", 20)).await;
    let held = client.0.call(&waiting.field("suspendTimeoutMillis", 60_000), PATIENCE);
    client.ok(send("orders", 0, "TAGS\x01new", "unwanted")).await;
    client.ok(send("orders", 0, "TAGS\x01paid", "wanted")).await;
    assert_eq!(bodies(&held.await.unwrap()), ["wanted"]);
}

#[tokio::test]
async fn v2_heartbeat_without_subscriptions_is_told_to_send_them() {
    let (_server, client) = with_orders().await;
    let short = Command::new(request::HEARTBEAT).body(
        r#"{"clientID":"one","heartbeatFingerprint":7,"withoutSub":true,
            "consumerDataSet":[{"groupName":"readers","subscriptionDataSet":[]}]}"#,
    );
    assert_eq!(client.ok(short.clone()).await.header.fields.get("IS_SUB_CHANGE"), Some("true"));
    let full = client.ok(heartbeat("one", "orders", "paid")).await;
    assert_eq!(full.header.fields.get("IS_SUPPORT_HEART_BEAT_V2"), None);
    client.ok(short).await;
    assert_eq!(bodies(&client.ok(pull("orders", 0, 0, 0)).await), ["paid"]);
}

#[tokio::test]
async fn members_are_told_of_each_arrival_and_departure() {
    let (server, client) = with_orders().await;
    let members = async || {
        let list = client.ok(Command::new(request::MEMBERS).field("consumerGroup", "readers")).await;
        json::from_slice::<MemberIds>(&list.body).unwrap().consumer_id_list
    };
    let [mut one, two] = ["one", "two"].map(|id| {
        let mut member = Raw::connect(server.broker_address());
        member.write(&frame(&heartbeat(id, "orders", "*")));
        let mut codes = [member.code(), member.code()];
        codes.sort();
        assert_eq!(codes, [Some(reply::SUCCESS), Some(request::MEMBERS_CHANGED)]);
        member
    });
    assert_eq!(one.code(), Some(request::MEMBERS_CHANGED));
    assert_eq!(members().await, ["one", "two"]);
    drop(two);
    assert_eq!(one.code(), Some(request::MEMBERS_CHANGED));
    assert_eq!(members().await, ["one"]);
}

#[tokio::test]
async fn new_group_starts_at_zero_only_on_a_young_topic() {
    let (_server, client) = with_orders().await;
    let ask = |queue| offset(request::GROUP_OFFSET, "orders", queue);
    client.expect(reply::NOT_FOUND, ask(0).field("setZeroIfNotFound", false)).await;
    client.expect(reply::NOT_FOUND, ask(1)).await;
    assert_eq!(client.number("offset", ask(0)).await, 0);

    let server = Server::with(&["--set", "replayYoungTopics=false"]);
    let client = server.broker().await;
    client.ok(send("orders", 0, "", "old")).await;
    client.expect(reply::NOT_FOUND, ask(0)).await;
}

#[tokio::test]
async fn reset_moves_the_next_pull_and_outranks_commits() {
    let (_server, client) = with_orders().await;
    let commit = offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 2);
    let committed = async || client.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await;
    client.ok(commit.clone()).await;
    let reset = Command::new(request::RESET_OFFSETS).field("group", "readers").field("topic", "orders");
    client.ok(reset.field("timestamp", 0)).await;
    client.ok(commit.clone()).await;
    let onward = pull("orders", 0, 2, SUBSCRIPTION | COMMIT).field("commitOffset", 2);
    let moved = client.expect(reply::PULL_OFFSET_MOVED, onward).await;
    assert_eq!((moved.header.fields.get("nextBeginOffset"), committed().await), (Some("0"), 0));
    client.ok(pull("orders", 0, 0, SUBSCRIPTION)).await;
    client.ok(commit).await;
    assert_eq!(committed().await, 2);
}
