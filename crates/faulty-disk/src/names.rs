//! The names of all files, in the cache and on the disk.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// Each path with the number of its inode.
type Table = BTreeMap<PathBuf, usize>;

/// A change within one folder that reaches the disk whole or not at all.
enum Change {
    Create { path: PathBuf, inode: usize },
    Rename { from: PathBuf, to: PathBuf, inode: usize },
    Remove { path: PathBuf },
}

impl Change {
    fn folder(&self) -> Option<&Path> {
        match self {
            Self::Create { path, .. } | Self::Rename { from: path, .. } | Self::Remove { path } => path.parent(),
        }
    }

    fn apply(&self, table: &mut Table) {
        match self {
            Self::Create { path, inode } => {
                table.insert(path.clone(), *inode);
            }
            Self::Rename { from, to, inode } => {
                table.remove(from);
                table.insert(to.clone(), *inode);
            }
            Self::Remove { path } => {
                table.remove(path);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Names {
    cached: Table,
    durable: Table,
    unsynced: Vec<Change>,
}

impl Names {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.cached.keys()
    }

    /// The inodes that have a name.
    pub fn inodes(&self) -> impl Iterator<Item = usize> {
        self.cached.values().copied()
    }

    pub fn synced_inode(&self, path: &Path) -> Option<usize> {
        self.durable.get(path).copied()
    }

    pub fn inode(&self, path: &Path) -> io::Result<usize> {
        self.cached.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub fn create(&mut self, path: &Path, inode: usize) {
        self.change(Change::Create { path: path.into(), inode });
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.inode(from)?;
        self.change(Change::Rename { from: from.into(), to: to.into(), inode });
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.inode(path)?;
        self.change(Change::Remove { path: path.into() });
        Ok(())
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync_folder(&mut self, folder: &Path) {
        for change in self.unsynced.extract_if(.., |change| change.folder() == Some(folder)) {
            change.apply(&mut self.durable);
        }
    }

    /// Each change that was not synced survives with this `chance`.
    pub fn cut_power(&mut self, rng: &mut Rng, chance: f64) {
        for change in self.unsynced.drain(..) {
            if rng.f64() < chance {
                change.apply(&mut self.durable);
            }
        }
        self.cached.clone_from(&self.durable);
    }
}
