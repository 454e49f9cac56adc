//! Damage in a log that has a copy: it is never passed on, and the copy's bytes put it right.

use std::path::Path;

use ogive_model::Position;
use ogive_store::{Comparison, Store};

use crate::replicas::disk;
use crate::rig::{A, B, Folder, OpenLog, damage, flip, messages, overwrite, truncate, unusable};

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
