//! The files in Apache's `config` folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use ogive_model::Offset;
use ogive_protocol::body::{GroupTable, TopicTable};
use ogive_protocol::json;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::files::{self, u64_at};

/// No import is possible if one of these folders is a RocksDB database.
const VITAL_FOLDERS: [&str; 6] = [
    "consumequeue",
    "config/topics",
    "config/subscriptionGroups",
    "config/consumerOffsets",
    "config/rdb",
    "config/metadata",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Offsets<T: Default> {
    offset_table: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StaticTopics {
    topic_queue_mapping_table: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestModes {
    /// By topic, then by group.
    message_request_mode_map: BTreeMap<String, BTreeMap<String, RequestMode>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestMode {
    mode: String,
}

#[derive(Debug)]
pub struct Config {
    pub topics: TopicTable,
    pub groups: GroupTable,
    /// By `topic@group`, then by queue, as Java writes them: a negative one means that there is none.
    pub offsets: BTreeMap<String, BTreeMap<i32, i64>>,
    /// The next offset to deliver of each delay level.
    pub delays: BTreeMap<u32, Offset>,
    /// Timers have fired up to this time, as far as they lie before this offset.
    pub timers: (i64, Offset),
}

impl Config {
    pub fn load(store: &Path, omissions: &mut Vec<String>) -> Result<Self> {
        if let Some(database) = VITAL_FOLDERS.iter().map(|name| store.join(name)).find(|path| is_database(path)) {
            bail!("{} is a RocksDB database, which cannot be read", database.display());
        }
        let folder = store.join("config");
        let topics: TopicTable = load(&folder, "topics.json", omissions)?;
        ensure!(
            !topics.topic_config_table.is_empty(),
            "{} is not the store of an Apache RocketMQ broker, or config/topics.json is lost",
            store.display()
        );
        let groups: GroupTable = load(&folder, "subscriptionGroup.json", omissions)?;
        let offsets: Offsets<_> = load(&folder, offsets_file(&folder), omissions)?;
        let delays: Offsets<_> = load(&folder, "delayOffset.json", omissions)?;
        // A broker without timers has no such file, and none has fired.
        let timer_check = files::read(&folder.join("timercheck"))?;
        let fired_ms = u64_at(&timer_check, 0).unwrap_or(0) as i64;
        let unread = u64_at(&timer_check, 16).map_or(Offset::ZERO, Offset);

        note_omitted_settings(&folder, &groups, omissions)?;
        note_omitted_stores(store, omissions)?;
        Ok(Self {
            topics,
            groups,
            offsets: offsets.offset_table,
            delays: delays.offset_table,
            timers: (fired_ms, unread),
        })
    }

    pub fn offset(&self, topic: &str, group: &str, queue: u32) -> Option<Offset> {
        let offsets = self.offsets.get(&format!("{topic}@{group}"))?;
        let offset = *offsets.get(&i32::try_from(queue).ok()?)?;
        u64::try_from(offset).ok().map(Offset)
    }
}

fn is_database(folder: &Path) -> bool {
    folder.join("CURRENT").exists()
}

/// With `enableLmq` a broker keeps all offsets in a file of their own, and leaves the usual one as it was.
fn offsets_file(folder: &Path) -> &'static str {
    const WITH_LMQ: &str = "lmqConsumerOffset.json";
    const USUAL: &str = "consumerOffset.json";
    if last_written(folder, WITH_LMQ) > last_written(folder, USUAL) { WITH_LMQ } else { USUAL }
}

fn last_written(folder: &Path, name: &str) -> Option<SystemTime> {
    let modified = |name: &str| folder.join(name).metadata().ok()?.modified().ok();
    modified(name).max(modified(&format!("{name}.bak")))
}

/// A file, or the version before it if a crash came while it was being written. Without either, it is empty.
fn load<T: DeserializeOwned + Default>(folder: &Path, name: &str, omissions: &mut Vec<String>) -> Result<T> {
    let newest = match parse(&folder.join(name)) {
        Ok(Some(newest)) => return Ok(newest),
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        Ok(None) => Ok(T::default()),
        Err(malformed) => Err(malformed),
    };
    let Some(earlier) = parse(&folder.join(format!("{name}.bak")))? else { return newest };
    omissions.push(format!("the last changes to config/{name}, which is empty or cut short: {name}.bak was read"));
    Ok(earlier)
}

/// Gives nothing if the file is missing or blank.
fn parse<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = files::read(path)?;
    let text = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    if text.iter().all(|byte| *byte <= b' ') {
        return Ok(None);
    }
    json::from_slice(text).map(Some).with_context(|| path.display().to_string())
}

fn note_omitted_settings(folder: &Path, groups: &GroupTable, omissions: &mut Vec<String>) -> Result<()> {
    let static_topics: StaticTopics = load(folder, "topicQueueMapping.json", omissions)?;
    for topic in static_topics.topic_queue_mapping_table.keys() {
        omissions.push(format!("the mapping of static topic {topic}: it is a plain one"));
    }
    let request_modes: RequestModes = load(folder, "messageRequestMode.json", omissions)?;
    for (topic, modes) in &request_modes.message_request_mode_map {
        for (group, _) in modes.iter().filter(|(_, request)| request.mode == "POP") {
            omissions.push(format!("that {group} pops {topic}: run mqadmin setConsumeMode"));
        }
    }
    for (group, topics) in &groups.forbidden_table {
        for (topic, _) in topics.iter().filter(|(_, flags)| **flags != 0) {
            omissions.push(format!("that group {group} is forbidden to read {topic}"));
        }
    }
    Ok(())
}

fn note_omitted_stores(store: &Path, omissions: &mut Vec<String>) -> Result<()> {
    if is_database(&store.join("config/users")) || is_database(&store.join("config/acls")) {
        omissions.push("any users and policies, which are in RocksDB: create them again".into());
    }
    let other_queues =
        [("batchconsumequeue", "messages of batch queues"), ("compaction/compactionCq", "compacted messages")];
    for (name, what) in other_queues {
        for topic in files::list(&store.join(name))?.keys() {
            omissions.push(format!("the {what} of topic {topic}"));
        }
    }
    // Its folder is there whether or not it is used, and an empty database has no sorted file.
    for name in ["kvStore", "rocksdbstore"] {
        if files::list(&store.join(name))?.keys().any(|file| file.ends_with(".sst")) {
            omissions.push(format!("any leases, timers and transactions in the RocksDB database {name}"));
        }
    }
    Ok(())
}
