//! Copying another store's checkpoint and sealed files, and putting them in the place of a log.

use std::path::Path;

use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Malformed, Offset, Position};
use ogive_store::{Disk, Edit, Error, Manifest, SealedFile, State, Store};

use crate::repairs::{contents, varied};
use crate::replicas::{at_every_crash, disk, frames};
use crate::rig::{A, B, Changes, Folder, Log, OpenLog, damage, flip, messages, truncate, unusable};

impl Log {
    fn fetch(&self, source: &Store) -> Manifest {
        let manifest = source.transfer().manifest().unwrap();
        for &part in manifest.files.iter().filter(|part| self.store.transfer().received_bytes(**part) == 0) {
            self.store.transfer().receive_chunk(part, 0, &source.transfer().read_chunk(part, 0).unwrap()).unwrap();
        }
        manifest
    }
}

#[test]
fn a_crash_in_an_install_leaves_the_old_log_or_the_whole_new_one() {
    let mut source = Log::leader(&disk());
    source.change("new");
    source.fill(A, 30);
    source.seal();
    source.expire(i64::MAX);
    let sent = source.fill(A, 30);
    source.seal();
    source.store.reclaimer().release_before(Position::MAX);
    assert!(source.free() > 0);

    let install = |disk: &FaultyDisk, calls| {
        let mut log = Log::leader(disk);
        for _ in 0..5 {
            log.propose("x");
        }
        log.store.maintain().unwrap();
        let manifest = log.fetch(&source.store);
        disk.machine().calls_left = calls;
        log.edit(Edit::Install(manifest)).is_ok()
    };
    at_every_crash(install, |log, is_done| {
        if is_done || log.changes.0 != b"xxxxx" {
            assert_eq!(log.store.tip(), source.store.tip());
            assert_eq!(&log.changes.0, &source.changes.0);
            assert_eq!(messages(&log.store, A), sent);
        }
    });
}

#[test]
fn an_install_of_a_shorter_log_commits_no_more_than_it_holds() {
    let mut source = Log::leader(&disk());
    let sent = source.fill(A, 3);
    source.seal();
    let mut log = Log::leader(&disk());
    log.fill(A, 70);
    log.edit(Edit::Install(log.fetch(&source.store))).unwrap();
    assert_eq!(log.store.committed(), source.store.written());

    source.propose("x");
    log.follow(&source);
    assert_eq!(messages(&log.store, A), sent, "the next frame is not committed");
}

#[test]
fn an_install_without_its_files_keeps_the_log() {
    let mut source = Log::leader(&disk());
    let own = disk();
    source.fill(A, 30);
    let mut log = Log::leader(&own);
    log.propose("x");
    assert!(log.edit(Edit::Install(source.store.transfer().manifest().unwrap())).is_err());
    assert_eq!(Log::member(&own).changes.0, b"x");
}

#[test]
fn an_install_whose_checkpoint_cannot_be_used_keeps_the_log() {
    struct Older;

    impl State for Older {
        fn restore(&mut self, _: &[u8]) -> Result<(), Malformed> {
            Err(Malformed::new("a newer Ogive wrote it"))
        }

        fn replay(&mut self, _: &[u8]) -> Result<(), Malformed> {
            Ok(())
        }

        fn snapshot(&self) -> Vec<u8> {
            Vec::new()
        }
    }

    let mut source = Log::leader(&disk());
    source.fill(A, 30);
    type Install = fn(&mut Log, Manifest) -> Result<(), Error>;
    let installs: [Install; 3] = [
        |log, manifest| log.store.editor().install(&mut log.writer, &manifest, &mut Older),
        |log, manifest| {
            // The checkpoint comes last.
            let mut bytes = postcard::to_stdvec(&manifest).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            log.edit(Edit::Install(postcard::from_bytes(&bytes).unwrap()))
        },
        |log, mut manifest| {
            manifest.tip.end += 1;
            log.edit(Edit::Install(manifest))
        },
    ];
    for install in installs {
        let own = disk();
        let mut log = Log::leader(&own);
        log.propose("x");
        let manifest = log.fetch(&source.store);
        assert!(install(&mut log, manifest).unwrap_err().to_string().contains("checkpoint cannot be used"));
        assert_eq!(Log::member(&own).changes.0, b"x");
    }
}

