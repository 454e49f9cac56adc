//! The bundle that every shard and every front is handed.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use ogive_filter::Selector;
use ogive_model::{ErrorKind, Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::channel::ClientChannel;
use crate::clock::Clock;
use crate::connection::{Connection, ConnectionId, Protocol};
use crate::observers::Observers;
use crate::settings::Settings;
use crate::subscription::{Dialect, Subscription};
use crate::threads::Threads;

/// Hears of changes to a node's settings.
pub trait SettingsObserver: Send + Sync {
    /// The new settings are in force. It must not block.
    fn settings_changed(&self);
}

/// One process: its clock, threads, settings and connections.
pub struct Node {
    clock: Arc<dyn Clock>,
    threads: Arc<dyn Threads>,
    settings: ArcSwap<Settings>,
    settings_observers: Observers<dyn SettingsObserver>,
    seed: u64,
    /// How many random numbers have been drawn.
    draws: AtomicU64,
    next_connection: AtomicU64,
}

impl Node {
    /// A node with a random seed.
    pub fn new(settings: Settings, clock: Arc<dyn Clock>, threads: Arc<dyn Threads>) -> Arc<Self> {
        Self::with_seed(settings, clock, threads, RandomState::new().hash_one(()))
    }

    /// A node whose random numbers follow from `seed`, for a simulation. Each node and each start needs another seed,
    /// because logs name connections by ids that derive from it.
    pub fn with_seed(settings: Settings, clock: Arc<dyn Clock>, threads: Arc<dyn Threads>, seed: u64) -> Arc<Self> {
        // Without their top bit the ids cannot wrap around, so a newer connection always has a higher one.
        let first_connection = xxh3_64_with_seed(b"connections", seed) >> 1;
        Arc::new(Self {
            clock,
            threads,
            settings: ArcSwap::from_pointee(settings),
            settings_observers: Observers::default(),
            seed,
            draws: AtomicU64::new(0),
            next_connection: AtomicU64::new(first_connection),
        })
    }

    /// Its clock.
    #[inline]
    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// Its threads beside the workers.
    #[inline]
    pub fn threads(&self) -> &Arc<dyn Threads> {
        &self.threads
    }

    /// Its settings as they are at this moment.
    #[inline]
    pub fn settings(&self) -> arc_swap::Guard<Arc<Settings>> {
        self.settings.load()
    }

    /// Changes its settings, all but the cluster's name, from the next request on.
    pub fn reconfigure(&self, settings: Settings) {
        let cluster = self.settings().cluster.clone();
        self.settings.store(Arc::new(Settings { cluster, ..settings }));
        for observer in self.settings_observers.alive() {
            observer.settings_changed();
        }
    }

    /// Has `observer` told of each change to the settings, for as long as it lives.
    pub fn observe_settings(&self, observer: Weak<dyn SettingsObserver>) {
        self.settings_observers.add(observer);
    }

    /// A connection that is in no group yet. One that has sent a heartbeat or popped ends with [`crate::Members::disconnect`].
    pub fn connect(&self, protocol: Protocol, channel: Arc<dyn ClientChannel>) -> Arc<Connection> {
        let id = ConnectionId(self.next_connection.fetch_add(1, Ordering::Relaxed));
        Arc::new(Connection::new(id, protocol, channel))
    }

    /// A number that is unlikely to come twice. It is not fit for secrets.
    pub fn random(&self) -> u64 {
        let draw = self.draws.fetch_add(1, Ordering::Relaxed);
        xxh3_64_with_seed(&draw.to_le_bytes(), self.seed)
    }

    /// Parses a filter, if the settings allow its dialect.
    pub fn selector(&self, dialect: Dialect, expression: &str) -> Result<Selector> {
        let is_allowed = dialect == Dialect::Tags || self.settings().sql_filters;
        ensure!(is_allowed, Disabled, "SQL92 needs enablePropertyFilter=true");
        dialect.parse(expression).map_err(|error| ErrorKind::BadFilter.because(error))
    }

    /// A heartbeat's filter. One that is wrong is kept, so that each pull can say what is wrong with it.
    pub fn subscription(&self, dialect: Dialect, expression: &str, version: i64) -> Subscription {
        Subscription::new(dialect, expression, version, self.selector(dialect, expression))
    }
}
