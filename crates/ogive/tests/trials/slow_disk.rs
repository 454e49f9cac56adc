//! Producers that offer several times what the disk takes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{File, FileTimes};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use ogive_protocol::code::{reply, request};
use tokio::time::{sleep, sleep_until};

use crate::harness::{Home, PATIENCE, Server, bodies, send};
use crate::requests::{put_topic, read};
use crate::support::{mebibytes, setting, until};
use crate::volume::Volume;

const PRODUCERS: usize = 100;
const BODY_BYTES: usize = 128 << 10;
/// Together the producers offer 50 MiB a second.
const SENDS_A_SECOND: u32 = 4;

/// Noting the time of a read would have a worker wait for the file system's journal.
#[tokio::test]
async fn reads_leave_the_files_times_alone() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    server.broker().await.ok(send("orders", 0, "", "hello")).await;
    server.stop();
    let segment = home.path("ogive-data/commitlog/00000000000000000000.log");
    File::open(&segment).unwrap().set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).unwrap();
    let server = Server::start(&mut home.plain());
    assert_eq!(server.broker().await.read_queue("orders", 0).await, ["hello"]);
    assert_eq!(segment.metadata().unwrap().accessed().unwrap(), SystemTime::UNIX_EPOCH);
}

/// The broker's file system lies on one that is frozen most of the time, so its writes are quick and its syncs slow.
async fn overload(flush: &str) {
    let outer = Volume::new(4096);
    let volume = Volume::within(&outer.path(""), 3072);
    let home = Home::new();
    let seconds = setting("SECONDS", 60);
    let arguments = ["--set", "mappedFileSizeCommitLog=134217728,syncFlushTimeout=5000", "--flush", flush, "--data"];
    let server = Server::start(home.plain().args(arguments).arg(volume.path("data")));
    let bystander = server.broker().await;
    bystander.ok(put_topic("flood", 1, "")).await;
    bystander.ok(send("quiet", 0, "", "hello")).await;
    bystander.ok(read("quiet", 0, 0)).await;

    let answers = RefCell::new(BTreeMap::<_, usize>::new());
    let peak = Cell::new(0);
    let slowest = Cell::new(Duration::ZERO);
    let (began, flood) = (tokio::time::Instant::now(), send("flood", 0, "", vec![b'.'; BODY_BYTES]));
    let produce = async |_| {
        let client = server.broker().await;
        let phase = Duration::from_millis(fastrand::u64(..250));
        let one = async |nth| {
            sleep_until(began + phase + Duration::from_secs(1) * nth / SENDS_A_SECOND).await;
            let code = client.0.call(&flood, 4 * PATIENCE).await.ok().map(|answer| answer.header.code);
            *answers.borrow_mut().entry(code).or_default() += 1;
        };
        join_all((0..seconds * SENDS_A_SECOND).map(one)).await;
    };
    let (thaw, thawed) = mpsc::channel::<()>();
    let outer = &outer;
    let watch = async {
        let _thaws_when_dropped = thaw;
        while began.elapsed().as_secs() < seconds.into() {
            let asked = Instant::now();
            assert_eq!(bodies(&bystander.ok(read("quiet", 0, 0)).await), ["hello"]);
            slowest.set(slowest.get().max(asked.elapsed()));
            peak.set(peak.get().max(server.memory_bytes()));
            sleep(Duration::from_millis(50)).await;
        }
        bystander.offset(request::MAX_OFFSET, "readers", "flood", 0).await as usize
    };
    let (_, taken) = std::thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                outer.freeze(true);
                let is_over = thawed.recv_timeout(Duration::from_secs(2)) != Err(RecvTimeoutError::Timeout);
                outer.freeze(false);
                if is_over {
                    break;
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let both = async { tokio::join!(join_all((0..PRODUCERS).map(produce)), watch) };
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(both))
    });

    let answers = answers.take();
    let offered = PRODUCERS * (seconds * SENDS_A_SECOND) as usize;
    let peak = peak.get();
    let slowest = slowest.get();
    println!(
        "{flush}: {taken} of {offered} taken in time, {answers:?}, {} at most, slowest pull {slowest:?}",
        mebibytes(peak)
    );
    let stored: usize =
        [reply::SUCCESS, reply::FLUSH_DISK_TIMEOUT].iter().filter_map(|code| answers.get(&Some(*code))).sum();
    until("sends are taken", async || bystander.call(send("quiet", 0, "", "again")).await.header.code == 0).await;
    assert_eq!(bystander.offset(request::MAX_OFFSET, "readers", "flood", 0).await as usize, stored);
    assert!(offered >= 3 * taken, "the disk was not slow enough");
    assert!(peak < 256 << 20);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs root and loop devices"]
async fn overload_holds_bounded_memory_with_sync_flush() {
    overload("sync").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs root and loop devices"]
async fn overload_holds_bounded_memory_with_async_flush() {
    overload("async").await;
}
