//! How the cluster is, as this node sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_cluster::Presence;
use ogive_model::cluster::{ClusterStatus, NodeStatus, ShardStatus};
use ogive_model::{ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::Cluster;

/// How long a status waits for a change of leader to end, and how often it looks.
const ELECTION_WAIT: Duration = Duration::from_millis(1500);
const ELECTION_POLL: Duration = Duration::from_millis(20);

impl Cluster {
    /// [`Cluster::status`], after a moment's wait for any shard that has only just lost its leader. Leads are handed over
    /// all the time, and that is no fault to report.
    pub async fn steady_status(&self) -> Result<ClusterStatus> {
        let give_up_at = Instant::now() + ELECTION_WAIT;
        loop {
            let status = self.status()?;
            let mut leaderless = status.shards.keys().filter(|shard| status.lacks_leader(shard));
            if Instant::now() >= give_up_at || leaderless.all(|shard| self.gateway(shard).is_down()) {
                return Ok(status);
            }
            sleep(ELECTION_POLL).await;
        }
    }

    /// It needs no leader, of the catalog or of any shard.
    pub fn status(&self) -> Result<ClusterStatus> {
        let (Some(map), Some(seen_by)) = (self.mesh().map(), self.mesh().name()) else {
            return Err(
                ErrorKind::Unavailable.because("this node has yet to join its cluster: its log says what it waits for")
            );
        };
        let leaders = self.mesh().leaders();
        let topics = self.catalog().shared_topics();
        let mut shards = BTreeMap::new();
        for (shard, placement) in map.placements() {
            let leader = leaders.get(shard);
            let status = ShardStatus {
                leader: leader.and_then(|leader| map.node_with(leader.node)).map(|(name, _)| name.clone()),
                is_led_by_outsider: false,
                is_settled: leader.is_some_and(|leader| leader.replica.settled == Some(placement.epoch)),
                bytes: BTreeMap::new(),
                topics: topics.get(&(shard.into(), shard.into())).copied().unwrap_or(0),
            };
            shards.insert(shard.to_owned(), status);
        }
        let mut nodes = BTreeMap::new();
        for (name, node) in &map.nodes {
            let status = match self.mesh().presence(node.id) {
                Presence::Down { since, error } => {
                    NodeStatus { down_for_ms: Some(since.as_millis() as u64), error, ..NodeStatus::default() }
                }
                Presence::Up { report, .. } => {
                    for (shard, replica) in &report.replicas {
                        if let Some(status) = shards.get_mut(shard) {
                            status.is_led_by_outsider |= replica.follows_outsider;
                            status.bytes.insert(name.clone(), replica.bytes);
                        }
                    }
                    NodeStatus {
                        is_stopping: report.is_stopping,
                        version: Some(report.release.clone()),
                        disk_used: Some(f64::from(report.disk_percent) / 100.0),
                        fault: report.fault.clone(),
                        authenticates: report.authenticates,
                        ..NodeStatus::default()
                    }
                }
            };
            nodes.insert(name.clone(), status);
        }
        let rebuild_after_ms = self.parts.rebuild_after.as_millis() as u64;
        Ok(ClusterStatus {
            seen_by,
            map: Clone::clone(&map),
            nodes,
            shards,
            rebuild_after_ms,
            stranger: self.mesh().stranger(),
        })
    }

    /// Whether this node can serve any shard: it has the routes, and knows of some leader. Before it has joined, the
    /// broker group that it brings counts, so that a rolling restart goes on to the nodes that the cluster waits for.
    pub(crate) fn can_serve(&self) -> bool {
        if !self.is_member() {
            return self.local_shards().iter().any(|service| !service.lacks_leader());
        }
        let is_led = |shard: &String| self.mesh().leader_of(shard).is_some();
        self.routed.borrow().is_some()
            && self.mesh().map().is_some_and(|map| map.default_width().is_ok() && map.shards.keys().any(is_led))
    }
}
