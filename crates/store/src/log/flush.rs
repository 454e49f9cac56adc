//! Making the log durable.

use std::sync::Arc;

use ogive_model::Position;
use parking_lot::{Mutex, MutexGuard};

use super::Watermarks;
use super::health::Health;
use crate::disk::File;
use crate::error::Error;
use crate::segment::{FileName, Files, OpenSegment};

/// What the next flush has to sync.
#[derive(Clone, Default)]
struct Unsynced {
    /// Segments by their start, the open one last. The handles are those that wrote, which alone are sure to hear
    /// of a failed write-back.
    segments: Vec<(Position, Arc<dyn File>)>,
    /// A segment has a new name, so the folder needs a sync too.
    has_new_name: bool,
}

pub(crate) struct Flusher {
    files: Arc<Files>,
    health: Arc<Health>,
    watermarks: Arc<Watermarks>,
    /// It is held while syncing, so that one flush cannot report what another has yet to finish.
    flushing: Mutex<()>,
    unsynced: Mutex<Unsynced>,
}

impl Flusher {
    pub(super) fn new(files: Arc<Files>, health: Arc<Health>, watermarks: Arc<Watermarks>) -> Self {
        Self { files, health, watermarks, flushing: Mutex::default(), unsynced: Mutex::default() }
    }

    /// Puts all that is written on the disk, and returns how far that is. A failure stops the store for good,
    /// because a second sync can succeed without having written what the first one lost.
    pub fn flush(&self) -> Result<Position, Error> {
        let _alone = self.flushing.lock();
        self.health.check()?;
        let written = self.watermarks.written();
        let unsynced = self.take_unsynced();
        if unsynced.has_new_name || written > self.watermarks.flushed() {
            self.sync(unsynced).map_err(|error| self.health.stop(error))?;
        }
        self.watermarks.set_flushed(written);
        Ok(written)
    }

    /// Flushes, and returns how far the log is both on the disk and committed. Only such records may cost a file.
    pub fn flush_committed(&self) -> Result<Position, Error> {
        Ok(self.flush()?.min(self.watermarks.committed()))
    }

    /// The open segment stays, for the next flush.
    fn take_unsynced(&self) -> Unsynced {
        let mut unsynced = self.unsynced.lock();
        let taken = unsynced.clone();
        unsynced.segments.drain(..taken.segments.len().saturating_sub(1));
        unsynced.has_new_name = false;
        taken
    }

    fn sync(&self, unsynced: Unsynced) -> Result<(), Error> {
        for (base, file) in unsynced.segments {
            file.sync().map_err(self.files.io_error(FileName::Segment(base)))?;
        }
        if unsynced.has_new_name {
            self.files.sync_folder(&self.files.log_folder)?;
        }
        Ok(())
    }

    /// Writes a byte that means nothing to each folder's lock file, and returns when the disks have taken them.
    pub fn probe(&self) {
        for path in self.files.lock_paths() {
            // A disk that refuses this refuses the log's next write too, and that is where it counts.
            _ = self.files.disk.open(&path).and_then(|file| file.write(b"\n", 0));
        }
    }

    pub(super) fn forbid_flush(&self) -> MutexGuard<'_, ()> {
        self.flushing.lock()
    }

    /// Notes that the log goes on in a new segment.
    pub(super) fn add_segment(&self, base: Position, file: Arc<dyn File>) {
        let mut unsynced = self.unsynced.lock();
        unsynced.segments.push((base, file));
        unsynced.has_new_name = true;
    }

    /// Notes that a replay has come to this segment, and has flushed all before it.
    pub(super) fn restart_at(&self, base: Position, file: Arc<dyn File>) {
        *self.unsynced.lock() = Unsynced { segments: vec![(base, file)], has_new_name: true };
    }

    #[expect(clippy::expect_used, reason = "a store is loaded before anyone has it")]
    pub(super) fn open_segment(&self) -> OpenSegment {
        let (base, file) = self.unsynced.lock().segments.last().expect("a loaded log has an open segment").clone();
        OpenSegment { file, used_bytes: self.watermarks.written().beyond(base) }
    }
}
