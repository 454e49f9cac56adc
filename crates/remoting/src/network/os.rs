//! The operating system's network.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use socket2::{Domain, Type};
use tokio::net::{TcpListener, TcpStream, lookup_host};

use super::{Listener, Network, Socket};

const BACKLOG: i32 = 4096;

/// TCP, and the system's resolver.
#[derive(Debug, Clone, Copy, Default)]
pub struct OsNetwork;

impl Network for OsNetwork {
    /// A restart can take the port again at once, and `[::]` takes IPv4 too.
    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Listener::tcp(TcpListener::from_std(socket.into())?)
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(lookup_host((host, port)).await?.collect()) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Socket::tcp(stream))
        })
    }
}
