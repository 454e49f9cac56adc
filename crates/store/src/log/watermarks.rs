//! How far the log is written, flushed and committed.

use std::sync::atomic::{AtomicU64, Ordering};

use ogive_model::Position;

/// How far the log has come. Each is the position after a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Positions {
    /// The start of the oldest segment.
    pub first: Position,
    /// Decided and indexed.
    pub applied: Position,
    /// Handed to the operating system.
    pub written: Position,
    /// On the disk.
    pub flushed: Position,
    /// Visible to readers.
    pub committed: Position,
}

/// They only rise, and neither of the others is above `written`, except while the log is loaded anew.
#[derive(Default)]
pub(crate) struct Watermarks {
    written: AtomicU64,
    flushed: AtomicU64,
    committed: AtomicU64,
}

impl Watermarks {
    #[inline]
    pub fn written(&self) -> Position {
        Position(self.written.load(Ordering::Acquire))
    }

    #[inline]
    pub fn flushed(&self) -> Position {
        Position(self.flushed.load(Ordering::Acquire))
    }

    #[inline]
    pub fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::Acquire))
    }

    /// Commits everything below `position`, as far as it is written.
    pub fn commit(&self, position: Position) {
        self.committed.fetch_max(position.min(self.written()).0, Ordering::AcqRel);
    }

    pub(super) fn set_written(&self, position: Position) {
        assert!(position >= self.written(), "the written position only rises");
        self.written.store(position.0, Ordering::Release);
    }

    pub(super) fn set_flushed(&self, position: Position) {
        assert!((self.flushed()..=self.written()).contains(&position), "a flush covers what is written");
        self.flushed.store(position.0, Ordering::Release);
    }

    /// Begins a load at a checkpoint. What was committed beyond it stays so, since the replay comes there again.
    pub(super) fn begin_load(&self, checkpointed: Position) {
        self.written.store(checkpointed.0, Ordering::Release);
        self.flushed.store(checkpointed.0, Ordering::Release);
        self.commit(checkpointed);
    }

    /// Ends a load. If a shorter log has taken the place of the old one, its next frames must not pass for committed.
    pub(super) fn end_load(&self) {
        self.committed.fetch_min(self.written().0, Ordering::AcqRel);
    }
}
