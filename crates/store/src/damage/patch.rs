//! Overwriting damage with another replica's bytes: whole frames, or one record where either segment is thinned.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ogive_model::Position;

use super::scan::{Damage, scan};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::{self, Frame, HEADER_BYTES, Tip, split_frames};
use crate::format::record::Record;
use crate::log::{Log, Maintenance};
use crate::replica::History;
use crate::segment::{FileName, FrameReader, SegmentFile};

/// Gives bytes to a replica that is damaged, and takes them from one that is not. Both wait for the disk.
pub struct Patcher {
    log: Arc<Log>,
    history: Arc<History>,
}

impl Patcher {
    pub(crate) fn new(log: Arc<Log>, history: Arc<History>) -> Self {
        Self { log, history }
    }

    /// What another replica needs to patch its log at `position`: the frames from there, or else the record there.
    pub fn read_patch(&self, position: Position) -> Result<Bytes, Error> {
        let reader = &self.log.reader;
        let segment = reader.committed_segment_at(position).ok_or(Error::Expired)?;
        let mut header = [0; HEADER_BYTES];
        let has_header = reader.read_bytes(&mut header, position, segment.start, Wait::Yes).is_ok();
        if has_header && frame::peek(&header, position).is_some() {
            return self.history.read_frames(position..segment.end);
        }

        let entry = reader.entry_at(position, Wait::Yes)?;
        reader.read_one(entry, Wait::Yes, |record| Bytes::copy_from_slice(record.bytes()))
    }

    /// Writes what another replica's [`Patcher::read_patch`] gave over the damage at one of [`Damage::positions`].
    pub fn apply_patch(&self, position: Position, patch: &Bytes) -> Result<(), Error> {
        let files = &self.log.files;
        let maintenance = self.log.lock_maintenance();
        self.log.health.check()?;
        let segment = self.log.reader.committed_segment_at(position).ok_or(Error::Expired)?;
        let name = FileName::Segment(segment.start);
        let path = files.path(name);

        let fitting = match self.known_damage(&segment, &maintenance)? {
            Some(damage) if damage.frame == Some(position) => self.fitting_frames(&segment, position, patch)?,
            Some(damage) if damage.record == Some(position) => self.fitting_record(&segment, position, patch)?,
            _ => return Err(Error::unusable(&path, format!("no damage is known at {position}"))),
        };
        assert!(position + fitting.len() as u64 <= segment.end, "a patch covers only what is committed of its segment");

        let byte = SegmentFile::open(files, segment.start, Wait::Yes)?.byte_of(position, Wait::Yes)?;
        let file = files.get(name)?;
        file.write(&fitting, byte).map_err(files.io_error(name))?;
        // This sync may be the only one to hear that an earlier write to the file has failed.
        file.sync().map_err(files.io_error(name)).map_err(|error| self.log.health.stop(error))?;
        tracing::warn!(?path, byte, "a segment is mended from another node");
        Ok(())
    }

    /// The damage at which the scan of a suspect segment stands.
    fn known_damage(&self, segment: &Range<Position>, _: &Maintenance<'_>) -> Result<Option<Damage>, Error> {
        let Some(position) = self.log.files.suspects.sound_until(segment.start) else { return Ok(None) };
        Ok(scan(&self.log.files, segment, position)?.damage)
    }

    /// `patch`, if it is one record that belongs at `position`. Its checksum holds at no other.
    fn fitting_record(&self, segment: &Range<Position>, position: Position, patch: &Bytes) -> Result<Bytes, Error> {
        let files = &self.log.files;
        let mut limit = segment.end;
        if let Some(thinned) = SegmentFile::open(files, segment.start, Wait::Yes)?.thinned() {
            let run_end = thinned.runs_from(position)?.first().map_or(position, |run| run.positions.end);
            limit = limit.min(run_end);
        }
        match Record::parse_intact(patch, position) {
            Some(record) if record.bytes().len() == patch.len() && record.end() <= limit => Ok(patch.clone()),
            _ => Err(files.foreign_frame(position)),
        }
    }

    /// The frames of `patch` that replace damaged ones from `position` on. They must fit all that is still sound there.
    fn fitting_frames(&self, segment: &Range<Position>, position: Position, patch: &Bytes) -> Result<Bytes, Error> {
        let files = &self.log.files;
        let mut own_frames = FrameReader::new(files, segment.start)?;
        let mut end = position;
        let mut last_taken = None;
        for bytes in split_frames(patch.clone()) {
            let Some(frame) = Frame::parse_intact(&bytes) else { break };
            let after = frame.tip();
            let is_next = last_taken.is_none_or(|last| frame.follows(last)) && after.end == end + bytes.len() as u64;
            if !is_next || !self.is_of_this_log(after) || after.end > segment.end {
                break;
            }

            own_frames.seek(end);
            if let Ok(Some(own)) = own_frames.next() {
                if own.tip() != after {
                    return Err(files.foreign_frame(end));
                }
                if own.is_intact() {
                    break;
                }
            }
            end = after.end;
            last_taken = Some(after);
        }

        let Some(last_taken) = last_taken else { return Err(files.foreign_frame(position)) };
        own_frames.seek(end);
        if let Ok(Some(next)) = own_frames.next()
            && !next.follows(last_taken)
        {
            return Err(files.foreign_frame(position));
        }
        Ok(patch.slice(..(end - position) as usize))
    }

    fn is_of_this_log(&self, after: Tip) -> bool {
        // The first frame of a replicated log is written before the log has an id.
        let is_founding_frame = after.frames == 1 && after.log_id == 0;
        is_founding_frame || after.log_id == self.log.index.read().frames().tip().log_id
    }
}
