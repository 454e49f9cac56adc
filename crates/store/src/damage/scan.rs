//! Verifying a segment a step at a time, up to its first damage.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use ogive_model::Position;

use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::{self, HEADER_BYTES, MAX_FRAME_BYTES};
use crate::format::record::Record;
use crate::segment::{FileName, Files, FrameReader, KeptRun, SegmentFile, ThinnedFile};

/// Sealing and deleting wait while about this much is checked.
const BYTES_PER_STEP: u64 = 1 << 20;
/// What a read is taken to cost at least.
pub(super) const MIN_READ_BYTES: u64 = 4096;

/// The first place in a segment that is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The segment's file.
    pub path: PathBuf,
    /// Where the damaged frame starts, unless the segment is thinned and has none.
    pub frame: Option<Position>,
    /// Where the damaged record starts, unless the damage is in a frame's header or a thinned segment's table.
    pub record: Option<Position>,
}

impl Damage {
    /// The positions at which another replica's bytes would patch it, the better first.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        self.frame.into_iter().chain(self.record)
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.record.or(self.frame) {
            Some(position) => write!(f, "{} is damaged at position {position} of the log", self.path.display()),
            None => write!(f, "{} is damaged in the table at its start", self.path.display()),
        }
    }
}

/// What one step through a segment has found.
pub(super) struct Scanned {
    pub sound_until: Position,
    pub read_bytes: u64,
    pub damage: Option<Damage>,
}

/// Takes one step through `segment`, from a `position` at which a frame or a record starts.
///
/// A sector that cannot be read is damage like any other, since writing it anew is what puts it right.
pub(super) fn scan(files: &Files, segment: &Range<Position>, position: Position) -> Result<Scanned, Error> {
    let mut step = Step { files, segment, sound_until: position, read_bytes: 0 };
    let damage = match SegmentFile::open(files, segment.start, Wait::Yes) {
        Ok(file) => match file.thinned() {
            Some(thinned) => step.through_runs(&thinned),
            None => step.through_frames()?,
        },
        Err(Error::Damaged { .. }) => Some(step.damaged_table()),
        Err(error) => return Err(error),
    };
    Ok(Scanned { sound_until: step.sound_until, read_bytes: step.read_bytes, damage })
}

struct Step<'a> {
    files: &'a Files,
    segment: &'a Range<Position>,
    sound_until: Position,
    read_bytes: u64,
}

impl Step<'_> {
    fn name(&self) -> FileName {
        FileName::Segment(self.segment.start)
    }

    fn path(&self) -> PathBuf {
        self.files.path(self.name())
    }

    fn damaged_table(&self) -> Damage {
        Damage { path: self.path(), frame: None, record: None }
    }

    fn is_done(&self) -> bool {
        self.read_bytes >= BYTES_PER_STEP
    }

    fn through_frames(&mut self) -> Result<Option<Damage>, Error> {
        let mut frames = FrameReader::new(self.files, self.segment.start)?;
        frames.seek(self.sound_until);
        while self.sound_until < self.segment.end && !self.is_done() {
            let end = match frames.next() {
                Ok(Some(frame)) if frame.is_intact() => frame.tip().end,
                _ => {
                    let record = self.damaged_record_in_frame(self.sound_until);
                    return Ok(Some(Damage { path: self.path(), frame: Some(self.sound_until), record }));
                }
            };
            self.read_bytes += end - self.sound_until;
            self.sound_until = end;
        }
        Ok(None)
    }

    /// The first record that is not sound in the frame at `position`, if that frame's header says where it ends.
    fn damaged_record_in_frame(&self, position: Position) -> Option<Position> {
        let first_record = position + HEADER_BYTES as u64;
        let header = self.read(position..first_record)?;
        let end = frame::peek(&header, position)?.after.end;
        let records = self.read(first_record..end)?;
        let damaged = first_record + sound_length(&records, first_record);
        (damaged < end).then_some(damaged)
    }

    fn read(&self, positions: Range<Position>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (positions.end - positions.start) as usize];
        self.files.read(self.name(), &mut bytes, positions.start - self.segment.start, Wait::Yes).ok()?;
        Some(bytes)
    }

    fn through_runs(&mut self, thinned: &ThinnedFile<'_>) -> Option<Damage> {
        let Ok(runs) = thinned.runs_from(self.sound_until) else { return Some(self.damaged_table()) };
        if runs.is_empty() {
            self.sound_until = self.segment.end;
        }
        for run in runs {
            if !self.through_run(thinned, &run) {
                return Some(Damage { path: self.path(), frame: None, record: Some(self.sound_until) });
            }
            if self.is_done() {
                break;
            }
        }
        None
    }

    /// Returns whether all that it has read of the run is sound.
    fn through_run(&mut self, thinned: &ThinnedFile<'_>, run: &KeptRun) -> bool {
        self.sound_until = run.positions.start;
        let mut wanted_bytes = BYTES_PER_STEP;
        while self.sound_until < run.positions.end && !self.is_done() {
            let left_bytes = run.positions.end - self.sound_until;
            let byte = run.first_byte + (self.sound_until - run.positions.start);
            let mut bytes = vec![0; wanted_bytes.min(left_bytes) as usize];
            if thinned.read_bytes(&mut bytes, byte, Wait::Yes).is_err() {
                return false;
            }

            let sound_bytes = sound_length(&bytes, self.sound_until);
            if sound_bytes > 0 {
                self.read_bytes += sound_bytes.max(MIN_READ_BYTES);
                self.sound_until += sound_bytes;
            } else if wanted_bytes < left_bytes && bytes.len() < MAX_FRAME_BYTES {
                // The record may only be longer than what was read.
                wanted_bytes *= 4;
            } else {
                return false;
            }
        }
        true
    }
}

/// The size of the sound records with which `bytes` start, at `position`.
fn sound_length(bytes: &[u8], position: Position) -> u64 {
    let mut length = 0;
    while let Some(rest) = bytes.get(length..)
        && let Some(record) = Record::parse_intact(rest, position + length as u64)
    {
        length += record.bytes().len();
    }
    length as u64
}
