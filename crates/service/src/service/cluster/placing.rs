//! The catalog's leader decides where the shards are to be.

use std::time::Duration;

use ogive_cluster::placement::{self, Facts, NodeFacts, ShardFacts};
use ogive_cluster::{Leader, Presence};
use ogive_model::cluster::ClusterMap;
use ogive_model::{ErrorKind, Result, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;

/// How soon news is acted on, and how soon what only time changes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A node that falls behind by more than this many deletions' age must list all its routes anew.
const FORGET_PERIOD: Duration = Duration::from_secs(60);

impl Cluster {
    /// It never returns.
    pub(super) async fn keep_placing(&self) {
        let mut news = self.mesh().watch_news();
        let mut forgot_at = Instant::now();
        loop {
            if self.parts.catalog.leads()
                && let Some(map) = self.committed_map()
            {
                if let Err(error) = self.place(&map).await {
                    tracing::debug!(%error, "the map cannot be changed at the moment");
                }
                if forgot_at.elapsed() >= FORGET_PERIOD {
                    forgot_at = Instant::now();
                    self.forget_deletions(&map);
                }
            }
            sleep(SHORTEST_PAUSE).await;
            _ = timeout(LONGEST_PAUSE, news.changed()).await;
        }
    }

    async fn place(&self, map: &ClusterMap) -> Result<()> {
        let mut next = map.clone();
        let decisions = placement::plan(&mut next, &self.facts(map));
        if next == *map {
            return Ok(());
        }
        let write = self.catalog().edit_map(move |newest, _| {
            ensure!(newest.is_some_and(|newest| newest.version == next.version), Busy, "the map has changed meanwhile");
            Ok((next, ()))
        });
        write.await?;
        for decision in decisions {
            tracing::info!("{decision}");
        }
        Ok(())
    }

    fn facts(&self, map: &ClusterMap) -> Facts {
        let node_facts = |presence| match presence {
            Presence::Up { report, .. } if report.is_stopping => NodeFacts::Down(Duration::ZERO),
            Presence::Up { report, .. } => {
                NodeFacts::Up { room_bytes: if report.fault.is_some() { 0 } else { report.room_bytes } }
            }
            Presence::Down { since, .. } => NodeFacts::Down(since),
        };
        let shard_facts = |Leader { replica, .. }| ShardFacts {
            settled: replica.settled,
            follows_catalog: replica.followed.is_some(),
            bytes: replica.bytes,
        };
        Facts {
            now_ms: self.parts.node.clock().wall_ms(),
            revision: self.catalog().revision(),
            rebuild_after: self.parts.rebuild_after,
            nodes: map
                .nodes
                .iter()
                .map(|(name, node)| (name.clone(), node_facts(self.mesh().presence(node.id))))
                .collect(),
            shards: self.mesh().leaders().into_iter().map(|(shard, leader)| (shard, shard_facts(leader))).collect(),
            shared_topics: self.catalog().shared_topics(),
        }
    }

    /// Drops the deletions that every shard has carried out.
    fn forget_deletions(&self, map: &ClusterMap) {
        let leaders = self.mesh().leaders();
        let followed = map.shards.keys().map(|shard| leaders.get(shard).and_then(|leader| leader.replica.followed));
        if let Some(by_all) = followed.min().flatten().map(|own| own.min(self.catalog().revision()))
            && self.catalog().has_deletions_through(by_all)
        {
            // If it fails, the next round does it.
            drop(self.catalog().forget_deletions(by_all));
        }
    }

    /// On the catalog's leader: has a node give up all that it holds, or ends that.
    pub(crate) async fn drain(&self, node: String, is_draining: bool) -> Result<()> {
        self.edit_map(move |map| {
            let has_other = map.nodes.iter().any(|(name, other)| *name != node && !other.is_draining);
            let entry = map.nodes.get_mut(&node).ok_or_else(|| no_such_node(&node))?;
            ensure!(has_other || !is_draining, Invalid, "{node} is the last node that is not being drained");
            entry.is_draining = is_draining;
            Ok(())
        })
        .await
    }

    pub(super) async fn edit_map(
        &self,
        edit: impl FnOnce(&mut ClusterMap) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let write = self.catalog().edit_map(|map, _| {
            let mut map = map.ok_or_else(|| ErrorKind::Unavailable.because("the cluster is still forming"))?;
            edit(&mut map)?;
            Ok((map, ()))
        });
        write.await
    }
}

pub(super) fn no_such_node(node: &str) -> ogive_model::Error {
    ErrorKind::Invalid.because(format!("the cluster has no node {node:.200}"))
}
