//! Translates RocketMQ's Remoting requests into operations of the service, and their replies back. It holds no rule.

mod authenticate;
mod channel;
mod connection;
mod exchange;
mod gateway;
mod handlers;
mod name_server;
mod request;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ogive_model::Result;
use ogive_protocol::frame::Command;
use ogive_remoting::Peer;
use ogive_service::{Origin, Service};

use self::connection::Connection;
pub use self::gateway::GatewayFront;
pub use self::name_server::NameServerGuard;

/// Answers a request of the HTTP API that a follower has forwarded in a Remoting frame.
pub type ForwardedHttp = Box<dyn Fn(Command) -> BoxFuture<'static, Result<Command>> + Send + Sync>;

/// What all of a node's Remoting connections share.
pub struct RemotingFront {
    service: Arc<Service>,
    forwarded_http: Arc<ForwardedHttp>,
}

impl RemotingFront {
    /// A front for `service`.
    pub fn new(service: Arc<Service>, forwarded_http: ForwardedHttp) -> Arc<Self> {
        Arc::new(Self { service, forwarded_http: Arc::new(forwarded_http) })
    }

    /// Serves one connection.
    pub fn session(&self, peer: &Peer, origin: Origin) -> impl ogive_remoting::Session + use<> {
        self.connection(peer, origin)
    }

    fn connection(&self, peer: &Peer, origin: Origin) -> Connection {
        Connection::new(&self.service, Some(self.forwarded_http.clone()), peer, origin, peer.closing_token())
    }
}
