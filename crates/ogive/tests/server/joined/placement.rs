//! Where copies and leaders are, as nodes come, go and die.

use std::collections::BTreeSet;
use std::fs;

use ogive_model::cluster::ClusterStatus;

use crate::harness::{Nodes, assert_contains, eventually, send};

fn is_spread_over_zones(status: &ClusterStatus) -> bool {
    status.map.placements().all(|(_, placement)| {
        let zones = BTreeSet::from_iter(placement.replicas.iter().map(|node| &status.map.nodes[node].zone));
        zones.len() == 3 && placement.moving.is_none()
    })
}

#[tokio::test]
async fn one_node_grows_to_four_and_leaves_while_no_send_fails() {
    let mut nodes = Nodes::new(1);
    nodes.start_with(0, &["--zone", "a"]);
    nodes.settled(1).await;
    nodes.store(0, "shard-1", "0").await;
    for (node, zone) in [(1, "a"), (2, "b"), (3, "c")] {
        nodes.start_with(node, &["--zone", zone]);
    }
    nodes.until("each copy has a zone of its own", is_spread_over_zones).await;
    nodes.settled(4).await;
    assert_contains(&nodes.refused("cluster remove n1"), "still holds a needed copy");

    let client = nodes.client(3, "shard-1").await;
    assert_contains(&nodes.run("cluster drain n1"), "draining n1");
    let is_drained = std::cell::Cell::new(false);
    let draining = async {
        nodes.until("n1 holds nothing", |status| status.held_by("n1").next().is_none()).await;
        is_drained.set(true);
    };
    let sending = async {
        let mut sent = 1;
        while !is_drained.get() {
            assert_eq!(client.number("queueOffset", send("orders", 0, "", sent.to_string())).await, sent);
            sent += 1;
        }
        sent
    };
    let ((), sent) = tokio::join!(draining, sending);

    nodes.run("cluster remove n1");
    let mut removed = nodes.take(0);
    eventually("it ends by itself", async || !removed.is_running()).await;
    assert_contains(&removed.log(), "this node has been removed from its cluster");
    assert!(is_spread_over_zones(&nodes.settled(3).await));
    assert_eq!(nodes.stored(1, "shard-1").await, Vec::from_iter((0..sent).map(|number| number.to_string())));
}

#[tokio::test]
async fn copies_of_a_node_that_stays_dead_are_rebuilt() {
    let mut nodes = Nodes::new(4);
    nodes.arguments = vec!["--set".into(), "rebuildDeadNodeAfter=3000".into()];
    let mut nodes = nodes.begin().await;
    nodes.run("topic create orders --shards 4");
    let shards = ["shard-1", "shard-2", "shard-3", "shard-4"];
    for shard in shards {
        nodes.store(1, shard, "before").await;
    }

    nodes.take(0).kill();
    let is_rebuilt = |status: &ClusterStatus| status.held_by("n1").next().is_none();
    let status = nodes.until("n1 holds nothing", is_rebuilt).await;
    assert!(status.map.placements().all(|(_, placement)| placement.replicas.len() == 3));
    assert_contains(&nodes.refused("cluster nodes"), "n1 has been down");

    // Only the rebuilt copies make a majority now.
    nodes.take(1).kill();
    for shard in shards {
        nodes.store(2, shard, "after").await;
        assert_eq!(nodes.stored(3, shard).await, ["before", "after"]);
    }
}

#[tokio::test]
async fn node_that_has_lost_its_folder_takes_its_place_again() {
    let mut nodes = Nodes::running(3).await;
    nodes.store(0, "shard-1", "before").await;
    let old = nodes.settled(3).await.map.nodes["n1"].id;
    nodes.take(0).kill();
    fs::remove_dir_all(nodes.folder(0)).unwrap();
    nodes.start(0);
    nodes.until("it has taken its place", |status| status.map.nodes["n1"].id != old).await;
    nodes.settled(3).await;

    nodes.take(1).kill();
    nodes.store(0, "shard-1", "after").await;
    assert_eq!(nodes.stored(0, "shard-1").await, ["before", "after"]);
}

#[tokio::test]
async fn cluster_comes_back_whole_after_all_nodes_were_killed_and_one_has_another_address() {
    let mut nodes = Nodes::running(3).await;
    nodes.store(0, "shard-2", "before").await;
    (0..3).for_each(|node| nodes.take(node).kill());
    nodes.hosts.swap(2, 5);
    (0..3).for_each(|node| nodes.start(node));
    let status = nodes.settled(3).await;
    assert_eq!(status.map.nodes["n3"].host(), nodes.hosts[2].to_string());
    nodes.store(2, "shard-2", "after").await;
    assert_eq!(nodes.stored(1, "shard-2").await, ["before", "after"]);
}

#[tokio::test]
async fn founder_that_has_begun_anew_does_not_lock_out_the_nodes_with_the_data() {
    let mut nodes = Nodes::running(1).await;
    (1..3).for_each(|node| nodes.start(node));
    nodes.settled(3).await;
    nodes.store(1, "shard-2", "before").await;
    (0..3).for_each(|node| nodes.take(node).kill());
    fs::remove_dir_all(nodes.folder(0)).unwrap();
    nodes.start(0);
    nodes.settled(1).await;

    (1..3).for_each(|node| nodes.start(node));
    eventually("it says so", async || nodes.node(1).log().contains("has founded another")).await;
    for side in &nodes.hosts[..2] {
        let findings = || String::from_utf8(nodes.output(&format!("doctor -n {side}")).stdout).unwrap();
        eventually("the doctor finds the split", async || findings().contains("error: split-cluster")).await;
    }
    nodes.take(0).kill();
    nodes.store(1, "shard-2", "after").await;
    assert_eq!(nodes.stored(2, "shard-2").await, ["before", "after"]);
}
