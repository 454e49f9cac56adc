//! Measuring how much of each sealed segment is live, deleting the dead ones, and listing those that are worth
//! thinning.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ogive_model::Position;
use parking_lot::Mutex;

use super::live::{Held, stored_bytes, unqueued_entries};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::record::total_bytes;
use crate::index::{ChangeCounts, SealedSegment, Usage};
use crate::log::{Log, Maintenance};
use crate::segment::FileName;

/// One call reads about this many rows of indexes, which takes a millisecond or two.
const ROWS_PER_CALL: i64 = 100_000;
/// Opening an index, and reading the head of a held record, count as this many rows.
const ROWS_PER_INDEX: i64 = 500;
const ROWS_PER_HELD_RECORD: usize = 10;
/// Thinning must save at least a full segment's size divided by this.
const LEAST_SAVING_DIVISOR: u64 = 64;
/// A replica that needs a frame which is gone copies all that is live. So the end of a replicated log stays whole for
/// this share of that: the copy then costs at most so many times what the replica had missed.
const LIVE_PER_TAIL: u64 = 4;

/// Whether the disk can afford to keep what only a replica that is behind might want.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskSpace {
    /// It can.
    Ample,
    /// It is filling up.
    Short,
}

/// What one call leaves for the next, and for others to ask about.
#[derive(Default)]
struct Plan {
    /// Segments that are out of the index, and whose files are yet to be removed.
    to_remove: VecDeque<Position>,
    /// Segments that are worth thinning.
    sparse: Vec<Position>,
    /// The end of the last segment that would be deleted or thinned, if replication let go of it.
    awaited_release: Option<Position>,
    /// How many more rows of indexes may be read. A debt is carried into the next call.
    row_budget: i64,
}

/// Deletes the segments that nothing needs, and finds those that are worth thinning.
pub struct Reclaimer {
    log: Arc<Log>,
    /// Replication needs no segment that ends at or before this position.
    released_until: AtomicU64,
    /// A replica has asked for frames.
    has_followers: AtomicBool,
    plan: Mutex<Plan>,
}

