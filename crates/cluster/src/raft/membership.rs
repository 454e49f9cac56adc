//! Which nodes have a replica of the shard: adding and removing them while it serves.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use ogive_model::{Error, ErrorKind};
use openraft::{ChangeMembers, Instant as _};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Raft;
use super::types::{Instant, MemberInfo, Metrics, NodeId, StoredMembership, entries_held, last_heard, node_id};
use crate::identity::MASTER_ID;
use crate::identity::NamedNode;

const MAX_MEMBERS: usize = 9;
/// Writes wait while the members change, for this long at most. The new voters have as long to answer before that.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one request to add a node waits for it to catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// One of a shard's nodes, as operators see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its name, such as `n0`.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: String,
    /// It counts towards a majority. A new node does so once it has caught up.
    pub voter: bool,
}

/// A shard's nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// The leader's name, if there is one.
    pub leader: Option<String>,
    /// By name.
    pub members: Vec<Member>,
}

/// How far a replica has come, as the leader sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplicaProgress {
    /// How many frames it has.
    pub held: u64,
    /// How many the leader has.
    pub end: u64,
    /// How long it has been silent, if it ever spoke.
    pub silence: Option<Duration>,
}

/// Why a node was not added or removed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MembershipError {
    /// This member has the new node's name or its address, but not both.
    #[error("the group has {} at {}: remove that node first", .0.name, .0.address)]
    Taken(NamedNode),
    /// The shard has as many members as it may.
    #[error("a group has at most {MAX_MEMBERS} nodes")]
    TooMany,
    /// The node of this name is a member, but does not vote yet.
    #[error(
        "{0} has joined, but is not running or still copying: add it again to let it vote. If it has stopped, its log \
         says why"
    )]
    NotCaughtUp(String),
    /// No member has this name.
    #[error("the group has no node {0}")]
    NoSuchNode(String),
    /// The voters change one request at a time.
    #[error("another change of nodes is under way")]
    Busy,
    /// Too few of the new voters answer and hold the log.
    #[error(
        "that would leave the group with no majority of its {voters} voters: start or remove {} first, which is not \
         running or not up to date",
        absent.join(", ")
    )]
    NoMajority {
        /// How many voters there would be.
        voters: usize,
        /// The names of those that do not count.
        absent: Vec<String>,
    },
    /// The node that was asked is no member itself.
    #[error("this node has been removed from the group: ask its leader")]
    Removed,
    /// The change may still come about.
    #[error("a majority did not confirm the change in time")]
    Unconfirmed,
    /// Consensus has refused the change, or has failed.
    #[error("{0}")]
    Consensus(String),
}

impl MembershipError {
    fn of_consensus(error: impl Display) -> Self {
        Self::Consensus(error.to_string())
    }
}

/// Each becomes [`ErrorKind::Failed`], since a change has several steps and some of them may have been taken.
impl From<MembershipError> for Error {
    fn from(error: MembershipError) -> Self {
        ErrorKind::Failed.because(error)
    }
}

impl Raft {
    /// The shard's nodes, as this one knows them.
    pub fn members(&self) -> Members {
        let metrics = self.metrics();
        let voters: BTreeSet<NodeId> = metrics.membership_config.voter_ids().collect();
        let mut members = Vec::new();
        for (id, MemberInfo { name, address, .. }) in metrics.membership_config.nodes() {
            members.push(Member { name: name.clone(), address: address.clone(), voter: voters.contains(id) });
        }
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Members { leader: self.leader(&metrics).map(|leader| leader.name.clone()), members }
    }

    /// How far the node of this name has come. Only the leader knows.
    pub fn progress(&self, name: &str) -> Option<ReplicaProgress> {
        let metrics = self.metrics();
        if metrics.replication.is_none() || self.network.is_silent() {
            return None;
        }
        let id = node_id(name);
        let member = metrics.membership_config.get_node(&id)?;
        let is_down = self.link.as_ref().is_some_and(|link| link.report_of(&member.address).is_none());
        let silence = match last_heard(&metrics, id).map(|at| at.elapsed()) {
            _ if id == metrics.id => Some(Duration::ZERO),
            unheard if is_down => unheard,
            unheard => unheard.map(|unheard| self.rest.silence(unheard)),
        };
        let end = metrics.last_log_index.map_or(0, |last| last + 1);
        Some(ReplicaProgress { held: entries_held(&metrics, id), end, silence })
    }

    /// On the leader: has a running node copy the log, and then vote. If it takes too long, ask again.
    pub async fn add(&self, node: NamedNode) -> Result<(), MembershipError> {
        let id = node.id();
        self.add_learner(&node).await?;

        let entries = self.log.entry_count();
        let wait = self.core.wait(Some(CATCH_UP_TIMEOUT));
        if wait.metrics(|metrics| entries_held(metrics, id) >= entries, "a new node catches up").await.is_err() {
            return Err(MembershipError::NotCaughtUp(node.name));
        }

        self.change_voters(|voters| voters.insert(id), false).await?;
        tracing::info!(node = node.name, address = node.address, "a node has been added to the group");
        Ok(())
    }

