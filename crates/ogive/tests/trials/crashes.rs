//! Kills and power cuts under load, one after another on the same folder.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use crate::harness::{Home, Server};
use crate::ledger::Losses;
use crate::load::{self, Load};
use crate::support::{assert_sound, files, setting, until};
use crate::volume::Volume;

const THINNED: &str = "thinned the segment";

/// What shows that the crashes met the store at work.
#[derive(Debug, Default)]
struct Evidence {
    thinnings: usize,
    deletions: usize,
    crashes_while_thinning: usize,
    crashes_while_writing_an_index_or_checkpoint: usize,
    kills_while_starting: usize,
}

struct Trial<'a> {
    home: Home,
    folder: PathBuf,
    flush: &'a str,
    /// Whose power is cut.
    volume: Option<&'a Volume>,
    /// Each stands for a sealed segment, and so for a checkpoint.
    indexes: BTreeSet<PathBuf>,
    evidence: Evidence,
}

impl<'a> Trial<'a> {
    fn new(flush: &'a str, volume: Option<&'a Volume>) -> Self {
        let home = Home::new();
        let folder = volume.map_or(home.path("data"), |volume| volume.path("data"));
        Self { home, folder, flush, volume, indexes: BTreeSet::new(), evidence: Evidence::default() }
    }

    fn command(&self) -> Command {
        let mut command = self.home.plain();
        command.args(["--set", load::SETTINGS, "--flush", self.flush, "--data"]).arg(&self.folder);
        command
    }

    async fn run(mut self, rounds: usize) {
        let server = Server::start(&mut self.command());
        let load = Load::new(&server.broker().await, Duration::from_millis(5)).await;
        server.stop();
        let mut server = Server::start(&mut self.command());
        let mut losses = Losses::default();
        for round in 0..rounds {
            let crashed_at = load.during(&server, self.crash(round, &server, &load)).await;
            let log = server.log();
            assert!(!log.contains("panicked"), "{log}");
            server.kill();
            self.volume.inspect(|volume| volume.restore_power());
            self.take_evidence(&log);
            if round % 3 == 1 {
                self.kill_while_starting().await;
            }
            server = Server::start(&mut self.command());
            let is_lossy = self.volume.is_some() && self.flush == "async";
            load.audit(&server.broker().await, is_lossy.then_some((crashed_at, &mut losses))).await;
        }
        load.drain(&server.broker().await).await;
        server.stop();
        assert_sound(&self.folder);
        assert!(self.evidence.thinnings > 0 && !self.indexes.is_empty());
        let counts = &load.ledger.borrow().counts;
        let checkpoints = self.indexes.len();
        println!(
            "{rounds} crashes, {}: {counts:?}, {checkpoints} checkpoints, {:?}, {losses:?}",
            self.flush, self.evidence
        );
    }

    /// Thinning starts only seconds after the broker, and is soon over. So every fourth crash waits for it.
    async fn crash(&self, round: usize, server: &Server, load: &Load) -> Instant {
        if round.is_multiple_of(4) {
            let is_busy = async || load.ledger.borrow().counts.has_all() && server.log().contains(THINNED);
            until("everything is at work", is_busy).await;
        } else {
            sleep(Duration::from_micros(fastrand::u64(..1_500_000))).await;
        }
        let Some(volume) = self.volume else {
            server.signal(Signal::KILL);
            assert_no_damage(&server.log());
            return Instant::now();
        };
        // The broker runs on through the cut. Where the file system allows, what it acknowledges after it counts too.
        let begins = || {
            // After the cut every read fails, and the background check takes what it cannot read for damage.
            assert_no_damage(&server.log());
            if !volume.fails_interrupted_syncs() {
                load.disregard_answers();
            }
            Instant::now()
        };
        let began = volume.cut_power(begins).await;
        sleep(Duration::from_millis(50)).await;
        server.signal(Signal::KILL);
        began
    }

    async fn kill_while_starting(&mut self) {
        let mut child = self.command().stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_micros(fastrand::u64(..30_000))).await;
        child.kill().unwrap();
        self.evidence.kills_while_starting += usize::from(child.wait_with_output().unwrap().stdout.is_empty());
    }

    fn take_evidence(&mut self, log: &str) {
        let files = files(&self.folder);
        let ending = |ending| files.iter().filter(move |path| path.extension().is_some_and(|own| own == ending));
        self.indexes.extend(ending("index").cloned());
        self.evidence.thinnings += log.matches(THINNED).count();
        self.evidence.deletions += log.matches("INFO deleted").count();
        self.evidence.crashes_while_thinning += ending("thinning").take(1).count();
        self.evidence.crashes_while_writing_an_index_or_checkpoint += ending("new").take(1).count();
    }
}

fn assert_no_damage(log: &str) {
    for sign in ["is damaged", "is lost"] {
        assert!(!log.contains(sign), "{log}");
    }
}

#[tokio::test]
async fn kills_lose_and_repeat_nothing_with_sync_flush() {
    Trial::new("sync", None).run(setting("KILLS", 3)).await;
}

#[tokio::test]
async fn kills_lose_and_repeat_nothing_with_async_flush() {
    Trial::new("async", None).run(setting("KILLS", 3)).await;
}

#[tokio::test]
#[ignore = "needs root, loop devices and xfs_io"]
async fn power_cuts_lose_and_repeat_nothing_with_sync_flush() {
    Trial::new("sync", Some(&Volume::new(512))).run(setting("CUTS", 3)).await;
}

#[tokio::test]
#[ignore = "needs root, loop devices and xfs_io"]
async fn power_cuts_leave_a_clean_prefix_with_async_flush() {
    Trial::new("async", Some(&Volume::new(512))).run(setting("CUTS", 3)).await;
}
