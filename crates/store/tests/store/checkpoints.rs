//! The checkpoint is kept twice, because once the head of the log is deleted nothing else has its facts.

use std::fs;
use std::io::ErrorKind;

use ogive_faulty_disk::{Call, FaultyDisk};

use ogive_model::Offset;

use crate::rig::{A, Folder, LOSSES, Log, OpenLog, messages, offsets, unusable};

const COPIES: [&str; 2] = ["checkpoint.0", "checkpoint.1"];

fn log_without_head(mut log: Log) {
    log.change("old");
    log.fill(A, 30);
    log.seal();
    log.expire(i64::MAX);
    assert!(log.free() > 0);
    log.change(" new");
    log.close();
}

fn check_without_head(log: &Log) {
    assert_eq!(log.store.bounds(A), offsets(30..30));
    assert_eq!(&log.changes.0[..], &b"old new"[..]);
}

#[test]
fn either_copy_is_enough_and_restores_the_other() {
    let folder = Folder::new();
    log_without_head(folder.open());
    for lose in LOSSES {
        for copy in COPIES {
            lose(&folder.path(copy));
            check_without_head(&folder.open());
        }
    }
}

#[test]
fn a_copy_that_the_disk_cannot_read_is_passed_over() {
    let disk = FaultyDisk::new(0);
    log_without_head(disk.open_log());
    disk.fail_next(Call::Read, COPIES[0], ErrorKind::Other);
    check_without_head(&disk.open_log());
    assert_eq!(disk.waiting_hooks(), 0);
}

#[test]
fn the_newer_copy_counts() {
    for stale in COPIES {
        let folder = Folder::new();
        let mut log = folder.open();
        log.change("");
        log.seal();
        let old = fs::read(folder.path(stale)).unwrap();
        log_without_head(log);
        fs::write(folder.path(stale), old).unwrap();
        check_without_head(&folder.open());
    }
}

#[test]
fn without_either_copy_a_whole_log_is_replayed() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.change("state");
    log.schedule(1, "fired");
    log.schedule(2, "pending");
    let bodies = log.fill(A, 150);
    log.fire(1, 9);
    log.frame(|batch| batch.trim(A, Offset(3)));
    log.seal();
    log.close();
    for copy in &COPIES {
        fs::remove_file(folder.path(copy)).unwrap();
    }
    let mut log = folder.open();
    assert_eq!(&messages(&log.store, A)[..], &bodies[3..]);
    assert_eq!(&log.changes.0[..], &b"state"[..]);
    assert_eq!(log.fire(9, 9), ["pending"]);
    assert!(COPIES.iter().all(|copy| folder.path(copy).exists()));
}

#[test]
fn without_either_copy_a_log_without_its_head_is_refused_and_kept() {
    let folder = Folder::new();
    log_without_head(folder.open());
    let segments = folder.segments();
    for copy in &COPIES {
        fs::remove_file(folder.path(copy)).unwrap();
    }
    assert!(unusable(folder.try_open()).contains("both checkpoints are lost"));
    assert_eq!(folder.segments(), segments);
}
