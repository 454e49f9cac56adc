//! Which cohort gets a message. The answer follows from the log alone, so it is the same after a restart or a failover.
//!
//! Of the cohorts that select a message, the division under which it was stored draws one. If none of them has a weight
//! there, the oldest gets it. So a new cohort takes nothing that an older one was to get, and the end of a cohort moves
//! only that cohort's messages.

use ogive_filter::Subject;
use ogive_model::message::property;
use ogive_model::{Offset, name};
use ogive_node::CohortKey;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::division::keeps_order;
use crate::consume::commits::Commits;
use crate::consume::commits::role::GroupQueue;
use crate::engine::Engine;
use crate::state::State;
use crate::state::cohorts::{CohortId, Filters};

/// Whose a message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// No cohort selects it.
    Nobody,
    /// It is for the cohort that asks.
    Own,
    /// It is for another, which has committed past it.
    Consumed,
    /// It is for another, which has not.
    Other,
}

/// A cohort that reads the queue.
struct Reader {
    id: CohortId,
    filters: Filters,
    is_dissolved: bool,
    committed: Option<Offset>,
}

/// A division in one queue.
struct Stretch {
    start: Offset,
    weights: Vec<(CohortId, u8)>,
    is_ordered: bool,
}

/// A group's cohorts in one queue, as they were at one moment.
pub(crate) struct Routing {
    /// Later messages may be under a later division.
    pub until: Offset,
    /// A message waits until the earlier ones of other cohorts are committed.
    pub is_ordered: bool,
    own: Option<CohortId>,
    topic: String,
    queue: u32,
    is_retry_topic: bool,
    /// Otherwise every cohort gets all that it selects.
    gives_to_one: bool,
    /// The oldest comes first.
    readers: Vec<Reader>,
    /// The oldest comes first.
    stretches: Vec<Stretch>,
    /// For each dissolution, the offsets of the cohorts that were there.
    dissolutions: Vec<Vec<(CohortId, Offset)>>,
}

/// Whether a member must wait until its cohort is in the log, which takes long only while the disk takes no writes.
/// Without a cohort it has no [`Routing`], and would be given its messages ahead of the other cohorts' earlier ones.
pub(crate) fn awaits_cohort(engine: &Engine, state: &State, at: GroupQueue<'_>, key: CohortKey) -> bool {
    let Some(cohorts) = state.cohorts.get(at.group) else { return false };
    cohorts.find(key).is_none()
        && cohorts.is_logged()
        && cohorts.readers(at.topic.name()).next().is_some()
        && keeps_order(state, at.group, engine.uptime())
}

impl Routing {
    /// Nothing if the cohort `own` gets every message of the queue that it selects.
    ///
    /// Only the leader passes a message over for another cohort. Any other node may not yet know that this cohort has
    /// ended, and a message that is passed over wrongly is lost. One that is withheld wrongly only comes later.
    #[inline]
    pub fn of(
        engine: &Engine,
        commits: &Commits,
        state: &State,
        GroupQueue { group, topic, queue }: GroupQueue<'_>,
        own: Option<CohortId>,
    ) -> Option<Self> {
        let cohorts = state.cohorts.get(group).filter(|cohorts| cohorts.all().len() > 1)?;
        let is_retry_topic = topic.name().starts_with(name::RETRY_PREFIX);
        let gives_to_one = cohorts.is_logged() && engine.leads();
        let has_several = cohorts.has_several_readers(topic.name());
        let is_shared = has_several || cohorts.is_going_back(queue);
        let is_ordered =
            has_several && !is_retry_topic && cohorts.is_logged() && keeps_order(state, group, engine.uptime());
        if !is_shared || !(gives_to_one || is_retry_topic || is_ordered) {
            return None;
        }

        let readers = cohorts.all().iter().filter(|cohort| cohort.reads(topic.name())).map(|cohort| Reader {
            id: cohort.id,
            filters: cohort.filters.clone(),
            is_dissolved: cohort.is_dissolved(),
            committed: commits.cohort_offset(state, group, cohort, queue),
        });
        let stretches = cohorts.divisions().iter().map(|division| Stretch {
            start: division.starts.get(&queue).copied().unwrap_or(Offset::ZERO),
            weights: division.weights.clone(),
            is_ordered: division.is_ordered,
        });
        let dissolutions = cohorts.dissolutions().iter().filter_map(|dissolution| dissolution.committed.get(&queue));
        Some(Self {
            until: engine.store().bounds(queue).end,
            is_ordered,
            own,
            topic: topic.name().into(),
            queue: queue.queue,
            is_retry_topic,
            gives_to_one,
            readers: readers.collect(),
            stretches: stretches.collect(),
            dissolutions: dissolutions.cloned().collect(),
        })
    }

