//! Waiting until a joined cluster is at rest: its map is as it should be, and every node is as the map says.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Position;
use ogive_model::cluster::{CATALOG, ClusterMap};
use ogive_service::Service;
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use super::placement::{Lack, Layout, require};
use crate::check::{Check, check, count};
use crate::client::{Client, Draft};
use crate::cluster::World;
use crate::cluster::node::{node_name, node_named};
use crate::machine::log_end;
use crate::time::{millis, now, seconds};

pub const SETTLES: Check = Check::new("joined: after the faults every node is as the map says, and takes writes");

/// A shard whose founder has died is given up after 30 s, and only then made anew.
const SETTLING_TIME: Duration = seconds(70);
const PROBE_TIME: Duration = seconds(20);
const POLL: Duration = millis(250);

impl World {
    /// Ends the faults, starts the nodes that are meant to run, and waits until nothing is left to move.
    pub async fn settle(&'static self) {
        self.heal();
        let deadline = now() + SETTLING_TIME;
        // A node that had just been taken for dead, or had just come back, shows in the second look.
        let mut earlier = None;
        let map = loop {
            self.start_all();
            match self.judge_joined() {
                Ok(map) if earlier == Some(map.version) => break map,
                Ok(map) => earlier = Some(map.version),
                Err((check, lack)) => {
                    debug!("the cluster has not settled: {lack}");
                    assert!(now() < deadline, "[{}] {lack}", check.name);
                    earlier = None;
                }
            }
            sleep(if earlier.is_some() { seconds(1) } else { POLL }).await;
        };

        info!("the cluster has settled");
        count(SETTLES.name);
        Layout::new(self, &map).count_checks();
        for (name, shard) in &map.shards {
            let members = shard.placement.replicas.iter().map(|node| node_named(node)).collect();
            self.shards[self.shard_named(name)].members.replace(members);
        }
        self.lacks_copies.set(false);
        self.history.borrow_mut().calm.begin();
    }

    fn judge_joined(&self) -> Result<Arc<ClusterMap>, Lack> {
        let map = self.map().ok_or((&SETTLES, "there is no map".into()))?;
        for number in self.joined_nodes() {
            require(&SETTLES, map.nodes.contains_key(&node_name(number)), || format!("n{number} is not in the map"))?;
        }
        Layout::new(self, &map).judge()?;
        for number in self.joined_nodes() {
            self.judge_node(number, &map).map_err(|lack| (&SETTLES, format!("n{number} {lack}")))?;
        }
        Ok(map)
    }

    fn judge_node(&self, number: usize, map: &ClusterMap) -> Result<(), String> {
        let name = node_name(number);
        self.inspect(number, |catalog| judge_replicas(catalog, &name, map)).ok_or("is not serving")??;
        if self.node(number).process.as_ref().unwrap().is_terminating {
            return Err("does not stop".into());
        }
        let on_disk = BTreeSet::from_iter(self.shards_on(number).into_iter().map(|shard| &self.shards[shard].name));
        let held = map.shards.iter().filter(|(_, shard)| shard.placement.is_held_by(&name));
        if !on_disk.iter().copied().eq(held.map(|(shard, _)| shard)) {
            return Err(format!("has {on_disk:?} on its disk"));
        }
        Ok(())
    }
}

fn judge_replicas(catalog: &Service, node: &str, map: &ClusterMap) -> Result<(), String> {
    let cluster = catalog.cluster().unwrap();
    let version = cluster.catalog().committed_map().map(|own| own.version);
    if version != Some(map.version) {
        return Err(format!("has map {version:?}, and not {}", map.version));
    }
    catalog.readiness().map_err(|reason| format!("is not ready: {reason}"))?;

    let leaders = cluster.mesh().leaders();
    for (log, placement) in map.placements() {
        let leader = leaders.get(log).ok_or_else(|| format!("knows no leader of {log}"))?;
        let is_wanted = placement.leader.as_ref().is_some_and(|wanted| map.nodes[wanted].id == leader.node);
        let is_founded = log == CATALOG || map.shards[log].is_founded;
        if !is_wanted || !is_founded || leader.replica.settled != Some(placement.epoch) {
            let name = map.node_with(leader.node).map(|(name, _)| name);
            return Err(format!("sees {name:?} lead {log} with {:?}, and not {placement:?}", leader.replica));
        }
        if placement.is_held_by(node) && cluster.local(log).is_none_or(|replica| replica.is_catching_up()) {
            return Err(format!("does not vote on {log}"));
        }
    }
    Ok(())
}

/// Has the client's shard take a send, waits until each of its copies has that, and returns where it lies.
pub async fn probe(client: &Client) -> Position {
    let world = client.world;
    let shard = &world.shards[client.topic.shard];
    let send = async {
        client.create_topic(client.topic, "").await;
        client.send_until_acknowledged(&Draft::new(client.topic)).await.position
    };
    let sent = timeout(PROBE_TIME, send).await;
    check!(SETTLES if false, sent.is_ok(), "{} takes no send", shard.name);
    let position = sent.unwrap();

    let deadline = now() + PROBE_TIME;
    let members = shard.members.borrow().clone();
    while let Some(node) = members.iter().find(|node| log_end(&world.disk(**node), &shard.folder) <= position) {
        check!(SETTLES if false, now() < deadline, "n{node} lacks {position} of {}", shard.name);
        sleep(millis(50)).await;
    }
    position
}
