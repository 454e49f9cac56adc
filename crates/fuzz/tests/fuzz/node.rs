//! A whole node in memory, as plain `ogive` runs it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_faulty_disk::FaultyDisk;
use ogive_remoting::{Network, Socket};
use ogive_server::{Config, Role, Running, Server, ShardAddresses, SimulatedHost};
use ogive_service::Service;
use tokio::runtime::Runtime;

use crate::{machine, panics};

/// Its folder is small, and it takes no TLS, since making a certificate would take longer than all the rest.
const KEYS: &str = "storePathRootDir=/data\nmappedFileSizeCommitLog=65536\ntls.server.mode=disabled";

pub struct SimulatedNode {
    pub addresses: ShardAddresses,
    running: Running,
    network: Arc<dyn Network>,
    disk: FaultyDisk,
    lines: String,
    /// Its waits take no time.
    pub runtime: Runtime,
}

impl SimulatedNode {
    /// `lines` are those of a configuration file.
    pub fn start(lines: &str) -> Self {
        Self::start_on(FaultyDisk::new(0), lines.into())
    }

    fn start_on(disk: FaultyDisk, lines: String) -> Self {
        let config =
            Config::parse(Role::Both, Arc::new(SimulatedHost::default()), &format!("{KEYS}\n{lines}")).unwrap();
        let runtime = machine::runtime();
        let machine = runtime.block_on(async { machine::machine(&disk) });
        let network = machine.network.clone();
        let running = runtime.block_on(Server::start(config, machine)).expect("it starts");
        let addresses = running.addresses().shard.clone().unwrap();
        Self { addresses, running, network, disk, lines, runtime }
    }

    pub async fn connect(&self, address: SocketAddr) -> Socket {
        self.network.connect(address).await.unwrap()
    }

    pub fn service(&self) -> &Arc<Service> {
        self.running.service().unwrap()
    }

    /// Lets the node work for this long.
    pub fn pass(&self, time: Duration) {
        self.runtime.block_on(async { tokio::time::sleep(time).await });
    }

    /// Ends it as a crash does. No task may have panicked, and its folder must open again.
    pub fn finish(self) {
        let disk = self.disk.take();
        let lines = self.lines.clone();
        drop(self);
        drop(Self::start_on(disk, lines));
        panics::assert_none();
    }
}
