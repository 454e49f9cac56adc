//! A node that has started, and stopping it in good order.

use std::future::pending;
use std::sync::Arc;

use anyhow::Result;
use ogive_service::Service;

use super::cluster::ClusterMember;
use super::context::Context;
use super::ports::Addresses;
use super::shard::{self, ServedShard};
use crate::config::Config;

/// A node that serves its ports. It ends with [`Running::stop`], or else with its runtime and threads, as in a crash.
pub struct Running {
    context: Context,
    addresses: Addresses,
    shard: Option<ServedShard>,
}

impl Running {
    pub(super) fn new(context: Context, addresses: Addresses, shard: Option<ServedShard>) -> Self {
        Self { context, addresses, shard }
    }

    /// Where it listens.
    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// The configuration with which it started.
    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// What its fronts call, unless it is only a name server.
    pub fn service(&self) -> Option<&Arc<Service>> {
        Some(&self.shard.as_ref()?.service)
    }

    /// Completes when replication cannot go on, with the reason. The node must then be stopped.
    pub async fn failed(&self) -> anyhow::Error {
        match self.member() {
            Some(member) => member.failed().await,
            None => pending().await,
        }
    }

    /// Prepares a stop, if another node can lead its shard. It hands over, leaves the routes, and forwards until its
    /// clients have had time to learn of that, or have gone, or `impatience` completes.
    pub async fn retire(&self, impatience: impl Future<Output = ()>) {
        if let Some(member) = self.member() {
            member.retire(&self.context.connections, impatience).await;
        }
    }

    /// Leaves the routes, answers the requests under way, and flushes. It waits for a stalled disk until `impatience` has
    /// completed, and then for `syncFlushTimeout`.
    pub async fn stop(self, impatience: impl Future<Output = ()>) -> Result<()> {
        if let Some(member) = self.member() {
            member.leave_routes().await;
        }
        // The last requests may still need replication.
        self.context.connections.stop().await;
        if let Some(member) = self.member() {
            member.stop_replication().await;
        }
        if let Some(served) = &self.shard {
            shard::close(&self.context, &served.shard, impatience).await?;
        }
        Ok(())
    }

    fn member(&self) -> Option<&ClusterMember> {
        self.shard.as_ref()?.member.as_ref()
    }
}