impl Reclaimer {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        let released_until = if log.is_replicated { Position::ZERO } else { Position::MAX };
        Self { log, released_until: released_until.0.into(), has_followers: false.into(), plan: Mutex::default() }
    }

    /// Deletes the segments that no queue, pending timer or held record needs, and returns their size.
    ///
    /// A segment goes only when the records that made it useless are flushed and committed, which may be at a later
    /// call. `held` gives the positions of the held records in a range, each until its release is in a batch.
    pub fn delete_dead_segments(
        &self,
        held: impl Fn(Range<Position>) -> Vec<Position>,
        space: DiskSpace,
    ) -> Result<u64, Error> {
        let _maintenance = self.log.lock_maintenance();
        let mut plan = self.plan.lock();
        // A segment that cannot be measured must not keep the others from being deleted.
        let measured = self.measure_changed(&mut plan.row_budget, &held);
        let dead = self.choose(&mut plan, space);
        let freed_bytes = self.delete(&mut plan, &dead)?;
        measured?;
        Ok(freed_bytes)
    }

    /// Where the segments start that the last [`Reclaimer::delete_dead_segments`] found worth thinning, oldest first.
    pub fn sparse_segments(&self) -> Vec<Position> {
        self.plan.lock().sparse.clone()
    }

    /// Whether space is about to come back without another trim.
    pub fn is_freeing(&self) -> bool {
        let plan = self.plan.lock();
        !plan.sparse.is_empty()
            || plan.awaited_release.is_some()
            || self.checkpointed_segments().iter().any(|segment| segment.usage().is_dead())
    }

    /// Lets segments that end at or before `position` be deleted or thinned. Only a replicated store needs this.
    pub fn release_before(&self, position: Position) {
        self.released_until.fetch_max(position.0, Relaxed);
    }

    /// The end of the last segment that waits for [`Reclaimer::release_before`].
    pub fn awaited_release(&self) -> Option<Position> {
        self.plan.lock().awaited_release
    }

    /// Notes that another node copies this log, so that its end is kept whole.
    pub(crate) fn note_follower(&self) {
        self.has_followers.store(true, Relaxed);
    }

    /// Forgets what it meant to do with segments, because the log is loaded anew.
    pub(crate) fn forget_segments(&self, _: &Maintenance<'_>) {
        let mut plan = self.plan.lock();
        *plan = Plan { row_budget: plan.row_budget, ..Plan::default() };
    }

    pub(super) fn note_thinned(&self, base: Position) {
        self.plan.lock().sparse.retain(|sparse| *sparse != base);
    }

    /// Only these can go, since a start replays the others.
    fn checkpointed_segments(&self) -> Vec<Arc<SealedSegment>> {
        let index = self.log.index.read();
        let checkpointed = index.frames().checkpointed().end;
        index.sealed().iter().take_while(|segment| segment.end() <= checkpointed).cloned().collect()
    }

    /// Measures the segments of which less may be live than at the last look, first those that have waited longest.
    fn measure_changed(&self, row_budget: &mut i64, held: Held<'_>) -> Result<(), Error> {
        let mut segments = self.checkpointed_segments();
        segments.sort_by_key(|segment| segment.usage().as_of);
        *row_budget = ROWS_PER_CALL.min(*row_budget + ROWS_PER_CALL);

        let mut result = Ok(());
        for segment in segments {
            if *row_budget <= 0 {
                break;
            }
            let counts = self.change_counts(&segment, held);
            let usage = segment.usage();
            if usage.is_dead() || usage.measured_under == Some(counts) {
                continue;
            }
            match self.measure(&segment, counts, held, row_budget) {
                Ok(usage) => segment.set_usage(usage),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    fn change_counts(&self, segment: &SealedSegment, held: Held<'_>) -> ChangeCounts {
        let held_records = held(segment.positions()).len();
        let index = self.log.index.read();
        let timer_settlements = if segment.timers().is_empty() { 0 } else { index.timers().settlements() };
        ChangeCounts { trims: index.trims(), timer_settlements, held_records }
    }

    fn measure(
        &self,
        segment: &SealedSegment,
        counts: ChangeCounts,
        held: Held<'_>,
        row_budget: &mut i64,
    ) -> Result<Usage, Error> {
        *row_budget -= ROWS_PER_INDEX;
        let (queued_bytes, rows_read) = self.measure_queues(segment)?;
        *row_budget -= rows_read as i64;

        let stored_bytes = stored_bytes(&self.log.files, segment)?;
        let mut live_bytes = queued_bytes;
        // If the queues alone hold half of it, it stays as it is whatever else is live.
        if queued_bytes * 2 < stored_bytes {
            *row_budget -= (segment.timers().left() + ROWS_PER_HELD_RECORD * counts.held_records) as i64;
            live_bytes += total_bytes(&unqueued_entries(&self.log, segment, held)?);
        }

        let as_of = self.log.index.read().end();
        Ok(Usage { measured_under: Some(counts), as_of, queued_bytes, live_bytes, stored_bytes, is_damaged: false })
    }

    /// The size of a segment's messages that queues hold, and how many rows were read to find it.
    fn measure_queues(&self, segment: &SealedSegment) -> Result<(u64, usize), Error> {
        self.log.index.read_file(segment, Wait::Yes, |_, reader| {
            let rows = reader.queues()?;
            let mut rows_read = rows.len();
            let mut bytes = 0;
            for live in self.log.index.live_rows(rows) {
                if live.is_wholly_live() {
                    bytes += live.row.bytes;
                } else {
                    let entries = reader.entries(&live.row, live.start, u32::MAX)?;
                    bytes += total_bytes(&entries);
                    rows_read += entries.len();
                }
            }
            Ok((bytes, rows_read))
        })
    }

    /// Notes in `plan` which segments are worth thinning and which wait for replication, and returns those to delete.
    fn choose(&self, plan: &mut Plan, space: DiskSpace) -> Vec<Arc<SealedSegment>> {
        let segments = self.checkpointed_segments();
        let tail_start = self.tail_start(&segments, space);
        let released_until = Position(self.released_until.load(Relaxed));
        plan.sparse.clear();
        plan.awaited_release = None;

        let mut dead = Vec::new();
        for segment in segments {
            let usage = segment.usage();
            if segment.end() > tail_start || !(usage.is_dead() || self.is_sparse(usage)) {
                continue;
            }
            if segment.end() > released_until {
                plan.awaited_release = Some(segment.end());
            } else if usage.is_dead() {
                dead.push(segment);
            } else if usage.as_of <= self.log.watermarks.committed() {
                plan.sparse.push(segment.base());
            }
        }
        dead
    }

    /// The position from which the log stays whole for the sake of replicas that are behind.
    fn tail_start(&self, segments: &[Arc<SealedSegment>], space: DiskSpace) -> Position {
        let written = self.log.watermarks.written();
        let has_replicas = self.log.is_replicated || self.has_followers.load(Relaxed);
        if !has_replicas || space == DiskSpace::Short {
            return written;
        }
        let live_bytes: u64 = segments.iter().map(|segment| segment.usage().live_bytes).sum();
        written.saturating_sub(live_bytes / LIVE_PER_TAIL)
    }

    fn is_sparse(&self, usage: Usage) -> bool {
        let least_saving = self.log.allocator.segment_bytes() / LEAST_SAVING_DIVISOR;
        let is_mostly_dead = usage.live_bytes * 2 < usage.stored_bytes;
        is_mostly_dead && usage.stored_bytes - usage.live_bytes >= least_saving && !usage.is_damaged
    }

    /// Deletes those of the `dead` segments whose death is durable, and returns their size.
    fn delete(&self, plan: &mut Plan, dead: &[Arc<SealedSegment>]) -> Result<u64, Error> {
        let durable = if dead.is_empty() { Position::ZERO } else { self.log.flusher.flush_committed()? };
        let _no_rebuild = self.log.index.forbid_rebuild();

        let mut freed_bytes = 0;
        for segment in dead {
            let usage = segment.usage();
            assert!(usage.is_dead(), "only a segment of which nothing is live is deleted");
            if usage.as_of <= durable {
                self.log.index.write().remove_sealed(segment.base());
                plan.to_remove.push_back(segment.base());
                freed_bytes += usage.stored_bytes;
            }
        }

        while let Some(&base) = plan.to_remove.front() {
            self.log.files.remove(FileName::Index(base))?;
            self.log.files.remove(FileName::Segment(base))?;
            plan.to_remove.pop_front();
        }
        Ok(freed_bytes)
    }
}