#[test]
fn a_damaged_file_is_not_taken_and_its_source_finds_the_damage() {
    let folder = Folder::new();
    let own = disk();
    let mut source = folder.open();
    let copy = own.open_log();
    source.send(B, "kept");
    source.fill(A, 15);
    source.seal();
    source.frame(|batch| batch.trim(A, Offset(15)));
    source.fill(A, 15);
    source.seal();
    assert!(source.thin(&[]) > 0);
    let parts = source.store.transfer().manifest().unwrap().files;
    let take = |part: SealedFile| {
        copy.store.transfer().receive_chunk(part, 0, &source.store.transfer().read_chunk(part, 0).unwrap())
    };
    let segments = folder.segments();
    let indexes = folder.indexes();

    for (part, path) in [(parts[0], &segments[0]), (parts[2], &segments[1]), (parts[3], &indexes[1])] {
        flip(path, part.size - 1);
        damage(take(part));
        assert_eq!(copy.store.transfer().received_bytes(part), 0);
        assert_eq!(own.paths(".copying").len(), 0);
        if path == &indexes[1] {
            source.store.transfer().verify_source(part).unwrap();
        } else {
            assert_eq!(&damage(source.store.transfer().verify_source(part)).0, path);
            assert_eq!(
                Vec::from_iter(source.store.scrubber().damage().unwrap().iter().map(|damage| &damage.path)),
                [path]
            );
            flip(path, part.size - 1);
        }
    }
    for part in source.store.transfer().manifest().unwrap().files {
        assert!(unusable(copy.store.transfer().receive_chunk(part, 0, &[])).contains("does not fit"));
        take(part).unwrap();
    }
    truncate(&segments[1], parts[2].size - 1);
    assert_eq!(damage(source.store.transfer().manifest()).0, segments[1]);
}

#[test]
fn a_repaired_log_can_be_copied() {
    let folder = Folder::new();
    let mut copy = disk().open_log();
    varied(&folder).close();
    for segment in &folder.segments() {
        flip(segment, std::fs::metadata(segment).unwrap().len().min(9000) / 2);
    }
    let stopped = folder.try_open_stopped().unwrap();
    let mut state = Changes::default();
    let findings = stopped.check(&mut state, |_, _| {}).unwrap();
    assert!(!findings.lost.is_empty());
    stopped.repair(findings, state.snapshot(), &folder.path("aside")).unwrap();
    let source = folder.open();
    copy.edit(Edit::Install(copy.fetch(&source.store))).unwrap();
    assert_eq!(contents(&copy.store), contents(&source.store));
}

#[test]
fn only_the_copies_that_are_wanted_are_kept() {
    let mut source = Log::leader(&disk());
    let own = disk();
    source.fill(A, 50);
    let log = Log::member(&own);
    let parts = log.fetch(&source.store).files;
    own.create(Path::new("/data/index/00000000000000000007.index.1.00000000.copying")).unwrap();
    log.store.transfer().remove_copies_except(&parts[1..3]).unwrap();
    let received: Vec<_> = parts.iter().map(|part| log.store.transfer().received_bytes(*part)).collect();
    assert_eq!(received, vec![0, parts[1].size, parts[2].size, 0]);
    assert_eq!(own.paths(".copying").len(), 0);
}

#[test]
fn files_of_replicas_that_cut_their_segments_elsewhere_are_not_mixed() {
    let mut first = Log::leader(&disk());
    let mut second = Log::member(&disk());
    let mut copy = Log::member(&disk());
    let mut sent = first.fill(A, 3);
    first.seal();
    // Adds nothing to an index, which so keeps its size.
    first.change("longer");
    second.follow(&first);
    second.seal();
    let listed = copy.fetch(&first.store);
    assert!(listed.files.iter().all(|part| second.store.transfer().read_chunk(*part, 0).is_err()));

    copy.edit(Edit::Install(copy.fetch(&second.store))).unwrap();
    sent.extend(first.fill(A, 1));
    copy.follow(&first);
    assert_eq!(messages(&copy.store, A), sent);
    assert_eq!(frames(&copy.store, Position::ZERO), frames(&first.store, Position::ZERO));
}
