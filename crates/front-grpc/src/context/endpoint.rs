//! What all gRPC connections of a node share.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ogive_model::Result;
use ogive_node::{NoChannel, Protocol};
use ogive_remoting::{Dialer, Server};
use ogive_service::session::vouch;
use ogive_service::{Answer, Caller, Operation, Origin, Runs, Service, Session};
use tokio_util::sync::CancellationToken;

use crate::clients::Clients;
use crate::routes::RouteCache;

pub(crate) struct Endpoint {
    pub service: Arc<Service>,
    pub server: Server,
    pub clients: Clients,
    pub routes: Arc<RouteCache>,
    /// It signs as this node while access control is on.
    pub(super) dialer: Dialer,
    /// For the endpoint's own look-ups.
    own_session: Session,
    connection_count: AtomicU64,
}

impl Endpoint {
    pub fn new(service: Arc<Service>, server: Server) -> Self {
        let mut dialer = service.dialer().clone();
        if service.access().settings().authenticates {
            dialer = dialer.signing(vouch::node_credentials(service.access()));
        }
        let own_address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let own_connection = service.node().connect(Protocol::Grpc, Arc::new(NoChannel(own_address)));
        Self {
            own_session: Session::new(service.clone(), own_connection, Origin::Client, CancellationToken::new()),
            clients: Clients::new(server.budget()),
            service,
            server,
            routes: Arc::default(),
            dialer,
            connection_count: AtomicU64::new(0),
        }
    }

    /// The service of this node's replica of `shard`, if it has one.
    pub(super) fn replica_of(&self, shard: &str) -> Option<Arc<Service>> {
        match self.service.cluster() {
            Some(cluster) => cluster.local(shard),
            None => (shard == self.service.shard_name()).then(|| self.service.clone()),
        }
    }

    pub fn next_connection_number(&self) -> u64 {
        self.connection_count.fetch_add(1, Ordering::Relaxed)
    }

    /// Reads what this node knows. That serves to route and to set up clients, and so takes none of their grants.
    pub(super) async fn look_up<O: Operation>(&self, operation: O) -> Result<O::Reply> {
        const { assert!(matches!(O::RUNS, Runs::AnyNode | Runs::AnyReplica)) };
        let caller = Caller::unchecked(self.own_session.connection().address().into());
        match self.own_session.call(&caller, operation, || unreachable!("a look-up is not forwarded")).await? {
            Answer::Done(reply) => Ok(reply),
            Answer::Forwarded(_) => unreachable!("a look-up is not forwarded"),
        }
    }
}
