//! What a name server does on a node of a joined cluster, whose routes come from the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ogive_model::cluster::ClusterMap;
use tokio::sync::watch;

use super::NameServer;

impl NameServer {
    /// Has it go by the cluster's map from now on.
    pub fn join(&self, map: watch::Receiver<Option<Arc<ClusterMap>>>) {
        assert!(self.map.set(map).is_ok(), "a name server joins one cluster");
    }

    pub(super) fn is_joined(&self) -> bool {
        self.map.get().is_some()
    }

    pub(super) fn map(&self) -> Option<Arc<ClusterMap>> {
        self.map.get()?.borrow().clone()
    }

    /// The shards on which a topic will lie if its first use creates it. A producer is told of no others, so the queues
    /// that it picks are the same before and after.
    pub fn shards_for_new_topic(&self, topic: &str) -> Option<BTreeSet<String>> {
        let map = self.map()?;
        let mut shards = BTreeSet::new();
        map.spread(topic, map.default_width().ok()?, &mut shards).ok()?;
        Some(shards)
    }

    /// Hides or shows a shard's write permission.
    pub fn set_takes_sends(&self, shard: &str, takes_sends: bool) {
        self.routes.write().set_drained(shard, !takes_sends);
    }

    /// Drops a shard of this process, with its topics.
    pub fn remove_local_shard(&self, name: &str) {
        self.routes.write().remove_nodes("it is gone", |shard, node| shard == name && node.is_local());
    }

    /// Whether a tool has deleted a route since the last call. If its topic still exists, it must be listed again, as a
    /// broker's next registration would do.
    pub fn take_has_deleted_route(&self) -> bool {
        self.has_deleted_route.swap(false, Ordering::Relaxed)
    }

    /// Begins to list anew all topics of a shard that has been [put](NameServer::put_local).
    pub fn begin_local_table(&self, shard: &str) {
        let mut routes = self.routes.write();
        if routes.master(shard).is_some() {
            routes.begin_table(shard);
        }
    }

    /// Drops those that have not been put since.
    pub fn end_local_table(&self, shard: &str) {
        let mut routes = self.routes.write();
        if routes.master(shard).is_some() {
            routes.end_table(shard);
        }
    }
}
