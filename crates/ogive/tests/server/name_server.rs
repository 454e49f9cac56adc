//! A name server's own requests, with the test in the place of the brokers.

use ogive_protocol::body::{BrokerMembers, DataVersion, Registration, Table, TopicConfig, TopicNames, TopicTable};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, Home, Server, eventually};

/// From the broker `id` of the group `name`, in a cluster of the same name.
fn from(code: i32, name: &str, id: i64) -> Command {
    let request = Command::new(code).field("clusterName", name).field("brokerName", name).field("brokerId", id);
    request.field("brokerAddr", format!("{name}{id}:10911")).field("haServerAddr", format!("{name}{id}:10912"))
}

fn register(name: &str, id: i64, topics: &[&str]) -> Command {
    let topic_config_table = topics.iter().map(|topic| (topic.to_string(), TopicConfig::new(*topic, 4))).collect();
    let table = TopicTable { topic_config_table, ..Default::default() };
    let body = Registration { topic_config_serialize_wrapper: table, ..Default::default() };
    from(request::REGISTER_BROKER, name, id).json(&body)
}

async fn topics(client: &Client, request: Command) -> Vec<String> {
    json::from_slice::<TopicNames>(&client.ok(request).await.body).unwrap().topic_list
}

#[tokio::test]
async fn route_has_the_form_that_clients_cut_by_hand() {
    let home = Home::new();
    let server = Server::start(&mut home.name_server());
    let client = server.name_server().await;
    let route = Command::new(request::ROUTE).field("topic", "a");
    client.expect(reply::NO_TOPIC, route.clone()).await;
    client.ok(register("east", 0, &["a", "b"])).await;
    let expected = concat!(
        r#"{"brokerDatas":[{"brokerAddrs":{"0":"east0:10911"},"brokerName":"east","cluster":"east"}],"#,
        r#""filterServerTable":{},"#,
        r#""queueDatas":[{"brokerName":"east","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#,
    );
    assert_eq!(client.ok(route).await.body, expected);
}

#[tokio::test]
async fn registrations_merge_and_only_a_masters_topics_count() {
    let home = Home::new();
    let server = Server::start(&mut home.name_server());
    let client = server.name_server().await;
    client.expect(reply::ERROR, register("east", 0, &["alone"])).await;
    client.expect(reply::ERROR, register("east", 0, &["bad", "sum"]).field("bodyCrc32", 1)).await;
    client.ok(register("east", 0, &["a", "b"])).await;
    client.ok(register("east", 0, &["c"])).await;
    let told = client.ok(register("east", 1, &["of", "slave"])).await.header.fields;
    assert_eq!([told.get("masterAddr"), told.get("haServerAddr")], [Some("east0:10911"), Some("east0:10912")]);
    assert_eq!(topics(&client, Command::new(request::TOPIC_NAMES)).await, ["a", "b", "c"]);

    let members = client.ok(from(request::BROKER_MEMBERS, "east", 0)).await.body;
    assert_eq!(json::from_slice::<BrokerMembers>(&members).unwrap().broker_member_group.broker_addrs.len(), 2);
    for (counter, changed) in [(0, "false"), (1, "true")] {
        let version = from(request::DATA_VERSION, "east", 0).json(&DataVersion { counter, ..Default::default() });
        assert_eq!(client.ok(version).await.header.fields.get("changed"), Some(changed));
    }

    client.ok(from(request::UNREGISTER_BROKER, "east", 0)).await;
    assert!(client.masters().await.is_empty() && client.route("a").await.is_some());
    client.ok(from(request::UNREGISTER_BROKER, "east", 1)).await;
    assert_eq!(client.route("a").await, None);
}

#[tokio::test]
async fn silent_broker_is_dropped() {
    let home = Home::new();
    let server = Server::start(home.name_server().args(["--set", "scanNotActiveBrokerInterval=10"]));
    let client = server.name_server().await;
    client.ok(register("east", 0, &["a", "b"]).field("heartbeatTimeoutMillis", 1)).await;
    client.ok(register("west", 0, &["a", "b"])).await;
    eventually("only west is left", async || client.masters().await == ["west0:10911"]).await;
}

#[tokio::test]
async fn operator_drains_a_broker_and_deletes_a_route() {
    let home = Home::new();
    let server = Server::start(&mut home.name_server());
    let client = server.name_server().await;
    let permissions =
        async || client.route("a").await.unwrap().queue_datas.iter().map(|queues| queues.perm).collect::<Vec<_>>();
    client.ok(register("east", 0, &["a", "b"])).await;
    client.ok(register("west", 0, &["a", "c"])).await;

    assert_eq!(client.number("wipeTopicCount", from(request::WIPE_WRITE_PERM, "east", 0)).await, 2);
    client.ok(register("east", 0, &["a", "b"])).await;
    assert_eq!(permissions().await, [4, 6]);
    assert_eq!(client.number("addTopicCount", from(request::ADD_WRITE_PERM, "east", 0)).await, 2);
    assert_eq!(permissions().await, [6, 6]);

    client.ok(from(request::DELETE_ROUTE, "east", 0).field("topic", "a")).await;
    let of = |cluster| Command::new(request::CLUSTER_TOPIC_NAMES).field("cluster", cluster);
    assert_eq!(topics(&client, of("east")).await, ["b"]);
    assert_eq!(topics(&client, of("west")).await, ["a", "c"]);
}

#[tokio::test]
async fn values_survive_a_kill() {
    let home = Home::new();
    let value = |code, key| Command::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", key);
    let server = Server::start(&mut home.name_server());
    let client = server.name_server().await;
    client.ok(value(request::PUT_KV, "a").field("value", "east:4")).await;
    client.ok(value(request::PUT_KV, "b").field("value", "east:8")).await;
    client.ok(value(request::DELETE_KV, "b")).await;
    server.kill();

    let server = Server::start(home.name_server().args(["--set", "orderMessageEnable=true"]));
    let client = server.name_server().await;
    assert_eq!(client.ok(value(request::GET_KV, "a")).await.header.fields.get("value"), Some("east:4"));
    client.expect(reply::NOT_FOUND, value(request::GET_KV, "b")).await;
    assert_eq!(json::from_slice::<Table>(&client.ok(value(request::LIST_KV, "")).await.body).unwrap().table.len(), 1);
    client.ok(register("east", 0, &["a", "b"])).await;
    assert_eq!(client.route("a").await.unwrap().order_topic_conf.as_deref(), Some("east:4"));
    let config = client.ok(Command::new(request::NAME_SERVER_CONFIG)).await.body;
    assert!(str::from_utf8(&config).unwrap().contains("\norderMessageEnable=true\n"));
}