    /// On the leader: takes a node out, running or not, if most of those that stay are running.
    pub async fn remove(&self, name: &str) -> Result<(), MembershipError> {
        let id = node_id(name);
        let Some(member) = self.members().members.into_iter().find(|member| member.name == name) else {
            return Err(MembershipError::NoSuchNode(name.into()));
        };
        if member.voter {
            self.change_voters(|voters| voters.remove(&id), false).await?;
        } else {
            self.change_members(ChangeMembers::RemoveNodes([id].into()), false).await?;
        }
        tracing::info!(node = name, "a node has been removed from the group");
        Ok(())
    }

    /// Makes a node a member that does not vote, unless it is a member already.
    async fn add_learner(&self, node: &NamedNode) -> Result<(), MembershipError> {
        let membership = self.membership();
        for (_, MemberInfo { name, address, .. }) in membership.nodes() {
            if (*name == node.name) != (*address == node.address) {
                return Err(MembershipError::Taken(NamedNode { name: name.clone(), address: address.clone() }));
            }
        }
        if membership.get_node(&node.id()).is_some() {
            return Ok(());
        }
        if membership.nodes().count() >= MAX_MEMBERS {
            return Err(MembershipError::TooMany);
        }

        self.add_learners(std::slice::from_ref(node)).await
    }

    pub(super) async fn add_learners(&self, nodes: &[NamedNode]) -> Result<(), MembershipError> {
        let last_id = self.membership().nodes().map(|(_, member)| member.broker_id).fold(MASTER_ID, i64::max);
        let members = (last_id + 1..).zip(nodes).map(|(broker_id, node)| {
            (node.id(), MemberInfo { name: node.name.clone(), address: node.address.clone(), broker_id })
        });
        self.change_members(ChangeMembers::AddNodes(members.collect()), false).await
    }

    /// A voter that `edit` takes out stays as a learner if it `keeps_copy`.
    pub(super) async fn change_voters(
        &self,
        edit: impl FnOnce(&mut BTreeSet<NodeId>) -> bool,
        keeps_copy: bool,
    ) -> Result<(), MembershipError> {
        self.wake().await;
        let Ok(_alone) = self.changing_voters.try_lock() else { return Err(MembershipError::Busy) };
        let entries = self.log.entry_count();
        let membership = self.log.membership_after(entries).map_err(MembershipError::of_consensus)?;
        let Some(mut voters) = membership.membership().get_joint_config().last().cloned() else {
            return Err(MembershipError::Removed);
        };
        edit(&mut voters);

        self.wait_for_majority(&voters, entries, &membership).await?;
        self.change_members(ChangeMembers::ReplaceAllVoters(voters), keeps_copy).await
    }

    /// A change counts from when it is written, and takes a majority of the new `voters` even to undo. So those must
    /// first answer, and hold this many `entries`.
    async fn wait_for_majority(
        &self,
        voters: &BTreeSet<NodeId>,
        entries: u64,
        membership: &StoredMembership,
    ) -> Result<(), MembershipError> {
        let asked_at = Instant::now();
        let absent = |metrics: &Metrics| -> Vec<NodeId> {
            let is_ready = |id| last_heard(metrics, id) >= Some(asked_at) && entries_held(metrics, id) >= entries;
            voters.iter().copied().filter(|id| *id != metrics.id && !is_ready(*id)).collect()
        };
        // openraft refuses an empty set of voters with a reason of its own.
        let has_majority = |metrics: &Metrics| voters.is_empty() || absent(metrics).len() * 2 < voters.len();

        self.core.trigger().heartbeat().await.map_err(MembershipError::of_consensus)?;
        if self.core.wait(Some(CHANGE_TIMEOUT)).metrics(has_majority, "a majority answers").await.is_ok() {
            return Ok(());
        }
        let absent = absent(&self.metrics());
        let members = absent.iter().filter_map(|id| membership.get_node(id));
        let absent = members.map(|member| self.name_of(member)).collect();
        Err(MembershipError::NoMajority { voters: voters.len(), absent })
    }

    pub(super) async fn change_members(
        &self,
        change: ChangeMembers<NodeId, MemberInfo>,
        keeps_copy: bool,
    ) -> Result<(), MembershipError> {
        let changed = timeout(CHANGE_TIMEOUT, async {
            // openraft gives its own entries the next indexes, so the sequencer must not be using those.
            let _paused = self.pause_writes().await;
            // A leader goes on for a moment after its removal, and openraft would take a change from it.
            let membership =
                self.log.membership_after(self.log.entry_count()).map_err(MembershipError::of_consensus)?;
            if membership.get_node(&self.own_id()).is_none() {
                return Err(MembershipError::Removed);
            }
            self.core.change_membership(change, keeps_copy).await.map_err(MembershipError::of_consensus)?;
            Ok(())
        });
        changed.await.map_err(|_| MembershipError::Unconfirmed)?
    }
}
