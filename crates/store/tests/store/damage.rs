//! A bad byte below the flushed position is damage: reported with its place, never delivered and never erased.

use std::fs;

use ogive_model::{Offset, Position};

use crate::rig::{
    A, FRAME_HEADER_BYTES, Folder, Log, RECORD_HEAD_BYTES, damage, flip, message, offsets, overwrite, truncate,
    unusable,
};

/// The first byte of the body of a message with one key.
const BODY_AT: u64 = RECORD_HEAD_BYTES + 4;

/// Three messages, and the position of the second.
fn three_messages(log: &mut Log) -> Position {
    log.send(A, "before");
    let position = log.send(A, "damaged").position;
    log.send(A, "after");
    position
}

#[test]
fn a_damaged_body_is_refused_while_its_neighbours_are_served() {
    for (sealed, index_lost) in [(false, false), (true, false), (true, true)] {
        let folder = Folder::new();
        let mut log = folder.open();
        log.change("so that the place in the file is not the position");
        log.seal();
        let position = three_messages(&mut log);
        if sealed {
            log.seal();
        }
        log.close();
        folder.flip(position + BODY_AT);
        if index_lost {
            fs::remove_file(&folder.indexes()[1]).unwrap();
        }
        let log = folder.open();
        assert_eq!(damage(message(&log.store, A, Offset(1))), folder.place(position));
        assert_eq!([0, 2].map(|offset| message(&log.store, A, Offset(offset)).unwrap()), ["before", "after"]);
    }
}

#[test]
fn no_flipped_byte_of_a_sealed_record_is_delivered() {
    let folder = Folder::new();
    let mut log = folder.open();
    let position = three_messages(&mut log);
    log.seal();
    log.close();
    let log = folder.open();
    for distance in 0..BODY_AT + "damaged".len() as u64 {
        let at = position + distance;
        folder.flip(at);
        assert_eq!(damage(message(&log.store, A, Offset(1))), folder.place(position), "byte {at}");
        folder.flip(at);
    }
}

#[test]
fn a_damaged_frame_that_must_be_replayed_stops_the_start_and_stays() {
    let folder = Folder::new();
    let mut log = folder.open();
    let position = three_messages(&mut log);
    log.close();
    let frame = position.saturating_sub(FRAME_HEADER_BYTES);
    for distance in 0..FRAME_HEADER_BYTES + BODY_AT {
        let at = frame + distance;
        folder.flip(at);
        assert_eq!(damage(folder.try_open()), folder.place(frame), "byte {at}");
        folder.flip(at);
    }
    assert_eq!(folder.open().store.bounds(A), offsets(0..3));
}

#[test]
fn a_damaged_change_of_state_stops_the_start() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.change("topic");
    log.close();
    folder.flip(Position(FRAME_HEADER_BYTES + RECORD_HEAD_BYTES));
    assert_eq!(damage(folder.try_open()), folder.place(Position(FRAME_HEADER_BYTES)));
}

#[test]
fn a_flushed_log_that_is_cut_short_or_missing_stops_the_start() {
    let folder = Folder::new();
    let mut log = folder.open();
    let frame = three_messages(&mut log).saturating_sub(FRAME_HEADER_BYTES);
    log.store.flush().unwrap();
    log.store.maintain().unwrap();
    drop(log);
    truncate(&folder.segments()[0], frame.0);
    assert_eq!(damage(folder.try_open()), folder.place(frame));
    fs::remove_file(&folder.segments()[0]).unwrap();
    assert!(unusable(folder.try_open()).contains("missing"));
}

#[test]
fn a_missing_sealed_segment_costs_only_its_own_messages() {
    let folder = Folder::new();
    let mut log = folder.open();
    for body in ["first", "second", "third"] {
        log.send(A, body);
        log.seal();
    }
    log.close();
    fs::remove_file(&folder.segments()[1]).unwrap();
    let log = folder.open();
    assert!(unusable(message(&log.store, A, Offset(1))).contains("offset 1"));
    assert_eq!([0, 2].map(|offset| message(&log.store, A, Offset(offset)).unwrap()), ["first", "third"]);
}

#[test]
fn old_damage_is_not_taken_for_a_torn_write_when_only_the_log_is_left() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 150);
    log.close();
    let segments = folder.segments();
    for name in &["flushed", "checkpoint.0", "checkpoint.1"] {
        fs::remove_file(folder.path(name)).unwrap();
    }
    flip(&segments[1], 0);
    assert_eq!(damage(folder.try_open()), (segments[1].clone(), 0));
    assert_eq!(folder.segments(), segments);
}

#[test]
fn a_damaged_note_of_the_flushed_position_is_written_anew() {
    let folder = Folder::new();
    folder.open().close();
    overwrite(&folder.path("flushed"), 0, &[0xAB; 100]);
    let mut log = folder.open();
    log.send(A, "flushed");
    log.close();
    folder.flip(Position::ZERO);
    assert_eq!(damage(folder.try_open()), folder.place(Position::ZERO));
}
