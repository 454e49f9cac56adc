//! The parts of a node that operations work with.

pub mod cluster;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use ogive_broker::Shard;
use ogive_cluster::{Advertised, Configuration, Master, NameServer, Raft, Registrar, RouteBook, RouteSource};
use ogive_model::Result;
use ogive_model::cluster::CATALOG;
use ogive_node::{Members, Node};
use ogive_remoting::{Dialer, Unhandled};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::cluster::Cluster;
use crate::AccessControl;
use crate::backup::BackupSlot;
use crate::meter::RequestMeter;
use crate::watch::Watch;

/// How many threads the console and the doctor keep busy at most, whoever asks.
const INSPECTION_THREADS: usize = 4;

/// How the shard's log reaches its other replicas.
pub enum Replication {
    /// It has none.
    Alone,
    /// Slaves may follow this node.
    Master(Arc<Master>),
    /// This node follows a master.
    Slave {
        /// Where its configuration says that the master takes slaves. Otherwise a name server says it.
        master: Option<String>,
    },
    /// The replicas elect their leader.
    Raft(Arc<Raft>),
}

/// What a [`Service`] is made of.
pub struct Parts {
    /// The process's clock, threads, settings and clients.
    pub node: Arc<Node>,
    /// Its shard.
    pub shard: Arc<Shard>,
    /// Who may do what.
    pub access: Arc<AccessControl>,
    /// How the shard is replicated.
    pub replication: Replication,
    /// Where clients are told to reach the shard.
    pub address: Advertised,
    /// Where the node listens for them.
    pub bound: SocketAddr,
    /// Set if the node registers with name servers in other processes.
    pub registrar: Option<Registrar>,
    /// Set if a name server runs in this process. The node then asks no other.
    pub name_server: Option<Arc<NameServer>>,
    /// Set if the node has joined a cluster, or is about to.
    pub cluster: Option<Arc<Cluster>>,
    /// Connects to other nodes.
    pub dialer: Dialer,
    /// The node's configuration.
    pub configuration: Arc<dyn Configuration>,
    /// Clients' requests that were malformed or unsupported.
    pub unhandled: Unhandled,
    /// Where the shard's log is, for the doctor.
    pub log_folder: PathBuf,
    /// Where Linux describes the machine's devices, for the doctor: `/sys`.
    pub sysfs: PathBuf,
}

/// A node's turns at heavy work for operators.
#[derive(Clone)]
pub(crate) struct Turns {
    inspections: Arc<Semaphore>,
    /// Scrapes take turns apart from the inspections, so that no other work keeps them waiting.
    scrapes: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { inspections: Arc::new(Semaphore::new(INSPECTION_THREADS)), scrapes: Arc::new(Semaphore::new(1)) }
    }
}

/// One replica of one shard, as all fronts share it. A joined node has one for each of its replicas.
pub struct Service {
    pub(crate) parts: Parts,
    /// That of [`Parts::address`] as it is now.
    port: AtomicU16,
    pub(crate) watch: Mutex<Watch>,
    /// Nothing if the node knows no name server.
    pub(crate) routes: Option<RouteBook>,
    pub(crate) backup: Arc<BackupSlot>,
    meter: RequestMeter,
    turns: Turns,
}

impl Service {
    /// A service over these parts. Its [`Service::watch`] has yet to be spawned.
    pub fn new(parts: Parts) -> Arc<Self> {
        let meter = RequestMeter::new(parts.node.clock().clone());
        let source = match (&parts.registrar, &parts.name_server) {
            (Some(registrar), _) => Some(RouteSource::NameServers(registrar.clone())),
            (None, name_server) => name_server.clone().map(RouteSource::Own),
        };
        Arc::new(Self {
            routes: source.map(|source| RouteBook::new(source, parts.shard.name())),
            turns: parts.cluster.as_ref().map_or_else(Turns::default, |cluster| cluster.turns().clone()),
            port: AtomicU16::new(parts.address.port),
            parts,
            backup: Arc::default(),
            watch: Mutex::default(),
            meter,
        })
    }

