//! A disk in memory that promises no more than POSIX does.
//!
//! Whatever is not synced survives a power cut in any combination. A failed sync may leave sectors readable but never
//! write them, as Linux does.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use ogive_store::{Disk, File, Space, Wait};

/// Far smaller than a real one, so that small frames tear too.
const SECTOR_BYTES: usize = 64;

/// What a disk is asked to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Call {
    Open,
    Create,
    Rename,
    Remove,
    SyncFolder,
    Read,
    Write,
    Sync,
    Resize,
}

enum Edit {
    Sector(usize, Vec<u8>),
    Resize(usize),
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Sector(at, sector) => put(bytes, *at, sector),
            Self::Resize(size) => bytes.resize(*size, 0),
        }
    }
}

fn put(bytes: &mut Vec<u8>, at: usize, new: &[u8]) {
    bytes.resize(bytes.len().max(at + new.len()), 0);
    bytes[at..at + new.len()].copy_from_slice(new);
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

type Names = BTreeMap<PathBuf, usize>;

/// Names within one folder that change together.
struct Renaming(Vec<(PathBuf, Option<usize>)>);

impl Renaming {
    fn apply(&self, names: &mut Names) {
        for (path, inode) in &self.0 {
            match inode {
                Some(inode) => names.insert(path.clone(), *inode),
                None => names.remove(path),
            };
        }
    }
}

type Hook = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// What a disk holds, and how it fails.
pub struct Machine {
    rng: Rng,
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced_names: Vec<Renaming>,
    hooks: Vec<(Call, &'static str, Hook)>,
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
    fn rename(&mut self, renaming: Renaming) {
        renaming.apply(&mut self.names);
        self.unsynced_names.push(renaming);
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }
}

/// Its clones are the same disk.
#[derive(Clone)]
pub struct FaultyDisk(Arc<Mutex<Machine>>);

impl FaultyDisk {
    /// Empty and sound. The seed decides what fails, and what survives.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            inodes: Vec::new(),
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_names: Vec::new(),
            hooks: Vec::new(),
            failure_rate: 0.0,
            calls_left: usize::MAX,
            is_full: false,
            failures: 0,
        })))
    }

    /// Its settings.
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    /// Runs `hook` before the next such call on a path that ends in `suffix`. Its error is the call's.
    pub fn before(&self, call: Call, suffix: &'static str, hook: impl FnOnce() -> io::Result<()> + Send + 'static) {
        self.machine().hooks.push((call, suffix, Box::new(hook)));
    }

    /// Fails the next such call.
    pub fn fail_next(&self, call: Call, suffix: &'static str, error: ErrorKind) {
        self.before(call, suffix, move || Err(error.into()));
    }

    /// Each thing that was not synced survives with this chance.
    pub fn cut_power(&self, chance: f64) {
        let Machine { rng, inodes, names, durable_names, unsynced_names, .. } = &mut *self.machine();
        unsynced_names.drain(..).filter(|_| rng.f64() < chance).for_each(|renaming| renaming.apply(durable_names));
        names.clone_from(durable_names);
        for inode in names.values() {
            let Inode { cached, durable, unsynced } = &mut inodes[*inode];
            unsynced.drain(..).filter(|_| rng.f64() < chance).for_each(|edit| edit.apply(durable));
            cached.clone_from(durable);
        }
    }

    /// Moves the contents to a new disk, out of reach of whatever still holds this one.
    pub fn take(&self) -> Self {
        let next = Self::new(0);
        let mut own = self.machine();
        std::mem::swap(&mut *own, &mut *next.machine());
        own.calls_left = 0;
        own.inodes.resize_with(next.machine().inodes.len(), Inode::default);
        next.machine().calls_left = usize::MAX;
        next
    }

    /// The files whose paths end in `suffix`.
    pub fn paths(&self, suffix: &str) -> Vec<PathBuf> {
        self.machine().names.keys().filter(|path| ends_in(path, suffix)).cloned().collect()
    }

    fn begin(&self, call: Call, path: &Path) -> io::Result<MutexGuard<'_, Machine>> {
        let hook = self.machine().hooks.extract_if(.., |(own, suffix, _)| *own == call && ends_in(path, suffix)).next();
        hook.map_or(Ok(()), |(_, _, hook)| hook())?;
        let mut machine = self.machine();
        machine.failures += usize::from(machine.calls_left == 0);
        machine.calls_left = machine.calls_left.checked_sub(1).ok_or(ErrorKind::Other)?;
        if machine.failure_rate > 0.0 && machine.rng.f64() < machine.failure_rate {
            machine.failures += 1;
            let takes_space = !matches!(call, Call::Open | Call::Read | Call::Remove);
            return Err(
                if takes_space && machine.rng.bool() { ErrorKind::StorageFull } else { ErrorKind::Other }.into()
            );
        }
        Ok(machine)
    }

    fn handle(&self, path: &Path, inode: usize) -> Arc<dyn File> {
        Arc::new(Handle { disk: self.clone(), path: path.into(), inode })
    }
}

