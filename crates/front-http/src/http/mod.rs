//! HTTP itself: connections, who may ask, routing, and turning a request into parameters.

mod assets;
mod charged_stream;
mod connection;
mod guard;
mod openapi;
mod parameters;
mod router;

use std::sync::Arc;

use ogive_model::Result;
use ogive_protocol::frame::Command;
use ogive_remoting::{Admission, Listener, Server, Stream};
use ogive_service::Service;

use crate::api::Api;

/// What all of a node's HTTP connections share.
pub struct HttpFront {
    service: Arc<Service>,
    server: Server,
    allowed_hosts: Vec<String>,
    api: Api,
}

impl HttpFront {
    /// Its ports share the budget, the TLS settings and the stop of `server`. They answer to IP addresses, to `localhost`,
    /// to the advertised name and to `allowed_hosts`, of which each may begin with `*`.
    ///
    /// A node needs one even without an HTTP port, since it may have to answer for followers that have one.
    pub fn new(service: Arc<Service>, server: Server, allowed_hosts: Vec<String>) -> Arc<Self> {
        let api = Api::new(service.clone(), server.clone());
        Arc::new(Self { service, server, allowed_hosts, api })
    }

    /// Serves the console, the API, the metrics and the probes, until the server stops.
    pub fn serve(self: &Arc<Self>, listener: Listener) {
        connection::accept(&self.server, listener, router::for_clients(self));
    }

    /// Serves `/metrics` alone and with no user, as Apache's exporter port does.
    pub fn serve_exporter(self: &Arc<Self>, listener: Listener) {
        let server = self.server.clone().with_authentication(false);
        connection::accept(&server, listener, router::for_exporter(self));
    }

    /// Serves one connection as [`HttpFront::serve`] does, until it ends. The caller has admitted it.
    pub async fn serve_stream(self: &Arc<Self>, stream: Stream) {
        connection::serve(self.server.clone(), router::for_clients(self), stream, Admission::Full).await;
    }

    /// Answers a `RELAY_HTTP` request. It is believed about its user, so it must come from a node of the shard.
    ///
    /// The API's refusals are inside the reply. An error means that the route has not run, as when this node does not lead.
    pub async fn answer_forwarded(self: Arc<Self>, request: Command) -> Result<Command> {
        self.api.answer_forwarded(request).await
    }
}
