//! A shard's leader follows the catalog, and reports to it what first use has made.

use std::convert::Infallible;
use std::time::Duration;

use ogive_model::{Position, Result, ensure};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Cluster, Gateway, NodeCall};
use crate::Service;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    /// `terms` changes each time that the replica takes the lead. It never returns.
    pub(super) async fn keep_following(&self, service: &Service, gateway: &Gateway, mut terms: watch::Receiver<()>) {
        loop {
            terms.mark_unchanged();
            if !service.leads() {
                self.publish_followed(gateway, None);
                // The shard holds the sender, and outlives this.
                _ = terms.changed().await;
                continue;
            }
            tokio::select! {
                Err(error) = self.follow(service, gateway) => {
                    tracing::debug!(%error, "the shard cannot follow the catalog at the moment");
                    sleep(RETRY_PAUSE).await;
                }
                _ = terms.changed() => {}
            }
        }
    }

    fn publish_followed(&self, gateway: &Gateway, followed: Option<Position>) {
        gateway.followed.send_replace(followed);
        self.mesh().report_replica(gateway.shard(), |report| report.followed = followed);
    }

    /// It ends with the first failure, which may be that the lead is lost.
    async fn follow(&self, service: &Service, gateway: &Gateway) -> Result<Infallible> {
        let follower = service.shard().follower();
        let mut revisions = self.catalog().watch();
        let mut first_uses = follower.watch_first_uses();
        let mut maps = self.mesh().watch_map();
        let mut followed = None;
        loop {
            revisions.mark_unchanged();
            first_uses.mark_unchanged();
            ensure!(service.leads(), NotLeader, "another node leads");
            ensure!(self.is_member(), Unavailable, "this node has yet to join");
            if let Some(through) = self.catch_up(service, followed).await? {
                if followed.replace(through).is_none() {
                    follower.doubt_all();
                }
                self.publish_followed(gateway, followed);
                let report = follower.next_report(self.catalog(), through);
                if !report.is_empty() {
                    self.call_catalog::<()>(&NodeCall::Report(report)).await?;
                    continue;
                }
            }
            tokio::select! {
                _ = revisions.changed() => {}
                _ = first_uses.changed() => {}
                _ = maps.changed() => {}
            }
        }
    }

    /// Has the shard take in the catalog's changes after `followed`, or else after what its log says, and gives how far it
    /// has come. It gives nothing while this node's replica of the catalog does not know that the shard is the cluster's.
    async fn catch_up(&self, service: &Service, mut followed: Option<Position>) -> Result<Option<Position>> {
        let follower = service.shard().follower();
        let Some(map) = self.committed_map() else { return Ok(None) };
        let Some(entry) = map.shards.get(service.shard_name()) else { return Ok(None) };
        followed = followed.max(follower.followed(map.id));
        loop {
            let read = self.catalog().revisions_after(followed.unwrap_or(Position::ZERO));
            if Some(read.through) <= followed {
                return Ok(followed);
            }
            if !self.catalog().await_commit(&read).await {
                continue;
            }
            let (through, latest) = (read.through, read.latest);
            if let Some(write) = follower.follow(map.id, entry, read) {
                write.await?;
            }
            followed = Some(through);
            // What has come meanwhile is for the next call, so that a stream of changes does not hold up the answers.
            if through == latest {
                return Ok(followed);
            }
        }
    }
}
