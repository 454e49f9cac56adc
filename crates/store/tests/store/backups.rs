//! Backups of a store that is at work, and restoring good and bad ones.

use std::sync::Arc;

use ogive_model::Offset;
use ogive_store::{Error, OsDisk, UNFINISHED};

use crate::repairs::{contents, varied};
use crate::rig::{A, Folder, OTHER_TOPIC, damage, messages, options, unusable};

fn back_up(folder: &Folder, mut meanwhile: impl FnMut()) -> Result<Vec<u8>, Error> {
    let mut backup = Vec::new();
    ogive_store::back_up(Arc::new(OsDisk), &options(&folder.path("")), &mut backup, &mut |_| meanwhile())?;
    Ok(backup)
}

fn restore(backup: &[u8], folder: &Folder) -> Result<(), Error> {
    ogive_store::restore(Arc::new(OsDisk), &options(&folder.path("")), backup, &mut |_| {})
}

#[test]
fn restored_store_is_the_same() {
    let folder = Folder::new();
    let copy = Folder::new();
    let log = varied(&folder);
    log.store.side_files().save("offsets", b"n1".into()).unwrap();
    log.store.side_files().save("vote", b"n1".into()).unwrap();
    restore(&back_up(&folder, || {}).unwrap(), &copy).unwrap();

    let mut restored = copy.open();
    assert_eq!(contents(&restored.store), contents(&log.store));
    assert_eq!(&restored.changes.0, &log.changes.0);
    assert_eq!(restored.store.side_files().load("vote").unwrap(), None);
    assert_eq!(restored.store.tip(), log.store.tip());
    assert_eq!(restored.store.side_files().load("offsets").unwrap(), Some(b"n1".into()));
    assert_eq!(restored.fire(9000, 9), ["timer"]);
}

#[test]
fn backup_is_of_one_moment_while_segments_are_sealed_thinned_and_deleted() {
    let folder = Folder::new();
    let copy = Folder::new();
    let mut log = folder.open();
    let mut kept = Vec::new();
    for round in 0..80 {
        log.fill(A, 3);
        kept.extend(log.fill(OTHER_TOPIC, round % 2));
        log.seal();
    }
    let before = kept.len();
    let mut pieces = 0;
    let work = || {
        pieces += 1;
        if pieces % 10 == 1 {
            log.fill(A, 4);
            kept.extend(log.fill(OTHER_TOPIC, 1));
            log.seal();
            log.frame(|batch| batch.trim(A, Offset(3 * pieces)));
            log.thin(&[]);
        }
    };
    restore(&back_up(&folder, work).unwrap(), &copy).unwrap();

    let restored = copy.open();
    let found = messages(&restored.store, OTHER_TOPIC);
    assert!(found.len() > before && kept.starts_with(&found));
    let bounds = restored.store.bounds(A);
    assert!(bounds.start > Offset::ZERO);
    assert_eq!(bounds.end - bounds.start, messages(&restored.store, A).len() as u64);
}

#[test]
fn damage_does_not_shorten_a_backup_in_silence() {
    let folder = Folder::new();
    let mut log = folder.open();
    let position = log.send(A, "first").position;
    log.send(A, "second");
    log.close();
    folder.flip(position);
    assert_eq!(damage(back_up(&folder, || {})), (folder.segments().remove(0), 0));
}

#[test]
fn folder_that_takes_over_another_nodes_files_is_not_backed_up() {
    let folder = Folder::new();
    let mut log = folder.open();
    for _ in 0..70 {
        log.fill(A, 1);
        log.seal();
    }
    let begin = || std::fs::write(folder.path("incoming"), "").unwrap();
    assert!(unusable(back_up(&folder, begin)).contains("another node's files"));
    assert!(unusable(back_up(&folder, || panic!("a file was copied"))).contains("another node's files"));
}

#[test]
fn bad_backup_is_refused_and_a_good_one_can_follow() {
    let folder = Folder::new();
    let copy = Folder::new();
    let log = varied(&folder);
    let backup = back_up(&folder, || {}).unwrap();
    let mut flipped = backup.clone();
    flipped[700] ^= 1;
    let mut escaping = tar::Header::new_gnu();
    escaping.as_old_mut().name[..10].copy_from_slice(b"../flushed");
    escaping.set_size(0);
    escaping.set_cksum();
    for (bad, cause) in [
        (&flipped[..], "its checksum is wrong"),
        (&backup[..backup.len() / 2], "cut short"),
        (&[], "ends before its checksum"),
        (&[7; 2000], "none of Ogive's"),
        (escaping.as_bytes(), "a file named \"../flushed\""),
    ] {
        assert!(unusable(restore(bad, &copy)).contains(cause), "{cause}");
        assert!(copy.path(UNFINISHED).exists());
    }
    restore(&backup, &copy).unwrap();
    assert!(!copy.path(UNFINISHED).exists());
    assert!(unusable(restore(&backup, &copy)).contains("not empty"));
    assert_eq!(contents(&copy.open().store), contents(&log.store));
}
