//! Topics and groups exist once, whichever node is asked.

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::access::grpc;
use crate::harness::{Nodes, assert_contains, eventually, send};

const SHARDS: [&str; 3] = ["shard-1", "shard-2", "shard-3"];

fn put_topic(topic: &str, queues: u32) -> Command {
    let put = Command::new(request::PUT_TOPIC).field("topic", topic).field("defaultTopic", "TBW102").field("perm", 6);
    put.field("readQueueNums", queues).field("writeQueueNums", queues).field("topicFilterType", "SINGLE_TAG")
}

fn put_group(group: &str) -> Command {
    Command::new(request::PUT_GROUP).json(&serde_json::json!({"groupName": group, "retryMaxTimes": 3}))
}

#[tokio::test]
async fn topics_exist_once_however_they_are_made_and_reach_a_node_that_was_away() {
    let mut nodes = Nodes::running(3).await;
    nodes.run("topic create narrow --shards 1 --queues 2");
    nodes.run("topic create doomed");
    for node in 0..3 {
        assert_eq!(nodes.shards_of(node, "narrow").await.len(), 1);
        assert_eq!(nodes.shards_of(node, "doomed").await, SHARDS);
    }
    assert_contains(&nodes.refused("topic create wide --shards 4"), "3");
    assert_contains(&nodes.refused("topic update doomed --shards 2"), "shards");

    nodes.take(2).stop();
    nodes.until("n3 is down", |status| !status.is_up("n3")).await;
    nodes.run("topic update narrow --shards 2 --yes");
    nodes.run("topic delete doomed --yes");
    nodes.client(1, "shard-1").await.ok(put_group("billing")).await;
    nodes.client(1, "shard-1").await.ok(send("first-use", 0, "", "a")).await;
    // As mqadmin does with `-b`.
    nodes.client(0, "shard-2").await.ok(put_topic("by-tool", 2)).await;
    nodes.client(0, "shard-3").await.ok(put_topic("by-tool", 5)).await;

    nodes.start(2);
    eventually("n3 has the last topic", async || nodes.shards_of(2, "by-tool").await == SHARDS[1..]).await;
    assert_eq!(nodes.shards_of(2, "narrow").await.len(), 2);
    assert_eq!(nodes.shards_of(2, "doomed").await, [""; 0]);
    eventually("first use counts everywhere", async || nodes.shards_of(2, "first-use").await == SHARDS).await;
    let route = nodes.name_server(2).await.route("by-tool").await.unwrap();
    assert_eq!(Vec::from_iter(route.queue_datas.iter().map(|queues| queues.write_queue_nums)), [5, 5]);
    for shard in SHARDS {
        let client = nodes.client(2, shard).await;
        client.expect(reply::NO_TOPIC, Command::new(request::TOPIC_CONFIG).field("topic", "doomed")).await;
        let group = client.ok(Command::new(request::GROUP_CONFIG).field("group", "billing")).await;
        assert_contains(str::from_utf8(&group.body).unwrap(), r#""retryMaxTimes":3"#);
    }
}

#[tokio::test]
async fn dashboard_deletes_a_groups_topic_shard_by_shard_and_a_route_returns_while_its_topic_exists() {
    const RETRIES: &str = "%RETRY%billing";
    let nodes = Nodes::running(3).await;
    let name_server = nodes.name_server(0).await;
    let delete = |code, topic| Command::new(code).field("topic", topic);
    nodes.run("topic create orders");
    name_server.expect(reply::ILLEGAL_OPERATION, delete(request::DELETE_ROUTE, "orders")).await;

    for shard in SHARDS {
        nodes.client(0, shard).await.ok(put_topic(RETRIES, 1)).await;
    }
    for (index, shard) in SHARDS.into_iter().enumerate() {
        nodes.client(0, shard).await.ok(delete(request::DELETE_TOPIC, RETRIES)).await;
        name_server.ok(delete(request::DELETE_ROUTE, RETRIES)).await;
        eventually("the others are listed", async || nodes.shards_of(0, RETRIES).await == SHARDS[index + 1..]).await;
    }
    assert_eq!(nodes.shards_of(0, "orders").await, SHARDS);
}

#[tokio::test]
async fn every_node_answers_for_every_shard_and_a_later_shard_has_the_groups() {
    let mut nodes = Nodes::running(3).await;
    nodes.client(1, "shard-1").await.ok(put_group("billing")).await;
    nodes.run("topic create orders");
    nodes.start(3);
    nodes.settled(4).await;
    let group =
        nodes.client(0, "shard-4").await.ok(Command::new(request::GROUP_CONFIG).field("group", "billing")).await;
    assert_contains(str::from_utf8(&group.body).unwrap(), r#""retryMaxTimes":3"#);

    for shard in SHARDS {
        for node in 0..4 {
            nodes.store(node, shard, &format!("through {node}")).await;
        }
        assert_eq!(nodes.stored(3, shard).await, ["through 0", "through 1", "through 2", "through 3"]);
    }
    for node in 0..4 {
        let endpoint = grpc::Endpoint::connect(nodes.node(node)).await;
        assert_eq!(endpoint.call("SendMessage", None, grpc::send(&format!("over-grpc-{node}"))).await, grpc::OK);
    }
}

#[tokio::test]
async fn key_that_is_changed_at_one_shard_holds_on_every_node() {
    let mut nodes = Nodes::running(3).await;
    let change = |line: &str| Command::new(request::CHANGE_BROKER_CONFIG).body(line.as_bytes().to_vec());
    let client = nodes.client(0, "shard-1").await;
    client.ok(change("fileReservedTime=168")).await;
    for shard in SHARDS {
        assert_eq!(nodes.client(0, shard).await.config().await["fileReservedTime"], "168");
    }
    assert_contains(&client.call(change("brokerPermission=4")).await.header.remark, "every shard");
    nodes.take(2).kill();
    assert_contains(&client.call(change("fileReservedTime=24")).await.header.remark, "but not on n3");
}
