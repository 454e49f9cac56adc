//! On which shards a topic lies.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::map::{ClusterMap, ShardEntry};
use crate::{Result, TopicSettings, ensure};

/// On how many shards a new topic lies. The Java producer tries three times, each time under another broker name.
pub const DEFAULT_WIDTH: usize = 3;

/// Where a topic is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicPlace {
    /// The names of its shards.
    pub shards: BTreeSet<String>,
    /// Of a static topic, the settings on each shard. Those differ, so each shard keeps its own and tells the catalog.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub static_parts: BTreeMap<String, TopicSettings>,
}

impl ClusterMap {
    /// The shards that can be given a topic.
    fn open_shards(&self) -> impl Iterator<Item = (&String, &ShardEntry)> {
        self.shards.iter().filter(|(_, shard)| shard.is_founded && !shard.placement.replicas.is_empty())
    }

    /// The width of a topic for which none is chosen. There is none until the cluster's first shards are founded, or
    /// its first topics would be narrower than the later ones.
    pub fn default_width(&self) -> Result<usize> {
        let open = self.open_shards().count();
        let is_formed = open >= DEFAULT_WIDTH || (open > 0 && self.shards.values().all(|shard| shard.is_founded));
        ensure!(is_formed, Unavailable, "the cluster is still forming its first shards");
        Ok(open.min(DEFAULT_WIDTH))
    }

    /// Adds to `shards` until `topic` lies on `width` of them.
    ///
    /// The choice follows from the topic's name, so every node can say where a topic will lie before it exists. It
    /// prefers shards whose leaders are on different nodes, so that one dead node does not stop them all.
    pub fn spread(&self, topic: &str, width: usize, shards: &mut BTreeSet<String>) -> Result<()> {
        let seed = xxh3_64(topic.as_bytes());
        let leader_of = |name: &String| self.shards.get(name).and_then(|shard| shard.placement.leader.as_ref());
        let mut leaders: Vec<_> = shards.iter().map(leader_of).collect();
        let mut candidates: Vec<_> = self.open_shards().filter(|(name, _)| !shards.contains(*name)).collect();
        let most = shards.len() + candidates.len();
        ensure!(width <= most, Invalid, "the cluster has {most} shards, so a topic cannot lie on {width}");
        candidates.sort_by_cached_key(|(name, _)| Reverse(xxh3_64_with_seed(name.as_bytes(), seed)));
        while shards.len() < width {
            let rivals = |name| leaders.iter().filter(|leader| **leader == leader_of(name)).count();
            let best = candidates.iter().enumerate().min_by_key(|(_, (name, _))| rivals(name));
            let Some((index, _)) = best else { unreachable!("there are enough candidates") };
            let (name, _) = candidates.remove(index);
            leaders.push(leader_of(name));
            shards.insert(name.clone());
        }
        Ok(())
    }
}
