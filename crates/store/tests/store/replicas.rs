//! A log that is a copy of another: appending its frames, rewinding, installing its files, and comparing the two.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Malformed, Offset, Position, Term};
use ogive_store::{
    Comparison, Disk, Edit, Error, Manifest, Members, Options, SealedFile, State, StateOwner, Store, Tip, Writer,
    split_frames,
};

use crate::repairs::{contents, varied};
use crate::rig::{
    A, B, Changes, Folder, Log, OpenLog, damage, enqueue, flip, messages, options, overwrite, truncate, unusable,
};

impl StateOwner for Changes {
    type State = Self;

    fn append(&mut self, writer: &mut Writer, frame: &[u8]) -> Result<(), Error> {
        let copied = writer.write_copied(frame, || self.snapshot())?;
        writer.apply_copied(copied, self, drop)
    }

    fn reload(&mut self, load: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.0.clear();
        load(self)
    }
}

impl Log {
    fn member(disk: &FaultyDisk) -> Self {
        Self::open(Arc::new(disk.clone()), &Options { replicated: true, ..options(Path::new("/data")) }).unwrap()
    }

    /// Founds a replicated log, and leads it in term 1.
    fn leader(disk: &FaultyDisk) -> Self {
        let mut log = Self::member(disk);
        log.writer.write_control_frame(Term(0), Some(b"members")).unwrap();
        log.writer.write_control_frame(Term(1), None).unwrap();
        log
    }

    fn edit(&mut self, edit: Edit) -> Result<(), Error> {
        self.store.editor().apply(&mut self.writer, edit, &mut self.changes)
    }

    /// Writes and flushes a message and a change, and leaves them uncommitted.
    fn propose(&mut self, text: &str) {
        self.writer.prepare(1000, || self.changes.0.clone()).unwrap();
        let mut batch = self.writer.batch(0);
        enqueue(&mut batch, A, &text.repeat(900));
        batch.log_change(text.as_bytes());
        drop(batch);
        self.changes.0.extend(text.as_bytes());
        self.writer.write().unwrap();
        self.store.flush().unwrap();
    }

    fn follow(&mut self, leader: &Log) {
        for frame in frames(&leader.store, self.store.written()) {
            self.edit(Edit::Append(vec![frame])).unwrap();
            self.store.commit(leader.store.committed());
            self.store.maintain().unwrap();
        }
    }

    fn fetch(&self, source: &Store) -> Manifest {
        let manifest = source.transfer().manifest().unwrap();
        for &part in manifest.files.iter().filter(|part| self.store.transfer().received_bytes(**part) == 0) {
            self.store.transfer().receive_chunk(part, 0, &source.transfer().read_chunk(part, 0).unwrap()).unwrap();
        }
        manifest
    }
}

fn frames(store: &Store, mut position: Position) -> Vec<Bytes> {
    let mut all = Vec::new();
    while position < store.written() {
        let read = store.history().read_frames(position..store.written()).unwrap();
        position += read.len() as u64;
        all.extend(split_frames(read));
    }
    all
}

fn disk() -> FaultyDisk {
    FaultyDisk::new(0)
}

/// Has `run` make its change on a disk that dies at each call in turn, until it gets through.
fn at_every_crash(run: impl Fn(&FaultyDisk, usize) -> bool, check: impl Fn(Log, bool)) {
    for calls in 0.. {
        let mut has_always_got_through = true;
        for chance in [0.0, 0.5, 1.0] {
            let disk = FaultyDisk::new(calls as u64);
            let is_done = run(&disk, calls);
            let disk = disk.take();
            disk.cut_power(chance);
            check(Log::member(&disk), is_done);
            has_always_got_through &= is_done;
        }
        if has_always_got_through {
            return;
        }
    }
}

#[test]
fn a_copy_has_the_same_bytes_messages_and_state() {
    let mut leader = Log::leader(&disk());
    let mut copy = Log::member(&disk());
    let sent = leader.fill(A, 70);
    leader.change("topic");
    copy.follow(&leader);
    assert_eq!(frames(&copy.store, Position::ZERO), frames(&leader.store, Position::ZERO));
    assert_eq!(messages(&copy.store, A), sent);
    assert_eq!(&copy.changes.0[..], &b"topic"[..]);
    assert_eq!(copy.store.history().term_of(0), Term(0));
    assert_eq!(copy.store.history().term_of(50), Term(1));
    assert_eq!(
        copy.store.history().members_before(50),
        Some(Members { index: 0, term: Term(0), encoded: b"members".into() })
    );

    copy.edit(Edit::Append(frames(&leader.store, Position::ZERO))).unwrap();
    assert_eq!(copy.store.tip(), leader.store.tip(), "frames that come twice are taken once");
}

