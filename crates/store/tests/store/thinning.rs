//! Space comes back from segments of which a little is still needed.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_model::{Offset, Position, QueueId, TopicId};
use ogive_store::{Comparison, Damage, DiskSpace, Error, Options, OsDisk, Wait};

use crate::rig::{
    A, Changes, Folder, LOSSES, Log, OTHER_TOPIC, OpenLog, body, damage, find, flip, forge, holding, label, messages,
    options, unusable,
};

/// What outlives the messages of a busy topic.
struct Kept {
    messages: Vec<String>,
    held: Position,
}

impl Kept {
    fn among_trimmed(log: &mut Log, rounds: usize) -> Self {
        log.schedule(9000, "timer");
        let held = log.frame(|batch| batch.hold(label(A), b"held", |_, _| {})).position;
        let mut messages = Vec::new();
        for _ in 0..rounds {
            log.fill(A, 9);
            messages.extend(log.fill(OTHER_TOPIC, 1));
        }
        log.seal();
        log.frame(|batch| batch.trim(A, Offset::MAX));
        Self { messages, held }
    }

    fn holding(&self) -> impl Fn(Range<Position>) -> Vec<Position> + Copy {
        holding(std::slice::from_ref(&self.held))
    }

    fn check(&self, log: &Log) {
        let store = &log.store;
        assert_eq!(messages(store, OTHER_TOPIC), self.messages);
        for key in self.messages.iter().step_by(7) {
            let found = store.queued_at(find(store, OTHER_TOPIC.topic, key)[0], Wait::Yes).unwrap();
            assert_eq!(body(store, found.unwrap()).unwrap(), *key);
        }
        assert_eq!(body(store, store.entry_at(self.held, Wait::Yes).unwrap()).unwrap(), "held");
        assert_eq!(body(store, store.due_timers(9000, 9).unwrap().timers[0].entry()).unwrap(), "timer");
    }
}

fn file_bytes(folder: &Folder) -> u64 {
    folder
        .indexes()
        .iter()
        .chain(folder.segments().split_last().unwrap().1)
        .map(|path| path.metadata().unwrap().len())
        .sum()
}

#[test]
fn files_shrink_to_what_is_live_and_again_when_that_has_halved() {
    let folder = Folder::new();
    let options = Options { segment_bytes: 1 << 20, ..options(&folder.path("")) };
    let open = || Log::open(Arc::new(OsDisk), &options).unwrap();
    let mut log = open();
    let mut kept = Kept::among_trimmed(&mut log, 1500);
    let before = file_bytes(&folder);
    assert!(log.thin(&[kept.held]) > 0);
    let thinned = file_bytes(&folder);
    assert!(thinned < before / 8, "{thinned} of {before} bytes are left");
    assert_eq!(log.thin(&[kept.held]), 0);
    drop(log);
    let mut log = open();
    kept.check(&log);
    assert_eq!(log.thin(&[kept.held]), 0);

    log.frame(|batch| batch.trim(OTHER_TOPIC, Offset(1490)));
    kept.messages.drain(..1490);
    log.thin(&[kept.held]);
    assert!(file_bytes(&folder) < thinned / 8);
    drop(log);
    kept.check(&open());
}

#[test]
fn what_was_thinned_away_has_expired_and_is_not_damage() {
    let folder = Folder::new();
    let mut log = folder.open();
    let first = log.send(OTHER_TOPIC, "first").position;
    let gone = log.send(A, "gone").position;
    let entries = [first, gone].map(|position| log.store.queued_at(position, Wait::Yes).unwrap().unwrap());
    let kept = Kept::among_trimmed(&mut log, 4);
    log.thin(&[kept.held]);
    drop(log);
    let store = folder.open().store;
    assert!(matches!(body(&store, entries[1]), Err(Error::Expired)));
    let both = store.read(&entries, Wait::Yes, |_| std::ops::ControlFlow::Continue(()));
    assert!(matches!(both, Err(Error::Expired)));
    assert_eq!(store.queued_at(gone, Wait::Yes).unwrap(), None);
    assert_eq!(find(&store, A.topic, "gone"), vec![]);
}

