//! Whom a port trusts: to use it without a password, and to name its clients.

mod proxy;

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use ipnet::{AddrParseError, IpNet};
use ogive_model::Source;

use crate::log_limit::LogLimit;
use crate::network::Socket;

/// A list of addresses and networks, such as `100.64.0.0/10;203.0.113.7`.
#[derive(Debug, Clone, Default)]
pub struct AddressRanges(Arc<[IpNet]>);

impl AddressRanges {
    /// All addresses.
    pub fn all() -> Self {
        Self([IpNet::V4(Default::default()), IpNet::V6(Default::default())].into())
    }

    fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

impl FromStr for AddressRanges {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut ranges = Vec::new();
        for item in text.split([';', ',']).map(str::trim).filter(|item| !item.is_empty()) {
            let range = match item.parse::<IpAddr>() {
                Ok(address) => IpNet::from(address),
                Err(_) => item.parse()?,
            };
            ranges.push(range);
        }
        Ok(Self(ranges.into()))
    }
}

impl fmt::Display for AddressRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<String> = self.0.iter().map(IpNet::to_string).collect();
        f.write_str(&ranges.join(";"))
    }
}

/// Whom a port trusts.
#[derive(Debug, Clone, Default)]
pub struct TrustedNetworks {
    /// Who may use a port that asks for no password, beside loopback, private and link-local addresses.
    pub clients: AddressRanges,
    /// The load balancers whose PROXY headers are believed.
    pub proxies: AddressRanges,
    refusal_log: Arc<LogLimit>,
}

impl TrustedNetworks {
    /// The same for a port that authenticates its clients, and so serves every address.
    pub fn for_everyone(&self) -> Self {
        Self { clients: AddressRanges::all(), ..self.clone() }
    }

    /// Whether a client may be served.
    pub fn contains(&self, client: Source) -> bool {
        client.satisfies(|address| is_local(address) || self.clients.contains(address))
    }

    /// The same, and if not, the log says why.
    pub fn admits(&self, client: Source) -> bool {
        let is_trusted = self.contains(client);
        if !is_trusted {
            self.log_refusal(client);
        }
        is_trusted
    }

    /// Whether a connection is a trusted proxy's, and so is judged only once it has named its client.
    pub fn is_proxy(&self, from: SocketAddr) -> bool {
        Source::from(from).satisfies(|address| self.proxies.contains(address))
    }

    /// Waits for a connection's first bytes, takes a PROXY header off if they are one, and says where its client is.
    pub async fn identify(&self, socket: &mut Socket) -> io::Result<Source> {
        let from = socket.peer_address()?;
        match proxy::take_header(socket).await {
            Ok(Some(client)) if self.is_proxy(from) => Ok(client.into()),
            Ok(Some(client)) => Ok(Source::new(client, Some(from.ip()))),
            Ok(None) => Ok(from.into()),
            Err(error) => {
                if error.kind() == io::ErrorKind::InvalidData && self.refusal_log.allows() {
                    tracing::warn!(client = %Source::from(from), %error, "refused a connection");
                }
                Err(error)
            }
        }
    }

    /// Logs that a client is refused because it is elsewhere, at most once in ten seconds.
    pub fn log_refusal(&self, client: Source) {
        if self.refusal_log.allows() {
            tracing::warn!(
                "refused a connection from {client}: a port without authentication serves only loopback, private and \
                 link-local addresses, and those in trustedNetworks"
            );
        }
    }
}

fn is_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_loopback() || address.is_private() || address.is_link_local(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = "127.0.0.1 127.9.9.9 10.255.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.3.4 ::1 \
                         fd00::1 fc00::1 fe80::1 ::ffff:10.0.0.1";
    const PUBLIC: &str = "203.0.113.7 172.32.0.1 172.15.0.1 100.64.0.1 2001:db8::1 ::ffff:203.0.113.7 ::10.0.0.1";

    fn trusted<'a>(networks: &TrustedNetworks, addresses: &'a str) -> Vec<&'a str> {
        let source = |address: &str| SocketAddr::new(address.parse().unwrap(), 1).into();
        addresses.split(' ').filter(|address| networks.contains(source(address))).collect()
    }

    #[test]
    fn only_local_addresses_are_trusted_by_default() {
        assert_eq!(trusted(&TrustedNetworks::default(), LOCAL).join(" "), LOCAL);
        assert_eq!(trusted(&TrustedNetworks::default(), PUBLIC), [""; 0]);
        assert_eq!(trusted(&TrustedNetworks::default().for_everyone(), PUBLIC).join(" "), PUBLIC);
    }

    #[test]
    fn a_list_adds_to_the_local_addresses() {
        let clients = "203.0.113.7; 2001:db8::/32".parse().unwrap();
        let networks = TrustedNetworks { clients, ..TrustedNetworks::default() };
        assert_eq!(trusted(&networks, LOCAL).join(" "), LOCAL);
        assert_eq!(trusted(&networks, PUBLIC), ["203.0.113.7", "2001:db8::1", "::ffff:203.0.113.7"]);
        assert_eq!(networks.clients.to_string(), "203.0.113.7/32;2001:db8::/32");
        for wrong in ["10.0.0.0/33", "example.com", "10.*.*.*"] {
            assert!(wrong.parse::<AddressRanges>().is_err(), "{wrong}");
        }
    }
}
