//! How a cluster is at one moment, as an operator sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::map::{ClusterMap, Placement};

/// What is wanted of a cluster, and how far it is so.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The name of the node that has answered.
    pub seen_by: String,
    /// What is wanted.
    pub map: ClusterMap,
    /// By name, for each node of the map.
    pub nodes: BTreeMap<String, NodeStatus>,
    /// By name, for each shard of the map and for the catalog.
    pub shards: BTreeMap<String, ShardStatus>,
    /// `rebuildDeadNodeAfter`, in milliseconds.
    pub rebuild_after_ms: u64,
    /// Where a node of another cluster is, if one of the two clusters counts a node of the other as its own.
    pub stranger: Option<String>,
}

/// How one node is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    /// For how long it has not answered, if it is down.
    pub down_for_ms: Option<u64>,
    /// Why the last call to it has failed, if it is down.
    pub error: Option<String>,
    /// It has been told to stop.
    pub is_stopping: bool,
    /// Its release of Ogive.
    pub version: Option<String>,
    /// How much of its disk is in use, from 0 to 1.
    pub disk_used: Option<f64>,
    /// Why one of its replicas cannot write.
    pub fault: Option<String>,
    /// Whether it checks who its clients are, if it is up.
    pub authenticates: Option<bool>,
}

/// How one shard is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardStatus {
    /// The node that leads it, if one of the cluster does.
    pub leader: Option<String>,
    /// It is led by a member of its former group that has yet to join.
    pub is_led_by_outsider: bool,
    /// Whether the nodes that are to vote do so.
    pub is_settled: bool,
    /// About how much each running node has of it, in bytes.
    pub bytes: BTreeMap<String, u64>,
    /// How many topics lie on it, the brokers' own included.
    pub topics: usize,
}

impl ClusterStatus {
    /// Whether the node of this name answers.
    pub fn is_up(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|status| status.down_for_ms.is_none())
    }

    /// The logs of which `node` must keep a copy, the catalog's votes included.
    pub fn held_by<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a str> {
        self.map.placements().filter(move |(_, placement)| placement.is_held_by(node)).map(|(name, _)| name)
    }

    /// The node that leads `shard`.
    pub fn leader_of(&self, shard: &str) -> Option<&str> {
        self.shards.get(shard)?.leader.as_deref()
    }

    /// Whether nobody leads `shard`, within the cluster or outside it.
    pub fn lacks_leader(&self, shard: &str) -> bool {
        self.shards.get(shard).is_none_or(|shard| shard.leader.is_none() && !shard.is_led_by_outsider)
    }

    /// For how long a node has not answered, if it is down.
    pub fn down_for(&self, node: &str) -> Option<Duration> {
        self.nodes.get(node)?.down_for_ms.map(Duration::from_millis)
    }

    /// How long it is until the copies of a node that is down are rebuilt elsewhere.
    pub fn until_rebuild(&self, node: &str) -> Option<Duration> {
        Some(Duration::from_millis(self.rebuild_after_ms).saturating_sub(self.down_for(node)?))
    }

    /// Whether an operator wants `node` to hold nothing.
    pub fn is_draining(&self, node: &str) -> bool {
        self.map.nodes.get(node).is_some_and(|entry| entry.is_draining)
    }

    /// The whole copies on nodes that are up.
    pub fn running_copies(&self, placement: &Placement) -> usize {
        placement.holders().filter(|node| self.is_up(node) && !placement.is_arriving_at(node)).count()
    }

    /// How many copies a log is to have.
    pub fn wanted_copies(&self, placement: &Placement) -> usize {
        let staying = self.map.nodes.values().filter(|node| !node.is_draining).count();
        staying.min(ClusterMap::COPIES).max(placement.replicas.len())
    }

    /// How many nodes must join before `node` can give up all its copies. One that is only briefly down still counts.
    pub fn nodes_lacking_for_drain(&self, node: &str) -> usize {
        let is_dead = |other: &str| self.until_rebuild(other) == Some(Duration::ZERO);
        let others = self.map.nodes.keys().filter(|other| *other != node);
        let takers = others.filter(|other| !self.is_draining(other) && !is_dead(other)).count();
        let held = self.map.placements().filter(|(_, placement)| placement.is_held_by(node));
        let copies = held.map(|(_, placement)| placement.replicas.len()).max().unwrap_or(0);
        copies.min(ClusterMap::COPIES).saturating_sub(takers)
    }
}
