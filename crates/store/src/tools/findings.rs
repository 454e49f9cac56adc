//! What a check has found, for the operator and for a repair.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use foldhash::HashMap;
use ogive_model::{Offset, Position, QueueId};

use super::walk::Walked;
use crate::format::record::{HEAD_BYTES, Timer};
use crate::log::Checkpoint;

/// Something that is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    /// The file.
    pub path: PathBuf,
    /// The place in it.
    pub byte: u64,
    /// What is wrong.
    pub cause: String,
    /// What a repair gives up, if anything.
    pub cost: Option<&'static str>,
}

/// What a check has found.
#[derive(Default)]
pub struct Findings {
    /// The segments.
    pub segments: usize,
    /// The sound messages in them, expired ones included.
    pub messages: u64,
    /// None if the store is sound.
    pub flaws: Vec<Flaw>,
    /// The offsets whose messages are lost, and had not expired.
    pub lost: Vec<(QueueId, Range<Offset>)>,
    /// The pending timers that are known to be lost.
    pub lost_timers: Vec<Timer>,
    /// Every queue's offsets.
    pub queues: HashMap<QueueId, Range<Offset>>,
    /// Whether the state may lack changes, because they lay after the checkpoint and are damaged.
    pub lacks_changes: bool,
    /// Whether it is a log with automatic failover.
    pub has_failover: bool,
    /// Each segment that was walked, or has to be made, by its start.
    pub(super) walked: BTreeMap<Position, Walked>,
    pub(super) gaps: Vec<Gap>,
    /// The records that take the place of lost messages, by position.
    pub(super) placeholders: BTreeMap<Position, (QueueId, Offset)>,
    /// What belongs at the end of the log, but for the owner's state. There is one only if the log itself needs repair.
    pub(super) checkpoint: Option<Checkpoint>,
}

impl Findings {
    /// Whether the record at a position is lost.
    pub fn is_lost(&self, position: Position) -> bool {
        self.gaps.iter().any(|gap| gap.positions.contains(&position))
    }

    /// Whether more is wrong than a file which can be made again.
    pub fn is_log_damaged(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub(super) fn add_flaw(&mut self, path: PathBuf, byte: u64, cause: impl Into<String>, cost: Option<&'static str>) {
        self.flaws.push(Flaw { path, byte, cause: cause.into(), cost });
    }
}

/// Positions that hold no sound record.
pub(super) struct Gap {
    /// The start of the segment that it is in, or that would fill it.
    pub base: Position,
    pub positions: Range<Position>,
    /// False for a gap between segments, which is what retention leaves too.
    pub is_damage: bool,
    /// The first position that no placeholder has taken.
    free: Position,
}

impl Gap {
    pub fn in_segment(base: Position, positions: Range<Position>) -> Self {
        Self { base, free: positions.start, positions, is_damage: true }
    }

    pub fn between_segments(positions: Range<Position>) -> Self {
        Self { is_damage: false, ..Self::in_segment(positions.start, positions) }
    }

    /// How many more placeholders it has room for.
    pub fn free_places(&self) -> u64 {
        (self.positions.end - self.free) / HEAD_BYTES as u64
    }

    /// Takes the room for one placeholder, and returns its position.
    pub fn take_place(&mut self) -> Position {
        assert!(self.free_places() > 0, "a placeholder never covers a sound record");
        let position = self.free;
        self.free += HEAD_BYTES as u64;
        position
    }
}
