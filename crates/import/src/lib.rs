//! Reads the store of a stopped Apache RocketMQ broker, 4.9 or 5.x, into an Ogive folder.
//! `docs/guides/migration.md` says what is carried.

mod carry;
mod config;
mod log;
mod pending;
mod queue;
mod source;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ogive_broker::Seed;
use ogive_cluster::Peer;
use ogive_store::{Disk, Options, OsDisk, UNFINISHED};

use crate::carry::Carrier;
use crate::source::Source;

/// What to import, and where to.
#[derive(Debug, Clone)]
pub struct Import {
    /// Apache's `storePathRootDir`.
    pub from: PathBuf,
    /// The folders of its `storePathCommitLog`, if that was set.
    pub log_folders: Vec<PathBuf>,
    /// A folder that is empty, or holds an interrupted import of the same store.
    pub to: Options,
    /// The broker's new address, which is part of each message's offset id.
    pub store_host: Option<SocketAddr>,
    /// Go on past messages that cannot be read.
    pub skip_damaged: bool,
    /// If the folder is for a group with automatic failover, its nodes. [`Options::replicated`] must say so too.
    pub peers: Vec<Peer>,
}

/// How many of the messages are carried.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// So far, by this run and those before it.
    pub done: u64,
    /// At the end.
    pub total: u64,
}

/// What the folder holds, as it was read back.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// Retry and dead-letter topics included.
    pub topics: usize,
    /// Consumer groups.
    pub groups: usize,
    /// In queues.
    pub messages: u64,
    /// Of those messages.
    pub dead_letters: u64,
    /// One for each group and queue.
    pub offsets: usize,
    /// Delayed messages, timers and retries that are not due yet.
    pub timers: usize,
    /// Half messages with no verdict.
    pub transactions: usize,
    /// The size of the log.
    pub bytes: u64,
    /// The store time of the oldest message.
    pub oldest_ms: Option<i64>,
    /// What was not carried.
    pub omissions: Vec<String>,
}

impl Import {
    /// Carries it out, or goes on with it. No broker starts on the folder before this has succeeded.
    pub fn run(&self, mut progress: impl FnMut(Progress)) -> Result<Report> {
        let source = Source::open(&self.from, &self.log_folders, self.skip_damaged)?;
        let to = &self.to.folder;
        self.claim(format!("import {:016x} {:?} {:?}\n", source.fingerprint(), self.store_host, self.peers))?;
        let mut carrier = Carrier { import: self, source, seed: Seed::open(&self.to)?, report: Report::default() };
        if self.to.replicated {
            let (store, writer) = carrier.seed.log();
            ogive_cluster::found_offline(&self.peers, store, writer)?;
        }
        carrier.settings()?;
        carrier.messages(&mut progress)?;
        carrier.pending()?;
        let offsets = carrier.progress()?;
        let report = carrier.verify(&offsets)?;
        let finished = fs::remove_file(to.join(UNFINISHED)).and_then(|()| OsDisk.sync_folder(to));
        finished.with_context(|| to.display().to_string()).map(|()| report)
    }

    /// Marks the folder as this import's.
    fn claim(&self, claim: String) -> Result<()> {
        let (to, marker) = (&self.to.folder, self.to.folder.join(UNFINISHED));
        let real = |path: &Path| std::path::absolute(path).ok()?.ancestors().find_map(|at| at.canonicalize().ok());
        let inside = real(to).zip(real(&self.from)).is_some_and(|(to, from)| to.starts_with(from));
        ensure!(!inside, "{} is within Apache's store, which is to stay as it is", to.display());
        let earlier = config::read(&marker)?;
        if earlier == claim.as_bytes() {
            return Ok(());
        }
        ensure!(
            earlier.is_empty(),
            "{} holds part of another import, or the store has changed since: empty it to start again",
            to.display()
        );
        let is_empty = log::list(to)?.keys().all(|name| ["lost+found", UNFINISHED].contains(&name.as_str()));
        ensure!(is_empty, "{} is not empty, and an import needs a folder of its own", to.display());
        let write = || {
            OsDisk.create_folder(to)?;
            let file = OsDisk.create(&marker)?;
            file.write(claim.as_bytes(), 0)?;
            file.sync()?;
            OsDisk.sync_folder(to)
        };
        write().with_context(|| to.display().to_string())
    }
}
