//! What this machine is like.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;

use ogive_server::Host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[cfg(target_os = "linux")]
use super::control_groups;

/// How the names of containers' bridges start.
const BRIDGES: [&str; 4] = ["docker", "br-", "virbr", "cni"];
/// The most file handles that are kept from clients. It is never more than a quarter of all.
const MAX_RESERVED_FILES: usize = 4096;

/// The machine that this process runs on.
pub struct OsHost;

impl Host for OsHost {
    fn name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into()
    }

    /// An account without one has the working folder in its place.
    fn home(&self) -> PathBuf {
        std::env::home_dir().unwrap_or_default()
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        std::env::var_os(name)
    }

    /// The memory of the machine, or the limit of this process's control group if that is less.
    #[cfg(target_os = "linux")]
    fn memory_bytes(&self) -> Option<u64> {
        let system = rustix::system::sysinfo();
        let machine_bytes = system.totalram * u64::from(system.mem_unit);
        let Ok(groups) = std::fs::read_to_string("/proc/self/cgroup") else { return Some(machine_bytes) };
        let limits = control_groups::memory_limits(&groups, "/sys/fs/cgroup".as_ref());
        Some(limits.into_iter().fold(machine_bytes, u64::min))
    }

    #[cfg(not(target_os = "linux"))]
    fn memory_bytes(&self) -> Option<u64> {
        None
    }

    fn cores(&self) -> usize {
        std::thread::available_parallelism().map_or(1, Into::into)
    }

    fn max_connections(&self) -> usize {
        let Some(files) = getrlimit(Resource::Nofile).current else { return usize::MAX };
        let files = usize::try_from(files).unwrap_or(usize::MAX);
        files - (files / 4).min(MAX_RESERVED_FILES)
    }

    /// It prefers IPv4, and avoids a container bridge's. Loopback is all that is left without any other.
    fn address(&self) -> IpAddr {
        let is_bridge = |name: &str| BRIDGES.iter().any(|prefix| name.starts_with(prefix));
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
        let outward = interfaces.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
        let best = outward.min_by_key(|interface| (is_bridge(&interface.name), interface.ip().is_ipv6()));
        best.map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip())
    }

    fn has_address(&self, address: &str) -> bool {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        UdpSocket::bind((host, 0)).is_ok()
    }
}

/// Each client costs a file handle, and the usual soft limit is 1,024.
pub fn raise_open_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
