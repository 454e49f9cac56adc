//! The store's threads at once, and chosen moments at which one overtakes another.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_model::{Offset, Position};
use ogive_store::{DiskSpace, Wait};

use crate::rig::{A, B, OTHER_TOPIC, OpenLog, body, enqueue, holding, label, message, messages};

#[test]
fn a_checkpoint_waits_for_the_flush_that_is_naming_its_segment() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    log.send(A, "flushed");
    log.store.flush().unwrap();
    log.close_segment();
    let store = log.store.clone();
    let (done, sealed) = mpsc::channel();
    disk.before(Call::SyncFolder, "commitlog", move || {
        thread::spawn(move || done.send(store.maintain()));
        _ = sealed.recv_timeout(Duration::from_millis(200));
        Err(ErrorKind::Other.into())
    });
    log.store.flush().unwrap_err();
    disk.cut_power(0.0);
    assert_eq!(messages(&disk.open_log().store, A), ["flushed"]);
}

#[test]
fn a_search_goes_on_when_a_segment_on_its_way_is_freed() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    for body in ["expired", "live"] {
        log.send(A, body);
        log.seal();
    }
    log.frame(|batch| batch.trim(A, Offset(1)));
    let store = log.store.clone();
    disk.before(Call::Open, ".index", move || {
        assert!(store.reclaimer().delete_dead_segments(holding(&[]), DiskSpace::Ample).unwrap() > 0);
        Ok(())
    });
    assert_eq!(message(&log.store, A, Offset(1)).unwrap(), "live");
    assert_eq!(disk.waiting_hooks(), 0);
}

#[test]
fn a_reader_is_not_misled_by_an_index_that_is_rebuilt_under_it() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    log.send(OTHER_TOPIC, "listed only until the index is rebuilt");
    log.seal();
    log.expire(i64::MAX);
    log.free();
    let bodies = log.fill(A, 5);
    log.seal();
    let store = log.store.clone();
    let failing = disk.clone();
    disk.before(Call::Open, ".index", move || {
        for _ in 0..2 {
            failing.fail_next(Call::Read, ".index", ErrorKind::Other);
        }
        store.entries(A, Offset(0), 1, Wait::Yes).map(drop).map_err(std::io::Error::other)
    });
    assert_eq!(messages(&log.store, A), bodies);
    assert_eq!(disk.waiting_hooks(), 0);
}

#[test]
fn writing_flushing_sealing_freeing_firing_and_reading_run_side_by_side() {
    const COUNT: u64 = 3000;
    let disk = FaultyDisk::new(0);
    let log = disk.open_log();
    let store = log.store.clone();
    let log = Mutex::new(log);
    let done = AtomicBool::new(false);
    let frame = |fill: &dyn Fn(&mut ogive_store::Batch<'_>)| log.lock().unwrap().frame(fill);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in (0..COUNT).map(|number| number.to_string()) {
                frame(&|batch| {
                    enqueue(batch, A, &number);
                    batch.schedule(label(B), 0, number.as_bytes(), |_, _| {});
                });
            }
        });
        let reader = scope.spawn(|| {
            for offset in Offset::ZERO.until(Offset(COUNT)) {
                while store.bounds(A).end <= offset && !done.load(Relaxed) {
                    thread::yield_now();
                }
                assert_eq!(message(&store, A, offset).unwrap(), offset.to_string());
                frame(&|batch| batch.trim(A, offset));
            }
        });
        let scheduler = scope.spawn(|| {
            let mut fired = Vec::new();
            while fired.len() < COUNT as usize {
                let finished = done.load(Relaxed);
                let due = store.due_timers(0, 5).unwrap();
                fired.extend(due.timers.iter().map(|timer| body(&store, timer.entry()).unwrap()));
                match due.timers.last() {
                    Some(last) => frame(&|batch| batch.mark_fired(*last, due.horizon)),
                    None if finished => break,
                    None => thread::yield_now(),
                }
            }
            assert!(fired.into_iter().eq((0..COUNT).map(|number| number.to_string())));
        });
        while !(reader.is_finished() && scheduler.is_finished()) {
            done.store(writer.is_finished(), Relaxed);
            store.flush().unwrap();
            store.maintain().unwrap();
            store.reclaimer().delete_dead_segments(holding(&[]), DiskSpace::Ample).unwrap();
            for base in store.reclaimer().sparse_segments() {
                if let Some(copy) = store.thinner().copy_live_records(base, holding(&[])).unwrap() {
                    store.thinner().replace_segment(copy).unwrap();
                }
            }
            thread::yield_now();
        }
    });
    store.reclaimer().delete_dead_segments(holding(&[]), DiskSpace::Ample).unwrap();
    assert!(store.positions().first > Position::ZERO);
    assert_eq!(messages(&disk.open_log().store, A), [(COUNT - 1).to_string()]);
}
