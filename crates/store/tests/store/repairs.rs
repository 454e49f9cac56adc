//! A check finds any damage, and a repair gives up what the check has named and no more.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Offset, QueueId};
use ogive_store::{Disk, Findings, State, StoppedStore, Store, Wait};

use crate::rig::{
    A, B, Changes, Folder, Log, OTHER_TOPIC, OpenLog, body, enqueue, flip, options, overwrite, truncate, unusable,
};

/// Each queue's messages by their offsets, or nothing for one that is lost.
pub type Contents = BTreeMap<(QueueId, Offset), Option<String>>;

pub fn contents(store: &Store) -> Contents {
    let mut contents = Contents::new();
    for queue in [A, B, OTHER_TOPIC] {
        let bounds = store.bounds(queue);
        for offset in bounds.start.until(bounds.end) {
            let entry = store.entries(queue, offset, 1, Wait::Yes).unwrap()[0];
            let body = if entry.is_lost() { None } else { Some(body(store, entry).unwrap()) };
            contents.insert((queue, offset), body);
        }
    }
    contents
}

/// Deleted, thinned, sealed and open segments, with timers and changes of state in them.
pub fn varied(folder: &Folder) -> Log {
    vary(folder.open())
}

fn vary(mut log: Log) -> Log {
    log.fill(A, 30);
    for round in 0..16 {
        log.fill(A, if round < 8 { 6 } else { 1 });
        log.fill(OTHER_TOPIC, 1);
        log.change("+");
        if round == 7 {
            log.schedule(9000, "timer");
            log.seal();
            log.frame(|batch| batch.trim(A, Offset::MAX));
            assert!(log.thin(&[]) > 0);
        } else if round > 7 {
            log.frame(|batch| {
                for number in 0..3 {
                    enqueue(batch, B, &format!("{round}-{number:080}"));
                }
            });
        }
    }
    log.seal();
    log.fill(B, 4);
    log.change("!");
    log.fill(A, 4);
    log
}

fn check(folder: &Folder) -> (StoppedStore, Findings, Changes) {
    let stopped = folder.try_open_stopped().unwrap();
    let mut state = Changes::default();
    let findings = stopped.check(&mut state, |_, _| {}).unwrap();
    (stopped, findings, state)
}

/// Returns what was named as lost.
fn repair(folder: &Folder) -> Vec<(QueueId, Offset)> {
    let (stopped, findings, state) = check(folder);
    let mut lost = Vec::new();
    for (queue, run) in &findings.lost {
        lost.extend(run.start.until(run.end).map(|offset| (*queue, offset)));
    }
    stopped.repair(findings, state.snapshot(), &folder.path("aside")).unwrap();
    assert_eq!(check(folder).1.flaws, []);
    lost.sort();
    lost
}

fn files(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let small = ["checkpoint.0", "checkpoint.1", "flushed"].map(|name| folder.path(name));
    let paths = folder.segments().into_iter().chain(folder.indexes()).chain(small);
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn used_bytes(path: &Path) -> u64 {
    fs::read(path).unwrap().iter().rposition(|byte| *byte != 0).unwrap() as u64 + 1
}

#[test]
fn any_damage_is_found_and_only_what_is_named_is_lost() {
    let folder = Folder::new();
    let log = varied(&folder);
    let before = contents(&log.store);
    log.close();
    assert_eq!(check(&folder).1.flaws, []);
    let sound = files(&folder);
    let open = folder.segments().pop().unwrap();

    for seed in 0..160 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut victims = random.choose_multiple(sound.keys(), 1 + seed as usize % 5 / 3);
        // Losing both is a case of its own.
        victims.dedup_by_key(|path| path.file_stem());
        let mut is_one_message = victims.len() == 1 && seed % 4 == 0;
        for path in &victims {
            let at = random.u64(..used_bytes(path));
            is_one_message &= !sound[*path].starts_with(b"OGTH") || at >= 4096;
            match seed % 4 {
                0 => flip(path, at),
                1 => truncate(path, at),
                2 => overwrite(path, at, &(0..random.u32(8..900)).map(|_| random.u8(..)).collect::<Vec<_>>()),
                _ if path.extension().is_some_and(|extension| extension == "index") => truncate(path, 0),
                _ => fs::remove_file(path).unwrap(),
            }
        }
        let damaged: Vec<_> = victims.iter().map(|path| fs::read(path).ok()).collect();
        let flaws = check(&folder).1.flaws;
        assert!(!flaws.is_empty(), "seed {seed}: {victims:?}");
        let named = repair(&folder);
        for (path, bytes) in
            victims.iter().zip(damaged).filter(|(path, _)| flaws.iter().any(|flaw| flaw.path == ***path))
        {
            assert_eq!(fs::read(folder.path("aside").join(path.file_name().unwrap())).ok(), bytes, "seed {seed}");
        }

        let mut log = folder.open();
        let after = contents(&log.store);
        let lost: Vec<_> = after.iter().filter(|(_, body)| body.is_none()).map(|(place, _)| *place).collect();
        assert_eq!(lost, named, "seed {seed}");
        assert!(after.iter().all(|(place, body)| body.is_none() || *body == before[place]), "seed {seed}");
        let cut_off = before.len() - after.len();
        assert!(cut_off == 0 && log.changes.0.len() == 17 || victims.contains(&&open), "seed {seed}");
        assert!(!is_one_message || lost.len() + cut_off <= 1, "seed {seed}: {lost:?}");
        log.fill(A, 1);
        drop(log);

        for name in &["commitlog", "index", "aside"] {
            fs::remove_dir_all(folder.path(name)).unwrap();
        }
        for name in &["commitlog", "index"] {
            fs::create_dir(folder.path(name)).unwrap();
        }
        for (path, bytes) in &sound {
            fs::write(path, bytes).unwrap();
        }
    }
}

