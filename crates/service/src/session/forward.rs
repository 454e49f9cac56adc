//! A session's operations that are with the leader.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::TryFutureExt;
use ogive_cluster::{ForwardError, Relay, WaitsFor};
use ogive_model::cluster::CATALOG;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::vouch;
use crate::Waits;
use crate::call::Context;

/// A session's own connection to the leader, which keeps its operations in their order.
pub(super) struct Forwarding {
    relay: OnceLock<Relay>,
    to_catalog: OnceLock<Relay>,
    client_left: CancellationToken,
    /// How many forwarded operations have a place in the session's order. Held ones have none.
    unanswered: AtomicUsize,
    /// One of them has taken leases that the leader renews.
    has_renewed_leases: AtomicBool,
}

/// Counts as an unanswered operation until it is dropped.
struct Unanswered(Arc<Forwarding>);

impl Unanswered {
    fn new(forwarding: &Arc<Forwarding>) -> Self {
        forwarding.unanswered.fetch_add(1, Ordering::Relaxed);
        Self(forwarding.clone())
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.unanswered.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Forwarding {
    pub fn new(client_left: CancellationToken) -> Self {
        Self {
            relay: OnceLock::new(),
            to_catalog: OnceLock::new(),
            client_left,
            unanswered: 0.into(),
            has_renewed_leases: false.into(),
        }
    }

    #[inline]
    pub fn has_unanswered(&self) -> bool {
        self.unanswered.load(Ordering::Relaxed) > 0
    }

    /// Queues a request for the leader at once, behind the session's earlier ones, and gives the leader's reply.
    #[expect(clippy::expect_used, reason = "only a router, which only such a shard has, sends an operation here")]
    pub fn forward(
        self: &Arc<Self>,
        context: &Context,
        mut request: Command,
        waits: Waits,
        deadline: Instant,
    ) -> impl Future<Output = Result<Command, ForwardError>> + use<> {
        let raft = context.service.raft().expect("the shard elects its leader");
        let relay = self.relay.get_or_init(|| raft.forwarder().relay(self.client_left.clone().cancelled_owned()));
        let (waits_for, unanswered) = match waits {
            Waits::Messages => (WaitsFor::Messages, None),
            _ => (WaitsFor::Commit, Some(Unanswered::new(self))),
        };
        vouch::name_client(&mut request, context.connection.address());
        let reply = relay.forward(request, waits_for, Some(deadline));
        async move {
            let reply = reply.await;
            drop(unanswered);
            reply
        }
    }

    /// The same for the leader of the cluster's catalog, which is told at which shard the client has asked.
    #[expect(clippy::expect_used, reason = "only a shard that follows a catalog sends an operation here")]
    pub fn forward_to_catalog(
        &self,
        context: &Context,
        mut request: Command,
    ) -> impl Future<Output = Result<Command, ForwardError>> + use<> {
        let catalog = context.service.cluster().expect("the node is of a cluster").gateway(CATALOG);
        let relay =
            self.to_catalog.get_or_init(|| catalog.forwarder().relay(self.client_left.clone().cancelled_owned()));
        vouch::name_shard(&mut request, context.service.shard_name());
        relay.forward(request, WaitsFor::Commit, None).map_err(|error| match error {
            ForwardError::NoLeader => ForwardError::NoCatalogLeader,
            error => error,
        })
    }

    pub fn note_renewed_leases(&self) {
        self.has_renewed_leases.store(true, Ordering::Relaxed);
    }

    /// The leader renews a client's leases while its connection there is open, and closes one that is silent. So at each
    /// heartbeat of such a client, the leader is asked something that changes nothing.
    pub fn keep_leases(&self, context: &Context) {
        if let Some(relay) = self.relay.get()
            && self.has_renewed_leases.load(Ordering::Relaxed)
            && context.can_forward()
        {
            drop(relay.forward(Command::new(request::BROKER_SYSTEM_TOPICS), WaitsFor::Messages, None));
        }
    }
}
