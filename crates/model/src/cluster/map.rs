//! Which nodes a cluster has, and where its shards are to be.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Position;

/// The name of the shard whose log is the catalog.
pub const CATALOG: &str = "@catalog";

/// Names a data folder for life. A node that comes back with an empty folder keeps its name, and has a new id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub u64);

/// Counts a cluster's shards from zero, and decides their ports. None is used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardNumber(pub u16);

impl ShardNumber {
    /// How many there are, which ends the range of ports.
    pub const COUNT: u16 = 256;
    const FIRST_PORT: u16 = 10911;
    /// Leaves room for the port of the VIP channel between two shards' own.
    const PORT_STEP: u16 = 4;

    /// Where clients reach the shard, on every node.
    pub fn port(self) -> u16 {
        Self::FIRST_PORT + Self::PORT_STEP * self.0
    }
}

/// What is wanted of a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterMap {
    /// Drawn when the cluster is founded or restored.
    pub id: u64,
    /// `brokerClusterName`.
    pub name: String,
    /// Rises with each change.
    pub version: u64,
    /// When the cluster was founded or restored.
    pub founded_ms: i64,
    /// How many nodes its founder had been told of. The first shards wait a moment for them all.
    pub founders: usize,
    /// By name.
    pub nodes: BTreeMap<String, NodeEntry>,
    /// By name.
    pub shards: BTreeMap<String, ShardEntry>,
    /// The nodes that vote on the catalog. Every other node has a copy of it too.
    pub catalog: Placement,
    /// That of the next shard.
    pub next_number: ShardNumber,
}

/// One node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    /// Its folder's id.
    pub id: NodeId,
    /// `HOST:PORT`, where the other nodes reach it.
    pub address: String,
    /// The host that clients are told.
    pub advertised: String,
    /// What may fail together with it. It is empty if none was named.
    pub zone: String,
    /// How many shards it brings to the cluster, which is also its weight when copies and leaders are spread.
    pub share: u32,
    /// An operator wants it to hold nothing.
    pub is_draining: bool,
    /// Where it served a shard before that was adopted.
    pub former_port: Option<FormerPort>,
}

/// A port that stays an adopted shard's on its old node, since clients know it from their routes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerPort {
    /// The shard.
    pub shard: String,
    /// The port.
    pub port: u16,
}

impl FormerPort {
    /// Whether it keeps its node from serving another shard at `port`, or at its VIP port two below.
    pub fn blocks(&self, shard: &str, port: u16) -> bool {
        self.shard != shard && matches!(self.port.abs_diff(port), 0 | 2)
    }
}

/// One shard.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardEntry {
    /// It decides its port.
    pub number: ShardNumber,
    /// Where it is to be.
    pub placement: Placement,
    /// Its log has begun, so replicas that are all empty must not begin another. Until then it gets no topic.
    pub is_founded: bool,
    /// The catalog's revision when it became the cluster's. Earlier deletions do not concern it.
    pub since: Position,
    /// Set if it was a broker or a broker group before.
    pub adoption: Option<Adoption>,
}

impl ShardEntry {
    /// Whether some replicas are on nodes that have yet to join, so that it must stay as it is.
    pub fn awaits_members(&self) -> bool {
        self.adoption.as_ref().is_some_and(|adoption| !adoption.awaited.is_empty())
    }
}

/// What a shard keeps from the time before it was adopted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adoption {
    /// The id of its log, which tells its other replicas from a second shard of its name.
    pub log_id: u32,
    /// By node, what the log calls the replica that this node has brought.
    pub members: BTreeMap<String, FormerMember>,
    /// The names of the members whose nodes have yet to join.
    pub awaited: BTreeSet<String>,
    /// When the latest of its nodes joined.
    pub joined_ms: i64,
}

/// A replica as `dLegerPeers` listed it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerMember {
    /// Such as `n0`.
    pub name: String,
    /// `HOST:PORT`.
    pub address: String,
}

