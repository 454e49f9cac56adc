//! The ports at which a joined node answers for every shard of its cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;

use ogive_front_remoting::GatewayFront;
use ogive_model::cluster::ClusterMap;

use super::Joined;

/// Old Java clients, and new ones on request, send to the port this far below.
const VIP_DISTANCE: u16 = 2;

#[derive(Default)]
pub struct ShardPorts {
    /// By port, its shard and its connections.
    open: BTreeMap<u16, (String, ogive_remoting::Server)>,
    /// Those that could not be opened, as the log has said.
    failing: BTreeSet<u16>,
}

impl ShardPorts {
    /// Opens the port of each shard of `map`, and closes those that are another's by now.
    pub fn serve(&mut self, node: &Joined, map: &ClusterMap) {
        let Some((own, entry)) = map.node_with(node.cluster.mesh().id()) else { return };
        let shards = map.shards.iter().filter(|(name, _)| map.answers_for(own, name));
        let shards = shards.map(|(name, shard)| (shard.number.port(), name));
        let mut wanted = BTreeMap::new();
        for (port, shard) in shards.chain(entry.former_port.iter().map(|former| (former.port, &former.shard))) {
            wanted.extend(
                [(port, shard), (port.saturating_sub(VIP_DISTANCE), shard)].into_iter().filter(|(port, _)| *port > 0),
            );
        }
        for (_, (_, connections)) in self.open.extract_if(.., |port, (shard, _)| wanted.get(port) != Some(&&*shard)) {
            connections.close_ports();
        }
        for (port, shard) in wanted {
            match self.open(node, port, shard) {
                Ok(()) => drop(self.failing.remove(&port)),
                // One that has just been closed takes a moment to be free.
                Err(_) if self.failing.insert(port) => {}
                Err(error) => node.warn_of_port(port, shard, &error),
            }
        }
    }

    /// Does nothing if it is open already.
    pub fn open(&mut self, node: &Joined, port: u16, shard: &str) -> io::Result<()> {
        if self.open.contains_key(&port) {
            return Ok(());
        }
        let listener = node.context.machine.network.listen(SocketAddr::new(node.context.config.listen, port))?;
        let connections = node.context.connections.for_separate_ports();
        let front = GatewayFront::new(node.cluster.clone(), shard, node.access.clone());
        connections.serve(listener, move |peer| front.session(peer));
        self.open.insert(port, (shard.into(), connections));
        Ok(())
    }

    /// Opens the port of a shard that the node brings, before any map has it.
    pub fn open_former(&mut self, node: &Joined, port: u16, shard: &str) -> io::Result<()> {
        if let Some(vip) = port.checked_sub(VIP_DISTANCE).filter(|vip| *vip > 0) {
            // A node starts without it, since few clients need it.
            _ = self.open(node, vip, shard);
        }
        self.open(node, port, shard)
    }

    /// Takes no more connections.
    pub fn close_listeners(&self) {
        for (_, connections) in self.open.values() {
            connections.close_listeners();
        }
    }
}
