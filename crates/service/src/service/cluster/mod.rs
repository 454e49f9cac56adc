//! A node's part in a joined cluster.
//!
//! Every node has a replica of the catalog, and a [`Gateway`] for each shard, whether or not it has a replica of that. The
//! rest is a few loops, each of which compares what the catalog wants with what is, and takes the next step.
//!
//! | file | runs on | job |
//! |---|---|---|
//! | `routes` | every node | keeps the name server and the mesh in step with the catalog |
//! | `reporting` | every node | tells the others how this node is, and directs the gateways to the leaders |
//! | `following` | each shard's leader | writes the catalog's definitions into the shard, and reports first uses |
//! | `steering` | each log's leader | brings about the replicas and the leader that the map wants |
//! | `placing` | the catalog's leader | changes the map, by [`ogive_cluster::placement`] |
//! | `admission` | the catalog's leader | takes nodes in, and the shards that they bring |

mod admission;
mod calls;
mod configuring;
mod confirm;
mod following;
mod gateway;
mod placing;
mod reach;
mod removal;
mod replies;
mod reporting;
mod routes;
mod status;
mod steering;
mod succession;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ogive_broker::{Catalog, Shard};
use ogive_cluster::{Mesh, NameServer, Timekeeper};
use ogive_model::Position;
use ogive_model::cluster::{CATALOG, ClusterMap};
use ogive_node::Node;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::admission::{Admission, Applicant, BroughtShard};
pub use self::calls::{Introduction, NodeCall};
pub use self::gateway::Gateway;
use self::replies::Requesters;
use crate::Service;
use crate::service::Turns;

/// What a [`Cluster`] is made of.
pub struct ClusterParts {
    /// The process's clock, threads and settings.
    pub node: Arc<Node>,
    /// Its contact with the other nodes.
    pub mesh: Arc<Mesh>,
    /// It judges the deadlines of forwarded requests.
    pub timekeeper: Arc<Timekeeper>,
    /// Its replica of the catalog.
    pub catalog: Arc<Shard>,
    /// Its name server.
    pub name_server: Arc<NameServer>,
    /// `rebuildDeadNodeAfter`.
    pub rebuild_after: Duration,
}

/// What all of a joined node's shards and fronts share.
pub struct Cluster {
    parts: ClusterParts,
    /// By shard, the catalog included.
    gateways: RwLock<BTreeMap<String, Arc<Gateway>>>,
    /// What this node says of itself to one that looks for a cluster.
    introduction: Mutex<Introduction>,
    /// The map with which it was admitted. It counts until the catalog's replica has caught up with it.
    admitted_with: watch::Sender<Option<Arc<ClusterMap>>>,
    is_member: AtomicBool,
    is_stopping: AtomicBool,
    /// The revision up to which the name server has the catalog, once it has any.
    routed: watch::Sender<Option<Position>>,
    /// It is stopping behind a balancer, and its clients are to connect anew.
    sending_away: CancellationToken,
    /// It is being removed.
    leaving: CancellationToken,
    /// One task for each connection to a shard's port.
    passages: TaskTracker,
    turns: Turns,
    requesters: Requesters,
}

impl Cluster {
    /// Its [`Cluster::run`] has yet to be spawned.
    pub fn new(parts: ClusterParts, introduction: Introduction) -> Arc<Self> {
        parts.name_server.join(parts.mesh.watch_map());
        // Its first pulses may leave before the disk is measured. A node that seems full loses its leads and its new copies.
        parts.mesh.report_node(|report| report.room_bytes = u64::MAX);
        Arc::new(Self {
            parts,
            gateways: RwLock::default(),
            introduction: Mutex::new(introduction),
            admitted_with: watch::Sender::new(None),
            is_member: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            routed: watch::Sender::new(None),
            sending_away: CancellationToken::new(),
            leaving: CancellationToken::new(),
            passages: TaskTracker::new(),
            turns: Turns::default(),
            requesters: Requesters::default(),
        })
    }

