//! The rules of a broker: topics, groups, delivery, retries, timers and transactions. It does not know which protocol
//! asked.
//!
//! Every change is a record in the log. One thread, the sequencer, decides each write against the newest state and
//! appends it, and the caller hears of it once it is committed. Each module adds its own methods to [`Broker`].

mod access;
mod admit;
mod assignment;
mod background;
mod backlog;
mod browse;
mod client;
mod clock;
mod cohort;
mod commit;
mod dead_letter;
mod dedup;
mod draft;
mod expiry;
mod group;
mod handover;
mod histogram;
mod jobs;
mod latency;
mod leap;
mod lease;
mod lock;
mod lookup;
mod members;
mod offset;
mod pace;
mod pop;
mod pop_filter;
mod priority;
mod pull;
mod receipt;
mod refusal;
mod replica;
mod reset;
mod retention;
mod retry;
mod salvage;
mod scan;
mod scrub;
mod seed;
mod send;
mod sequencer;
mod settings;
mod space;
mod stale;
mod start;
mod state;
mod stats;
mod story;
mod subscription;
mod tally;
mod timer;
mod topic;
mod topic_index;
mod traffic;
mod transaction;
mod viewer;
mod waiters;
mod waiting;
mod write_fault;

use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use ogive_store::{Disk, Options, Store, Writer};
use parking_lot::{Mutex, RwLock};

pub use ogive_store::{FaultKind, WriteFault};

pub use self::access::{Access, Actions, Caller, Grant, Resource, Sources, User};
pub use self::background::Chore;
pub use self::backlog::{Backlog, QueueBacklog};
pub use self::browse::Browse;
pub use self::client::{Client, Link};
pub use self::clock::{Clock, SystemClock};
pub use self::cohort::CohortKey;
pub use self::commit::{Doubt, Pending};
pub use self::histogram::Histogram;
pub use self::latency::Exchange;
pub use self::lookup::{Boundary, Key};
pub use self::members::{Consumer, Heartbeat, Member};
pub use self::offset::QueueProgress;
pub use self::pop::{Pop, Popped};
pub use self::pull::{Filter, Outcome, Pull, Pulled};
pub use self::receipt::Ticket;
pub use self::refusal::{Cause, Refusal};
pub use self::replica::NOT_LEADING;
pub use self::reset::Target;
pub use self::salvage::Salvage;
pub use self::seed::Seed;
pub use self::send::{Destination, Receipt, Room, Sends, Stored};
pub use self::settings::{Flush, Mode, Settings};
pub use self::stats::{Activity, Consumption, PopCounts, Stats};
pub use self::story::{Chapter, Fate, Phase, Story};
pub use self::subscription::{Dialect, Subscription};
pub use self::tally::{Amount, Tally};
pub use self::topic::TopicEvent;
pub use self::traffic::{Counts, TopicReport};
pub use self::transaction::Verdict;
pub use self::viewer::Viewer;

/// The result of a request.
pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// A running broker. [`Broker::close`] stops it.
pub struct Broker {
    settings: ArcSwap<Settings>,
    access: ArcSwap<Access>,
    clock: Arc<dyn Clock>,
    store: Arc<Store>,
    /// The log's end when the broker started.
    opened_at: u64,
    /// Held by the sequencer for each frame, and by replication for each edit. Lock it first.
    writer: Mutex<Writer>,
    /// Includes what is not yet committed. Only the holder of `writer` changes it. Lock it before any lock below.
    state: RwLock<state::State>,
    jobs: jobs::Jobs,
    uncommitted: commit::Uncommitted,
    waiters: waiters::Waiters,
    members: RwLock<members::Members>,
    unlogged_offsets: Mutex<offset::Unlogged>,
    noted_commits: Mutex<cohort::NotedCommits>,
    /// What the file of offsets that wait for a master holds.
    saved_offsets: Mutex<Vec<u8>>,
    replication: replica::Replication,
    /// Why sends are refused, while the disk is nearly full.
    disk_full: RwLock<Option<Refusal>>,
    /// The segments that are to be thinned next, the oldest last.
    ripe: Mutex<Vec<u64>>,
    disk_watch: write_fault::DiskWatch,
    scrubber: scrub::Scrubber,
    meters: stats::Meters,
    background: background::Background,
    topic_observer: OnceLock<topic::Observer>,
    this: Weak<Self>,
}

impl Broker {
    /// Recovers the store and starts the broker's threads.
    pub fn open(
        settings: Settings,
        disk: Arc<dyn Disk>,
        options: &Options,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<Self>> {
        let broker = Self::open_by_hand(settings, disk, options, clock)?;
        broker.start_threads().map_err(|error| Cause::Failed.because(format!("cannot start a thread: {error}")))?;
        Ok(broker)
    }

    /// For a simulation: starts no thread. Each write is carried out by its caller, and the rest by [`Broker::run`].
    pub fn open_by_hand(
        settings: Settings,
        disk: Arc<dyn Disk>,
        options: &Options,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<Self>> {
        seed::check_finished(&*disk, options)?;
        let mut state = state::State::default();
        let (store, writer) =
            Store::open(disk, &Options { replicated: settings.mode == Mode::Group, ..options.clone() }, &mut state)?;
        if settings.mode == Mode::Master && store.tip().frames == 0 {
            // No replica has any of a new log.
            store.raise_format(ogive_store::NEWEST_FORMAT)?;
        }
        state.locks.renew_all(clock.uptime());
        let broker = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            replication: replica::Replication::new(settings.mode),
            settings: ArcSwap::from_pointee(settings),
            access: ArcSwap::default(),
            meters: stats::Meters::new(clock.wall_ms()),
            clock,
            opened_at: store.written(),
            store,
            writer: Mutex::new(writer),
            state: RwLock::new(state),
            jobs: Default::default(),
            uncommitted: Default::default(),
            waiters: Default::default(),
            members: Default::default(),
            unlogged_offsets: Default::default(),
            noted_commits: Default::default(),
            saved_offsets: Default::default(),
            disk_full: Default::default(),
            ripe: Default::default(),
            disk_watch: Default::default(),
            scrubber: Default::default(),
            background: Default::default(),
            topic_observer: OnceLock::new(),
        });
        broker.restore_offsets()?;
        if broker.leads() {
            broker.mend_offsets();
        }
        broker.watch_disk()?;
        Ok(broker)
    }

    /// Carries out the writes that were asked for, flushes them, and stops the threads. Blocks until then.
    pub fn close(self: &Arc<Self>) -> Result<()> {
        drop(self.log_offsets());
        self.stop_threads();
        self.flush()?;
        self.keep_offsets()?;
        Ok(self.store.close()?)
    }

    /// Its settings as they are now.
    #[inline]
    pub fn settings(&self) -> arc_swap::Guard<Arc<Settings>> {
        self.settings.load()
    }

    /// Changes its settings, all but its names and its mode, from the next request on.
    pub fn reconfigure(&self, settings: Settings) {
        let old = self.settings.load_full();
        self.settings.store(Arc::new(Settings {
            cluster: old.cluster.clone(),
            name: old.name.clone(),
            mode: old.mode,
            ..settings
        }));
        self.announce_topics();
    }

    /// The position up to which the log is committed.
    pub fn committed(&self) -> u64 {
        self.store.committed()
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.clock.wall_ms()
    }
}
