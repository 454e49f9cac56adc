//! A shard's side of its cluster's catalog: writing what that wants into its own log, and finding what that lacks.

use std::sync::Arc;

use ogive_model::attribute::{EXPIRY, OWN};
use ogive_model::cluster::ShardEntry;
use ogive_model::{Position, Result, TopicSettings, ensure};
use tokio::sync::watch;

use super::{Catalog, Report, ReportedTopic, Revised, Revisions};
use crate::definitions::groups::{GroupDeletion, delete_group, replace_group};
use crate::definitions::topic_changes::{delete_topic, log_topic};
use crate::engine::{Engine, Pending, Step};
use crate::state::Change;
use crate::state::catalog::{CatalogEvent, Defined, OffsetsDeleted};
use crate::state::change::to_json;

/// A report ends once it has so many entries, or so many bytes of groups, whose function filters may be large.
const REPORT_ENTRIES: usize = 256;
const REPORT_BYTES: usize = 256 << 10;

/// How a shard follows a catalog. Only its leader does.
pub struct Follower {
    engine: Arc<Engine>,
    /// Queues a write of the commits that are not in the log yet.
    log_noted_commits: Box<dyn Fn() + Send + Sync>,
}

impl Follower {
    pub(crate) fn new(engine: Arc<Engine>, log_noted_commits: impl Fn() + Send + Sync + 'static) -> Self {
        Self { engine, log_noted_commits: Box::new(log_noted_commits) }
    }

    /// The revision of this cluster's catalog up to which the log says that the shard has followed it.
    pub fn followed(&self, cluster: u64) -> Option<Position> {
        let (own, revision) = self.engine.state().catalog.followed()?;
        (own == cluster).then_some(revision)
    }

    /// Changes whenever the shard has made a topic or a group by itself.
    pub fn watch_first_uses(&self) -> watch::Receiver<()> {
        self.engine.watch_definitions()
    }

    /// Writes those of the catalog's committed changes that concern the shard. If there are none, nothing is written, so
    /// that a large cluster is not kept busy by what happens elsewhere.
    pub fn follow(&self, cluster: u64, entry: &ShardEntry, read: Revisions) -> Option<Pending<()>> {
        let own = self.engine.name();
        let mut changes = read.changes;
        changes.retain(|(revision, change)| match change {
            Revised::Topic(_, place) => place.shards.contains(own) && !place.static_parts.contains_key(own),
            Revised::Group(_) => true,
            Revised::TopicDeleted { shard, .. } => shard == own && *revision > entry.since,
            Revised::GroupDeleted { .. } => *revision > entry.since,
        });
        if changes.is_empty() && self.followed(cluster).is_some() {
            return None;
        }
        if changes.iter().any(|(_, change)| matches!(change, Revised::GroupDeleted { .. })) {
            // Commits that came before must not bring the group back afterwards.
            (self.log_noted_commits)();
        }
        Some(self.engine.write(changes.len() << 10, move |step| {
            ensure!(step.has_format_2(), Disabled, "a shard follows the catalog once all its nodes are upgraded");
            // An earlier try may have been committed after all, and no deletion may be carried out twice.
            let done = step.state.catalog.followed().filter(|(own, _)| *own == cluster).map(|(_, revision)| revision);
            for (_, change) in changes.into_iter().filter(|(revision, _)| Some(*revision) > done) {
                apply(step, change)?;
            }
            if Some(read.through) > done {
                step.change(Change::Catalog(CatalogEvent::Followed { cluster, revision: read.through }));
            }
            Ok(())
        }))
    }

    /// Has every topic and group compared with the catalog, as a new leader must.
    pub fn doubt_all(&self) {
        self.engine.with_first_used(|state| {
            let topics = state.topics.iter().map(|topic| Defined::Topic(topic.name().into()));
            let all: Vec<_> = topics.chain(state.groups.names().into_iter().map(Defined::Group)).collect();
            for defined in all {
                state.catalog.first_used.entry(defined).or_default();
            }
        });
    }

