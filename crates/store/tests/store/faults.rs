//! One fault of the disk at a chosen moment.

use std::io::ErrorKind;
use std::path::Path;

use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_model::Position;
use ogive_store::{Disk, Error, State};

use crate::rig::{A, OpenLog, damage, enqueue, messages};

#[test]
fn an_index_does_not_take_in_later_marks_that_a_power_cut_undoes() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    log.send(A, "message");
    let fired = log.schedule(1, "fired");
    let recalled = log.schedule(2, "recalled");
    log.close_segment();
    let mut batch = log.writer.batch(0);
    batch.mark_fired(fired, log.store.committed());
    batch.recall(recalled);
    batch.drop_topic(A.topic);
    drop(batch);
    log.store.maintain().unwrap();
    disk.cut_power(0.0);

    let mut log = disk.open_log();
    assert_eq!(log.fire(9, 9), ["fired", "recalled"]);
    assert_eq!(messages(&log.store, A), ["message"]);
}

#[test]
fn a_frame_that_finds_the_disk_full_is_written_later() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    disk.fail_next(Call::Write, ".log", ErrorKind::StorageFull);
    enqueue(&mut log.writer.batch(0), A, "waited");
    assert!(matches!(log.writer.write(), Err(Error::Io { .. })));
    assert_eq!(log.store.flush().unwrap(), Position::ZERO);
    log.send(A, "next");
    assert_eq!(messages(&disk.open_log().store, A), ["waited", "next"]);
}

#[test]
fn a_failed_write_or_sync_stops_writing_but_not_reading() {
    for call in [Call::Write, Call::Sync] {
        let disk = FaultyDisk::new(0);
        let mut log = disk.open_log();
        log.send(A, "safe");
        let flushed = log.store.flush().unwrap();
        disk.fail_next(call, ".log", ErrorKind::Other);
        enqueue(&mut log.writer.batch(0), A, "in doubt");
        assert!(matches!(log.writer.write().and_then(|_| log.store.flush()), Err(Error::Stopped(_))));
        assert!(matches!(log.writer.write(), Err(Error::Stopped(_))));
        assert!(matches!(log.store.flush(), Err(Error::Stopped(_))));
        assert_eq!(log.store.flushed(), flushed);
        assert_eq!(messages(&log.store, A), ["safe"]);
    }
}

#[test]
fn what_a_failed_sync_left_only_in_memory_is_on_the_disk_after_a_restart() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    let bodies = log.fill(A, 10);
    disk.fail_next(Call::Sync, ".log", ErrorKind::Other);
    log.store.flush().unwrap_err();
    assert_eq!(messages(&disk.open_log().store, A), bodies);
    disk.cut_power(0.0);
    assert_eq!(messages(&disk.open_log().store, A), bodies);
}

#[test]
fn writing_waits_for_sealing_and_goes_on_after_it() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    for _ in 0..3 {
        log.send(A, "closed");
        log.close_segment();
    }
    log.send(A, "open");
    assert!(matches!(log.writer.close_segment(|| log.changes.snapshot()), Err(Error::Behind)));
    for name in [".index.new", "checkpoint.1.new"] {
        disk.fail_next(Call::Write, name, ErrorKind::StorageFull);
        assert!(matches!(log.store.maintain(), Err(Error::Io { .. })));
    }
    log.store.maintain().unwrap();
    log.seal();
    assert_eq!(disk.paths(".index").len(), 4);
    assert_eq!(disk.paths(".new").len(), 0);
    assert_eq!(messages(&log.store, A).len(), 4);
}

#[test]
fn a_spare_that_cannot_be_made_holds_up_neither_sealing_nor_the_note() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    log.send(A, "sealed");
    log.close_segment();
    log.send(A, "flushed");
    log.store.flush().unwrap();
    disk.fail_next(Call::Create, "spare", ErrorKind::StorageFull);
    log.store.maintain().unwrap_err();
    assert_eq!(disk.paths(".index").len(), 1);

    let open = disk.paths(".log").pop().unwrap();
    disk.open(&open).unwrap().truncate(0).unwrap();
    assert_eq!(damage(disk.try_open_log()), (open, 0));
}

#[test]
fn a_clean_stop_is_known_after_a_power_cut() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    log.send(A, "flushed");
    log.close();
    disk.cut_power(0.0);
    let segment = disk.paths(".log").remove(0);
    disk.open(&segment).unwrap().truncate(0).unwrap();
    assert_eq!(damage(disk.try_open_log()), (segment, 0));
}

#[test]
fn the_faulty_disk_can_fail_a_write_of_nothing() {
    let disk = FaultyDisk::new(0);
    let file = disk.create(Path::new("/data/empty")).unwrap();
    disk.fail_next(Call::Write, "empty", ErrorKind::Other);
    file.write(&[], 0).unwrap_err();
}