#[test]
fn the_index_of_a_thinned_segment_is_rebuilt() {
    for lose in LOSSES {
        let folder = Folder::new();
        let mut log = folder.open();
        let kept = Kept::among_trimmed(&mut log, 8);
        log.thin(&[kept.held]);
        let totals = log.store.totals();
        let unbroken_from = log.store.history().unbroken_from();
        drop(log);
        for index in &folder.indexes() {
            lose(index);
        }
        let log = folder.open();
        kept.check(&log);
        assert_eq!(log.store.totals(), totals);
        assert_eq!(log.store.history().unbroken_from(), unbroken_from);
    }
}

#[test]
fn damage_in_a_thinned_segment_is_named_with_its_byte() {
    let folder = Folder::new();
    let mut log = folder.open();
    let kept = Kept::among_trimmed(&mut log, 8);
    log.thin(&[kept.held]);
    drop(log);
    let segment = folder.segments().remove(0);
    let timer = || {
        let store = folder.open().store;
        damage(body(&store, store.due_timers(9000, 1).unwrap().timers[0].entry()))
    };
    flip(&segment, 4096 + 33);
    assert_eq!(timer(), (segment.clone(), 4096));
    assert_eq!(messages(&folder.open().store, OTHER_TOPIC), kept.messages);
    flip(&segment, 60);
    assert_eq!(timer(), (segment, 0), "a damaged table of runs is not taken for expiry");
}

#[test]
fn runs_that_are_out_of_range_under_a_right_checksum_are_damage() {
    // The segment's end; the count of runs; the first run's place in the segment, size and place in the file.
    for at in [28, 48, 56, 60, 64] {
        let folder = Folder::new();
        let mut log = folder.open();
        let kept = Kept::among_trimmed(&mut log, 8);
        log.thin(&[kept.held]);
        log.close();
        let segment = folder.segments().remove(0);
        forge(&segment, at, u32::MAX);
        std::fs::remove_file(&folder.indexes()[0]).unwrap();
        assert_eq!(damage(folder.try_open()).0, segment, "byte {at}");
    }
}

#[test]
fn a_segment_with_a_damaged_live_record_is_left_as_it_is() {
    let folder = Folder::new();
    let mut log = folder.open();
    let kept = Kept::among_trimmed(&mut log, 8);
    drop(log);
    folder.flip(kept.held + 33);
    let log = folder.open();
    let held = kept.holding();
    log.store.reclaimer().delete_dead_segments(held, DiskSpace::Ample).unwrap();
    assert_eq!(damage(log.store.thinner().copy_live_records(Position::ZERO, held)), folder.place(kept.held));
    assert!(log.thin(&[kept.held]) > 0, "the others are thinned");
    assert!(std::fs::read(&folder.segments()[0]).unwrap().starts_with(b"OGIV"));
}

#[test]
fn a_power_cut_at_any_call_loses_nothing_and_the_work_is_done_again() {
    for calls in 0.. {
        let disk = FaultyDisk::new(calls as u64);
        let mut log = disk.open_log();
        let kept = Kept::among_trimmed(&mut log, 2);
        let held = kept.holding();
        log.store.flush().unwrap();
        log.store.reclaimer().delete_dead_segments(held, DiskSpace::Ample).unwrap();
        disk.machine().calls_left = calls;
        let done = log
            .store
            .thinner()
            .copy_live_records(Position::ZERO, held)
            .and_then(|copy| log.store.thinner().replace_segment(copy.unwrap()))
            .is_ok();
        drop(log);
        disk.machine().calls_left = usize::MAX;
        disk.cut_power(0.5);
        let log = disk.open_log();
        kept.check(&log);
        log.thin(&[kept.held]);
        let mut magic = [0; 4];
        let file = ogive_store::Disk::open(&disk, &disk.paths(".log")[0]).unwrap();
        file.read(&mut magic, 0, Wait::Yes).unwrap();
        assert_eq!(&magic, b"OGTH", "after {calls} calls");
        assert_eq!(disk.paths(".log.thinning").len(), 0, "after {calls} calls");
        if done {
            break;
        }
    }
}

