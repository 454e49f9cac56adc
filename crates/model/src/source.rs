//! Where a client is, as its connection and a load balancer's PROXY header tell.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// Where a client is.
///
/// Anyone can begin a connection with a PROXY header. So unless a trusted proxy sent it, the client has two addresses,
/// and may do only what both may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Source {
    address: SocketAddr,
    untrusted_proxy: Option<IpAddr>,
}

impl Source {
    /// A client at `address`, on the word of `untrusted_proxy` if there is one.
    pub fn new(address: SocketAddr, untrusted_proxy: Option<IpAddr>) -> Self {
        // A socket that takes both families shows IPv4 addresses inside IPv6 ones.
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { address, untrusted_proxy: untrusted_proxy.map(|proxy| proxy.to_canonical()) }
    }

    /// What lists of clients and a message's born host show. It may be false: access goes by [`Source::satisfies`].
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Who named that address, if it is none of the trusted proxies.
    pub fn untrusted_proxy(&self) -> Option<IpAddr> {
        self.untrusted_proxy
    }

    /// Whether `allows` holds for each of its addresses.
    pub fn satisfies(&self, allows: impl Fn(IpAddr) -> bool) -> bool {
        allows(self.address.ip()) && self.untrusted_proxy.is_none_or(allows)
    }
}

impl From<SocketAddr> for Source {
    fn from(address: SocketAddr) -> Self {
        Self::new(address, None)
    }
}

/// Without the port, which changes with each connection.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client = self.address.ip();
        match self.untrusted_proxy {
            Some(proxy) => write!(f, "{client} (through {proxy}, which is not in trustedProxies)"),
            None => write!(f, "{client}"),
        }
    }
}
