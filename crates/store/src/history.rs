//! What replication must know of the log's frames: where each starts, its term, and who the members were.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::{self, Frame, Frames, HEADER_BYTES};
use crate::{Error, Store, Tip, Wait};

/// One read of frames takes about this much, unless a single frame is larger.
const BYTES_A_READ: u64 = 2 << 20;

/// The part that checkpoints carry. It grows by one row for each election or change of members.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reigns {
    /// The index at which each term starts, and the term.
    terms: Vec<(u64, u64)>,
    /// The index of each frame that names the members, and what it says.
    pub members: Vec<(u64, Vec<u8>)>,
}

impl Reigns {
    pub fn term_of(&self, index: u64) -> u64 {
        self.terms.iter().rfind(|(first, _)| *first <= index).map_or(0, |(_, term)| *term)
    }
}

pub(crate) struct History {
    /// After the last frame that was written.
    pub tip: Tip,
    pub checkpointed: Tip,
    pub reigns: Reigns,
    /// Where the frames since the checkpoint start.
    starts: VecDeque<u64>,
}

impl History {
    pub fn new(checkpointed: Tip, reigns: Reigns) -> Self {
        Self { tip: checkpointed, checkpointed, reigns, starts: VecDeque::new() }
    }

    pub fn add(&mut self, tip: Tip) {
        if tip.term != self.tip.term {
            self.reigns.terms.push((self.tip.frames, tip.term));
        }
        self.starts.push_back(self.tip.end);
        self.tip = tip;
    }

    pub fn checkpoint(&mut self, tip: Tip) {
        self.starts.drain(..self.starts.partition_point(|start| *start < tip.end));
        self.checkpointed = tip;
    }

    fn position_of(&self, index: u64) -> Option<u64> {
        let slot = index.checked_sub(self.checkpointed.frames)? as usize;
        self.starts.get(slot).copied().or((index == self.tip.frames).then_some(self.tip.end))
    }
}

/// Whether another log is a beginning of this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Follows {
    /// It is, and its next frame is here or still to come.
    Yes,
    /// Its next frame has been deleted, or thinned away.
    TooOld,
    /// It is another log, or it is longer.
    No,
}

impl Store {
    /// The end of what is written.
    pub fn tip(&self) -> Tip {
        self.index.read().history.tip
    }

    /// The end of what the checkpoint covers.
    pub fn checkpointed(&self) -> Tip {
        self.index.read().history.checkpointed
    }

    /// The term in which a frame was written.
    pub fn term_of(&self, index: u64) -> u64 {
        self.index.read().history.reigns.term_of(index)
    }

    /// The index and contents of the last members record in the first `frames` frames.
    pub fn members_before(&self, frames: u64) -> Option<(u64, Vec<u8>)> {
        self.index.read().history.reigns.members.iter().rfind(|(index, _)| *index < frames).cloned()
    }

    /// Whether the log is that of a group which elects its leader.
    pub fn is_of_group(&self) -> bool {
        self.members_before(u64::MAX).is_some()
    }

    /// Where a frame since the checkpoint starts, or the next one will.
    pub fn position_of(&self, index: u64) -> Option<u64> {
        self.index.read().history.position_of(index)
    }

    /// The position from which no segment has been deleted or thinned.
    pub fn unbroken_from(&self) -> u64 {
        self.unbroken_bases().first().copied().unwrap_or_default()
    }

    fn unbroken_bases(&self) -> Vec<u64> {
        let index = self.index.read();
        let mut bases: Vec<u64> = index.unsealed().rev().map(|segment| segment.base).collect();
        for table in index.sealed.iter().rev() {
            if bases.last() != Some(&table.end()) || table.is_thinned() {
                break;
            }
            bases.push(table.base());
        }
        bases.reverse();
        bases
    }

