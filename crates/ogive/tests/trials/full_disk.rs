//! A disk that really is full, by the broker's own doing or by another program's.

use std::fs::{self, File};
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_store::{Disk, OsDisk};
use tokio::time::sleep;

use crate::harness::{Client, Home, Server, assert_contains, messages, send};
use crate::ledger::QUEUES;
use crate::load::{self, Load};
use crate::requests::{commit, pop, position, put_topic, settle};
use crate::support::{assert_sound, setting, until};
use crate::volume::Volume;

/// The smallest that XFS takes.
const MEBIBYTES: u64 = 300;

fn start(home: &Home, folder: &Path, segment_bytes: usize) -> Server {
    let settings = format!("{},diskSpaceWarningLevelRatio=90,mappedFileSizeCommitLog={segment_bytes}", load::SETTINGS);
    Server::start(home.plain().args(["--set", &settings, "--data"]).arg(folder))
}

/// Takes all the space that there is.
fn fill(file: &mut File) {
    for size in [1 << 20, 4096] {
        let bytes = vec![1; size];
        let error = std::iter::repeat_with(|| file.write_all(&bytes)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }
}

/// Sends until that is refused for lack of space, and gives the number of acknowledgements.
async fn send_until_refused(client: &Client, folder: &Path, bytes: usize) -> usize {
    let mut acknowledged = 0;
    until("sends are refused", async || {
        let answer = client.call(send("bulk", 0, "", vec![b'.'; bytes])).await.header;
        acknowledged += usize::from(answer.code == reply::SUCCESS);
        if answer.code == reply::UNAVAILABLE {
            assert_contains(&answer.remark, folder.to_str().unwrap());
            println!("after {acknowledged} sends: {}", answer.remark);
        }
        answer.code == reply::UNAVAILABLE
    })
    .await;
    acknowledged
}

#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn broker_that_fills_its_disk_is_drained_and_goes_on() {
    let volume = Volume::new(MEBIBYTES);
    let home = Home::new();
    let folder = volume.path("data");
    let server = start(&home, &folder, 128 << 20);
    let client = server.broker().await;
    client.ok(put_topic("bulk", 1, "")).await;
    let acknowledged = send_until_refused(&client, &folder, 1 << 20).await;

    assert_eq!(client.read_queue("bulk", 0).await.len(), acknowledged);
    client.ok(commit("readers", "bulk", 0, acknowledged as u64)).await;
    let popped = client.ok(pop("poppers", "bulk", 1, 60_000)).await;
    client.ok(settle(request::ACKNOWLEDGE, "poppers", "bulk", &popped, messages(&popped)[0].stamp)).await;

    client.ok(Command::new(request::PURGE_TOPIC).field("topic", "bulk")).await;
    until("sends resume", async || client.call(send("bulk", 0, "", "again")).await.header.code == reply::SUCCESS).await;
    server.stop();
    assert_sound(&folder);
}

/// Copies a message to the dead letters, which the reserve is for, until even that finds no space. Consumers can still
/// commit, pop and acknowledge then.
async fn use_up_the_rest(client: &Client, position: u64) {
    let bury =
        Command::new(request::SEND_BACK).field("group", "failing").field("offset", position).field("delayLevel", -1);
    until("a write fails", async || client.call(bury.clone()).await.header.code != reply::SUCCESS).await;
    let group = &format!("draining-{}", fastrand::u32(..));
    let popped = client.ok(pop(group, "failing", 1, 60_000)).await;
    client.ok(settle(request::ACKNOWLEDGE, group, "failing", &popped, messages(&popped)[0].stamp)).await;
    client.ok(commit(group, "failing", 0, 1)).await;
}

