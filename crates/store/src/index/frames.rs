//! What is known of the log's frames: where each starts, its term, and who the members were.

use std::collections::VecDeque;

use ogive_model::{Position, Term};
use serde::{Deserialize, Serialize};

use crate::format::frame::Tip;

/// A record that names the nodes which replicate the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// The index of its frame.
    pub index: u64,
    /// The term of its frame.
    pub term: Term,
    /// What it says, which the store does not read.
    pub encoded: Vec<u8>,
}

/// The part that checkpoints carry. It grows by one row for each election or change of members.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TermsAndMembers {
    /// The index at which each term starts, and the term.
    terms: Vec<(u64, Term)>,
    /// The index of each frame that names the members, and what it says.
    members: Vec<(u64, Vec<u8>)>,
}

pub(crate) struct FrameIndex {
    tip: Tip,
    checkpointed: Tip,
    lasting: TermsAndMembers,
    /// Where the frames since the checkpoint start.
    starts: VecDeque<Position>,
}

impl FrameIndex {
    pub(super) fn new(checkpointed: Tip, lasting: TermsAndMembers) -> Self {
        Self { tip: checkpointed, checkpointed, lasting, starts: VecDeque::new() }
    }

    /// The end of what is written.
    pub fn tip(&self) -> Tip {
        self.tip
    }

    /// The end of what the checkpoint covers.
    pub fn checkpointed(&self) -> Tip {
        self.checkpointed
    }

    /// The term of a frame. A log begins in term zero.
    pub fn term_of(&self, index: u64) -> Term {
        let begun = self.lasting.terms.iter().rfind(|(first, _)| *first <= index);
        begun.map_or(Term::ZERO, |(_, term)| *term)
    }

    /// The last members record in the first `frames` frames.
    pub fn members_before(&self, frames: u64) -> Option<Members> {
        let (index, encoded) = self.lasting.members.iter().rfind(|(index, _)| *index < frames)?;
        Some(Members { index: *index, term: self.term_of(*index), encoded: encoded.clone() })
    }

    /// Whether the log's nodes elect their leader. Only such a log names its members.
    pub fn has_failover(&self) -> bool {
        !self.lasting.members.is_empty()
    }

    /// Where a frame since the checkpoint starts, or the next one will.
    pub fn position_of(&self, index: u64) -> Option<Position> {
        let slot = index.checked_sub(self.checkpointed.frames)? as usize;
        match self.starts.get(slot) {
            Some(start) => Some(*start),
            None if index == self.tip.frames => Some(self.tip.end),
            None => None,
        }
    }

    pub(super) fn terms_and_members(&self) -> &TermsAndMembers {
        &self.lasting
    }

    pub(super) fn add_frame(&mut self, after: Tip) {
        if after.term != self.tip.term {
            self.lasting.terms.push((self.tip.frames, after.term));
        }
        self.starts.push_back(self.tip.end);
        self.tip = after;
    }

    pub(super) fn add_members(&mut self, index: u64, encoded: &[u8]) {
        self.lasting.members.push((index, encoded.into()));
    }

    pub(super) fn note_checkpoint(&mut self, tip: Tip) {
        let covered = self.starts.partition_point(|start| *start < tip.end);
        self.starts.drain(..covered);
        self.checkpointed = tip;
    }
}