/// Where a log is to be.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The nodes that are to vote. There are none for a restored shard that no node has brought yet.
    pub replicas: BTreeSet<String>,
    /// The one that is to lead.
    pub leader: Option<String>,
    /// Set until `replicas` are the voters.
    pub moving: Option<Move>,
    /// Rises whenever other voters are wanted. The leader reports which it has brought about.
    pub epoch: u64,
}

impl Placement {
    /// On one node.
    pub fn on(node: &str) -> Self {
        Self { replicas: [node.into()].into(), leader: Some(node.into()), ..Self::default() }
    }

    /// The nodes that must keep a copy: the replicas, and one that is leaving.
    pub fn holders(&self) -> impl Iterator<Item = &String> {
        self.replicas.iter().chain(self.moving.iter().flat_map(|moving| &moving.from))
    }

    /// Whether `node` must keep a copy.
    pub fn is_held_by(&self, node: &str) -> bool {
        self.holders().any(|holder| holder == node)
    }

    /// Whether `node` has yet to get its copy.
    pub fn is_arriving_at(&self, node: &str) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.to.as_deref() == Some(node))
    }
}

/// A copy that is being made, given up, or both.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// It gives its copy up, once the new one votes.
    pub from: Option<String>,
    /// It gets a copy.
    pub to: Option<String>,
    /// Why.
    pub reason: MoveReason,
}

/// Why a copy moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MoveReason {
    /// There are fewer copies than wanted.
    TooFewCopies,
    /// Its node has been dead for too long.
    DeadNode,
    /// Its node is being drained.
    Drain,
    /// Another copy is in the same zone.
    Zones,
    /// Its node holds more than its share.
    Balance,
    /// A move could not be finished, and is being undone.
    Undo,
}

impl fmt::Display for MoveReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooFewCopies => "it has too few copies",
            Self::DeadNode => "its node is dead",
            Self::Drain => "its node is being drained",
            Self::Zones => "two copies share a zone",
            Self::Balance => "its node holds more than its share",
            Self::Undo => "a move is being undone",
        })
    }
}

impl ClusterMap {
    /// How many copies each shard is to have, where there are as many nodes.
    pub const COPIES: usize = 3;

    /// The name of the node with this id, and its entry.
    pub fn node_with(&self, id: NodeId) -> Option<(&String, &NodeEntry)> {
        self.nodes.iter().find(|(_, node)| node.id == id)
    }

    /// That of a shard, or of the [`CATALOG`].
    pub fn placement(&self, shard: &str) -> Option<&Placement> {
        if shard == CATALOG { Some(&self.catalog) } else { Some(&self.shards.get(shard)?.placement) }
    }

    /// The catalog's, and then each shard's.
    pub fn placements(&self) -> impl Iterator<Item = (&str, &Placement)> {
        let shards = self.shards.iter().map(|(name, shard)| (name.as_str(), &shard.placement));
        std::iter::once((CATALOG, &self.catalog)).chain(shards)
    }

    /// The number for a new shard, unless all are used.
    pub fn take_number(&mut self) -> Option<ShardNumber> {
        let number = self.next_number;
        if number.0 >= ShardNumber::COUNT {
            return None;
        }
        self.next_number.0 += 1;
        Some(number)
    }

    /// Whether clients know another node by the same host as this one, as they do behind a balancer.
    pub fn shares_name(&self, node: &str) -> bool {
        let Some(own) = self.nodes.get(node) else { return false };
        self.nodes.values().any(|other| other.id != own.id && other.advertised == own.advertised)
    }

    /// Whether `node` answers on the port of `shard`.
    pub fn answers_for(&self, node: &str, shard: &str) -> bool {
        let (Some(node), Some(entry)) = (self.nodes.get(node), self.shards.get(shard)) else { return false };
        node.former_port.as_ref().is_none_or(|former| !former.blocks(shard, entry.number.port()))
    }
}

impl NodeEntry {
    /// The host at which the other nodes reach it.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }
}