fn ends_in(path: &Path, suffix: &str) -> bool {
    path.to_str().unwrap().ends_with(suffix)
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
        let inside = machine.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.handle(path, self.begin(Call::Open, path)?.inode(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut machine = self.begin(Call::Create, path)?;
        let inode = machine.inodes.len();
        machine.inodes.push(Inode::default());
        machine.rename(Renaming(vec![(path.into(), Some(inode))]));
        Ok(self.handle(path, inode))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.begin(Call::Rename, to)?;
        let inode = machine.inode(from)?;
        machine.rename(Renaming(vec![(from.into(), None), (to.into(), Some(inode))]));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.begin(Call::Remove, path)?;
        machine.inode(path)?;
        machine.rename(Renaming(vec![(path.into(), None)]));
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let Machine { durable_names, unsynced_names, .. } = &mut *self.begin(Call::SyncFolder, folder)?;
        let inside = unsynced_names.extract_if(.., |renaming| renaming.0[0].0.parent() == Some(folder));
        inside.for_each(|renaming| renaming.apply(durable_names));
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { used_bytes: 0, free_bytes: 1 << 40 })
    }
}

struct Handle {
    disk: FaultyDisk,
    /// The name under which it was opened.
    path: PathBuf,
    inode: usize,
}

impl Handle {
    fn resize(&self, size: impl FnOnce(usize) -> usize) -> io::Result<()> {
        let Machine { inodes, is_full, .. } = &mut *self.disk.begin(Call::Resize, &self.path)?;
        let inode = &mut inodes[self.inode];
        let size = size(inode.cached.len());
        if *is_full && size > inode.cached.len() {
            return Err(ErrorKind::StorageFull.into());
        }
        let edit = Edit::Resize(size);
        edit.apply(&mut inode.cached);
        inode.unsynced.push(edit);
        Ok(())
    }
}

impl File for Handle {
    fn read(&self, buffer: &mut [u8], offset: u64, _: Wait) -> io::Result<()> {
        let cached = &self.disk.begin(Call::Read, &self.path)?.inodes[self.inode].cached;
        io::Read::read_exact(&mut cached.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let result = self.disk.begin(Call::Write, &self.path).map(drop);
        let mut machine = self.disk.machine();
        if result.is_ok() && machine.is_full && offset as usize + bytes.len() > machine.inodes[self.inode].cached.len()
        {
            return Err(ErrorKind::StorageFull.into());
        }
        let length = match result {
            Ok(()) => bytes.len(),
            Err(_) if machine.calls_left == 0 => return result,
            Err(_) => machine.rng.usize(..bytes.len()),
        };
        let (Inode { cached, unsynced, .. }, offset) = (&mut machine.inodes[self.inode], offset as usize);
        put(cached, offset, &bytes[..length]);
        for at in (offset - offset % SECTOR_BYTES..offset + length).step_by(SECTOR_BYTES) {
            unsynced.push(Edit::Sector(at, cached[at..cached.len().min(at + SECTOR_BYTES)].into()));
        }
        result
    }

    fn sync(&self) -> io::Result<()> {
        let result = self.disk.begin(Call::Sync, &self.path).map(drop);
        let Machine { rng, inodes, calls_left, .. } = &mut *self.disk.machine();
        let Inode { durable, unsynced, .. } = &mut inodes[self.inode];
        if result.is_ok() {
            unsynced.drain(..).for_each(|edit| edit.apply(durable));
        } else if *calls_left > 0 {
            unsynced.retain(|edit| matches!(edit, Edit::Resize(_)) || rng.bool());
        }
        result
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.machine().inodes[self.inode].cached.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.resize(|_| size as usize)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.resize(|old| old.max(size as usize))
    }
}
