//! What this machine is like.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

#[cfg(target_os = "linux")]
pub fn memory_bytes() -> Option<u64> {
    let system = rustix::system::sysinfo();
    Some(system.totalram * u64::from(system.mem_unit))
}

#[cfg(not(target_os = "linux"))]
pub fn memory_bytes() -> Option<u64> {
    None
}

/// The address by which other machines most likely reach this one: IPv4 if it has one, and no container bridge's.
pub fn address() -> IpAddr {
    let is_bridge = |name: &str| ["docker", "br-", "virbr", "cni"].iter().any(|prefix| name.starts_with(prefix));
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let outward = interfaces.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    let best = outward.min_by_key(|interface| (is_bridge(&interface.name), interface.ip().is_ipv6()));
    best.map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip())
}

/// Whether `HOST:PORT` is an address of this machine.
pub fn has(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    std::net::UdpSocket::bind((host, 0)).is_ok()
}

/// Each client costs a file handle, and the usual soft limit is 1,024.
pub fn raise_open_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
