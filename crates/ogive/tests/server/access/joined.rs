//! Access control in a joined cluster, where users exist once.

use super::*;
use crate::harness::{Nodes, eventually, send};

async fn connect(nodes: &Nodes, node: usize, port: u16, user: &str) -> Client {
    let address = SocketAddr::from((nodes.hosts[node], port));
    eventually("the port is open", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
    sign_in(address, user, &format!("{SECRET}{user}")).await
}

#[tokio::test]
async fn user_is_made_once_and_judged_alike_on_every_shard_and_by_a_later_node() {
    const SHARD_PORTS: [u16; 3] = [10911, 10915, 10919];
    let mut nodes = Nodes::new(2);
    nodes.arguments = ["--set", GUARDED, "--set", "clusterSecret=ours,tls.enable=true"].map(String::from).into();
    (0..2).for_each(|node| nodes.start(node));
    let admin = connect(&nodes, 1, SHARD_PORTS[1], "admin").await;
    eventually("it takes a send", async || admin.call(send("open", 0, "", "a")).await.header.code == 0).await;
    admin.ok(create_user("al", "Normal")).await;
    admin.ok(grant("al", &["Allow Pub Topic:open"])).await;

    nodes.start(2);
    let widen = "topic update open --shards 2 --yes --user admin --password secret-of-admin";
    eventually("the cluster has formed", async || nodes.output(widen).status.success()).await;
    for node in 0..3 {
        for port in &SHARD_PORTS[..2] {
            let client = connect(&nodes, node, *port, "al").await;
            eventually("it knows the user", async || client.call(send("open", 0, "", "b")).await.header.code == 0)
                .await;
            client.expect(DENIED, send("closed", 0, "", "c")).await;
            Client::connect((nodes.hosts[node], *port).into()).await.expect(DENIED, send("open", 0, "", "d")).await;
        }
        let endpoint = grpc::Endpoint::connect(nodes.node(node)).await;
        let sends = async |topic| endpoint.call("SendMessage", Some(("al", "secret-of-al")), grpc::send(topic)).await;
        assert_eq!((sends("open").await, sends("closed").await), (grpc::OK, grpc::FORBIDDEN));

        let drain = Command::new(request::DRAIN_CLUSTER_NODE).field("node", "n1").field("drained", true);
        let put_topic = Command::new(request::PUT_TOPIC).field("topic", "made").field("perm", 6);
        let put_topic = put_topic.field("readQueueNums", 1).field("writeQueueNums", 1);
        for request in [drain, put_topic, Command::new(request::CLUSTER_STATUS)] {
            nodes.name_server(node).await.expect(DENIED, request.clone()).await;
            connect(&nodes, node, 9876, "al").await.expect(DENIED, request).await;
        }
        let client = connect(&nodes, node, SHARD_PORTS[0], "al").await;
        client.expect(DENIED, Command::new(request::READ_BACKUP).field("catalog", true)).await;
    }

    nodes.arguments = ["--set", "clusterSecret=ours,tls.enable=true"].map(String::from).into();
    let (mut unguarded, _) = Server::launch(&mut nodes.command(3));
    eventually("a node without access control ends", async || !unguarded.is_running()).await;
    assert!(unguarded.log().contains("would let anyone in"));

    admin.ok(Command::new(request::DELETE_USER).field("username", "al")).await;
    for node in 0..3 {
        connect(&nodes, node, SHARD_PORTS[0], "al").await.expect(DENIED, send("open", 0, "", "e")).await;
    }

    nodes.take(2).kill();
    nodes.start(2);
    let findings = || nodes.output("doctor --user admin --password secret-of-admin").stdout;
    let is_found = async || String::from_utf8(findings()).unwrap().contains("error: open-node (n3)");
    eventually("the doctor finds a member that has lost its access control", is_found).await;
}
