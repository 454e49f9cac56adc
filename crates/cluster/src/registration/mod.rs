//! Keeps a node registered with name servers, Ogive's or Apache's, and asks them about other shards. Each name server
//! has a task, so a dead one delays no other.

mod address_server;
mod call;
mod queries;
mod roster;
mod table;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU16, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::TopicSettings;
use ogive_node::Clock;
use ogive_protocol::body::{Roster, TopicConfig};
use ogive_remoting::{Dialer, Peer};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::address_server::AddressServer;
use self::task::Task;
use crate::identity::{Identity, RouteRole};

const MAX_NAME_SERVERS: usize = 64;
/// How long the answer to a deletion waits for the name servers. Clients give a request 3 s.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);
/// A name server that falls further behind than this many changes is sent the whole table.
const MAX_UNSENT_TOPICS: usize = 1024;

/// Gives all of a shard's topics, as routes must show them.
pub type Topics = Box<dyn Fn() -> Vec<TopicSettings> + Send + Sync>;

/// A name server that refuses a node or cannot be reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistrationFailure {
    /// The name server's address.
    pub address: String,
    /// What went wrong, for people.
    pub reason: String,
}

/// How the last exchange with a name server ended.
enum Contact {
    Accepted { version: i64 },
    Failed { reason: String },
}

/// A topic that is new, has changed or has been withdrawn.
#[derive(Clone)]
struct TopicChange {
    /// That of the table with this change.
    version: i64,
    topic: TopicConfig,
}

struct Shared {
    identity: Identity,
    /// That of its address as it is now.
    port: AtomicU16,
    topics: Topics,
    period: Duration,
    dialer: Dialer,
    /// Nothing while the node is not to be in the routes.
    role: watch::Sender<Option<RouteRole>>,
    started_ms: i64,
    /// Counts changes. Apache's name server skips a table whose version it has seen, which is what lets
    /// `wipeWritePerm` last there.
    version: AtomicI64,
    changes: broadcast::Sender<TopicChange>,
    /// Where a name server last said that the master takes slaves.
    master_replication_address: Mutex<Option<String>>,
    /// By address. Dropping a guard unregisters from that name server.
    name_servers: Mutex<BTreeMap<String, DropGuard>>,
    /// The open connections, by address.
    connections: Mutex<BTreeMap<String, Peer>>,
    /// By address, for the name servers that have been tried.
    contacts: watch::Sender<BTreeMap<String, Contact>>,
    /// It has been given name servers, or a way to learn of them.
    needs_name_server: AtomicBool,
    /// All that the name servers' rosters have said.
    roster: Mutex<Roster>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

/// A node's registration with some name servers.
#[derive(Clone)]
pub struct Registrar(Arc<Shared>);

impl Registrar {
    /// Registers nowhere until it has name servers and a role. Each then gets the whole table once a `period`.
    pub fn new(identity: Identity, topics: Topics, period: Duration, dialer: Dialer, clock: &dyn Clock) -> Self {
        Self(Arc::new(Shared {
            port: AtomicU16::new(identity.address.port),
            identity,
            topics,
            period,
            dialer,
            role: watch::Sender::new(None),
            started_ms: clock.wall_ms(),
            version: AtomicI64::new(0),
            changes: broadcast::Sender::new(MAX_UNSENT_TOPICS),
            master_replication_address: Mutex::default(),
            name_servers: Mutex::default(),
            connections: Mutex::default(),
            contacts: watch::Sender::default(),
            needs_name_server: AtomicBool::new(false),
            roster: Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }))
    }

    /// Registers with these name servers from now on, and leaves others. The result completes once each new one has
    /// been tried, however that ended.
    pub fn set_name_servers(&self, addresses: &[String]) -> impl Future<Output = ()> + use<> {
        self.0.needs_name_server.store(true, Ordering::Relaxed);
        let mut name_servers = self.0.name_servers.lock();
        name_servers.retain(|address, _| addresses.contains(address));
        if addresses.len() > MAX_NAME_SERVERS && name_servers.len() < MAX_NAME_SERVERS {
            tracing::warn!(given = addresses.len(), used = MAX_NAME_SERVERS, "only the first name servers are used");
        }

        let mut first_tries = Vec::new();
        for address in addresses.iter().take(MAX_NAME_SERVERS) {
            if name_servers.contains_key(address) {
                continue;
            }
            let task = Task::new(self.0.clone(), address.clone());
            first_tries.push(task.first_try());
            let leaving = self.0.stopping.child_token();
            name_servers.insert(address.clone(), leaving.clone().drop_guard());
            self.0.tasks.spawn(task.run(leaving));
        }
        async {
            join_all(first_tries).await;
        }
    }

    /// Tells every name server at once, if it is a change. With no role, the node leaves the routes.
    pub fn set_role(&self, role: Option<RouteRole>) {
        self.0.role.send_if_modified(|known| {
            let is_change = *known != role;
            *known = role;
            is_change
        });
    }

    /// Tells every name server at once that clients are to use another port.
    pub fn move_to_port(&self, port: u16) {
        self.0.port.store(port, Ordering::Relaxed);
        self.0.version.fetch_add(1, Ordering::AcqRel);
        self.register_again();
    }

    /// Tells every name server of a new or changed topic at once.
    pub fn announce(&self, topic: TopicSettings) {
        self.publish(topic.into());
    }

    /// Takes a deleted topic out of this shard's routes at once.
    pub fn withdraw(&self, topic: String) {
        self.publish(TopicConfig::withdrawn(topic));
    }

    fn publish(&self, topic: TopicConfig) {
        let version = self.0.version.fetch_add(1, Ordering::AcqRel) + 1;
        // It fails while no name server is in touch, and each gets the whole table when it is back.
        _ = self.0.changes.send(TopicChange { version, topic });
    }

    /// Waits a moment for the name servers that are in touch to have every change so far. The others get the whole
    /// table when they are back.
    pub async fn await_announcements(&self) {
        let latest = self.0.version.load(Ordering::Acquire);
        let is_behind = |contact: &Contact| matches!(contact, Contact::Accepted { version } if *version < latest);
        let mut contacts = self.0.contacts.subscribe();
        _ = timeout(SYNC_TIMEOUT, contacts.wait_for(|contacts| !contacts.values().any(is_behind))).await;
    }

    /// Whether it is meant to be in the routes, and no name server has accepted it.
    pub fn is_unregistered(&self) -> bool {
        let is_accepted = self.0.contacts.borrow().values().any(|contact| matches!(contact, Contact::Accepted { .. }));
        self.0.needs_name_server.load(Ordering::Relaxed) && !is_accepted
    }

    /// The name servers that refuse it or cannot be reached.
    pub fn failures(&self) -> Vec<RegistrationFailure> {
        let mut failures = Vec::new();
        for (address, contact) in self.0.contacts.borrow().iter() {
            if let Contact::Failed { reason } = contact {
                failures.push(RegistrationFailure { address: address.clone(), reason: reason.clone() });
            }
        }
        failures
    }

    /// For a slave: where a name server last said that its master takes slaves.
    pub fn master_replication_address(&self) -> Option<String> {
        self.0.master_replication_address.lock().clone()
    }

    /// Registers again at once, which is how a slave asks for its master.
    pub(crate) fn register_again(&self) {
        self.0.role.send_modify(|_| {});
    }

    /// Takes the node out of all routes.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}
