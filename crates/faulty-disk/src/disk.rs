//! The disk as a store and a test see it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ogive_store::{Disk, File, Space};

use crate::file::OpenFile;
use crate::inode::Inode;
use crate::machine::{Call, Hook, Machine, ends_in};

/// Its clones are the same disk.
#[derive(Clone)]
pub struct FaultyDisk(Arc<Mutex<Machine>>);

impl FaultyDisk {
    /// Empty and sound. The seed decides what fails, and what survives.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine::new(seed))))
    }

    /// Its settings.
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    /// Runs `hook` before the next such call on a path that ends in `suffix`. Its error is the call's.
    pub fn before(&self, call: Call, suffix: &'static str, hook: impl FnOnce() -> io::Result<()> + Send + 'static) {
        self.machine().add_hook(Hook { call, suffix, run: Box::new(hook) });
    }

    /// Fails the next such call.
    pub fn fail_next(&self, call: Call, suffix: &'static str, error: ErrorKind) {
        self.before(call, suffix, move || Err(error.into()));
    }

    /// How many hooks and failures have not met their call yet.
    pub fn waiting_hooks(&self) -> usize {
        self.machine().waiting_hooks()
    }

    /// Each thing that was not synced survives with this chance.
    pub fn cut_power(&self, chance: f64) {
        self.machine().cut_power(chance);
    }

    /// Moves the contents to a new disk, out of reach of whatever still holds this one.
    pub fn take(&self) -> Self {
        let mut own = self.machine();
        let mut dead = Machine::new(0);
        dead.calls_left = 0;
        // Files that are still open keep their numbers, and are empty.
        dead.inodes.resize_with(own.inodes.len(), Inode::default);

        let mut taken = std::mem::replace(&mut *own, dead);
        taken.calls_left = usize::MAX;
        Self(Arc::new(Mutex::new(taken)))
    }

    /// The files whose paths end in `suffix`.
    pub fn paths(&self, suffix: &str) -> Vec<PathBuf> {
        self.machine().names.paths().filter(|path| ends_in(path, suffix)).cloned().collect()
    }

    /// What a file holds. Looking at it is no call, and never fails.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let machine = self.machine();
        let inode = machine.names.inode(path).ok()?;
        Some(machine.inodes[inode].contents().into())
    }

    /// What a file is sure to hold after a power cut.
    pub fn synced_contents(&self, path: &Path) -> Option<Vec<u8>> {
        let machine = self.machine();
        let inode = machine.names.synced_inode(path)?;
        Some(machine.inodes[inode].synced_contents().into())
    }

    /// Flips a bit of a file's byte, in the cache and on the disk.
    pub fn flip(&self, path: &Path, at: usize) {
        let mut machine = self.machine();
        let inode = machine.names.inode(path).unwrap();
        machine.inodes[inode].flip(at);
    }

    /// A sound disk with a synced copy of every file.
    pub fn copy(&self) -> Self {
        let copy = Self::new(self.machine().rng.u64(..));
        for path in self.paths("") {
            let file = copy.create(&path).unwrap();
            file.write(&self.contents(&path).unwrap(), 0).unwrap();
            file.sync().unwrap();
            copy.sync_folder(path.parent().unwrap()).unwrap();
        }
        copy
    }

    /// Runs a call's hook, and gives the machine unless the call fails.
    pub(crate) fn begin(&self, call: Call, path: &Path) -> io::Result<MutexGuard<'_, Machine>> {
        // The hook runs without the lock, since it may use the disk.
        let hook = self.machine().take_hook(call, path);
        if let Some(hook) = hook {
            (hook.run)()?;
        }
        let mut machine = self.machine();
        machine.admit(call)?;
        Ok(machine)
    }
}

impl Disk for FaultyDisk {
    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let machine = self.begin(Call::Open, folder)?;
        let inside = machine.names.paths().filter(|path| path.parent() == Some(folder));
        Ok(inside.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let inode = self.begin(Call::Open, path)?.names.inode(path)?;
        Ok(Arc::new(OpenFile::new(self.clone(), path, inode)))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut machine = self.begin(Call::Create, path)?;
        let inode = machine.inodes.len();
        machine.inodes.push(Inode::default());
        machine.names.create(path, inode);
        Ok(Arc::new(OpenFile::new(self.clone(), path, inode)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.begin(Call::Rename, to)?.names.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.begin(Call::Remove, path)?.names.remove(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.begin(Call::SyncFolder, folder)?.names.sync_folder(folder);
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { used_bytes: 0, free_bytes: 1 << 40 })
    }
}
