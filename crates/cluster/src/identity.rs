//! How a node appears in routes.

use std::net::{IpAddr, SocketAddr};

use ogive_model::Term;

/// The broker id of the node that takes a shard's writes.
pub const MASTER_ID: i64 = 0;

/// Which shard a node serves, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// `brokerClusterName`.
    pub cluster: String,
    /// `brokerName`.
    pub shard: String,
    /// Where clients reach the node.
    pub address: Advertised,
    /// Where slaves reach it.
    pub replication_address: String,
    /// `standbyRoute`: routes also name a follower that producers can send through.
    pub is_standby: bool,
}

/// What a node is to its shard, as name servers are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteRole {
    /// [`MASTER_ID`] for the node that takes writes.
    pub broker_id: i64,
    /// Of two nodes that claim one id, a name server believes the one with the later term.
    pub term: Term,
}

/// The address that a node tells clients to connect to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advertised {
    /// A name or an IP address. With none, each client is given the address that it came through.
    pub host: Option<String>,
    /// What `host` resolves to, for the store host in messages and their ids.
    pub ip: Option<IpAddr>,
    /// The port.
    pub port: u16,
}

impl Advertised {
    /// As it stands in a route, for a client that came through `local`. RocketMQ writes IPv6 without brackets.
    pub fn text(&self, local: IpAddr) -> String {
        match &self.host {
            Some(host) => format!("{host}:{}", self.port),
            None => format!("{local}:{}", self.port),
        }
    }

    /// As it stands in a message, for a client that came through `local`.
    pub fn socket(&self, local: IpAddr) -> SocketAddr {
        SocketAddr::new(self.ip.unwrap_or(local), self.port)
    }
}
