//! The store of an Apache broker. An input is a byte of switches, then the contents of [`FILES`] with [`CUT`] between.

use std::fs;
use std::path::Path;

use ogive_import::Import;
use ogive_model::message::{Message, Stamp, checksum};
use ogive_model::{Offset, Position};
use ogive_store::Options;

use crate::machine::START_MS;
use crate::wire::sample;

const CUT: u8 = 0xFA;
const FIRST: &str = "00000000000000000000";
const TOPICS: [&str; 6] = [
    "t",
    "SCHEDULE_TOPIC_XXXX",
    "rmq_sys_wheel_timer",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "rmq_sys_REVIVE_LOG_c",
];
/// A queue of each of [`TOPICS`] follows, and then the log.
const FILES: [(&str, &[u8]); 6] = [
    ("config/topics.json", br#"{"topicConfigTable":{"t":{"attributes":{"dedup.window":"1m"}}}}"#),
    ("config/subscriptionGroup.json", br#"{"subscriptionGroupTable":{"g":{}}}"#),
    ("config/consumerOffset.json", br#"{"offsetTable":{"t@g":{0:2}}}"#),
    ("config/delayOffset.json", br#"{"offsetTable":{1:0}}"#),
    ("config/timercheck", &[0; 24]),
    ("checkpoint", &[0; 16]),
];
/// The bits of an input's first byte.
const HAS_CRASHED: u8 = 1;
const SKIPS_DAMAGED: u8 = 2;
const HAS_DLEDGER: u8 = 4;
const ENTRY_BYTES: usize = 20;

pub fn stores() -> Vec<Vec<u8>> {
    let pending = "REAL_TOPIC\x01t\x02REAL_QID\x010\x02PGROUP\x01p\x02TIMER_OUT_MS\x015\x02UNIQ_KEY\x01";
    let lease = r#"{"t":"t","c":"g","q":0,"pt":1,"so":0,"n":2,"bm":1,"d":[0,1]}"#;
    // The index of each message's topic, its body, and its properties but for the end, which is its body too.
    let messages = [
        (0, "a", "UNIQ_KEY\x01"),
        (0, "b", ""),
        (1, "c", pending),
        (2, "d", pending),
        (3, "e", pending),
        (4, "7,8", ""),
        (5, lease, "TAGS\x01ck\x02"),
    ];
    let mut log = Vec::new();
    let mut queues = TOPICS.map(|_| Vec::new());
    for (topic, body, properties) in messages {
        let queue = &mut queues[topic];
        let offset = Offset((queue.len() / ENTRY_BYTES) as u64);
        let position = Position(log.len() as u64);
        let stamp = Stamp { queue: 0, offset, position, stored_ms: START_MS / 2 };
        let properties = format!("{properties}{body}");
        let message = Message { stamp, ..sample(TOPICS[topic], body.as_bytes(), &properties) };
        message.encode(&mut log);
        queue.extend([&position.0.to_be_bytes()[..], &(message.size() as u32).to_be_bytes(), &[0; 8]].concat());
    }

    let mut files = Vec::from(FILES.map(|(_, bytes)| bytes.to_vec()));
    for mut queue in queues {
        queue.resize(2 * ENTRY_BYTES, 0);
        files.push(queue);
    }
    files.push(log);
    let store = files.join(&CUT);
    [0, HAS_CRASHED, SKIPS_DAMAGED].map(|switches| [&[switches], &store[..]].concat()).into()
}

pub fn import(input: &[u8]) -> bool {
    let Some((&switches, contents)) = input.split_first() else { return false };
    let home = tempfile::tempdir().unwrap();
    let import = Import {
        from: home.path().join("store"),
        log_folders: Vec::new(),
        to: Options { segment_bytes: 16 << 10, ..Options::new(home.path().join("data")) },
        store_host: None,
        skip_damaged: switches & SKIPS_DAMAGED != 0,
        peers: Vec::new(),
    };
    write_store(&import.from, switches, contents);

    let Err(error) = import.run(|progress| assert!(progress.done <= progress.total)) else { return true };
    // What it reads back at its end is its own work, whatever the store held.
    assert!(!error.to_string().contains("and in the store"), "{error:#}");
    false
}

fn write_store(folder: &Path, switches: u8, contents: &[u8]) {
    let log_folder = if switches & HAS_DLEDGER != 0 { "dledger-n0/data" } else { "commitlog" };
    let log = format!("{log_folder}/{FIRST}");
    let mut names = Vec::from(FILES.map(|(name, _)| name.to_owned()));
    names.extend(TOPICS.map(|topic| format!("consumequeue/{topic}/0/{FIRST}")));
    names.push(log.clone());

    for (name, bytes) in names.iter().zip(contents.splitn(names.len(), |byte| *byte == CUT)) {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, if *name == log { with_checksums(bytes) } else { bytes.into() }).unwrap();
    }
    if switches & HAS_CRASHED != 0 {
        fs::write(folder.join("abort"), "").unwrap();
    }
}

/// Makes the checksum of each body right.
fn with_checksums(log: &[u8]) -> Vec<u8> {
    let mut mended = log.to_vec();
    let mut rest = log;
    while let at = log.len() - rest.len()
        && let Ok(message) = Message::decode(&mut rest)
    {
        mended[at + 8..at + 12].copy_from_slice(&checksum(message.body).to_be_bytes());
    }
    mended
}
