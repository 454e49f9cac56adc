//! A sound folder with every kind of record, in a thinned segment, a sealed one and the open one.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::PathBuf;
use std::sync::LazyLock;

use ogive_broker::{Destination, Sends};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Position, TopicSettings};
use ogive_store::{Disk, Wait};

use super::forge::{SEGMENT, segment_base};
use super::rig::{Rig, pop};
use crate::wire::sample;

pub static FILES: LazyLock<BTreeMap<PathBuf, Vec<u8>>> = LazyLock::new(|| {
    let disk = FaultyDisk::new(0);
    let rig = Rig::open(&disk).unwrap();
    rig.runtime.block_on(fill(&rig));
    read_files(&disk, rig.shard.committed())
});

async fn fill(rig: &Rig) {
    create_topic(rig, "kept", &[("dedup.window", "1h"), ("retention.size", "1MB")]).await;
    create_topic(rig, "brief", &[("retention.age", "1s")]).await;
    for (round, delay_seconds) in [(0, 500), (1, 1), (2, 600)] {
        send(rig, "kept", 0, b"plain", "KEYS\x01k").await;
        send(rig, "kept", 1, b"later", &format!("UNIQ_KEY\x01{round}\x02TIMER_DELAY_SEC\x01{delay_seconds}")).await;
        if round == 0 {
            send(rig, "kept", 1, b"half", "TRAN_MSG\x01true\x02PGROUP\x01p").await;
            send(rig, "brief", 0, &[1; 2000], "").await;
        } else {
            consume(rig, round).await;
        }
    }
    rig.shard.close().await.unwrap();
}

async fn create_topic(rig: &Rig, topic: &str, attributes: &[(&str, &str)]) {
    let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    rig.shard.topics().put(TopicSettings { attributes, ..TopicSettings::new(topic, 2) }).await.unwrap();
}

async fn send(rig: &Rig, topic: &str, queue: u32, body: &[u8], properties: &str) {
    let mut sends = Sends::default();
    let destination = Destination { queue: Some(queue), ..Destination::default() };
    rig.shard.producer().add(&mut sends, &sample(topic, body, properties), destination, None).unwrap();
    rig.shard.producer().send(sends).await.unwrap();
    rig.shard.store().maintain().unwrap();
}

async fn consume(rig: &Rig, round: u32) {
    let Rig { shard, connection, .. } = rig;
    let popped = shard.pops().pop(connection, pop("p", "kept"), pending()).await.unwrap();
    shard.pops().acknowledge("p".into(), "kept".into(), popped.handles().take(1).collect()).await.unwrap();
    shard.locks().lock("p".into(), round.to_string(), vec![("kept".into(), round % 2)]).await.unwrap();
    // The timer of the last round is the one that is recalled.
    if round == 2 {
        shard.timers().recall(connection, "kept", "2").await.unwrap();
    }
    assert!(rig.pass(1).await);
    assert!(rig.pass(1).await);
}

/// The open segment is cut at the log's `end`.
fn read_files(disk: &FaultyDisk, end: Position) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in disk.paths("") {
        let file = disk.open(&path).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read(&mut bytes, 0, Wait::Yes).unwrap();
        if bytes.starts_with(SEGMENT) {
            bytes.truncate((end.0 - segment_base(&bytes)) as usize);
        }
        files.insert(path, bytes);
    }
    files
}
