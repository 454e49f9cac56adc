//! Expiry, deleted topics, and what keeps a segment from being freed.

use ogive_model::{Offset, Position};
use ogive_store::{Cutoff, DiskSpace, Error, Wait};

use crate::rig::{A, B, Folder, OTHER_TOPIC, body, find, holding, label, messages, offsets};

#[test]
fn old_segments_expire_and_offsets_go_on() {
    let folder = Folder::new();
    let mut log = folder.open();
    let old = log.send(B, "old").position;
    let entry = log.store.queued_at(old, Wait::Yes).unwrap().unwrap();
    log.fill(A, 50);
    assert_eq!(
        [1000, 1001].map(|time_ms| log.store.trim_points().is_open_segment_old(&Cutoff::at(time_ms))),
        [false, true]
    );
    log.seal();
    let old_end = log.store.written();
    log.now_ms = 2000;
    let young = log.fill(A, 50);

    assert_eq!(log.store.trim_points().by_age(&Cutoff::at(1000)).unwrap(), vec![]);
    assert_eq!(log.free(), 0);
    assert!(
        log.store.trim_points().by_age(&log.store.trim_points().cutoff_after_oldest_segment().unwrap()).unwrap()[0].1
            < Offset(50),
        "one segment at a time"
    );
    assert_eq!(log.store.trim_points().by_age(&Cutoff::at(1001)).unwrap(), [(A, Offset(50)), (B, Offset(1))]);
    log.expire(1001);
    assert_eq!(log.free(), old_end - Position::ZERO);
    assert_eq!(log.store.positions().first, old_end);
    assert_eq!(log.store.totals().earliest_ms, Some(2000));
    assert_eq!(folder.indexes().len() + 1, folder.segments().len());
    assert!(matches!(body(&log.store, entry), Err(Error::Expired)));
    assert_eq!(log.store.queued_at(old, Wait::Yes).unwrap(), None);
    assert_eq!(find(&log.store, B.topic, "old"), vec![]);

    drop(log);
    let mut log = folder.open();
    assert_eq!(log.store.bounds(A), offsets(50..100));
    assert_eq!(messages(&log.store, A), young);
    assert_eq!(log.send(B, "new").offset, Offset(1));
}

#[test]
fn a_segment_stays_until_its_trim_is_committed() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.send(A, "old");
    log.seal();
    log.writer.batch(0).trim(A, Offset(1));
    assert_eq!(log.free(), 0);
    let end = log.writer.write().unwrap();
    assert_eq!(log.free(), 0);
    log.store.commit(end);
    assert!(log.free() > 0);
}

#[test]
fn a_trim_neither_passes_the_end_nor_goes_back() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 5);
    log.frame(|batch| {
        batch.trim(A, Offset(99));
        batch.trim(A, Offset(2));
    });
    log.send(A, "next");
    assert_eq!(messages(&log.store, A), ["next"]);
}

#[test]
fn timers_and_held_records_keep_their_own_segment_and_no_other() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.schedule(9000, "timer");
    log.fill(A, 60);
    let held = log.frame(|batch| batch.hold(label(A), b"held", |_, _| {})).position;
    log.fill(A, 60);
    log.seal();
    log.expire(i64::MAX);
    log.store.reclaimer().delete_dead_segments(holding(&[held]), DiskSpace::Ample).unwrap();
    assert_eq!(folder.segments().len(), 3);

    drop(log);
    let mut log = folder.open();
    assert_eq!(body(&log.store, log.store.entry_at(held, Wait::Yes).unwrap()).unwrap(), "held");
    log.free();
    assert_eq!(folder.segments().len(), 2);
    assert_eq!(log.fire(9000, 9), ["timer"]);
    log.free();
    assert_eq!(folder.segments().len(), 1);
}

#[test]
fn a_deleted_topic_never_returns_and_its_segments_are_freed() {
    let folder = Folder::new();
    let mut log = folder.open();
    let deleted = log.send(B, "deleted").position;
    log.fill(A, 50);
    log.send(OTHER_TOPIC, "stays");
    log.seal();
    // From here on, only the checkpoint tells of B.
    drop(log);
    log = folder.open();
    log.frame(|batch| batch.drop_topic(A.topic));
    for _ in 0..2 {
        assert_eq!(log.store.bounds(A), offsets(0..0));
        assert_eq!(log.store.bounds(B), offsets(0..0));
        assert_eq!(log.store.queued_at(deleted, Wait::Yes).unwrap(), None);
        drop(log);
        log = folder.open();
        log.change("");
        log.seal();
    }
    assert!(log.free() > 0);
    assert_eq!(messages(&log.store, OTHER_TOPIC), ["stays"]);
}
