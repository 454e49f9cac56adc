//! Answering other nodes' requests: which of them openraft may see, and handing those over.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ogive_model::Term;
use ogive_remoting::Stream;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};

use super::Raft;
use super::call::{Call, RaftRequest};
use super::hard_state::HardState;
use super::restore_plan::{RestoreState, is_restored_between};
use super::types::{Types, term_of, term_of_vote};
use crate::replication::{Answer, Failure, Request, RequestHandler, warn_rarely, wrong_mode};

/// Why a call is not handed to openraft, in the words that the caller logs.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the node there has another name (dLegerSelfId)")]
    OtherName,
    #[error("the request contradicts itself")]
    Incoherent,
    #[error("it holds another log")]
    OtherLog,
    #[error("it has been restored, and waits for its new group")]
    Restoring,
    #[error("it is from before the group was restored")]
    LeftOutOfRestore,
    #[error("it has been restored into another group")]
    RestoredApart,
    #[error("it does not vote until it has caught up")]
    CatchingUp,
    #[error("it is stopping")]
    Stopping,
    #[error("it has started empty, and has not heard from the other nodes that this leader is the latest")]
    UnconfirmedLeader,
    #[error("it cannot write")]
    CannotWrite,
    #[error("it hears from the node of its leader")]
    Resting,
}

/// Serves one connection from another node.
#[derive(Clone)]
pub(super) struct Handler {
    pub raft: Arc<Raft>,
    pub serve_forwarded: Arc<dyn Fn(Stream) + Send + Sync>,
}

impl RequestHandler for Handler {
    type RaftRequest = RaftRequest;

    async fn answer(&mut self, request: Request<RaftRequest>) -> Answer {
        match request {
            Request::Status => Answer::of(self.raft.status()),
            Request::Raft(request) => match self.raft.accept_call(&request) {
                Ok(()) => self.raft.answer_call(request.call).await,
                Err(refusal) => Answer::refusal(refusal),
            },
            _ => wrong_mode(),
        }
    }

    fn serve_forwarded(self, stream: Stream) {
        (self.serve_forwarded)(stream);
    }
}

impl Raft {
    /// Decides whether a call is answered, and takes note of what it shows of its caller.
    fn accept_call(&self, request: &RaftRequest) -> Result<(), Refusal> {
        // Read first: by the time a restore is over, the log has the new members' term.
        let restore = self.restore_state();
        let hard_state = self.log.hard_state();

        let call = &request.call;
        if request.to != self.own_id() {
            return Err(Refusal::OtherName);
        }
        // Anyone may ask for a view, which changes nothing.
        let Some(term) = call.term() else { return Ok(()) };
        if request.log_id != 0 {
            self.was_called_as_member.store(true, Ordering::Relaxed);
        }
        if !call.is_coherent(self.own_id()) {
            return Err(Refusal::Incoherent);
        }

        self.check_same_log(request, &hard_state)?;
        self.check_same_restore(call, term, restore, &hard_state)?;
        self.check_ready_for(call, term, &hard_state)?;

        if let Some(vote) = call.replicating_leader() {
            self.note_leader(term, vote.leader_id.voted_for);
        }
        // openraft may be waiting for the disk, and calls would pile up behind it.
        if self.cannot_write() {
            return Err(Refusal::CannotWrite);
        }
        Ok(())
    }

    /// A node stops when the leader of another log calls it.
    fn check_same_log(&self, request: &RaftRequest, hard_state: &HardState) -> Result<(), Refusal> {
        if hard_state.log_id == 0 || request.log_id == 0 || request.log_id == hard_state.log_id {
            return Ok(());
        }
        // A founder that was deposed before its first commit has given its log an id that never came to count.
        if request.call.is_from_leader_with_commits() {
            self.replicator.fail(Failure::ForeignLeader);
        }
        Err(Refusal::OtherLog)
    }

    /// Refuses a call in `term` if a restore lies between the caller and this node. A node stops when a leader calls it
    /// from a restore that it had no part in.
    fn check_same_restore(
        &self,
        call: &Call,
        term: Term,
        restore: Option<RestoreState>,
        hard_state: &HardState,
    ) -> Result<(), Refusal> {
        if restore.is_some_and(|restore| !restore.includes(term)) {
            return Err(Refusal::Restoring);
        }

        // Only a restore of its own gives up what a log holds from before another's, even if the folder is a copy.
        let keeps_log = restore.is_none() && self.store().tip().term > Term::ZERO;
        if keeps_log && is_restored_between(self.log.term(), term) {
            if call.replicating_leader().is_some() {
                self.replicator.fail(Failure::LeftOutOfRestore);
            }
            return Err(Refusal::LeftOutOfRestore);
        }

        // Such a caller must not hear this node's term. openraft would take it on, and then pass for a restored node.
        if is_restored_between(term, self.log.term()) {
            if call.replicating_leader().is_some() && hard_state.has_lost_vote() {
                warn_rarely!(
                    self.replicator,
                    "this node's log has been through a later restore than that of the leader which calls it, so it \
                     does not follow. To give that log up and have it follow, stop it and empty its folder",
                );
            }
            return Err(Refusal::RestoredApart);
        }
        Ok(())
    }

    fn check_ready_for(&self, call: &Call, term: Term, hard_state: &HardState) -> Result<(), Refusal> {
        match call {
            Call::Vote(_) | Call::PreVote(_) | Call::Transfer(_) if hard_state.is_catching_up => {
                Err(Refusal::CatchingUp)
            }
            // The lease by which openraft would refuse it is not renewed during a rest.
            Call::PreVote(_) if self.is_resting() => Err(Refusal::Resting),
            Call::Transfer(request) if *request.to_node_id() == self.own_id() && self.is_stopping() => {
                Err(Refusal::Stopping)
            }
            Call::Append(_) | Call::Copy { .. } if term < *self.min_term.lock() => Err(Refusal::UnconfirmedLeader),
            _ => Ok(()),
        }
    }

    async fn answer_call(self: &Arc<Self>, call: Call) -> Answer {
        match call {
            Call::View => Answer::of(self.view()),
            Call::Append(request) => Answer::of(self.append(request).await),
            Call::Vote(request) => Answer::of(self.core.vote(request).await),
            Call::PreVote(request) => Answer::of(self.core.pre_vote(request).await),
            Call::Transfer(request) => Answer::of(self.core.handle_transfer_leader(request).await),
            Call::Copy { vote, from } => Answer::of(self.copy_from_leader(vote, &from).await),
        }
    }

    async fn append(
        self: &Arc<Self>,
        request: AppendEntriesRequest<Types>,
    ) -> io::Result<AppendEntriesResponse<Types>> {
        let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        // Only a commit in the leader's own term is sure to cover all that was ever committed.
        let covers_all_commits = request
            .leader_commit
            .is_some_and(|commit| term_of(&commit) == term_of_vote(&request.vote) && last >= Some(commit));

        let response = self.core.append_entries(request).await.map_err(io::Error::other)?;
        if covers_all_commits && matches!(response, AppendEntriesResponse::Success) && self.is_catching_up() {
            // On its own, because the leader drops a request that takes as long as a sync.
            let raft = self.clone();
            self.replicator.spawn(async move {
                if let Err(error) = raft.start_voting().await {
                    raft.replicator.fail(Failure::Consensus(error.to_string()));
                }
            });
        }
        Ok(response)
    }
}
