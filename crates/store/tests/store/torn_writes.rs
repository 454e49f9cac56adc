//! A bad frame above the flushed position is a torn write: it goes, with all that follows it.

use std::fs;

use ogive_model::Position;

use crate::rig::{A, B, Folder, enqueue, messages, offsets, overwrite, truncate};

#[test]
fn a_frame_torn_at_any_place_is_gone_whole() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.send(A, "kept");
    log.store.close().unwrap();
    let start = log.store.written();
    log.frame(|batch| {
        enqueue(batch, A, "torn");
        batch.log_change(b"change");
        enqueue(batch, B, "also torn");
    });
    let end = log.store.written();
    drop(log);
    let segment = &folder.segments()[0];
    let whole = fs::read(segment).unwrap();
    let tears: [&dyn Fn(u64); 3] = [&|at| truncate(segment, at), &|at| folder.flip(Position(at)), &|at| {
        overwrite(segment, at, &vec![0; (end.0 - at) as usize]);
    }];
    for (at, tear) in (start.0..end.0).step_by(2).zip(tears.iter().cycle()) {
        overwrite(segment, 0, &whole);
        tear(at);
        let log = folder.open();
        assert_eq!(log.store.written(), start, "torn at byte {at}");
        assert_eq!(log.store.bounds(B), offsets(0..0), "torn at byte {at}");
        assert_eq!(messages(&log.store, A), ["kept"]);
        assert_eq!(log.changes.0, b"");
    }
}

#[test]
fn a_sound_frame_behind_a_torn_one_never_returns() {
    let folder = Folder::new();
    let mut log = folder.open();
    let torn = log.send(A, "repeated");
    log.send(A, "behind");
    drop(log);
    folder.flip(torn.position);

    // The same frame again, so that the old second one would follow from it.
    assert_eq!(folder.open().send(A, "repeated"), torn);
    assert_eq!(messages(&folder.open().store, A), ["repeated"]);
}

#[test]
fn segments_behind_a_torn_frame_are_deleted() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.send(A, "kept");
    let torn = log.send(A, "torn");
    for body in ["second", "third", "fourth"] {
        log.close_segment();
        log.send(A, body);
    }
    drop(log);
    folder.flip(torn.position);

    let mut log = folder.open();
    assert_eq!(folder.segments().len(), 1);
    log.send(A, "new");
    log.close();
    assert_eq!(messages(&folder.open().store, A), ["kept", "new"]);
}

#[test]
fn an_unflushed_segment_that_lost_its_name_ends_the_log() {
    let folder = Folder::new();
    let mut log = folder.open();
    for body in ["first", "second", "third"] {
        log.send(A, body);
        log.close_segment();
    }
    drop(log);
    fs::remove_file(&folder.segments()[1]).unwrap();
    assert_eq!(messages(&folder.open().store, A), ["first"]);
}
