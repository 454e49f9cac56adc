//! Index files are derived, so any that is lost is rebuilt from its segment.

use std::fs;

use crate::rig::{A, B, Folder, LOSSES, Log, enqueue, find, flip, forge, messages, offsets};

/// Fills several segments, and returns a check that all of it is found.
fn populate(log: &mut Log) -> impl Fn(&Log) + use<> {
    let keyed = log.send(B, "rare").position;
    let fired = log.schedule(10, "fired");
    let a = log.fill(A, 50);
    let pending = log.schedule(20, "pending");
    assert_eq!(log.fire(fired.due_ms, 9), ["fired"]);
    let a = [a, log.fill(A, 50)].concat();
    log.send(B, "last");
    log.seal();
    move |log| {
        assert_eq!(messages(&log.store, B), ["rare", "last"]);
        assert_eq!(messages(&log.store, A), a);
        assert_eq!(find(&log.store, B.topic, "rare"), [keyed]);
        assert_eq!(log.store.due_timers(99, 9).unwrap().timers, [pending]);
    }
}

#[test]
fn lost_indexes_are_rebuilt_at_the_start() {
    let folder = Folder::new();
    let mut log = folder.open();
    let check = populate(&mut log);
    log.close();
    let indexes = folder.indexes();
    for lose in LOSSES {
        for lost in [&indexes[..1], &indexes[2..4], &indexes] {
            for path in lost {
                lose(path);
            }
            let log = folder.open();
            assert_eq!(folder.indexes(), indexes);
            check(&log);
        }
    }
    fs::remove_dir_all(folder.path("index")).unwrap();
    check(&folder.open());
}

#[test]
fn indexes_that_are_lost_while_running_are_rebuilt_when_read() {
    for lose in LOSSES {
        let folder = Folder::new();
        let mut log = folder.open();
        let check = populate(&mut log);
        for path in &folder.indexes() {
            lose(path);
        }
        check(&log);
    }
}

#[test]
fn damage_deep_in_an_index_is_found_when_that_page_is_read() {
    let folder = Folder::new();
    let mut log = folder.open();
    let bodies: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    log.frame(|batch| {
        for body in &bodies {
            enqueue(batch, A, body);
        }
    });
    log.seal();
    log.close();
    let sound = fs::read(&folder.indexes()[0]).unwrap();
    flip(&folder.indexes()[0], 3 * 4096 + 5);
    assert_eq!(messages(&folder.open().store, A), bodies);
    assert!(fs::read(&folder.indexes()[0]).unwrap() == sound);
}

#[test]
fn rows_that_are_out_of_range_under_a_right_checksum_are_not_believed() {
    // The segment's end; the first queue's end, count and slot; an entry's place and size.
    for at in [28, 84, 88, 92, 136, 140] {
        let folder = Folder::new();
        let mut log = folder.open();
        let check = populate(&mut log);
        log.close();
        forge(&folder.indexes()[0], at, u32::MAX);
        check(&folder.open());
        assert_ne!(fs::read(&folder.indexes()[0]).unwrap()[at as usize..][..4], [0xFF; 4], "byte {at} is written anew");
    }
}

#[test]
fn another_segments_index_is_not_believed() {
    let folder = Folder::new();
    let mut log = folder.open();
    let check = populate(&mut log);
    fs::copy(&folder.indexes()[0], &folder.indexes()[1]).unwrap();
    check(&log);
    log.close();
    fs::copy(&folder.indexes()[0], &folder.indexes()[1]).unwrap();
    check(&folder.open());
}

#[test]
fn indexes_are_rebuilt_after_the_head_of_the_log_is_deleted() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 30);
    log.fill(B, 30);
    log.seal();
    log.expire(i64::MAX);
    assert!(log.free() > 0);
    let a = log.fill(A, 50);
    let b = log.fill(B, 50);
    log.close();
    fs::remove_dir_all(folder.path("index")).unwrap();
    let log = folder.open();
    assert_eq!(log.store.bounds(A), offsets(30..80));
    assert_eq!(log.store.bounds(B), offsets(30..80));
    assert_eq!(messages(&log.store, A), a);
    assert_eq!(messages(&log.store, B), b);
}

#[test]
fn files_that_a_crash_left_among_the_indexes_are_removed() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 30);
    log.close();
    let strays = ["00000000000000000007.index", "00000000000000000007.index.new"];
    let strays = strays.map(|name| folder.path("index").join(name));
    for path in &strays {
        fs::write(path, "left").unwrap();
    }
    folder.open();
    assert_eq!(strays.map(|path| path.exists()), [false; 2]);
    assert_eq!(folder.indexes().len(), 1);
}
