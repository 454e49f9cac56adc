//! Reading a stopped store's segments past any damage, and changing nothing.

use std::ops::Range;

use ogive_model::Position;

use super::inventory::Inventory;
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::{self, Frame, HEADER_BYTES, Tip};
use crate::format::record::Record;
use crate::format::{TimeSpan, too_new_file};
use crate::index::SealedSegment;
use crate::log::surely_flushed;
use crate::segment::{FileName, Files, KeptRun, SegmentFile, ThinnedHeader};

/// What lies in a segment.
pub enum Piece<'a> {
    /// A sound record, and the store time of its frame if that is known.
    Record(Record<'a>, Option<i64>),
    /// Bytes that are not what was written.
    Hole(Hole<'a>),
}

/// A damaged stretch of the log.
pub struct Hole<'a> {
    /// Its place in the log.
    pub positions: Range<Position>,
    /// Where it starts in the file.
    pub byte: u64,
    /// The one record that it is, if a sound frame vouches for its head.
    pub record: Option<Record<'a>>,
    /// No record was in it: it is a frame's header and no more, or it is empty.
    pub(super) held_no_record: bool,
}

impl Hole<'_> {
    /// A fault of a file that costs none of the log's bytes.
    pub(super) fn empty(position: Position, byte: u64) -> Self {
        Self { positions: position..position, byte, record: None, held_no_record: true }
    }
}

/// What a walk has learnt of a segment.
#[derive(Default)]
pub(super) struct Walked {
    pub end: Position,
    /// The tip after its last sound frame.
    pub tip: Option<Tip>,
    pub times: Option<TimeSpan>,
    pub is_thinned: bool,
    /// The log ends here, with or without a torn write after it.
    pub is_last: bool,
}

/// Reads a whole segment into memory, and hands `each` its pieces.
pub(super) fn walk(inventory: &Inventory, base: Position, each: &mut dyn FnMut(Piece<'_>)) -> Result<Walked, Error> {
    let files = &inventory.files;
    let file = files.load(&files.path(FileName::Segment(base)))?;
    let index = SealedSegment::open(files, base).ok();
    let thinned = if file.is_some() { thinned_layout(files, base)? } else { None };
    // A file that is missing is walked as an empty one, and so is one hole.
    let bytes = file.unwrap_or_default();
    let next_base = inventory.bases.iter().copied().find(|next| *next > base);

    let walked = Walked { times: index.as_ref().and_then(SealedSegment::times), ..Walked::default() };
    let walk = Walk { inventory, base, each, walked };
    if let Some((header, runs)) = thinned {
        walk.thinned(&bytes, header, runs)
    } else if let Some(index) = index {
        walk.sealed(&bytes, index.end())
    } else if base < inventory.checkpointed() {
        let file_end = base + bytes.len() as u64;
        walk.sealed(&bytes, file_end.min(next_base.unwrap_or(Position::MAX)))
    } else {
        walk.unsealed(&bytes, next_base)
    }
}

/// The header and the runs of a thinned segment. Without them no record's position is known, and so none can be
/// verified. If they are damaged, the file is therefore walked as a whole segment in which nothing is sound.
fn thinned_layout(files: &Files, base: Position) -> Result<Option<(ThinnedHeader, Vec<KeptRun>)>, Error> {
    let read = || {
        let file = SegmentFile::open(files, base, Wait::Yes)?;
        let Some(thinned) = file.thinned() else { return Ok(None) };
        Ok(Some((thinned.header(), thinned.all_runs()?)))
    };
    match read() {
        Err(Error::Damaged { .. }) => Ok(None),
        layout => layout,
    }
}

struct Walk<'a> {
    inventory: &'a Inventory,
    base: Position,
    each: &'a mut dyn FnMut(Piece<'_>),
    walked: Walked,
}

