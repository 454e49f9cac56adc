//! An open store with the calls that its owner would make, and a temporary folder to keep it in.

use std::fs;
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_faulty_disk::FaultyDisk;
use ogive_model::{Malformed, Offset, Position, QueueId, TopicId};
use ogive_store::{
    Batch, Cutoff, Disk, DiskSpace, Entry, Error, Label, Options, OsDisk, Placement, Record, State, StoppedStore,
    Store, Timer, Wait, Writer, key_hash,
};

pub const A: QueueId = QueueId { topic: TopicId(1), queue: 0 };
pub const B: QueueId = QueueId { topic: TopicId(1), queue: 1 };
pub const OTHER_TOPIC: QueueId = QueueId { topic: TopicId(2), queue: 0 };
pub const SEGMENT_BYTES: u64 = 4096;
pub const FRAME_HEADER_BYTES: u64 = 56;
pub const RECORD_HEAD_BYTES: u64 = 32;

/// The owner's state: every change, one after another.
#[derive(Default)]
pub struct Changes(pub Vec<u8>);

impl State for Changes {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Malformed> {
        self.0 = snapshot.into();
        Ok(())
    }

    fn replay(&mut self, payload: &[u8]) -> Result<(), Malformed> {
        self.0.extend(payload);
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.0.clone()
    }
}

/// Dropping it is like killing the process.
pub struct Log {
    pub store: Arc<Store>,
    pub writer: Writer,
    pub changes: Changes,
    pub now_ms: i64,
}

pub fn label(queue: QueueId) -> Label<'static> {
    Label { queue, ..Label::default() }
}

pub fn offsets(numbers: Range<u64>) -> Range<Offset> {
    Offset(numbers.start)..Offset(numbers.end)
}

/// The answers of an owner that holds the records at `positions`.
pub fn holding(positions: &[Position]) -> impl Fn(Range<Position>) -> Vec<Position> + Copy {
    move |range| positions.iter().copied().filter(|position| range.contains(position)).collect()
}

pub fn enqueue(batch: &mut Batch<'_>, queue: QueueId, body: &str) -> Placement {
    batch.enqueue(Label { queue, tag: 0, keys: &[key_hash(body)] }, body.as_bytes(), |_, _| {})
}

pub fn body(store: &Store, entry: Entry) -> Result<String, Error> {
    store.read_one(entry, Wait::Yes, |record| String::from_utf8_lossy(record.payload()).into())
}

pub fn message(store: &Store, queue: QueueId, offset: Offset) -> Result<String, Error> {
    body(store, store.entries(queue, offset, 1, Wait::Yes)?[0])
}

/// All of a queue, read as a consumer would.
pub fn messages(store: &Store, queue: QueueId) -> Vec<String> {
    let bounds = store.bounds(queue);
    let mut bodies = Vec::new();
    let mut next = bounds.start;
    while next < bounds.end {
        let entries = store.entries(queue, next, 7, Wait::Yes).unwrap();
        assert!(!entries.is_empty(), "offset {next} is within {bounds:?}");
        let keep = |record: Record<'_>| {
            assert_eq!(record.queue(), queue);
            assert_eq!(record.offset(), Some(next));
            next += 1;
            bodies.push(String::from_utf8_lossy(record.payload()).into());
            ControlFlow::Continue(())
        };
        store.read(&entries, Wait::Yes, keep).unwrap();
    }
    bodies
}

/// The positions that the key index has for `key`, at any time.
pub fn find(store: &Store, topic: TopicId, key: &str) -> Vec<Position> {
    find_within(store, topic, key, i64::MIN..=i64::MAX)
}

pub fn find_within(store: &Store, topic: TopicId, key: &str, times_ms: RangeInclusive<i64>) -> Vec<Position> {
    let mut positions = Vec::new();
    let keep = |position| {
        positions.push(position);
        Ok(ControlFlow::Continue(()))
    };
    store.find(topic, key_hash(key), &times_ms, keep).unwrap();
    positions
}

/// The file and the byte that an error names as damaged.
pub fn damage<T>(result: Result<T, Error>) -> (PathBuf, u64) {
    match result.map(drop) {
        Err(Error::Damaged { path, at, .. }) => (path, at),
        other => panic!("expected damage, not {other:?}"),
    }
}

/// Why a folder cannot be used.
pub fn unusable<T>(result: Result<T, Error>) -> String {
    match result.map(drop) {
        Err(Error::Unusable { cause, .. }) => cause,
        other => panic!("expected a refusal, not {other:?}"),
    }
}

pub fn options(folder: &Path) -> Options {
    Options { segment_bytes: SEGMENT_BYTES, ..Options::new(folder) }
}

impl Log {
    pub fn open(disk: Arc<dyn Disk>, options: &Options) -> Result<Self, Error> {
        let mut changes = Changes::default();
        let (store, writer) = Store::open(disk, options, &mut changes)?;
        Ok(Self { store, writer, changes, now_ms: 1000 })
    }

    /// Writes and commits one frame, without flushing it.
    pub fn frame<T>(&mut self, fill: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        if self.writer.prepare(200, || self.changes.snapshot()).unwrap() {
            self.store.maintain().unwrap();
        }
        let result = fill(&mut self.writer.batch(self.now_ms));
        self.store.commit(self.writer.write().unwrap());
        result
    }

    /// Sends a message whose key is its body.
    pub fn send(&mut self, queue: QueueId, body: &str) -> Placement {
        self.frame(|batch| enqueue(batch, queue, body))
    }

