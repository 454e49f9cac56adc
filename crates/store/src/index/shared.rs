//! The index as threads share it, and the questions that take both its memory and its files.

use std::sync::Arc;

use ogive_model::{Offset, Position};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::file::IndexReader;
use super::rebuild::rebuild;
use super::{Index, IndexSnapshot, QueueRow, SealedSegment};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::Tip;
use crate::format::record::Timer;
use crate::segment::Files;

/// The next timers to fire.
#[derive(Debug)]
pub struct DueTimers {
    /// In order, with no pending one missing between them.
    pub timers: Vec<Timer>,
    /// The end of the part of the log that they were chosen from.
    pub horizon: Position,
    /// If none is due, the earliest time at which one may be.
    pub next_due_ms: i64,
}

/// The row of a queue that still holds a message of the row's segment or of an earlier one.
pub(crate) struct LiveRow {
    pub row: QueueRow,
    /// Where the queue starts.
    pub start: Offset,
}

impl LiveRow {
    /// Whether the queue holds all of its messages in the segment.
    pub fn is_wholly_live(&self) -> bool {
        self.start <= self.row.offsets().start
    }
}

pub(crate) struct SharedIndex {
    files: Arc<Files>,
    /// It is held while an index file is rebuilt, and by whatever removes or replaces sealed segments.
    rebuilding: Mutex<()>,
    index: RwLock<Index>,
}

impl SharedIndex {
    /// The index of an empty log.
    pub fn new(files: Arc<Files>) -> Self {
        let index = Index::new(Tip::default(), IndexSnapshot::default(), Vec::new());
        Self { files, rebuilding: Mutex::default(), index: RwLock::new(index) }
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, Index> {
        self.index.write()
    }

    /// Keeps index files from being rebuilt. Its holder must not call [`SharedIndex::read_file`].
    pub fn forbid_rebuild(&self) -> MutexGuard<'_, ()> {
        self.rebuilding.lock()
    }

    /// The segments that are sealed at this moment, oldest first.
    pub fn sealed(&self) -> Arc<Vec<Arc<SealedSegment>>> {
        self.read().sealed().clone()
    }

    /// The sealed segment that starts at `base`.
    pub fn sealed_at(&self, base: Position) -> Option<Arc<SealedSegment>> {
        let index = self.read();
        let slot = index.sealed().binary_search_by_key(&base, |segment| segment.base()).ok()?;
        index.sealed().get(slot).cloned()
    }

    /// Reads a sealed segment's index file. One that cannot be read is rebuilt from the segment first, so `read` may
    /// be called again, with the segment that has taken the place of this one.
    pub fn read_file<T>(
        &self,
        segment: &SealedSegment,
        wait: Wait,
        read: impl Fn(&SealedSegment, &mut IndexReader<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = |segment: &SealedSegment| read(segment, &mut segment.reader(&self.files, wait));
        if let Ok(found) = attempt(segment) {
            return Ok(found);
        }
        if wait == Wait::No {
            return Err(Error::WouldBlock);
        }

        // Another thread may have deleted the segment or replaced its index.
        let _alone = self.rebuilding.lock();
        let base = segment.base();
        let current = self.sealed_at(base).ok_or(Error::Expired)?;
        match attempt(&current) {
            Ok(found) => return Ok(found),
            Err(error) => tracing::warn!(segment = %base, %error, "rebuilding an index"),
        }

        let mut oldest: Vec<_> = self.sealed().iter().take_while(|other| other.base() < base).cloned().collect();
        let rebuilt = rebuild(&self.files, &mut oldest, base)?;
        oldest.push(rebuilt.clone());
        // Nothing is deleted while the lock is held, so these are still the oldest.
        self.write().replace_sealed(0, oldest);
        attempt(&rebuilt)
    }

    /// Those of `rows` that are live.
    pub fn live_rows(&self, rows: Vec<QueueRow>) -> Vec<LiveRow> {
        let index = self.read();
        let mut live = Vec::new();
        for row in rows {
            if let Some(queue) = index.queue(row.queue)
                && queue.offsets().start < row.end
            {
                live.push(LiveRow { row, start: queue.offsets().start });
            }
        }
        live
    }

    /// The live rows of a sealed segment.
    pub fn live_rows_of(&self, segment: &SealedSegment) -> Result<Vec<LiveRow>, Error> {
        let rows = self.read_file(segment, Wait::Yes, |_, reader| reader.queues())?;
        Ok(self.live_rows(rows))
    }

    /// Up to `count` timers below the `committed` position that are due at `now_ms`.
    pub fn due_timers(
        &self,
        now_ms: i64,
        count: usize,
        committed: impl FnOnce() -> Position,
    ) -> Result<DueTimers, Error> {
        let index = self.read();
        // It is read under the lock, so that every sealed segment lies below it. A timer above it would fire twice.
        let horizon = committed();
        let unsealed = index.timers().unsealed();
        let mut next_due_ms = unsealed.keys().next().map_or(i64::MAX, |timer| timer.due_ms);
        let due = unsealed.keys().take_while(|timer| timer.due_ms <= now_ms);
        let mut timers: Vec<Timer> = due.filter(|timer| timer.position < horizon).take(count).copied().collect();
        let sealed = index.sealed().clone();
        drop(index);

        for segment in sealed.iter() {
            if segment.timers().next_due_ms() <= now_ms {
                let pending = match self.pending_timers(segment, count) {
                    Err(Error::Expired) => continue,
                    pending => pending?,
                };
                timers.extend(pending.iter().take_while(|timer| timer.due_ms <= now_ms));
                timers.sort();
                timers.truncate(count);
            }
            next_due_ms = next_due_ms.min(segment.timers().next_due_ms());
        }
        Ok(DueTimers { timers, horizon, next_due_ms })
    }

    /// The first `count` pending timers of a sealed segment.
    pub fn pending_timers(&self, segment: &SealedSegment, count: usize) -> Result<Vec<Timer>, Error> {
        // A search for none would take the segment for one that has none left.
        if count == 0 {
            return Ok(Vec::new());
        }
        self.read_file(segment, Wait::Yes, |segment, reader| self.read_pending_timers(segment, reader, count))
    }

    fn read_pending_timers(
        &self,
        segment: &SealedSegment,
        reader: &mut IndexReader<'_>,
        count: usize,
    ) -> Result<Vec<Timer>, Error> {
        const ROWS_PER_READ: u32 = 512;

        let known = segment.timers();
        let mut pending = Vec::new();
        let mut slot = known.first_pending();
        while pending.len() < count {
            let timers = reader.timers(slot, ROWS_PER_READ)?;
            if timers.is_empty() {
                break;
            }
            let index = self.read();
            let cancellations = known.cancellations();
            for timer in timers {
                if !cancellations.contains(slot) && index.timers().is_pending(timer) {
                    pending.push(timer);
                } else if pending.is_empty() {
                    known.note_none_pending_before(slot + 1);
                }
                slot += 1;
            }
        }

        known.note_none_due_before(pending.first().map_or(i64::MAX, |timer| timer.due_ms));
        pending.truncate(count);
        Ok(pending)
    }
}
