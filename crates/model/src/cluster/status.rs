//! How a cluster is at one moment, as an operator sees it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::map::ClusterMap;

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
}

/// How one shard is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardStatus {
    /// The node that leads it, if one of the cluster does.
    pub leader: Option<String>,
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
}
