//! Sealing closed segments: each gets its index file, and a checkpoint at its end.

use std::collections::VecDeque;
use std::sync::Arc;

use ogive_model::Position;
use parking_lot::Mutex;

use super::flush::Flusher;
use super::{Checkpoint, Maintenance, Watermarks};
use crate::error::Error;
use crate::format::frame::Tip;
use crate::index::{IndexContents, SealedSegment, SharedIndex};
use crate::segment::{FileName, Files};

/// Each holds its index in memory, so this bounds memory when the disk is slower than the producers.
const MAX_CLOSED_SEGMENTS: usize = 3;

/// How far a log with segments at `bases` was flushed, whatever else is known. Only so many segments are ever
/// unsealed, and sealing flushes.
pub(crate) fn surely_flushed(bases: &[Position]) -> Position {
    bases.iter().rev().nth(MAX_CLOSED_SEGMENTS).copied().unwrap_or(Position::ZERO)
}

pub(super) struct Sealer {
    files: Arc<Files>,
    index: Arc<SharedIndex>,
    watermarks: Arc<Watermarks>,
    flusher: Arc<Flusher>,
    /// One for the end of each closed segment, oldest first.
    unsaved_checkpoints: Mutex<VecDeque<Arc<Checkpoint>>>,
}

impl Sealer {
    pub fn new(files: Arc<Files>, index: Arc<SharedIndex>, watermarks: Arc<Watermarks>, flusher: Arc<Flusher>) -> Self {
        Self { files, index, watermarks, flusher, unsaved_checkpoints: Mutex::default() }
    }

    /// Whether no further segment may be closed.
    pub fn is_behind(&self) -> bool {
        self.unsaved_checkpoints.lock().len() >= MAX_CLOSED_SEGMENTS
    }

    /// Whether the oldest closed segment cannot be sealed because it is not yet committed.
    pub fn awaits_commit(&self) -> bool {
        self.unsaved_checkpoints.lock().front().is_some_and(|oldest| oldest.tip.end > self.watermarks.committed())
    }

    /// Ends the open segment's index at `tip`, and queues the checkpoint that belongs there.
    pub fn close_segment(&self, tip: Tip, state: Vec<u8>) {
        let mut index = self.index.write();
        assert_eq!(index.end(), tip.end, "a segment is closed only when all of its records are written");
        index.close_segment();
        let checkpoint = Checkpoint { format: self.files.format(), tip, index: index.snapshot(), state };
        drop(index);
        self.unsaved_checkpoints.lock().push_back(Arc::new(checkpoint));
    }

    /// Forgets the closed segments, because the log is loaded anew.
    pub fn forget_closed(&self) {
        self.unsaved_checkpoints.lock().clear();
    }

    /// Seals the closed segments that are committed.
    pub fn seal_committed(&self, _: &Maintenance<'_>) -> Result<(), Error> {
        while let Some(checkpoint) = self.oldest_committed() {
            let end = checkpoint.tip.end;
            // Even if the log is flushed this far, a replay needs the name of the segment that starts here.
            let flushed = self.flusher.flush()?;
            assert!(end <= flushed, "a checkpoint covers only what is on the disk");

            // An earlier try may have come as far as the index, and failed on the checkpoint.
            let contents = self.index.read().closed_contents(end);
            if let Some(contents) = contents {
                self.seal(contents)?;
            }
            checkpoint.save(&self.files)?;
            self.index.write().note_checkpoint(checkpoint.tip);
            self.unsaved_checkpoints.lock().pop_front();
        }
        Ok(())
    }

    fn oldest_committed(&self) -> Option<Arc<Checkpoint>> {
        let oldest = self.unsaved_checkpoints.lock().front()?.clone();
        (oldest.tip.end <= self.watermarks.committed()).then_some(oldest)
    }

    /// Cuts off what was allocated ahead, and moves the segment's index from memory to its file.
    fn seal(&self, contents: IndexContents) -> Result<(), Error> {
        let name = FileName::Segment(contents.positions.start);
        let file = self.files.get(name)?;
        file.truncate(contents.positions.end - contents.positions.start).map_err(self.files.io_error(name))?;
        file.sync().map_err(self.files.io_error(name))?;

        let sealed = SealedSegment::write(&self.files, contents)?;
        self.index.write().seal(sealed);
        Ok(())
    }
}
