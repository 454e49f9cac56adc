//! Opening sockets: to listen, and to speak Remoting with a server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::{Budget, Peer, Session, Stream, connection};

const BACKLOG: i32 = 4096;
/// For connections that this process made. Their owners send something far more often.
pub(crate) const OUTGOING_IDLE_TIMEOUT: Duration = Duration::from_secs(600);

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
pub fn attach<S: Session>(stream: impl Into<Stream>, session: impl FnOnce(&Peer) -> S) -> io::Result<Peer> {
    let stream = stream.into();
    let peer = Peer::new(stream.source()?, stream.local_addr()?, CancellationToken::new(), None);
    tokio::spawn(connection::run(stream, peer.clone(), session(&peer), OUTGOING_IDLE_TIMEOUT, Budget::unlimited()));
    Ok(peer)
}

/// Does [`dial`] and then [`attach`]. A [`crate::Dialer`] does the same with TLS.
pub async fn connect<S: Session>(
    address: &str,
    timeout: Duration,
    session: impl FnOnce(&Peer) -> S,
) -> io::Result<Peer> {
    attach(dial(address, timeout).await?, session)
}
