//! Stopping a joined node so that no client notices.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ogive_model::{ErrorKind, ROUTE_LIFETIME};
use ogive_service::cluster::NodeCall;
use tokio::time::{sleep, timeout};

use super::{Joined, JoinedNode};
use crate::server::shard;

/// Behind a balancer: how long that has to notice that the node is not ready, and then that its ports are closed.
const NOTICE_TIME: Duration = Duration::from_millis(1500);
/// And how long its clients then have to go.
const LEAVING_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl JoinedNode {
    /// Hands over every lead, and then passes requests on until its clients have gone elsewhere, or `impatience` completes.
    pub async fn retire(&self, impatience: impl Future<Output = ()>) {
        let node = &self.node;
        node.cluster.begin_stop();
        if node.failure.borrow().is_some() {
            return;
        }
        let mut rafts = vec![self.catalog.raft.clone()];
        // A replica that is being opened leads nothing, and is not waited for.
        rafts.extend(node.cluster.local_shards().iter().filter_map(|service| service.raft().cloned()));
        join_all(rafts.iter().map(|raft| raft.retire())).await;
        let mesh = node.cluster.mesh();
        let Some((map, name)) = mesh.map().zip(mesh.name()) else { return };
        let is_alone = || mesh.leaders().values().all(|leader| leader.node == mesh.id());
        let without_others = async {
            while !is_alone() {
                sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            biased;
            () = impatience => {}
            () = without_others => {}
            () = node.context.connections.without_clients() => {}
            () = node.see_clients_off(map.shares_name(&name)) => {}
        }
    }

    /// As [`crate::Running::stop`].
    pub async fn stop(self, impatience: impl Future<Output = ()>) -> Result<()> {
        let Self { node, catalog, tasks, .. } = self;
        let impatience = impatience.shared();
        node.stopping.cancel();
        // The last requests may still need replication.
        node.context.connections.stop().await;
        drop(tasks);
        let mut replicas = tokio::select! {
            biased;
            replicas = node.replicas.lock() => replicas,
            () = impatience.clone() => anyhow::bail!("the disk does not answer"),
        };
        let running = std::mem::take(&mut replicas.running).into_values().chain([catalog]);
        let mut shards = join_all(running.map(|replica| replica.stop(&node))).await;
        shards.extend(replicas.brought.take());
        node.cluster.mesh().stop();
        let closed = join_all(shards.iter().map(|shard| shard::close(&node.context, shard, impatience.clone()))).await;
        node.tidy_after_refusal();
        closed.into_iter().collect()
    }
}

impl Joined {
    /// Once the node is being removed: sees its clients off while it can still forward, and then has itself struck off the
    /// map, which ends it.
    pub(super) async fn leave_when_asked(self: Arc<Self>) {
        let cluster = &self.cluster;
        cluster.asked_to_leave().await;
        let Some((map, node)) = cluster.mesh().map().zip(cluster.mesh().name()) else { return };
        cluster.begin_stop();
        tokio::select! {
            biased;
            () = cluster.without_passages() => {}
            () = self.see_clients_off(map.shares_name(&node)) => {}
        }
        let call = NodeCall::StrikeOff { node };
        while let Err(error) = cluster.call_catalog::<()>(&call).await {
            if error.kind == ErrorKind::TooLate {
                return self
                    .fail(anyhow::Error::from(error).context("this node was not removed after all: start it again"));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn see_clients_off(&self, is_behind_balancer: bool) {
        let Joined { context, cluster, .. } = self;
        if !is_behind_balancer {
            context.connections.begin_stop();
            let seconds = ROUTE_LIFETIME.as_secs();
            tracing::info!(
                seconds,
                "other nodes lead, and this one forwards for a while if it has clients. A second signal ends that"
            );
            return sleep(ROUTE_LIFETIME).await;
        }
        // Routes never change here, so the clients stay until they are sent away.
        tracing::info!("other nodes lead, and this one sends its clients away. A second signal ends that");
        sleep(NOTICE_TIME).await;
        self.stopping.cancel();
        self.shard_ports.lock().close_listeners();
        self.name_server_port.close_listeners();
        self.grpc_port.close_listeners();
        sleep(NOTICE_TIME).await;
        context.connections.begin_stop();
        cluster.send_clients_away();
        self.name_server_port.close_ports();
        _ = timeout(LEAVING_TIME, context.connections.without_clients()).await;
    }
}
