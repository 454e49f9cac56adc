//! Putting a shard's parts together, and handing them out.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{ErrorKind, Position, Result};
use ogive_node::{Members, Node};
use ogive_store::{Damage, Disk, Options, Replica, Store, WriteFault};

use crate::background::{Background, Rounds};
use crate::catalog::{Catalog, Follower};
use crate::consume::cohort::review::Reviews;
use crate::consume::commits::Commits;
use crate::consume::commits::handover::OffsetHandover;
use crate::consume::commits::log::repair_offsets;
use crate::consume::dead_letters::DeadLetters;
use crate::consume::locks::Locks;
use crate::consume::membership::Membership;
use crate::consume::offsets::Offsets;
use crate::consume::offsets::pulled_queues::PulledQueues;
use crate::consume::pop::Pops;
use crate::consume::pull::Pulls;
use crate::consume::retries::Retries;
use crate::definitions::groups::Groups;
use crate::definitions::topics::Topics;
use crate::definitions::users::Users;
use crate::engine::replica::ShardReplica;
use crate::engine::{Engine, ReplicationMode};
use crate::inspect::backlog::Backlogs;
use crate::inspect::history::Histories;
use crate::inspect::lookup::Lookup;
use crate::inspect::pending::PendingMessages;
use crate::inspect::stats::Statistics;
use crate::offline::seed::check_finished;
use crate::produce::send::Producer;
use crate::produce::timers::Timers;
use crate::produce::transactions::Transactions;
use crate::retention::Retention;
use crate::retention::scrub::Scrubber;

/// What is fixed for as long as a shard is open. All else is in the node's settings.
#[derive(Debug, Clone)]
pub struct ShardOptions {
    /// `brokerName`.
    pub name: String,
    /// Who decides its writes.
    pub mode: ReplicationMode,
    /// Where its log is. Whether that is replicated follows from `mode`.
    pub store: Options,
}

/// One log with its state and its rules. [`Shard::close`] stops it.
pub struct Shard {
    disk: Arc<dyn Disk>,
    options: Options,
    engine: Arc<Engine>,
    replica: Arc<ShardReplica>,
    commits: Arc<Commits>,
    handover: Arc<OffsetHandover>,
    scrubber: Arc<Scrubber>,
    background: Background,

    topics: Arc<Topics>,
    groups: Groups,
    users: Users,
    catalog: Catalog,
    follower: Follower,

    producer: Producer,
    timers: Arc<Timers>,
    transactions: Arc<Transactions>,

    membership: Arc<Membership>,
    offsets: Arc<Offsets>,
    pulls: Pulls,
    pops: Arc<Pops>,
    locks: Arc<Locks>,
    retries: Retries,
    dead_letters: Arc<DeadLetters>,
    retention: Arc<Retention>,

    lookup: Lookup,
    pending: PendingMessages,
    backlogs: Arc<Backlogs>,
    histories: Histories,
    stats: Statistics,
}

impl Shard {
    /// Recovers the store, which blocks, and starts the shard's tasks on the node's threads.
    pub fn open(node: Arc<Node>, disk: Arc<dyn Disk>, options: ShardOptions) -> Result<Arc<Self>> {
        check_finished(&*disk, &options.store)?;
        let engine = Engine::open(node, options.name, options.mode, disk.clone(), &options.store)?;
        engine.watch_space()?;
        let shard = Self::assemble(engine, disk, options.store)?;
        shard.connect_observers();
        shard
            .background
            .start()
            .map_err(|error| ErrorKind::Failed.because(format!("cannot start a thread: {error}")))?;
        if shard.leads() {
            repair_offsets(&shard.engine);
        }
        Ok(Arc::new(shard))
    }