    /// The header of the frame at `position`: the checksum of the frame before it, and the tip after it.
    fn header_at(&self, position: u64) -> Result<(u32, Tip), Error> {
        let base = self.index.read().segment_at(position).ok_or(Error::Expired)?.start;
        let mut header = [0; HEADER_BYTES];
        self.fill(&mut header, position, base, Wait::Yes)?;
        frame::peek(&header, position).ok_or_else(|| self.no_frame(position, base))
    }

    fn no_frame(&self, position: u64, base: u64) -> Error {
        self.files.damaged(crate::files::Name::Log(base), position - base, "no sound frame starts here")
    }

    /// How many frames lie before `position`, at which one starts or the log ends.
    pub fn frames_before(&self, position: u64) -> Result<u64, Error> {
        let tip = self.tip();
        if position == tip.end { Ok(tip.frames) } else { Ok(self.header_at(position)?.1.frames - 1) }
    }

    /// Where any frame starts. For one before the checkpoint that takes a walk through its segment.
    pub fn search_frame(&self, index: u64) -> Result<u64, Error> {
        if let Some(position) = self.position_of(index) {
            return Ok(position);
        }
        let bases = self.unbroken_bases();
        let later = bases.partition_point(|base| self.frames_before(*base).is_ok_and(|frames| frames <= index));
        let mut position = *later.checked_sub(1).and_then(|at| bases.get(at)).ok_or(Error::Expired)?;
        while let (_, after) = self.header_at(position)?
            && after.frames <= index
        {
            position = after.end;
        }
        Ok(position)
    }

    /// The first few whole frames of `positions`, as they are in the log, up to one that is damaged.
    pub fn frames(&self, positions: Range<u64>) -> Result<Bytes, Error> {
        let start = positions.start;
        let segment = self.index.read().segment_at(start).ok_or(Error::Expired)?;
        let end = positions.end.min(segment.end).min(start + BYTES_A_READ).max(self.header_at(start)?.1.end);
        if end > segment.end {
            return Err(self.no_frame(start, segment.start));
        }
        let mut bytes = vec![0; (end - start) as usize];
        let is_recent = self.recent.read().read(start, &mut bytes);
        if !is_recent {
            self.fill(&mut bytes, start, segment.start, Wait::Yes)?;
        }
        let is_sound = |frame: &Bytes| is_recent || Frame::parse(frame).is_some_and(|frame| frame.is_intact());
        let bytes = Bytes::from(bytes);
        match frame::split_frames(bytes.clone()).take_while(is_sound).map(|frame| frame.len()).sum() {
            0 => Err(self.no_frame(start, segment.start)),
            length => Ok(bytes.slice(..length)),
        }
    }

    /// Compares a log that ends at `other` with this one. Each frame's checksum covers all before it.
    pub fn follows(&self, other: Tip) -> Result<Follows, Error> {
        let own = self.tip();
        self.followed.store(true, std::sync::atomic::Ordering::Relaxed);
        if other.frames > 0 && other.log_id != own.log_id || other.end > own.end {
            return Ok(Follows::No);
        } else if other.end < self.unbroken_from() {
            return Ok(Follows::TooOld);
        }
        let is_same = match other.end < own.end {
            false => own.checksum == other.checksum,
            true if self.header_at(other.end).is_ok_and(|(previous, _)| previous == other.checksum) => true,
            true => self.goes_on_from(other)?,
        };
        Ok(if is_same { Follows::Yes } else { Follows::No })
    }

    /// A header alone cannot tell another log from damage to this one, so this walks sound frames up to it.
    fn goes_on_from(&self, other: Tip) -> Result<bool, Error> {
        let base = self.index.read().segment_at(other.end).ok_or(Error::Expired)?.start;
        let (mut frames, mut position) = (Frames::new(&self.files, base)?, base);
        loop {
            let frame = frames.next()?.ok_or_else(|| self.no_frame(position, base))?;
            position = frame.tip().end;
            if position > other.end {
                return Ok(frame.follows(other));
            }
        }
    }
}
