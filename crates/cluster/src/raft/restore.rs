//! Carrying out a [`RestorePlan`], which begins a shard anew from folders that were restored or copied.
//!
//! 1. Each node waits until it finds all the others waiting too. The new shard has then acknowledged nothing, so the
//!    node has lost nothing, and may vote. It agrees to the shard's first term, and takes calls in no other shard's
//!    terms.
//! 2. When all have agreed, the one with the latest log takes an entry that names them as the only members.
//! 3. A node whose log has that entry is done, and stands for election. Raft brings the others' logs in line.

use std::io;

use futures_util::future::join_all;
use ogive_model::Term;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use tokio::time::sleep;

use super::Raft;
use super::founding::first_membership;
use super::restore_plan::{RestorePlan, RestoreState, is_restored_between};
use super::status::{Status, ask_status};
use super::types::{Entry, NodeId, Payload, leaders_vote, log_id};
use crate::identity::NamedNode;
use crate::replication::{RETRY_PAUSE, warn_rarely};

/// The id of the leader that the first entry after a restore seems to come from.
const NOBODY: NodeId = 0;

/// Why a shard cannot begin from any of its nodes' logs.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(
        "none of the restored nodes holds a log, so none leads. Restore a backup on one of them, or empty their \
         folders to found a new group"
    )]
    NoLog,
    #[error("the restored nodes hold the logs of different groups, so none leads")]
    DifferentLogs,
    #[error("an earlier restore was left unfinished: stop all nodes, and run `ogive restore --peers` on each")]
    UnfinishedRestore,
}

impl Raft {
    /// Whether its folder was restored with those of the other replicas, and does not have their new log yet.
    pub fn is_restoring(&self) -> bool {
        self.restore_state().is_some()
    }

    /// How far this node is with its plan, if it has one.
    pub(super) fn restore_state(&self) -> Option<RestoreState> {
        *self.restore_state.lock()
    }

    /// Returns once this node's log names the new members.
    pub(super) async fn restore(&self, mut plan: RestorePlan) -> io::Result<()> {
        while !plan.state.includes(self.store().tip().term) {
            if let Some(statuses) = self.find_all_waiting(&plan).await? {
                self.take_next_step(&mut plan, &statuses).await?;
            }
            sleep(RETRY_PAUSE).await;
        }

        self.replicator.wait_for_flush(self.store().written()).await?;
        plan.remove(&self.replicator).await?;
        *self.restore_state.lock() = None;
        self.allow_elections();
        Ok(())
    }

    /// The status of each node of the plan, if they all run and none has carried it out.
    async fn find_all_waiting(&self, plan: &RestorePlan) -> io::Result<Option<Vec<Status>>> {
        let mut statuses = vec![self.status()?];
        let others = plan.peers.iter().filter(|peer| peer.id() != self.own_id());
        let answers = join_all(others.map(|peer| self.status_if_waiting(peer, plan.state))).await;
        statuses.extend(answers.into_iter().flatten());
        Ok(if statuses.len() == plan.peers.len() { Some(statuses) } else { None })
    }

    /// The status of a node that waits with the same plan as this one. Of any other, the log says what to do.
    async fn status_if_waiting(&self, peer: &NamedNode, own: RestoreState) -> Option<Status> {
        let Some(status) = ask_status(peer.id(), &mut self.replicator.client(&peer.address)).await else {
            warn_rarely!(
                self.replicator,
                "this node was restored with its group, and waits to hear from {node}",
                node = peer.name,
            );
            return None;
        };
        if status.restore.is_some_and(|other| other.fingerprint == own.fingerprint) {
            return Some(status);
        }
        let has_finished = own.includes(status.term);
        if !has_finished {
            warn_rarely!(
                self.replicator,
                "another node was not restored for the same nodes, or not at the same time: run `ogive restore \
                 --peers` there too. To have this node join the group that the other is in instead, stop it and empty \
                 its folder",
                node = peer.name,
            );
        }
        None
    }

    async fn take_next_step(&self, plan: &mut RestorePlan, statuses: &[Status]) -> io::Result<()> {
        let states: Vec<RestoreState> = statuses.iter().filter_map(|status| status.restore).collect();
        let first_term = states.iter().map(|state| state.proposed_term).fold(Term::ZERO, Term::max);
        let latest = match latest_log(statuses, first_term) {
            Ok(latest) => latest,
            Err(obstacle) => {
                warn_rarely!(self.replicator, "the restored group cannot begin", reason = obstacle);
                return Ok(());
            }
        };
        if plan.state.agreed_term != Some(first_term) || self.is_catching_up() {
            return self.agree(plan, first_term).await;
        }

        let all_have_agreed = states.iter().all(|state| state.agreed_term == Some(first_term));
        if latest.id != self.own_id() || !all_have_agreed {
            return Ok(());
        }
        tracing::info!(term = %first_term, "this node has the latest log of the restored group, and will lead it");
        let mut with_log = statuses.iter().filter(|other| other.log_id != 0);
        if with_log.any(|other| is_restored_between(other.log_end.term, latest.log_end.term)) {
            tracing::warn!("this log has been through a later restore than another node's, whose rest is dropped");
        }
        self.append_members(&plan.peers, first_term).await
    }

    /// The others hear of it only once it would outlast a crash.
    async fn agree(&self, plan: &mut RestorePlan, first_term: Term) -> io::Result<()> {
        assert!(first_term >= plan.state.proposed_term, "the first term is the latest proposal, this node's included");
        plan.state.agreed_term = Some(first_term);
        plan.save(&self.replicator).await?;
        self.start_voting().await?;
        *self.restore_state.lock() = Some(plan.state);
        Ok(())
    }

    /// Appends the entry that names `peers`, as if a leader of `term` had sent it.
    async fn append_members(&self, peers: &[NamedNode], term: Term) -> io::Result<()> {
        let entries = self.log.entry_count();
        let payload = Payload { frame: None, membership: Some(first_membership(peers)?) };
        let request = AppendEntriesRequest {
            vote: leaders_vote(term, NOBODY),
            prev_log_id: self.log.last_of(entries),
            entries: vec![Entry { log_id: log_id(term, entries), payload }],
            leader_commit: None,
        };
        match self.core.append_entries(request).await.map_err(io::Error::other)? {
            AppendEntriesResponse::Success => Ok(()),
            other => Err(io::Error::other(format!("the restored log does not take its new members: {other}"))),
        }
    }
}

/// The node from whose log the shard can begin in `first_term`.
fn latest_log(statuses: &[Status], first_term: Term) -> Result<&Status, Obstacle> {
    let with_log = || statuses.iter().filter(|status| status.log_id != 0);
    let latest = with_log().max_by_key(|status| (status.log_end, status.id)).ok_or(Obstacle::NoLog)?;
    if with_log().any(|status| status.log_id != latest.log_id) {
        return Err(Obstacle::DifferentLogs);
    }
    if statuses.iter().any(|status| status.term > first_term) {
        return Err(Obstacle::UnfinishedRestore);
    }
    Ok(latest)
}
