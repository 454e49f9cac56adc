//! What a cluster's catalog holds beside topics, groups and users, and how far a shard has followed it.
//!
//! Each change to the catalog has a *revision*, which is the position of its record. The *journal* says what each
//! revision was about, and keeps only the latest for each subject. So whoever has seen the catalog up to one revision
//! finds what is new without looking at the rest.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use ogive_model::cluster::{ClusterMap, TopicPlace};
use ogive_model::{Malformed, Position};
use ogive_node::collections::HashMap;
use serde::{Deserialize, Serialize};

use super::change::{Change, from_json, to_json};

/// A wider topic has several leaders on one node whatever is done, and its pairs of shards would be many.
const MAX_PAIRED_WIDTH: usize = 8;

/// What a revision is about. The encoding goes by position, as that of [`Change`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// The cluster's map.
    Map,
    /// Any user.
    Users,
    /// The topic of this name.
    Topic(String),
    /// The group of this name.
    Group(String),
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

/// On which shards a deleted group loses its offsets.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OffsetsDeleted {
    /// On none.
    Nowhere,
    /// On the shard of this name, as Apache's tools ask of one broker after another.
    On(String),
    /// On all, and its retry topic and its dead-letter topic go too.
    Everywhere,
}

/// The encoding goes by position, as that of [`Change`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CatalogEvent {
    /// The whole map, as JSON.
    Map(Vec<u8>),
    /// Where a topic is, as JSON. One that is nowhere has nothing.
    Placed {
        topic: String,
        place: Option<Vec<u8>>,
    },
    Revised {
        revision: Position,
        subject: Subject,
    },
    /// Every shard has carried out the deletions up to this revision, so the journal drops them.
    Forgotten(Position),
    /// In a shard's own log: it has all that concerns it, up to this revision of this cluster's catalog.
    Followed {
        cluster: u64,
        revision: Position,
    },
}

/// A topic or a group.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Defined {
    Topic(String),
    Group(String),
}

#[derive(Default)]
pub(crate) struct CatalogTable {
    map: Option<Arc<ClusterMap>>,
    places: HashMap<String, Arc<TopicPlace>>,
    /// For two shards in the order of their names, how many topics lie on both. A shard is paired with itself too.
    shared_topics: BTreeMap<(String, String), usize>,
    journal: BTreeMap<Position, Subject>,
    revisions: HashMap<Subject, Position>,
    forgotten: Position,
    followed: Option<(u64, Position)>,
    /// What this shard has made that the catalog may not know, and whether a producer made it. This is volatile.
    pub first_used: BTreeMap<Defined, bool>,
}

impl CatalogTable {
    pub fn map(&self) -> Option<&Arc<ClusterMap>> {
        self.map.as_ref()
    }

    pub fn place(&self, topic: &str) -> Option<&Arc<TopicPlace>> {
        self.places.get(topic)
    }

    pub fn shared_topics(&self) -> &BTreeMap<(String, String), usize> {
        &self.shared_topics
    }

    /// The latest revision.
    pub fn revision(&self) -> Position {
        self.journal.last_key_value().map_or(Position::ZERO, |(revision, _)| *revision).max(self.forgotten)
    }

    /// The latest revision that was about `subject`, unless it has been forgotten.
    pub fn revision_of(&self, subject: &Subject) -> Option<Position> {
        self.revisions.get(subject).copied()
    }

    pub fn journal_after(&self, revision: Position) -> impl Iterator<Item = (&Position, &Subject)> {
        self.journal.range((Bound::Excluded(revision), Bound::Unbounded))
    }

    /// The revision up to which the journal lacks deletions.
    pub fn forgotten(&self) -> Position {
        self.forgotten
    }

    /// The cluster whose catalog this shard has followed, and up to which revision.
    pub fn followed(&self) -> Option<(u64, Position)> {
        self.followed
    }

    /// `exists` says whether there is a topic or a group for a subject.
    pub(super) fn apply(&mut self, event: CatalogEvent, exists: impl Fn(&Subject) -> bool) -> Result<(), Malformed> {
        match event {
            CatalogEvent::Map(map) => self.map = Some(from_json(&map)?),
            CatalogEvent::Placed { topic, place } => {
                self.put_place(topic, place.as_deref().map(from_json).transpose()?)
            }
            CatalogEvent::Revised { revision, subject } => {
                if let Some(earlier) = self.revisions.insert(subject.clone(), revision) {
                    self.journal.remove(&earlier);
                }
                self.journal.insert(revision, subject);
            }
            CatalogEvent::Forgotten(through) => {
                self.forgotten = through;
                for (_, subject) in self.journal.extract_if(..=through, |_, subject| !exists(subject)) {
                    self.revisions.remove(&subject);
                }
            }
            CatalogEvent::Followed { cluster, revision } => self.followed = Some((cluster, revision)),
        }
        Ok(())
    }

    fn put_place(&mut self, topic: String, place: Option<Arc<TopicPlace>>) {
        for pair in self.places.remove(&topic).iter().flat_map(|old| pairs(old)) {
            self.shared_topics.entry(pair).and_modify(|count| *count -= 1);
        }
        let Some(place) = place else { return };
        for pair in pairs(&place) {
            *self.shared_topics.entry(pair).or_default() += 1;
        }
        self.places.insert(topic, place);
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        // It comes before the journal, from which it would drop entries.
        let forgotten = (self.forgotten > Position::ZERO).then_some(CatalogEvent::Forgotten(self.forgotten));
        let map = self.map.iter().map(|map| CatalogEvent::Map(to_json(map)));
        let places = self.places.iter();
        let places =
            places.map(|(topic, place)| CatalogEvent::Placed { topic: topic.clone(), place: Some(to_json(place)) });
        let journal = self.journal.iter();
        let journal = journal.map(|(&revision, subject)| CatalogEvent::Revised { revision, subject: subject.clone() });
        let followed = self.followed.map(|(cluster, revision)| CatalogEvent::Followed { cluster, revision });
        forgotten.into_iter().chain(map).chain(places).chain(journal).chain(followed).map(Change::Catalog)
    }
}

fn pairs(place: &TopicPlace) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for (index, first) in place.shards.iter().enumerate() {
        let partners = if place.shards.len() <= MAX_PAIRED_WIDTH { usize::MAX } else { 1 };
        pairs.extend(place.shards.iter().skip(index).take(partners).map(|second| (first.clone(), second.clone())));
    }
    pairs
}