/// The image is sparse, and takes next to no real space.
#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn large_disk_is_used_down_to_a_few_gibibytes_unless_a_ratio_is_set() {
    let volume = Volume::new(100 << 10);
    let home = Home::new();
    let other = File::create(volume.path("other")).unwrap();
    let leave_free = |gibibytes: u64| {
        let free = OsDisk.space(&volume.path("")).unwrap().free_bytes;
        let size = other.metadata().unwrap().len() + free - (gibibytes << 30);
        ogive_store::File::allocate(&other, size).unwrap();
    };
    let folder = volume.path("data");
    let start = |settings: &str| {
        let settings = format!("listenPort=0,bindAddress=127.0.0.1,syncFlushTimeout=25000{settings}");
        Server::start(home.bare().args(["broker", "--set", &settings, "--data"]).arg(&folder))
    };
    leave_free(7);
    start(",diskSpaceWarningLevelRatio=90").broker().await.expect(reply::UNAVAILABLE, send("bulk", 0, "", "no")).await;
    let server = start("");
    let client = server.broker().await;
    client.ok(send("bulk", 0, "", "93% are in use")).await;
    client.ok(Command::new(request::CHANGE_BROKER_CONFIG).body("traceOn=false")).await;
    client.ok(send("bulk", 0, "", "also after another key has changed")).await;
    leave_free(3);
    send_until_refused(&client, &folder, 1).await;
}

/// The broker has allocated only the start of its first segment, and must bring the spare's space to it.
#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn new_broker_on_a_disk_that_is_filled_at_once_can_be_drained() {
    let volume = Volume::new(4 << 10);
    let home = Home::new();
    let folder = volume.path("data");
    let server = start(&home, &folder, 1 << 30);
    let client = server.broker().await;
    let failing = position(&client.ok(send("failing", 0, "", vec![b'.'; 256 << 10])).await);
    let spare = || folder.join("commitlog/spare").metadata().map_or(0, |spare| spare.len());
    until("the spare is there", async || spare() > 0).await;
    let mut other = File::create(volume.path("other")).unwrap();
    let free = OsDisk.space(&folder).unwrap().free_bytes;
    ogive_store::File::allocate(&other, free - (8 << 20)).unwrap();
    other.seek(SeekFrom::End(0)).unwrap();
    fill(&mut other);
    send_until_refused(&client, &folder, 1).await;
    use_up_the_rest(&client, failing).await;
    until("the spare has given its space", async || spare() < 1 << 20).await;
    use_up_the_rest(&client, failing).await;
    client.ok(Command::new(request::PURGE_TOPIC).field("topic", "%DLQ%failing")).await;
}

/// The other program also takes whatever the broker gives back. In turn the broker is left alone, made to use up what
/// it has allocated, killed and started on the full disk, or both.
#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn disk_that_another_program_fills_stops_nothing_for_good() {
    let volume = Volume::new(MEBIBYTES);
    let home = Home::new();
    let folder = volume.path("data");
    let mut server = start(&home, &folder, 1 << 20);
    let load = Load::new(&server.broker().await, Duration::from_millis(5)).await;
    server.broker().await.ok(put_topic("bulk", 1, "+retention.size=64KiB")).await;
    let failing = position(&server.broker().await.ok(send("failing", 0, "", vec![b'.'; 32 << 10])).await);
    for round in 0..setting("FILLS", 4) {
        let client = server.broker().await;
        let mut other = File::create(volume.path("other")).unwrap();
        let crowd_out = async {
            sleep(Duration::from_millis(fastrand::u64(500..2500))).await;
            fill(&mut other);
            let keep_full = async {
                loop {
                    fill(&mut other);
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let write = async {
                send_until_refused(&client, &folder, 16 << 10).await;
                if round % 2 == 1 {
                    use_up_the_rest(&client, failing).await;
                }
            };
            tokio::select! {
                _ = keep_full => {}
                _ = async { tokio::join!(write, sleep(Duration::from_secs(3))) } => {}
            }
        };
        load.during(&server, crowd_out).await;
        println!("{:?}", load.refusals.take());
        if round % 4 >= 2 {
            server.kill();
            fill(&mut other);
            server = start(&home, &folder, 1 << 20);
        }
        let client = server.broker().await;
        for nth in 0..QUEUES.len() {
            let end = load.ledger.borrow().end(nth);
            load.read_from(&client, nth, end.saturating_sub(100)).await;
        }

        drop(other);
        fs::remove_file(volume.path("other")).unwrap();
        until("sends resume", async || load.plain(&client, 0).await).await;
        load.audit(&client, None).await;
    }
    server.kill();
    let server = start(&home, &folder, 1 << 20);
    load.drain(&server.broker().await).await;
    server.stop();
    assert_sound(&folder);
}
