//! A log's leader brings about the replicas and the leader that the map wants.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{Presence, Raft};
use ogive_model::cluster::{CATALOG, ClusterMap};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Cluster;
use crate::Service;

const STEP_PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A node gets its leads back once it has been up for this long, so that one which keeps crashing gets none.
const STEADY_TIME: Duration = Duration::from_secs(3);

impl Cluster {
    /// `terms` changes each time that the replica takes the lead. It never returns.
    pub(super) async fn keep_steering(&self, service: &Service, mut terms: watch::Receiver<()>) {
        let Some(raft) = service.raft() else { unreachable!("the shards of a joined cluster elect their leaders") };
        let mut revisions = self.catalog().watch();
        let mut maps = self.mesh().watch_map();
        let mut reached: Option<Arc<ClusterMap>> = None;
        loop {
            revisions.mark_unchanged();
            let map = self.committed_map().filter(|map| reached.as_ref().is_none_or(|own| !Arc::ptr_eq(own, map)));
            if let Some(map) = map.filter(|_| service.leads()) {
                if self.steer(service, raft, &map).await {
                    reached = Some(map);
                }
                continue;
            }
            tokio::select! {
                _ = terms.changed() => reached = None,
                _ = revisions.changed(), if service.leads() => {}
                _ = maps.changed(), if service.leads() => {}
            }
        }
    }

    /// Takes one step, and returns whether none is left.
    async fn steer(&self, service: &Service, raft: &Raft, map: &ClusterMap) -> bool {
        // A node that is cut off from the catalog may not know what is wanted now.
        let is_current = self.local(CATALOG).is_some_and(|catalog| !catalog.lacks_leader());
        let pause = if is_current && raft.admits() {
            match raft.steer(map, self.is_leader_ready(service.shard_name(), map)).await {
                Ok(true) => return true,
                Ok(false) => STEP_PAUSE,
                Err(error) => {
                    tracing::info!(%error, "the replicas cannot be changed at the moment");
                    RETRY_PAUSE
                }
            }
        } else {
            STEP_PAUSE
        };
        sleep(pause).await;
        false
    }

    /// Whether the node that is to lead `shard` can be given the lead.
    fn is_leader_ready(&self, shard: &str, map: &ClusterMap) -> bool {
        let leader = map.placement(shard).and_then(|placement| map.nodes.get(placement.leader.as_ref()?));
        match leader.map(|leader| self.mesh().presence(leader.id)) {
            Some(Presence::Up { since, report }) => {
                since >= STEADY_TIME && !report.is_stopping && report.fault.is_none()
            }
            _ => false,
        }
    }
}