#[test]
fn on_a_full_disk_the_copy_takes_the_spare_or_else_the_segment_stays_whole() {
    let disk = FaultyDisk::new(0);
    let mut log = disk.open_log();
    let kept = Kept::among_trimmed(&mut log, 2);
    log.store.reclaimer().delete_dead_segments(kept.holding(), DiskSpace::Ample).unwrap();
    let copy = |failures| {
        for _ in 0..failures {
            disk.fail_next(Call::Create, ".log.thinning", ErrorKind::StorageFull);
        }
        log.store.thinner().copy_live_records(Position::ZERO, kept.holding())
    };
    assert!(copy(1).unwrap().is_some() && disk.paths("spare").is_empty());
    assert!(copy(2).is_err_and(|error| error.is_transient()));
    assert_eq!(disk.paths(".log.thinning").len(), 0);
    assert!(log.thin(&[kept.held]) > 0);
    kept.check(&log);
}

#[test]
fn a_copy_is_void_once_the_trim_is_taken_back() {
    let folder = Folder::new();
    let mut log = folder.open();
    let kept = Kept::among_trimmed(&mut log, 2);
    let held = kept.holding();
    let frames = log.store.tip().frames;
    log.store.reclaimer().delete_dead_segments(kept.holding(), DiskSpace::Ample).unwrap();
    log.writer.batch(0).trim(OTHER_TOPIC, Offset(2));
    log.writer.write().unwrap();
    assert_eq!(
        log.store
            .thinner()
            .replace_segment(log.store.thinner().copy_live_records(Position::ZERO, held).unwrap().unwrap())
            .unwrap(),
        0,
        "it is not committed"
    );

    let copy = log.store.thinner().copy_live_records(Position::ZERO, held).unwrap().unwrap();
    log.store.editor().rewind(&mut log.writer, frames, &mut Changes::default()).unwrap();
    log.fill(A, 2);
    assert_eq!(log.store.thinner().replace_segment(copy).unwrap(), 0);
    kept.check(&log);
}

#[test]
fn an_empty_replica_copies_thinned_segments_and_never_half_of_each_version() {
    let source = FaultyDisk::new(0);
    let target = FaultyDisk::new(1);
    let mut log = source.open_log();
    let mut replica = target.open_log();
    let kept = Kept::among_trimmed(&mut log, 8);
    let stale = log.store.transfer().manifest().unwrap();
    log.thin(&[kept.held]);
    assert!(unusable(log.store.transfer().read_chunk(stale.files[0], 0)).contains("thinned"));
    assert_eq!(log.store.history().compare(replica.store.tip()).unwrap(), Comparison::TooOld);

    let manifest = log.store.transfer().manifest().unwrap();
    for part in &manifest.files {
        replica.store.transfer().receive_chunk(*part, 0, &log.store.transfer().read_chunk(*part, 0).unwrap()).unwrap();
    }
    replica.store.editor().install(&mut replica.writer, &manifest, &mut replica.changes).unwrap();
    assert_eq!(log.store.history().compare(replica.store.tip()).unwrap(), Comparison::Prefix);
    for frame in
        ogive_store::split_frames(log.store.history().read_frames(manifest.tip.end..log.store.written()).unwrap())
    {
        let copied = replica.writer.write_copied(&frame, || ogive_store::State::snapshot(&replica.changes)).unwrap();
        replica.writer.apply_copied(copied, &mut replica.changes, drop).unwrap();
    }
    replica.store.commit(replica.store.written());
    kept.check(&replica);
    assert_eq!(replica.store.totals(), log.store.totals());
}

