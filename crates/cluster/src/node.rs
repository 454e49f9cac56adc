//! What a node has in every mode of replication: its replica, its port for other nodes, and a way to stop.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ogive_protocol::Source;
use ogive_store::{Edit, Error, Replica, Store, WriteFault};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::host::{Host, Listener, OsHost, Stream};
use crate::link::{self, Credentials, Link, Purpose, Request};

/// A node keeps about six to each other one.
const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a node has to answer a request that may touch its disk.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const RETRY: Duration = Duration::from_millis(200);
/// The same trouble is logged once in this long, and no more than this many kinds of it.
const COMPLAINT_PERIOD: Duration = Duration::from_secs(60);
const MAX_COMPLAINTS: usize = 64;

/// Whether an address is among the white ones of a 4.x file, as that is now.
type WhiteList = Box<dyn Fn(Source) -> bool + Send + Sync>;

/// Answers the requests that belong to one mode.
pub(crate) trait Role: Send + 'static {
    /// Returns the encoded answer.
    fn answer(&mut self, request: Request) -> impl Future<Output = Vec<u8>> + Send;
}

/// A change that [`Node::persist`] is making.
struct Change<'a>(&'a Node, u64);

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.0.changes.lock().remove(&self.1);
    }
}

/// One node of a broker group.
pub struct Node {
    pub(crate) replica: Arc<dyn Replica>,
    pub(crate) credentials: Arc<Credentials>,
    /// Changes whenever more of the log is written or flushed.
    pub(crate) progress: watch::Receiver<()>,
    /// How fast it copies files from another node.
    pub(crate) copy_bytes_a_second: u64,
    /// Such copies may lie beside the log, also from before it started.
    pub(crate) may_have_copies: AtomicBool,
    host: Arc<dyn Host>,
    white_list: OnceLock<WhiteList>,
    stopping: CancellationToken,
    failure: OnceLock<String>,
    complaints: Mutex<HashMap<String, Instant>>,
    /// The changes that are being made, by the order in which they began: since when, and their last error.
    changes: Mutex<BTreeMap<u64, (Instant, Option<Error>)>>,
}

impl Node {
    /// It does nothing until it is given to a [`crate::Master`], a [`crate::Slave`] or a [`crate::Raft`].
    pub fn new(replica: Arc<dyn Replica>, credentials: Credentials, copy_bytes_a_second: u64) -> Arc<Self> {
        Self::on(Arc::new(OsHost), replica, credentials, copy_bytes_a_second)
    }

    /// The same, on another network and other threads than the operating system's.
    pub fn on(
        host: Arc<dyn Host>,
        replica: Arc<dyn Replica>,
        credentials: Credentials,
        copy_bytes_a_second: u64,
    ) -> Arc<Self> {
        let (moved, progress) = watch::channel(());
        replica.observe_progress(Box::new(move || moved.send_replace(())));
        Arc::new(Self {
            replica,
            credentials: Arc::new(credentials),
            progress,
            copy_bytes_a_second,
            may_have_copies: true.into(),
            host,
            white_list: OnceLock::new(),
            stopping: CancellationToken::new(),
            failure: OnceLock::new(),
            complaints: Mutex::default(),
            changes: Mutex::default(),
        })
    }

    /// For want of a secret, takes connections only from these addresses. Call it once, before the node listens.
    pub fn admit_only(&self, white_list: WhiteList) {
        assert!(self.white_list.set(white_list).is_ok(), "a node has one white list");
    }

    /// Completes when the node cannot go on, with the reason. Its data is as it was.
    pub async fn failed(&self) -> String {
        self.stopping.cancelled().await;
        self.failure.get().cloned().unwrap_or_default()
    }

