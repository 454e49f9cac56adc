//! The folder `joined`: that of the only node of a cluster, with its catalog and one shard.

use std::fs;
use std::path::Path;

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use super::{PARTS, copy};
use crate::harness::{Home, Nodes, send};
use crate::support::copy_folder;

fn lone_node(home: &Home) -> Nodes {
    let mut nodes = Nodes::new(1);
    nodes.arguments = vec!["--set".into(), "mappedFileSizeCommitLog=32768".into()];
    if home.path("joined").exists() {
        copy_folder(&home.path("joined"), &nodes.folder(0));
    }
    nodes
}

fn has_checkpoint(log: &Path) -> bool {
    ["checkpoint.0", "checkpoint.1"].iter().any(|name| fs::metadata(log.join(name)).unwrap().len() > 100)
}

/// The first part ends in a checkpoint, and the second with a kill.
pub async fn write(home: &Home) {
    let mut nodes = lone_node(home);
    for part in PARTS {
        // A new zone makes a new map.
        nodes.start_with(0, &["--zone", part]);
        nodes.settled(1).await;
        nodes.run(&format!("topic create orders-{part} --queues 1"));
        nodes.run(&format!("topic create deleted-{part}"));
        nodes.run(&format!("topic delete deleted-{part} --yes"));
        nodes.run(&format!("group update billing-{part} --max-retries 5 --create"));
        nodes.client(0, "shard-1").await.ok(send(&format!("orders-{part}"), 0, "", part)).await;
        if part == PARTS[0] {
            let client = nodes.client(0, "shard-1").await;
            for retries in 1.. {
                if ["catalog", "shards/shard-1"].iter().all(|log| has_checkpoint(&nodes.folder(0).join(log))) {
                    break;
                }
                let group = serde_json::json!({"groupName": "ballast", "retryMaxTimes": retries});
                client.ok(Command::new(request::PUT_GROUP).json(&group)).await;
            }
        }
        if part == PARTS[0] {
            nodes.take(0).stop();
        } else {
            // The catalog forgets deletions once a minute.
            tokio::time::sleep(std::time::Duration::from_secs(64)).await;
            nodes.take(0).kill();
        }
    }
    fs::rename(nodes.folder(0), home.path("joined")).unwrap();
}

#[tokio::test]
async fn joined_folder_of_format_2_opens_whole() {
    let nodes = lone_node(&copy(2)).begin().await;
    let client = nodes.client(0, "shard-1").await;
    for part in PARTS {
        assert_eq!(nodes.shards_of(0, &format!("orders-{part}")).await, ["shard-1"]);
        assert_eq!(client.read_queue(&format!("orders-{part}"), 0).await, [part]);
        assert_eq!(nodes.shards_of(0, &format!("deleted-{part}")).await, [""; 0]);
        client
            .expect(reply::NO_TOPIC, Command::new(request::TOPIC_CONFIG).field("topic", &*format!("deleted-{part}")))
            .await;
        let group = client.ok(Command::new(request::GROUP_CONFIG).field("group", &*format!("billing-{part}"))).await;
        assert!(str::from_utf8(&group.body).unwrap().contains(r#""retryMaxTimes":5"#));
    }
    nodes.run("topic create later");
}
