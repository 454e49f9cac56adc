//! A broker over HTTP: its API, the console that is built on it, its metrics, and the doctor's diagnosis.
//!
//! Each route is one row of `api`'s table, which the router, access control, `/openapi.json` and a follower's
//! forwarding all read.

mod api;
mod assets;
mod connection;
mod doctor;
mod guard;
mod http;
mod metrics;
mod openapi;
mod operation;
mod relay;
mod watch;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ogive_broker::{Broker, Cause, Client, Link, Result, WriteFault};
use ogive_cluster::{Advertised, Master, Raft, Registrar, Relay};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_protocol::message::Message;
use ogive_remoting::{Server, Unhandled};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

/// How many threads the console keeps busy at most, whoever asks.
const THREADS: usize = 4;

/// One broker, and what surrounds it.
pub struct Node {
    /// The broker.
    pub broker: Arc<Broker>,
    /// Where clients are told to reach it.
    pub address: Advertised,
    /// Where it listens for them.
    pub bound: SocketAddr,
    /// Set if slaves can follow it.
    pub master: Option<Arc<Master>>,
    /// Set if its group elects its leader.
    pub raft: Option<Arc<Raft>>,
    /// Set if it registers with name servers of their own.
    pub registrar: Option<Registrar>,
    /// The names, beside `localhost` and its advertised one, under which its HTTP port may be asked for.
    pub allowed_hosts: Vec<String>,
    /// Its clients' requests that were malformed or unsupported.
    pub unhandled: Unhandled,
    /// Where its log is.
    pub log_folder: PathBuf,
    /// Where Linux describes the machine's devices: `/sys`.
    pub sysfs: PathBuf,
}

/// What all of a broker's HTTP connections share.
pub struct Console {
    node: Node,
    operations: Vec<operation::Operation>,
    watch: Mutex<watch::Watch>,
    client: Arc<Client>,
    /// Ways to the leader that no request is using.
    relays: Mutex<Vec<Relay>>,
    threads: Arc<Semaphore>,
    /// Scrapes take turns on a thread of their own, so that no other work keeps them waiting.
    scraping: Arc<Semaphore>,
    /// Set once it has a port.
    server: OnceLock<Server>,
}

impl Console {
    /// Starts to watch the broker, for the charts and the doctor.
    pub fn start(node: Node) -> Arc<Self> {
        let console = Arc::new(Self {
            node,
            operations: api::operations(),
            watch: Mutex::default(),
            relays: Mutex::default(),
            client: Client::new(NoWayBack),
            threads: Arc::new(Semaphore::new(THREADS)),
            scraping: Arc::new(Semaphore::new(1)),
            server: OnceLock::new(),
        });
        tokio::spawn(watch::keep_watching(Arc::downgrade(&console)));
        console
    }

    /// Runs `work` where it may take a while, or wait for the disk.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Broker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, console) = (self.threads.clone().acquire_owned().await, self.clone());
        let work = tokio::task::spawn_blocking(move || (work(&console, &console.node.broker), turn).0);
        work.await.map_err(|error| Cause::Failed.because(error))?
    }

    /// What a name server answers, if the broker has one that does.
    async fn ask_name_server<T: DeserializeOwned>(&self, question: Command) -> Option<T> {
        json::from_slice(&self.node.registrar.as_ref()?.ask(&question).await?.body).ok()
    }

    /// Whether it is in a group that elects its leader, and neither leads nor hears from one.
    fn lacks_leader(&self) -> bool {
        self.node.raft.as_ref().is_some_and(|raft| !raft.has_leader())
    }

    /// Why the broker cannot write, if it cannot.
    fn write_fault(&self) -> Option<WriteFault> {
        let broker = &self.node.broker;
        match &self.node.raft {
            Some(raft) => raft.write_fault(),
            None => broker.write_fault(broker.settings().flush_timeout),
        }
    }

    /// Its address as it stands in routes.
    fn advertised(&self) -> String {
        let own = Some(self.node.bound.ip()).filter(|ip| !ip.is_unspecified());
        self.node.address.text(own.unwrap_or(Ipv4Addr::LOCALHOST.into()))
    }
}

/// HTTP clients join no group, so nothing is ever asked of them.
struct NoWayBack;

impl Link for NoWayBack {
    fn address(&self) -> SocketAddr {
        SocketAddr::new(IpAddr::from(Ipv4Addr::UNSPECIFIED), 0)
    }

    fn rebalance(&self, _: &str) {}

    fn check_transaction(&self, _: &Message<'_>) -> bool {
        false
    }
}
