//! A log that is a copy of another: appending its frames, rewinding, and comparing the two.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Position, Term};
use ogive_store::{Comparison, Edit, Error, Members, Options, State, StateOwner, Store, Tip, Writer, split_frames};

use crate::rig::{A, Changes, Log, enqueue, messages, options, unusable};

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
    pub fn member(disk: &FaultyDisk) -> Self {
        Self::open(Arc::new(disk.clone()), &Options { replicated: true, ..options(Path::new("/data")) }).unwrap()
    }

    /// Founds a replicated log, and leads it in term 1.
    pub fn leader(disk: &FaultyDisk) -> Self {
        let mut log = Self::member(disk);
        log.writer.write_control_frame(Term(0), Some(b"members")).unwrap();
        log.writer.write_control_frame(Term(1), None).unwrap();
        log
    }

    pub fn edit(&mut self, edit: Edit) -> Result<(), Error> {
        self.store.editor().apply(&mut self.writer, edit, &mut self.changes)
    }

    /// Writes and flushes a message and a change, and leaves them uncommitted.
    pub fn propose(&mut self, text: &str) {
        self.writer.prepare(1000, || self.changes.0.clone()).unwrap();
        let mut batch = self.writer.batch(0);
        enqueue(&mut batch, A, &text.repeat(900));
        batch.log_change(text.as_bytes());
        drop(batch);
        self.changes.0.extend(text.as_bytes());
        self.writer.write().unwrap();
        self.store.flush().unwrap();
    }

    pub fn follow(&mut self, leader: &Log) {
        for frame in frames(&leader.store, self.store.written()) {
            self.edit(Edit::Append(vec![frame])).unwrap();
            self.store.commit(leader.store.committed());
            self.store.maintain().unwrap();
        }
    }
}

pub fn frames(store: &Store, mut position: Position) -> Vec<Bytes> {
    let mut all = Vec::new();
    while position < store.written() {
        let read = store.history().read_frames(position..store.written()).unwrap();
        position += read.len() as u64;
        all.extend(split_frames(read));
    }
    all
}

pub fn disk() -> FaultyDisk {
    FaultyDisk::new(0)
}

/// Has `run` make its change on a disk that dies at each call in turn, until it gets through.
pub fn at_every_crash(run: impl Fn(&FaultyDisk, usize) -> bool, check: impl Fn(Log, bool)) {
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
fn recent_frames_are_those_of_the_log_and_begin_at_a_frame() {
    let mut leader = Log::leader(&disk());
    leader.fill(A, 70);
    let (history, end) = (leader.store.history(), leader.store.written());
    let recent = history.read_recent_frames(Position::ZERO..end).unwrap();
    assert_eq!(Vec::from_iter(split_frames(recent)), frames(&leader.store, Position::ZERO));
    assert_eq!(history.read_recent_frames(Position(1)..end), None);
    assert_eq!(history.read_recent_frames(Position::ZERO..end + 1), None);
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