#[test]
fn a_frame_that_is_damaged_early_or_of_another_log_is_refused() {
    let mut leader = Log::leader(&disk());
    let mut other = Log::leader(&disk());
    let mut copy = Log::member(&disk());
    copy.follow(&leader);
    let tip = copy.store.tip();
    leader.fill(A, 2);
    other.fill(A, 1);
    let next = frames(&leader.store, tip.end);
    let mut damaged = next[0].to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    for frame in [damaged.into(), next[1].clone(), frames(&other.store, tip.end).remove(0)] {
        assert!(unusable(copy.edit(Edit::Append(vec![frame]))).contains("is damaged, or of another log"));
        assert_eq!(copy.store.tip(), tip);
    }
}

#[test]
fn a_damaged_header_neither_passes_for_a_frame_that_is_there_nor_takes_one_back() {
    let mut leader = Log::leader(&disk());
    let mut other = Log::leader(&disk());
    let mut copy = Log::member(&disk());
    leader.propose("x");
    copy.follow(&leader);
    let tip = copy.store.tip();
    leader.propose("y");
    other.propose("x");
    let all = frames(&leader.store, Position::ZERO);
    let foreign = frames(&other.store, Position::ZERO).remove(2);
    let flipped = |index: usize, at: usize| {
        let mut frame = all[index].to_vec();
        frame[at] ^= 1;
        Bytes::from(frame)
    };
    // Byte 32 turns index 3 into 2, and byte 24 is of the term.
    let at_the_last_position = [&all[3][..40], &[0xFF; 8], &all[3][48..]].concat().into();
    for frame in [flipped(3, 32), flipped(2, 24), at_the_last_position, foreign, Bytes::new()] {
        assert!(unusable(copy.edit(Edit::Append(vec![frame]))).contains("is damaged, or of another log"));
        assert_eq!(copy.store.tip(), tip);
        assert_eq!(&copy.changes.0[..], &b"x"[..]);
    }
}

#[test]
fn a_frame_with_a_wrong_header_under_a_right_checksum_is_refused() {
    let mut leader = Log::leader(&disk());
    let mut copy = Log::member(&disk());
    copy.follow(&leader);
    let tip = copy.store.tip();
    leader.writer.write_control_frame(Term(2), None).unwrap();
    let blank = frames(&leader.store, tip.end).remove(0);

    // These are bytes of the magic, the length and the index.
    for at in [0, 8, 33] {
        let mut frame = blank.to_vec();
        frame[at] ^= 1;
        frame[12..16].fill(0);
        let checksum = crc32fast::hash(&frame);
        frame[12..16].copy_from_slice(&checksum.to_le_bytes());
        assert!(unusable(copy.edit(Edit::Append(vec![frame.into()]))).contains("is damaged, or of another log"));
        assert_eq!(copy.store.tip(), tip, "byte {at}");
    }
    copy.edit(Edit::Append(vec![blank])).unwrap();
}

#[test]
fn a_later_leaders_frames_replace_uncommitted_ones_across_segments() {
    let mut old = Log::leader(&disk());
    let mut new = Log::member(&disk());
    old.change("kept");
    new.follow(&old);
    let fork = old.store.written();
    for _ in 0..9 {
        old.propose("x");
    }
    new.edit(Edit::ControlFrame { index: new.store.tip().frames, term: Term(2), members: None }).unwrap();
    new.send(A, "new");

    old.edit(Edit::Append(frames(&new.store, fork))).unwrap();
    old.store.commit(Position::MAX);
    assert_eq!(frames(&old.store, Position::ZERO), frames(&new.store, Position::ZERO));
    assert_eq!(messages(&old.store, A), ["new"]);
    assert_eq!(&old.changes.0[..], &b"kept"[..]);
}

#[test]
fn a_leader_that_has_taken_frames_back_decides_no_more_in_that_term() {
    let mut log = Log::leader(&disk());
    log.propose("x");
    assert_eq!(log.writer.term(), Some(Term(1)));
    log.edit(Edit::Rewind { frames: 2 }).unwrap();
    assert_eq!(log.store.tip().term, Term(1));
    assert_eq!(log.writer.term(), None);
    log.edit(Edit::ControlFrame { index: 2, term: Term(3), members: None }).unwrap();
    assert_eq!(log.writer.term(), Some(Term(3)));
}

#[test]
fn a_committed_frame_is_never_taken_back() {
    let mut log = Log::leader(&disk());
    let sent = log.fill(A, 1);
    assert!(unusable(log.edit(Edit::Rewind { frames: 2 })).contains("frame 2 is committed"));
    assert_eq!(messages(&log.store, A), sent);
}

