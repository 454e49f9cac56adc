//! Where a cluster's shards should be: a pure function from its map and how things stand to its next map.
//!
//! Each step makes something better that no later step makes worse, so nothing moves back and forth. The steps are, in
//! this order: ending moves, making shards, starting moves, and choosing leaders.

mod copies;
mod leaders;
mod shards;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ogive_model::Position;
use ogive_model::cluster::{CATALOG, ClusterMap, Move, Placement};

/// How things stand.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// The wall clock.
    pub now_ms: i64,
    /// The catalog's latest revision.
    pub revision: Position,
    /// A node that has been down for this long is dead.
    pub rebuild_after: Duration,
    /// By name. One that is missing counts as having just gone down.
    pub nodes: BTreeMap<String, NodeFacts>,
    /// By name, those that have a leader, the catalog included.
    pub shards: BTreeMap<String, ShardFacts>,
    /// For two shards in the order of their names, how many topics lie on both.
    pub shared_topics: BTreeMap<(String, String), usize>,
}

/// How one node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeFacts {
    /// It answers, and is not stopping.
    Up {
        /// How much more it can store. It is zero if it cannot write.
        room_bytes: u64,
    },
    /// It has not answered for this long.
    Down(Duration),
}

/// What a shard's leader says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShardFacts {
    /// The epoch of the placement whose voters it has.
    pub settled: Option<u64>,
    /// It follows the catalog, so it can be given topics.
    pub follows_catalog: bool,
    /// How large it is.
    pub bytes: u64,
}

/// One change to the map, for the log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is spelt out where it is shown")]
pub enum Decision {
    Create { shard: String, replicas: Vec<String> },
    Abandon { shard: String },
    Begin { shard: String, moving: Move },
    Finish { shard: String },
    Lead { shard: String, node: String },
    ReleasePort { node: String, port: u16 },
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { shard, replicas } => write!(f, "{shard} is created on {}", replicas.join(", ")),
            Self::Abandon { shard } => write!(f, "{shard} is given up, since not all of its nodes came to found it"),
            Self::Begin { shard, moving: Move { from, to, reason } } => match (from, to) {
                (Some(from), Some(to)) => write!(f, "a copy of {shard} moves from {from} to {to}: {reason}"),
                (None, Some(to)) => write!(f, "{shard} gets a copy on {to}: {reason}"),
                (Some(from), None) => write!(f, "{shard} gives up its copy on {from}: {reason}"),
                (None, None) => write!(f, "{shard} stays where it is"),
            },
            Self::Finish { shard } => write!(f, "the move of {shard} is finished"),
            Self::Lead { shard, node } => write!(f, "{shard} is to be led by {node}"),
            Self::ReleasePort { node, port } => {
                write!(f, "port {port} of {node} goes from its old shard to the cluster's")
            }
        }
    }
}

/// Changes `map` as far as can be decided now, and says what has changed.
pub fn plan(map: &mut ClusterMap, facts: &Facts) -> Vec<Decision> {
    let mut planner = Planner { map, facts, decisions: Vec::new() };
    planner.end_moves();
    planner.tend_shards();
    planner.begin_moves();
    planner.choose_leaders();
    planner.decisions
}

struct Planner<'a> {
    map: &'a mut ClusterMap,
    facts: &'a Facts,
    decisions: Vec<Decision>,
}

impl Planner<'_> {
    /// Nothing if it is up.
    fn down_for(&self, node: &str) -> Option<Duration> {
        match self.facts.nodes.get(node) {
            Some(NodeFacts::Up { .. }) => None,
            Some(NodeFacts::Down(time)) => Some(*time),
            None => Some(Duration::ZERO),
        }
    }

    fn is_dead(&self, node: &str) -> bool {
        self.down_for(node).is_some_and(|time| time >= self.facts.rebuild_after)
    }

    fn is_draining(&self, node: &str) -> bool {
        self.map.nodes.get(node).is_some_and(|node| node.is_draining)
    }

    /// Whether it can be given a copy of this size.
    fn can_take(&self, node: &str, bytes: u64) -> bool {
        !self.is_draining(node)
            && matches!(self.facts.nodes.get(node), Some(NodeFacts::Up { room_bytes }) if *room_bytes > bytes)
    }

    fn share(&self, node: &str) -> u64 {
        self.map.nodes.get(node).map_or(1, |node| node.share.max(1).into())
    }

    fn zone(&self, node: &str) -> &str {
        self.map.nodes.get(node).map_or("", |node| &node.zone)
    }

    /// What one more costs a node that has `load` already. Evening out means lowering the sum of these.
    fn cost_of_next(&self, node: &str, load: &Load) -> u64 {
        const SCALE: u64 = 720_720;
        (2 * load.of(node) + 1) * SCALE / self.share(node)
    }

    /// What its last one costs a node that has `load`.
    fn cost_of_last(&self, node: &str, load: &Load) -> u64 {
        self.cost_of_next(node, &Load([(node.to_owned(), load.of(node).saturating_sub(1))].into()))
    }

    #[expect(clippy::expect_used, reason = "callers have the name from the map")]
    fn placement_mut(&mut self, shard: &str) -> &mut Placement {
        if shard == CATALOG {
            return &mut self.map.catalog;
        }
        &mut self.map.shards.get_mut(shard).expect("the shard is in the map").placement
    }
}

/// How many copies, or how many leads, each node has.
#[derive(Default)]
struct Load(BTreeMap<String, u64>);

impl Load {
    fn counting<'a>(nodes: impl Iterator<Item = &'a String>) -> Self {
        let mut load = Self::default();
        for node in nodes {
            load.add(node);
        }
        load
    }

    fn of(&self, node: &str) -> u64 {
        self.0.get(node).copied().unwrap_or(0)
    }

    fn add(&mut self, node: &str) {
        *self.0.entry(node.into()).or_default() += 1;
    }
}
