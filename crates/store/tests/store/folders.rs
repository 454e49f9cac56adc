//! Folders that must not be used.

use std::fs;
use std::sync::Arc;

use ogive_store::{Options, OsDisk};

use crate::rig::{A, Folder, Log, messages, unusable};

#[test]
fn a_second_open_is_refused_until_the_first_has_ended() {
    let folder = Folder::new();
    let mut log = folder.open();
    log.send(A, "one");
    assert!(unusable(folder.try_open()).contains("another process"));
    log.send(A, "two");
    drop(log);
    assert_eq!(messages(&folder.open().store, A), ["one", "two"]);
}

#[test]
fn a_log_folder_is_not_shared_between_two_stores() {
    let folder = Folder::new();
    let other = Folder::new();
    let _log = folder.open();
    let options = Options { log_folder: folder.path("commitlog"), ..Options::new(other.path("data")) };
    assert!(unusable(Log::open(Arc::new(OsDisk), &options)).contains("another process"));
}

#[test]
fn the_log_may_lie_elsewhere_or_in_the_data_folder_itself() {
    for log_folder in ["another/disk", "data"] {
        let folder = Folder::new();
        let options = Options {
            folder: folder.path("data"),
            log_folder: folder.path(log_folder),
            segment_bytes: 4096,
            replicated: false,
            may_have_begun_alone: false,
        };
        let open = || Log::open(Arc::new(OsDisk), &options).unwrap();
        let bodies = open().fill(A, 50);
        assert_eq!(messages(&open().store, A), bodies);
    }
}

#[test]
fn apaches_folder_is_refused_and_left_untouched() {
    let folder = Folder::new();
    fs::create_dir(folder.path("commitlog")).unwrap();
    fs::write(folder.path("commitlog/00000000000000000000"), "Apache's").unwrap();
    assert!(unusable(folder.try_open()).contains("Apache RocketMQ"));
    assert_eq!(["", "commitlog"].map(|name| fs::read_dir(folder.path(name)).unwrap().count()), [1, 1]);
}
