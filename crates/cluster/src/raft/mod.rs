//! Automatic failover. Consensus is openraft's, and no other folder knows of it.
//!
//! Entry n of openraft's log is frame n of the store's. The sequencer writes its frames straight to the store, and an
//! empty entry is then proposed for each.

mod admission;
mod call;
mod commit_delay;
mod founding;
mod handler;
mod handover;
mod hard_state;
mod install;
mod join;
mod leadership;
mod log;
mod membership;
mod network;
mod proposals;
mod removal;
mod rest;
mod restore;
mod restore_plan;
mod settings;
mod state_machine;
mod status;
mod steer;
mod storage;
mod types;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use ogive_model::Term;
use ogive_node::Clock;
use ogive_remoting::{Listener, Stream};
use ogive_store::Store;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::{Instant, timeout};

use self::admission::Admission;
pub use self::admission::WritePermit;
pub use self::founding::{begin_alone, found_offline, logged_members};
use self::handler::Handler;
use self::leadership::LeaderContact;
pub use self::leadership::{MAX_SILENCE, Unfit};
use self::log::Log;
pub use self::membership::{Member, Members, MembershipError, ReplicaProgress};
use self::network::RaftNetwork;
use self::rest::Rest;
use self::restore_plan::{RestorePlan, RestoreState};
pub use self::restore_plan::{forget_vote, restore_offline};
pub use self::settings::RaftSettings;
use self::state_machine::StateMachine;
use self::status::Status;
use self::storage::LogStorage;
use self::types::{EntryId, Metrics, NodeId, StoredMembership, Types};
use crate::forward::{Forwarder, Informant};
use crate::identity::{NamedNode, RouteRole};
use crate::mesh::ShardLink;
use crate::replication::{Failure, FileCopy, Replicator};

/// How often routine work is done, and how often while a change of leader is under way.
const TICK: Duration = Duration::from_millis(250);
const SHORT_TICK: Duration = Duration::from_millis(5);
/// How long openraft has to shut down. It may be waiting for a disk that does not answer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// What a [`Raft`] is made of.
pub struct RaftParts {
    /// It replicates the replica's log.
    pub replicator: Arc<Replicator>,
    /// Which member it is.
    pub settings: RaftSettings,
    /// It is told who leads.
    pub forwarder: Arc<Forwarder>,
    /// In a joined cluster, where the other replicas are and how they reach this one.
    pub link: Option<ShardLink>,
    /// Otherwise its own port for them. A replica that has been adopted may have both.
    pub listener: Option<Listener>,
}

/// One replica of a shard whose replicas elect their leader.
pub struct Raft {
    core: openraft::Raft<Types, StateMachine>,
    replicator: Arc<Replicator>,
    log: Arc<Log>,
    network: Arc<RaftNetwork>,
    forwarder: Arc<Forwarder>,
    link: Option<ShardLink>,
    admission: Arc<Admission>,
    rest: Rest,
    election_timeout: Duration,
    /// A leader takes no more writes once it has waited this long for a majority, or for its own disk.
    write_timeout: Duration,

    /// The latest leader that has called this node.
    leader_contact: watch::Sender<Option<LeaderContact>>,
    /// When it was last known to be giving up the lead of its own accord.
    stepped_down_at: Mutex<Option<Instant>>,
    is_stopping: AtomicBool,

    /// It follows no leader of an earlier term.
    min_term: Mutex<Term>,
    /// A node that holds a log has called it as a member, so it founds no shard.
    was_called_as_member: AtomicBool,
    /// Set from a restore of the whole shard until this node's log names the new members.
    restore_state: Mutex<Option<RestoreState>>,

    /// What each other member has answered last, unless it did not.
    statuses: Mutex<BTreeMap<NodeId, Status>>,
    /// The members that have last answered from a restore which left this node out.
    restored_apart: Mutex<BTreeSet<NodeId>>,
    /// The entry with the latest members that are known to lack this node.
    removed_at: Mutex<Option<EntryId>>,
    is_removed: AtomicBool,

    /// Held while the sequencer is paused.
    pausing_writes: AsyncMutex<()>,
    /// Held while the voters change.
    changing_voters: AsyncMutex<()>,
    handing_over: AsyncMutex<()>,
    raising_format: Arc<AsyncMutex<()>>,
    /// Held during a round of copying, and keeps the copy between two.
    copying: Arc<AsyncMutex<Option<FileCopy>>>,
}