    /// Does the node's share of running the cluster. It never returns.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.keep_routing(), self.keep_reporting(), self.keep_directing(), self.keep_placing());
    }

    /// Serves `service`'s replica through its gateway, and does the work of its leader whenever it is that. The result
    /// never completes, and must be dropped before [`Cluster::let_go`].
    pub fn host(self: &Arc<Self>, service: Arc<Service>) -> impl Future<Output = ()> + Send + use<> {
        let gateway = self.gateway(service.shard_name());
        gateway.set_local(Some(service.clone()));
        let terms = succession::watch_terms(&service, &gateway);
        let cluster = self.clone();
        async move {
            let following = async {
                if service.shard_name() != CATALOG {
                    cluster.keep_following(&service, &gateway, terms.clone()).await;
                }
            };
            tokio::join!(following, cluster.keep_steering(&service, terms.clone()));
        }
    }

    /// This node has a replica of `shard` no longer.
    pub fn let_go(&self, shard: &str) {
        self.gateway(shard).set_local(None);
    }

    /// The way to a shard.
    pub fn gateway(&self, shard: &str) -> Arc<Gateway> {
        if let Some(gateway) = self.gateways.read().get(shard) {
            return gateway.clone();
        }
        let new = || {
            let link = self.mesh().link(shard);
            let gateway = Gateway::new(shard, link, &self.parts.node.settings().cluster, self.parts.timekeeper.clone());
            gateway.direct(self.mesh().leader_of(shard).as_ref());
            gateway
        };
        self.gateways.write().entry(shard.into()).or_insert_with(new).clone()
    }

    fn all_gateways(&self) -> Vec<Arc<Gateway>> {
        self.gateways.read().values().cloned().collect()
    }

    /// The services of this node's replicas, but for the catalog's.
    pub fn local_shards(&self) -> Vec<Arc<Service>> {
        let gateways = self.all_gateways().into_iter().filter(|gateway| gateway.shard() != CATALOG);
        gateways.filter_map(|gateway| gateway.local()).collect()
    }

    /// The service of this node's replica of `shard`, if it has one.
    pub fn local(&self, shard: &str) -> Option<Arc<Service>> {
        self.gateways.read().get(shard)?.local()
    }

    /// Its contact with the other nodes.
    pub fn mesh(&self) -> &Arc<Mesh> {
        &self.parts.mesh
    }

    /// This node's replica of the catalog.
    pub fn catalog(&self) -> &Catalog {
        self.parts.catalog.catalog()
    }

    /// The map that is acted on: a committed one of this node's cluster, and not of one that it was restored from.
    fn committed_map(&self) -> Option<Arc<ClusterMap>> {
        let own = self.mesh().map()?.id;
        self.catalog().committed_map().filter(|map| map.id == own)
    }

    pub(crate) fn catalog_shard(&self) -> &Arc<Shard> {
        &self.parts.catalog
    }

    pub(crate) fn turns(&self) -> &Turns {
        &self.turns
    }

    /// Changes what this node says of itself to one that looks for a cluster.
    pub fn introduce_as(&self, change: impl FnOnce(&mut Introduction)) {
        change(&mut self.introduction.lock());
    }

    /// Goes by `map` until this node's replica of the catalog has one that is as new.
    pub fn note_admission(&self, map: Arc<ClusterMap>) {
        self.admitted_with.send_replace(Some(map));
    }

    /// From now on the catalog holds all that this node has brought, and decides its topics, groups and users.
    pub fn become_member(&self) {
        self.is_member.store(true, Ordering::Release);
        self.admitted_with.send_modify(|_| {});
    }

    /// See [`Cluster::become_member`].
    pub fn is_member(&self) -> bool {
        self.is_member.load(Ordering::Acquire)
    }

    /// Completes once the name server has the cluster's routes.
    pub async fn routes_known(&self) {
        // The sender is this one's own.
        _ = self.routed.subscribe().wait_for(Option::is_some).await;
    }

    /// Tells the other nodes, and whoever probes this one, that it is about to stop.
    pub fn begin_stop(&self) {
        self.is_stopping.store(true, Ordering::Release);
        self.mesh().report_node(|report| report.is_stopping = true);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Acquire)
    }

    /// Has the clients of every gateway connect anew, which behind a balancer brings them to another node.
    pub fn send_clients_away(&self) {
        self.sending_away.cancel();
    }

    pub(crate) fn passages(&self) -> &TaskTracker {
        &self.passages
    }

    pub(crate) fn sending_away(&self) -> &CancellationToken {
        &self.sending_away
    }
}
