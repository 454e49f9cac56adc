//! Serving the connections that clients make, and ending them in good order.

mod accept;

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::accept::Admission;
use crate::connection::{self, Peer, Session};
use crate::memory::Budget;
use crate::network::Listener;
use crate::stream::Stream;
use crate::tls::Tls;
use crate::trust::TrustedNetworks;
use crate::unhandled::Unhandled;

const MAX_CONNECTIONS: usize = 50_000;
/// How long the calls that are under way at [`Server::stop`] have to be answered. That is as long as a write may wait
/// for the disk by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The connections that came in through some listeners.
#[derive(Clone)]
pub struct Server {
    idle_timeout: Duration,
    tls: Tls,
    trusted_networks: TrustedNetworks,
    authenticates: bool,
    budget: Budget,
    unhandled: Unhandled,
    max_connections: usize,
    /// The first step of a stop: clients are asked to leave.
    draining: CancellationToken,
    /// The second: no more is read from them.
    stopping: CancellationToken,
    /// Closes its listeners. It is cancelled with `stopping` at the latest.
    unlistening: CancellationToken,
    /// The third: what is left is dropped.
    stopped: CancellationToken,
    tasks: TaskTracker,
    /// Has a token for each connection that was admitted in full.
    connections: TaskTracker,
    /// Has a token for each of those that is known to be a client's.
    clients: TaskTracker,
}

/// Counts tokens. Waiting for it ends whenever there is none.
fn counter() -> TaskTracker {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
}

impl Server {
    /// A connection is closed once it has been silent for between one and two `idle_timeout`s.
    pub fn new(idle_timeout: Duration) -> Self {
        let stopping = CancellationToken::new();
        Self {
            idle_timeout,
            tls: Tls::default(),
            trusted_networks: TrustedNetworks::default(),
            authenticates: false,
            budget: Budget::unlimited(),
            unhandled: Unhandled::default(),
            max_connections: MAX_CONNECTIONS,
            draining: CancellationToken::new(),
            unlistening: stopping.child_token(),
            stopping,
            stopped: CancellationToken::new(),
            tasks: counter(),
            connections: counter(),
            clients: counter(),
        }
    }

    /// With this in place of [`Tls::default`].
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// With these in place of [`TrustedNetworks::default`].
    pub fn with_trusted_networks(self, trusted_networks: TrustedNetworks) -> Self {
        Self { trusted_networks, ..self }
    }

    /// Says whether the ports that it is given from now on authenticate their clients, and so serve every network.
    pub fn with_authentication(self, authenticates: bool) -> Self {
        Self { authenticates, ..self }
    }

    /// With this in place of [`Budget::unlimited`].
    pub fn with_budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Keeps no more than this many connections open, where that is fewer than it would.
    pub fn with_max_connections(self, count: usize) -> Self {
        Self { max_connections: self.max_connections.min(count), ..self }
    }

    /// The same server for ports that may have to be closed before the others.
    #[must_use]
    pub fn for_separate_ports(&self) -> Self {
        let stopping = self.stopping.child_token();
        Self { unlistening: stopping.child_token(), stopping, ..self.clone() }
    }

    /// For a result of [`Server::for_separate_ports`]: takes no more connections at those ports.
    pub fn close_listeners(&self) {
        self.unlistening.cancel();
    }

    /// The same, and reads no more from the connections that they have.
    pub fn close_ports(&self) {
        self.stopping.cancel();
    }

    /// How its ports speak TLS.
    pub fn tls(&self) -> &Tls {
        &self.tls
    }

    /// Whom its ports trust.
    pub fn trusted_networks(&self) -> &TrustedNetworks {
        &self.trusted_networks
    }

    /// What its clients may hold.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Its clients' requests that were malformed or unsupported.
    pub fn unhandled(&self) -> &Unhandled {
        &self.unhandled
    }

    /// How many connections it keeps open at most.
    pub fn max_connections(&self) -> usize {
        self.max_connections.min(self.budget.max_connections())
    }

    /// How many of those are open.
    pub fn open_connections(&self) -> usize {
        self.connections.len()
    }

    /// Gives each connection to `listener` a session, until [`Server::stop`].
    pub fn serve<S: Session>(&self, listener: Listener, session: impl Fn(&Peer) -> S + Send + Sync + 'static) {
        let server = self.clone();
        self.serve_streams(listener, &[], move |stream| {
            // A connection that was reset before it was accepted is nobody's trouble.
            if let Ok(connection) = server.connection(stream, &session, server.budget.clone()) {
                let counted = server.connections.track_future(server.clients.track_future(connection));
                server.tasks.spawn(counted);
            }
            async {}
        });
    }

    /// Serves a connection from another node, which was accepted elsewhere. It never waits for the budget.
    pub fn adopt<S: Session>(&self, stream: Stream, session: impl FnOnce(&Peer) -> S) -> io::Result<()> {
        self.tasks.spawn(self.connection(stream, session, Budget::unlimited())?);
        Ok(())
    }

    fn connection<S: Session>(
        &self,
        stream: Stream,
        session: impl FnOnce(&Peer) -> S,
        budget: Budget,
    ) -> io::Result<BoxFuture<'static, ()>> {
        let closing = self.stopping.child_token();
        let peer = Peer::new(stream.source()?, stream.local_address()?, closing, Some(self.unhandled.clone()));
        let session = session(&peer);
        Ok(Box::pin(connection::run(stream, peer, session, self.idle_timeout, budget)))
    }

    /// Counts a connection as a client's until the result is dropped.
    pub fn count_client(&self) -> impl Send + Sync + use<> {
        self.clients.token()
    }

    /// Asks clients to go elsewhere, and goes on accepting and serving. gRPC connections are sent GOAWAY, and HTTP
    /// connections are closed after their current request.
    pub fn begin_stop(&self) {
        self.draining.cancel();
    }

    /// Whether [`Server::begin_stop`] or [`Server::stop`] has been called.
    pub fn is_stopping(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Completes when [`Server::is_stopping`].
    pub async fn stop_begun(&self) {
        self.draining.cancelled().await;
    }

    /// Completes when [`Server::stop`] has been called. Calls that are held must then be answered.
    pub async fn last_calls(&self) {
        self.stopping.cancelled().await;
    }

    /// Completes when no client is connected. Adopted connections, probes and scrapes are not clients.
    pub async fn without_clients(&self) {
        self.clients.wait().await;
    }

    /// Stops accepting and reading, and waits a few seconds at most until the calls under way have been answered.
    pub async fn stop(&self) {
        self.begin_stop();
        self.stopping.cancel();
        if tokio::time::timeout(STOP_TIMEOUT, self.connections.wait()).await.is_err() {
            tracing::warn!(count = self.connections.len(), "closing the connections whose calls have not ended");
        }
        self.stopped.cancel();
        self.tasks.wait().await;
    }
}
