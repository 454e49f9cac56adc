//! Loading a log: the checkpoint, the sealed segments' indexes, a replay of the rest, and erasing a torn tail.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ogive_model::Position;

use super::{Checkpoint, Log, Maintenance, Writer, surely_flushed};
use crate::disk::{File, Wait};
use crate::error::{Error, is_full};
use crate::format::frame::{Frame, Tip};
use crate::format::record::RecordKind;
use crate::index::{Index, open_sealed};
use crate::segment::{FileName, Files, FrameReader, damaged_record};
use crate::state::State;

/// Forgets what is in memory, takes in what is on the disk, and brings `state` up to the end of the log.
pub(crate) fn load(log: &Arc<Log>, maintenance: &Maintenance<'_>, state: &mut impl State) -> Result<Writer, Error> {
    let files = &log.files;
    let checkpoint = Checkpoint::read_and_equalize(files)?;
    if let Some(checkpoint) = &checkpoint {
        state.restore(&checkpoint.state).map_err(|cause| Error::unusable(&files.folder, cause))?;
    }
    let Checkpoint { tip, index: snapshot, .. } = checkpoint.unwrap_or_default();

    let bases = files.segments()?;
    let (sealed, unsealed) = bases.split_at(bases.partition_point(|base| *base < tip.end));
    // A process that was killed may have left the checkpoint's name only in memory, and from here on it is relied on.
    files.sync_folder(&files.folder)?;
    let noted = maintenance.flush_note.position();
    let is_new = unsealed.is_empty() && tip.end == Position::ZERO && noted == Position::ZERO;
    let later = match unsealed.split_first() {
        Some((first, later)) if *first == tip.end => later,
        None if is_new => &[],
        _ => {
            let cause = "this segment is missing, or else both checkpoints are lost";
            return Err(Error::unusable(&files.path(FileName::Segment(tip.end)), cause));
        }
    };

    log.allocator.forget_spare();
    files.remove_leftovers(sealed);
    restart_from(log, Index::new(tip, snapshot, open_sealed(files, sealed)?));
    if is_new {
        log.allocator.new_segment(Position::ZERO)?;
    }

    let replay = Replay { log, maintenance, state, tip, flushed: noted.max(surely_flushed(later)) };
    replay.run(later)
}

/// Sets all that is in memory back to a checkpoint, whose index this is.
fn restart_from(log: &Log, index: Index) {
    let checkpointed = index.end();
    let _no_flush = log.flusher.forbid_flush();
    log.recent.restart_at(Position::ZERO);
    *log.index.write() = index;
    log.watermarks.begin_load(checkpointed);
    log.sealer.forget_closed();
}

struct Replay<'a, S> {
    log: &'a Arc<Log>,
    maintenance: &'a Maintenance<'a>,
    state: &'a mut S,
    /// The end of what has been replayed.
    tip: Tip,
    /// A bad frame below this is damage, and one above it is a torn write.
    flushed: Position,
}

