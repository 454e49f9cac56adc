//! Reading a segment by position, whether it is whole or thinned.

use std::sync::Arc;

use ogive_model::Position;

use super::files::OpenFile;
use super::{FileName, Files, FrameReader, ThinnedFile, ThinnedHeader};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::Frame;

/// An open segment file. It stays the same file when a thinned copy takes its name.
pub(crate) struct SegmentFile<'a> {
    files: &'a Files,
    base: Position,
    open: Arc<OpenFile>,
    thinned: Option<ThinnedHeader>,
}

impl<'a> SegmentFile<'a> {
    pub fn open(files: &'a Files, base: Position, wait: Wait) -> Result<Self, Error> {
        let open = files.open(FileName::Segment(base), wait)?;
        let thinned = match open.thinned.get() {
            Some(known) => *known,
            None => {
                let found = ThinnedHeader::read(files, base, &*open.file, wait)?;
                *open.thinned.get_or_init(|| found)
            }
        };
        Ok(Self { files, base, open, thinned })
    }

    /// The file as a thinned one, if it is.
    pub fn thinned(&self) -> Option<ThinnedFile<'_>> {
        Some(ThinnedFile::new(self.files, &*self.open.file, self.thinned?))
    }

    /// Fills `buffer` from `position`. What was thinned away has [`Error::Expired`].
    pub fn read(&self, buffer: &mut [u8], position: Position, wait: Wait) -> Result<(), Error> {
        if let Some(thinned) = self.thinned() {
            return thinned.read(buffer, position, wait);
        }
        self.files.read_from(FileName::Segment(self.base), &*self.open.file, buffer, position - self.base, wait)
    }

    /// The byte of the file that has this position.
    pub fn byte_of(&self, position: Position, wait: Wait) -> Result<u64, Error> {
        match self.thinned() {
            Some(thinned) => thinned.byte_of(position, wait),
            None => Ok(position - self.base),
        }
    }
}

/// The error for a record that does not read back, which in a thinned segment may only have expired.
#[cold]
pub(crate) fn damaged_record(files: &Files, base: Position, position: Position, wait: Wait) -> Error {
    let cause = format!("the record at position {position} fails its checksum");
    match SegmentFile::open(files, base, wait).and_then(|segment| segment.byte_of(position, wait)) {
        Ok(byte) => files.damaged(FileName::Segment(base), byte, cause),
        Err(error) => error,
    }
}

/// Reads all of a thinned segment, or the first `size` bytes of a whole one, and fails at the first damage.
pub(crate) fn verify(files: &Files, base: Position, size: u64) -> Result<(), Error> {
    if let Some(thinned) = SegmentFile::open(files, base, Wait::Yes)?.thinned() {
        return thinned.for_each_record(|_| {});
    }

    let mut frames = FrameReader::new(files, base)?;
    let mut end = base;
    while end - base < size {
        let Some(frame) = frames.next()?.filter(Frame::is_intact) else { return Err(files.damaged_frame(base, end)) };
        end = frame.tip().end;
    }
    Ok(())
}
