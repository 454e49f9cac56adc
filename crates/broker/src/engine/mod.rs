//! How a write gets into the log and how it is read back, whatever the rule.
//!
//! A rule hands [`Engine::write`] a function. The sequencer calls it with a [`Step`], against the newest state, and
//! appends what it has added as part of one frame. The caller hears of the result once that frame is committed.
//!
//! # The order of locks
//!
//! A thread that holds a lock of this list takes only locks that stand below it. No lock is held across an `await`.
//!
//! 1. The log's writer. The sequencer holds it for each frame, and replication for each edit.
//! 2. The guard against reloads, [`Engine::forbid_reload`].
//! 3. The state. The sequencer has it locked for writing while it decides, but not while it waits for the disk.
//! 4. The members, and the list of uncommitted frames. Nobody holds these two together.
//! 5. The small locks: the job queue, waiters, alarms, counters, and each part's volatile tables. They are taken one at
//!    a time, with two exceptions: a group's progress of pulls comes before the noted commits and the waiters, and a
//!    slave's saved report comes before the noted commits.
//!
//! The store's index has no fixed place. The sequencer locks it right after the state and holds it while rules take
//! locks of kinds 4 and 5, and readers look into it while they hold such locks. That is safe only because both have the
//! state locked meanwhile, and so shut each other out. So whoever calls the store with a lock of kind 4 or 5 must hold
//! the state too, unless no rule in the sequencer ever takes that lock.

pub(crate) mod alarm;
mod clock_jumps;
mod commit;
mod disk;
pub(crate) mod expiry;
mod job_queue;
mod leadership;
mod pending;
pub(crate) mod reads;
pub(crate) mod replica;
pub(crate) mod search;
mod sequencer;
mod step;
pub(crate) mod waiters;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ogive_model::cluster::CATALOG;
use ogive_model::{Position, Result};
use ogive_node::{Members, Node, Settings};
use ogive_store::{Disk, Options, Store, Writer};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use self::alarm::{Alarms, TICK};
use self::commit::Uncommitted;
use self::disk::DiskWatch;
use self::job_queue::JobQueue;
use self::leadership::Leadership;
pub use self::leadership::ReplicationMode;
pub use self::pending::{Durability, Logged, Pending};
pub(crate) use self::step::Step;
pub use self::step::TopicEvent;
use self::waiters::Waiters;
use crate::metrics::Activity;
use crate::state::State;

type TopicObserver = Box<dyn Fn(TopicEvent) + Send + Sync>;

/// One log with the state that follows from it.
pub(crate) struct Engine {
    node: Arc<Node>,
    name: String,
    is_catalog: bool,
    members: Members,
    mode: ReplicationMode,
    store: Arc<Store>,
    /// The log's end when it was opened.
    opened_at: Position,
    writer: Mutex<Writer>,
    /// It includes what is not yet committed. Only the holder of `writer` changes what is logged in it.
    state: RwLock<State>,
    leadership: Leadership,
    jobs: JobQueue,
    uncommitted: Uncommitted,
    waiters: Waiters,
    alarms: Alarms,
    disk: DiskWatch,
    activity: Mutex<Activity>,
    topic_observer: OnceLock<TopicObserver>,
    definitions: watch::Sender<()>,
}

impl Engine {
    /// Recovers the store, which blocks. Nothing is written until somebody runs [`Engine::run_sequencer`].
    pub fn open(
        node: Arc<Node>,
        name: String,
        mode: ReplicationMode,
        disk: Arc<dyn Disk>,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let mut state = State::default();
        let options = Options { replicated: mode == ReplicationMode::Elected, ..options.clone() };
        let (store, writer) = Store::open(disk, &options, &mut state)?;
        if mode == ReplicationMode::Master && store.tip().frames == 0 {
            // No replica has any of a new log.
            store.raise_format(ogive_store::NEWEST_FORMAT)?;
        }
        state.reset_volatile_times(node.clock().uptime());
        Ok(Arc::new(Self {
            members: Members::new(node.clone()),
            node,
            is_catalog: name == CATALOG,
            name,
            mode,
            opened_at: store.written(),
            store,
            writer: Mutex::new(writer),
            state: RwLock::new(state),
            leadership: Leadership::new(mode),
            jobs: JobQueue::default(),
            uncommitted: Uncommitted::default(),
            waiters: Waiters::default(),
            alarms: Alarms::default(),
            disk: DiskWatch::default(),
            activity: Mutex::default(),
            topic_observer: OnceLock::new(),
            definitions: watch::Sender::new(()),
        }))
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    #[inline]
    pub fn settings(&self) -> arc_swap::Guard<Arc<Settings>> {
        self.node.settings()
    }

    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub fn now_ms(&self) -> i64 {
        self.node.clock().wall_ms()
    }

    #[inline]
    pub fn uptime(&self) -> Duration {
        self.node.clock().uptime()
    }

    /// How long to sleep for something that is due at `due_ms`. It is at most a tick, since the clock may be set
    /// meanwhile.
    pub fn time_until(&self, due_ms: i64) -> Duration {
        let wait_ms = due_ms.saturating_sub(self.now_ms()).max(0);
        Duration::from_millis(wait_ms.unsigned_abs()).min(TICK)
    }

    /// The shard's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn mode(&self) -> ReplicationMode {
        self.mode
    }

    #[inline]
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The log's end when it was opened.
    pub fn opened_at(&self) -> Position {
        self.opened_at
    }

    /// The newest state. Writes wait while the guard lives, so hold it across no I/O, and never take it twice.
    #[inline]
    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// Whether this node decides writes. A leader that is cut off may believe so for a moment too long.
    #[inline]
    pub fn leads(&self) -> bool {
        self.leadership.term().is_some()
    }

    /// It changes whenever the state is loaded anew. What was read under one value holds only under the same.
    pub fn generation(&self) -> u64 {
        self.leadership.generation()
    }

    /// Keeps the state and the store in step with each other while the guard lives.
    pub fn forbid_reload(&self) -> MutexGuard<'_, ()> {
        self.leadership.forbid_reload()
    }

    /// Has `observer` called each time that this node has taken the lead.
    pub fn observe_leadership(&self, observer: Box<dyn Fn() + Send + Sync>) {
        self.leadership.observe_lead(observer);
    }

    #[inline]
    pub fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    pub fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    #[inline]
    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock()
    }

    /// Has `observer` told of each committed change to the topics. There is at most one.
    pub fn observe_topics(&self, observer: TopicObserver) {
        assert!(self.topic_observer.set(observer).is_ok(), "a shard has one observer of its topics");
    }

    /// Changes with each write and commit of a catalog, and in any other shard with each first use that is committed.
    pub fn watch_definitions(&self) -> watch::Receiver<()> {
        self.definitions.subscribe()
    }

    /// Whether it is a joined cluster's shard, and no write is under way. It never waits for one.
    pub fn is_idle_in_cluster(&self) -> bool {
        self.state.try_read().is_some_and(|state| state.catalog.followed().is_some())
    }

    /// Has `change` alter the state's volatile notes of first uses, and nothing else.
    pub fn with_first_used<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.write())
    }

    pub fn topic_observer(&self) -> Option<&TopicObserver> {
        self.topic_observer.get()
    }
}
