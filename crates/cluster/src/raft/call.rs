//! The requests of consensus as they go between nodes, and which of them make sense.

use ogive_model::Term;
use ogive_store::tip_after;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use super::types::{
    Entry, LogId, NodeId, Types, Vote, count_up_to, decode_membership, encode_membership, term_of, term_of_vote,
};

/// Terms and indexes stay below this, which leaves room to count on.
const MAX_NUMBER: u64 = 1 << 62;

#[derive(Serialize, Deserialize)]
pub(super) struct RaftRequest {
    /// The id of the sender's log, or zero.
    pub log_id: u32,
    /// Who is meant. An address may have passed to another node, which must not count twice.
    pub to: NodeId,
    pub call: Call,
}

/// The encoding goes by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Answered with a [`super::join::View`].
    View,
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Fetch the files of the node at `from`. Answered with nothing while that is not done.
    Copy {
        vote: Vote,
        from: String,
    },
}

impl Call {
    /// The term in which it is made. A view has none.
    pub fn term(&self) -> Option<Term> {
        let vote = match self {
            Self::View => return None,
            Self::Append(AppendEntriesRequest { vote, .. })
            | Self::Vote(VoteRequest { vote, .. })
            | Self::PreVote(VoteRequest { vote, .. })
            | Self::Copy { vote, .. } => vote,
            Self::Transfer(request) => request.from_leader(),
        };
        Some(term_of_vote(vote))
    }

    /// The vote of its caller, if that is a leader which sends its log.
    pub fn replicating_leader(&self) -> Option<&Vote> {
        match self {
            Self::Append(AppendEntriesRequest { vote, .. }) | Self::Copy { vote, .. } => Some(vote),
            _ => None,
        }
    }

    /// Whether a leader makes it whose log is committed beyond the founders' frame.
    pub fn is_from_leader_with_commits(&self) -> bool {
        match self {
            Self::Append(request) => request.leader_commit.is_some_and(|commit| commit.index > 0),
            Self::Copy { .. } => true,
            _ => false,
        }
    }

    /// Whether a node other than `own` can have made it. openraft takes that on trust, and may panic if it is not so.
    pub fn is_coherent(&self, own: NodeId) -> bool {
        match self {
            Self::View => true,
            Self::Append(request) => is_coherent_append(request, own),
            Self::Vote(VoteRequest { vote, last_log_id, .. })
            | Self::PreVote(VoteRequest { vote, last_log_id, .. }) => {
                !vote.committed && is_anothers(vote, own) && can_know_of(vote, *last_log_id)
            }
            Self::Transfer(request) => {
                let vote = request.from_leader();
                vote.committed && is_anothers(vote, own) && can_know_of(vote, request.last_log_id().copied())
            }
            Self::Copy { vote, .. } => vote.committed && is_anothers(vote, own),
        }
    }
}

fn is_anothers(vote: &Vote, own: NodeId) -> bool {
    vote.leader_id.voted_for != own && term_of_vote(vote) < Term(MAX_NUMBER)
}

/// Whether a node with this vote can know of this entry.
fn can_know_of(vote: &Vote, id: Option<LogId>) -> bool {
    id.is_none_or(|id| term_of(&id) <= term_of_vote(vote) && id.index < MAX_NUMBER)
}

fn is_coherent_append(request: &AppendEntriesRequest<Types>, own: NodeId) -> bool {
    let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
    let is_leaders = vote.committed && is_anothers(vote, own);
    if !is_leaders || !can_know_of(vote, *prev_log_id) || !can_know_of(vote, *leader_commit) {
        return false;
    }

    let mut last = *prev_log_id;
    for entry in entries {
        let is_next = last < Some(entry.log_id) && count_up_to(last) == entry.log_id.index;
        if !is_next || !is_coherent_entry(entry) {
            return false;
        }
        last = Some(entry.log_id);
    }

    // A commit that is no later than the last entry cannot lie beyond it.
    if let Some(commit) = *leader_commit
        && let Some(last) = last
        && commit <= last
        && commit.index > last.index
    {
        return false;
    }
    can_know_of(vote, last)
}

/// Whether it has the frame of its own term and index, and names no members that could not be read back.
fn is_coherent_entry(Entry { log_id, payload }: &Entry) -> bool {
    let Some(tip) = payload.frame.as_deref().and_then(tip_after) else { return false };
    let has_its_frame = tip.term == term_of(log_id) && tip.frames == log_id.index + 1;
    has_its_frame
        && payload.membership.as_ref().is_none_or(|members| decode_membership(&encode_membership(members)).is_ok())
}