impl Walk<'_> {
    fn thinned(mut self, bytes: &[u8], header: ThinnedHeader, runs: Vec<KeptRun>) -> Result<Walked, Error> {
        for KeptRun { positions, first_byte } in runs {
            let run = at_most(from_byte(bytes, first_byte), positions.end - positions.start);
            self.stretch(run, positions, first_byte)?;
        }
        Ok(Walked { end: header.end, times: Some(header.times), is_thinned: true, ..self.walked })
    }

    fn sealed(mut self, bytes: &[u8], end: Position) -> Result<Walked, Error> {
        let size = end - self.base;
        self.stretch(at_most(bytes, size), self.base..end, 0)?;
        if bytes.len() as u64 > size {
            (self.each)(Piece::Hole(Hole::empty(end, size)));
        }
        Ok(Walked { end, ..self.walked })
    }

    /// As in a replay, what is bad above the flushed position is a torn write, and ends the log.
    fn unsealed(mut self, bytes: &[u8], next_base: Option<Position>) -> Result<Walked, Error> {
        let base = self.base;
        let noted = match (self.inventory.flushed, next_base) {
            (Some(noted), _) => noted,
            // Without the note, all that was written counts as flushed.
            (None, Some(next_base)) => next_base,
            (None, None) => base + length_without_zeros(bytes) as u64,
        };
        let flushed = noted.max(surely_flushed(&self.inventory.bases));
        let end = self.stretch(bytes, base..flushed.clamp(base, next_base.unwrap_or(Position::MAX)), 0)?;
        Ok(Walked { end, is_last: Some(end) != next_base, ..self.walked })
    }

    /// Goes through `bytes`, which must be sound at `positions`, and on for as long as they are whole frames. Returns
    /// how far it has come.
    fn stretch(&mut self, bytes: &[u8], positions: Range<Position>, first_byte: u64) -> Result<Position, Error> {
        let mut position = positions.start;
        let mut tip_here = None;
        loop {
            let rest = from_byte(bytes, position - positions.start);
            let byte = first_byte + (position - positions.start);
            let must_be_sound = position < positions.end;
            let before = tip_here.take();
            let is_frame_due = before.is_some() || byte == 0;
            if is_frame_due {
                self.refuse_newer(rest, position)?;
            }

            if let Some(frame) = sound_frame(rest, position)
                && before.is_none_or(|tip| frame.follows(tip))
                && (must_be_sound || frame.is_intact())
            {
                self.frame(&frame, position, byte);
                position = frame.tip().end;
                tip_here = Some(frame.tip());
            } else if !must_be_sound {
                return Ok(position);
            } else if let Some(record) = Record::parse_intact(rest, position) {
                (self.each)(Piece::Record(record, None));
                position = record.end();
            } else {
                let length = distance_to_sound(rest, position);
                let end = length.map_or(positions.end, |length| positions.end.min(position + length as u64));
                let held_no_record = is_frame_due && length == Some(HEADER_BYTES);
                (self.each)(Piece::Hole(Hole { positions: position..end, byte, record: None, held_no_record }));
                position = end;
            }
        }
    }

    /// Fails if a newer Ogive wrote the frame that is due at `position`.
    fn refuse_newer(&self, bytes: &[u8], position: Position) -> Result<(), Error> {
        // What an understood checkpoint covers cannot be newer than it.
        if position >= self.inventory.checkpointed()
            && let Some(format) = frame::newer_format(bytes)
        {
            return Err(too_new_file(&self.inventory.files.path(FileName::Segment(self.base)), format.into()));
        }
        Ok(())
    }

    /// Takes in the frame at `position`, which starts at `byte` of the file.
    fn frame(&mut self, frame: &Frame<'_>, position: Position, byte: u64) {
        let tip = frame.tip();
        self.inventory.files.note_format(frame.format());
        for record in frame.records() {
            if record.is_intact() {
                (self.each)(Piece::Record(record, Some(tip.time_ms)));
            } else {
                (self.each)(Piece::Hole(Hole {
                    positions: record.position()..record.end(),
                    byte: byte + (record.position() - position),
                    record: Some(record),
                    held_no_record: false,
                }));
            }
        }
        self.walked.times = Some(TimeSpan::widened(self.walked.times, tip.time_ms));
        self.walked.tip = Some(tip);
    }
}

/// What a file has from `byte` on. It may have been cut short before that.
fn from_byte(bytes: &[u8], byte: u64) -> &[u8] {
    bytes.get(byte as usize..).unwrap_or_default()
}

fn at_most(bytes: &[u8], length: u64) -> &[u8] {
    bytes.get(..length as usize).unwrap_or(bytes)
}

/// The frame with which `bytes` start, if all but its payloads is sound.
fn sound_frame(bytes: &[u8], position: Position) -> Option<Frame<'_>> {
    let length = frame::peek(bytes, position)?.after.end - position;
    Frame::parse(bytes.get(..length as usize)?)
}

/// How far it is to the next thing that is sound, if there is one.
fn distance_to_sound(bytes: &[u8], position: Position) -> Option<usize> {
    let is_sound_at = |distance: usize| {
        let rest = from_byte(bytes, distance as u64);
        let position = position + distance as u64;
        sound_frame(rest, position).is_some() || Record::parse_intact(rest, position).is_some()
    };
    // A body is searched only if the length before it leads nowhere.
    if let Some(record) = Record::parse(bytes, position)
        && is_sound_at(record.bytes().len())
    {
        return Some(record.bytes().len());
    }
    (1..length_without_zeros(bytes)).find(|distance| is_sound_at(*distance))
}

/// The length without the zeros at the end, of which the open segment has many.
fn length_without_zeros(mut bytes: &[u8]) -> usize {
    const BLANK_PAGE: [u8; 4096] = [0; _];

    while let Some(before) = bytes.strip_suffix(&BLANK_PAGE) {
        bytes = before;
    }
    bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}
