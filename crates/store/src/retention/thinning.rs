//! Thinning: a segment that is less than half live is replaced by a file of its live records, at their old positions.
//!
//! The copy is made beside everything else. Then the index is replaced, and then the segment. The new index is right
//! for both files, so a crash between the two loses only the work.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ogive_model::Position;

use super::Reclaimer;
use super::live::{Held, queued_entries, stored_bytes, unqueued_entries};
use crate::disk::{Disk, File, Wait};
use crate::error::{Error, io_error};
use crate::format::TimeSpan;
use crate::format::record::{Entry, total_bytes};
use crate::index::{Index, IndexContents, SealedSegment};
use crate::log::Log;
use crate::segment::{FileName, ThinnedWriter};

/// A record takes at most about this much in the table of runs and in the index.
const OVERHEAD_BYTES_PER_RECORD: u64 = 48;

/// A thinned copy of a segment, which has yet to take its place.
pub struct ThinnedCopy {
    segment: Arc<SealedSegment>,
    index: IndexContents,
    draft: Draft,
    /// The records that made the rest useless lie before this position.
    pub as_of: Position,
}

/// A file that is removed unless it was renamed.
struct Draft {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After the rename there is nothing to remove, and what cannot be removed is left to the next start.
        _ = self.disk.remove(&self.path);
    }
}

/// Where a copy gets its space.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    NewFile,
    SpareSegment,
}

/// Thins segments, in two steps. One thread at a time may do so.
pub struct Thinner {
    log: Arc<Log>,
    reclaimer: Arc<Reclaimer>,
}

impl Thinner {
    pub(crate) fn new(log: Arc<Log>, reclaimer: Arc<Reclaimer>) -> Self {
        Self { log, reclaimer }
    }

    /// Copies what is live of the segment at `base`, if that is still one of the [`Reclaimer::sparse_segments`]. `held`
    /// is as for [`Reclaimer::delete_dead_segments`].
    pub fn copy_live_records(
        &self,
        base: Position,
        held: impl Fn(Range<Position>) -> Vec<Position>,
    ) -> Result<Option<ThinnedCopy>, Error> {
        let Some(segment) = self.log.index.sealed_at(base) else { return Ok(None) };
        if !self.reclaimer.sparse_segments().contains(&base) {
            return Ok(None);
        }

        let copied = match self.copy(&segment, &held, Room::NewFile) {
            // Otherwise a full disk would stay full, if every segment holds a little that is live.
            Err(error) if error.is_transient() => self.copy(&segment, &held, Room::SpareSegment),
            copied => copied,
        };
        match copied {
            Ok(copy) => Ok(Some(copy)),
            // It has been deleted meanwhile.
            Err(Error::Expired) => Ok(None),
            Err(error @ Error::Damaged { .. }) => {
                // It stays as it is, to be patched, until the rest of it has expired too.
                segment.note_damage();
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn copy(&self, segment: &Arc<SealedSegment>, held: Held<'_>, room: Room) -> Result<ThinnedCopy, Error> {
        let log = &self.log;
        let queues = log.index.live_rows_of(segment)?;
        let mut entries = queued_entries(log, segment)?;
        entries.extend(unqueued_entries(log, segment, held)?);
        entries.sort_unstable_by_key(|entry| entry.position);
        entries.dedup_by_key(|entry| entry.position);
        let as_of = log.index.read().end();

        let draft = Draft { disk: log.files.disk.clone(), path: log.files.thinning_path(segment.base()) };
        let path = &draft.path;
        let file = self.create(path, &entries, room)?;
        let times = segment.times().unwrap_or(TimeSpan::EMPTY);
        let mut writer = ThinnedWriter::begin(&*file, segment.positions(), times, &entries).map_err(io_error(path))?;
        let mut index = Index::for_segment(segment.base(), queues.into_iter().map(|live| live.row));

        let mut unread = entries.as_slice();
        while !unread.is_empty() {
            log.reader.read(unread, Wait::Yes, |record| {
                // The file's header has the store times, and the records have none.
                index.add(&record, 0);
                writer.push(record.bytes());
                unread.split_off_first();
                if writer.is_buffer_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            writer.write_buffer().map_err(io_error(path))?;
        }

        let header = writer.finish().map_err(io_error(path))?;
        file.truncate(header.file_bytes()).map_err(io_error(path))?;
        file.sync().map_err(io_error(path))?;
        Ok(ThinnedCopy { segment: segment.clone(), index: index.into_thinned_contents(&header), draft, as_of })
    }

    /// Creates the file for a copy of `entries`. The spare is taken only if it holds them and their index.
    fn create(&self, path: &Path, entries: &[Entry], room: Room) -> Result<Arc<dyn File>, Error> {
        let needed_bytes = total_bytes(entries) + OVERHEAD_BYTES_PER_RECORD * entries.len() as u64;
        if room == Room::SpareSegment
            && let Some(spare) = self.log.allocator.take_spare(path, needed_bytes)?
        {
            return Ok(spare);
        }
        self.log.files.disk.create(path).map_err(io_error(path))
    }

    /// Puts the copy in the segment's place, and returns how many bytes that saves. Nothing happens unless the log is
    /// committed up to [`ThinnedCopy::as_of`].
    pub fn replace_segment(&self, copy: ThinnedCopy) -> Result<u64, Error> {
        let ThinnedCopy { segment, index, draft, as_of } = copy;
        let log = &self.log;
        let _maintenance = log.lock_maintenance();
        if as_of > log.flusher.flush_committed()? {
            return Ok(0);
        }

        let no_rebuild = log.index.forbid_rebuild();
        // A log that was cut back or replaced has opened its segments anew, and what was dead may live again.
        let slot = log.index.sealed().iter().position(|current| Arc::ptr_eq(current, &segment));
        let Some(slot) = slot else { return Ok(0) };
        let bytes_before = stored_bytes(&log.files, &segment)?;
        let thinned = Arc::new(SealedSegment::write(&log.files, index)?);
        log.index.write().replace_sealed(slot, vec![thinned.clone()]);

        // The name need not be durable: the old file will do, and is thinned again.
        let name = FileName::Segment(segment.base());
        let renamed = log.files.disk.rename(&draft.path, &log.files.path(name));
        log.files.forget(name);
        drop(no_rebuild);
        self.reclaimer.note_thinned(segment.base());
        renamed.map_err(log.files.io_error(name))?;
        Ok(bytes_before.saturating_sub(thinned.bytes()))
    }
}
