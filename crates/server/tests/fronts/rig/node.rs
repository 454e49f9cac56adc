//! One whole node, on loopback and in a temporary folder.

use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ogive_client::{Client, ClientBuilder};
use ogive_protocol::signature::Credentials;
use ogive_remoting::Dialer;
use ogive_server::{Config, Machine, Role, Running, Server, ShardAddresses, SimulatedHost};
use ogive_service::Service;
use tempfile::TempDir;

use super::PATIENCE;
use super::log::Log;
use super::machine::{Process, PushedClock};
use super::remoting::Remoting;

/// Small segments, and sends that are accepted on a developer's crowded and slow disk.
const SHARD_KEYS: &str = "\
brokerName=broker-a
grpcServerPort=0
httpPort=0
metricsPromExporterPort=0
mappedFileSizeCommitLog=262144
diskSpaceWarningLevelRatio=99
syncFlushTimeout=25000";

/// Dropping it is like `kill -9`.
pub struct Node {
    // The process ends first, and the folder goes last.
    process: Process,
    running: Running,
    setup: Setup,
}

/// What a restart keeps.
struct Setup {
    role: Role,
    lines: String,
    /// Another node's, with which this one registers.
    name_server: Option<SocketAddr>,
    clock: Arc<PushedClock>,
    log: Log,
    folder: TempDir,
}

impl Setup {
    /// `lines` come last, so that they win.
    fn new(role: Role, name_server: Option<SocketAddr>, lines: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let data = folder.path().join("data").display().to_string();
        let own_keys = match role {
            Role::Both => format!("{SHARD_KEYS}\nstorePathRootDir={data}\nnamesrvListenPort=0"),
            Role::Broker => format!("{SHARD_KEYS}\nstorePathRootDir={data}\nnamesrvAddr={}", name_server.unwrap()),
            Role::NameServer => format!("kvConfigPath={data}/kvConfig.json"),
        };
        let lines = format!("bindAddress=127.0.0.1\nlistenPort=0\n{own_keys}\n{lines}");
        Self { role, lines, name_server, clock: Arc::default(), log: Log::default(), folder }
    }

    async fn start(self) -> Node {
        let process = Process::new(&self.log);
        let role = self.role;
        let lines = self.lines.clone();
        let clock = self.clock.clone();
        let threads = process.threads();
        let start = async move {
            let config = Config::parse(role, Arc::new(SimulatedHost::default()), &lines)?;
            Server::start(config, Machine { clock, threads, ..Machine::os() }).await
        };
        let running = process.run(start).await.unwrap();
        Node { process, running, setup: self }
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of a node that runs as {:?}:\n{}", self.role, self.log.text());
        }
    }
}

impl Node {
    /// Plain `ogive`: a name server and a shard. `lines` are those of a configuration file.
    pub async fn start(lines: &str) -> Self {
        Setup::new(Role::Both, None, lines).start().await
    }

    /// `ogive namesrv`.
    pub async fn start_name_server(lines: &str) -> Self {
        Setup::new(Role::NameServer, None, lines).start().await
    }

    /// `ogive broker`. It may not be in the routes yet.
    pub async fn start_broker(name_server: &Self, lines: &str) -> Self {
        Setup::new(Role::Broker, Some(name_server.name_server_address()), lines).start().await
    }

    /// Stops it in good order, without forwarding for its clients first.
    pub async fn stop(self) {
        self.stop_keeping_folder().await;
    }

    /// Stops it, and starts it on the same folder with new ports.
    pub async fn restart(self) -> Self {
        self.stop_keeping_folder().await.start().await
    }

    async fn stop_keeping_folder(self) -> Setup {
        let Self { process, running, setup } = self;
        let stop = async move {
            running.retire(async {}).await;
            running.stop(pending()).await
        };
        process.run(stop).await.unwrap();
        setup
    }

    pub fn addresses(&self) -> &ShardAddresses {
        self.running.addresses().shard.as_ref().expect("it has a shard")
    }

    pub fn remoting_address(&self) -> SocketAddr {
        self.addresses().remoting
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.addresses().grpc.expect("gRPC is on")
    }

    pub fn http_address(&self) -> SocketAddr {
        self.addresses().http.expect("HTTP is on")
    }

    pub fn exporter_address(&self) -> SocketAddr {
        self.addresses().exporter.expect("metricsExporterType is PROM")
    }

    /// That of its own name server, or of the one with which it registers.
    pub fn name_server_address(&self) -> SocketAddr {
        self.running.addresses().name_server.or(self.setup.name_server).unwrap()
    }

    /// A new connection to its shard.
    pub async fn remoting(&self) -> Remoting {
        Remoting::connect(self.remoting_address()).await
    }

    /// The same, with every request signed.
    pub async fn remoting_as(&self, user: &str, password: &str) -> Remoting {
        let dialer = Dialer::default().signing(Credentials::new(user, password));
        Remoting::connect_with(&dialer, self.remoting_address()).await
    }

    /// A new connection to its name server.
    pub async fn name_server(&self) -> Remoting {
        Remoting::connect(self.name_server_address()).await
    }

    pub async fn client(&self) -> Client {
        self.client_builder().connect().await.unwrap()
    }

    pub fn client_builder(&self) -> ClientBuilder {
        Client::builder(self.name_server_address().to_string()).timeout(PATIENCE)
    }

    pub fn service(&self) -> &Arc<Service> {
        self.running.service().expect("it has a shard")
    }

    /// Makes its wall clock and its uptime jump. Tokio's timers do not.
    pub fn advance_clock(&self, by: Duration) {
        self.setup.clock.advance(by);
    }

    /// What it has logged, over all its starts.
    pub fn log(&self) -> String {
        self.setup.log.text()
    }

    /// Its temporary folder, which has the data folder as `data`.
    pub fn folder(&self) -> &Path {
        self.setup.folder.path()
    }
}
