//! Waiting until a change to the catalog has reached those that act on it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::cluster::NodeId;
use ogive_model::{Position, Result, TopicSettings, ensure};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Cluster, NodeCall};

/// Long enough for an election, and shorter than the 3 s for which tools wait.
const CONFIRM_TIME: Duration = Duration::from_millis(2500);
/// How long one node is waited for at a time.
const AWAIT_TIME: Duration = Duration::from_millis(700);
const CALL_MARGIN: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Cluster {
    /// Waits until the catalog as it is now has reached each live node, and these shards or else all. A shard that is down
    /// acts on nothing, and is not waited for.
    pub(crate) async fn confirm(&self, shards: Option<&[String]>) -> Result<()> {
        let revision = self.catalog().revision();
        let Some(map) = self.catalog().map() else { return Ok(()) };
        let founded = map.shards.iter().filter(|(_, shard)| shard.is_founded).map(|(name, _)| name);
        let mut missing: BTreeSet<String> =
            founded.filter(|name| shards.is_none_or(|own| own.contains(name))).cloned().collect();
        let deadline = Instant::now() + CONFIRM_TIME;
        let mut nodes = self.live_nodes();
        loop {
            let answers = join_all(nodes.iter().map(|node| self.ask_to_await(*node, revision, &missing))).await;
            let confirmed: BTreeSet<String> = answers.into_iter().flatten().collect();
            missing.retain(|shard| !confirmed.contains(shard) && !self.gateway(shard).is_down());
            if missing.is_empty() {
                return Ok(());
            }
            ensure!(
                Instant::now() + AWAIT_TIME < deadline,
                Failed,
                "the change is saved, but has not reached {} yet. It will by itself",
                Vec::from_iter(missing).join(", ")
            );
            sleep(RETRY_PAUSE).await;
            let leaders = missing.iter().filter_map(|shard| self.mesh().leader_of(shard));
            nodes = Vec::from_iter(leaders.map(|leader| leader.node).collect::<BTreeSet<_>>());
        }
    }

    async fn ask_to_await(&self, node: NodeId, revision: Position, shards: &BTreeSet<String>) -> Vec<String> {
        if node == self.mesh().id() {
            return self.await_revision(revision, shards).await;
        }
        let call = NodeCall::Await { revision, shards: shards.clone() };
        // A node that does not answer confirms nothing, and gets the change when it is back.
        self.call_node(node, &call, AWAIT_TIME + CALL_MARGIN).await.unwrap_or_default()
    }

    /// See [`NodeCall::Await`].
    pub(super) async fn await_revision(&self, revision: Position, shards: &BTreeSet<String>) -> Vec<String> {
        let deadline = Instant::now() + AWAIT_TIME;
        let has_it = |reached: &Option<Position>| *reached >= Some(revision);
        _ = timeout_at(deadline, self.routed.subscribe().wait_for(has_it)).await;
        let mut confirmed = Vec::new();
        for shard in shards.iter().filter(|shard| self.local(shard).is_some_and(|service| service.leads())) {
            let mut followed = self.gateway(shard).followed.subscribe();
            if matches!(timeout_at(deadline, followed.wait_for(has_it)).await, Ok(Ok(_))) {
                confirmed.push(shard.clone());
            }
        }
        confirmed
    }

    /// Waits until the routes have the part of a static topic that `shard` has just logged.
    pub(crate) async fn confirm_static_part(&self, shard: &str, part: &TopicSettings) -> Result<()> {
        let mut changes = self.catalog().watch();
        let is_listed =
            || self.catalog().topic(&part.name).is_some_and(|(_, place)| place.static_parts.get(shard) == Some(part));
        let listed = async { while !is_listed() && changes.changed().await.is_ok() {} };
        let is_in_time = timeout(CONFIRM_TIME, listed).await.is_ok();
        ensure!(is_in_time, Failed, "the change is saved, but has not reached the catalog yet. It will by itself");
        self.confirm(Some(&[])).await
    }
}
