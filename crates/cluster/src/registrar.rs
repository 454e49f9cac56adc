//! Keeps a broker registered with name servers, Ogive's or Apache's. Each has a task, so a dead one delays no other.

mod roster;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::{join_all, ready};
use futures_util::stream::FuturesUnordered;
use ogive_protocol::body::{DataVersion, Registration, Roster, TopicConfig, TopicTable};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::{json, message};
use ogive_remoting::{Dialer, Peer};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::table::Told;
use crate::Advertised;

const TIMEOUT: Duration = Duration::from_secs(3);
/// So a name server that restarts is refilled within about this long.
const RETRY: Duration = Duration::from_secs(1);
const MAX_NAME_SERVERS: usize = 64;
/// How long the answer to a deletion waits for the name servers. Clients give a request 3 s.
const MAX_SETTLING: Duration = Duration::from_secs(1);
/// A name server that falls further behind than this many changes is sent the whole table.
const MAX_UNSENT_TOPICS: usize = 1024;

/// Who a broker is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// `brokerClusterName`.
    pub cluster: String,
    /// `brokerName`, which all nodes of a broker group share.
    pub name: String,
    /// Where clients reach it.
    pub address: Advertised,
    /// Where slaves reach it.
    pub replication: String,
    /// `standbyRoute`: routes also name a follower that producers can send through.
    pub stands_by: bool,
}

/// A node's place in its broker group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    /// Its broker id: 0 for the one that takes writes.
    pub id: i64,
    /// Of two nodes that claim one id, a name server believes the one with the later term.
    pub term: u64,
}

/// Gives all of a broker's topics, as routes must show them.
pub type Topics = Box<dyn Fn() -> Vec<TopicConfig> + Send + Sync>;

/// How the last exchange with a name server ended.
enum Contact {
    /// It has this version of the table.
    Accepted(i64),
    Failed(String),
}

struct Shared {
    broker: Identity,
    topics: Topics,
    period: Duration,
    dialer: Dialer,
    /// Nothing while the node is not to be in the routes.
    standing: watch::Sender<Option<Standing>>,
    started_ms: i64,
    /// Counts changes. Apache's name server skips a table whose version it has seen, which is what lets
    /// `wipeWritePerm` last there.
    version: AtomicI64,
    changes: broadcast::Sender<(i64, TopicConfig)>,
    master: Mutex<Option<String>>,
    /// Dropping a guard unregisters from that name server.
    name_servers: Mutex<HashMap<String, DropGuard>>,
    /// The open connections, by address.
    peers: Mutex<BTreeMap<String, Peer>>,
    /// By address, for the name servers that have been tried.
    contacts: watch::Sender<BTreeMap<String, Contact>>,
    /// It has been given name servers, or a way to learn of them.
    needs_name_server: AtomicBool,
    /// All that the name servers' rosters have said.
    roster: Mutex<Roster>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

/// A broker's registration with some name servers.
#[derive(Clone)]
pub struct Registrar(Arc<Shared>);

impl Registrar {
    /// Registers nowhere until it has name servers and a standing. Each then gets the whole table once a `period`.
    pub fn new(broker: Identity, topics: Topics, period: Duration, dialer: Dialer) -> Self {
        Self(Arc::new(Shared {
            broker,
            topics,
            period,
            dialer,
            standing: watch::Sender::new(None),
            started_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
            version: 0.into(),
            changes: broadcast::Sender::new(MAX_UNSENT_TOPICS),
            master: Mutex::default(),
            name_servers: Mutex::default(),
            peers: Mutex::default(),
            contacts: watch::Sender::default(),
            needs_name_server: false.into(),
            roster: Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }))
    }

    /// Registers with these name servers from now on, and leaves others. The result completes once each new one has
    /// been tried, however that ended.
    pub fn set_name_servers(&self, addresses: &[String]) -> impl Future<Output = ()> + use<> {
        self.0.needs_name_server.store(true, Ordering::Relaxed);
        let (mut name_servers, mut first_tries) = (self.0.name_servers.lock(), Vec::new());
        name_servers.retain(|address, _| addresses.contains(address));
        if addresses.len() > MAX_NAME_SERVERS && name_servers.len() < MAX_NAME_SERVERS {
            tracing::warn!("only the first {MAX_NAME_SERVERS} of {} name servers are used", addresses.len());
        }
        for address in addresses.iter().take(MAX_NAME_SERVERS) {
            name_servers.entry(address.clone()).or_insert_with(|| {
                let (shared, address) = (self.0.clone(), address.clone());
                let (leaving, tried) = (shared.stopping.child_token(), CancellationToken::new());
                first_tries.push(tried.clone().cancelled_owned());
                let guard = leaving.clone().drop_guard();
                self.0.tasks.spawn(async move {
                    let mut peer = None;
                    leaving.run_until_cancelled(shared.keep_registering(&address, &mut peer, &tried)).await;
                    shared.contacts.send_modify(|contacts| _ = contacts.remove(&address));
                    let standing = *shared.standing.borrow();
                    if let Some((peer, standing)) = peer.as_ref().zip(standing) {
                        // If this is lost, the closed connection says the same.
                        _ = peer.call(&shared.request(request::UNREGISTER_BROKER, peer, standing), RETRY).await;
                    }
                    peer.inspect(Peer::close);
                    shared.peers.lock().retain(|_, peer| !peer.is_closed());
                });
                guard
            });
        }
        async { drop(join_all(first_tries).await) }
    }

