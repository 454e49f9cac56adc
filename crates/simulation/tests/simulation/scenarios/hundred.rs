//! A joined cluster of a hundred nodes.

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::client::{Client, Draft, Reply, Topic, requests};
use crate::cluster::{Joined, Plan, World};
use crate::time::{millis, now, pick, seconds};
use crate::{audit, seed};

const NODES: usize = 100;
const FOUNDERS: usize = 3;
const ZONES: usize = 3;
/// They are of one zone, so no shard loses two copies. The first is a founder, and votes on the catalog.
const DYING: [usize; 3] = [0, 30, 60];

fn topic_on(shard: usize) -> Topic {
    Topic { name: "wide", shard, queues: 1 }
}

#[test]
#[ignore = "it takes minutes"]
fn a_hundred_nodes_share_the_work_evenly_and_outlive_three_of_them() {
    let joined = Joined { founders: FOUNDERS, machines: NODES, zones: ZONES, has_bad_disks: false };
    // A segment must hold several maps, or each change costs every node a checkpoint.
    let plan = Plan { shards: Vec::new(), segment_bytes: 256 << 10, ..Plan::of_joined(joined) };
    seed::run_all(1, |_| {
        World::simulate(plan, async |world| {
            world.start_all();
            for number in FOUNDERS..NODES {
                world.join(number, (0..FOUNDERS).collect());
            }
            world.settle().await;
            let shards = Vec::from_iter((0..world.shards.len()).filter(|shard| world.is_founded(*shard)));
            assert_eq!(shards.len(), NODES);

            create_topic(world).await;
            join_all(shards.iter().map(|shard| send(world, *shard))).await;
            for number in DYING {
                world.lose(number);
            }
            join_all(shards.iter().map(|shard| send(world, *shard))).await;
            world.settle().await;
            join_all(shards.iter().map(|shard| read_back(world, *shard))).await;
        });
    });
}

async fn create_topic(world: &'static World) {
    let put = requests::put_topic(topic_on(0), "").field("shards", NODES);
    let reply = Client::new(world, topic_on(0)).call_name_server(NODES - 1, &put).await;
    assert!(reply.as_ref().is_some_and(Reply::is_ok), "{:?}", reply.as_ref().map(Reply::describe));
}

async fn read_back(world: &'static World, shard: usize) {
    let client = Client::new(world, topic_on(shard));
    audit::audit_topic_at(&client, pick(&world.joined_nodes()), client.topic).await;
}

/// Through any node, which seldom holds the shard.
async fn send(world: &'static World, shard: usize) {
    let client = Client::new(world, topic_on(shard));
    let draft = Draft::new(client.topic);
    let deadline = now() + seconds(10);
    while client.send_at(pick(&world.joined_nodes()), &draft).await.is_none() {
        assert!(now() < deadline, "{} takes no send", client.shard_name());
        sleep(millis(200)).await;
    }
}
