//! The commit log and what is derived from it.
//!
//! The log is a chain of checksummed frames in segment files. One [`Writer`] appends to it, and any number of threads
//! read through the [`Store`]. The store starts no thread and reads no clock: its owner calls [`Store::flush`],
//! [`Store::commit`] and [`Store::maintain`], so a test can run them in any order on a simulated [`Disk`].
//! `docs/internals/storage.md` describes the files.

mod backup;
mod cache;
mod check;
mod checkpoint;
mod disk;
mod expire;
mod files;
mod flush;
mod format;
mod frame;
mod history;
mod index;
mod mend;
mod read;
mod record;
mod recover;
mod repair;
mod replica;
mod retain;
mod scrub;
mod seal;
mod thin;
mod thinned;
mod transfer;
mod walk;
mod write_fault;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

pub use self::backup::{UNFINISHED, back_up, restore};
pub use self::check::{Findings, Flaw};
pub use self::disk::{Disk, File, OsDisk, Space, Wait};
pub use self::expire::{Cutoff, Extent, Fit};
pub use self::format::{FIRST_FORMAT, NEWEST_FORMAT};
pub use self::frame::{Tip, split_frames, tip_after};
pub use self::history::Follows;
pub use self::index::timers::{DueTimers, Timer};
pub use self::index::{Entry, Totals};
pub use self::record::{Kind, Label, QueueId, Record, key_hash};
pub use self::replica::{Edit, Owner, Replica};
pub use self::scrub::{Damage, Scrubbed};
pub use self::thin::Thinning;
pub use self::transfer::{Manifest, Part};
pub use self::walk::{Folder, Hole, Piece};
pub use self::write_fault::{FaultKind, WriteFault};
pub use self::writer::{Batch, Copied, Placed, Writer};

const _: () = assert!(cfg!(target_endian = "little"), "the files hold little-endian integers, read in place");

/// Where the store lives and how it grows.
#[derive(Debug, Clone)]
pub struct Options {
    /// Holds everything but, perhaps, the log.
    pub folder: PathBuf,
    /// Holds the log's segments.
    pub log_folder: PathBuf,
    /// The size to which a segment is allocated. A small disk gets smaller segments.
    pub segment_bytes: u64,
    /// A majority of nodes decides what is committed. So opening commits only what the checkpoint covers, and segments
    /// stay until [`Store::keep_from`] lets them go.
    pub replicated: bool,
}

impl Options {
    /// Everything under `folder`, in segments of 128 MiB.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { log_folder: folder.join("commitlog"), folder, segment_bytes: 128 << 20, replicated: false }
    }
}

/// What the store's owner derives from [`Kind::State`] records.
pub trait State {
    /// Becomes what [`State::snapshot`] saved.
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String>;
    /// Takes in one record's payload.
    fn replay(&mut self, payload: &[u8]) -> Result<(), String>;
    /// Saves all that was taken in.
    fn snapshot(&self) -> Vec<u8>;
}

/// Why the store could not do something.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Asked with [`Wait::No`], and the disk would have been waited for.
    #[error("the data is not in memory")]
    WouldBlock,
    /// The operating system refused.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A file does not hold what was written to it.
    #[error("{} is damaged at byte {at}: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The place in that file.
        at: u64,
        /// What is wrong there.
        cause: String,
    },
    /// The folder cannot be used as it is.
    #[error("{}: {cause}", path.display())]
    Unusable {
        /// The folder or file.
        path: PathBuf,
        /// Why, and what to do.
        cause: String,
    },
    /// The segment was deleted or thinned while it was being read.
    #[error("the message has expired")]
    Expired,
    /// Closed segments are piling up. Writing can go on after [`Store::maintain`].
    #[error("the disk is not keeping up with the log")]
    Behind,
    /// A write or a sync failed, so what is on the disk is unknown.
    #[error("the store has stopped writing until it is restarted, after {0}")]
    Stopped(Box<Error>),
}

impl Error {
    /// Whether the same write can succeed once the disk has caught up, or has space again.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Behind) || matches!(self, Self::Io { cause, .. } if files::is_full(cause))
    }
}

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::WouldBlock => Error::WouldBlock,
        _ => Error::Io { path: path.into(), cause: cause.into() },
    }
}

/// How far the log has come. Each is the position after a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Positions {
    /// The start of the oldest segment.
    pub first: u64,
    /// Decided and indexed.
    pub applied: u64,
    /// Handed to the operating system.
    pub written: u64,
    /// On the disk.
    pub flushed: u64,
    /// Visible to readers.
    pub committed: u64,
}

/// The shared side of a store.
pub struct Store {
    files: files::Files,
    segment_bytes: u64,
    replicated: bool,
    kept_from: AtomicU64,
    /// A replica has asked for frames.
    followed: AtomicBool,
    index: RwLock<index::Index>,
    recent: RwLock<cache::Recent>,
    written: AtomicU64,
    flushed: AtomicU64,
    committed: AtomicU64,
    unsynced: Mutex<flush::Unsynced>,
    /// Held while syncing, so that one flush cannot report what another has yet to finish.
    flushing: Mutex<()>,
    /// One for each closed segment that has no index file yet, oldest first.
    checkpoints: Mutex<VecDeque<Arc<checkpoint::Checkpoint>>>,
    spare: Mutex<Option<Arc<dyn File>>>,
    upkeep: Mutex<seal::Upkeep>,
    rebuilding: Mutex<()>,
    failure: OnceLock<Error>,
    _lock: Box<dyn Send + Sync>,
}

impl Store {
    /// Lets readers see everything below `position`, as far as it is written.
    pub fn commit(&self, position: u64) {
        self.committed.fetch_max(position.min(self.written()), Ordering::AcqRel);
    }

    /// The position below which readers see the log.
    pub fn committed(&self) -> u64 {
        self.committed.load(Ordering::Acquire)
    }

    /// The position below which the log has been handed to the operating system.
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// The position below which the log is on the disk.
    pub fn flushed(&self) -> u64 {
        self.flushed.load(Ordering::Acquire)
    }

    /// All positions.
    pub fn positions(&self) -> Positions {
        let (committed, flushed, written) = (self.committed(), self.flushed(), self.written());
        let index = self.index.read();
        Positions { first: index.first_position(), applied: index.end, written, flushed, committed }
    }

    /// What the store holds.
    pub fn totals(&self) -> Totals {
        self.index.read().totals()
    }

    /// Where the segments are.
    pub fn log_folder(&self) -> &Path {
        &self.files.log_folder
    }

    /// The size and the free space of the log's disk.
    pub fn space(&self) -> Result<Space, Error> {
        self.files.space()
    }

    /// Fails once the store has stopped writing.
    pub fn health(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Stopped(cause.clone().into())))
    }

    fn stop(&self, cause: Error) -> Error {
        let stopped = Error::Stopped(cause.clone().into());
        if self.failure.set(cause).is_ok() {
            tracing::error!("{stopped}");
        }
        stopped
    }
}
