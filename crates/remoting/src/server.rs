//! Accepting connections, making them, and ending them in good order.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Peer, Session, connection};

/// Further connections wait in the kernel's queue until one closes.
const MAX_CONNECTIONS: usize = 50_000;
const BACKLOG: i32 = 4096;
/// After running out of file handles or of room for connections.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For connections that this process made. Their owners send something far more often.
const OUTGOING_IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Listens on an address. A restart can take the port again at once, and `[::]` takes IPv4 too.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Opens a socket to `HOST:PORT`, where an IPv6 host may go without brackets, as it does in routes.
pub async fn dial(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let parts = address
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse::<u16>().ok()?)));
    let parts = parts.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "an address is HOST:PORT"))?;
    let stream = tokio::time::timeout(timeout, TcpStream::connect(parts)).await??;
    stream.set_nodelay(true).map(|()| stream)
}

/// Speaks Remoting over a socket that this process opened.
pub fn attach<S: Session>(stream: TcpStream, session: impl FnOnce(&Peer) -> S) -> io::Result<Peer> {
    let peer = Peer::new(stream.peer_addr()?, stream.local_addr()?, CancellationToken::new());
    tokio::spawn(connection::run(stream, peer.clone(), session(&peer), OUTGOING_IDLE_TIMEOUT));
    Ok(peer)
}

/// Does [`dial`] and then [`attach`].
pub async fn connect<S: Session>(
    address: &str,
    timeout: Duration,
    session: impl FnOnce(&Peer) -> S,
) -> io::Result<Peer> {
    attach(dial(address, timeout).await?, session)
}

/// The connections that came in through some listeners.
#[derive(Clone)]
pub struct Server {
    idle_timeout: Duration,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// A connection is closed once it has been silent for between one and two `idle_timeout`s.
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, stopping: CancellationToken::new(), tasks: TaskTracker::new() }
    }

    /// Gives each connection to `listener` a session, until [`Server::stop`].
    pub fn serve<S: Session>(&self, listener: TcpListener, session: impl Fn(&Peer) -> S + Send + Sync + 'static) {
        let server = self.clone();
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let mut failing = false;
            loop {
                match server.accept(&listener, &session).await {
                    Ok(()) => failing = false,
                    Err(error) => {
                        if !std::mem::replace(&mut failing, true) {
                            tracing::error!("cannot accept connections: {error}");
                        }
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }));
    }

    async fn accept<S: Session>(&self, listener: &TcpListener, session: impl Fn(&Peer) -> S) -> io::Result<()> {
        if self.tasks.len() >= MAX_CONNECTIONS {
            return Err(io::Error::other(format!("{MAX_CONNECTIONS} are open")));
        }
        // A connection that was reset before it was accepted is nobody's trouble.
        _ = self.adopt(listener.accept().await?.0, session);
        Ok(())
    }

    /// Serves a connection that was accepted elsewhere.
    pub fn adopt<S: Session>(&self, stream: TcpStream, session: impl FnOnce(&Peer) -> S) -> io::Result<()> {
        let peer = Peer::new(stream.peer_addr()?, stream.local_addr()?, self.stopping.child_token());
        self.tasks.spawn(connection::run(stream, peer.clone(), session(&peer), self.idle_timeout));
        Ok(())
    }

    /// Stops accepting and reading, and waits a few seconds at most until what was read has been answered.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
