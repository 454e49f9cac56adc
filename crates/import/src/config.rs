//! The files in Apache's `config` folder.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ogive_protocol::body::{GroupTable, TopicTable};
use ogive_protocol::json;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::log::{list, number};

/// Holds the settings of a million topics.
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Offsets<T: Default> {
    offset_table: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Others {
    topic_queue_mapping_table: BTreeMap<String, IgnoredAny>,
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
    /// By `topic@group`, then by queue.
    pub offsets: BTreeMap<String, BTreeMap<i32, i64>>,
    /// The next offset to deliver of each delay level.
    pub delays: BTreeMap<u32, u64>,
    /// Timers have fired up to this time, as far as they lie before this offset.
    pub timers: (i64, u64),
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        read => drop(read.with_context(|| path.display().to_string())?),
    }
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is over {MAX_FILE_BYTES} bytes", path.display());
    Ok(bytes)
}

/// Nothing if the file is missing or blank.
fn parse<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = read(path)?;
    let text = Some(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes));
    let text = text.filter(|text| text.iter().any(|byte| *byte > b' '));
    text.map(json::from_slice).transpose().with_context(|| path.display().to_string())
}

/// A file, or the version before it if a crash came while it was being written.
fn load<T: DeserializeOwned + Default>(folder: &Path, name: &str, omissions: &mut Vec<String>) -> Result<T> {
    let newest = match parse(&folder.join(name)) {
        Ok(Some(newest)) => return Ok(newest),
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        newest => newest,
    };
    let Some(earlier) = parse(&folder.join(format!("{name}.bak")))? else {
        return newest.map(Option::unwrap_or_default);
    };
    omissions.push(format!("the last changes to config/{name}, which is empty or cut short: {name}.bak was read"));
    Ok(earlier)
}

impl Config {
    pub fn load(store: &Path, omissions: &mut Vec<String>) -> Result<Self> {
        let folder = store.join("config");
        let is_database = |name: &&str| store.join(name).join("CURRENT").exists();
        let databases = ["consumequeue", "config/topics", "config/subscriptionGroups", "config/consumerOffsets"];
        if let Some(name) = databases.into_iter().chain(["config/rdb", "config/metadata"]).find(is_database) {
            bail!("{} is a RocksDB database, which cannot be read", store.join(name).display());
        }
        let topics: TopicTable = load(&folder, "topics.json", omissions)?;
        ensure!(
            !topics.topic_config_table.is_empty(),
            "{} is not the store of an Apache RocketMQ broker, or config/topics.json is lost",
            store.display()
        );
        let groups: GroupTable = load(&folder, "subscriptionGroup.json", omissions)?;
        // With enableLmq a broker keeps all offsets in the first, and leaves the other as it was.
        let written = |name: &str| {
            let times =
                [name.into(), format!("{name}.bak")].map(|name| folder.join(name).metadata().ok()?.modified().ok());
            times.into_iter().max().flatten()
        };
        let (with_lmq, plain) = ("lmqConsumerOffset.json", "consumerOffset.json");
        let offsets: Offsets<_> =
            load(&folder, if written(with_lmq) > written(plain) { with_lmq } else { plain }, omissions)?;
        let delays: Offsets<_> = load(&folder, "delayOffset.json", omissions)?;
        let check = read(&folder.join("timercheck"))?;
        let timers = (number::<8>(&check, 0).unwrap_or(0) as i64, number::<8>(&check, 16).unwrap_or(0));

        let mapped = load::<Others>(&folder, "topicQueueMapping.json", omissions)?.topic_queue_mapping_table;
        omissions.extend(mapped.keys().map(|topic| format!("the mapping of static topic {topic}: it is a plain one")));
        for (topic, modes) in load::<Others>(&folder, "messageRequestMode.json", omissions)?.message_request_mode_map {
            let popping = modes.iter().filter(|(_, request)| request.mode == "POP");
            omissions
                .extend(popping.map(|(group, _)| format!("that {group} pops {topic}: run mqadmin setConsumeMode")));
        }
        for (group, topics) in &groups.forbidden_table {
            let forbidden = topics.iter().filter(|(_, flags)| **flags != 0);
            omissions.extend(forbidden.map(|(topic, _)| format!("that group {group} is forbidden to read {topic}")));
        }
        if ["config/users", "config/acls"].iter().any(is_database) {
            omissions.push("any users and policies, which are in RocksDB: create them again".into());
        }
        for (name, what) in
            [("batchconsumequeue", "messages of batch queues"), ("compaction/compactionCq", "compacted messages")]
        {
            omissions.extend(list(&store.join(name))?.keys().map(|topic| format!("the {what} of topic {topic}")));
        }
        // Its folder is there whether or not it is used, and an empty database has no sorted file.
        for name in ["kvStore", "rocksdbstore"] {
            if list(&store.join(name))?.keys().any(|file| file.ends_with(".sst")) {
                omissions.push(format!("any leases, timers and transactions in the RocksDB database {name}"));
            }
        }
        Ok(Self { topics, groups, offsets: offsets.offset_table, delays: delays.offset_table, timers })
    }

    pub fn offset(&self, topic: &str, group: &str, queue: u32) -> Option<u64> {
        (*self.offsets.get(&format!("{topic}@{group}"))?.get(&(queue as i32))?).try_into().ok()
    }
}