impl<S: State> Replay<'_, S> {
    /// Replays the segment that starts at the tip, and as many of the `later` ones as follow from it.
    fn run(mut self, mut later: &[Position]) -> Result<Writer, Error> {
        let log = self.log;
        let flushed = self.flushed;
        loop {
            let base = self.tip.end;
            let name = FileName::Segment(base);
            self.replay_segment(base)?;
            let end = self.tip.end;
            let is_last = end == base || later.first() != Some(&end);
            if is_last && end < flushed {
                let cause = format!("no sound frame starts here, though the log was flushed to position {flushed}");
                return Err(log.files.damaged(name, end - base, cause));
            }

            let file = log.files.get(name)?;
            write_again(&*file, flushed.beyond(base)..end - base).map_err(log.files.io_error(name))?;
            if is_last {
                self.erase_tail(base, &*file, later)?;
            }
            self.flush_and_seal(base, file.clone())?;
            if is_last {
                log.recent.restart_at(end);
                log.watermarks.end_load();
                return Ok(Writer::new(log.clone(), file, base, self.tip));
            }

            log.sealer.close_segment(self.tip, self.state.snapshot());
            later.split_off_first();
        }
    }

    /// Applies the frames of a segment, up to the first that is not whole.
    fn replay_segment(&mut self, base: Position) -> Result<(), Error> {
        let log = self.log;
        let mut frames = FrameReader::new(&log.files, base)?;
        let mut index = log.index.write();
        while let Some(frame) = frames.next()?
            && frame.follows(self.tip)
        {
            for record in frame.records().filter(|record| !record.is_intact()) {
                if self.tip.end >= self.flushed {
                    return Ok(());
                }
                let error = damaged_record(&log.files, base, record.position(), Wait::Yes);
                if !record.is_message() {
                    return Err(error);
                }
                // Its head is sound, so everything else can be served. A reader of this one gets the error.
                tracing::error!(%error, "a message cannot be read");
            }
            self.tip = frame.tip();
            log.files.note_format(frame.format());
            apply_frame(&log.files, &mut index, &frame, base, self.state)?;
        }
        frames.refuse_newer()
    }

    /// Unsynced pages land in any order, so sound frames may lie behind a torn one. None of them may return.
    fn erase_tail(&self, base: Position, file: &dyn File, later: &[Position]) -> Result<(), Error> {
        let files = &self.log.files;
        for &segment in later.iter().rev() {
            tracing::info!(%segment, end = %self.tip.end, "removing a segment that lies behind the end of the log");
            files.remove(FileName::Segment(segment))?;
        }
        let used_bytes = self.tip.end - base;
        file.truncate(used_bytes).map_err(files.io_error(FileName::Segment(base)))?;
        self.log.allocator.reserve(file, used_bytes);
        Ok(())
    }

    /// Makes the segment that was just replayed durable, and seals those before it.
    fn flush_and_seal(&self, base: Position, file: Arc<dyn File>) -> Result<(), Error> {
        let log = self.log;
        log.flusher.restart_at(base, file);
        log.watermarks.set_written(self.tip.end);
        let flushed = log.flusher.flush()?;
        if !log.is_replicated {
            log.watermarks.commit(flushed);
        }
        if let Err(error) = log.sealer.seal_committed(self.maintenance) {
            tracing::warn!(%error, "sealing a segment has to wait");
        }
        Ok(())
    }
}

/// Takes in a frame of the segment at `base` that another process, or another node, decided.
pub(super) fn apply_frame(
    files: &Files,
    index: &mut Index,
    frame: &Frame<'_>,
    base: Position,
    state: &mut impl State,
) -> Result<(), Error> {
    let after = frame.tip();
    for record in frame.records() {
        index.add(&record, after.time_ms);
        if record.kind() == RecordKind::State
            && let Err(cause) = state.replay(record.payload())
        {
            return Err(files.damaged(FileName::Segment(base), record.position() - base, cause.to_string()));
        }
    }
    index.add_frame(after);
    Ok(())
}

/// After a failed sync, Linux keeps pages that it could not write, and takes them for written. They read back well,
/// and only writing them again makes the next sync mean anything.
fn write_again(segment: &dyn File, bytes: Range<u64>) -> io::Result<()> {
    const BYTES_PER_WRITE: usize = 1 << 20;

    let mut buffer = Vec::new();
    for at in bytes.clone().step_by(BYTES_PER_WRITE) {
        buffer.resize(BYTES_PER_WRITE.min((bytes.end - at) as usize), 0);
        segment.read(&mut buffer, at, Wait::Yes)?;
        match segment.write(&buffer, at) {
            // A full disk that copies on write has no room even for this, and the store must open to be drained.
            Err(error) if is_full(&error) => tracing::warn!(%error, "the end of the log cannot be written again"),
            written => written?,
        }
    }
    Ok(())
}
