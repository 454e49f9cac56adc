//! The ports that a node listens on, and the address that it tells its clients.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use ogive_broker::ReplicationMode;
use ogive_cluster::Advertised;
use ogive_model::cluster::ShardNumber;
use ogive_remoting::{Listener, Network};

use crate::config::{Config, Role, TrustedNodes};

/// Where a node listens, with the ports that it was given.
#[derive(Debug, Clone)]
pub struct Addresses {
    /// Its name server's, if it runs one.
    pub name_server: Option<SocketAddr>,
    /// Its shard's, if it has one.
    pub shard: Option<ShardAddresses>,
    /// Those of a node that joins a cluster, which has no shard of its own.
    pub joined: Option<JoinedAddresses>,
}

/// Where a joined node listens, beside the ports of its name server and of the shards.
#[derive(Debug, Clone)]
pub struct JoinedAddresses {
    /// For the other nodes.
    pub nodes: SocketAddr,
    /// For the first shard's Remoting clients.
    pub first_shard: SocketAddr,
    /// The host that those are told in routes, if that is another.
    pub advertised: Option<String>,
    /// For gRPC clients.
    pub grpc: Option<SocketAddr>,
    /// For the console and the HTTP API.
    pub http: Option<SocketAddr>,
    /// For the metrics alone.
    pub exporter: Option<SocketAddr>,
}

/// The ports that a joined node has from its start.
pub struct JoinedPorts {
    pub advertised: Advertised,
    pub nodes: Listener,
    pub name_server: Listener,
    pub grpc: Option<Listener>,
    pub http: Option<Listener>,
    pub exporter: Option<Listener>,
}

impl JoinedPorts {
    pub async fn open(config: &Config, network: &dyn Network) -> Result<Self> {
        let opener = Opener { config, network };
        let host = config.shard.advertise.as_ref().map_or(config.join.host(), |given| &given.host);
        let port = ShardNumber::default().port();
        Ok(Self {
            advertised: Advertised { host: Some(host.into()), ip: opener.resolve(host).await, port },
            nodes: opener.listen(config.join.port, "clusterPort")?,
            name_server: opener.listen(config.name_server.port, Role::Both.name_server_port_key())?,
            grpc: opener.listen_if_set(config.shard.grpc_port, "grpcServerPort")?,
            http: opener.listen_if_set(config.http.port, "httpPort")?,
            exporter: opener.listen_if_set(config.http.exporter_port, "metricsPromExporterPort")?,
        })
    }

    pub fn addresses(&self, config: &Config) -> Addresses {
        let joined = JoinedAddresses {
            nodes: self.nodes.local_address(),
            first_shard: SocketAddr::new(config.listen, self.advertised.port),
            advertised: self.advertised.host.clone().filter(|host| *host != config.listen.to_string()),
            grpc: address_of(&self.grpc),
            http: address_of(&self.http),
            exporter: address_of(&self.exporter),
        };
        Addresses { name_server: Some(self.name_server.local_address()), shard: None, joined: Some(joined) }
    }
}

/// Where a node listens for its shard. A port that is not opened has no address.
#[derive(Debug, Clone)]
pub struct ShardAddresses {
    /// For Remoting clients.
    pub remoting: SocketAddr,
    /// What those are told in routes, if that is another address.
    pub advertised: Option<String>,
    /// For gRPC clients.
    pub grpc: Option<SocketAddr>,
    /// For the console and the HTTP API.
    pub http: Option<SocketAddr>,
    /// For the metrics alone.
    pub exporter: Option<SocketAddr>,
    /// For a master's slaves.
    pub slaves: Option<SocketAddr>,
    /// For the other nodes under automatic failover.
    pub peers: Option<SocketAddr>,
}

/// Ports that are open, and not served yet.
pub struct Ports {
    pub shard: Option<ShardPorts>,
    pub name_server: Option<Listener>,
}

pub struct ShardPorts {
    pub advertised: Advertised,
    pub clients: ClientPorts,
    pub nodes: NodePorts,
}

pub struct ClientPorts {
    pub remoting: Listener,
    /// Old Java clients, and new ones on request, send to the port two below.
    pub vip: Option<Listener>,
    pub grpc: Option<Listener>,
    pub http: Option<Listener>,
    pub exporter: Option<Listener>,
}

/// At most one of them is open.
#[derive(Default)]
pub struct NodePorts {
    pub slaves: Option<Listener>,
    pub peers: Option<Listener>,
}

