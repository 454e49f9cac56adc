//! A node that starts without a vote: it founds the shard, or else finds out which leader it may follow.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::Term;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Raft;
use super::call::Call;
use super::founding::founders;
use super::restore_plan::RestorePlan;
use super::types::{LogEnd, Membership, NodeId};
use crate::identity::NamedNode;
use crate::mesh::ShardLink;
use crate::replication::{RETRY_PAUSE, warn_rarely};

const VIEW_TIMEOUT: Duration = Duration::from_secs(2);
/// A node founds no shard before it has run for this long. A leader calls each of its members more often, also one that
/// has started empty and does not list it.
const FOUNDING_DELAY: Duration = Duration::from_millis(500);
/// A node that does not vote says so once it has had no leader for this long.
const LEADERLESS_WARNING_DELAY: Duration = Duration::from_secs(3);

/// What one node knows of its shard's replicas.
#[derive(Serialize, Deserialize)]
pub(super) struct View {
    /// Zero until the node has a frame from a leader.
    log_id: u32,
    term: Term,
    has_lost_vote: bool,
    log_end: LogEnd,
    members: Membership,
}

/// Those of the nodes that have answered.
type Views = BTreeMap<NodeId, View>;
/// The nodes to ask.
type Addresses = BTreeMap<NodeId, String>;

impl Raft {
    /// Whether it started with an empty, restored or copied folder and does not vote yet. A shard can bear that of a
    /// minority of its replicas only.
    pub fn is_catching_up(&self) -> bool {
        self.log.hard_state().is_catching_up
    }

    pub(super) fn view(&self) -> io::Result<View> {
        let tip = self.store().tip();
        let hard_state = self.log.hard_state();
        Ok(View {
            log_id: tip.log_id,
            term: hard_state.term(),
            has_lost_vote: hard_state.has_lost_vote(),
            log_end: tip.into(),
            members: self.log.membership_after(tip.frames)?.membership().clone(),
        })
    }

