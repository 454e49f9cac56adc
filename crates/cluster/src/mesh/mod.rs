//! How the nodes of a joined cluster reach each other: one port for all shards, calls from node to node, and the *pulses*
//! by which each knows who is alive and who leads what.
//!
//! Consensus knows a node by its id alone, as the member `@ID`. The map says where that is, so a node can change its
//! address without a change of members.

mod calls;
mod link;
mod peers;
mod port;
mod pulse;
mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ogive_model::cluster::{ClusterMap, NodeId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::calls::{CallFailure, NodeCalls};
pub use self::link::ShardLink;
use self::peers::Peers;
pub use self::peers::{Leader, Presence};
use self::port::ReplicaHandler;
use self::report::OwnReport;
pub use self::report::{NodeReport, ReplicaReport};
use crate::forward::Timekeeper;
use crate::replication::{NodeClient, RecentWarnings, ReplicationSettings};

/// What a caller names in its greeting when it wants the node, and none of its shards.
const NODE_LABEL: &str = "@node";

/// Why a node cannot be one of its cluster.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Exclusion {
    /// A newer map lacks it.
    #[error("this node has been removed from its cluster. To have it join again, empty its folder")]
    Removed,
    /// Each of the others has refused its secret.
    #[error("the other nodes have another secret (OGIVE_CLUSTER_SECRET, clusterSecret)")]
    WrongSecret,
}

/// One node's contact with the others.
pub struct Mesh {
    id: NodeId,
    /// Where the others reach it.
    address: String,
    settings: Arc<ReplicationSettings>,
    timekeeper: Arc<Timekeeper>,
    map: watch::Sender<Option<Arc<ClusterMap>>>,
    /// It has been agreed that this node begins the catalog.
    is_founder: AtomicBool,
    own: Mutex<OwnReport>,
    peers: Mutex<Peers>,
    /// Changes with each report, and whenever a node falls silent or is back.
    news: watch::Sender<()>,
    /// Changes when every node must get a pulse at once.
    urgent: watch::Sender<()>,
    exclusion: watch::Sender<Option<Exclusion>>,
    /// By shard, what serves the connections to its replica.
    replicas: Mutex<BTreeMap<String, ReplicaHandler>>,
    /// Connections between calls.
    idle: Mutex<Vec<NodeClient>>,
    warnings: RecentWarnings,
    stopping: CancellationToken,
}

impl Mesh {
    /// For the node `id` at `address`. It calls nobody before it has a map.
    pub fn new(id: NodeId, address: String, settings: ReplicationSettings, timekeeper: Arc<Timekeeper>) -> Arc<Self> {
        let settings = Arc::new(ReplicationSettings { shard: NODE_LABEL.into(), directory: None, ..settings });
        let mesh = Arc::new(Self {
            id,
            address,
            settings,
            own: Mutex::new(OwnReport::new(timekeeper.now())),
            timekeeper,
            map: watch::Sender::new(None),
            is_founder: AtomicBool::new(false),
            peers: Mutex::default(),
            news: watch::Sender::new(()),
            urgent: watch::Sender::new(()),
            exclusion: watch::Sender::new(None),
            replicas: Mutex::default(),
            idle: Mutex::default(),
            warnings: RecentWarnings::default(),
            stopping: CancellationToken::new(),
        });
        tokio::spawn(mesh.stopping.clone().run_until_cancelled_owned(mesh.clone().keep_finding_silent_nodes()));
        mesh
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Where the others reach this node.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The newest map that this node has, committed or not.
    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.map.borrow().clone()
    }

    /// Changes with the map.
    pub fn watch_map(&self) -> watch::Receiver<Option<Arc<ClusterMap>>> {
        self.map.subscribe()
    }

    /// This node's name, once the map has it.
    pub fn name(&self) -> Option<String> {
        Some(self.map.borrow().as_ref()?.node_with(self.id)?.0.clone())
    }

    /// Goes by this map from now on.
    pub fn set_map(self: &Arc<Self>, map: Arc<ClusterMap>) {
        if self.map.borrow().as_ref().is_some_and(|known| Arc::ptr_eq(known, &map) || *known == map) {
            return;
        }
        self.map.send_replace(Some(map.clone()));
        self.update_peers(&map);
        self.urgent.send_replace(());
        self.news.send_replace(());
    }

    /// Lets this node begin the catalog, as its only voter.
    pub fn become_founder(&self) {
        self.is_founder.store(true, Ordering::Relaxed);
    }

    /// Changes with the map and with each node's report, and whenever a node falls silent or is back.
    pub fn watch_news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    /// Completes when this node cannot be one of its cluster.
    pub async fn excluded(&self) -> Exclusion {
        let mut changes = self.exclusion.subscribe();
        loop {
            if let Some(exclusion) = changes.borrow_and_update().clone() {
                return exclusion;
            }
            // The sender is this one's own.
            _ = changes.changed().await;
        }
    }

    /// Ends its tasks, and closes its port.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.replicas.lock().clear();
    }

    fn warnings(&self) -> &RecentWarnings {
        &self.warnings
    }
}