    /// Sends numbered messages of 100 bytes, about twenty to a segment.
    pub fn fill(&mut self, queue: QueueId, count: u64) -> Vec<String> {
        let first = self.store.bounds(queue).end;
        let bodies: Vec<_> = first.until(first + count).map(|offset| format!("{}-{offset:098}", queue.queue)).collect();
        for body in &bodies {
            self.send(queue, body);
        }
        bodies
    }

    pub fn change(&mut self, change: &str) {
        self.frame(|batch| batch.log_change(change.as_bytes()));
        self.changes.0.extend(change.as_bytes());
    }

    pub fn schedule(&mut self, due_ms: i64, body: &str) -> Timer {
        let placed = self.frame(|batch| batch.schedule(label(A), due_ms, body.as_bytes(), |_, _| {}));
        Timer { due_ms, position: placed.position, size: (RECORD_HEAD_BYTES as usize + body.len()) as u32 }
    }

    /// Marks up to `count` timers as fired, and returns their bodies.
    pub fn fire(&mut self, now_ms: i64, count: usize) -> Vec<String> {
        let due = self.store.due_timers(now_ms, count).unwrap();
        let bodies = due.timers.iter().map(|timer| body(&self.store, timer.entry()).unwrap()).collect();
        if let Some(last) = due.timers.last() {
            self.frame(|batch| batch.mark_fired(*last, due.horizon));
        }
        bodies
    }

    pub fn close_segment(&mut self) {
        assert!(self.writer.close_segment(|| self.changes.snapshot()).unwrap());
    }

    pub fn seal(&mut self) {
        self.close_segment();
        self.store.maintain().unwrap();
    }

    /// Trims what was stored before `time_ms`.
    pub fn expire(&mut self, time_ms: i64) {
        let starts = self.store.trim_points().by_age(&Cutoff::at(time_ms)).unwrap();
        self.frame(|batch| {
            for (queue, start) in starts {
                batch.trim(queue, start);
            }
        });
    }

    pub fn free(&self) -> u64 {
        self.store.reclaimer().delete_dead_segments(holding(&[]), DiskSpace::Ample).unwrap()
    }

    /// Frees what is dead, and thins what is sparse. Returns what thinning saved.
    pub fn thin(&self, held: &[Position]) -> u64 {
        self.store.reclaimer().delete_dead_segments(holding(held), DiskSpace::Ample).unwrap();
        let mut saved_bytes = 0;
        for base in self.store.reclaimer().sparse_segments() {
            let copy = self.store.thinner().copy_live_records(base, holding(held)).unwrap().unwrap();
            saved_bytes += self.store.thinner().replace_segment(copy).unwrap();
        }
        saved_bytes
    }

    pub fn close(self) {
        self.store.close().unwrap();
    }
}

pub trait OpenLog {
    fn try_open_log(&self) -> Result<Log, Error>;

    fn open_log(&self) -> Log {
        self.try_open_log().unwrap()
    }
}

impl OpenLog for FaultyDisk {
    fn try_open_log(&self) -> Result<Log, Error> {
        Log::open(Arc::new(self.clone()), &options(Path::new("/data")))
    }
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn try_open(&self) -> Result<Log, Error> {
        Log::open(Arc::new(OsDisk), &options(self.0.path()))
    }

    pub fn open(&self) -> Log {
        self.try_open().unwrap()
    }

    pub fn try_open_stopped(&self) -> Result<StoppedStore, Error> {
        StoppedStore::open(Arc::new(OsDisk), &options(self.0.path()))
    }

    fn list(&self, folder: &str, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
        paths.sort();
        paths
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.list("commitlog", "log")
    }

    pub fn indexes(&self) -> Vec<PathBuf> {
        self.list("index", "index")
    }

    /// The segment that holds a position, and the place in it.
    pub fn place(&self, position: Position) -> (PathBuf, u64) {
        let base = |path: &PathBuf| path.file_stem().unwrap().to_str().unwrap().parse::<Position>().unwrap();
        let segment = self.segments().into_iter().rfind(|path| base(path) <= position).unwrap();
        let at = position - base(&segment);
        (segment, at)
    }

    pub fn flip(&self, position: Position) {
        let (segment, at) = self.place(position);
        flip(&segment, at);
    }
}

pub fn overwrite(path: &Path, at: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, at).unwrap();
}

/// Changes a number in the first page of an index or a thinned segment, and makes the page's checksum right.
pub fn forge(path: &Path, at: u64, number: u32) {
    overwrite(path, at, &number.to_le_bytes());
    let bytes = fs::read(path).unwrap();
    let mut checksum = crc32fast::Hasher::new_with_initial(u32::from_le_bytes(bytes[8..12].try_into().unwrap()));
    checksum.update(&bytes[..4092]);
    overwrite(path, 4092, &checksum.finalize().to_le_bytes());
}

pub fn flip(path: &Path, at: u64) {
    overwrite(path, at, &[!fs::read(path).unwrap()[at as usize]]);
}

pub fn truncate(path: &Path, size: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(size).unwrap();
}

/// The ways in which a derived file is lost.
pub const LOSSES: [fn(&Path); 4] = [
    |path| fs::remove_file(path).unwrap(),
    |path| truncate(path, 0),
    |path| truncate(path, fs::metadata(path).unwrap().len() - 1),
    |path| flip(path, 9),
];
