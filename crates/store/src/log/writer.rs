//! The one way into the log.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use ogive_model::{Position, QueueId, Term};

use super::replay::apply_frame;
use super::{Batch, Log};
use crate::disk::File;
use crate::error::Error;
use crate::format::frame::{self, Frame, HEADER_BYTES, MAX_FRAME_BYTES, Tip};
use crate::format::record::RecordKind;
use crate::format::too_new_file;
use crate::segment::FileName;
use crate::state::State;

/// A replica's segment may grow to this while sealing waits for a commit. Places within a segment are 32 bits.
const MAX_OVERGROWN_BYTES: u64 = 3 << 30;
/// A write buffer that one huge frame grew is cut back to this.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// Appends frames: [`Writer::prepare`], fill a [`Writer::batch`], then [`Writer::write`].
///
/// It panics rather than write a frame that does not continue the log.
pub struct Writer {
    log: Arc<Log>,
    /// The open segment, and where it starts.
    file: Arc<dyn File>,
    base: Position,
    tip: Tip,
    /// The frame being filled, or one that found the disk full and is tried again.
    frame: Vec<u8>,
    time_ms: i64,
    may_decide: bool,
}

/// Another node's frame that is written, and not yet applied.
#[must_use]
pub struct CopiedFrame<'a> {
    frame: Frame<'a>,
    /// It took a new segment, so [`Store::maintain`](crate::Store::maintain) has work.
    pub closed_segment: bool,
}

impl Writer {
    pub(super) fn new(log: Arc<Log>, file: Arc<dyn File>, base: Position, tip: Tip) -> Self {
        Self { may_decide: !log.is_replicated, log, file, base, tip, frame: Vec::new(), time_ms: tip.time_ms }
    }

    pub(crate) fn writes_to(&self, log: &Arc<Log>) -> bool {
        Arc::ptr_eq(&self.log, log)
    }

    /// How many frames it has decided, with one that is not yet written.
    pub(crate) fn decided_frames(&self) -> u64 {
        self.tip.frames + u64::from(!self.frame.is_empty())
    }

    /// The store time of the last frame, or zero if none had one.
    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// Lets store time fall to that of the next batch, because the clock has been put back.
    pub fn forget_time(&mut self) {
        self.time_ms = 0;
    }

    /// The term in which it may decide frames. Under automatic failover there is none from when frames are taken back
    /// until the next [control frame](Writer::write_control_frame): another frame under the same term and index would
    /// pass for the first.
    pub fn term(&self) -> Option<Term> {
        self.may_decide.then_some(self.tip.term)
    }

    fn used_bytes(&self) -> u64 {
        self.tip.end - self.base
    }

    /// Makes room for a frame of about `bytes`. If that takes a new segment, `snapshot` gives the owner's state for
    /// its checkpoint, and the answer is true: [`Store::maintain`](crate::Store::maintain) has work.
    pub fn prepare(&mut self, bytes: usize, snapshot: impl FnOnce() -> Vec<u8>) -> Result<bool, Error> {
        self.write()?;
        if self.is_ready_for(bytes) {
            return Ok(false);
        }
        self.close_segment(snapshot)
    }

    /// Whether [`Writer::prepare`] has nothing to do.
    pub fn is_ready_for(&self, bytes: usize) -> bool {
        let fits = self.used_bytes() + bytes as u64 <= self.log.allocator.segment_bytes();
        fits && self.frame.is_empty() && !self.log.health.is_stopped() && !self.log.index.read().is_full()
    }

    /// Starts a new segment unless the open one is empty, and returns whether it has. Only a closed segment can expire.
    pub fn close_segment(&mut self, snapshot: impl FnOnce() -> Vec<u8>) -> Result<bool, Error> {
        let end = self.write()?;
        if end == self.base {
            return Ok(false);
        }
        if self.log.sealer.is_behind() {
            return Err(Error::Behind);
        }

        self.file = self.log.allocator.new_segment(end)?;
        self.base = end;
        self.log.flusher.add_segment(end, self.file.clone());
        self.log.sealer.close_segment(self.tip, snapshot());
        Ok(true)
    }

    /// Adds records to the next frame. Readers wait while the batch lives, so it must do no I/O.
    pub fn batch(&mut self, now_ms: i64) -> Batch<'_> {
        if self.frame.is_empty() {
            self.time_ms = self.time_ms.max(now_ms);
        }

