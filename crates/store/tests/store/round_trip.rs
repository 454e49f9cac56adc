//! What is written is read back, while running and after any kind of stop.

use std::ops::ControlFlow;

use ogive_model::{Offset, Position, QueueId, TopicId};
use ogive_store::{Error, Label, Wait};

use crate::rig::{A, B, Folder, Log, enqueue, message, messages, offsets};

#[test]
fn messages_and_state_survive_a_clean_stop_and_a_kill() {
    for stop in [Log::close, drop] {
        let folder = Folder::new();
        let mut log = folder.open();
        let mut a = Vec::new();
        let mut b = Vec::new();
        for round in ["1", "2", "3"] {
            a.extend(log.fill(A, 70));
            log.change(round);
            b.extend(log.fill(B, 45));
            assert_eq!(messages(&log.store, A), a.clone());
            assert_eq!(messages(&log.store, B), b.clone());
            stop(log);
            log = folder.open();
        }
        assert_eq!(messages(&log.store, A), a.clone());
        assert_eq!(messages(&log.store, B), b);
        assert_eq!(log.changes.0, b"123");
        assert!(folder.segments().len() > 15);
        assert_eq!(log.store.totals().segments, folder.segments().len());
        assert_eq!(log.store.totals().bytes, log.store.written() - Position::ZERO);
        for offset in [209, 0, 140, 69, 70, 1, 139] {
            assert_eq!(message(&log.store, A, Offset(offset)).unwrap(), a[offset as usize]);
        }
    }
}

#[test]
fn readers_see_only_what_is_written_and_committed() {
    let folder = Folder::new();
    let mut log = folder.open();
    let placed = enqueue(&mut log.writer.batch(0), A, "one");
    log.store.commit(Position::MAX);
    assert_eq!(log.store.bounds(A), offsets(0..0));
    assert_eq!(log.writer.batch(0).bounds(A), offsets(0..1));
    let end = log.writer.write().unwrap();
    assert_eq!(log.store.entries(A, Offset(0), 1, Wait::Yes).unwrap(), []);
    assert_eq!(log.store.queued_at(placed.position, Wait::Yes).unwrap(), None);
    log.store.commit(end);
    assert_eq!(messages(&log.store, A), ["one"]);
}

#[test]
fn a_stamp_and_a_tag_are_stored_with_the_message() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.send(A, "first");
    let label = Label { queue: A, tag: 77, keys: &[1, 2] };
    log.frame(|batch| batch.enqueue(label, b"offset ?", |placed, bytes| bytes[7] = b'0' + placed.offset.0 as u8));
    log.seal();
    assert_eq!(message(&log.store, A, Offset(1)).unwrap(), "offset 1");
    assert_eq!(log.store.entries(A, Offset(1), 9, Wait::Yes).unwrap()[0].tag, 77);
}

#[test]
fn an_offset_within_the_bounds_always_has_an_entry() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 30);
    let found = [0, 29, 30].map(|offset| log.store.entries(A, Offset(offset), 0, Wait::Yes).unwrap().len());
    assert_eq!(found, [1, 1, 0]);
}

#[test]
fn store_time_never_falls() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.now_ms = 5000;
    log.send(A, "ahead");
    log.now_ms = 10;
    assert_eq!(log.send(A, "put back").time_ms, 5000);
    log.seal();
    drop(log);
    assert_eq!(folder.open().send(A, "restarted").time_ms, 5000);
}

#[test]
fn messages_larger_than_a_segment_and_the_cache_pass() {
    let folder = Folder::new();
    let mut log = folder.open();
    let bodies = [3 << 20, 10, 9 << 20, 3 << 20, 0].map(|size| "abcdefg".repeat(size / 7));
    for body in &bodies {
        log.send(A, body);
    }
    assert!(messages(&log.store, A) == bodies);
    drop(log);
    assert!(messages(&folder.open().store, A) == bodies);
}

#[test]
fn thousands_of_queues_share_an_index() {
    let folder = Folder::new();
    let mut log = folder.open();
    let queues = (0..12_000).map(|number| (QueueId { topic: TopicId(number % 7), queue: number }, number.to_string()));
    log.frame(|batch| {
        for (queue, body) in queues.clone() {
            enqueue(batch, queue, &body);
        }
    });
    log.seal();
    for (queue, body) in queues.step_by(37) {
        assert_eq!(messages(&log.store, queue), [body]);
    }
}

#[test]
fn a_read_that_may_not_wait_is_served_from_memory_or_refused() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 30);
    let entries = log.store.entries(A, Offset(0), 1, Wait::Yes).unwrap();
    assert!(log.store.read(&entries, Wait::No, |_| ControlFlow::Continue(())).is_ok());
    drop(log);
    let cold = folder.open().store.read(&entries, Wait::No, |_| ControlFlow::Continue(()));
    assert!(matches!(cold, Err(Error::WouldBlock)));
}
