//! Shards with automatic failover that meet one trouble each, which a random run seldom brings or does not judge, and a
//! joined cluster that is larger than that of any such run.

mod clocks;
mod copies;
mod hundred;
mod members;
mod restores;

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_service::Service;
use ogive_service::health::NotReady;
use tokio::time::sleep;

use crate::client::{Client, Draft, Topic};
use crate::cluster::{Plan, Replication, World};
use crate::time::{millis, now, seconds};
use crate::{audit, seed};

/// Long enough for several elections, so what has not happened by then will not.
const LONG: Duration = seconds(8);
const PATIENCE: Duration = seconds(120);
const KEPT: Topic = Topic { name: "kept", shard: 0, queues: 1 };
/// Its messages go within seconds, so a node that has missed many needs a copy of the files.
const FLEETING: Topic = Topic { name: "fleeting", shard: 0, queues: 1 };

/// One shard, and an operator who waits for each step.
#[derive(Clone, Copy)]
struct Shard {
    world: &'static World,
}

/// Runs a script on a shard whose founders all run and vote, and have some sealed segments.
fn play(seeds: u64, founders: usize, machines: usize, script: impl AsyncFnOnce(Shard) + Send + 'static) {
    play_on(seeds, Plan::new(Replication::Failover { founders, machines }), script);
}

fn play_on(seeds: u64, plan: Plan, script: impl AsyncFnOnce(Shard) + Send + 'static) {
    seed::run_all(seeds, |_| {
        World::simulate(plan, async |world| {
            world.found().await;
            let client = Client::new(world, KEPT);
            client.create_topic(KEPT, "").await;
            client.create_topic(FLEETING, "+retention.age=1s").await;
            let shard = Shard { world };
            shard.write(10).await;
            shard.converge().await;
            script(shard).await;
        });
    });
}

impl Shard {
    async fn until(self, what: &str, is_so: impl Fn() -> bool) {
        let deadline = now() + PATIENCE;
        while !is_so() {
            assert!(now() < deadline, "gave up waiting until {what}");
            sleep(millis(50)).await;
        }
    }

    fn leader(self) -> Option<usize> {
        self.world.leader(0)
    }

    /// The numbers of the leader, and of the founders after it.
    fn roles<const COUNT: usize>(self) -> [usize; COUNT] {
        std::array::from_fn(|nth| (self.leader().unwrap() + nth) % COUNT)
    }

    fn readiness(self, node: usize) -> Result<(), NotReady> {
        self.world.inspect(node, Service::readiness).unwrap()
    }

    /// Has the leader acknowledge a message, and returns where that lies.
    async fn send(self, draft: &Draft) -> ogive_model::Position {
        let client = Client::new(self.world, KEPT);
        let deadline = now() + PATIENCE;
        loop {
            if let Some(leader) = self.leader()
                && let Some(receipt) = client.send_at(leader, draft).await
            {
                return receipt.position;
            }
            assert!(now() < deadline, "no leader takes a send");
            sleep(millis(100)).await;
        }
    }

    /// Sends so many small messages that are kept, and as many large ones that are not.
    async fn write(self, count: usize) {
        for _ in 0..count {
            self.send(&Draft::new(KEPT)).await;
            self.send(&Draft { padding: self.world.plan.segment_bytes as usize / 4, ..Draft::new(FLEETING) }).await;
        }
    }

    /// Waits until the nodes that run vote and have caught up, and checks that they hold all that was acknowledged.
    async fn converge(self) {
        let machines = self.world.shards[0].machines.clone();
        self.converge_on(&Vec::from_iter(machines.filter(|node| self.world.node(*node).process.is_some()))).await;
    }

    async fn converge_on(self, nodes: &[usize]) {
        let position = self.send(&Draft::new(KEPT)).await;
        let deadline = now() + PATIENCE;
        while let Err(lack) = self.world.have_caught_up(&BTreeSet::from_iter(nodes.iter().copied()), position).await {
            assert!(now() < deadline, "the logs do not become the same: {lack}");
            sleep(millis(200)).await;
        }
        audit::audit_replicas(&Client::new(self.world, KEPT), nodes, position).await;
    }

    fn start(self, nodes: &[usize]) {
        for node in nodes {
            self.world.start(*node);
        }
    }

    fn replace_disks(self, nodes: &[usize]) {
        for node in nodes {
            self.world.wipe(*node);
        }
        self.start(nodes);
    }

    fn restore_as_a_shard(self, nodes: &[usize]) {
        for node in nodes {
            self.world.order_restore(*node, nodes);
        }
        self.start(nodes);
    }

    async fn add(self, node: usize) {
        let reply = self.world.add_member(self.leader().unwrap(), node).await.unwrap();
        assert!(reply.is_ok(), "{}", reply.describe());
    }

    async fn remove(self, node: usize) {
        let reply = self.world.remove_member(self.leader().unwrap(), node).await.unwrap();
        assert!(reply.is_ok(), "{}", reply.describe());
    }

    async fn count_members(self) -> usize {
        self.world.list_members(self.leader().unwrap()).await.unwrap().members.len()
    }
}