    /// Tells every name server at once, if it is a change.
    pub fn set_standing(&self, standing: Option<Standing>) {
        self.0.standing.send_if_modified(|known| std::mem::replace(known, standing) != standing);
    }

    /// Tells every name server of a new or changed topic at once.
    pub fn announce(&self, topic: TopicConfig) {
        _ = self.0.changes.send((self.0.version.fetch_add(1, Ordering::AcqRel) + 1, topic));
    }

    /// Takes a deleted topic out of this group's routes at once.
    pub fn withdraw(&self, topic: String) {
        self.announce(TopicConfig::withdrawn(topic));
    }

    /// Waits a moment for the name servers that are in touch to have every change so far. The others get the whole
    /// table when they are back.
    pub async fn settle(&self) {
        let version = self.0.version.load(Ordering::Acquire);
        let is_behind = |contact: &Contact| matches!(contact, Contact::Accepted(known) if *known < version);
        let mut contacts = self.0.contacts.subscribe();
        _ = timeout(MAX_SETTLING, contacts.wait_for(|contacts| !contacts.values().any(is_behind))).await;
    }

    /// Whether it is meant to be in the routes, and no name server has accepted it.
    pub fn is_unregistered(&self) -> bool {
        let is_accepted = self.0.contacts.borrow().values().any(|contact| matches!(contact, Contact::Accepted(_)));
        self.0.needs_name_server.load(Ordering::Relaxed) && !is_accepted
    }

    /// The name servers that refuse it or cannot be reached, each with the reason.
    pub fn failures(&self) -> Vec<(String, String)> {
        let failure = |(address, contact): (&String, &Contact)| match contact {
            Contact::Accepted(_) => None,
            Contact::Failed(reason) => Some((address.clone(), reason.clone())),
        };
        self.0.contacts.borrow().iter().filter_map(failure).collect()
    }

    /// Where a name server last said that this slave's master is.
    pub fn master(&self) -> Option<String> {
        self.0.master.lock().clone()
    }

    /// The first successful answer of a name server that this broker is connected to.
    pub async fn ask(&self, request: &Command) -> Option<Command> {
        let calls =
            self.0.peers.lock().values().map(|peer| peer.call(request, TIMEOUT)).collect::<FuturesUnordered<_>>();
        calls.filter_map(|answer| ready(answer.ok().filter(|answer| answer.header.code == reply::SUCCESS))).next().await
    }

    /// Asks every name server, and returns the address and the answer of each that carries the request out.
    pub async fn ask_each(&self, request: &Command) -> Vec<(String, Command)> {
        let peers = self.0.peers.lock().clone();
        let calls = peers.into_iter().map(async |(address, peer)| {
            let answer = peer.call(request, TIMEOUT).await.ok()?;
            (answer.header.code == reply::SUCCESS).then_some((address, answer))
        });
        futures_util::future::join_all(calls).await.into_iter().flatten().collect()
    }

    /// Registers again at once, which is how a slave asks for its master.
    pub(crate) fn refresh(&self) {
        self.0.standing.send_modify(|_| {});
    }

    /// Takes the broker out of all routes.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}

impl Shared {
    async fn keep_registering(
        self: &Arc<Self>,
        address: &str,
        connection: &mut Option<Peer>,
        tried: &CancellationToken,
    ) {
        let (mut failing, mut standings) = (false, self.standing.subscribe());
        let mut told = Told::default();
        while standings.wait_for(Option::is_some).await.is_ok() {
            let failure = match self.dialer.connect(address, TIMEOUT, |_| ()).await {
                Ok(peer) => {
                    self.peers.lock().insert(address.into(), peer.clone());
                    let registered = || {
                        tried.cancel();
                        if std::mem::take(&mut failing) {
                            tracing::info!("registered with the name server {address}");
                        }
                    };
                    let Err(failure) =
                        self.stay_registered(address, connection.insert(peer), &mut told, registered).await;
                    connection.take().inspect(Peer::close);
                    failure
                }
                Err(error) => error.to_string(),
            };
            tried.cancel();
            if !std::mem::replace(&mut failing, true) {
                tracing::warn!("cannot register with the name server {address}, and will keep trying: {failure}");
            }
            self.note_contact(address, Contact::Failed(failure));
            _ = timeout(RETRY, standings.changed()).await;
        }
    }

