//! Where sockets come from. It is a trait so that a simulation can run several nodes on a network in memory.

mod listener;
mod os;
mod socket;

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;

pub use self::listener::Listener;
pub use self::os::OsNetwork;
pub use self::socket::Socket;

/// One machine's access to the network. Only opening a socket goes through this trait, and reading or writing does not.
pub trait Network: Send + Sync {
    /// Listens on an address until the result is dropped. Port 0 asks for any free port.
    fn listen(&self, address: SocketAddr) -> io::Result<Listener>;

    /// The addresses of a host, which is a name or an IP address without brackets, in the order in which to try them.
    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    /// Opens a connection. The caller limits how long that may take.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>>;
}