#[test]
fn a_replicated_log_thins_only_what_consensus_has_let_go_and_keeps_a_tail_for_laggards() {
    let options = Options { replicated: true, ..options(Path::new("/data")) };
    let mut log = Log::open(Arc::new(FaultyDisk::new(0)), &options).unwrap();
    log.fill(QueueId { topic: TopicId(3), queue: 0 }, 400);
    let kept = Kept::among_trimmed(&mut log, 20);
    assert_eq!(log.thin(&[kept.held]), 0);
    assert_eq!(log.store.history().unbroken_from(), Position::ZERO);
    let wanted = log.store.reclaimer().awaited_release().unwrap();
    assert!(log.store.written() - wanted > 400 * 100 / 4);

    log.store.reclaimer().release_before(wanted);
    assert!(log.thin(&[kept.held]) > 0);
    assert_eq!(log.store.history().unbroken_from(), wanted);
    assert_eq!(log.store.reclaimer().awaited_release(), None);
    assert_eq!(log.store.history().search_frame(log.store.history().frames_before(wanted).unwrap()).unwrap(), wanted);
    kept.check(&log);

    log.store.reclaimer().delete_dead_segments(holding(&[]), DiskSpace::Short).unwrap();
    assert_eq!(
        log.store.reclaimer().awaited_release(),
        Some(log.store.checkpointed().end),
        "a filling disk keeps no tail"
    );
}

/// Runs the background check once through, in small steps.
fn scrub(log: &Log) -> Vec<Damage> {
    let mut next = Some(Position::ZERO);
    while let Some(position) = next {
        next = log.store.scrubber().scrub(position, 1).unwrap().next;
    }
    log.store.scrubber().damage().unwrap()
}

#[test]
fn the_background_check_finds_any_damaged_byte_of_a_timer_and_a_replica_mends_it_thinned_or_not() {
    for (is_thinned, is_other_thinned) in [(false, false), (false, true), (true, false), (true, true)] {
        let folders = [Folder::new(), Folder::new()];
        let mut log = folders[0].open();
        let kept = Kept::among_trimmed(&mut log, 20);
        log.close();
        for file in [folders[0].segments(), folders[0].indexes(), vec![folders[0].path("checkpoint.0")]].concat() {
            let copy = folders[1].path("").join(file.strip_prefix(folders[0].path("")).unwrap());
            std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
            std::fs::copy(file, copy).unwrap();
        }
        let [log, other] = folders.each_ref().map(Folder::open);
        assert!(!is_thinned || log.thin(&[kept.held]) > 0);
        assert!(!is_other_thinned || other.thin(&[kept.held]) > 0);
        assert_eq!(scrub(&log), []);

        let segment = &folders[0].segments()[0];
        let timer = log.store.due_timers(9000, 1).unwrap().timers[0];
        let sound = std::fs::read(segment).unwrap();
        let record = other.store.patcher().read_patch(timer.position).unwrap();
        let start = sound.windows(record.len()).position(|bytes| bytes == record).unwrap() as u64;
        for byte in start..start + u64::from(timer.size) {
            flip(segment, byte);
            let [damage] = &scrub(&log)[..] else { panic!("byte {byte} is not found") };
            assert_eq!(&damage.path, segment);
            assert_eq!(damage.record, Some(timer.position));
            let mend =
                |position| log.store.patcher().apply_patch(position, &other.store.patcher().read_patch(position)?);
            assert!(damage.positions().any(|position| mend(position).is_ok()), "{damage:?}");
            assert!(log.store.scrubber().damage().unwrap().is_empty() && std::fs::read(segment).unwrap() == sound);
        }
        kept.check(&log);
    }
}

#[test]
fn the_background_check_makes_an_index_and_a_checkpoint_again() {
    let folder = Folder::new();
    let mut log = folder.open();
    Kept::among_trimmed(&mut log, 20);
    let files = [folder.indexes().remove(1), folder.path("checkpoint.1")];
    let sound = files.each_ref().map(|file| std::fs::read(file).unwrap());
    for file in &files {
        flip(file, 20);
    }
    assert_eq!(scrub(&log), []);
    assert!(std::fs::read(&files[1]).unwrap() == sound[1]);
    log.close();
    let checked = folder.try_open_stopped().unwrap();
    assert_eq!(checked.check(&mut Changes::default(), |_, _| {}).unwrap().flaws, []);
}
