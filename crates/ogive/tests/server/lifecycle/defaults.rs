//! What a broker does with its disk when nothing is set.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ogive_broker::Seed;
use ogive_model::message::property;
use ogive_protocol::body::TopicConfig;
use ogive_protocol::code::reply;
use ogive_store::Options;

use super::requests::{folder_bytes, half, paths, send_with, verdict};
use crate::harness::{Home, Server, assert_contains, eventually, send};

#[tokio::test]
async fn flush_is_synchronous_unless_the_file_says_otherwise() {
    let home = Home::new();
    for (file, flush) in [("brokerName=east", "SYNC_FLUSH"), ("flushDiskType=ASYNC_FLUSH", "ASYNC_FLUSH")] {
        fs::write(home.path("broker.conf"), file).unwrap();
        let server = Server::start(home.broker().args(["-c", "broker.conf"]));
        assert_eq!(server.broker().await.config().await["flushDiskType"], flush);
    }
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_private(folder: &Path) {
    let paths = paths(folder);
    assert!(paths.len() > 8, "{paths:?}");
    for path in paths {
        assert_eq!(mode(&path), if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}

fn open_to_all(folder: &Path) {
    for path in paths(folder) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 })).unwrap();
    }
}

#[tokio::test]
async fn folders_and_files_are_their_owners_alone() {
    let home = Home::new();
    let folder = home.path("data");
    let start = || Server::start(home.broker().args(["--data", "data"]));
    let run = |line: &str| assert!(home.bare().args(line.split(' ')).output().unwrap().status.success(), "{line}");
    let server = start();
    let client = server.broker().await;
    for _ in 0..3 {
        client.ok(send("orders", 0, "", vec![b'.'; 200_000])).await;
    }
    server.stop();
    assert_private(&folder);

    run("backup backup.tar --data data");
    run("restore backup.tar --data restored");
    assert_private(&home.path("restored"));

    fs::write(folder.join("checkpoint.0"), "damaged").unwrap();
    run("store repair --data data --yes");
    assert!(folder.join("damaged").exists());
    assert_private(&folder);

    open_to_all(&folder);
    start().stop();
    assert_private(&folder);

    fs::create_dir(folder.join("neighbour")).unwrap();
    open_to_all(&folder);
    start().stop();
    let modes = ["", "neighbour", "commitlog", "checkpoint.0"].map(|name| mode(&folder.join(name)));
    assert_eq!(modes, [0o755, 0o755, 0o700, 0o600], "in a shared folder only the store's own are closed");
}

#[tokio::test]
async fn empty_broker_is_small_and_allocates_ahead_as_it_grows() {
    let home = Home::new();
    let folder = home.path("store");
    let server = Server::start(home.broker().args(["--set", "mappedFileSizeCommitLog=1073741824"]));
    let client = server.broker().await;
    client.ok(send("orders", 0, "", "first")).await;
    let has_spare = || folder.join("commitlog/spare").metadata().is_ok_and(|spare| spare.len() > 0);
    eventually("the last resort is reserved", async || has_spare()).await;
    assert!(folder_bytes(&folder) <= 64 << 20, "{}", folder_bytes(&folder));

    let segment = folder.join("commitlog/00000000000000000000.log");
    let allocated = segment.metadata().unwrap().len();
    for _ in 0..20 {
        client.ok(send("orders", 0, "", vec![b'.'; 1 << 20])).await;
    }
    if cfg!(target_os = "linux") {
        eventually("more is allocated", async || segment.metadata().unwrap().len() > allocated).await;
    }
}

/// A folder whose log says that the group `dead` has `count` undecided transactions. Sending so many would take minutes,
/// so only the released form of that change is written, for positions that the log never reaches.
fn write_undecided(folder: &Path, count: u64) {
    const UNDECIDED: u8 = 8;
    let mut seed = Seed::open(&Options::new(folder)).unwrap();
    seed.put_topic(TopicConfig::new("orders", 1).into()).unwrap();
    let mut changes = Vec::new();
    for nth in 0..count {
        let position = [0, 7, 14].map(|shift| (nth >> shift) as u8 | 0x80);
        changes.push(UNDECIDED);
        changes.extend(position);
        changes.extend(b"\x80\x80\x01");
        // Topic 1, the group, no checks, and the next one in the year 2527.
        changes.extend(b"\x01\x04dead\x00\x80\x80\x80\x80\x80\x80\x08");
    }
    let (store, writer) = seed.log();
    writer.batch(0).log_change(&changes);
    writer.write().unwrap();
    store.flush().unwrap();
}

#[tokio::test]
async fn dead_producer_group_leaves_room_for_the_others() {
    let home = Home::new();
    write_undecided(&home.path("data"), 499_999);
    let server = Server::start(home.plain().args(["--data", "data", "--set", "mappedFileSizeCommitLog=67108864"]));
    let client = server.broker().await;
    let marks = [(property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, "dead")];
    let of_dead_group = send_with("orders", &marks, "");
    client.ok(of_dead_group.clone()).await;
    let refused = client.expect(reply::BUSY, of_dead_group).await;
    client.ok(verdict(&client.ok(half("orders", "", "alive")).await, true)).await;
    assert_eq!(client.read_queue("orders", 0).await, ["alive"]);
    assert_contains(&refused.header.remark, "producer group dead");
}
