//! Keeping the replicas that the map wants on this node, and deleting the others.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ogive_broker::{ReplicationMode, Shard, ShardOptions};
use ogive_cluster::NamedNode;
use ogive_model::cluster::ClusterMap;
use tokio::time::timeout;

use super::Joined;
use super::replica::{Replica, span_of};
use crate::server::shard;

/// How soon what has failed is tried again, and a map is looked at whose commit was not known.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// The node's replicas, but for the catalog's.
#[derive(Default)]
pub struct Replicas {
    pub running: BTreeMap<String, Replica>,
    /// A lone log that the node has brought. It is open, and starts once the node is a member.
    pub brought: Option<Arc<Shard>>,
    /// The shards of which the folder is known to hold nothing.
    erased: BTreeSet<String>,
    /// By shard, why it could not be started or deleted, as the log has said.
    failures: BTreeMap<String, String>,
}

impl Joined {
    /// Recovers a replica's folder, or makes it. It blocks.
    pub(super) fn open(
        context: &crate::server::context::Context,
        options: ogive_store::Options,
        name: &str,
    ) -> Result<Arc<Shard>> {
        let _in_span = span_of(name).entered();
        let disk = context.machine.disk.clone();
        ogive_store::finish_erasing(&*disk, &options)?;
        let options = ShardOptions { name: name.into(), mode: ReplicationMode::Elected, store: options };
        Ok(Shard::open(context.node.clone(), disk, options)?)
    }

    /// It returns once the node begins to stop.
    pub(super) async fn keep_hosting(self: Arc<Self>) {
        let mut maps = self.cluster.mesh().watch_map();
        loop {
            maps.mark_unchanged();
            let map = maps.borrow().clone();
            let mut replicas = self.replicas.lock().await;
            if self.stopping.is_cancelled() {
                return;
            }
            if let Some(map) = &map {
                self.shard_ports.lock().serve(&self, map);
                self.host(map, &mut replicas).await;
            }
            drop(replicas);
            _ = self.stopping.run_until_cancelled(timeout(RETRY_PERIOD, maps.changed())).await;
        }
    }

    async fn host(self: &Arc<Self>, map: &ClusterMap, replicas: &mut Replicas) {
        let Some((own, _)) = map.node_with(self.cluster.mesh().id()) else { return };
        let is_member = self.cluster.is_member();
        // What is deleted must be what the cluster wants for good, and not a change that may yet be taken back.
        let may_delete =
            is_member && self.cluster.catalog().committed_map().is_some_and(|committed| *committed == *map);
        for (name, entry) in &map.shards {
            let wanted = self.cluster.gateway(name).link().member(map, own).filter(|_| entry.placement.is_held_by(own));
            let running = replicas.running.get(name);
            if let Some(replica) = running {
                replica.service.move_to_port(entry.number.port());
            }
            let outcome = match (running.map(|replica| &replica.member), wanted) {
                (Some(running), Some(wanted)) if *running == wanted => continue,
                (None, Some(wanted)) if is_member => {
                    self.start_replica(name, wanted, entry.number.port(), replicas).await
                }
                // The folder may hold the last copy of a restored shard that no node has brought.
                (_, _) if may_delete && !entry.placement.replicas.is_empty() => {
                    self.delete_replica(name, replicas).await
                }
                _ => continue,
            };
            replicas.note_outcome(name, outcome);
        }
        let abandoned = replicas.running.keys().filter(|name| may_delete && !map.shards.contains_key(*name));
        for name in abandoned.cloned().collect::<Vec<_>>() {
            let outcome = self.delete_replica(&name, replicas).await;
            replicas.note_outcome(&name, outcome);
        }
    }

    async fn start_replica(
        self: &Arc<Self>,
        name: &str,
        member: NamedNode,
        port: u16,
        replicas: &mut Replicas,
    ) -> Result<()> {
        replicas.erased.remove(name);
        let shard = match replicas.brought.take_if(|brought| brought.name() == name) {
            Some(brought) => brought,
            None => {
                let (node, name) = (self.clone(), name.to_owned());
                self.context
                    .machine
                    .threads
                    .run_blocking(move || Self::open(&node.context, node.options(&name), &name))
                    .await??
            }
        };
        match Replica::start(self, shard.clone(), member, port).await {
            Ok(replica) => {
                replicas.running.insert(name.into(), replica);
                Ok(())
            }
            Err(error) => {
                // The first error is the one that matters.
                _ = shard::close(&self.context, &shard, pending()).await;
                Err(error)
            }
        }
    }

    async fn delete_replica(&self, name: &str, replicas: &mut Replicas) -> Result<()> {
        if replicas.erased.contains(name) {
            return Ok(());
        }
        if let Some(replica) = replicas.running.remove(name) {
            tracing::info!(shard = name, "this node's copy is no longer needed, and is deleted");
            // What is about to be deleted need not be flushed.
            _ = shard::close(&self.context, &replica.stop(self).await, pending()).await;
        }
        let (disk, options) = (self.context.machine.disk.clone(), self.options(name));
        self.context.machine.threads.run_blocking(move || ogive_store::erase(&*disk, &options)).await??;
        replicas.erased.insert(name.into());
        Ok(())
    }
}

impl Replicas {
    fn note_outcome(&mut self, shard: &str, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.failures.remove(shard);
            return;
        };
        let error = format!("{error:#}");
        if self.failures.insert(shard.into(), error.clone()).as_ref() != Some(&error) {
            tracing::error!(shard, error, "this node cannot make or delete its copy, and keeps trying");
        }
    }
}