    pub fn owner(&self, message: &impl Subject, offset: Offset) -> Owner {
        let source = if self.is_retry_topic { message.property(property::RETRY_TOPIC) } else { Some(&*self.topic) };
        let selects = |reader: &&Reader| {
            source.and_then(|topic| reader.filters.get(topic)).is_some_and(|selector| selector.matches(message))
        };
        let selecting: Vec<&Reader> = self.readers.iter().filter(selects).collect();
        let live = self.candidates(&selecting, |reader| !reader.is_dissolved);
        if self.is_retry_topic && !self.gives_to_one {
            let is_own = live.iter().any(|reader| Some(reader.id) == self.own);
            return if is_own { Owner::Own } else { Owner::Nobody };
        }

        for offsets in &self.dissolutions {
            let committed = |reader: &Reader| offsets.iter().find(|(id, _)| *id == reader.id).map(|(_, then)| *then);
            let owner_then = self.draw(&self.candidates(&selecting, |reader| committed(reader).is_some()), offset);
            if owner_then.and_then(committed) > Some(offset) {
                return Owner::Consumed;
            }
        }
        match self.draw(&live, offset) {
            None => Owner::Nobody,
            Some(owner) if Some(owner.id) == self.own => Owner::Own,
            Some(owner) if owner.committed > Some(offset) => Owner::Consumed,
            Some(_) => Owner::Other,
        }
    }

    /// Whether a message that is not this cohort's is passed over, even if the cohort selects it.
    pub fn skips_others(&self) -> bool {
        self.gives_to_one || self.is_retry_topic
    }

    /// Whether other cohorts may be waiting for this one to commit what it was given before `offset`.
    pub fn awaits_commit(&self, offset: Offset) -> bool {
        let own = self.readers.iter().find(|reader| Some(reader.id) == self.own);
        self.is_ordered && own.is_some_and(|own| own.committed < Some(offset))
    }

    /// A retry that no cohort selects any more is still owed to the group, so any of them may get it.
    fn candidates<'a>(&'a self, selecting: &[&'a Reader], counts: impl Fn(&Reader) -> bool) -> Vec<&'a Reader> {
        let candidates: Vec<&Reader> = selecting.iter().copied().filter(|reader| counts(reader)).collect();
        if candidates.is_empty() && self.is_retry_topic {
            return self.readers.iter().filter(|reader| counts(reader)).collect();
        }
        candidates
    }

    /// Rendezvous hashing, with a lot for each unit of weight: without one candidate, the others keep what they won.
    fn draw<'a>(&self, candidates: &[&'a Reader], offset: Offset) -> Option<&'a Reader> {
        let oldest = candidates.first().copied();
        if candidates.len() < 2 {
            return oldest;
        }
        let Some(stretch) = self.stretches.iter().rfind(|stretch| stretch.start <= offset) else { return oldest };

        // Nodes must agree on the winner, so what is hashed here must never change.
        let seed = u64::from(self.queue) << 47 ^ if stretch.is_ordered { 0 } else { offset.0 };
        let best_lot = |reader: &Reader| {
            let (CohortId(position), weight) = stretch.weights.iter().find(|(id, _)| *id == reader.id)?;
            let lot = |nth: u8| (u128::from(position.0) << 8 | u128::from(nth)).to_le_bytes();
            (0..*weight).map(|nth| xxh3_64_with_seed(&lot(nth), seed)).max()
        };
        let lots = candidates.iter().filter_map(|reader| Some((best_lot(reader)?, *reader)));
        lots.max_by_key(|(lot, _)| *lot).map(|(_, reader)| reader).or(oldest)
    }
}
