//! A name server: it tells clients which shards have a topic, and where their nodes are. All but its table of values,
//! which holds the roster of shards, is learnt anew from those nodes.

mod configuration;
mod joined;
mod kv;
mod kv_file;
mod registration;
mod routes;
mod session;

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ogive_model::TopicSettings;
use ogive_model::cluster::ClusterMap;
use ogive_node::Threads;
use ogive_protocol::body::{DataVersion, Roster, TopicConfig};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub use self::configuration::Configuration;
use self::routes::{Address, RegisterError, RegisteredNode, Routes};
pub use self::session::NameServerSession;
use crate::identity::{Identity, MASTER_ID};
use crate::route::{RouteSurvey, ShardQueues};

/// A name server's settings. Each comment names Apache's key.
#[derive(Debug, Clone)]
pub struct NameServerSettings {
    /// `kvConfigPath`. Without one, the values are kept only in memory, and no file is touched.
    pub kv_path: Option<PathBuf>,
    /// `orderMessageEnable`: routes carry a topic's value from the namespace `ORDER_TOPIC_CONFIG`.
    pub order_topics: bool,
    /// `scanNotActiveBrokerInterval`.
    pub scan_interval: Duration,
}

/// A name server, without its listener.
pub struct NameServer {
    configuration: Arc<dyn Configuration>,
    threads: Arc<dyn Threads>,
    order_topics: AtomicBool,
    routes: RwLock<Routes>,
    values: kv::Table,
    /// Set on a node of a joined cluster.
    map: OnceLock<watch::Receiver<Option<Arc<ClusterMap>>>>,
    /// A tool has deleted a route since a joined node last asked.
    has_deleted_route: AtomicBool,
    /// How many connections it has had, which gives each its number.
    connections: AtomicU64,
}

impl NameServer {
    /// Reads its table of values, and starts looking for silent nodes.
    pub fn start(
        settings: NameServerSettings,
        configuration: Arc<dyn Configuration>,
        threads: Arc<dyn Threads>,
    ) -> io::Result<Arc<Self>> {
        let server = Arc::new(Self {
            configuration,
            threads,
            order_topics: AtomicBool::new(settings.order_topics),
            routes: RwLock::default(),
            values: kv::Table::open(settings.kv_path)?,
            map: OnceLock::new(),
            has_deleted_route: AtomicBool::new(false),
            connections: AtomicU64::new(0),
        });
        tokio::spawn(keep_removing_silent_nodes(Arc::downgrade(&server), settings.scan_interval));
        Ok(server)
    }

    /// Changes `orderMessageEnable`.
    pub fn set_order_topics(&self, order_topics: bool) {
        self.order_topics.store(order_topics, Ordering::Relaxed);
    }

    /// Registers topics of the shard that runs in this process.
    pub fn put_local(&self, identity: &Identity, topics: impl IntoIterator<Item = TopicSettings>) {
        if let Err(error) = self.try_put_local(identity, topics) {
            tracing::error!(shard = identity.shard, %error, "the name server cannot list the topics of its own broker");
        }
    }

    fn try_put_local(
        &self,
        identity: &Identity,
        topics: impl IntoIterator<Item = TopicSettings>,
    ) -> Result<(), RegisterError> {
        let node = RegisteredNode {
            address: Address::Local(identity.address.clone()),
            version: DataVersion::default(),
            heard_at: Instant::now(),
            is_standby: false,
        };
        let mut routes = self.routes.write();
        routes.register(&identity.cluster, &identity.shard, MASTER_ID, node)?;
        routes.put_topics(&identity.shard, topics.into_iter().map(TopicConfig::from))
    }

    /// Removes a topic of the shard that runs in this process.
    pub fn remove_local(&self, identity: &Identity, topic: &str) {
        self.routes.write().remove_topic(topic, |shard, _| shard == identity.shard);
    }

    /// A topic's queues, sorted by shard, for a caller in this process.
    pub fn local_route(&self, topic: &str) -> Vec<ShardQueues> {
        let route = self.routes.read().route(topic, Ipv4Addr::LOCALHOST.into());
        route.map_or_else(Vec::new, ShardQueues::in_route)
    }

    pub(crate) fn local_survey(&self, topic: &str) -> RouteSurvey {
        let registered = self.routes.read().cluster_info(Ipv4Addr::LOCALHOST.into());
        let roster = self.values.namespace(Roster::NAMESPACE).map_or_else(Roster::default, Roster::of_values);
        RouteSurvey::new(registered, roster, self.local_route(topic))
    }

    /// Puts a shard on the roster. Its registration does not wait for the disk.
    fn add_to_roster(self: &Arc<Self>, shard: &str, cluster: &str) {
        let Some(entry) = self.values.roster_entry_for(shard, cluster) else { return };
        let server = self.clone();
        let shard = shard.to_owned();
        self.threads.spawn_blocking(Box::new(move || {
            if let Err(error) = server.values.set(Roster::NAMESPACE, shard.clone(), Some(entry.value())) {
                tracing::warn!(shard, %error, "a broker group will be unknown after a restart");
            }
        }));
    }
}

/// Ends when the server has been dropped.
async fn keep_removing_silent_nodes(server: Weak<NameServer>, interval: Duration) {
    while let Some(server) = server.upgrade() {
        let now = Instant::now();
        server.routes.write().remove_nodes("it is silent", |_, node| node.is_silent(now));
        drop(server);
        sleep(interval).await;
    }
}
