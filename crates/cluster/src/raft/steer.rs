//! How the leader of a joined cluster's shard brings about the members and the leader that the map wants.
//!
//! Copies are added before any is taken away. So a leader whose map is out of date can only leave too many.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_model::cluster::{CATALOG, ClusterMap};
use openraft::ChangeMembers;

use super::Raft;
use super::membership::MembershipError;
use super::types::{Metrics, NodeId, entries_held, node_id};
use crate::identity::NamedNode;
use crate::mesh::ShardLink;

/// A replica that comes this close to the log's end in this time is near enough to vote or to lead.
const CATCH_UP_TIME: Duration = Duration::from_millis(500);

/// What the map wants of one log.
struct Wanted {
    voters: BTreeSet<NodeId>,
    /// The voters too.
    members: BTreeMap<NodeId, NamedNode>,
    /// The voters whose nodes serve the shard's port. A node that has brought another shard may not do so yet.
    reachable: BTreeSet<NodeId>,
    leader: Option<NodeId>,
    epoch: u64,
}

impl Wanted {
    /// There is nothing to want of a shard that some node has yet to bring.
    fn of(link: &ShardLink, map: &ClusterMap) -> Option<Self> {
        let placement = map.placement(link.shard()).filter(|placement| !placement.replicas.is_empty())?;
        if map.shards.get(link.shard()).is_some_and(|shard| shard.awaits_members()) {
            return None;
        }
        let member = |node: &String| link.member(map, node).map(|member| (node_id(&member.name), member));
        let mut members: BTreeMap<_, _> = placement.replicas.iter().map(member).collect::<Option<_>>()?;
        let voters = members.keys().copied().collect();
        if link.shard() == CATALOG {
            members.extend(map.nodes.keys().filter_map(member));
        }
        let leader = placement.leader.as_ref().and_then(member).map(|(id, _)| id);
        let reachable = placement.replicas.iter().filter(|node| map.answers_for(node, link.shard()));
        let reachable = reachable.filter_map(member).map(|(id, _)| id).collect();
        Some(Self { voters, members, reachable, leader, epoch: placement.epoch })
    }
}

impl Raft {
    /// On the leader: takes the next step towards what the committed `map` wants. Returns whether none is left.
    ///
    /// The lead goes to the node that is wanted only if `may_hand_over`.
    pub async fn steer(&self, map: &ClusterMap, may_hand_over: bool) -> Result<bool, MembershipError> {
        let Some(link) = &self.link else { return Ok(true) };
        let Some(wanted) = Wanted::of(link, map) else { return Ok(true) };
        if !self.steer_members(&wanted).await? {
            return Ok(false);
        }
        link.report(|report| report.settled = Some(wanted.epoch));
        if !wanted.reachable.is_empty() && !wanted.reachable.contains(&self.own_id()) {
            // It does not wait for the wanted leader, since further name servers have no master meanwhile.
            self.hand_over_to_one_of(&wanted.reachable).await;
            return Ok(false);
        }
        let Some(leader) = wanted.leader.filter(|leader| *leader != self.own_id()) else { return Ok(true) };
        if may_hand_over && self.catches_up(leader).await {
            self.hand_over_to_one_of(&[leader].into()).await;
        }
        Ok(false)
    }

    /// Returns whether the committed members are those that are wanted.
    async fn steer_members(&self, wanted: &Wanted) -> Result<bool, MembershipError> {
        let metrics = self.metrics();
        let membership = metrics.membership_config.clone();
        if *membership.log_id() > metrics.last_applied {
            return Ok(false);
        }
        let voters: BTreeSet<NodeId> = membership.voter_ids().collect();

        let new = wanted.members.iter().filter(|(id, _)| membership.get_node(id).is_none());
        let new: Vec<NamedNode> = new.map(|(_, member)| member.clone()).collect();
        let extra = membership.nodes().map(|(id, _)| *id);
        let extra: BTreeSet<NodeId> =
            extra.filter(|id| !wanted.members.contains_key(id) && !voters.contains(id)).collect();
        if membership.membership().get_joint_config().len() > 1 {
            // The last leader has ended in the middle of a change.
            self.change_voters(|_| true, true).await?;
        } else if !extra.is_empty() {
            self.change_members(ChangeMembers::RemoveNodes(extra), true).await?;
        } else if !new.is_empty() {
            self.add_learners(&new).await?;
        } else if !wanted.voters.is_subset(&voters) {
            for &id in wanted.voters.difference(&voters) {
                if self.catches_up(id).await {
                    self.change_voters(|voters| voters.insert(id), true).await?;
                    break;
                }
            }
        } else if !wanted.voters.contains(&self.own_id()) {
            let is_taken_over = match wanted.leader {
                Some(leader) => self.hand_over_to_one_of(&[leader].into()).await,
                None => false,
            };
            if !is_taken_over {
                self.hand_over_to_one_of(&wanted.voters).await;
            }
        } else if let Some(id) = voters.difference(&wanted.voters).next() {
            self.change_voters(|voters| voters.remove(id), wanted.members.contains_key(id)).await?;
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    /// Whether a member soon has all that the log has now.
    async fn catches_up(&self, id: NodeId) -> bool {
        let entries = self.log.entry_count();
        let has_all = |metrics: &Metrics| entries_held(metrics, id) >= entries;
        self.core.wait(Some(CATCH_UP_TIME)).metrics(has_all, "a member catches up").await.is_ok()
    }
}
