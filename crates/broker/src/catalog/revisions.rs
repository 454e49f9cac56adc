//! Reading what is new in a catalog.

use std::sync::Arc;

use ogive_model::cluster::TopicPlace;
use ogive_model::{GroupSettings, Position, TopicSettings};

use super::Catalog;
use crate::state::State;
use crate::state::catalog::{OffsetsDeleted, Subject};

/// How many revisions are read at a time, so that the state is locked only briefly.
const PAGE: usize = 256;

/// One change to the catalog.
#[derive(Debug, Clone)]
pub enum Revised {
    /// A topic as it is now.
    Topic(TopicSettings, Arc<TopicPlace>),
    /// A group as it is now.
    Group(Box<GroupSettings>),
    /// A topic was taken off a shard.
    TopicDeleted {
        /// The topic.
        topic: String,
        /// The shard.
        shard: String,
    },
    /// A group was deleted.
    GroupDeleted {
        /// The group.
        group: String,
        /// Where its offsets go too.
        offsets: OffsetsDeleted,
    },
}

/// The next changes after some revision, in their order.
#[derive(Debug, Clone)]
pub struct Revisions {
    /// Each with its revision.
    pub changes: Vec<(Position, Revised)>,
    /// With these, a reader has all up to this revision.
    pub through: Position,
    /// The catalog's latest revision when they were read.
    pub latest: Position,
    /// Deletions up to this revision have been dropped from the journal.
    pub forgotten: Position,
    /// What was read holds only while this stays the same. It changes when uncommitted changes are taken back.
    pub generation: u64,
}

impl Catalog {
    /// The next changes after `revision`.
    pub fn revisions_after(&self, revision: Position) -> Revisions {
        let _no_reload = self.engine.forbid_reload();
        let state = self.engine.state();
        let latest = state.catalog.revision();
        let page: Vec<_> = state.catalog.journal_after(revision).take(PAGE).collect();
        Revisions {
            through: if page.len() == PAGE { page.last().map_or(latest, |(own, _)| **own) } else { latest },
            changes: page.into_iter().filter_map(|(own, subject)| Some((*own, revised(&state, subject)?))).collect(),
            latest,
            forgotten: state.catalog.forgotten(),
            generation: self.engine.generation(),
        }
    }

    /// Waits until all that `read` shows is committed, and returns true, or until it may have been taken back.
    pub async fn await_commit(&self, read: &Revisions) -> bool {
        let mut changes = self.watch();
        loop {
            // In this order: a log that has been cut back may be committed beyond this place with other changes.
            let is_committed = self.engine.store().committed() > read.latest;
            if self.engine.generation() != read.generation {
                return false;
            }
            if is_committed || changes.changed().await.is_err() {
                return is_committed;
            }
        }
    }
}

fn revised(state: &State, subject: &Subject) -> Option<Revised> {
    Some(match subject.clone() {
        Subject::Map | Subject::Users => return None,
        Subject::Topic(name) => {
            Revised::Topic(state.topics.get(&name)?.settings.clone(), state.catalog.place(&name)?.clone())
        }
        Subject::Group(name) => Revised::Group(state.groups.get(&name)?.settings.clone().into()),
        Subject::TopicDeleted { topic, shard } => Revised::TopicDeleted { topic, shard },
        Subject::GroupDeleted { group, offsets } => Revised::GroupDeleted { group, offsets },
    })
}
