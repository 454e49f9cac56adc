//! Writes a store in Apache's layout, and reads what an import made of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ogive_broker::Seed;
use ogive_import::{Import, Report};
use ogive_model::message::{Message, Stamp, property};
use ogive_model::{Offset, Position};
use ogive_protocol::body::{TopicConfig, TopicTable};
use ogive_protocol::json;
use ogive_store::{Options, Record, Wait};
use tempfile::TempDir;

pub const LOG_FILE_BYTES: u64 = 4096;
/// 50 entries.
const QUEUE_FILE_BYTES: u64 = 1000;
pub const START_MS: i64 = 1_700_000_000_000;

pub struct Apache {
    home: TempDir,
    pub import: Import,
    pub topics: BTreeMap<String, TopicConfig>,
    pub ends: BTreeMap<(String, u32), u64>,
    pub position: u64,
    pub now_ms: i64,
    /// Whether messages get their entries, as they do until a crash.
    pub listing: bool,
    pub dledger: bool,
}

/// Writes into the file for `position`, which is created in its full size.
fn put(folder: &Path, file_bytes: u64, position: u64, bytes: &[u8]) {
    fs::create_dir_all(folder).unwrap();
    let path = folder.join(format!("{:020}", position / file_bytes * file_bytes));
    let file = File::options().create(true).truncate(false).write(true).open(path).unwrap();
    file.set_len(file_bytes).unwrap();
    file.write_all_at(bytes, position % file_bytes).unwrap();
}

impl Apache {
    pub fn with_topics(topics: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let import = Import {
            from: home.path().join("store"),
            log_folders: Vec::new(),
            to: Options { segment_bytes: 16 << 10, ..Options::new(home.path().join("data")) },
            store_host: None,
            skip_damaged: false,
            peers: Vec::new(),
        };
        let topics = topics.iter().map(|topic| (topic.to_string(), TopicConfig::new(*topic, 4))).collect();
        let ends = BTreeMap::new();
        let apache = Self { home, import, topics, ends, position: 0, now_ms: START_MS, listing: true, dledger: false };
        apache.save_topics();
        apache
    }

    pub fn save_topics(&self) {
        let table = TopicTable { topic_config_table: self.topics.clone(), ..TopicTable::default() };
        self.write("config/topics.json", json::to_vec(&table));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("store").join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn overwrite_log(&self, position: u64, bytes: &[u8]) {
        put(&self.path(if self.dledger { "dledger-n0/data" } else { "commitlog" }), LOG_FILE_BYTES, position, bytes);
    }

    /// Stores a message whose id is its body, and returns its position.
    pub fn send(&mut self, topic: &str, queue: u32, body: &str) -> u64 {
        self.store(topic, queue, body, &[], 0)
    }

    /// Stores the messages of [`numbered`], and returns their positions.
    pub fn send_numbered(&mut self, topic: &str, queue: u32, count: u64) -> Vec<u64> {
        numbered(0..count).iter().map(|body| self.send(topic, queue, body)).collect()
    }

    /// Copies of a message have its body. `tag` goes into its entry.
    pub fn store(&mut self, topic: &str, queue: u32, body: &str, more: &[(&str, &str)], tag: i64) -> u64 {
        let end = self.ends.entry((topic.into(), queue)).or_default();
        let offset = *end;
        *end += 1;
        let properties = property::with(&property::with("", &[("UNIQ_KEY", body), ("KEYS", "a b")]), more);
        self.now_ms += 1;
        let mut message = Message {
            topic,
            stamp: Stamp { queue, offset: Offset(offset), position: Position::ZERO, stored_ms: self.now_ms },
            flag: 7,
            system_flag: 0,
            born_ms: START_MS,
            born_host: "[::1]:1".parse().unwrap(),
            store_host: "127.0.0.1:10911".parse().unwrap(),
            reconsume_times: 0,
            half_position: Position::ZERO,
            body: body.as_bytes(),
            properties: &properties,
        };

        let size = message.size() as u32;
        let left = (LOG_FILE_BYTES - self.position % LOG_FILE_BYTES) as u32;
        let header = if self.dledger { 48 } else { 0 };
        if header + size + 8 > left {
            let blank = if self.dledger { [u32::MAX, left] } else { [left, 0xCBD4_3194] };
            self.overwrite_log(self.position, blank.map(u32::to_be_bytes).as_flattened());
            self.position += u64::from(left);
        }

        let mut bytes = [1, header + size].map(u32::to_be_bytes).concat();
        bytes.resize(header as usize, 0);
        let position = self.position + u64::from(header);
        message.stamp.position = Position(position);
        message.encode(&mut bytes);
        self.overwrite_log(self.position, &bytes);
        self.position += bytes.len() as u64;

        if self.listing {
            let entry = [&position.to_be_bytes()[..], &size.to_be_bytes(), &tag.to_be_bytes()].concat();
            put(&self.path(&format!("consumequeue/{topic}/{queue}")), QUEUE_FILE_BYTES, offset * 20, &entry);
        }
        position
    }

    pub fn run(&self) -> Report {
        self.import.run(|_| {}).unwrap()
    }

    pub fn refusal(&self) -> String {
        format!("{:#}", self.import.run(|_| {}).unwrap_err())
    }

    pub fn imported(&self) -> Imported {
        Imported(Seed::open(&self.import.to).unwrap())
    }
}

/// Every file under a folder, with its contents.
pub fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(contents(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

pub struct Imported(pub Seed);

fn body(record: Record<'_>) -> String {
    String::from_utf8_lossy(Message::decode(&mut record.payload()).unwrap().body).into()
}

impl Imported {
    pub fn bounds(&self, topic: &str, queue: u32) -> Range<u64> {
        let bounds = self.0.store().bounds(self.0.queue(topic, queue).unwrap());
        bounds.start.0..bounds.end.0
    }

    pub fn read<T>(&self, topic: &str, queue: u32, offset: u64, take: impl FnOnce(Record<'_>) -> T) -> Option<T> {
        let store = self.0.store();
        let entry = store.entries(self.0.queue(topic, queue).unwrap(), Offset(offset), 1, Wait::Yes).unwrap()[0];
        if entry.is_lost() {
            return None;
        }
        Some(store.read_one(entry, Wait::Yes, take).unwrap())
    }

    pub fn bodies(&self, topic: &str, queue: u32) -> Vec<String> {
        self.bounds(topic, queue).map(|offset| self.read(topic, queue, offset, body).unwrap_or("lost".into())).collect()
    }

    /// Each with the time from the start until it is due.
    pub fn timers(&self) -> Vec<(String, i64)> {
        let store = self.0.store();
        let timers = store.due_timers(i64::MAX - 1, 1000).unwrap().timers;
        timers
            .iter()
            .map(|timer| (store.read_one(timer.entry(), Wait::Yes, body).unwrap(), timer.due_ms - START_MS))
            .collect()
    }

    pub fn offset(&self, group: &str, topic: &str, queue: u32) -> Option<u64> {
        let offset = self.0.offset(group, self.0.queue(topic, queue).unwrap())?;
        Some(offset.0)
    }
}

pub fn numbered(numbers: Range<u64>) -> Vec<String> {
    numbers.map(|number| format!("m{number}")).collect()
}

#[track_caller]
pub fn assert_names(texts: &[String], parts: &[&str]) {
    for part in parts {
        assert!(texts.iter().any(|text| text.contains(part)), "{part:?} is not in {texts:#?}");
    }
}
