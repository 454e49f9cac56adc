//! A port that takes connections.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::Socket;

/// A port that takes connections until it is dropped.
pub struct Listener {
    address: SocketAddr,
    incoming: Incoming,
}

enum Incoming {
    Tcp(TcpListener),
    Simulated(mpsc::UnboundedReceiver<Socket>),
}

impl Listener {
    pub(super) fn tcp(listener: TcpListener) -> io::Result<Self> {
        Ok(Self { address: listener.local_addr()?, incoming: Incoming::Tcp(listener) })
    }

    /// A port of a simulated network, which accepts the sockets that are sent to `incoming`.
    pub fn simulated(address: SocketAddr, incoming: mpsc::UnboundedReceiver<Socket>) -> Self {
        Self { address, incoming: Incoming::Simulated(incoming) }
    }

    /// The address that it listens on, with the port that it was given.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }

    /// The next connection, and where it comes from.
    pub async fn accept(&mut self) -> io::Result<(Socket, SocketAddr)> {
        match &mut self.incoming {
            Incoming::Tcp(listener) => {
                let (stream, from) = listener.accept().await?;
                // This fails only for a connection that has been reset, which is no failure of the port.
                _ = stream.set_nodelay(true);
                Ok((Socket::tcp(stream), from))
            }
            Incoming::Simulated(sockets) => {
                // A port that nobody can reach any more is silent, as a real one would be.
                let Some(socket) = sockets.recv().await else { return std::future::pending().await };
                let from = socket.peer_address()?;
                Ok((socket, from))
            }
        }
    }
}
