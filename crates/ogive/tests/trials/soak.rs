//! A long, even load with retention at work: memory, file handles and disk must level off.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::harness::{Home, Server};
use crate::load::{self, Load};
use crate::support::{assert_sound, files, mebibytes, setting};

/// Clients connect anew, and a sample is taken, this often.
const PERIOD: Duration = Duration::from_secs(5);

/// Bytes of memory, open files, and bytes of disk.
fn sample(server: &Server, folder: &Path) -> [usize; 3] {
    let blocks: u64 = files(folder).iter().filter_map(|file| Some(file.metadata().ok()?.blocks())).sum();
    [server.memory_bytes(), fs::read_dir(server.proc("fd")).unwrap().count(), blocks as usize * 512]
}

#[tokio::test]
#[ignore = "takes half an hour"]
async fn memory_handles_and_disk_stay_flat() {
    let home = Home::new();
    let seconds = setting("SOAK_SECONDS", 1800);
    let server =
        Server::start(home.plain().args(["--set", load::SETTINGS, "--set", "mappedFileSizeCommitLog=2097152"]));
    let load = Load::new(&server.broker().await, Duration::from_millis(40)).await;
    let folder = home.path("ogive-data");
    let mut peaks = Vec::new();
    for sixth in 1..=6 {
        let mut peak = [0; 3];
        for _ in 0..seconds / 6 / PERIOD.as_secs() {
            load.during(&server, tokio::time::sleep(PERIOD)).await;
            peak.iter_mut().zip(sample(&server, &folder)).for_each(|(peak, now)| *peak = now.max(*peak));
        }
        let [memory, handles, disk] = peak;
        println!(
            "by {} s: {} of memory, {handles} handles, {} of disk",
            sixth * seconds / 6,
            mebibytes(memory),
            mebibytes(disk)
        );
        peaks.push(peak);
    }
    load.drain(&server.broker().await).await;
    let log = server.log();
    let written = server.broker().await.ok(crate::harness::send("ballast", 0, "", "")).await;
    let thinnings = log.matches("thinned the segment").count();
    let deletions = log.matches("INFO deleted").count();
    let written = mebibytes(crate::requests::position(&written) as usize);
    println!("{:?}, {written} written, {thinnings} thinnings, {deletions} deletions", load.ledger.borrow().counts);
    server.stop();
    assert_sound(&folder);
    assert!(thinnings > 0 && deletions > 0);
    // The first sixth fills the queues and the caches.
    assert!(peaks[5].iter().zip(peaks[1]).all(|(late, early)| *late <= early * 5 / 4), "{peaks:?}");
}