impl Ports {
    pub async fn open(config: &Config, network: &dyn Network) -> Result<Self> {
        let opener = Opener { config, network };
        let shard = match config.role {
            Role::Both | Role::Broker => Some(opener.shard_ports().await?),
            Role::NameServer => None,
        };
        let name_server = match config.role {
            Role::Both | Role::NameServer => {
                Some(opener.listen(config.name_server.port, config.role.name_server_port_key())?)
            }
            Role::Broker => None,
        };
        Ok(Self { shard, name_server })
    }

    pub fn addresses(&self) -> Addresses {
        Addresses {
            name_server: address_of(&self.name_server),
            shard: self.shard.as_ref().map(ShardPorts::addresses),
            joined: None,
        }
    }
}

impl ShardPorts {
    fn addresses(&self) -> ShardAddresses {
        let Self { advertised, clients, nodes } = self;
        let remoting = clients.remoting.local_address();
        let is_elsewhere =
            advertised.host.is_some() && (advertised.ip.is_none() || advertised.socket(remoting.ip()) != remoting);
        ShardAddresses {
            remoting,
            advertised: if is_elsewhere { Some(advertised.text(remoting.ip())) } else { None },
            grpc: address_of(&clients.grpc),
            http: address_of(&clients.http),
            exporter: address_of(&clients.exporter),
            slaves: address_of(&nodes.slaves),
            peers: address_of(&nodes.peers),
        }
    }
}

fn address_of(listener: &Option<Listener>) -> Option<SocketAddr> {
    listener.as_ref().map(Listener::local_address)
}

struct Opener<'a> {
    config: &'a Config,
    network: &'a dyn Network,
}

impl Opener<'_> {
    async fn shard_ports(&self) -> Result<ShardPorts> {
        let Config { shard, http, .. } = self.config;
        let remoting = self.listen(shard.port, "listenPort")?;
        let advertised = self.advertised(remoting.local_address()).await;
        let nodes = self.node_ports()?;
        let clients = ClientPorts {
            remoting,
            grpc: self.listen_if_set(shard.grpc_port, "grpcServerPort")?,
            http: self.listen_if_set(http.port, "httpPort")?,
            exporter: self.listen_if_set(http.exporter_port, "metricsPromExporterPort")?,
            vip: self.vip_port(),
        };
        Ok(ShardPorts { advertised, clients, nodes })
    }

    fn node_ports(&self) -> Result<NodePorts> {
        let Config { role, replication, access, .. } = self.config;
        let mut ports = NodePorts::default();
        if let Some(failover) = &replication.failover {
            let port = failover.own.port().context("dLegerPeers names no port")?;
            ports.peers = Some(self.listen(port, "dLegerPeers")?);
        } else if *role == Role::Broker
            && replication.mode == ReplicationMode::Master
            && access.nodes != TrustedNodes::Nobody
        {
            ports.slaves = Some(self.listen(replication.port, "haListenPort")?);
        }
        Ok(ports)
    }

    /// A node starts without it, since few clients need it.
    fn vip_port(&self) -> Option<Listener> {
        let port = self.config.shard.port.saturating_sub(2);
        let is_name_servers = self.config.role == Role::Both && port == self.config.name_server.port;
        if port == 0 || is_name_servers {
            return None;
        }
        match self.listen(port, "listenPort - 2") {
            Ok(listener) => Some(listener),
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "the port of the VIP channel is not served");
                None
            }
        }
    }

    fn listen(&self, port: u16, key: &str) -> Result<Listener> {
        let address = SocketAddr::new(self.config.listen, port);
        self.network.listen(address).with_context(|| format!("cannot listen on {address} ({key})"))
    }

    fn listen_if_set(&self, port: Option<u16>, key: &str) -> Result<Option<Listener>> {
        port.map(|port| self.listen(port, key)).transpose()
    }

    async fn advertised(&self, bound: SocketAddr) -> Advertised {
        if let Some(given) = &self.config.shard.advertise {
            let ip = self.resolve(&given.host).await;
            return Advertised { host: Some(given.host.clone()), ip, port: given.port.unwrap_or(bound.port()) };
        }
        let ip = if !bound.ip().is_unspecified() {
            Some(bound.ip())
        } else if self.config.role == Role::Both {
            // Its own name server can tell each client the address that it came through.
            None
        } else {
            Some(self.config.host.address())
        };
        Advertised { host: ip.map(|ip| ip.to_string()), ip, port: bound.port() }
    }

    /// It prefers IPv4. A name that only clients can resolve is no error.
    async fn resolve(&self, host: &str) -> Option<IpAddr> {
        let addresses = self.network.resolve(host, 0).await.ok()?;
        addresses.iter().map(SocketAddr::ip).min_by_key(IpAddr::is_ipv6)
    }
}
