//! A node that has started, and stopping it in good order.

use std::future::pending;
use std::sync::Arc;

use anyhow::Result;
use ogive_service::Service;

use super::cluster::ClusterMember;
use super::context::Context;
use super::joined::JoinedNode;
use super::ports::Addresses;
use super::shard::{self, ServedShard};
use crate::config::Config;

/// A node that serves its ports. It ends with [`Running::stop`], or else with its runtime and threads, as in a crash.
pub struct Running {
    context: Arc<Context>,
    addresses: Addresses,
    kind: Kind,
}

pub(super) enum Kind {
    NameServer,
    /// With one shard, and perhaps a name server.
    Broker(ServedShard),
    Joined(Box<JoinedNode>),
}

impl Running {
    pub(super) fn new(context: Arc<Context>, addresses: Addresses, kind: Kind) -> Self {
        Self { context, addresses, kind }
    }

    /// Where it listens.
    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// The configuration with which it started.
    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// What its fronts call, unless it is only a name server. On a joined node that is the catalog's service.
    pub fn service(&self) -> Option<&Arc<Service>> {
        match &self.kind {
            Kind::NameServer => None,
            Kind::Broker(served) => Some(&served.service),
            Kind::Joined(node) => Some(node.service()),
        }
    }

    /// Completes when the node cannot go on, with the reason. It must then be stopped.
    pub async fn failed(&self) -> anyhow::Error {
        match (&self.kind, self.member()) {
            (Kind::Joined(node), _) => node.failed().await,
            (_, Some(member)) => member.failed().await,
            (_, None) => pending().await,
        }
    }

    /// Prepares a stop, if other nodes can lead its shards. It hands over, leaves the routes, and forwards until its
    /// clients have had time to learn of that, or have gone, or `impatience` completes.
    pub async fn retire(&self, impatience: impl Future<Output = ()>) {
        match (&self.kind, self.member()) {
            (Kind::Joined(node), _) => node.retire(impatience).await,
            (_, Some(member)) => member.retire(&self.context.connections, impatience).await,
            (_, None) => {}
        }
    }

    /// Leaves the routes, answers the requests under way, and flushes. It waits for a stalled disk until `impatience` has
    /// completed, and then for `syncFlushTimeout`.
    pub async fn stop(self, impatience: impl Future<Output = ()>) -> Result<()> {
        if let Kind::Joined(node) = self.kind {
            return node.stop(impatience).await;
        }
        if let Some(member) = self.member() {
            member.leave_routes().await;
        }
        // The last requests may still need replication.
        self.context.connections.stop().await;
        if let Some(member) = self.member() {
            member.stop_replication().await;
        }
        if let Kind::Broker(served) = &self.kind {
            shard::close(&self.context, &served.shard, impatience).await?;
        }
        Ok(())
    }

    fn member(&self) -> Option<&ClusterMember> {
        let Kind::Broker(served) = &self.kind else { return None };
        served.member.as_ref()
    }
}
