//! A folder from before `--join` becomes a shard.

use std::path::Path;

use ogive_protocol::body::ClusterInfo;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Group, Nodes, Server, assert_contains, eventually, offset, send};

/// Has a broker of this name store one message and one offset.
async fn fill(command: &mut std::process::Command, folder: &Path, name: &str) {
    let server = Server::start(command.args(["--set", &format!("brokerName={name}"), "--data"]).arg(folder));
    let client = server.broker().await;
    client.ok(send("orders", 0, "", name)).await;
    client.ok(send(&format!("only-on-{name}"), 0, "", name)).await;
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;
    drop(client);
    server.stop();
}

#[tokio::test]
async fn plain_folder_and_a_masters_become_shards_and_gain_copies() {
    let mut nodes = Nodes::new(3);
    fill(&mut nodes.home.plain(), &nodes.folder(1), "plain").await;
    fill(&mut nodes.home.broker(), &nodes.folder(2), "master").await;
    fill(&mut nodes.home.plain(), &nodes.folder(3), "plain").await;
    nodes.start(0);
    nodes.start_with(1, &["--set", "brokerName=plain"]);
    nodes.start_with(2, &["--set", "brokerName=master"]);
    nodes.settled(3).await;
    eventually("the topic is on both", async || nodes.shards_of(0, "orders").await == ["master", "plain"]).await;
    assert_eq!(nodes.shards_of(0, "only-on-master").await, ["master"]);

    let (mut namesake, _) = Server::launch(nodes.command(3).args(["--set", "brokerName=plain"]));
    eventually("the namesake ends", async || !namesake.is_running()).await;
    assert_contains(&namesake.log(), "the cluster has a shard plain already");
    let untouched = Server::start(nodes.home.plain().arg("--data").arg(nodes.folder(3)));
    assert_eq!(untouched.broker().await.read_queue("orders", 0).await, ["plain"]);

    nodes.take(1).kill();
    nodes.store(0, "plain", "later").await;
    assert_eq!(nodes.stored(0, "plain").await, ["plain", "later"]);
    let committed = nodes.client(0, "plain").await.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await;
    assert_eq!(committed, 1);

    // The folder knows its shard's name from now on.
    nodes.start(1);
    nodes.settled(3).await;
    nodes.take(2).kill();
    nodes.store(0, "master", "later").await;
    assert_eq!(nodes.stored(1, "master").await, ["master", "later"]);
}

#[tokio::test]
async fn former_name_server_is_not_given_a_port_that_still_serves_another_shard() {
    let mut nodes = Nodes::new(2);
    let former = Server::start(&mut nodes.home.name_server());
    nodes.arguments = vec!["--set".into(), format!("namesrvAddr={}", former.name_server_address())];
    for (node, name) in ["east", "west"].into_iter().enumerate() {
        fill(&mut nodes.home.plain(), &nodes.folder(node), name).await;
        nodes.start_with(node, &["--set", &format!("brokerName={name}")]);
    }
    // Both have served at the first shard's port, and now each has a copy of the other's shard.
    nodes.settled(2).await;
    let name_server = former.name_server().await;
    let mut addresses = Vec::new();
    eventually("the other replicas are registered", async || {
        let listed = name_server.ok(Command::new(request::CLUSTER_INFO)).await;
        let shards = json::from_slice::<ClusterInfo>(&listed.body).unwrap().broker_addr_table.into_values();
        addresses = shards.flat_map(|shard| shard.broker_addrs.into_values()).collect();
        addresses.len() >= 3
    })
    .await;
    let first_port = addresses.iter().filter(|address| address.ends_with(":10911"));
    assert_eq!(first_port.count(), 1, "{addresses:?}");
}

#[tokio::test]
async fn failover_group_joins_node_by_node_and_then_moves_like_any_shard() {
    let mut group = Group::running().await;
    let mut nodes = Nodes::running(1).await;
    let mut expected = vec!["first".to_owned()];
    for member in 0..3 {
        group.take(member).stop();
        std::fs::rename(&group.folders[member], nodes.folder(member + 1)).unwrap();
        nodes.start_with(member + 1, &["--set", &format!("brokerName=broker-a,dLegerSelfId=n{member}")]);
        expected.push(format!("{member} has joined"));
        nodes.store(member + 1, "broker-a", expected.last().unwrap()).await;
        if member == 0 {
            let status = nodes.until("the others lead", |status| !status.lacks_leader("broker-a")).await;
            let findings = status.findings().into_iter().filter(|finding| finding.node == "broker-a");
            assert_eq!(Vec::from_iter(findings.map(|finding| finding.kind)), ["half-joined"]);
        }
    }
    let status = nodes.settled(4).await;
    assert_eq!(nodes.shards_of(0, "orders").await, ["broker-a"]);

    let leaving = status.map.shards["broker-a"].placement.leader.clone().unwrap();
    nodes.run(&format!("cluster drain {leaving} --wait"));
    assert_eq!(nodes.stored(0, "broker-a").await, expected);
}

#[tokio::test]
async fn member_that_never_joins_can_be_given_up() {
    let mut group = Group::running().await;
    let mut nodes = Nodes::new(3);
    for member in 0..3 {
        group.take(member).stop();
    }
    for member in 0..2 {
        std::fs::rename(&group.folders[member], nodes.folder(member)).unwrap();
        nodes.start_with(member, &["--set", &format!("brokerName=broker-a,dLegerSelfId=n{member}")]);
    }
    eventually("it is ready before the cluster", async || nodes.node(0).http().ask("GET /readyz", "").await.0 == 200)
        .await;
    nodes.start(2);
    nodes.until("all have joined", |status| status.map.nodes.len() == 3).await;
    nodes.store(2, "broker-a", "second").await;
    nodes.run("cluster remove broker-a/n2");
    nodes.settled(3).await;
    nodes.take(0).kill();
    nodes.store(2, "broker-a", "third").await;
    assert_eq!(nodes.stored(2, "broker-a").await, ["first", "second", "third"]);
}
