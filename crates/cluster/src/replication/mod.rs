//! What a replica needs in every mode of replication: calls to and from other nodes, durable changes to its own store,
//! and a way to stop.

mod client;
mod copy;
mod greeting;
mod listen;
mod patch;
mod persist;
mod port;
mod settings;
mod warnings;
mod wire;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ogive_node::Threads;
use ogive_store::{NEWEST_FORMAT, Replica, Store};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

pub(crate) use self::client::NodeClient;
pub(crate) use self::copy::{COPY_ROUND, FileCopy};
#[cfg(test)]
pub(crate) use self::greeting::accept;
pub(crate) use self::greeting::{Greeted, GreetingError, Purpose, connect};
pub(crate) use self::listen::{RequestHandler, answer_requests, wrong_mode};
use self::persist::PendingChanges;
pub(crate) use self::port::{Port, Served};
pub use self::settings::{Directory, Located, ReplicationSettings, WhiteList};
pub(crate) use self::warnings::{RecentWarnings, warn_rarely};
pub(crate) use self::wire::{Answer, Request};

/// How long a node has to answer a request that may touch its disk.
pub(crate) const DISK_CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Before trying again what has failed.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Why a replica cannot go on. Its data is as it was.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// A slave's log is not a beginning of its master's.
    #[error(
        "this slave holds another log than the master at {master}, or more of it, so it stops and keeps its data. If \
         the master lost its data, make this broker the master; otherwise empty this one's folder"
    )]
    DivergedFromMaster {
        /// The master's address.
        master: String,
    },
    /// The leader that calls it has a log of another id.
    #[error(
        "this node holds another log than its group's leader, so it stops and keeps its data. To have it join this \
         group, empty its folder"
    )]
    ForeignLeader,
    /// The leader that calls it is of a later restore.
    #[error(
        "this node's group has been restored without it, so it stops and keeps its data, which may be more than the \
         group has. To have it join, empty its folder"
    )]
    LeftOutOfRestore,
    /// Consensus has met an error from which it cannot recover.
    #[error("replication has stopped: {0}")]
    Consensus(String),
}

/// Replicates one replica of a shard. It does nothing until it is given to a [`crate::Master`], a [`crate::Slave`] or
/// a [`crate::Raft`].
pub struct Replicator {
    replica: Arc<dyn Replica>,
    settings: Arc<ReplicationSettings>,
    threads: Arc<dyn Threads>,
    /// Changes whenever more of the log is written or flushed.
    progress: watch::Receiver<()>,
    /// Copies of another node's files may lie beside the log, also from before it started.
    may_have_copies: AtomicBool,
    pending_changes: PendingChanges,
    warnings: RecentWarnings,
    stopping: CancellationToken,
    failure: OnceLock<Failure>,
    /// That in which it was made. On a node with several shards, it has the log name this one.
    span: Span,
}

impl Replicator {
    /// Whatever may wait for the replica's disk runs on `threads`.
    pub fn new(replica: Arc<dyn Replica>, settings: ReplicationSettings, threads: Arc<dyn Threads>) -> Arc<Self> {
        assert!(settings.copy_bytes_a_second > 0, "a copy has a speed");
        let (moved, progress) = watch::channel(());
        replica.observe_progress(Box::new(move || moved.send_replace(())));
        Arc::new(Self {
            replica,
            settings: Arc::new(settings),
            threads,
            progress,
            may_have_copies: AtomicBool::new(true),
            pending_changes: PendingChanges::default(),
            warnings: RecentWarnings::default(),
            stopping: CancellationToken::new(),
            failure: OnceLock::new(),
            span: Span::current(),
        })
    }

    /// Completes when it has stopped: with the reason if it cannot go on, and with nothing after [`Replicator::stop`].
    pub async fn stopped(&self) -> Option<Failure> {
        self.stopping.cancelled().await;
        self.failure.get().cloned()
    }

    /// Whether it has failed, or has been stopped.
    pub fn has_stopped(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Ends its tasks.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub(crate) fn fail(&self, failure: Failure) {
        // The first failure is the cause of any others.
        _ = self.failure.set(failure);
        self.stop();
    }

    pub(crate) fn replica(&self) -> &dyn Replica {
        &*self.replica
    }

    pub(crate) fn store(&self) -> &Store {
        self.replica.store()
    }

    pub(crate) fn settings(&self) -> &Arc<ReplicationSettings> {
        &self.settings
    }

    pub(crate) fn warnings(&self) -> &RecentWarnings {
        &self.warnings
    }

    /// Changes whenever more of the log is written or flushed.
    pub(crate) fn watch_progress(&self) -> watch::Receiver<()> {
        self.progress.clone()
    }

    /// For calls to the node at `address`.
    pub(crate) fn client(&self, address: &str) -> NodeClient {
        NodeClient::new(address.into(), self.settings.clone())
    }

    /// Runs a task until it ends or this stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task).instrument(self.span.clone()));
    }

    /// Runs `work` where it may wait for the disk. It fails only while the node shuts down.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Replica) -> T + Send + 'static,
    ) -> io::Result<T> {
        let replica = self.replica.clone();
        let result = self.threads.run_blocking(move || work(&*replica));
        result.await.map_err(io::Error::other)
    }

    /// The same, for work on the store that can fail.
    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ogive_store::Error> + Send + 'static,
    ) -> io::Result<T> {
        self.run_blocking(|replica| work(replica.store())).await?.map_err(io::Error::other)
    }

    /// Has the log go on in a format that every replica reads. Returns whether it does.
    pub(crate) async fn raise_format(&self, format: u16) -> bool {
        assert!(format <= NEWEST_FORMAT, "this node is among those that must read format {format}");
        if let Err(error) = self.with_store(move |store| store.raise_format(format)).await {
            warn_rarely!(self, "cannot raise the log's format", error = error);
            return false;
        }
        tracing::info!(format, "every node reads format {format}, so the log goes on in it");
        true
    }

    /// Hands the node that can log them the offsets that consumers have given this one.
    pub(crate) async fn report_offsets(&self, leader: &mut NodeClient) {
        let Some(report) = self.replica.report() else { return };
        match leader.call::<()>(&Request::Report(report.clone()), DISK_CALL_TIMEOUT).await {
            Ok(()) => self.replica.reported(&report),
            // The replica keeps them for the next report.
            Err(error) => tracing::debug!(leader = leader.address(), %error, "the leader did not take the offsets"),
        }
    }
}