        let index = self.log.index.write();
        let has_records = self.frame.len() > HEADER_BYTES;
        let decided_end = if has_records { self.tip.end + self.frame.len() as u64 } else { self.tip.end };
        // In a store that has stopped they may disagree, and nothing more is written.
        assert!(index.end() == decided_end || self.log.health.is_stopped(), "the index ends where the log does");
        Batch::new(index, &mut self.frame, self.tip.end, self.time_ms, self.log.files.format())
    }

    /// Writes the frame, if there is one, and returns the log's end. On a full disk the frame is kept for the next
    /// call, because its records are already decided. Any other failure stops the store.
    pub fn write(&mut self) -> Result<Position, Error> {
        self.log.health.check()?;
        if self.frame.is_empty() {
            return Ok(self.tip.end);
        }
        if self.frame.len() > MAX_FRAME_BYTES {
            // A replay would take it for a torn write, after it had been acknowledged.
            let cause = format!("a frame of {} bytes is too large to write", self.frame.len());
            let path = self.log.files.path(FileName::Segment(self.base));
            return Err(self.log.health.stop(Error::unusable(&path, cause)));
        }
        // The founders of a replicated log each write its first frame, which must be the same for all.
        if self.tip.log_id == 0 && (self.tip.frames > 0 || !self.log.is_replicated) {
            self.tip.log_id = RandomState::new().hash_one(()) as u32 | 1;
        }

        let after = frame::finish(&mut self.frame, self.tip, self.time_ms, self.log.files.format());
        self.append_to_file(&self.frame)?;
        self.log.index.write().add_frame(after);
        self.frame.clear();
        self.frame.shrink_to(KEPT_BUFFER_BYTES);
        self.advance(after);
        Ok(after.end)
    }

    /// Every frame goes through here, so this is where the log's invariants are asserted.
    fn append_to_file(&self, frame: &[u8]) -> Result<(), Error> {
        let log = &self.log;
        assert!(self.tip.is_continued_by(frame), "a frame has the position, index and chained checksum that come next");
        assert_eq!(log.watermarks.written(), self.tip.end, "a frame is written at the end of the log");
        assert!(log.watermarks.committed() <= self.tip.end, "nothing is committed before it is written");
        assert!(self.used_bytes() + frame.len() as u64 <= u32::MAX.into(), "places within a segment are 32 bits");

        if let Err(cause) = self.file.write(frame, self.used_bytes()) {
            let error = log.files.io_error(FileName::Segment(self.base))(cause);
            return Err(if error.is_transient() { error } else { log.health.stop(error) });
        }
        log.recent.push(self.tip.end, frame);
        Ok(())
    }

    fn advance(&mut self, after: Tip) {
        self.tip = after;
        self.time_ms = after.time_ms;
        self.log.watermarks.set_written(after.end);
    }

    /// Writes one of consensus's own frames: a blank one that begins `term`, or one that names the `members`. It leaves
    /// the store time as it is, and starts no segment.
    pub fn write_control_frame(&mut self, term: Term, members: Option<&[u8]>) -> Result<(), Error> {
        self.write()?;
        self.tip.term = term;
        self.may_decide = true;
        self.frame.resize(HEADER_BYTES, 0);
        if let Some(members) = members {
            let index = self.tip.frames;
            self.batch(self.time_ms).name_members(index, members);
        }
        self.write()?;
        Ok(())
    }

    /// Writes the next frame of the log that this one is a copy of. [`Writer::apply_copied`] must follow.
    pub fn write_copied<'a>(
        &mut self,
        bytes: &'a [u8],
        snapshot: impl FnOnce() -> Vec<u8>,
    ) -> Result<CopiedFrame<'a>, Error> {
        if let Some(format) = frame::newer_format(bytes) {
            return Err(too_new_file(&self.log.files.log_folder, format.into()));
        }
        let frame = match Frame::parse_intact(bytes) {
            Some(frame) if self.tip.is_continued_by(bytes) => frame,
            _ => return Err(self.log.files.foreign_frame(self.tip.end)),
        };

        self.log.raise_format(frame.format())?;
        let closed_segment = match self.prepare(bytes.len(), snapshot) {
            // That commit may need this very frame, so the segment grows instead.
            Err(Error::Behind) if self.log.sealer.awaits_commit() && self.used_bytes() < MAX_OVERGROWN_BYTES => false,
            prepared => prepared?,
        };
        self.append_to_file(bytes)?;
        Ok(CopiedFrame { frame, closed_segment })
    }

    /// Takes that frame into the index and `state`, with no I/O. `queued` hears of each message that it adds to a
    /// queue.
    pub fn apply_copied(
        &mut self,
        copied: CopiedFrame<'_>,
        state: &mut impl State,
        mut queued: impl FnMut(QueueId),
    ) -> Result<(), Error> {
        let frame = copied.frame;
        assert!(frame.follows(self.tip), "another frame was written before this one was applied");
        let applied = apply_frame(&self.log.files, &mut self.log.index.write(), &frame, self.base, state);
        applied.map_err(|error| self.log.health.stop(error))?;

        for record in frame.records() {
            if record.kind() == RecordKind::Queued {
                queued(record.queue());
            }
        }
        self.advance(frame.tip());
        Ok(())
    }
}