    fn note_contact(&self, address: &str, contact: Contact) {
        self.contacts.send_modify(|contacts| _ = contacts.insert(address.into(), contact));
    }

    async fn stay_registered(
        self: &Arc<Self>,
        address: &str,
        peer: &Peer,
        told: &mut Told,
        mut registered: impl FnMut(),
    ) -> Result<Infallible, String> {
        told.version = None;
        let mut standings = self.standing.subscribe();
        let mut last_standing = None;
        loop {
            let mut changes = self.changes.subscribe();
            let Some(standing) = *standings.borrow_and_update() else {
                // The connection stays, since this node still asks for other groups' routes.
                if let Some(standing) = last_standing.take() {
                    self.contacts.send_modify(|contacts| _ = contacts.remove(address));
                    call(peer, &self.request(request::UNREGISTER_BROKER, peer, standing)).await?;
                    told.version = None;
                }
                tokio::select! {
                    () = peer.closed() => return Err("it closed the connection".into()),
                    _ = standings.changed() => continue,
                }
            };
            last_standing = Some(standing);
            let version = self.version.load(Ordering::Acquire);
            self.send_table(peer, standing, version, told).await?;
            self.note_contact(address, Contact::Accepted(version));
            registered();
            self.share_roster_aside(address, peer);
            let next_round = Instant::now() + self.period;
            loop {
                let changed = tokio::select! {
                    () = peer.closed() => return Err("it closed the connection".into()),
                    () = sleep_until(next_round) => break,
                    _ = standings.changed() => break,
                    changed = changes.recv() => changed,
                };
                let Ok((version, changed)) = changed else { break };
                self.send_topic(peer, standing, version, changed, told).await?;
                self.note_contact(address, Contact::Accepted(version));
            }
        }
    }

    /// A name server may wait for its disk over the roster, and routes must not wait for that.
    fn share_roster_aside(self: &Arc<Self>, address: &str, peer: &Peer) {
        let shared = self.clone();
        let address = address.to_owned();
        let peer = peer.clone();
        tokio::spawn(async move {
            if let Some(Err(failure)) = shared.stopping.run_until_cancelled(shared.share_roster(&peer)).await {
                tracing::warn!("the name server {address} may not know every broker group: {failure}");
            }
        });
    }

    fn registration(&self, peer: &Peer, standing: Standing, counter: i64, topics: &[TopicConfig]) -> Command {
        let data_version = DataVersion { counter, state_version: standing.term as i64, timestamp: self.started_ms };
        let mut table = TopicTable { data_version, ..TopicTable::default() };
        for topic in topics {
            // Routes hold no attributes, and with them a part of the table might not fit a frame.
            let mut routed = TopicConfig { attributes: BTreeMap::new(), ..topic.clone() };
            if let Some(mapping) = routed.queue_mapping.take() {
                table.topic_queue_mapping_info_map.insert(topic.topic_name.clone(), *mapping);
            }
            table.topic_config_table.insert(topic.topic_name.clone(), routed);
        }
        let body = json::to_vec(&Registration { topic_config_serialize_wrapper: table, ..Registration::default() });
        let request = self.request(request::REGISTER_BROKER, peer, standing).field("compressed", false);
        let request = request.field("standbyRoute", self.broker.stands_by);
        request.field("bodyCrc32", message::checksum(&body)).body(body)
    }

    fn note_master(&self, answer: &Command) {
        if let Some(master) = answer.header.fields.get("haServerAddr") {
            *self.master.lock() = Some(master.into());
        }
    }

    fn request(&self, code: i32, peer: &Peer, standing: Standing) -> Command {
        let Identity { cluster, name, address, replication, .. } = &self.broker;
        let request =
            Command::new(code).field("clusterName", cluster).field("brokerName", name).field("brokerId", standing.id);
        request.field("brokerAddr", address.text(peer.local_address().ip())).field("haServerAddr", replication)
    }
}

/// A name server's answer, if it is a success.
async fn call(peer: &Peer, request: &Command) -> Result<Command, String> {
    success(peer.call(request, TIMEOUT).await.map_err(|error| error.to_string())?)
}

/// The same, or nothing if it answers with the code `absent`.
async fn call_unless(absent: i32, peer: &Peer, request: &Command) -> Result<Option<Command>, String> {
    let answer = peer.call(request, TIMEOUT).await.map_err(|error| error.to_string())?;
    if answer.header.code == absent { Ok(None) } else { success(answer).map(Some) }
}

fn success(answer: Command) -> Result<Command, String> {
    match answer.header.code {
        reply::SUCCESS => Ok(answer),
        code => Err(format!("it answered {code}: {}", answer.header.remark.escape_debug())),
    }
}
