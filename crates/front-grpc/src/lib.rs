//! The gRPC protocol of RocketMQ 5. A call is decoded, carried out as an operation of the service, and answered.
//!
//! One endpoint reaches every shard. An operation for a shard that another node leads goes there as a Remoting request.
//!
//! | folder | job |
//! |---|---|
//! | `http2` | connections, and the messages and memory of one call |
//! | `handlers` | one function for each method |
//! | `context` | what a handler is given: its client, routes, and a way to any shard |
//! | `clients` | what is known of each client, whichever connections its calls come by |
//! | `shards` | a client's connection to one shard, on this node or another |
//! | `remote` | operations as Remoting requests |
//! | `message` | a message, to and from the form in which it is stored |

mod access;
mod clients;
mod context;
mod handlers;
mod http2;
mod message;
pub mod proto;
mod receipt;
mod remote;
mod requests;
mod routes;
mod sdk;
mod shards;
mod status;

use std::sync::Arc;

use ogive_remoting::{Listener, Server, Stream};
use ogive_service::Service;

use self::context::Endpoint;

/// Serves gRPC for one node. Clones share their clients.
#[derive(Clone)]
pub struct GrpcFront {
    endpoint: Arc<Endpoint>,
}

impl GrpcFront {
    /// A front whose connections belong to `server`, and end with it. It must be made inside a runtime.
    pub fn new(service: Arc<Service>, server: Server) -> Self {
        let endpoint = Arc::new(Endpoint::new(service, server));
        tokio::spawn(forget_gone_clients(endpoint.clone()));
        Self { endpoint }
    }

    /// Serves the connections to `listener`, with TLS and without, until the server stops.
    pub fn serve(&self, listener: Listener) {
        let front = self.clone();
        self.endpoint.server.serve_streams(listener, &["h2"], move |stream| front.serve_stream(stream));
    }

    /// Serves one connection until it ends.
    pub fn serve_stream(&self, stream: Stream) -> impl Future<Output = ()> + Send + use<> {
        let endpoint = self.endpoint.clone();
        async move {
            let carry_out = |connection, head, call| handlers::carry_out(&endpoint, connection, head, call);
            http2::serve(&endpoint.server, stream, endpoint.next_connection_number(), carry_out).await;
        }
    }
}

async fn forget_gone_clients(endpoint: Arc<Endpoint>) {
    tokio::select! {
        biased;
        () = endpoint.server.last_calls() => {}
        () = endpoint.clients.keep_sweeping() => {}
    }
}
