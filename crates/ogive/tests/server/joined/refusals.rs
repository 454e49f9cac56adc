//! A node that must not join says why, and changes nothing.

use std::fs;

use crate::harness::{Nodes, Server, assert_contains, eventually, refusal};

/// What a node logs that ends by itself, before or after it has said that it is ready.
async fn last_words(command: &mut std::process::Command) -> String {
    let (mut server, _) = Server::launch(command);
    eventually("the node ends", async || !server.is_running()).await;
    server.log()
}

#[tokio::test]
async fn stranger_is_refused_with_the_reason() {
    let mut nodes = Nodes::new(1);
    nodes.arguments = vec!["--set".into(), "clusterSecret=right".into()];
    let mut nodes = nodes.begin().await;
    let before = nodes.settled(1).await.map;

    let unreachable = format!("nodeAddress={}", nodes.hosts[5]);
    for (arguments, reason) in [
        (["--set", "clusterSecret=wrong"], "secret"),
        (["--node", "n1"], "the cluster has a node n1 already"),
        (["--set", "brokerClusterName=other"], "brokerClusterName is other"),
        (["--set", &unreachable], "the cluster cannot reach this node"),
    ] {
        assert_contains(&last_words(nodes.command(1).args(arguments)).await, reason);
        let left =
            fs::read_dir(nodes.folder(1)).map(|entries| Vec::from_iter(entries.map(|entry| entry.unwrap().path())));
        assert!(left.as_ref().map_or(true, Vec::is_empty), "{left:?} is left after {arguments:?}");
    }

    nodes.seeds = vec![2];
    nodes.start(2);
    eventually("it has founded its own", async || nodes.node(2).log().contains("has joined the cluster")).await;
    nodes.take(2).stop();
    nodes.seeds = vec![0];
    assert_contains(&last_words(&mut nodes.command(2)).await, "of another cluster");
    assert_eq!(nodes.settled(1).await.map, before);
}

#[tokio::test]
async fn node_is_ready_alone_and_says_whom_it_waits_for() {
    let mut nodes = Nodes::new(2);
    nodes.start(0);
    let absent = nodes.hosts[1].to_string();
    eventually("it names the other", async || nodes.node(0).log().contains(&absent)).await;
    assert_contains(&nodes.refused("cluster nodes"), "has yet to join its cluster");
    assert_eq!(nodes.node(0).http().ask("GET /readyz", "").await.0, 503);
    nodes.start(1);
    nodes.settled(2).await;
    eventually("it is ready", async || nodes.node(0).http().ask("GET /readyz", "").await.0 == 200).await;

    nodes.take(1).stop();
    assert_contains(&refusal(nodes.home.plain().arg("--data").arg(nodes.folder(1))), "--join");
}

#[test]
fn secret_is_required_beyond_loopback() {
    let nodes = Nodes::new(1);
    let mut command = nodes.home.bare();
    // With `-p` it calls nobody.
    command.args([
        "--listen",
        "0.0.0.0",
        "--set",
        "nodeAddress=one.invalid",
        "--join",
        "one.invalid,two.invalid",
        "-p",
    ]);
    assert_contains(&refusal(&mut command), "OGIVE_CLUSTER_SECRET");
    let printed = command.env("OGIVE_CLUSTER_SECRET", "not to be shown").stdout(std::process::Stdio::piped());
    let printed = printed.output().unwrap();
    assert!(printed.status.success() && !String::from_utf8(printed.stdout).unwrap().contains("not to be shown"));
}
