//! What the log says of cohorts. The encoding of each type goes by position.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::{Offset, Position, QueueId, TopicId};
use ogive_node::CohortKey;
use serde::{Deserialize, Serialize};

use crate::state::selector::LoggedSelector;

/// Names one life of a cohort. It is about the position of the record that formed it, so an older cohort has a lower
/// id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CohortId(pub Position);

/// What a cohort selects in each of its topics. A clone is cheap.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<(String, LoggedSelector)>", into = "Vec<(String, LoggedSelector)>")]
pub(crate) struct Filters(Arc<BTreeMap<String, Selector>>);

impl Filters {
    pub fn new(by_topic: BTreeMap<String, Selector>) -> Self {
        Self(Arc::new(by_topic))
    }

    #[inline]
    pub fn get(&self, topic: &str) -> Option<&Selector> {
        self.0.get(topic)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Selector)> {
        self.0.iter()
    }

    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Whether these are known to select all that `other` does, in the topics that both read.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(topic, theirs)| self.get(topic).is_none_or(|own| own.covers(theirs)))
    }
}

impl From<Vec<(String, LoggedSelector)>> for Filters {
    fn from(logged: Vec<(String, LoggedSelector)>) -> Self {
        Self::new(logged.into_iter().map(|(topic, selector)| (topic, selector.0)).collect())
    }
}

impl From<Filters> for Vec<(String, LoggedSelector)> {
    fn from(filters: Filters) -> Self {
        filters.iter().map(|(topic, selector)| (topic.clone(), LoggedSelector(selector.clone()))).collect()
    }
}

/// How far a cohort has consumed a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CohortOffset {
    pub offset: Offset,
    /// The shard has set it, and the consumer has not followed yet.
    pub is_reset: bool,
}

/// One cohort. The fields that are not encoded are volatile, or follow from a [`Dissolution`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Cohort {
    pub id: CohortId,
    pub key: CohortKey,
    pub filters: Filters,
    /// In any other queue it stands where its group does.
    pub(super) offsets: BTreeMap<QueueId, CohortOffset>,
    /// Its topics that were deleted under it. Its members may still hold offsets in them.
    pub(super) deleted_topics: BTreeSet<String>,
    #[serde(skip)]
    pub(super) is_dissolved: bool,
    /// The uptime at which the leader found it without members.
    #[serde(skip)]
    pub(super) empty_since: Option<Duration>,
    /// How often this node has seen it sent back in each queue.
    #[serde(skip)]
    pub(super) rewinds: BTreeMap<QueueId, u32>,
}

impl Cohort {
    pub fn new(id: CohortId, key: CohortKey, filters: Filters) -> Self {
        Self {
            id,
            key,
            filters,
            offsets: BTreeMap::new(),
            deleted_topics: BTreeSet::new(),
            is_dissolved: false,
            empty_since: None,
            rewinds: BTreeMap::new(),
        }
    }

    /// The same cohort with other filters.
    pub fn with_filters(&self, filters: Filters) -> Self {
        Self { filters, ..self.clone() }
    }

    #[inline]
    pub fn reads(&self, topic: &str) -> bool {
        self.filters.get(topic).is_some()
    }

    /// Its offset in a queue, if it has one apart from its group's.
    #[inline]
    pub fn own_offset(&self, queue: QueueId) -> Option<CohortOffset> {
        self.offsets.get(&queue).copied()
    }

    pub fn own_offsets(&self) -> impl Iterator<Item = (QueueId, CohortOffset)> {
        self.offsets.iter().map(|(queue, offset)| (*queue, *offset))
    }

    pub fn is_dissolved(&self) -> bool {
        self.is_dissolved
    }

    /// The uptime since which it has had no members, if it has none.
    pub fn empty_since(&self) -> Option<Duration> {
        self.empty_since
    }

    /// How often this node has seen it sent back in a queue.
    #[inline]
    pub fn rewinds(&self, queue: QueueId) -> u32 {
        self.rewinds.get(&queue).copied().unwrap_or(0)
    }
}

/// How the messages that several cohorts select are shared, from some point in each queue on. The share of a message
/// never changes once it is stored, since the other cohorts may already have passed it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Division {
    /// The first offset that it is for. In a queue that is not named, that is 0.
    pub starts: BTreeMap<QueueId, Offset>,
    pub weights: Vec<(CohortId, u8)>,
    /// It shares whole queues, not single messages.
    pub is_ordered: bool,
}

/// The end of a cohort. Its messages pass to others, who go back for them, and must then know what is consumed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dissolution {
    pub cohort: CohortId,
    /// For each queue that it shared, the offset of every cohort that read it, itself included.
    pub committed: BTreeMap<QueueId, Vec<(CohortId, Offset)>>,
}

/// What happens to a group's cohorts.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CohortEvent {
    /// Adds a cohort, or replaces the one with its id.
    Formed(Cohort),
    Divided(Division),
    Dissolved(Dissolution),
    Committed {
        cohort: CohortId,
        offsets: Vec<(QueueId, CohortOffset)>,
    },
    /// The group's offsets in a topic stand for every cohort again.
    Merged {
        topic: TopicId,
    },
    /// So many of the oldest no longer concern any message that is unconsumed.
    Pruned {
        divisions: u32,
        dissolutions: u32,
    },
}
