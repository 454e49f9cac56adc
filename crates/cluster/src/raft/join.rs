//! A node that starts with an empty folder: it founds a group, or else finds out which leader it may follow.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::network::{Call, Network};
use super::types::{Membership, node_id};
use super::{Peer, Raft};
use crate::node::RETRY;

const VIEW_PATIENCE: Duration = Duration::from_secs(2);

/// What one node knows of its group.
#[derive(Serialize, Deserialize)]
pub(super) struct View {
    /// Zero until the node has a frame from a leader.
    log_id: u32,
    term: u64,
    has_forgotten: bool,
    /// The term of its last frame, and how many it has.
    reach: (u64, u64),
    members: Membership,
}

/// Whether `own` may follow the latest leader that `views` know of. A voter waits for all: it may have voted for a
/// candidate that alone knows of that term, and must neither vote in it again nor confirm an earlier leader's writes.
/// Any other node needs only that no majority is unheard.
fn is_conclusive(views: &BTreeMap<u64, View>, members: &Membership, own: u64) -> bool {
    let is_unknown = |id: &&u64| views.get(id).is_none_or(|view| view.has_forgotten);
    let most_know = |voters: &BTreeSet<u64>| voters.iter().filter(is_unknown).count() <= voters.len() / 2;
    members.voter_ids().all(|id| views.contains_key(&id))
        || members.voter_ids().all(|id| id != own) && members.get_joint_config().iter().all(most_know)
}

impl Raft {
    pub(super) fn view(&self) -> io::Result<View> {
        let (tip, ballot) = (self.log.store().tip(), self.log.ballot());
        Ok(View {
            log_id: tip.log_id,
            term: ballot.term(),
            has_forgotten: ballot.has_forgotten(),
            reach: (tip.term, tip.frames),
            members: self.log.membership_after(tip.frames)?.membership().clone(),
        })
    }

    /// Founds the group if most of `peers` are empty and none is known not to be. Otherwise this may be a member that
    /// has lost its disk, and its vote with it. It could then give a deposed leader a majority again, so it follows
    /// nobody until it has the latest term from the others.
    pub(super) async fn join(&self, network: &Arc<Network>, peers: &[Peer]) -> io::Result<()> {
        let mut addresses: BTreeMap<_, _> =
            peers.iter().map(|peer| (node_id(&peer.name), peer.address.clone())).collect();
        while self.log.store().tip().frames == 0 || self.log.ballot().has_forgotten() {
            let views = join_all(addresses.iter().map(async |(id, address)| {
                Some((*id, network.to(*id, address).call::<View>(Call::View, VIEW_PATIENCE).await.ok()?))
            }));
            let views: BTreeMap<u64, View> = views.await.into_iter().flatten().collect();
            match views.values().filter(|view| view.log_id != 0).max_by_key(|view| view.reach) {
                None if views.len() > peers.len() / 2 => return self.found(peers).await,
                None => {}
                Some(View { members, .. }) => {
                    if is_conclusive(&views, members, *self.core.node_id()) {
                        let latest = views.values().map(|view| view.term).max().unwrap_or_default();
                        self.least_term.store(latest, Ordering::Release);
                        tracing::info!("the group exists, so this node waits for its leader. A new node must be added");
                        break;
                    }
                    for (_, seat) in
                        members.nodes().filter(|(id, _)| addresses.contains_key(id) && !views.contains_key(id))
                    {
                        self.log
                            .node
                            .complain(format!("this node has no vote yet, and waits to hear from {}", seat.name));
                    }
                    addresses.extend(members.nodes().map(|(id, seat)| (*id, seat.address.clone())));
                }
            }
            sleep(RETRY).await;
        }
        Ok(())
    }

    async fn found(&self, peers: &[Peer]) -> io::Result<()> {
        self.least_term.store(0, Ordering::Release);
        self.start_voting().await?;
        // It fails if another founder has been quicker, which is as good.
        _ = self.core.initialize(super::founding::seats(peers)).await;
        Ok(())
    }

    pub(super) async fn start_voting(&self) -> io::Result<()> {
        self.log.change_ballot(|ballot| ballot.catching_up = false).await?;
        self.core.runtime_config().elect(true);
        Ok(())
    }

    /// Whether it started with an empty folder and does not vote yet. A group can bear that of a minority only.
    pub fn is_catching_up(&self) -> bool {
        self.log.ballot().catching_up
    }
}
