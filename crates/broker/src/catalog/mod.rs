//! A cluster's catalog, which is a shard whose log holds definitions and no messages, and how the other shards follow it.
//!
//! The catalog says what is wanted. Each shard's leader writes what concerns it into its own log, so a shard replays
//! alone. Only a logged deletion deletes: what a shard has and the catalog lacks is reported, and the catalog takes it in.

mod follower;
mod reports;
mod revisions;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_model::cluster::{ClusterMap, TopicPlace};
use ogive_model::{Position, Result, TopicSettings, ensure, name};
use tokio::sync::watch;

pub use self::follower::Follower;
pub use self::reports::{Report, ReportedTopic};
pub use self::revisions::{Revised, Revisions};
pub use self::topics::Width;
use crate::definitions::journal::revise;
use crate::engine::{Engine, Pending, Step};
use crate::state::Change;
use crate::state::catalog::{CatalogEvent, OffsetsDeleted, Subject};
use crate::state::change::to_json;

/// The rules of a shard that is a catalog. Its groups and users are changed as those of any shard.
///
/// What it gives includes changes that are not committed yet, unless a method says otherwise.
pub struct Catalog {
    engine: Arc<Engine>,
}

impl Catalog {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// The cluster's map, once there is one.
    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.engine.state().catalog.map().cloned()
    }

    /// The same, if its last change is known to be committed.
    pub fn committed_map(&self) -> Option<Arc<ClusterMap>> {
        let state = self.engine.state();
        let revision = state.catalog.revision_of(&Subject::Map)?;
        if revision < self.engine.store().committed() { state.catalog.map().cloned() } else { None }
    }

    /// The latest revision.
    pub fn revision(&self) -> Position {
        self.engine.state().catalog.revision()
    }

    /// Changes whenever more of the log is written or committed.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.engine.watch_definitions()
    }

    /// A topic's settings and place, if it exists.
    pub fn topic(&self, name: &str) -> Option<(TopicSettings, Arc<TopicPlace>)> {
        let state = self.engine.state();
        Some((state.topics.get(name)?.settings.clone(), state.catalog.place(name)?.clone()))
    }

    /// For two shards in the order of their names, how many topics lie on both. A shard is paired with itself too.
    pub fn shared_topics(&self) -> BTreeMap<(String, String), usize> {
        self.engine.state().catalog.shared_topics().clone()
    }

    /// Changes the map in one step. `edit` gets the newest, if there is one, and the latest revision. It gives the map as
    /// it is to be, and a result.
    ///
    /// `edit` runs in the sequencer, so it must be quick and must not call the shard.
    pub fn edit_map<T: Send + 'static>(
        &self,
        edit: impl FnOnce(Option<ClusterMap>, Position) -> Result<(ClusterMap, T)> + Send + 'static,
    ) -> Pending<T> {
        self.engine.write(0, move |step| {
            let (map, result) =
                edit(step.state.catalog.map().map(|map| ClusterMap::clone(map)), step.state.catalog.revision())?;
            log_map(step, map);
            Ok(result)
        })
    }

    /// Takes a shard of which no node has a copy out of the map and out of its topics. One that lies nowhere else is deleted.
    pub fn give_up_shard(&self, shard: String) -> Pending<()> {
        self.engine.write(0, move |step| {
            let mut map = ClusterMap::clone(&*topics::map_of(step)?);
            let is_lost = map.shards.remove(&shard).is_some_and(|entry| entry.placement.replicas.is_empty());
            ensure!(
                is_lost,
                Invalid,
                "{shard} has copies, and only a shard that a restore has left out can be given up"
            );
            let names = step.state.topics.iter().map(|topic| topic.name().to_owned());
            let on_it = Vec::from_iter(names.filter(|name| topics::place_of(step, name).shards.contains(&shard)));
            for topic in on_it {
                topics::remove(step, topic, Some(shard.clone()));
            }
            log_map(step, map);
            Ok(())
        })
    }

    /// Deletes a group on every shard. One that does not exist is no error.
    pub fn delete_group(&self, group: String, offsets: OffsetsDeleted) -> Pending<()> {
        self.engine.write(0, move |step| {
            name::check_group(&group)?;
            if offsets == OffsetsDeleted::Everywhere {
                topics::remove(step, name::retry_topic(&group), None);
                topics::remove(step, name::dead_letter_topic(&group), None);
            }
            step.change(Change::GroupDeleted { group: group.clone(), with_offsets: true });
            revise(step, Subject::GroupDeleted { group, offsets });
            Ok(())
        })
    }

    /// Whether the journal holds a deletion up to `revision`.
    pub fn has_deletions_through(&self, revision: Position) -> bool {
        let state = self.engine.state();
        let later = state.catalog.journal_after(state.catalog.forgotten());
        let mut subjects = later.take_while(|(own, _)| **own <= revision).map(|(_, subject)| subject);
        subjects.any(|subject| matches!(subject, Subject::TopicDeleted { .. } | Subject::GroupDeleted { .. }))
    }

    /// Drops the deletions up to `revision`, which every shard must have carried out.
    pub fn forget_deletions(&self, revision: Position) -> Pending<()> {
        self.engine.write(0, move |step| {
            forget_deletions(step, revision);
            Ok(())
        })
    }
}

/// Logs it as the next version, unless it is the present one.
fn log_map(step: &mut Step<'_>, mut map: ClusterMap) {
    if step.state.catalog.map().is_none_or(|old| **old != map) {
        map.version += 1;
        step.change(Change::Catalog(CatalogEvent::Map(to_json(&map))));
        revise(step, Subject::Map);
    }
}

fn forget_deletions(step: &mut Step<'_>, revision: Position) {
    assert!(
        revision <= step.state.catalog.revision(),
        "no shard has followed revision {revision}, which is yet to come"
    );
    if revision > step.state.catalog.forgotten() {
        step.change(Change::Catalog(CatalogEvent::Forgotten(revision)));
    }
}
