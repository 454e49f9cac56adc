//! The keys of a node that joins a cluster.

use std::net::IpAddr;
use std::time::Duration;

use crate::keys::Keys;
use crate::keys::address::{self, HostAndPort};
use crate::keys::value::{self, Kind, millis, number};
use crate::machine::Host;

const USUAL_PORT: u16 = 9877;
const NAME_SERVER_PORT: u16 = 9876;
/// One sequencer, with the connections that feed it, keeps about this many cores busy.
const CORES_A_SHARD: usize = 4;
const MAX_SHARE: u32 = 64;
const MAX_NAME_BYTES: usize = 63;

pub struct JoinConfig {
    /// `HOST:PORT` of the nodes to ask. There are none if the node joins no cluster.
    pub seeds: Vec<String>,
    pub name: Option<String>,
    pub zone: String,
    pub port: u16,
    /// `HOST:PORT`, where the other nodes reach it.
    pub address: String,
    pub share: u32,
    pub rebuild_after: Duration,
    /// Its own address and those of its seeds are all on loopback.
    pub is_on_loopback: bool,
}

impl JoinConfig {
    pub fn defaults(host: &dyn Host) -> Self {
        Self {
            seeds: Vec::new(),
            name: None,
            zone: String::new(),
            port: USUAL_PORT,
            address: String::new(),
            share: ((host.cores() / CORES_A_SHARD) as u32).clamp(1, MAX_SHARE),
            rebuild_after: Duration::from_mins(10),
            is_on_loopback: false,
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.seeds.is_empty()
    }

    pub fn read(&mut self, listen: IpAddr, host: &dyn Host, keys: &mut Keys) {
        let seeds = keys.value("clusterJoin", Vec::new(), seeds());
        let name = keys.value("nodeName", String::new(), node_name());
        keys.read("nodeZone", &mut self.zone, node_name());
        let given = keys.value("nodeAddress", None, address::advertised());
        keys.read("clusterPort", &mut self.port, number(1..=u16::MAX));
        keys.read("shardsPerNode", &mut self.share, number(1..=MAX_SHARE));
        keys.read("rebuildDeadNodeAfter", &mut self.rebuild_after, millis(1000));
        if seeds.is_empty() {
            for (key, value) in [("nodeName", &name), ("nodeZone", &self.zone)] {
                if !value.is_empty() {
                    keys.overrule(key, "", "it counts only with --join");
                }
            }
            return;
        }
        self.name = Some(name).filter(|name| !name.is_empty());
        self.seeds = seeds.iter().map(|seed| seed.with_port_or(self.port)).collect();
        if self.port != NAME_SERVER_PORT && seeds.iter().any(|seed| seed.port == Some(NAME_SERVER_PORT)) {
            keys.contradiction(
                "clusterJoin",
                "9876 is the name server's port: name the hosts alone, or with clusterPort",
            );
        }
        self.is_on_loopback = listen.is_loopback() && seeds.iter().all(|seed| is_loopback(&seed.host));
        if listen.is_loopback() && given.is_none() && !self.is_on_loopback {
            keys.contradiction(
                "clusterJoin",
                "other machines cannot reach a node on loopback: give --listen its address",
            );
        }
        self.address = match given {
            Some(given) => given.with_port_or(self.port),
            None if !listen.is_unspecified() => format!("{listen}:{}", self.port),
            None => {
                let own: Vec<_> = self.seeds.iter().filter(|seed| host.has_address(seed)).collect();
                if let [own] = own[..] { own.clone() } else { format!("{}:{}", host.address(), self.port) }
            }
        };
    }

    /// The host at which the other nodes reach it.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn seeds() -> Kind<Vec<HostAndPort>> {
    let parse = |text: &str| value::items(text).map(HostAndPort::parse).collect();
    let as_written = |seed: &HostAndPort| seed.port.map_or_else(|| seed.host.clone(), |port| seed.with_port_or(port));
    let show = move |seeds: &Vec<HostAndPort>| Vec::from_iter(seeds.iter().map(as_written)).join(",");
    Kind::new("hosts separated by commas, each with a port or without", parse, show)
}

fn node_name() -> Kind<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let parse =
        move |text: &str| (text.len() <= MAX_NAME_BYTES && text.chars().all(is_allowed)).then(|| text.to_owned());
    Kind::new("up to 63 letters, digits, _, - and .", parse, String::clone)
}