#[test]
fn segment_that_is_gone_with_its_index_is_missed() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.fill(A, 70);
    log.close();
    fs::remove_file(&folder.segments()[1]).unwrap();
    // This start removes the index.
    folder.open().close();

    let lost = repair(&folder);
    let after = contents(&folder.open().store);
    assert!(lost.len() > 15 && lost.iter().all(|place| after[place].is_none()));
    assert_eq!(after.values().flatten().count(), 70 - lost.len());
}

#[test]
fn messages_outlive_the_loss_of_both_checkpoints() {
    let folder = Folder::new();
    let log = varied(&folder);
    let before = contents(&log.store);
    log.close();
    for name in &["checkpoint.0", "checkpoint.1"] {
        flip(&folder.path(name), 9);
    }
    assert!(folder.try_open().is_err());

    assert!(check(&folder).1.flaws.iter().any(|flaw| flaw.cause.contains("both checkpoints") && flaw.cost.is_some()));
    assert_eq!(repair(&folder), []);
    let mut log = folder.open();
    assert_eq!(contents(&log.store), before);
    assert_eq!(log.fire(9000, 9), ["timer"]);
}

#[test]
fn lost_timer_is_named() {
    let folder = Folder::new();
    let mut log = folder.open();
    let timers = [log.schedule(1, "fired"), log.schedule(9000, "lost"), log.schedule(9001, "kept")];
    log.fire(1, 1);
    log.close();
    for timer in &timers[..2] {
        folder.flip(timer.position + 33);
    }

    assert_eq!(check(&folder).1.lost_timers, [timers[1]]);
    repair(&folder);
    assert_eq!(folder.open().fire(9001, 9), ["kept"]);
}

#[test]
fn torn_write_is_no_flaw_and_a_folder_in_use_is_refused() {
    let folder = Folder::new();
    let mut log = varied(&folder);
    log.store.flush().unwrap();
    log.store.maintain().unwrap();
    assert!(unusable(folder.try_open_stopped()).contains("another process"));
    let torn = log.send(A, "torn").position;
    log.send(A, "after it");
    drop(log);
    folder.flip(torn);

    let before = files(&folder);
    assert_eq!(check(&folder).1.flaws, []);
    assert_eq!(files(&folder), before);
}

#[test]
fn repair_that_a_power_cut_interrupts_is_finished_by_the_next() {
    let repair = |disk: &FaultyDisk, calls| {
        let stopped = StoppedStore::open(Arc::new(disk.clone()), &options(Path::new("/data"))).unwrap();
        let mut state = Changes::default();
        let findings = stopped.check(&mut state, |_, _| {}).unwrap();
        disk.machine().calls_left = calls;
        let repaired = stopped.repair(findings, state.snapshot(), Path::new("/data/aside"));
        disk.machine().calls_left = usize::MAX;
        disk.cut_power(0.5);
        repaired.is_ok()
    };
    let outcome = |calls| {
        let disk = FaultyDisk::new(calls as u64);
        vary(disk.open_log()).close();
        for path in disk.paths(".log").iter().rev().take(2) {
            let file = disk.open(path).unwrap();
            file.write(&[7; 300], 250).unwrap();
            file.sync().unwrap();
        }
        let is_done = repair(&disk, calls);
        assert!(is_done || repair(&disk, usize::MAX));
        let log = disk.open_log();
        (is_done, (contents(&log.store), log.changes.0))
    };
    let (_, whole) = outcome(usize::MAX);
    assert!(whole.0.values().any(Option::is_none));
    for calls in 0.. {
        let (is_done, found) = outcome(calls);
        assert_eq!(found, whole, "after {calls} calls");
        if is_done {
            break;
        }
    }
}
