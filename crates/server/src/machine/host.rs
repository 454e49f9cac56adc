//! The facts about a machine on which a configuration's defaults depend.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

/// What a machine and its process are like.
pub trait Host: Send + Sync {
    /// Its host name.
    fn name(&self) -> String;

    /// The home folder of the process's account.
    fn home(&self) -> PathBuf;

    /// A variable of the process's environment.
    fn variable(&self, name: &str) -> Option<OsString>;

    /// How much memory the process may use, if that is known.
    fn memory_bytes(&self) -> Option<u64>;

    /// How many cores the process may use.
    fn cores(&self) -> usize;
    /// How many connections leave file handles for the store, for other nodes and for probes.
    fn max_connections(&self) -> usize;

    /// The address by which other machines most likely reach it.
    fn address(&self) -> IpAddr;

    /// Whether `HOST:PORT` is one of its addresses.
    fn has_address(&self, address: &str) -> bool;
}

/// A host that is the same wherever it runs, with one address and no variables.
#[derive(Debug, Clone, Copy)]
pub struct SimulatedHost {
    /// Its only address.
    pub address: IpAddr,
}

impl Default for SimulatedHost {
    fn default() -> Self {
        Self { address: Ipv4Addr::LOCALHOST.into() }
    }
}

impl Host for SimulatedHost {
    fn name(&self) -> String {
        "simulated".into()
    }

    fn home(&self) -> PathBuf {
        "/home/ogive".into()
    }

    fn variable(&self, _: &str) -> Option<OsString> {
        None
    }

    fn memory_bytes(&self) -> Option<u64> {
        Some(16 << 30)
    }

    fn cores(&self) -> usize {
        1
    }

    fn max_connections(&self) -> usize {
        usize::MAX
    }

    fn address(&self) -> IpAddr {
        self.address
    }

    fn has_address(&self, address: &str) -> bool {
        address.parse().is_ok_and(|address: SocketAddr| address.ip() == self.address)
    }
}
