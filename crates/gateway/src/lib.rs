//! Translates clients' requests into calls on a [`Broker`], and its results into replies. It holds no rule.

mod grpc;
mod remoting;
mod route;

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use ogive_broker::{Broker, Viewer};
use ogive_cluster::{Advertised, Configuration, Master, NameServer, Raft, Registrar};
use ogive_protocol::frame::Command;

/// Answers a request elsewhere.
pub type Relay =
    Box<dyn Fn(Command, Viewer) -> Pin<Box<dyn Future<Output = ogive_broker::Result<Command>> + Send>> + Send + Sync>;

pub use self::remoting::access::Warden;

/// What every connection to a broker shares.
pub struct Gateway {
    /// The broker.
    pub broker: Arc<Broker>,
    /// Takes its connections, with TLS or without, and makes those in memory.
    pub server: ogive_remoting::Server,
    /// Connects to other brokers.
    pub dialer: ogive_remoting::Dialer,
    /// Where clients reach it.
    pub address: Advertised,
    /// Set if slaves can follow the broker.
    pub master: Option<Arc<Master>>,
    /// Set, before clients connect, if the broker's group elects its leader.
    pub raft: OnceLock<Arc<Raft>>,
    /// Set if the broker registers with name servers of their own.
    pub registrar: OnceLock<Registrar>,
    /// The one in this process, which a broker asks in place of any other.
    pub name_server: Option<Arc<NameServer>>,
    /// For a slave, where its master is.
    pub own_master: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// Set once its console, which a follower and `ogive doctor` reach over Remoting, has started.
    pub console: OnceLock<Relay>,
    /// Whether clients should be sent here. Set with `console`, whose `/readyz` says the same.
    pub is_ready: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    /// Its configuration.
    pub configuration: Arc<dyn Configuration>,
}
