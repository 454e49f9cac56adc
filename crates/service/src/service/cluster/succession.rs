//! Handing a shard's members on to its next leader. They are not logged, so each replica keeps a copy of the leader's list.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::Leader;
use ogive_model::cluster::NodeId;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Cluster, Gateway, NodeCall};
use crate::Service;

/// A list is fetched no more often than this, and a long one less often still.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const BYTES_A_SECOND: u32 = 256 << 10;
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

/// A replica's copy of its leader's members.
#[derive(Default)]
pub(super) struct Standby {
    members: Option<String>,
    /// The leader and the version that it is of.
    of: Option<(NodeId, u64)>,
    next_fetch_at: Option<Instant>,
}

/// Changes each time that the replica has taken the lead, after it has taken over the members.
pub(super) fn watch_terms(service: &Arc<Service>, gateway: &Arc<Gateway>) -> watch::Receiver<()> {
    let (has_begun, terms) = watch::channel(());
    let weak_service = Arc::downgrade(service);
    let weak_gateway = Arc::downgrade(gateway);
    service.shard().observe_leadership(move || {
        if let (Some(service), Some(gateway)) = (weak_service.upgrade(), weak_gateway.upgrade())
            && let Some(members) = std::mem::take(&mut *gateway.standby.lock()).members
            && let Err(error) = service.members().inherit(&members)
        {
            tracing::warn!(%error, "the last leader's members are unknown until their next heartbeats");
        }
        has_begun.send_replace(());
    });
    terms
}

impl Cluster {
    /// Begins to fetch the members from `leader`, if this node could succeed it and has an older list.
    pub(super) fn refresh_standby(self: &Arc<Self>, gateway: &Arc<Gateway>, leader: &Leader) {
        let version = (leader.node, leader.replica.members_version);
        let mut standby = gateway.standby.lock();
        let is_due = standby.of != Some(version) && standby.next_fetch_at.is_none_or(|at| at <= Instant::now());
        if !is_due || leader.node == self.mesh().id() || gateway.local().is_none() {
            return;
        }
        standby.next_fetch_at = Some(Instant::now() + FETCH_TIMEOUT);
        let cluster = self.clone();
        let gateway = gateway.clone();
        tokio::spawn(async move {
            let call = NodeCall::Members { shard: gateway.shard().into() };
            // After a failure the old list stays, and is the best that there is.
            let Ok(members) = cluster.call_node::<String>(version.0, &call, FETCH_TIMEOUT).await else { return };
            let pause = MIN_PAUSE.max(Duration::from_secs(members.len() as u64) / BYTES_A_SECOND);
            *gateway.standby.lock() =
                Standby { members: Some(members), of: Some(version), next_fetch_at: Some(Instant::now() + pause) };
        });
    }
}
