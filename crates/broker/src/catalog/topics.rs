//! Creating, changing, widening and deleting the topics of a catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use ogive_model::cluster::{ClusterMap, TopicPlace};
use ogive_model::{ErrorKind, Result, TopicSettings, ensure};

use super::Catalog;
use crate::definitions::check_not_internal;
use crate::definitions::journal::revise;
use crate::definitions::topic_changes::{checked_update, delete_topic, edited_topic, log_topic};
use crate::engine::{Pending, Step};
use crate::state::Change;
use crate::state::catalog::{CatalogEvent, Subject};
use crate::state::change::to_json;
use crate::state::topic_rules::DEDUP_WINDOW;

/// On which shards a topic is to lie. It never loses one that it has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Width {
    /// A new topic gets the usual number, and one that exists stays where it is.
    Usual,
    /// On this many.
    Shards(usize),
    /// On the shard of this name too, as Apache's tools ask of one broker after another.
    With(String),
}

impl Catalog {
    /// As [`crate::Topics::put`], for every shard of the topic. It gives those.
    pub fn put_topic(&self, update: TopicSettings, width: Width) -> Pending<Arc<TopicPlace>> {
        self.engine.write(0, move |step| put(step, update, &width))
    }

    /// As [`crate::Topics::edit`], for every shard of the topic. It gives those.
    pub fn edit_topic(
        &self,
        name: String,
        width: Width,
        edit: impl FnOnce(Option<&TopicSettings>) -> Result<TopicSettings> + Send + 'static,
    ) -> Pending<Arc<TopicPlace>> {
        self.engine.write(0, move |step| {
            let update = edited_topic(step, name, edit)?;
            put(step, update, &width)
        })
    }

    /// Deletes a topic with its messages, on one shard or on all. It gives the shards concerned.
    pub fn delete_topic(&self, name: String, only_on: Option<String>) -> Pending<Vec<String>> {
        self.engine.write(0, move |step| {
            check_not_internal(&name)?;
            if only_on.is_some() || step.state.catalog.place(&name).is_some() {
                return Ok(remove(step, name, only_on));
            }
            // A producer may just have made it, on the shards where a new topic of that name lies.
            let map = map_of(step)?;
            let mut shards = BTreeSet::new();
            map.spread(&name, map.default_width()?, &mut shards)?;
            Ok(shards.into_iter().flat_map(|shard| remove(step, name.clone(), Some(shard))).collect())
        })
    }
}

pub(super) fn map_of(step: &Step<'_>) -> Result<Arc<ClusterMap>> {
    step.state.catalog.map().cloned().ok_or_else(|| ErrorKind::Unavailable.because("the cluster is still forming"))
}

pub(super) fn place_of(step: &Step<'_>, topic: &str) -> TopicPlace {
    step.state.catalog.place(topic).map_or_else(TopicPlace::default, |place| TopicPlace::clone(place))
}

fn put(step: &mut Step<'_>, update: TopicSettings, width: &Width) -> Result<Arc<TopicPlace>> {
    let settings = checked_update(step, TopicSettings { static_queues: None, ..update })?;
    let name = &settings.name;
    let map = map_of(step)?;
    let mut place = place_of(step, name);
    ensure!(place.static_parts.is_empty(), Invalid, "topic {name} is static: `mqadmin updateStaticTopic` changes it");
    match width {
        Width::Usual if place.shards.is_empty() => {
            map.spread(name, usual_width(&map, &settings)?, &mut place.shards)?
        }
        Width::Usual => {}
        Width::Shards(count) => {
            let has = place.shards.len();
            ensure!(*count > 0, Invalid, "a topic lies on at least one shard");
            ensure!(*count >= has, Invalid, "topic {name} lies on {has} shards, and fewer would lose messages");
            map.default_width()?;
            map.spread(name, *count, &mut place.shards)?;
        }
        Width::With(shard) => {
            ensure!(map.shards.contains_key(shard), Invalid, "the cluster has no shard {shard:.200}");
            place.shards.insert(shard.clone());
        }
    }
    log(step, settings, place)
}

/// A topic that deduplicates lies on one shard, because a retry under another broker name would pass its window.
fn usual_width(map: &ClusterMap, settings: &TopicSettings) -> Result<usize> {
    let width = map.default_width()?;
    Ok(if settings.attributes.contains_key(DEDUP_WINDOW) { 1 } else { width })
}

/// Logs settings that have been checked and their place, unless the catalog has both already.
pub(super) fn log(step: &mut Step<'_>, settings: TopicSettings, place: TopicPlace) -> Result<Arc<TopicPlace>> {
    assert!(!place.shards.is_empty(), "topic {} would lie nowhere", settings.name);
    let topic = settings.name.clone();
    let is_same = step.state.topics.get(&topic).is_some_and(|old| old.settings == settings)
        && step.state.catalog.place(&topic).is_some_and(|old| **old == place);
    if !is_same {
        log_topic(step, settings)?;
        step.change(Change::Catalog(CatalogEvent::Placed { topic: topic.clone(), place: Some(to_json(&place)) }));
        revise(step, Subject::Topic(topic));
    }
    Ok(Arc::new(place))
}

/// Takes a topic off one shard or off all, and gives the shards concerned.
///
/// A shard may have made a topic of which the catalog has not heard yet. So the one that is named is always told.
pub(super) fn remove(step: &mut Step<'_>, topic: String, only_on: Option<String>) -> Vec<String> {
    let mut place = place_of(step, &topic);
    let concerned = only_on.map_or_else(|| place.shards.iter().cloned().collect(), |shard| vec![shard]);
    for shard in &concerned {
        place.shards.remove(shard);
        place.static_parts.remove(shard);
        revise(step, Subject::TopicDeleted { topic: topic.clone(), shard: shard.clone() });
    }
    let rest = (!place.shards.is_empty()).then(|| to_json(&place));
    if rest.is_none() {
        delete_topic(step, topic.clone());
    }
    step.change(Change::Catalog(CatalogEvent::Placed { topic, place: rest }));
    concerned
}
