//! How the catalog takes in what a shard has and it lacks: what first use has made, and what an adopted folder brings.

use ogive_model::access::User;
use ogive_model::attribute::{EXPIRY, OWN};
use ogive_model::{ErrorKind, GroupSettings, Position, Result, TopicSettings, ensure, name};
use serde::{Deserialize, Serialize};

use super::{Catalog, topics};
use crate::definitions::groups::log_group;
use crate::definitions::topic_changes::check_queue_count;
use crate::definitions::users::log_user;
use crate::engine::{Pending, Step};
use crate::state::State;
use crate::state::catalog::{OffsetsDeleted, Subject};
use crate::state::change::to_json;

/// Some of a shard's definitions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The shard.
    pub shard: String,
    /// It had carried out the catalog's deletions up to this revision. Nothing means that none concerns it yet.
    pub followed: Option<Position>,
    /// Its topics.
    pub topics: Vec<ReportedTopic>,
    /// Its groups.
    pub groups: Vec<GroupSettings>,
    /// Its users.
    pub users: Vec<User>,
}

/// A topic that a shard has.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedTopic {
    /// Its settings there.
    pub settings: TopicSettings,
    /// A producer has just made it, and has been told of the shards on which a new topic of that name would lie.
    pub is_by_producer: bool,
}

impl Report {
    /// Whether it says nothing.
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.groups.is_empty() && self.users.is_empty()
    }
}

impl Catalog {
    /// Refuses a folder that has one of the cluster's topics, groups or users with other settings.
    pub fn check_agrees(&self, report: &Report) -> Result<()> {
        let Some(conflict) = first_conflict(&self.engine.state(), report) else { return Ok(()) };
        let shard = &report.shard;
        Err(ErrorKind::TooLate
            .because(format!("{shard} and the cluster differ in {conflict}: make them the same first")))
    }

    /// Adds what the catalog lacks. What it has keeps its settings, but for a topic's numbers of queues, which never fall
    /// below those of a shard that has it.
    pub fn take_report(&self, report: Report) -> Pending<()> {
        self.engine.write(to_json(&report).len(), move |step| {
            let Report { shard, followed, topics, groups, users } = report;
            let is_known = topics::map_of(step)?.shards.contains_key(&shard);
            ensure!(is_known, Invalid, "the cluster has no shard {shard:.200}");
            let is_recent = followed.is_none_or(|followed| followed >= step.state.catalog.forgotten());
            ensure!(is_recent, Busy, "{shard} has yet to follow the catalog");
            // The shard is about to delete such a one too, so it must not come back.
            let is_deleted =
                |step: &Step<'_>, subject| followed.is_some() && step.state.catalog.revision_of(&subject) > followed;
            let is_group_deleted = |step: &Step<'_>, group: &str, offsets| {
                is_deleted(step, Subject::GroupDeleted { group: group.into(), offsets })
            };
            for topic in topics {
                let name = &topic.settings.name;
                let has_gone_with_group =
                    name::group_of(name).is_some_and(|group| is_group_deleted(step, group, OffsetsDeleted::Everywhere));
                let subject = Subject::TopicDeleted { topic: name.clone(), shard: shard.clone() };
                if !has_gone_with_group && !is_deleted(step, subject) {
                    take_topic(step, &shard, topic)?;
                }
            }
            for group in groups {
                let has_gone = followed.is_some_and(|followed| was_group_deleted(step.state, &group.name, followed));
                if !has_gone && step.state.groups.get(&group.name).is_none() {
                    log_group(step, &group)?;
                }
            }
            for user in users {
                if step.state.users.get(&user.name).is_none() {
                    log_user(step, user)?;
                }
            }
            Ok(())
        })
    }
}

fn was_group_deleted(state: &State, name: &str, after: Position) -> bool {
    let mut later = state.catalog.journal_after(after);
    later.any(|(_, subject)| matches!(subject, Subject::GroupDeleted { group, .. } if group == name))
}

fn take_topic(step: &mut Step<'_>, shard: &str, topic: ReportedTopic) -> Result<()> {
    let reported = topic.settings;
    name::check_topic(&reported.name)?;
    check_queue_count(&reported)?;
    let mut place = topics::place_of(step, &reported.name);
    let is_new = place.shards.is_empty();
    place.shards.insert(shard.into());
    if reported.static_queues.is_some() {
        place.static_parts.insert(shard.into(), reported.clone());
    }
    let map = topics::map_of(step)?;
    if is_new
        && topic.is_by_producer
        && let Ok(width) = map.default_width()
    {
        let mut told = Default::default();
        map.spread(&reported.name, width, &mut told)?;
        // A producer that has gone by another route, such as an old name server's, gets no more than it has made.
        if told.contains(shard) {
            place.shards = told;
        }
    }
    let settings = match step.state.topics.get(&reported.name) {
        Some(known) => TopicSettings {
            read_queues: known.settings.read_queues.max(reported.read_queues),
            write_queues: known.settings.write_queues.max(reported.write_queues),
            ..known.settings.clone()
        },
        None => as_operators_set_it(&reported),
    };
    topics::log(step, settings, place)?;
    Ok(())
}

/// Without what holds for one shard only.
fn as_operators_set_it(settings: &TopicSettings) -> TopicSettings {
    let mut settings = TopicSettings { static_queues: None, ..settings.clone() };
    settings.attributes.retain(|name, value| name != EXPIRY || value != OWN);
    settings
}

fn first_conflict(state: &State, report: &Report) -> Option<String> {
    for ReportedTopic { settings, .. } in &report.topics {
        let Some(known) = state.topics.get(&settings.name) else { continue };
        let name = &settings.name;
        let is_static = state.catalog.place(name).is_some_and(|place| !place.static_parts.is_empty());
        if is_static != settings.static_queues.is_some() {
            return Some(format!("whether topic {name} is static"));
        }
        if !is_static && let Some(difference) = difference(&as_operators_set_it(settings), &known.settings) {
            return Some(format!("topic {name}: {difference}"));
        }
    }
    for settings in &report.groups {
        if let Some(difference) =
            state.groups.get(&settings.name).and_then(|known| difference(settings, &known.settings))
        {
            return Some(format!("group {}: {difference}", settings.name));
        }
    }
    let differs = |user: &&User| state.users.get(&user.name).is_some_and(|known| **known != **user);
    report.users.iter().find(differs).map(|user| format!("the password or the grants of user {}", user.name))
}

/// The first setting in which two differ, by the name that Apache's tools give it.
fn difference<T: Serialize + PartialEq>(own: &T, known: &T) -> Option<String> {
    if own == known {
        return None;
    }
    let fields = |settings: &T| match serde_json::to_value(settings) {
        Ok(serde_json::Value::Object(fields)) => fields,
        _ => unreachable!("settings are a JSON object"),
    };
    let known = fields(known);
    let mut differing = fields(own).into_iter().filter_map(|(name, value)| {
        let theirs = known.get(&name).filter(|theirs| **theirs != value)?;
        Some(format!("{name} is {:.200} here and {:.200} there", value.to_string(), theirs.to_string()))
    });
    Some(differing.next().unwrap_or_else(|| "its settings".into()))
}
