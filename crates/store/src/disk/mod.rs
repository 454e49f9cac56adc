//! All that the store asks of a file system, so that a test can put a faulty one in its place.

mod os;
mod permissions;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use self::os::OsDisk;

/// Whether a read may wait for the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Answer from memory or fail with `WouldBlock`: for threads that serve many connections.
    No,
    /// Take as long as it takes.
    Yes,
}

/// How full a disk is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Space {
    /// In use, by anyone.
    pub used_bytes: u64,
    /// Still available to this process.
    pub free_bytes: u64,
}

impl Space {
    /// What this process could use of an empty disk.
    pub fn total_bytes(&self) -> u64 {
        self.used_bytes.saturating_add(self.free_bytes)
    }

    /// The used share from 0 to 1, as `df` reckons it.
    pub fn used_share(&self) -> f64 {
        self.used_bytes as f64 / self.total_bytes().max(1) as f64
    }
}

/// A file system. What it creates is for its owner alone, since the log holds passwords.
pub trait Disk: Send + Sync {
    /// Creates a folder and its parents, durably.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Takes a lock that lasts until the result is dropped, or fails with `WouldBlock`. That takes possession of the
    /// store's files beside it, which other accounts can then no longer read.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;
    /// The names in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Creates an empty file, in place of any other.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Renames a file, in place of any other.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder if it is empty. One that stays does no harm, so this cannot fail, and need do nothing.
    fn remove_empty_folder(&self, _path: &Path) {}
    /// Makes a folder's names durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// How full the folder's disk is.
    fn space(&self, folder: &Path) -> io::Result<Space>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Fills `buffer` from `offset`.
    fn read(&self, buffer: &mut [u8], offset: u64, wait: Wait) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`.
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes the contents durable.
    fn sync(&self) -> io::Result<()>;
    /// The size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Reserves the space up to `size` where the file system can, which grows the file with zeros.
    fn allocate(&self, size: u64) -> io::Result<()>;
}
