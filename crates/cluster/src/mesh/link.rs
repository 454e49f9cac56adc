//! The mesh as one shard sees it: which members it is to have, where those are, and what their nodes say of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use ogive_model::cluster::{CATALOG, ClusterMap, NodeId};
use ogive_remoting::Stream;
use tokio::sync::watch;

use super::port::shard_label;
use super::{Mesh, ReplicaReport};
use crate::forward::{Forwarder, Informant};
use crate::identity::{NamedNode, is_member_of_node, member_address, member_of_node};
use crate::replication::{Directory, Located, Purpose, ReplicationSettings};

/// One shard's use of the mesh.
#[derive(Clone)]
pub struct ShardLink {
    mesh: Arc<Mesh>,
    shard: String,
}

impl Mesh {
    /// For the shard of this name, or the catalog.
    pub fn link(self: &Arc<Self>, shard: &str) -> ShardLink {
        ShardLink { mesh: self.clone(), shard: shard.into() }
    }
}

impl ShardLink {
    /// How the shard's replicas are reached. `cluster` counts only for an adopted group's nodes that have yet to join.
    pub fn settings(&self, cluster: &str) -> ReplicationSettings {
        let shard = format!("{cluster}/{}", self.shard);
        ReplicationSettings { shard, directory: Some(Arc::new(self.clone())), ..Clone::clone(&self.mesh.settings) }
    }

    /// Directs the shard's relays by the pulses.
    pub fn direct(&self, forwarder: &Forwarder, leader: Option<&super::Leader>) {
        forwarder
            .set_leader(Informant::Pulses, leader.map(|leader| (leader.replica.term, member_address(leader.node))));
    }

    /// What consensus calls the replica of `node`.
    pub fn member(&self, map: &ClusterMap, node: &str) -> Option<NamedNode> {
        let adoption = map.shards.get(&self.shard).and_then(|shard| shard.adoption.as_ref());
        match adoption.and_then(|adoption| adoption.members.get(node)) {
            Some(former) => Some(NamedNode { name: former.name.clone(), address: former.address.clone() }),
            None => Some(member_of_node(map.nodes.get(node)?.id)),
        }
    }

    /// The name and the id of the node that the member at `address` is on.
    pub fn node_of(&self, address: &str) -> Option<(String, NodeId)> {
        let map = self.mesh.map()?;
        if let Some(id) = address.strip_prefix('@') {
            let id = NodeId(u64::from_str_radix(id, 16).ok()?);
            return Some((map.node_with(id)?.0.clone(), id));
        }
        let adoption = map.shards.get(&self.shard)?.adoption.as_ref()?;
        let (node, _) = adoption.members.iter().find(|(_, former)| former.address == address)?;
        Some((node.clone(), map.nodes.get(node)?.id))
    }

    /// Whether the member at `address` is one of an adopted group whose node has yet to join.
    pub(crate) fn is_outsider(&self, address: &str) -> bool {
        !is_member_of_node(address) && self.node_of(address).is_none()
    }

    pub(crate) fn shard(&self) -> &str {
        &self.shard
    }

    /// The members that a replica with an empty folder asks, if the map has any, and whether they may begin a new log.
    pub(crate) fn peers(&self) -> (Option<Vec<NamedNode>>, bool) {
        let map = self.mesh.map();
        let Some((map, placement)) = map.as_ref().and_then(|map| Some((map, map.placement(&self.shard)?))) else {
            return (None, self.shard == CATALOG && self.mesh.is_founder.load(Ordering::Relaxed));
        };
        let peers = placement.holders().filter_map(|node| self.member(map, node)).collect();
        (Some(peers), map.shards.get(&self.shard).is_some_and(|shard| !shard.is_founded))
    }

    /// What the node of the member at `address` says of its replica. There is nothing if that node is silent, and an empty
    /// report if it has no replica or has not joined.
    pub(crate) fn report_of(&self, address: &str) -> Option<ReplicaReport> {
        let Some((_, id)) = self.node_of(address) else { return Some(ReplicaReport::default()) };
        let peers = self.mesh.peers.lock();
        let report = peers.by_id.get(&id)?.live_report()?;
        Some(report.replicas.get(&self.shard).copied().unwrap_or_default())
    }

    pub(crate) fn report(&self, change: impl FnOnce(&mut ReplicaReport)) {
        self.mesh.report_replica(&self.shard, change);
    }

    pub(crate) fn watch_news(&self) -> watch::Receiver<()> {
        self.mesh.watch_news()
    }

    /// This node has a replica from now on, whose connections go to `serve`.
    pub(crate) fn attach(&self, serve: impl Fn(Stream, Purpose) -> BoxFuture<'static, ()> + Send + Sync + 'static) {
        self.mesh.set_has_replica(&self.shard, true);
        self.mesh.replicas.lock().insert(self.shard.clone(), Arc::new(serve));
    }

    pub(crate) fn detach(&self) {
        self.mesh.replicas.lock().remove(&self.shard);
        self.mesh.set_has_replica(&self.shard, false);
    }
}

impl Directory for ShardLink {
    fn locate(&self, address: &str) -> Option<Located> {
        let (node, id) = self.node_of(address)?;
        Some(Located { node, address: self.mesh.address_of(id)?, label: shard_label(self.mesh.map()?.id, &self.shard) })
    }
}
