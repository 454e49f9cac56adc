//! Remoting connections. Both ends of one may send requests, so a server and a client run the same loop: a [`Session`]
//! answers what comes in, and a [`Peer`] sends what goes out. Nothing here knows what a request means.
//!
//! Every socket comes from a [`Network`]. A [`Server`] serves those that a [`Listener`] accepts, and a [`Dialer`] opens
//! those that go out.

mod connection;
mod dialer;
mod log_limit;
mod memory;
mod network;
mod server;
mod stream;
mod tls;
mod trust;
mod unhandled;

pub use self::connection::{CallError, Peer, Replies, Session};
pub use self::dialer::{Dialer, attach};
pub use self::memory::{Budget, Reservation, SharedAccount, Usage};
pub use self::network::{Listener, Network, OsNetwork, Socket};
pub use self::server::{Admission, Server};
pub use self::stream::Stream;
pub use self::tls::{Certificate, ClientTls, ServerTls, Tls, TlsMode};
pub use self::trust::{AddressRanges, TrustedNetworks};
pub use self::unhandled::{Case, Reason, Unhandled};
