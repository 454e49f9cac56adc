//! The store of an Apache broker. An input is a byte of switches, then the contents of [`FILES`] with [`CUT`] between.

use std::fs;

use ogive_import::Import;
use ogive_protocol::message::{Message, Stamp, checksum};
use ogive_store::Options;

use crate::broker::START_MS;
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

pub fn stores() -> Vec<Vec<u8>> {
    let pending = "REAL_TOPIC\x01t\x02REAL_QID\x010\x02PGROUP\x01p\x02TIMER_OUT_MS\x015\x02UNIQ_KEY\x01";
    let lease = r#"{"t":"t","c":"g","q":0,"pt":1,"so":0,"n":2,"bm":1,"d":[0,1]}"#;
    let contents = [(0, "a", "UNIQ_KEY\x01"), (0, "b", ""), (1, "c", pending), (2, "d", pending), (3, "e", pending)];
    let (mut log, mut queues) = (Vec::new(), TOPICS.map(|_| Vec::new()));
    for (topic, body, properties) in contents.into_iter().chain([(4, "7,8", ""), (5, lease, "TAGS\x01ck\x02")]) {
        let (position, properties) = (log.len() as u64, format!("{properties}{body}"));
        let stamp = Stamp { queue: 0, offset: queues[topic].len() as u64 / 20, position, stored_ms: START_MS / 2 };
        let message = Message { stamp, ..sample(TOPICS[topic], body.as_bytes(), &properties) };
        message.encode(&mut log);
        queues[topic].extend([&position.to_be_bytes()[..], &(message.size() as u32).to_be_bytes(), &[0; 8]].concat());
    }
    queues.iter_mut().for_each(|queue| queue.resize(40, 0));
    let files = FILES.map(|(_, bytes)| bytes.to_vec()).into_iter().chain(queues).chain([log]);
    let store = Vec::from_iter(files).join(&CUT);
    (0..3).map(|switches| [&[switches], &store[..]].concat()).collect()
}

/// Makes the checksum of each body right.
fn seal(log: &[u8]) -> Vec<u8> {
    let (mut sealed, mut rest) = (log.to_vec(), log);
    while let at = log.len() - rest.len()
        && let Ok(message) = Message::decode(&mut rest)
    {
        sealed[at + 8..at + 12].copy_from_slice(&checksum(message.body).to_be_bytes());
    }
    sealed
}

pub fn import(input: &[u8]) -> bool {
    let (Some((switches, input)), home) = (input.split_first(), tempfile::tempdir().unwrap()) else { return false };
    let (from, is_on) = (home.path().join("store"), |bit: u8| switches >> bit & 1 == 1);
    let log = format!("{}/{FIRST}", if is_on(2) { "dledger-n0/data" } else { "commitlog" });
    let queues = TOPICS.map(|topic| format!("consumequeue/{topic}/0/{FIRST}"));
    let names = Vec::from_iter(FILES.map(|(name, _)| name.to_owned()).into_iter().chain(queues).chain([log.clone()]));
    let abort = is_on(0).then(|| ("abort".to_owned(), &[][..]));
    for (name, bytes) in names.iter().cloned().zip(input.splitn(names.len(), |byte| *byte == CUT)).chain(abort) {
        let (path, bytes) = (from.join(&name), if name == log { seal(bytes) } else { bytes.into() });
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    let to = Options { segment_bytes: 16 << 10, ..Options::new(home.path().join("data")) };
    let import =
        Import { from, log_folders: Vec::new(), to, store_host: None, skip_damaged: is_on(1), peers: Vec::new() };
    let report = import.run(|progress| assert!(progress.done <= progress.total));
    // What it reads back at its end is its own work, whatever the store held.
    assert!(!report.as_ref().is_err_and(|error| error.to_string().contains("and in the store")), "{report:?}");
    report.is_ok()
}
