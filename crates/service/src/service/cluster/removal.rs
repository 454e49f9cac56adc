//! Taking a node out of the cluster. One that runs first sees its clients off, because their routes may still name it.

use std::time::Duration;

use ogive_cluster::Presence;
use ogive_model::cluster::ClusterMap;
use ogive_model::{Result, ensure};
use tokio::time::timeout;

use super::placing::no_such_node;
use super::{Cluster, NodeCall};

/// A node without clients is gone within this time. It is shorter than tools wait.
const LEAVING_WAIT: Duration = Duration::from_secs(2);
const ASK_TIMEOUT: Duration = Duration::from_millis(500);

impl Cluster {
    /// On the catalog's leader: removes a node that holds nothing that is needed. It fails as busy while that sees its
    /// clients off, after which it is removed without being asked for again.
    ///
    /// `SHARD/MEMBER` names a member of an adopted group that will never join, and `SHARD` one that a restore has left out
    /// for good.
    pub(crate) async fn remove(&self, name: String) -> Result<()> {
        if let Some((shard, member)) = name.rsplit_once('/') {
            return self.give_up_member(shard.into(), member.into()).await;
        }
        let map = self.catalog().map().ok_or_else(|| no_such_node(&name))?;
        let Some(node) = map.nodes.get(&name) else {
            return if map.shards.contains_key(&name) {
                self.catalog().give_up_shard(name).await
            } else {
                Err(no_such_node(&name))
            };
        };
        check_holds_nothing(&map, &name)?;
        if !matches!(self.mesh().presence(node.id), Presence::Up { .. }) {
            return self.strike_off(name).await;
        }
        let mut maps = self.mesh().watch_map();
        self.call_node::<()>(node.id, &NodeCall::Leave, ASK_TIMEOUT).await?;
        let is_gone = maps.wait_for(|map| map.as_ref().is_some_and(|map| !map.nodes.contains_key(&name)));
        let is_in_time = timeout(LEAVING_WAIT, is_gone).await.is_ok();
        ensure!(is_in_time, Busy, "{name} is seeing its clients off, and is removed once they have new routes");
        Ok(())
    }

    /// On the catalog's leader: takes a node out of the map at once.
    pub(super) async fn strike_off(&self, node: String) -> Result<()> {
        self.edit_map(move |map| {
            check_holds_nothing(map, &node)?;
            map.nodes.remove(&node);
            Ok(())
        })
        .await
    }

    async fn give_up_member(&self, shard: String, member: String) -> Result<()> {
        self.edit_map(move |map| {
            let adoption = map.shards.get_mut(&shard).and_then(|shard| shard.adoption.as_mut());
            ensure!(adoption.is_some_and(|own| own.awaited.remove(&member)), Invalid, "{shard} awaits no {member}");
            Ok(())
        })
        .await
    }

    /// Completes when this node is to see its clients off, and then to ask for [`NodeCall::StrikeOff`].
    pub async fn asked_to_leave(&self) {
        self.leaving.cancelled().await;
    }

    /// Completes when no client is connected to a shard's port.
    pub async fn without_passages(&self) {
        self.passages.close();
        self.passages.wait().await;
    }
}

fn check_holds_nothing(map: &ClusterMap, node: &str) -> Result<()> {
    let held = map.placements().filter(|(_, placement)| placement.is_held_by(node));
    let held = Vec::from_iter(held.map(|(shard, _)| shard)).join(", ");
    ensure!(
        held.is_empty(),
        TooLate,
        "{node} still holds a needed copy of {held}: `ogive cluster drain {node} --wait` moves them away"
    );
    Ok(())
}