#[test]
fn a_crash_in_a_rewind_leaves_a_beginning_of_the_log_and_none_undoes_it() {
    let rewind = |disk: &FaultyDisk, calls| {
        let mut log = Log::leader(disk);
        for letter in 'a'..='j' {
            log.propose(&letter.to_string());
        }
        log.store.maintain().unwrap();
        disk.machine().calls_left = calls;
        log.edit(Edit::Rewind { frames: 4 }).is_ok()
    };
    at_every_crash(rewind, |log, is_done| {
        let changes = &log.changes.0;
        assert!(changes.starts_with(b"ab") && b"abcdefghij".starts_with(changes), "{changes:?}");
        assert!(!is_done || changes == b"ab", "{changes:?}");
    });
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

#[test]
fn only_a_beginning_of_a_log_follows_it() {
    let mut log = Log::leader(&disk());
    let mut fork = Log::member(&disk());
    let mut other = Log::leader(&disk());
    fork.follow(&log);
    let early = log.store.tip();
    let follows = |log: &Log, tip| log.store.history().compare(tip).unwrap();
    for (log, body) in [(&mut log, "one"), (&mut fork, "two"), (&mut other, "one")] {
        log.send(A, body);
    }
    assert_eq!([Tip::default(), early, log.store.tip()].map(|tip| follows(&log, tip)), [Comparison::Prefix; 3]);
    assert_eq!([&fork, &other].map(|other| follows(&log, other.store.tip())), [Comparison::Diverged; 2]);
    fork.send(A, "longer");
    assert_eq!(follows(&log, fork.store.tip()), Comparison::Diverged);
    log.fill(A, 3);
    assert_eq!(follows(&log, fork.store.tip()), Comparison::Diverged, "it ends within a frame");

    log.seal();
    log.expire(i64::MAX);
    log.store.reclaimer().release_before(Position::MAX);
    log.free();
    assert_eq!([Tip::default(), early].map(|tip| follows(&log, tip)), [Comparison::TooOld; 2]);
}

#[test]
fn a_damaged_header_does_not_make_a_copy_another_log() {
    // Of the magic, the length, the checksum before it and the position.
    for byte in [0, 11, 16, 40] {
        let folder = Folder::new();
        let mut log = folder.open();
        log.fill(A, 3);
        let tip = log.store.tip();
        log.fill(A, 3);
        log.close();
        let log = folder.open();
        folder.flip(tip.end + byte);
        assert_eq!(damage(log.store.history().compare(tip)), folder.place(tip.end));
        assert_eq!(damaged_frames(&log.store), [tip.end]);
        folder.flip(tip.end + byte);
        assert_eq!(log.store.history().compare(tip).unwrap(), Comparison::Prefix);
    }
}

fn damaged_frames(store: &Store) -> Vec<Position> {
    store.scrubber().damage().unwrap().iter().map(|damage| damage.frame.unwrap()).collect()
}

#[test]
fn damage_is_never_passed_on_and_is_mended_from_a_copy() {
    let harms: [fn(&Path); 4] = [
        |path| flip(path, 3),
        |path| flip(path, 150),
        |path| truncate(path, 700),
        |path| overwrite(path, 0, &[7; 3000]),
    ];
    for harm in harms {
        let folder = Folder::new();
        let mut copy = disk().open_log();
        let mut other = disk().open_log();
        let mut log = folder.open();
        let sent = log.fill(A, 70);
        other.fill(A, 70);
        copy.follow(&log);
        log.close();
        let log = folder.open();
        let segment = &folder.segments()[1];
        let sound = std::fs::read(segment).unwrap();
        let base = Position(std::fs::metadata(&folder.segments()[0]).unwrap().len());
        harm(segment);

        assert_eq!(damaged_frames(&log.store), [], "nothing has met it yet");
        assert_eq!(&damage(log.store.history().read_frames(base..Position::MAX)).0, segment);
        let [position] = damaged_frames(&log.store)[..] else { panic!("one segment is damaged") };
        let foreign = other.store.patcher().read_patch(position).unwrap();
        assert!(unusable(log.store.patcher().apply_patch(position, &foreign)).contains("of another log"));
        assert!(
            unusable(
                log.store.patcher().apply_patch(position, &copy.store.patcher().read_patch(Position::ZERO).unwrap())
            )
            .contains("is damaged")
        );

        log.store.patcher().apply_patch(position, &copy.store.patcher().read_patch(position).unwrap()).unwrap();
        assert_eq!(damaged_frames(&log.store), []);
        assert_eq!(std::fs::read(segment).unwrap(), sound);
        assert_eq!(messages(&log.store, A), sent);
    }
}

#[test]
fn only_damage_is_mended_and_not_from_a_fork() {
    for byte in [3, 150] {
        let folder = Folder::new();
        let mut fork = disk().open_log();
        let mut copy = disk().open_log();
        let mut log = folder.open();
        let mut sent = log.fill(A, 2);
        fork.follow(&log);
        let position = log.store.written();
        sent.extend(log.fill(A, 2));
        fork.fill(B, 1);
        copy.follow(&log);
        log.close();
        let log = folder.open();
        let [forked, right] = [fork, copy].map(|log| log.store.patcher().read_patch(position).unwrap());
        assert!(unusable(log.store.patcher().apply_patch(position, &forked)).contains("no damage is known"));

        folder.flip(position + byte);
        damage(log.store.history().read_frames(position..Position::MAX));
        assert_eq!(damaged_frames(&log.store), [position]);
        assert!(unusable(log.store.patcher().apply_patch(position, &forked)).contains("of another log"));
        log.store.patcher().apply_patch(position, &right).unwrap();
        assert!(unusable(log.store.patcher().apply_patch(position, &right)).contains("no damage is known"));
        assert_eq!(messages(&log.store, A), sent);
    }
}
