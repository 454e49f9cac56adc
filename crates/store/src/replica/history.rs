//! The log as replication sees it: a numbered chain of frames, each of one term.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ogive_model::{Position, Term};

use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::{self, Frame, HEADER_BYTES, HeaderClaim, Tip};
use crate::index::{Members, SharedIndex};
use crate::log::Reader;
use crate::retention::Reclaimer;
use crate::segment::{Files, FrameReader};

/// One read of frames takes about this much, unless a single frame is larger.
const BYTES_PER_READ: u64 = 2 << 20;

/// What another log is to this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// It is a beginning of this one, and its next frame is here or still to come.
    Prefix,
    /// Its next frame has been deleted, or thinned away.
    TooOld,
    /// It is another log, or it is longer.
    Diverged,
}

/// Finds and reads whole frames. The methods that can fail may wait for the disk.
pub struct History {
    files: Arc<Files>,
    index: Arc<SharedIndex>,
    reader: Arc<Reader>,
    reclaimer: Arc<Reclaimer>,
}

impl History {
    pub(crate) fn new(
        files: Arc<Files>,
        index: Arc<SharedIndex>,
        reader: Arc<Reader>,
        reclaimer: Arc<Reclaimer>,
    ) -> Self {
        Self { files, index, reader, reclaimer }
    }

    fn tip(&self) -> Tip {
        self.index.read().frames().tip()
    }

    /// The term in which a frame was written.
    pub fn term_of(&self, index: u64) -> Term {
        self.index.read().frames().term_of(index)
    }

    /// The last members record in the first `frames` frames.
    pub fn members_before(&self, frames: u64) -> Option<Members> {
        self.index.read().frames().members_before(frames)
    }

    /// Whether the log is one with automatic failover, whose nodes elect their leader.
    pub fn has_failover(&self) -> bool {
        self.index.read().frames().has_failover()
    }

    /// Where a frame since the checkpoint starts, or the next one will.
    pub fn position_of(&self, index: u64) -> Option<Position> {
        self.index.read().frames().position_of(index)
    }

    /// The position from which no segment has been deleted or thinned.
    #[expect(clippy::indexing_slicing, reason = "the open segment is always among them")]
    pub fn unbroken_from(&self) -> Position {
        self.unbroken_bases()[0]
    }

    /// Where those segments start, in order.
    fn unbroken_bases(&self) -> Vec<Position> {
        let index = self.index.read();
        let mut bases: Vec<Position> = index.unsealed().rev().map(|segment| segment.base()).collect();
        for segment in index.sealed().iter().rev() {
            if bases.last() != Some(&segment.end()) || segment.is_thinned() {
                break;
            }
            bases.push(segment.base());
        }
        bases.reverse();
        bases
    }

    fn segment_at(&self, position: Position) -> Result<Range<Position>, Error> {
        self.reader.segment_at(position).ok_or(Error::Expired)
    }

    fn header_at(&self, position: Position) -> Result<HeaderClaim, Error> {
        let base = self.segment_at(position)?.start;
        let mut header = [0; HEADER_BYTES];
        self.reader.read_bytes(&mut header, position, base, Wait::Yes)?;
        frame::peek(&header, position).ok_or_else(|| self.files.damaged_frame(base, position))
    }

    /// How many frames lie before `position`, at which one starts or the log ends.
    pub fn frames_before(&self, position: Position) -> Result<u64, Error> {
        let tip = self.tip();
        if position == tip.end {
            return Ok(tip.frames);
        }
        Ok(self.header_at(position)?.after.frames - 1)
    }

    /// Where any frame starts. For one before the checkpoint that takes a walk through its segment.
    pub fn search_frame(&self, index: u64) -> Result<Position, Error> {
        if let Some(position) = self.position_of(index) {
            return Ok(position);
        }

        let mut bases = self.unbroken_bases();
        let starts_early_enough = |base: &Position| self.frames_before(*base).is_ok_and(|frames| frames <= index);
        bases.truncate(bases.partition_point(starts_early_enough));
        let mut position = bases.pop().ok_or(Error::Expired)?;
        loop {
            let after = self.header_at(position)?.after;
            if after.frames > index {
                return Ok(position);
            }
            position = after.end;
        }
    }

    /// The first few whole frames of `positions`, as they are in the log, up to one that is damaged.
    pub fn read_frames(&self, positions: Range<Position>) -> Result<Bytes, Error> {
        let start = positions.start;
        let segment = self.segment_at(start)?;
        let first_frame_end = self.header_at(start)?.after.end;
        if first_frame_end > segment.end {
            return Err(self.files.damaged_frame(segment.start, start));
        }

        let end = positions.end.min(segment.end).min(start + BYTES_PER_READ).max(first_frame_end);
        let mut bytes = vec![0; (end - start) as usize];
        // What comes from memory has not been on the disk, and needs no check.
        let is_from_memory = self.reader.read_recent(&mut bytes, start);
        if !is_from_memory {
            self.reader.read_bytes(&mut bytes, start, segment.start, Wait::Yes)?;
        }

        let bytes = Bytes::from(bytes);
        let is_sound = |frame: &Bytes| is_from_memory || Frame::parse_intact(frame).is_some();
        let sound_length: usize =
            frame::split_frames(bytes.clone()).take_while(is_sound).map(|frame| frame.len()).sum();
        if sound_length == 0 {
            return Err(self.files.damaged_frame(segment.start, start));
        }
        Ok(bytes.slice(..sound_length))
    }

    /// The frames of `positions`, if they are few and all in memory. It never waits for the disk.
    pub fn read_recent_frames(&self, positions: Range<Position>) -> Option<Bytes> {
        let length = positions.end.beyond(positions.start);
        if length > BYTES_PER_READ {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        // The log may have been cut back since its caller looked, so that no frame starts there any more.
        let is_read =
            self.reader.read_recent(&mut bytes, positions.start) && frame::peek(&bytes, positions.start).is_some();
        is_read.then(|| bytes.into())
    }

    /// Compares a follower's log, which ends at `other`, with this one. Each frame's checksum covers all before it.
    ///
    /// From the first call on, retention keeps the end of this log whole for followers that are behind.
    pub fn compare(&self, other: Tip) -> Result<Comparison, Error> {
        self.reclaimer.note_follower();
        let own = self.tip();
        let has_other_id = other.frames > 0 && other.log_id != own.log_id;
        if has_other_id || other.end > own.end {
            return Ok(Comparison::Diverged);
        }
        if other.end < self.unbroken_from() {
            return Ok(Comparison::TooOld);
        }

        let is_prefix = if other.end == own.end { other.checksum == own.checksum } else { self.goes_on_from(other)? };
        Ok(if is_prefix { Comparison::Prefix } else { Comparison::Diverged })
    }

    /// Whether one of this log's frames follows `other`.
    fn goes_on_from(&self, other: Tip) -> Result<bool, Error> {
        if self.header_at(other.end).is_ok_and(|header| header.previous_checksum == other.checksum) {
            return Ok(true);
        }

        // A header alone cannot tell another log from damage to this one, so this walks sound frames up to it.
        let base = self.segment_at(other.end)?.start;
        let mut frames = FrameReader::new(&self.files, base)?;
        let mut position = base;
        loop {
            let frame = frames.next()?.ok_or_else(|| self.files.damaged_frame(base, position))?;
            position = frame.tip().end;
            if position > other.end {
                return Ok(frame.follows(other));
            }
        }
    }
}
