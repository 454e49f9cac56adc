//! A whole cluster is backed up while it runs, and restored elsewhere.

use ogive_protocol::code::request;

use crate::harness::{Nodes, assert_contains, offset};

const SHARDS: [&str; 3] = ["shard-1", "shard-2", "shard-3"];

#[tokio::test]
async fn backup_is_restored_at_other_addresses() {
    let old = Nodes::running(3).await;
    old.run("topic create orders --queues 1");
    for shard in SHARDS {
        old.store(0, shard, shard).await;
    }
    old.client(0, "shard-3").await.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;
    let backup = old.home.path("backup").display().to_string();
    old.run(&format!("cluster backup {backup}"));
    assert_contains(&old.refused(&format!("cluster backup {backup}")), "exists");

    let new = Nodes::new(3);
    old.run(&format!("restore {backup} --only catalog,shard-1 --data {}", new.folder(0).display()));
    old.run(&format!("restore {backup} --only shard-2,shard-3 --data {}", new.folder(2).display()));
    let new = new.begin().await;
    assert_eq!(new.shards_of(1, "orders").await, SHARDS);
    for shard in SHARDS {
        new.store(1, shard, "after").await;
        assert_eq!(new.stored(1, shard).await, [shard, "after"]);
        assert_eq!(old.stored(1, shard).await, [shard]);
    }
    assert_eq!(new.client(1, "shard-3").await.number("offset", offset(request::GROUP_OFFSET, "orders", 0)).await, 1);
}

#[tokio::test]
async fn last_node_begins_a_cluster_anew() {
    let mut nodes = Nodes::running(3).await;
    nodes.store(0, "shard-2", "before").await;
    let survivor = nodes.settled(3).await.shards["shard-2"].leader.clone().unwrap();
    let survivor = survivor.strip_prefix('n').unwrap().parse::<usize>().unwrap() - 1;
    (0..3).for_each(|node| nodes.take(node).kill());

    let restore = nodes.home.bare().args(["restore", "--new-cluster", "--data"]).arg(nodes.folder(survivor)).output();
    assert!(restore.as_ref().unwrap().status.success(), "{restore:?}");
    nodes.seeds = vec![survivor];
    let nodes = nodes.begin().await;
    nodes.store(survivor, "shard-2", "after").await;
    assert_eq!(nodes.stored(survivor, "shard-2").await, ["before", "after"]);
}

#[tokio::test]
async fn shard_that_is_not_restored_can_be_given_up() {
    let old = Nodes::running(2).await;
    old.run("topic create orders --queues 1");
    let backup = old.home.path("backup").display().to_string();
    old.run(&format!("cluster backup {backup}"));
    let mut new = Nodes::new(1);
    old.run(&format!("restore {backup} --only catalog,shard-2 --data {}", new.folder(0).display()));
    new.start(0);
    new.store(0, "shard-2", "after").await;

    assert_contains(&new.refused("cluster remove shard-2"), "is a shard");
    new.run("cluster remove shard-1");
    assert_eq!(new.shards_of(0, "orders").await, ["shard-2"]);
    new.run(&format!("cluster backup {backup}-2"));
}