    fn assemble(engine: Arc<Engine>, disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let commits = Arc::new(Commits::new(engine.clone()));
        let handover = Arc::new(OffsetHandover::open(engine.clone(), commits.clone())?);
        let pulled = Arc::new(PulledQueues::default());
        let reviews = Arc::new(Reviews::new(engine.clone(), commits.clone()));
        let offsets = Arc::new(Offsets::new(engine.clone(), commits.clone(), handover.clone(), pulled.clone()));
        let pops = Arc::new(Pops::new(engine.clone(), reviews.clone()));
        let backlogs = Arc::new(Backlogs::new(engine.clone(), commits.clone()));
        let rounds = Rounds {
            engine: engine.clone(),
            timers: Arc::new(Timers::new(engine.clone())),
            transactions: Arc::new(Transactions::new(engine.clone())),
            commits: commits.clone(),
            handover: handover.clone(),
            pulled: pulled.clone(),
            reviews: reviews.clone(),
            locks: Arc::new(Locks::new(engine.clone())),
            dead_letters: Arc::new(DeadLetters::new(engine.clone(), commits.clone())),
            retention: Arc::new(Retention::new(engine.clone(), commits.clone())),
            scrubber: Arc::new(Scrubber::new(engine.clone())),
            written_at_last_seal: Default::default(),
        };
        let noted = commits.clone();
        let log_noted_commits = move || drop(noted.log_all());
        Ok(Self {
            replica: Arc::new(ShardReplica::new(engine.clone(), handover.clone())),
            topics: Arc::new(Topics::new(engine.clone())),
            groups: Groups::new(engine.clone(), log_noted_commits.clone()),
            users: Users::new(engine.clone()),
            catalog: Catalog::new(engine.clone()),
            follower: Follower::new(engine.clone(), log_noted_commits),
            producer: Producer::new(engine.clone()),
            timers: rounds.timers.clone(),
            transactions: rounds.transactions.clone(),
            membership: Arc::new(Membership::new(engine.clone(), reviews, offsets.clone(), pops.clone())),
            pulls: Pulls::new(engine.clone(), commits.clone(), pulled),
            locks: rounds.locks.clone(),
            retries: Retries::new(engine.clone()),
            dead_letters: rounds.dead_letters.clone(),
            retention: rounds.retention.clone(),
            scrubber: rounds.scrubber.clone(),
            lookup: Lookup::new(engine.clone()),
            pending: PendingMessages::new(engine.clone()),
            histories: Histories::new(engine.clone(), commits.clone(), offsets.clone(), backlogs.clone()),
            stats: Statistics::new(engine.clone(), backlogs.clone()),
            background: Background::new(engine.clone(), rounds),
            offsets,
            pops,
            backlogs,
            commits,
            handover,
            engine,
            disk,
            options,
        })
    }

    /// The pointers are weak, since the parts themselves hold the node and the engine.
    fn connect_observers(&self) {
        self.members().observe(Arc::<Membership>::downgrade(&self.membership));
        self.node().observe_settings(Arc::<Topics>::downgrade(&self.topics));
        let topics = Arc::downgrade(&self.topics);
        self.observe_leadership(move || {
            if let Some(topics) = topics.upgrade() {
                drop(topics.create_system_topics());
            }
        });
    }

    /// Carries out the writes that were asked for, flushes them, and ends the shard's tasks. Later writes are refused.
    /// The folder stays locked until the shard is dropped.
    pub async fn close(&self) -> Result<()> {
        drop(self.commits.log_all());
        self.background.stop().await;

        let engine = self.engine.clone();
        let handover = self.handover.clone();
        let closed = self.node().threads().run_blocking(move || {
            engine.flush()?;
            handover.update_file()?;
            Ok(engine.store().close()?)
        });
        closed.await?
    }

    /// The node that holds it.
    pub fn node(&self) -> &Arc<Node> {
        self.engine.node()
    }

    /// Its name, which RocketMQ's clients see as a broker name.
    pub fn name(&self) -> &str {
        self.engine.name()
    }

    /// Who decides its writes.
    pub fn mode(&self) -> ReplicationMode {
        self.engine.mode()
    }

