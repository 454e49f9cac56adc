//! The parts of a running log, put together, and the work that takes several of them.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::flush::Flusher;
use super::health::Health;
use super::recent::RecentBytes;
use super::seal::Sealer;
use super::{Checkpoint, FlushNote, Positions, Reader, Watermarks};
use crate::disk::Disk;
use crate::error::Error;
use crate::index::SharedIndex;
use crate::options::Options;
use crate::segment::{Allocator, Files};

/// The right to change segments and checkpoints, which one thread at a time has. While it is held, no other thread
/// seals, deletes, thins or patches a segment, saves a checkpoint, or loads the log anew. Appending goes on.
pub(crate) struct Maintenance<'a> {
    pub flush_note: MutexGuard<'a, FlushNote>,
}

/// Each part keeps its state to itself.
pub(crate) struct Log {
    pub files: Arc<Files>,
    pub health: Arc<Health>,
    pub watermarks: Arc<Watermarks>,
    pub index: Arc<SharedIndex>,
    pub reader: Arc<Reader>,
    pub flusher: Arc<Flusher>,
    pub allocator: Allocator,
    pub(super) recent: Arc<RecentBytes>,
    pub(super) sealer: Sealer,
    /// See [`Options::replicated`].
    pub is_replicated: bool,
    maintenance: Mutex<FlushNote>,
    _folder_locks: Box<dyn Send + Sync>,
}

impl Log {
    /// Creates and locks the folders. The log is empty until it is [loaded](super::load).
    pub fn new(disk: Arc<dyn Disk>, options: &Options) -> Result<Self, Error> {
        let files = Arc::new(Files::new(disk, options));
        files.create_folder(&files.log_folder)?;
        // This refuses a folder that is not Ogive's, before anything is written to it.
        files.segments()?;
        files.create_folder(&files.index_folder)?;
        let folder_locks = files.lock_folders()?;
        let flush_note = FlushNote::open(&files)?;

        let health = Arc::new(Health::default());
        let watermarks = Arc::new(Watermarks::default());
        let index = Arc::new(SharedIndex::new(files.clone()));
        let recent = Arc::new(RecentBytes::new());
        let flusher = Arc::new(Flusher::new(files.clone(), health.clone(), watermarks.clone()));
        Ok(Self {
            allocator: Allocator::new(files.clone(), options.segment_bytes)?,
            reader: Arc::new(Reader::new(files.clone(), index.clone(), watermarks.clone(), recent.clone())),
            sealer: Sealer::new(files.clone(), index.clone(), watermarks.clone(), flusher.clone()),
            files,
            health,
            watermarks,
            index,
            flusher,
            recent,
            is_replicated: options.replicated,
            maintenance: Mutex::new(flush_note),
            _folder_locks: folder_locks,
        })
    }

    pub fn lock_maintenance(&self) -> Maintenance<'_> {
        Maintenance { flush_note: self.maintenance.lock() }
    }

    pub fn positions(&self) -> Positions {
        // They are read from the lowest to the highest, so that none has overtaken another by the time it is read.
        let committed = self.watermarks.committed();
        let flushed = self.watermarks.flushed();
        let written = self.watermarks.written();
        let index = self.index.read();
        Positions { first: index.first_position(), applied: index.end(), written, flushed, committed }
    }

    pub fn room_for_messages(&self) -> Result<u64, Error> {
        self.allocator.room_for_messages(&self.flusher.open_segment())
    }

    /// Allocates ahead, seals what is closed and committed, and notes how far the log is flushed.
    pub fn maintain(&self) -> Result<(), Error> {
        let mut maintenance = self.lock_maintenance();
        self.health.check()?;

        // None waits for another's success: on a full disk, sealing is what lets segments be freed.
        let unsealed_bytes = self.index.read().unsealed_bytes();
        let allocated = self.allocator.allocate_ahead(&self.flusher.open_segment(), unsealed_bytes);
        let sealed = self.sealer.seal_committed(&maintenance);
        let noted = maintenance.flush_note.write(self.watermarks.flushed());
        noted.and(sealed).and(allocated)
    }

    /// Flushes everything and notes that durably, gives the spare back, and seals what it can.
    pub fn close(&self) -> Result<(), Error> {
        let mut maintenance = self.lock_maintenance();
        let flushed = self.flusher.flush()?;
        maintenance.flush_note.write(flushed)?;
        maintenance.flush_note.sync()?;
        self.allocator.remove_spare();
        self.sealer.seal_committed(&maintenance)
    }

    /// Saves the checkpoint in `format`, and has later frames written in it.
    pub fn raise_format(&self, format: u16) -> Result<(), Error> {
        if format <= self.files.format() {
            return Ok(());
        }
        let _maintenance = self.lock_maintenance();
        self.health.check()?;

        // A log that has sealed no segment yet gets the checkpoint of its very start.
        let checkpoint = Checkpoint::read_newest(&self.files)?.unwrap_or_default();
        if checkpoint.tip.end < self.index.read().frames().checkpointed().end {
            let cause = "both checkpoints are lost, so the format stays until the next segment is sealed";
            return Err(Error::unusable(&self.files.folder, cause));
        }
        Checkpoint { format, ..checkpoint }.save(&self.files)?;
        self.files.note_format(format);
        Ok(())
    }
}
