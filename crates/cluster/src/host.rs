//! All that replication asks of its machine beside the disk, so that a simulation can stand in for it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_protocol::Source;
use ogive_remoting::{Dialer, Tls, TrustedNetworks};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// A connection between two nodes.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static> Stream for T {}

/// A node's network and threads.
pub trait Host: Send + Sync {
    /// Connects to the node at `HOST:PORT`.
    fn dial<'a>(
        &'a self,
        dialer: &'a Dialer,
        address: &'a str,
        patience: Duration,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
    /// Starts `work` where it may wait for the disk.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

/// A node's port for other nodes.
pub trait Listener: Send + 'static {
    /// What it accepts.
    type Socket: Send;
    /// The same, with TLS if that is set.
    type Stream: Stream;
    /// The next connection, and where it comes from.
    fn accept(&mut self) -> impl Future<Output = io::Result<(Self::Socket, SocketAddr)>> + Send;
    /// Where its node is, which a load balancer may say in its first bytes.
    fn identify(
        socket: &mut Self::Socket,
        trusted: &TrustedNetworks,
    ) -> impl Future<Output = io::Result<Source>> + Send;
    /// Shakes hands.
    fn secure(socket: Self::Socket, tls: &Tls) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

pub(crate) struct OsHost;

impl Host for OsHost {
    fn dial<'a>(
        &'a self,
        dialer: &'a Dialer,
        address: &'a str,
        patience: Duration,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { Ok(Box::new(dialer.dial(address, patience).await?) as _) })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

impl Listener for TcpListener {
    type Socket = TcpStream;
    type Stream = ogive_remoting::Stream;

    async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        TcpListener::accept(self).await
    }

    async fn identify(socket: &mut TcpStream, trusted: &TrustedNetworks) -> io::Result<Source> {
        trusted.identify(socket).await
    }

    async fn secure(socket: TcpStream, tls: &Tls) -> io::Result<Self::Stream> {
        tls.accept(socket, &[]).await
    }
}