    /// Whether this node decides its writes. A leader that is cut off may believe so for a moment too long.
    pub fn leads(&self) -> bool {
        self.engine.leads()
    }

    /// Completes once all that was read so far is committed, and this node is known to have led since.
    pub async fn confirm_leadership(&self) -> Result<()> {
        self.commits.confirm_leadership().await
    }

    /// Has `observer` called each time that this node has taken the lead. It may queue writes, and must not block. A
    /// master leads from the start, so for that it is not called.
    pub fn observe_leadership(&self, observer: impl Fn() + Send + Sync + 'static) {
        self.engine.observe_leadership(Box::new(observer));
    }

    /// The position after the last write. A replica that has the log up to here has every write that was answered so
    /// far.
    pub fn written(&self) -> Position {
        self.store().written()
    }

    /// The position up to which its log is committed.
    pub fn committed(&self) -> Position {
        self.store().committed()
    }

    /// Why it cannot store what it is sent, if it cannot. A call to the disk may take `patience`. Never blocks.
    pub fn write_fault(&self, patience: Duration) -> Option<WriteFault> {
        self.engine.write_fault(patience)
    }

    /// The places in its log that are known to be damaged and not mended yet, the first of each segment.
    pub fn damage(&self) -> Vec<Damage> {
        self.scrubber.damage()
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        self.engine.store()
    }

    /// Writes a backup of its folder, and says what is wrong with each damaged segment in it. Blocks.
    pub fn back_up(&self, out: impl std::io::Write) -> Result<Vec<String>> {
        let damage = ogive_store::back_up(self.disk.clone(), &self.options, out, &mut |_| {})?;
        Ok(damage.iter().map(ToString::to_string).collect())
    }

    /// The shard as replication sees it.
    pub fn replica(&self) -> Arc<dyn Replica> {
        self.replica.clone()
    }

    /// Its background tasks.
    pub fn background(&self) -> &Background {
        &self.background
    }

    /// Its topics.
    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    /// Its consumer groups.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// The users in its log.
    pub fn users(&self) -> &Users {
        &self.users
    }

    /// Its rules as a cluster's catalog, if it is one.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// How it follows its cluster's catalog.
    pub fn follower(&self) -> &Follower {
        &self.follower
    }

    /// Who is in which group.
    #[inline]
    pub fn members(&self) -> &Members {
        self.engine.members()
    }

    /// Sending to it.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// Its delayed messages.
    pub fn timers(&self) -> &Timers {
        &self.timers
    }

    /// Its transactions.
    pub fn transactions(&self) -> &Transactions {
        &self.transactions
    }

    /// Heartbeats, and the queues that members get.
    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Its groups' offsets.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Pulling from it.
    pub fn pulls(&self) -> &Pulls {
        &self.pulls
    }

    /// Popping from it, and settling what was popped.
    pub fn pops(&self) -> &Pops {
        &self.pops
    }

    /// The locks on its queues.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// Sending back what was pulled and has failed.
    pub fn retries(&self) -> &Retries {
        &self.retries
    }

    /// Its groups' dead letters.
    pub fn dead_letters(&self) -> &DeadLetters {
        &self.dead_letters
    }

    /// Removing its old messages.
    pub fn retention(&self) -> &Retention {
        &self.retention
    }

    /// Finding its messages.
    pub fn lookup(&self) -> &Lookup {
        &self.lookup
    }

    /// Lists of its pending timers and undecided transactions.
    pub fn pending(&self) -> &PendingMessages {
        &self.pending
    }

    /// How far its groups are behind.
    pub fn backlogs(&self) -> &Backlogs {
        &self.backlogs
    }

    /// What has become of single messages.
    pub fn histories(&self) -> &Histories {
        &self.histories
    }

    /// Its counters.
    pub fn stats(&self) -> &Statistics {
        &self.stats
    }
}
