//! Folders that a newer Ogive has written to, and when a log goes on in this one's format.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::harness::{Group, Home, Server, assert_contains, eventually, refusal, send};

const HEADER_BYTES: usize = 56;

fn number<const SIZE: usize>(bytes: &[u8], at: usize) -> [u8; SIZE] {
    bytes[at..at + SIZE].try_into().unwrap()
}

/// The header of the last frame of a folder's first segment, and where that frame ends.
fn last_frame(folder: &Path) -> (Vec<u8>, usize) {
    let log = fs::read(folder.join("commitlog/00000000000000000000.log")).unwrap();
    let mut header = Vec::new();
    let mut end = 0;
    while log[end..].starts_with(b"OGIV") {
        header = log[end..end + HEADER_BYTES].to_vec();
        end += u32::from_le_bytes(number(&header, 8)) as usize;
    }
    (header, end)
}

/// The frame after `last`, in format 9, with right checksums and one record of a kind that does not exist.
fn newer_frame(last: &[u8], position: u64) -> Vec<u8> {
    let mut record = [&32_u32.to_le_bytes()[..], &[0; 4], &77_u16.to_le_bytes(), &[0; 22]].concat();
    let mut checksum = crc32fast::Hasher::new_with_initial(position as u32 + HEADER_BYTES as u32);
    checksum.update(&record[8..]);
    record[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());

    let mut frame = [last, &record].concat();
    frame[4..6].copy_from_slice(&9_u16.to_le_bytes());
    frame[8..12].copy_from_slice(&(HEADER_BYTES as u32 + 32).to_le_bytes());
    frame[12..16].fill(0);
    frame[16..20].copy_from_slice(&last[12..16]);
    frame[32..40].copy_from_slice(&(u64::from_le_bytes(number(last, 32)) + 1).to_le_bytes());
    frame[40..48].copy_from_slice(&position.to_le_bytes());
    let checksum = crc32fast::hash(&frame);
    frame[12..16].copy_from_slice(&checksum.to_le_bytes());
    frame
}

#[tokio::test]
async fn frame_of_a_newer_format_stops_the_start_and_is_kept() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", "hello")).await;
    server.stop();
    let segment = home.path("ogive-data/commitlog/00000000000000000000.log");
    let (last, end) = last_frame(&home.path("ogive-data"));
    let file = fs::File::options().write(true).open(&segment).unwrap();
    file.write_all_at(&newer_frame(&last, end as u64), end as u64).unwrap();
    let before = fs::read(&segment).unwrap();

    assert_contains(&refusal(&mut home.plain()), "in format 9");
    for command in [&["store", "check"][..], &["store", "repair", "--yes"], &["store", "dump"], &["backup", "all.tar"]]
    {
        let output = home.bare().args(command).output().unwrap();
        assert!(!output.status.success(), "{command:?}");
        assert_contains(&String::from_utf8_lossy(&output.stderr), "in format 9");
    }
    assert!(fs::read(&segment).unwrap() == before, "the log has changed");
}

#[tokio::test]
async fn flipped_bit_in_a_frames_version_is_damage() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", "hello")).await;
    server.stop();
    let segment = home.path("ogive-data/commitlog/00000000000000000000.log");
    fs::File::options().write(true).open(segment).unwrap().write_all_at(&[2 | 64], 4).unwrap();
    assert_contains(&refusal(&mut home.plain()), "is damaged at byte 0");
    assert!(home.bare().args(["store", "repair", "--yes"]).output().unwrap().status.success());
    assert_eq!(Server::start(&mut home.plain()).broker().await.read_queue("orders", 0).await, ["hello"]);
}

/// The format of a folder's checkpoint, which is what the first release checks, and that of its last frame.
fn formats(folder: &Path) -> (Option<u8>, u8) {
    (fs::read(folder.join("checkpoint.0")).ok().map(|checkpoint| checkpoint[4]), last_frame(folder).0[4])
}

#[tokio::test]
async fn group_goes_on_in_the_new_format_only_once_every_node_has_said_that_it_reads_it() {
    let mut group = Group::new();
    for node in [0, 1] {
        assert!(group.on_folder(node, &["store", "found", "--peers", &group.peers]).status.success());
        group.start(node);
    }
    group.store(0, "first").await;
    group.await_queue(1, &["first"]).await;
    assert_eq!([0, 1].map(|node| formats(&group.folders[node])), [(None, 1); 2]);

    group.start(2);
    group.await_queue(2, &["first"]).await;
    eventually("all are marked", async || group.folders.iter().all(|folder| formats(folder) == (Some(2), 2))).await;
}
