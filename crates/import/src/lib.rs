//! Reads the store of a stopped Apache RocketMQ broker, 4.9 or 5.x, into an Ogive folder. The guide to migration says
//! what is carried.
//!
//! `apache` reads that store, and `carry` writes what it finds.

mod apache;
mod carry;
mod report;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use ogive_cluster::NamedNode;
use ogive_store::{Disk, Options, OsDisk, UNFINISHED};

use crate::apache::{ApacheStore, OnDamage, files};
use crate::carry::Carrier;
pub use crate::report::{Progress, Report};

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
    /// If the folder is for a shard with automatic failover, its nodes. [`Options::replicated`] must say so too.
    pub peers: Vec<NamedNode>,
}

impl Import {
    /// Carries it out, or goes on with it. No broker starts on the folder before this has succeeded.
    pub fn run(&self, mut progress: impl FnMut(Progress)) -> Result<Report> {
        let on_damage = if self.skip_damaged { OnDamage::Skip } else { OnDamage::Fail };
        let apache = ApacheStore::open(&self.from, &self.log_folders, on_damage)?;
        self.claim(&format!("import {:016x} {:?} {:?}\n", apache.fingerprint(), self.store_host, self.peers))?;

        let mut carrier = Carrier::open(apache, &self.to, self.store_host)?;
        if self.to.replicated {
            carrier.found(&self.peers)?;
        }
        carrier.carry_settings()?;
        carrier.carry_messages(&mut progress)?;
        carrier.carry_pending()?;
        let offsets = carrier.carry_offsets()?;
        let report = carrier.verify(&self.to, &offsets)?;

        let folder = &self.to.folder;
        remove_marker(folder).with_context(|| folder.display().to_string())?;
        Ok(report)
    }

    /// Marks the folder as this import's.
    fn claim(&self, claim: &str) -> Result<()> {
        let folder = &self.to.folder;
        let name = folder.display();
        ensure!(!is_within(folder, &self.from), "{name} is within Apache's store, which is to stay as it is");

        let earlier_claim = files::read(&folder.join(UNFINISHED))?;
        if earlier_claim == claim.as_bytes() {
            return Ok(());
        }
        ensure!(
            earlier_claim.is_empty(),
            "{name} holds part of another import, or the store has changed since: empty it to start again"
        );
        let is_empty = files::list(folder)?.keys().all(|name| ["lost+found", UNFINISHED].contains(&name.as_str()));
        ensure!(is_empty, "{name} is not empty, and an import needs a folder of its own");
        write_marker(folder, claim).with_context(|| name.to_string())
    }
}

/// `inner` need not exist yet.
fn is_within(inner: &Path, outer: &Path) -> bool {
    match (nearest_real_folder(inner), nearest_real_folder(outer)) {
        (Some(inner), Some(outer)) => inner.starts_with(outer),
        _ => false,
    }
}

fn nearest_real_folder(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|folder| folder.canonicalize().ok())
}

fn write_marker(folder: &Path, claim: &str) -> io::Result<()> {
    OsDisk.create_folder(folder)?;
    let file = OsDisk.create(&folder.join(UNFINISHED))?;
    file.write(claim.as_bytes(), 0)?;
    file.sync()?;
    OsDisk.sync_folder(folder)
}

fn remove_marker(folder: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(UNFINISHED))?;
    OsDisk.sync_folder(folder)
}
