//! Accepting connections: from whom, and how many.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::Source;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::complaint::Complaint;
use crate::{Server, Stream};

/// After running out of file handles or of room for connections.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Of the connections to one port that are not admitted in full. A newer one ends the oldest, so that none can keep a
/// probe out.
const MAX_GUESTS: usize = 128;
const GUEST_LIFETIME: Duration = Duration::from_secs(60);

/// What a connection may ask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Anything.
    Full,
    /// Only how the node is: the server has all the connections that it takes.
    Crowded,
    /// Only whether the node is up: the connection comes from outside the trusted networks.
    Untrusted,
}

impl Server {
    /// For any protocol: a task for each connection to `listener`, after its PROXY header and its TLS handshake, if
    /// it has them. `protocols` are offered by ALPN. Connections from outside the trusted networks are closed, and those
    /// beyond [`Server::max_connections`] wait in the kernel's queue. A task has a few seconds after [`Server::stop`].
    pub fn serve_streams<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        protocols: &'static [&'static str],
        serve: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) {
        let server = self.clone();
        let serve = Arc::new(serve);
        self.spawn_listener(async move {
            let failures = Complaint::default();
            loop {
                while !server.has_room() {
                    server.complain_of_crowd(&failures);
                    sleep(ACCEPT_PAUSE).await;
                }
                let (socket, from) = accept(&listener, &failures).await;
                if !server.may_connect(from) {
                    server.networks().log_refusal(from.into());
                    continue;
                }
                let (this, serve) = (server.clone(), serve.clone());
                server.spawn_admitted(socket, protocols, async move |stream, client| match this.serves(client) {
                    true => serve(stream).await,
                    false => this.networks().log_refusal(client),
                });
            }
        });
    }

    /// The same for a port that answers probes, and so takes every connection. `serve` must keep to the [`Admission`].
    pub fn serve_probed<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        protocols: &'static [&'static str],
        serve: impl Fn(Stream, Admission) -> F + Send + Sync + 'static,
    ) {
        let server = self.clone();
        let serve = Arc::new(serve);
        self.spawn_listener(async move {
            let failures = Complaint::default();
            let mut guests = VecDeque::<AbortHandle>::new();
            loop {
                let (socket, from) = accept(&listener, &failures).await;
                let admission = server.admission(from);
                let (this, serve) = (server.clone(), serve.clone());
                let serve = move |stream, client| {
                    serve(stream, if this.serves(client) { admission } else { Admission::Untrusted })
                };
                if admission == Admission::Full {
                    server.spawn_admitted(socket, protocols, serve);
                    continue;
                } else if admission == Admission::Crowded {
                    server.complain_of_crowd(&failures);
                }
                guests.retain(|guest| !guest.is_finished());
                if guests.len() == MAX_GUESTS
                    && let Some(oldest) = guests.pop_front()
                {
                    oldest.abort();
                }
                let guest = timeout(GUEST_LIFETIME, server.clone().open(socket, protocols, serve));
                guests.push_back(server.spawn_connection(guest));
                // Or a burst could end a probe before it has had its turn.
                tokio::task::yield_now().await;
            }
        });
    }

    fn has_room(&self) -> bool {
        self.open_connections() < self.max_connections()
    }

    fn serves(&self, client: Source) -> bool {
        self.authenticates || self.networks().contains(client)
    }

    /// Whether a connection that has sent nothing yet can turn out to be that of a client which is served.
    fn may_connect(&self, from: SocketAddr) -> bool {
        self.serves(from.into()) || self.networks().is_proxy(from)
    }

    fn admission(&self, from: SocketAddr) -> Admission {
        if !self.may_connect(from) {
            Admission::Untrusted
        } else if self.has_room() {
            Admission::Full
        } else {
            Admission::Crowded
        }
    }

    fn complain_of_crowd(&self, failures: &Complaint) {
        failures.log(format_args!(
            "cannot accept connections: {} are open, the most that memoryLimit and the limit on open files allow",
            self.max_connections()
        ));
    }

    fn spawn_listener(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    fn spawn_admitted<F: Future<Output = ()> + Send + 'static>(
        &self,
        socket: TcpStream,
        protocols: &'static [&'static str],
        serve: impl FnOnce(Stream, Source) -> F + Send + 'static,
    ) {
        self.spawn_connection(self.connections.track_future(self.clone().open(socket, protocols, serve)));
    }

    fn spawn_connection(&self, task: impl Future<Output: Send> + Send + 'static) -> AbortHandle {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task)).abort_handle()
    }

    /// Learns where the client is, answers its handshake, and serves it.
    async fn open<F: Future<Output = ()>>(
        self,
        mut socket: TcpStream,
        protocols: &[&str],
        serve: impl FnOnce(Stream, Source) -> F,
    ) {
        let handshake = async {
            let client = timeout(self.idle_timeout, self.networks().identify(&mut socket)).await??;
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

async fn accept(listener: &TcpListener, failures: &Complaint) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => failures.log(format_args!("cannot accept connections: {error}")),
        }
        sleep(ACCEPT_PAUSE).await;
    }
}
