//! Keeps a broker registered with name servers, Ogive's or Apache's. Each has a task, so a dead one delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use ogive_protocol::body::{DataVersion, Registration, TopicConfig, TopicTable, perm};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::{json, message};
use ogive_remoting::Peer;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Advertised;

const TIMEOUT: Duration = Duration::from_secs(3);
/// So a name server that restarts is refilled within about this long.
const RETRY: Duration = Duration::from_secs(1);
/// Name servers merge registrations, so a long table can go in parts that each fit a frame.
const TOPICS_A_REQUEST: usize = 10_000;
/// A name server that falls further behind than this many changes is sent the whole table.
const MAX_UNSENT_TOPICS: usize = 1024;

/// Who a broker is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// `brokerClusterName`.
    pub cluster: String,
    /// `brokerName`, which a master shares with its slaves.
    pub name: String,
    /// `brokerId`: 0 for a master.
    pub id: i64,
    /// `brokerPermission`.
    pub permission: u32,
    /// Where clients reach it.
    pub address: Advertised,
}

impl Identity {
    /// A topic as routes must show it.
    pub(crate) fn permitted(&self, topic: TopicConfig) -> TopicConfig {
        TopicConfig { perm: topic.perm & (self.permission | perm::TEMPLATE), ..topic }
    }
}

/// Gives all of a broker's topics.
pub type Topics = Arc<dyn Fn() -> Vec<TopicConfig> + Send + Sync>;

/// A broker's registration with some name servers.
#[derive(Clone)]
pub struct Registrar {
    broker: Arc<Identity>,
    topics: Topics,
    period: Duration,
    started_ms: i64,
    /// Counts changes. Apache's name server skips a table whose version it has seen, which is what lets
    /// `wipeWritePerm` last there.
    version: Arc<AtomicI64>,
    changes: broadcast::Sender<(i64, TopicConfig)>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Registrar {
    /// Registers with no name server yet. Each that is added gets the whole table once a `period`.
    pub fn new(broker: Identity, topics: Topics, period: Duration) -> Self {
        let (changes, stopping) = (broadcast::Sender::new(MAX_UNSENT_TOPICS), CancellationToken::new());
        let started_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Self {
            broker: Arc::new(broker),
            topics,
            period,
            started_ms,
            version: Arc::default(),
            changes,
            stopping,
            tasks: TaskTracker::new(),
        }
    }

    /// Keeps registering with the name server at `address`. The result completes after the first try, however it ends.
    pub fn add(&self, address: String) -> impl Future<Output = ()> + use<> {
        let (registrar, tried) = (self.clone(), CancellationToken::new());
        let first_try = tried.clone().cancelled_owned();
        self.tasks.spawn(async move {
            let mut peer = None;
            registrar.stopping.run_until_cancelled(registrar.keep_registering(&address, &mut peer, &tried)).await;
            if let Some(peer) = peer {
                // If this is lost, the closed connection says the same.
                _ = peer.call(&registrar.request(request::UNREGISTER_BROKER, &peer), RETRY).await;
                peer.close();
            }
        });
        first_try
    }

    /// Tells every name server of a new or changed topic at once.
    pub fn announce(&self, topic: TopicConfig) {
        _ = self.changes.send((self.version.fetch_add(1, Ordering::AcqRel) + 1, topic));
    }

    /// Takes the broker out of all routes.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn keep_registering(&self, address: &str, connection: &mut Option<Peer>, tried: &CancellationToken) {
        let mut last_failure = None;
        loop {
            let failure = match ogive_remoting::connect(address, TIMEOUT, |_| ()).await {
                Ok(peer) => {
                    let registered = || {
                        tried.cancel();
                        last_failure.take().inspect(|_| tracing::info!("registered with the name server {address}"));
                    };
                    let Err(failure) = self.stay_registered(connection.insert(peer), registered).await;
                    connection.take().inspect(Peer::close);
                    failure
                }
                Err(error) => error.to_string(),
            };
            tried.cancel();
            if last_failure.replace(failure.clone()).is_none() {
                tracing::warn!("cannot register with the name server {address}, and will keep trying: {failure}");
            }
            sleep(RETRY).await;
        }
    }

    async fn stay_registered(
        &self,
        peer: &Peer,
        mut registered: impl FnMut(),
    ) -> Result<std::convert::Infallible, String> {
        loop {
            let mut changes = self.changes.subscribe();
            self.register(peer, self.version.load(Ordering::Acquire), (self.topics)()).await?;
            registered();
            let next_round = Instant::now() + self.period;
            loop {
                let changed = tokio::select! {
                    () = peer.closed() => return Err("it closed the connection".into()),
                    () = sleep_until(next_round) => break,
                    changed = changes.recv() => changed,
                };
                let Ok((version, changed)) = changed else { break };
                self.register(peer, version, vec![changed]).await?;
            }
        }
    }

    async fn register(&self, peer: &Peer, counter: i64, topics: Vec<TopicConfig>) -> Result<(), String> {
        for part in topics.chunks(TOPICS_A_REQUEST) {
            let table = part.iter().map(|topic| (topic.topic_name.clone(), self.broker.permitted(topic.clone())));
            let data_version = DataVersion { counter, state_version: 0, timestamp: self.started_ms };
            let table = TopicTable { data_version, topic_config_table: BTreeMap::from_iter(table) };
            let body = json::to_vec(&Registration { topic_config_serialize_wrapper: table, ..Registration::default() });
            let request = self.request(request::REGISTER_BROKER, peer).field("compressed", false);
            let request = request.field("bodyCrc32", message::checksum(&body)).body(body);
            let answer = peer.call(&request, TIMEOUT).await.map_err(|error| error.to_string())?.header;
            if answer.code != reply::SUCCESS {
                return Err(format!("it answered {}: {}", answer.code, answer.remark.escape_debug()));
            }
        }
        Ok(())
    }

    /// With no address of its own, a broker registers the one through which it reaches the name server.
    fn request(&self, code: i32, peer: &Peer) -> Command {
        let Identity { cluster, name, id, address, .. } = &*self.broker;
        let address = address.text(peer.local_address().ip());
        let request = Command::new(code).field("clusterName", cluster).field("brokerName", name).field("brokerId", id);
        request.field("brokerAddr", &address).field("haServerAddr", &address)
    }
}
