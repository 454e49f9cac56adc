//! A process's view of its faulty disk. It adds the faults that depend on who calls: stalls, and errors in the log.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_store::{Disk, File, Space, Wait};
use parking_lot::Mutex;

use super::stall::{self, Stall};
use super::threads::{Job, current_job};
use crate::check::count;
use crate::time::now;

const DISK_BYTES: u64 = 100 << 30;
/// Less than the reserve.
const LOW_SPACE_BYTES: u64 = 1 << 30;

const CHECKPOINTED: &str = "upkeep: a checkpoint is written";
const COMPACTED: &str = "upkeep: a segment is compacted";
const DELETED: &str = "upkeep: a segment is deleted";
pub const COPIED: &str = "upkeep: a file is copied from another node";
/// A simulation in which one of these never happens says little about the store.
pub const UPKEEP: [&str; 4] = [CHECKPOINTED, COMPACTED, DELETED, COPIED];

#[derive(Default)]
pub struct DiskFaults {
    pub stall: Stall,
    /// What each piece of work on the pool takes, beyond the usual.
    pub pool_delay: Mutex<Duration>,
    pub has_low_space: AtomicBool,
    /// The next such call on the log fails.
    pub failing_call: Mutex<Option<Call>>,
    /// When it did.
    pub log_failed_at: Mutex<Option<Duration>>,
    reads: AtomicU64,
}

#[derive(Clone)]
pub struct SimulatedDisk {
    pub disk: FaultyDisk,
    pub faults: Arc<DiskFaults>,
}

fn ends_in(path: &Path, suffix: &str) -> bool {
    path.to_str().unwrap().ends_with(suffix)
}

impl SimulatedDisk {
    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        // A segment may be opened as the spare one, and renamed later.
        let is_log = ends_in(path, ".log") || ends_in(path, "spare");
        Arc::new(SimulatedFile { owner: self.clone(), file, is_log })
    }
}

impl Disk for SimulatedDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.create_folder(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        // An idle node probes its disk by writing to this file.
        if self.disk.contents(path).is_none() {
            self.disk.create(path)?.allocate(1)?;
        }
        self.disk.lock(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.disk.list(folder)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, self.disk.open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, self.disk.create(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)?;
        if ends_in(from, ".log.thinning") {
            count(COMPACTED);
        } else if ends_in(to, ".copied") {
            count(COPIED);
        } else if ends_in(to, "checkpoint.0") {
            count(CHECKPOINTED);
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)?;
        if ends_in(path, ".log") {
            count(DELETED);
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.sync_folder(folder)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let free_bytes = if self.disk.machine().is_full {
            0
        } else if self.faults.has_low_space.load(Ordering::Relaxed) {
            LOW_SPACE_BYTES
        } else {
            DISK_BYTES
        };
        Ok(Space { used_bytes: DISK_BYTES - free_bytes, free_bytes })
    }
}

struct SimulatedFile {
    owner: SimulatedDisk,
    file: Arc<dyn File>,
    is_log: bool,
}

impl SimulatedFile {
    fn before_change(&self, call: Call) {
        let SimulatedDisk { disk, faults } = &self.owner;
        let is_flushing = current_job() == Some(Job::Flushing);
        let changes_log = self.is_log && (is_flushing || current_job() == Some(Job::Appending));
        if changes_log || is_flushing {
            stall::block_if_due();
        }
        if changes_log && faults.failing_call.lock().take_if(|failing| *failing == call).is_some() {
            disk.fail_next(call, "", ErrorKind::Other);
            faults.log_failed_at.lock().get_or_insert(now());
        }
    }
}

impl File for SimulatedFile {
    fn read(&self, buffer: &mut [u8], offset: u64, wait: Wait) -> io::Result<()> {
        let misses_cache = self.owner.faults.reads.fetch_add(1, Ordering::Relaxed).is_multiple_of(7);
        if wait == Wait::No && misses_cache {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.file.read(buffer, offset, wait)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.before_change(Call::Write);
        self.file.write(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.before_change(Call::Sync);
        self.file.sync()
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }
}
