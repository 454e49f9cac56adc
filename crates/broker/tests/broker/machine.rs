//! A clock that moves only when it is told to, and the real disk with faults to switch on.
//!
//! The disk skips syncs, which can take seconds and which no test here could tell from none.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ogive_node::Clock;
use ogive_store::{Disk, File, OsDisk, Space, Wait};
use parking_lot::Mutex;

pub const START_MS: i64 = 1_800_000_000_000;

#[derive(Default)]
pub struct TestClock {
    uptime_ms: AtomicU64,
    wall_jumps_ms: AtomicI64,
}

impl TestClock {
    pub fn advance(&self, millis: u64) {
        self.uptime_ms.fetch_add(millis, SeqCst);
    }

    /// Moves the wall clock alone.
    pub fn jump(&self, millis: i64) {
        self.wall_jumps_ms.fetch_add(millis, SeqCst);
    }
}

impl Clock for TestClock {
    fn wall_ms(&self) -> i64 {
        START_MS + self.uptime_ms.load(SeqCst) as i64 + self.wall_jumps_ms.load(SeqCst)
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime_ms.load(SeqCst))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Works,
    Hangs,
    Fails(ErrorKind),
}

/// What one kind of call does.
#[derive(Default)]
pub struct Switch {
    mode: Mutex<Mode>,
    hung: AtomicUsize,
}

impl Switch {
    pub fn set(&self, mode: Mode) {
        *self.mode.lock() = mode;
    }

    pub fn is_hanging(&self) -> bool {
        self.hung.load(SeqCst) > 0
    }

    fn pass(&self) -> io::Result<()> {
        while *self.mode.lock() == Mode::Hangs {
            self.hung.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(2));
            self.hung.fetch_sub(1, SeqCst);
        }
        if let Mode::Fails(kind) = *self.mode.lock() { Err(kind.into()) } else { Ok(()) }
    }
}

/// They touch only the log's segments.
#[derive(Default)]
pub struct Faults {
    pub writes: Switch,
    pub syncs: Switch,
    pub used_percent: AtomicU64,
}

impl Faults {
    pub fn set_all(&self, mode: Mode) {
        self.writes.set(mode);
        self.syncs.set(mode);
    }
}

pub struct TestDisk(pub Arc<Faults>);

impl TestDisk {
    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        let is_segment = path.parent().is_some_and(|folder| folder.ends_with("commitlog"));
        Arc::new(TestFile { file, faults: if is_segment { self.0.clone() } else { Arc::default() } })
    }
}

impl Disk for TestDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        OsDisk.create_folder(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        OsDisk.lock(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(folder)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, OsDisk.open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, OsDisk.create(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let percent = self.0.used_percent.load(SeqCst);
        Ok(Space { used_bytes: percent << 30, free_bytes: (100 - percent) << 30 })
    }
}

struct TestFile {
    file: Arc<dyn File>,
    faults: Arc<Faults>,
}

impl File for TestFile {
    fn read(&self, buffer: &mut [u8], offset: u64, wait: Wait) -> io::Result<()> {
        self.file.read(buffer, offset, wait)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.faults.writes.pass().and_then(|()| self.file.write(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.faults.syncs.pass()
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
