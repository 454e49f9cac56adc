//! The address under which clients know a broker.

use std::net::{IpAddr, SocketAddr};

/// What a broker tells clients to connect to.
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