    /// Returns once this node votes.
    pub(super) async fn join(&self, peers: &[NamedNode], plan: Option<RestorePlan>) -> io::Result<()> {
        if let Some(plan) = plan {
            self.restore(plan).await?;
        }

        let started_at = Instant::now();
        let mut addresses = Addresses::new();
        while self.is_catching_up() {
            let (mapped, may_found) = self.link.as_ref().map_or((None, true), ShardLink::peers);
            let peers = mapped.as_deref().unwrap_or(peers);
            addresses.extend(peers.iter().map(|peer| (peer.id(), peer.address.clone())));
            let may_found = may_found && started_at.elapsed() >= FOUNDING_DELAY;
            let has_log = self.store().tip().frames > 0;
            // It asks until a leader has called, since the node with the latest term may turn out to be of another
            // shard.
            let must_ask = self.log.hard_state().has_lost_vote() || (!has_log && !self.has_leader());
            let knows_term = if must_ask { self.ask_others(peers, &mut addresses, may_found).await? } else { true };
            let is_stuck = knows_term && has_log && !self.has_leader() && self.link.is_none();
            if is_stuck && started_at.elapsed() > LEADERLESS_WARNING_DELAY {
                warn_rarely!(
                    self.replicator,
                    "this node does not vote until it has caught up with a leader, and there is none. If most of the \
                     group's folders were restored, copied or emptied, stop all of its nodes and run `ogive restore \
                     --peers NODES` on each",
                );
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Founds the shard if all of `peers` are empty. Otherwise this may be a member that has lost its disk, and its
    /// vote with it. It could then give a deposed leader a majority again, so it follows nobody until it has the latest
    /// term from the others. Returns whether it has that.
    async fn ask_others(&self, peers: &[NamedNode], addresses: &mut Addresses, may_found: bool) -> io::Result<bool> {
        let views = self.collect_views(addresses).await;
        let with_log = views.values().filter(|view| view.log_id != 0);
        let Some(View { members, .. }) = with_log.max_by_key(|view| view.log_end) else {
            if may_found && self.are_all_new(peers, &views) {
                self.found(peers).await?;
            }
            return Ok(false);
        };

        if is_conclusive(&views, members, self.own_id()) {
            let latest = views.values().map(|view| view.term).fold(Term::ZERO, Term::max);
            let before = std::mem::replace(&mut *self.min_term.lock(), latest);
            if before == Term::MAX && self.link.is_none() {
                tracing::info!(
                    term = %latest,
                    "the group exists, so this node waits for its leader. A new node must be added"
                );
            }
            return Ok(true);
        }

        for (id, member) in members.nodes() {
            let was_asked = addresses.insert(*id, member.address.clone()).is_some();
            if was_asked && !views.contains_key(id) {
                warn_rarely!(
                    self.replicator,
                    "this node has no vote yet, and waits to hear from {node}",
                    node = self.name_of(member)
                );
            }
        }
        Ok(false)
    }

    async fn collect_views(&self, addresses: &Addresses) -> Views {
        let calls = addresses.iter().map(async |(id, address)| {
            // The founder of a cluster is in no map yet, and so has no address.
            if self.link.is_some() && *id == self.own_id() {
                return Some((*id, self.view().ok()?));
            }
            let view = self.network.client(*id, address).call(Call::View, VIEW_TIMEOUT).await.ok()?;
            Some((*id, view))
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// For when none of `views` has a log. If this node may not found the shard, the log says why.
    fn are_all_new(&self, peers: &[NamedNode], views: &Views) -> bool {
        if self.was_called_as_member.load(Ordering::Relaxed) {
            warn_rarely!(
                self.replicator,
                "this node founds no group, because a node of one that exists has called: dLegerPeers must list that \
                 group's nodes",
            );
            return false;
        }

        let absent = peers.iter().filter(|peer| !views.contains_key(&peer.id()));
        let absent: Vec<&str> = absent.map(|peer| peer.name.as_str()).collect();
        if !absent.is_empty() && self.link.is_none() {
            warn_rarely!(
                self.replicator,
                "a group is founded by all of its nodes, so this one waits to hear from {nodes}. If the group is new \
                 and must start without, stop its other nodes and run `ogive store found --peers NODES` on each",
                nodes = absent.join(", "),
            );
        }
        absent.is_empty()
    }

    async fn found(&self, peers: &[NamedNode]) -> io::Result<()> {
        tracing::info!(nodes = peers.len(), "all nodes are empty, so this one founds the group with them");
        *self.min_term.lock() = Term::ZERO;
        self.start_voting().await?;
        // It fails if another founder has been quicker, which is as good.
        _ = self.core.initialize(founders(peers)).await;
        Ok(())
    }

    pub(super) async fn start_voting(&self) -> io::Result<()> {
        self.log.update_hard_state(|state| state.is_catching_up = false).await?;
        self.allow_elections();
        Ok(())
    }

    /// Has this node stand for election, if it may.
    pub(super) fn allow_elections(&self) {
        let may_stand = !self.is_catching_up() && !self.is_restoring() && !self.is_stopping();
        self.core.runtime_config().elect(may_stand);
    }
}

/// Whether `own` may follow the latest leader that `views` know of. A voter waits for all: it may have voted for a
/// candidate that alone knows of that term, and must neither vote in it again nor confirm an earlier leader's writes.
/// Any other node needs only that no majority is unheard.
fn is_conclusive(views: &Views, members: &Membership, own: NodeId) -> bool {
    if members.voter_ids().all(|id| views.contains_key(&id)) {
        return true;
    }
    if members.voter_ids().any(|id| id == own) {
        return false;
    }
    let is_unheard = |id: &&NodeId| views.get(id).is_none_or(|view| view.has_lost_vote);
    let no_majority_is_unheard =
        |voters: &BTreeSet<NodeId>| voters.iter().filter(is_unheard).count() <= voters.len() / 2;
    members.get_joint_config().iter().all(no_majority_is_unheard)
}