impl Raft {
    /// Joins the shard's other replicas, or founds the shard with them. `announce` hears this node's role in routes,
    /// and `serve_forwarded` gets the connections that carry clients' requests. `clock` dates a restore.
    pub async fn start(
        mut parts: RaftParts,
        clock: &dyn Clock,
        announce: impl Fn(Option<RouteRole>) + Send + 'static,
        serve_forwarded: impl Fn(Stream) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let listener = parts.listener.take();
        let RaftParts { replicator, settings, .. } = &parts;
        let log = Log::open(replicator.clone()).await?;
        let plan = RestorePlan::load(replicator, clock).await?;
        match &plan {
            // A node that is being restored votes while its log is still empty.
            Some(plan) => plan.check_lists(&settings.own)?,
            None => log.prepare_vote(settings).await?,
        }

        let raft = Arc::new(Self::new(&parts, log, plan.as_ref()).await?);
        raft.load_removal().await?;
        raft.allow_elections();

        let handler = Handler { raft: raft.clone(), serve_forwarded: Arc::new(serve_forwarded) };
        if let Some(link) = &raft.link {
            let handler = handler.clone();
            link.attach(move |stream, purpose| {
                let handler = handler.clone();
                Box::pin(async move { handler.raft.replicator.clone().serve(stream, purpose, handler).await })
            });
        }
        if let Some(listener) = listener {
            replicator.listen(listener, move || handler.clone());
        }
        replicator.spawn(raft.clone().run(settings.peers.clone(), plan, announce));
        Ok(raft)
    }

    async fn new(parts: &RaftParts, log: Arc<Log>, plan: Option<&RestorePlan>) -> io::Result<Self> {
        let RaftParts { replicator, settings, forwarder, link, .. } = parts;
        let network = RaftNetwork::new(replicator.clone(), settings.own.address.clone());
        let config = Arc::new(settings.openraft_config(link.is_some())?);
        let storage = LogStorage::new(log.clone());
        let state_machine = StateMachine::new(log.clone());
        let core = openraft::Raft::new(settings.own.id(), config, network.clone(), storage, state_machine);
        let core = core.await.map_err(io::Error::other)?;

        // Such a node follows nobody until the others have told it the latest term.
        let must_learn_term = log.hard_state().has_lost_vote() && plan.is_none();
        Ok(Self {
            core,
            forwarder: forwarder.clone(),
            replicator: replicator.clone(),
            link: link.clone(),
            log,
            network,
            admission: Arc::default(),
            rest: Rest::new(forwarder.timekeeper().clone()),
            election_timeout: settings.election_timeout,
            write_timeout: settings.write_timeout(),
            leader_contact: watch::Sender::new(None),
            stepped_down_at: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            min_term: Mutex::new(if must_learn_term { Term::MAX } else { Term::ZERO }),
            was_called_as_member: AtomicBool::new(false),
            restore_state: Mutex::new(plan.map(|plan| plan.state)),
            statuses: Mutex::default(),
            restored_apart: Mutex::default(),
            removed_at: Mutex::default(),
            is_removed: AtomicBool::new(false),
            pausing_writes: AsyncMutex::default(),
            changing_voters: AsyncMutex::default(),
            handing_over: AsyncMutex::default(),
            raising_format: Arc::default(),
            copying: Arc::default(),
        })
    }

    /// Does all that this node does beside openraft. The first error stops the replica.
    async fn run(
        self: Arc<Self>,
        peers: Vec<NamedNode>,
        plan: Option<RestorePlan>,
        announce: impl Fn(Option<RouteRole>) + Send,
    ) {
        // In a set, each is polled only when it has been woken, and not for every frame.
        let duties = FuturesUnordered::from_iter([
            self.join(&peers, plan).boxed(),
            self.track_leadership(announce).boxed(),
            self.step_down_when_short_of_space().boxed(),
            self.exchange_statuses().boxed(),
            self.keep_resting().boxed(),
            self.propose_frames().boxed(),
            self.keep_tidying().boxed(),
            self.keep_patching().boxed(),
        ]);
        let outcome: io::Result<()> = duties.try_collect().await;
        if let Err(error) = outcome {
            self.replicator.fail(Failure::Consensus(error.to_string()));
        }
    }

    /// Permission to carry writes out on this node, unless it does not lead or is handing over.
    pub fn admit(&self) -> Option<WritePermit> {
        self.admission.admit()
    }

    /// Whether [`Raft::admit`] would give it.
    pub fn admits(&self) -> bool {
        self.admission.is_open()
    }

    /// What passes requests on to the leader.
    pub fn forwarder(&self) -> &Arc<Forwarder> {
        &self.forwarder
    }

    /// Leaves consensus, and stops replication.
    pub async fn stop(&self) {
        self.replicator.stop();
        self.stop_leading();
        self.forwarder.set_leader(Informant::Replica, None);
        if let Some(link) = &self.link {
            link.detach();
        }
        if !matches!(timeout(SHUTDOWN_TIMEOUT, self.core.shutdown()).await, Ok(Ok(()))) {
            tracing::debug!("consensus did not shut down in good order");
        }
    }

    fn own_id(&self) -> NodeId {
        *self.core.node_id()
    }

    fn store(&self) -> &Store {
        self.replicator.store()
    }

    fn metrics(&self) -> Metrics {
        self.core.metrics().borrow_watched().clone()
    }

    /// The members as openraft has them now.
    fn membership(&self) -> Arc<StoredMembership> {
        self.core.server_metrics().borrow_watched().membership_config.clone()
    }
}