    /// Whether it has failed, or has been stopped.
    pub fn has_stopped(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Ends its tasks.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub(crate) fn fail(&self, cause: impl ToString) {
        _ = self.failure.set(cause.to_string());
        self.stop();
    }

    /// Logs trouble that may come back many times a second.
    pub(crate) fn complain(&self, trouble: String) {
        let mut complaints = self.complaints.lock();
        complaints.retain(|_, at| at.elapsed() < COMPLAINT_PERIOD);
        if complaints.len() < MAX_COMPLAINTS && !complaints.contains_key(&trouble) {
            tracing::warn!("{trouble}");
            complaints.insert(trouble, Instant::now());
        }
    }

    pub(crate) fn store(&self) -> &Store {
        self.replica.store()
    }

    pub(crate) fn link(&self, address: &str) -> Link {
        Link::new(address.into(), self.credentials.clone(), self.host.clone())
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Runs `work` where it may wait for the disk.
    pub(crate) async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Replica) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (replica, (done, result)) = (self.replica.clone(), oneshot::channel());
        self.host.spawn_blocking(Box::new(move || drop(done.send(work(&*replica)))));
        result.await.map_err(|_| io::Error::other("the node is stopping"))
    }

    /// The same, for work on the store that can fail.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Replica) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        self.aside(work).await?.map_err(io::Error::other)
    }

    pub(crate) async fn edit(&self, edit: Edit) -> io::Result<()> {
        self.persist(move |replica| replica.edit(edit)).await
    }

    /// Makes a change. While the disk refuses it, it waits, since no later change can be made before this one.
    pub(crate) async fn persist(
        &self,
        change: impl FnOnce(&dyn Replica) -> Result<(), Error> + Clone + Send + 'static,
    ) -> io::Result<()> {
        let under_way = self.begin_change();
        loop {
            match self.aside(change.clone()).await? {
                Err(error @ (Error::Io { .. } | Error::Behind)) if !self.stopping.is_cancelled() => {
                    self.complain(format!("replication is waiting: {error}"));
                    self.changes.lock().entry(under_way.1).and_modify(|(_, last)| *last = Some(error));
                }
                Err(error @ Error::Stopped(_)) => return Err(self.outlast(error).await),
                result => return result.map_err(io::Error::other),
            }
            sleep(RETRY).await;
        }
    }

    fn begin_change(&self) -> Change<'_> {
        let mut changes = self.changes.lock();
        let number = changes.last_key_value().map_or(0, |(last, _)| last + 1);
        changes.insert(number, (Instant::now(), None));
        Change(self, number)
    }

    /// A store that has stopped is to replication like a disk that never answers. The node goes on serving what it has,
    /// forwarding, and saying what is wrong.
    async fn outlast(&self, error: Error) -> io::Error {
        self.stopping.cancelled().await;
        io::Error::other(error)
    }

    /// Why the node cannot write, if it cannot. A change may take `patience`.
    pub(crate) fn write_fault(&self, patience: Duration) -> Option<WriteFault> {
        let own = self.replica.write_fault(patience);
        if own.as_ref().is_some_and(WriteFault::stops_all_writes) {
            return own;
        }
        match self.changes.lock().first_key_value() {
            Some((_, (since, _))) if since.elapsed() <= patience => own,
            Some((_, (_, Some(error)))) => Some(WriteFault::of(error)),
            Some((_, (since, None))) => Some(WriteFault::stalled(self.store(), since.elapsed())),
            None => own,
        }
    }

    /// Has the log go on in a format that every replica reads.
    pub(crate) async fn raise_format(&self, format: u16) -> io::Result<()> {
        self.blocking(move |replica| replica.store().raise_format(format)).await?;
        tracing::info!("every node reads format {format}, so the log goes on in it");
        Ok(())
    }

    /// Waits until the log is on the disk up to `position`.
    pub(crate) async fn flushed(&self, position: u64) -> io::Result<()> {
        let (mut progress, store) = (self.progress.clone(), self.store());
        let is_over = |(): &()| store.flushed() >= position.min(store.written()) || store.health().is_err();
        progress.wait_for(is_over).await.map_err(io::Error::other)?;
        match store.health() {
            Ok(()) => Ok(()),
            Err(error) => Err(self.outlast(error).await),
        }
    }

    /// Hands the node that can log them the offsets that consumers have given this one.
    pub(crate) async fn report(&self, link: &mut Link) -> io::Result<()> {
        if let Some(report) = self.replica.report() {
            link.call::<()>(&Request::Report(report.clone()), PATIENCE).await?;
            self.replica.reported(&report);
        }
        Ok(())
    }

    /// Gives each node that connects a `role`, or else its connection to `forwarded`.
    pub(crate) fn listen<R: Role, L: Listener>(
        self: &Arc<Self>,
        mut listener: L,
        role: impl Fn() -> R + Send + 'static,
        forwarded: Arc<dyn Fn(L::Stream) + Send + Sync>,
    ) {
        let (node, room) = (self.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        self.spawn(async move {
            while let Ok(place) = room.clone().acquire_owned().await {
                let Ok((mut socket, from)) = listener.accept().await else {
                    sleep(RETRY).await;
                    continue;
                };
                let trusted = &node.credentials.networks;
                if !trusted.is_proxy(from) && !trusted.admits(from.into()) {
                    continue;
                }
                let (this, role, forwarded) = (node.clone(), role(), forwarded.clone());
                node.spawn(async move {
                    let trusted = &this.credentials.networks;
                    let identified = timeout(link::GREETING_TIMEOUT, L::identify(&mut socket, trusted)).await;
                    let Ok(Ok(from)) = identified else { return };
                    if !trusted.admits(from) || !this.is_white(from) {
                        return;
                    }
                    let secured = timeout(link::GREETING_TIMEOUT, L::secure(socket, &this.credentials.tls)).await;
                    let Ok(Ok(mut stream)) = secured else { return };
                    match link::admit(&mut stream, &this.credentials).await {
                        Ok(Purpose::Forward) => forwarded(stream),
                        // A connection that breaks is made again by its caller.
                        Ok(Purpose::Replicate) => drop(this.serve(stream, role).await),
                        Err(error) if error.kind() != io::ErrorKind::Other => {}
                        Err(error) => this.complain(format!("refused a node at {from}: {error}")),
                    }
                    drop(place);
                });
            }
        });
    }

    /// Whether the white list, if there is one, holds a node. If not, the log says so.
    fn is_white(&self, from: Source) -> bool {
        let is_white = self.white_list.get().is_none_or(|is_white| is_white(from));
        if !is_white {
            self.complain(format!(
                "refused a node at {from}: under aclEnable it must be in globalWhiteRemoteAddresses, or all nodes \
                 need a clusterSecret"
            ));
        }
        is_white
    }

    async fn serve(&self, mut stream: impl Stream, mut role: impl Role) -> io::Result<()> {
        loop {
            let answer = match timeout(IDLE_TIMEOUT, link::read_request(&mut stream)).await?? {
                Request::Manifest => link::answer(self.blocking(|replica| replica.store().manifest()).await),
                Request::Read { part, offset } => {
                    link::answer(self.blocking(move |replica| replica.store().read_part(part, offset)).await)
                }
                Request::Check(part) => {
                    link::answer(self.blocking(move |replica| replica.store().check_part(part)).await)
                }
                Request::Spare { position } => {
                    link::answer(self.blocking(move |replica| replica.store().spare(position)).await)
                }
                Request::Report(report) => {
                    let taken = self.aside(move |replica| replica.take_report(&report)).await?;
                    link::answer(taken.map_err(io::Error::other))
                }
                // A caller says nothing while it waits, so anything from it means that it has gone.
                request => tokio::select! {
                    biased;
                    answer = role.answer(request) => answer,
                    _ = stream.read_u8() => return Ok(()),
                },
            };
            timeout(PATIENCE, link::send(&mut stream, &answer)).await??;
        }
    }
}

/// The answer to a request that belongs to another mode.
pub(crate) fn wrong_mode() -> Vec<u8> {
    link::answer::<()>(Err(io::Error::other("the two nodes are set to different modes of replication")))
}
