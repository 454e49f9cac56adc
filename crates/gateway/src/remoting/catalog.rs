//! The lists of all topics and of all groups, with their settings.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use ogive_broker::{Broker, Resource, Result, Viewer};
use ogive_protocol::body::{DataVersion, GroupTable, TopicTable, page};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::page::Pager;
use super::{Answer, Context};

/// The fields by which Apache's tools page through a table: how many entries they have, and how many there are.
struct Counting {
    seen: &'static str,
    total: &'static str,
}

const TOPICS: Counting = Counting { seen: "topicSeq", total: "totalTopicNum" };
const GROUPS: Counting = Counting { seen: "groupSeq", total: "totalGroupNum" };

/// Answers with a page of the settings of `names`.
fn table<T: serde::Serialize, B: serde::Serialize>(
    broker: &Broker,
    request: &Command,
    counting: &Counting,
    mut names: Vec<String>,
    settings: impl Fn(&str) -> Result<T>,
    body: impl FnOnce(DataVersion, BTreeMap<String, T>) -> B,
) -> Answer {
    let seen: Option<usize> = request.header.fields.optional(counting.seen)?;
    let mut pager = Pager::new(request);
    pager.is_paged |= seen.is_some();
    names.retain(|name| !pager.has_sent(name));
    names.sort_unstable();
    let mut entries = BTreeMap::new();
    for (index, name) in names.iter().enumerate().skip(seen.unwrap_or(0)) {
        // It may have been deleted meanwhile.
        let Ok(entry) = settings(name) else { continue };
        // Apache's tools do not come back for a single entry.
        let is_last = index + 1 == names.len();
        if !is_last && !pager.admits(name, name.len() + json::to_vec(&entry).len()) {
            break;
        }
        entries.insert(name.clone(), entry);
    }
    if seen.is_none() {
        let version = DataVersion { counter: broker.committed() as i64, state_version: 0, timestamp: broker.now_ms() };
        return Ok(pager.reply(&body(version, entries)));
    }
    // They start over when the version changes, so it changes only with the names.
    let mut hasher = DefaultHasher::new();
    names.hash(&mut hasher);
    let version = DataVersion { counter: (hasher.finish() >> 1) as i64, ..DataVersion::default() };
    Ok(pager.reply(&body(version, entries)).field(counting.total, names.len()))
}

pub(super) async fn topics(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let request = request.clone();
    let viewer = viewer.clone();
    let list = move |broker: &Broker| {
        let mut names = broker.topic_names();
        names.retain(|name| viewer.lists(Resource::Topic(name)));
        let body =
            |data_version, topic_config_table| TopicTable { data_version, topic_config_table, ..TopicTable::default() };
        table(broker, &request, &TOPICS, names, |name| broker.topic(name), body)
    };
    context.off_the_worker(list).await
}

pub(super) async fn groups(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let request = request.clone();
    let viewer = viewer.clone();
    let list = move |broker: &Broker| {
        let only = request.header.fields.get(page::ONLY);
        let mut names = only.map_or_else(|| broker.group_names(), |name| vec![name.into()]);
        names.retain(|name| only.is_some() || viewer.lists(Resource::Group(name)));
        let body = |data_version, subscription_group_table| GroupTable {
            data_version,
            subscription_group_table,
            ..GroupTable::default()
        };
        table(broker, &request, &GROUPS, names, |name| broker.group(name), body)
    };
    context.off_the_worker(list).await
}