    /// The process's clock, threads, settings and clients.
    #[inline]
    pub fn node(&self) -> &Arc<Node> {
        &self.parts.node
    }

    /// The shard's name. Fronts get at the shard itself only through operations.
    #[inline]
    pub fn shard_name(&self) -> &str {
        self.parts.shard.name()
    }

    /// Who is in which group at this replica.
    #[inline]
    pub fn members(&self) -> &Members {
        self.parts.shard.members()
    }

    /// The node's part in a joined cluster, if it has one.
    #[inline]
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.parts.cluster.as_ref()
    }

    /// The same, if this is the replica of that cluster's catalog.
    pub fn cluster_of_catalog(&self) -> Option<&Arc<Cluster>> {
        self.cluster().filter(|_| self.shard_name() == CATALOG)
    }

    /// The same, if this is a shard whose topics, groups and users that catalog decides.
    pub(crate) fn followed_cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster().filter(|cluster| self.shard_name() != CATALOG && cluster.is_member())
    }

    /// Who may do what.
    #[inline]
    pub fn access(&self) -> &Arc<AccessControl> {
        &self.parts.access
    }

    /// Where clients are told to reach the shard.
    pub fn address(&self) -> Advertised {
        Advertised { port: self.port.load(Ordering::Relaxed), ..self.parts.address.clone() }
    }

    /// For a shard that a cluster has adopted, and has given a port of its own range.
    pub fn move_to_port(&self, port: u16) {
        if self.port.swap(port, Ordering::Relaxed) != port
            && let Some(registrar) = &self.parts.registrar
        {
            registrar.move_to_port(port);
        }
    }

    /// That address as it stands in routes.
    pub fn advertised(&self) -> String {
        let bound = self.parts.bound.ip();
        self.address().text(if bound.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { bound })
    }

    /// Connects to other nodes.
    pub fn dialer(&self) -> &Dialer {
        &self.parts.dialer
    }

    /// Where fronts note requests that were malformed or unsupported.
    pub fn unhandled(&self) -> &Unhandled {
        &self.parts.unhandled
    }

    /// Where fronts note how long requests take.
    #[inline]
    pub fn meter(&self) -> &RequestMeter {
        &self.meter
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.node().clock().wall_ms()
    }

    /// Whether this node decides the shard's writes. A leader that is cut off may believe so for a moment too long.
    pub fn leads(&self) -> bool {
        self.parts.shard.leads()
    }

    /// Whether this node began with an empty, restored or copied folder, and does not vote yet.
    pub fn is_catching_up(&self) -> bool {
        self.raft().is_some_and(|raft| raft.is_catching_up())
    }

    /// Runs heavy `work` for an operator, such as a walk over all topics, on one of a few threads.
    pub async fn inspect<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = take_turn(&self.turns.inspections).await;
        let service = self.clone();
        // The work keeps its turn even if its caller stops waiting.
        let work_in_turn = move || {
            let result = work(&service);
            drop(turn);
            result
        };
        self.node().threads().run_blocking(work_in_turn).await?
    }

    /// Waits until no other scrape is under way.
    pub(crate) async fn scrape_turn(&self) -> OwnedSemaphorePermit {
        take_turn(&self.turns.scrapes).await
    }

    /// How long ago a time was, or zero if it is yet to come.
    pub(crate) fn age_of(&self, time_ms: i64) -> Duration {
        Duration::from_millis(self.now_ms().saturating_sub(time_ms).max(0).unsigned_abs())
    }

    #[inline]
    pub(crate) fn shard(&self) -> &Arc<Shard> {
        &self.parts.shard
    }

    /// Its consensus, if its shard elects its leader.
    #[inline]
    pub fn raft(&self) -> Option<&Arc<Raft>> {
        match &self.parts.replication {
            Replication::Raft(raft) => Some(raft),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn master(&self) -> Option<&Arc<Master>> {
        match &self.parts.replication {
            Replication::Master(master) => Some(master),
            _ => None,
        }
    }
}

#[expect(clippy::expect_used, reason = "nothing closes the semaphores")]
async fn take_turn(turns: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    turns.clone().acquire_owned().await.expect("the semaphore is never closed")
}