    /// Some of what the shard has made and `catalog` lacks. It is empty once all has been looked at. Each is given once, so
    /// call [`Follower::doubt_all`] if a report is lost.
    pub fn next_report(&self, catalog: &Catalog, followed: Position) -> Report {
        let own = self.engine.name();
        let mut report = Report { shard: own.into(), followed: Some(followed), ..Report::default() };
        let mut bytes = 0;
        while report.topics.len() + report.groups.len() < REPORT_ENTRIES && bytes < REPORT_BYTES {
            // The two states are never locked together.
            match self.engine.with_first_used(|state| state.catalog.first_used.pop_first()) {
                None => break,
                Some((Defined::Topic(name), is_by_producer)) => {
                    let Some(topic) = self.engine.state().topics.get(&name).cloned() else { continue };
                    let settings = &topic.settings;
                    let is_listed = catalog.topic(&name).is_some_and(|(_, place)| {
                        let is_static = settings.static_queues.is_some();
                        place.shards.contains(own) && (!is_static || place.static_parts.get(own) == Some(settings))
                    });
                    if !is_listed {
                        report.topics.push(ReportedTopic { settings: settings.clone(), is_by_producer });
                    }
                }
                Some((Defined::Group(name), _)) => {
                    let Some(group) = self.engine.state().groups.get(&name).cloned() else { continue };
                    if catalog.engine.state().groups.get(&name).is_none() {
                        bytes += to_json(&group.settings).len();
                        report.groups.push(group.settings.clone());
                    }
                }
            }
        }
        report
    }

    /// All topics, groups and users of a folder that is to be adopted.
    pub fn all_reports(&self) -> Vec<Report> {
        let state = self.engine.state();
        let empty = Report { shard: self.engine.name().into(), ..Report::default() };
        let topics = state.topics.iter();
        let topics: Vec<_> =
            topics.map(|topic| ReportedTopic { settings: topic.settings.clone(), is_by_producer: false }).collect();
        let groups =
            state.groups.names().into_iter().filter_map(|name| Some(state.groups.get(&name)?.settings.clone()));
        let users = state.users.iter().map(|user| Clone::clone(&**user));

        let mut reports = Vec::new();
        reports.extend(in_parts(topics).into_iter().map(|topics| Report { topics, ..empty.clone() }));
        reports.extend(in_parts(groups).into_iter().map(|groups| Report { groups, ..empty.clone() }));
        reports.extend(in_parts(users).into_iter().map(|users| Report { users, ..empty.clone() }));
        reports
    }
}

fn in_parts<T: serde::Serialize>(entries: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let mut parts: Vec<Vec<T>> = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        let size = to_json(&entry).len();
        match parts.last_mut() {
            Some(part) if part.len() < REPORT_ENTRIES && bytes < REPORT_BYTES => part.push(entry),
            _ => {
                bytes = 0;
                parts.push(vec![entry]);
            }
        }
        bytes += size;
    }
    parts
}

fn apply(step: &mut Step<'_>, change: Revised) -> Result<()> {
    match change {
        Revised::Topic(settings, _) => put_topic(step, settings)?,
        Revised::Group(settings) => {
            if step.state.groups.get(&settings.name).is_none_or(|old| old.settings != *settings) {
                replace_group(step, &settings)?;
            }
        }
        Revised::TopicDeleted { topic, .. } => delete_topic(step, topic),
        Revised::GroupDeleted { group, offsets } => {
            let with_topics = offsets == OffsetsDeleted::Everywhere;
            let with_offsets = with_topics || matches!(&offsets, OffsetsDeleted::On(shard) if shard == step.shard_name);
            delete_group(step, group, GroupDeletion { with_offsets, with_topics });
        }
    }
    Ok(())
}

fn put_topic(step: &mut Step<'_>, mut settings: TopicSettings) -> Result<()> {
    if let Some(old) = step.state.topics.get(&settings.name) {
        if old.settings.static_queues.is_some() {
            return Ok(());
        }
        // The shard has set this by itself, for the messages that it holds.
        if old.settings.attributes.get(EXPIRY).is_some_and(|value| value == OWN) {
            settings.attributes.entry(EXPIRY.into()).or_insert_with(|| OWN.into());
        }
    }
    log_topic(step, settings)?;
    Ok(())
}
