//! Remoting connections. Both ends of one may send requests, so a server and a client run the same loop: a [`Session`]
//! answers what comes in, and a [`Peer`] sends what goes out. Nothing here knows what a request means.

mod accept;
mod complaint;
mod connection;
mod memory;
mod networks;
mod peer;
mod proxy;
mod received;
mod replies;
mod server;
mod socket;
mod stream;
mod tls;
mod unhandled;

pub use self::accept::Admission;
pub use self::connection::Session;
pub use self::memory::{Budget, Reservation, SharedAccount, Usage};
pub use self::networks::{Networks, TrustedNetworks};
pub use self::peer::{CallError, Peer};
pub use self::replies::Replies;
pub use self::server::Server;
pub use self::socket::{attach, bind, connect, dial};
pub use self::stream::Stream;
pub use self::tls::{Certificate, ClientTls, Dialer, ServerTls, Tls, TlsMode};
pub use self::unhandled::{Case, Reason, Unhandled};
