//! Changing a log as its leader asks: taking frames as they are, and giving up those that were never committed.

use std::sync::Arc;

use bytes::Bytes;
use ogive_model::{Position, Term};

use super::{Manifest, Transfer};
use crate::error::Error;
use crate::format::frame::{Frame, Tip, tip_after};
use crate::log::{self, Log, Writer};
use crate::retention::Reclaimer;
use crate::segment::FileName;
use crate::state::State;

/// A change to the log that replication asks for.
#[derive(Debug, Clone)]
pub enum Edit {
    /// Takes frames that another node wrote, in place of any others from their index on.
    Append(Vec<Bytes>),
    /// Writes one of consensus's own frames, in place of any others from its index on. A frame of this term that is
    /// already there will do for a blank one.
    ControlFrame {
        /// Its index.
        index: u64,
        /// Its term.
        term: Term,
        /// The nodes that replicate the log, or nothing for a blank frame.
        members: Option<Vec<u8>>,
    },
    /// Keeps only the first frames.
    Rewind {
        /// How many.
        frames: u64,
    },
    /// Replaces the log with files that were received.
    Install(Manifest),
}

/// What keeps its state in step with the log during [`Editor::apply`].
pub trait StateOwner {
    /// Its state.
    type State: State;
    /// Calls [`Writer::write_copied`], and then [`Writer::apply_copied`] with its state.
    fn append(&mut self, writer: &mut Writer, frame: &[u8]) -> Result<(), Error>;
    /// Gives up the writes that wait for their commit, and has `load` fill a new state in place of its own.
    fn reload(&mut self, load: impl FnOnce(&mut Self::State) -> Result<(), Error>) -> Result<(), Error>;
}

/// Carries out edits. Each method takes the store's own writer, and waits for the disk.
pub struct Editor {
    log: Arc<Log>,
    reclaimer: Arc<Reclaimer>,
    transfer: Arc<Transfer>,
}

impl Editor {
    pub(crate) fn new(log: Arc<Log>, reclaimer: Arc<Reclaimer>, transfer: Arc<Transfer>) -> Self {
        Self { log, reclaimer, transfer }
    }

    /// Carries out an edit. It can be repeated after an error that [is transient](Error::is_transient).
    pub fn apply(&self, writer: &mut Writer, edit: Edit, owner: &mut impl StateOwner) -> Result<(), Error> {
        assert!(writer.writes_to(&self.log), "the writer is this store's");
        match edit {
            Edit::Append(frames) => {
                for frame in &frames {
                    self.append(writer, frame, owner)?;
                }
                Ok(())
            }
            Edit::ControlFrame { index, term, members } => {
                if members.is_none() && self.has_frame(index, term) {
                    return Ok(());
                }
                self.keep_first(writer, index, owner)?;
                writer.write_control_frame(term, members.as_deref())
            }
            Edit::Rewind { frames } => self.keep_first(writer, frames, owner),
            Edit::Install(manifest) => owner.reload(|state| self.install(writer, &manifest, state)),
        }
    }

    fn tip(&self) -> Tip {
        self.log.index.read().frames().tip()
    }

    fn term_of(&self, index: u64) -> Term {
        self.log.index.read().frames().term_of(index)
    }

    /// Whether the log has this frame already. Two frames of one index and term are the same.
    fn has_frame(&self, index: u64, term: Term) -> bool {
        index < self.tip().frames && self.term_of(index) == term
    }

    fn append(&self, writer: &mut Writer, frame: &[u8], owner: &mut impl StateOwner) -> Result<(), Error> {
        let refusal = || self.log.files.foreign_frame(self.tip().end);
        let after = tip_after(frame).ok_or_else(refusal)?;
        let index = after.frames - 1;

        // The writer checks a frame that goes at the end. Any other is passed over, or costs frames, on its word.
        if index < writer.decided_frames() && !self.may_replace(index, frame) {
            return Err(refusal());
        }
        if self.has_frame(index, after.term) {
            return Ok(());
        }
        self.keep_first(writer, index, owner)?;
        owner.append(writer, frame)
    }

    /// Whether `bytes` are a sound frame that is this log's frame `index`, or could be a later leader's in its place.
    fn may_replace(&self, index: u64, bytes: &[u8]) -> bool {
        let Some(frame) = Frame::parse_intact(bytes) else { return false };
        let after = frame.tip();
        // A replicated log gets its id with the second frame.
        let may_have_other_id = index == 0 || (index == 1 && after.term != self.term_of(index));
        may_have_other_id || after.log_id == self.tip().log_id
    }

    /// Takes back all but the first `frames`, if there are more.
    fn keep_first(&self, writer: &mut Writer, frames: u64, owner: &mut impl StateOwner) -> Result<(), Error> {
        if writer.decided_frames() <= frames {
            return Ok(());
        }
        tracing::info!(from_index = frames, "taking back the frames that the leader's log does not have");
        owner.reload(|state| self.rewind(writer, frames, state))
    }

    /// Removes all frames but the first `frames`. `state` must be new, and is brought up to the log's new end.
    pub fn rewind(&self, writer: &mut Writer, frames: u64, state: &mut impl State) -> Result<(), Error> {
        let end = self.log.index.read().frames().position_of(frames);
        let Some(end) = end.filter(|end| *end >= self.log.watermarks.committed()) else {
            let cause = format!("frame {frames} is committed, and another node has replaced it");
            return Err(Error::unusable(&self.log.files.log_folder, cause));
        };
        self.reload(writer, end, state, |_| self.cut_files_at(end))
    }

    fn cut_files_at(&self, end: Position) -> Result<(), Error> {
        let files = &self.log.files;
        let bases = files.segments()?;
        let (kept, later) = bases.split_at(bases.partition_point(|base| *base <= end));
        let Some(&last_base) = kept.last() else {
            return Err(Error::unusable(&files.log_folder, format!("the segment with position {end} is missing")));
        };

        for &base in later.iter().rev() {
            files.remove(FileName::Segment(base))?;
        }
        files.sync_folders()?;
        let name = FileName::Segment(last_base);
        files.get(name)?.truncate(end - last_base).map_err(files.io_error(name))
    }

    /// Replaces the log with the files that were received. `state` must be new, and becomes their checkpoint's.
    pub fn install(&self, writer: &mut Writer, manifest: &Manifest, state: &mut impl State) -> Result<(), Error> {
        self.reload(writer, Position::ZERO, state, |state| {
            self.transfer.decide_install(manifest, state)?;
            self.transfer.finish_install()
        })
    }

    /// Changes the files, which then hold the present log only as far as `kept_until`, and loads them anew. A failure
    /// stops the store, since memory and disk may then disagree.
    fn reload<S: State>(
        &self,
        writer: &mut Writer,
        kept_until: Position,
        state: &mut S,
        change_files: impl FnOnce(&mut S) -> Result<(), Error>,
    ) -> Result<(), Error> {
        assert!(writer.writes_to(&self.log), "the writer is this store's");
        self.log.health.check()?;
        let mut maintenance = self.log.lock_maintenance();
        self.reclaimer.forget_segments(&maintenance);
        let _no_rebuild = self.log.index.forbid_rebuild();

        let reload = || {
            // A start would take the frames that go for damage, if the note still counted them as flushed.
            let noted = maintenance.flush_note.position().min(kept_until);
            maintenance.flush_note.write(noted)?;
            maintenance.flush_note.sync()?;
            change_files(state)?;
            log::load(&self.log, &maintenance, state)
        };
        *writer = reload().map_err(|error| self.log.health.stop(error))?;
        Ok(())
    }
}
