//! What a disk holds, and which of its calls fail.

use std::io::{self, ErrorKind};
use std::path::Path;

use fastrand::Rng;

use crate::inode::Inode;
use crate::names::Names;

/// What a disk is asked to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Open a file, or list a folder.
    Open,
    /// Create a file.
    Create,
    /// Rename a file. The call's path is the new name.
    Rename,
    /// Remove a file.
    Remove,
    /// Make a folder's names durable.
    SyncFolder,
    /// Read from a file.
    Read,
    /// Write to a file.
    Write,
    /// Make a file's contents durable.
    Sync,
    /// Truncate a file, or allocate space for it.
    Resize,
}

/// Something to run before the next such call on a path that ends in `suffix`.
pub(crate) struct Hook {
    pub call: Call,
    pub suffix: &'static str,
    pub run: Box<dyn FnOnce() -> io::Result<()> + Send>,
}

/// What a disk holds, and how it fails.
pub struct Machine {
    pub(crate) rng: Rng,
    pub(crate) inodes: Vec<Inode>,
    pub(crate) names: Names,
    hooks: Vec<Hook>,
    /// The share of calls that fail.
    pub failure_rate: f64,
    /// After this many calls the process is dead, and no more of them happen.
    pub calls_left: usize,
    /// No file can grow.
    pub is_full: bool,
    /// How many calls have failed, by chance or because the process is dead.
    pub failures: usize,
}

impl Machine {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            inodes: Vec::new(),
            names: Names::default(),
            hooks: Vec::new(),
            failure_rate: 0.0,
            calls_left: usize::MAX,
            is_full: false,
            failures: 0,
        }
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.calls_left == 0
    }

    pub(crate) fn add_hook(&mut self, hook: Hook) {
        self.hooks.push(hook);
    }

    pub(crate) fn waiting_hooks(&self) -> usize {
        self.hooks.len()
    }

    /// The oldest hook that waits for this call.
    pub(crate) fn take_hook(&mut self, call: Call, path: &Path) -> Option<Hook> {
        let slot = self.hooks.iter().position(|hook| hook.call == call && ends_in(path, hook.suffix))?;
        Some(self.hooks.remove(slot))
    }

    /// Counts a call, and decides whether it fails.
    pub(crate) fn admit(&mut self, call: Call) -> io::Result<()> {
        if self.is_dead() {
            self.failures += 1;
            return Err(ErrorKind::Other.into());
        }
        self.calls_left -= 1;

        if self.failure_rate > 0.0 && self.rng.f64() < self.failure_rate {
            self.failures += 1;
            let takes_space = !matches!(call, Call::Open | Call::Read | Call::Remove);
            let kind = if takes_space && self.rng.bool() { ErrorKind::StorageFull } else { ErrorKind::Other };
            return Err(kind.into());
        }
        Ok(())
    }

    /// Fails if the disk is full, and the file would have to grow to reach `size`.
    pub(crate) fn check_room(&self, inode: usize, size: usize) -> io::Result<()> {
        if self.is_full && size > self.inodes[inode].contents().len() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    pub(crate) fn cut_power(&mut self, chance: f64) {
        self.names.cut_power(&mut self.rng, chance);
        for inode in self.names.inodes() {
            self.inodes[inode].cut_power(&mut self.rng, chance);
        }
    }
}

pub(crate) fn ends_in(path: &Path, suffix: &str) -> bool {
    path.to_str().unwrap().ends_with(suffix)
}
