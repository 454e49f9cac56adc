//! Accepting connections: from whom, and how many.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Source;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::Server;
use crate::log_limit::LogLimit;
use crate::network::{Listener, Socket};
use crate::stream::Stream;

/// After running out of file handles or of room for connections.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Of the connections to one port that are not admitted in full. A newer one ends the oldest, so that none can keep a
/// probe out.
const MAX_RESTRICTED: usize = 128;
const RESTRICTED_LIFETIME: Duration = Duration::from_secs(60);

/// What a connection may ask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Anything.
    Full,
    /// Only how the node is: the server has all the connections that it takes.
    AtCapacity,
    /// Only whether the node is up: the connection comes from outside the trusted networks.
    Untrusted,
}

impl Server {
    /// For any protocol: a task for each connection to `listener`, after its PROXY header and its TLS handshake, if
    /// it has them. `protocols` are offered by ALPN. Connections from outside the trusted networks are closed, and
    /// those beyond [`Server::max_connections`] wait in the kernel's queue. A task has a few seconds after
    /// [`Server::stop`].
    pub fn serve_streams<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: Listener,
        protocols: &'static [&'static str],
        serve: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) {
        self.spawn_listener(self.clone().accept_clients(listener, protocols, Arc::new(serve)));
    }

    /// The same for a port that answers probes, and so takes every connection. `serve` must keep to the [`Admission`].
    pub fn serve_probed<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: Listener,
        protocols: &'static [&'static str],
        serve: impl Fn(Stream, Admission) -> F + Send + Sync + 'static,
    ) {
        self.spawn_listener(self.clone().accept_everyone(listener, protocols, Arc::new(serve)));
    }

    async fn accept_clients<F: Future<Output = ()> + Send + 'static>(
        self,
        mut listener: Listener,
        protocols: &'static [&'static str],
        serve: Arc<impl Fn(Stream) -> F + Send + Sync + 'static>,
    ) {
        let failure_log = LogLimit::default();
        loop {
            while !self.has_room() {
                self.log_capacity(&failure_log);
                sleep(ACCEPT_PAUSE).await;
            }
            let (socket, from) = accept(&mut listener, &failure_log).await;
            if !self.may_connect(from) {
                self.trusted_networks.log_refusal(from.into());
                continue;
            }

            let server = self.clone();
            let serve = serve.clone();
            self.spawn_admitted(socket, protocols, async move |stream, client| {
                if server.serves(client) {
                    serve(stream).await;
                } else {
                    server.trusted_networks.log_refusal(client);
                }
            });
        }
    }

    async fn accept_everyone<F: Future<Output = ()> + Send + 'static>(
        self,
        mut listener: Listener,
        protocols: &'static [&'static str],
        serve: Arc<impl Fn(Stream, Admission) -> F + Send + Sync + 'static>,
    ) {
        let failure_log = LogLimit::default();
        let mut restricted = VecDeque::<AbortHandle>::new();
        loop {
            let (socket, from) = accept(&mut listener, &failure_log).await;
            let admission = self.admission(from);
            let server = self.clone();
            let serve = serve.clone();
            let serve = move |stream, client| {
                // Only now is it known where the client of a proxy is.
                let admission = if server.serves(client) { admission } else { Admission::Untrusted };
                serve(stream, admission)
            };
            if admission == Admission::Full {
                self.spawn_admitted(socket, protocols, serve);
                continue;
            }
            if admission == Admission::AtCapacity {
                self.log_capacity(&failure_log);
            }

            restricted.retain(|connection| !connection.is_finished());
            if restricted.len() == MAX_RESTRICTED
                && let Some(oldest) = restricted.pop_front()
            {
                oldest.abort();
            }
            let connection = timeout(RESTRICTED_LIFETIME, self.clone().open(socket, protocols, serve));
            restricted.push_back(self.spawn_connection(connection));
            // Without this, a burst could end a probe before it has had its turn.
            tokio::task::yield_now().await;
        }
    }

    fn has_room(&self) -> bool {
        self.open_connections() < self.max_connections()
    }

    fn serves(&self, client: Source) -> bool {
        self.authenticates || self.trusted_networks.contains(client)
    }

    /// Whether a connection that has sent nothing yet can turn out to be that of a client which is served.
    fn may_connect(&self, from: SocketAddr) -> bool {
        self.serves(from.into()) || self.trusted_networks.is_proxy(from)
    }

    fn admission(&self, from: SocketAddr) -> Admission {
        if !self.may_connect(from) {
            Admission::Untrusted
        } else if self.has_room() {
            Admission::Full
        } else {
            Admission::AtCapacity
        }
    }

    fn log_capacity(&self, failure_log: &LogLimit) {
        if failure_log.allows() {
            tracing::warn!(
                open = self.max_connections(),
                "cannot accept connections: as many are open as memoryLimit and the limit on open files allow"
            );
        }
    }

    fn spawn_listener(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.unlistening.clone().run_until_cancelled_owned(task));
    }

    fn spawn_admitted<F: Future<Output = ()> + Send + 'static>(
        &self,
        socket: Socket,
        protocols: &'static [&'static str],
        serve: impl FnOnce(Stream, Source) -> F + Send + 'static,
    ) {
        let connection = self.clone().open(socket, protocols, serve);
        self.spawn_connection(self.connections.track_future(connection));
    }

    fn spawn_connection(&self, task: impl Future<Output: Send> + Send + 'static) -> AbortHandle {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task)).abort_handle()
    }

    /// Learns where the client is, answers its handshake, and serves it.
    async fn open<F: Future<Output = ()>>(
        self,
        mut socket: Socket,
        protocols: &[&str],
        serve: impl FnOnce(Stream, Source) -> F,
    ) {
        let handshake = async {
            let client = timeout(self.idle_timeout, self.trusted_networks.identify(&mut socket)).await??;
            // A proxy sends its header at once, and its client may take as long as any other.
            timeout(self.idle_timeout, socket.peek(&mut [0])).await??;
            let stream = self.tls().accept(socket, protocols).await?;
            io::Result::Ok((stream.coming_from(client), client))
        };
        if let Some(Ok((stream, client))) = self.stopping.run_until_cancelled(handshake).await {
            serve(stream, client).await;
        }
    }
}

async fn accept(listener: &mut Listener, failure_log: &LogLimit) -> (Socket, SocketAddr) {
    loop {
        let error = match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => error,
        };
        if failure_log.allows() {
            tracing::warn!(%error, "cannot accept connections");
        }
        sleep(ACCEPT_PAUSE).await;
    }
}
