//! How a node appears in routes, and to the other replicas of its shard.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ogive_model::Term;
use ogive_model::cluster::NodeId;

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

/// Of a node's name, and of its address.
const MAX_TEXT_BYTES: usize = 255;

/// A node as the configuration names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedNode {
    /// Such as `n0`.
    pub name: String,
    /// `HOST:PORT`, where the other nodes reach it.
    pub address: String,
}

impl NamedNode {
    /// Nothing unless the name is of letters, digits and `_`, and the address has a host and a port.
    pub fn new(name: &str, address: &str) -> Option<Self> {
        let node = Self { name: name.into(), address: address.into() };
        let is_valid = is_word(name, "_") && is_word(address, "_-.:[]") && node.port().is_some();
        if is_valid { Some(node) } else { None }
    }

    /// The port of its address.
    pub fn port(&self) -> Option<u16> {
        let (host, port) = self.address.rsplit_once(':')?;
        if host.is_empty() {
            return None;
        }
        port.parse().ok()
    }
}

/// As `dLegerPeers` lists it.
impl fmt::Display for NamedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name, self.address)
    }
}

/// Whether `text` has only letters, digits and these `signs`, and a fitting length.
fn is_word(text: &str, signs: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

pub(crate) fn member_address(id: NodeId) -> String {
    format!("@{:016x}", id.0)
}

/// What consensus calls the replicas of the node `id`, but for one that it has brought to the cluster.
pub fn member_of_node(id: NodeId) -> NamedNode {
    NamedNode { name: member_address(id), address: member_address(id) }
}

/// Whether `address` is that of a [`member_of_node`].
pub fn is_member_of_node(address: &str) -> bool {
    address.starts_with('@')
}
