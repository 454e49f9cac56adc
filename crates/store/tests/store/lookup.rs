//! Finding messages by key and by position.

use std::fs;

use ogive_model::Position;
use ogive_store::{Label, Wait, key_hash};

use crate::rig::{A, B, Folder, OTHER_TOPIC, RECORD_HEAD_BYTES, body, enqueue, find, find_within, label};

#[test]
fn a_key_is_found_newest_first_in_sealed_closed_and_open_segments() {
    let folder = Folder::new();
    let mut log = folder.open();
    let mut positions = vec![log.send(A, "key").position, log.send(B, "key").position];
    log.seal();
    positions.push(log.send(A, "key").position);
    log.close_segment();
    let twice = Label { queue: A, tag: 0, keys: &[key_hash("key"), key_hash("other"), key_hash("key")] };
    positions.push(log.frame(|batch| batch.hold(twice, b"", |_, _| {})).position);
    let elsewhere = log.send(OTHER_TOPIC, "key").position;
    positions.reverse();

    enqueue(&mut log.writer.batch(0), A, "key");
    assert_eq!(find(&log.store, A.topic, "key"), positions);
    drop(log);
    let log = folder.open();
    assert_eq!(find(&log.store, A.topic, "key"), positions);
    assert_eq!(find(&log.store, OTHER_TOPIC.topic, "key"), [elsewhere]);
    assert_eq!(find(&log.store, A.topic, "absent"), []);
}

#[test]
fn a_search_passes_over_segments_of_other_times() {
    let folder = Folder::new();
    let mut log = folder.open();
    let mut positions = Vec::new();
    for now_ms in [2000, 3000, 4000] {
        log.now_ms = now_ms;
        positions.push(log.send(A, "key").position);
        log.seal();
    }
    assert_eq!(find_within(&log.store, A.topic, "key", 3000..=3000), [positions[1]]);
    assert_eq!(find_within(&log.store, A.topic, "key", 2001..=4000), [positions[2], positions[1]]);
    assert_eq!(find_within(&log.store, A.topic, "key", 4001..=9000), []);
}

#[test]
fn only_the_start_of_a_queued_message_is_a_position() {
    let folder = Folder::new();
    let mut log = folder.open();
    let first = log.send(A, "sealed").position;
    log.schedule(5, "timer");
    log.change("state");
    log.seal();
    let second = log.send(B, "open").position;
    let tried = (0..log.store.written().0 + 100).map(Position).chain([Position::MAX]);
    let found: Vec<_> = tried.filter(|at| log.store.queued_at(*at, Wait::Yes).unwrap().is_some()).collect();
    assert_eq!(found, [first, second]);
}

#[test]
fn a_body_that_imitates_a_record_does_not_count() {
    let folder = Folder::new();
    let mut log = folder.open();
    let real = log.send(A, "real").position;
    let record = fs::read(&folder.segments()[0]).unwrap()[real.0 as usize..log.store.written().0 as usize].to_vec();
    let with_its_checksum = |placed: ogive_store::Placement, bytes: &mut [u8]| {
        let mut checksum = crc32fast::Hasher::new_with_initial((placed.position + RECORD_HEAD_BYTES).0 as u32);
        checksum.update(&bytes[8..]);
        bytes[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());
    };
    let fake = log.frame(|batch| batch.enqueue(label(A), &record, with_its_checksum)).position + RECORD_HEAD_BYTES;
    for _ in ["open", "sealed"] {
        let imitation = log.store.entry_at(fake, Wait::Yes).unwrap();
        assert_eq!(body(&log.store, imitation).unwrap(), "real", "the imitation is perfect");
        assert_eq!(log.store.queued_at(fake, Wait::Yes).unwrap(), None);
        assert_eq!(find(&log.store, A.topic, "real"), [real]);
        log.change("");
        log.seal();
    }
}
