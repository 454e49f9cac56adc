//! The lists of all topics and of all groups, with their settings.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use ogive_model::Result;
use ogive_protocol::body::{DataVersion, GroupConfig, GroupTable, TopicConfig, TopicTable, page};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_service::Operation;
use ogive_service::operations::{Definitions, FindGroup, ListGroups, ListTopics};
use serde::Serialize;

use super::page::Pager;
use crate::request::Request;

/// A table of RocketMQ's, and the fields by which Apache's tools page through it.
trait Table: Serialize {
    type Entry: Serialize;
    /// How many entries the tool has.
    const SEEN: &'static str;
    /// How many there are.
    const TOTAL: &'static str;

    fn new(data_version: DataVersion, entries: BTreeMap<String, Self::Entry>) -> Self;
}

impl Table for TopicTable {
    type Entry = TopicConfig;
    const SEEN: &'static str = "topicSeq";
    const TOTAL: &'static str = "totalTopicNum";

    fn new(data_version: DataVersion, topic_config_table: BTreeMap<String, TopicConfig>) -> Self {
        Self { data_version, topic_config_table, ..Self::default() }
    }
}

impl Table for GroupTable {
    type Entry = GroupConfig;
    const SEEN: &'static str = "groupSeq";
    const TOTAL: &'static str = "totalGroupNum";

    fn new(data_version: DataVersion, subscription_group_table: BTreeMap<String, GroupConfig>) -> Self {
        Self { data_version, subscription_group_table, ..Self::default() }
    }
}

pub(super) fn topics(request: &mut Request<'_>) -> Result<()> {
    list::<TopicTable, _>(request, ListTopics)
}

pub(super) fn groups(request: &mut Request<'_>) -> Result<()> {
    match request.optional_text(page::ONLY) {
        Some(group) => list::<GroupTable, _>(request, FindGroup { group }),
        None => list::<GroupTable, _>(request, ListGroups),
    }
}

fn list<T: Table, S: Into<T::Entry> + 'static>(
    request: &mut Request<'_>,
    operation: impl Operation<Reply = Definitions<S>>,
) -> Result<()> {
    let seen = request.optional(T::SEEN)?;
    let mut pager = Pager::new(request);
    pager.is_paged |= seen.is_some();
    let session = request.client.session.clone();
    let now_ms = session.service().now_ms();
    request.call_then(operation, async move |definitions| {
        session.off_the_worker(move || page_of::<T, S>(definitions, pager, seen, now_ms)).await
    })
}

fn page_of<T: Table, S: Into<T::Entry>>(
    mut definitions: Definitions<S>,
    mut pager: Pager,
    seen: Option<usize>,
    now_ms: i64,
) -> Command {
    definitions.names.retain(|name| !pager.has_sent(name));
    let names = &definitions.names;
    let mut entries = BTreeMap::new();
    for (index, name) in names.iter().enumerate().skip(seen.unwrap_or(0)) {
        // It may have been deleted meanwhile.
        let Some(entry) = definitions.settings(index).map(Into::into) else { continue };
        // Apache's tools do not come back for a single entry.
        let is_last = index + 1 == names.len();
        if !is_last && !pager.admits(name, name.len() + json::to_vec(&entry).len()) {
            break;
        }
        entries.insert(name.clone(), entry);
    }

    if seen.is_none() {
        let version = DataVersion { counter: definitions.version.0 as i64, state_version: 0, timestamp: now_ms };
        return pager.reply(&T::new(version, entries));
    }
    // Apache's tools start over when the version changes, so for them it changes only with the names.
    let mut hasher = DefaultHasher::new();
    names.hash(&mut hasher);
    let version = DataVersion { counter: (hasher.finish() >> 1) as i64, ..DataVersion::default() };
    pager.reply(&T::new(version, entries)).field(T::TOTAL, names.len())
}
