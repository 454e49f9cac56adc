//! What a node must remember beside its log.

use ogive_model::Term;
use serde::{Deserialize, Serialize};

use super::types::{NodeId, Vote, candidates_vote, leaders_vote, term_of_vote};

/// The side file that holds the [`HardState`].
pub(super) const HARD_STATE_FILE: &str = "vote";

/// The default is that of a founder, which has never voted and has lost nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HardState {
    vote: Option<SavedVote>,
    /// The log's id, once a frame with it is committed, and zero before.
    pub log_id: u32,
    /// The node may have had, and lost, entries that a majority counted on. Until it has them again it must not vote.
    pub is_catching_up: bool,
}

/// A vote in a form that does not change with openraft's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct SavedVote {
    term: Term,
    voted_for: NodeId,
    /// A majority has agreed.
    is_committed: bool,
}

impl HardState {
    /// That of a node whose file is missing.
    pub const LOST: Self = Self { vote: None, log_id: 0, is_catching_up: true };

    /// Whether it may have followed a leader that it no longer knows of.
    pub fn has_lost_vote(&self) -> bool {
        self.is_catching_up && self.vote.is_none()
    }

    pub fn term(&self) -> Term {
        self.vote.map_or(Term::ZERO, |vote| vote.term)
    }

    pub fn vote(&self) -> Option<Vote> {
        let SavedVote { term, voted_for, is_committed } = self.vote?;
        Some(if is_committed { leaders_vote(term, voted_for) } else { candidates_vote(term, voted_for) })
    }

    pub fn set_vote(&mut self, vote: &Vote) {
        let voted_for = vote.leader_id.voted_for;
        self.vote = Some(SavedVote { term: term_of_vote(vote), voted_for, is_committed: vote.committed });
    }

    /// Stops the node before it saves this in place of `before`, if that would break a promise to other nodes.
    pub fn assert_may_follow(&self, before: &Self) {
        assert!(self.term() >= before.term(), "the term would fall from {before:?} to {self:?}");
        assert!(
            before.log_id == 0 || self.log_id == before.log_id,
            "the log's id would change from {before:?} to {self:?}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::types::encode;

    #[test]
    fn the_stored_form_is_that_of_format_1() {
        let mut state = HardState { log_id: 9, ..HardState::default() };
        state.set_vote(&leaders_vote(Term(3), 7));
        assert_eq!(encode(&state), [1, 3, 7, 1, 9, 0]);
        assert_eq!(encode(&HardState::LOST), [0, 0, 1]);
    }
}
