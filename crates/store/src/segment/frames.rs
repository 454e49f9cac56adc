//! Reading a segment frame by frame.

use ogive_model::Position;

use super::{FileName, Files};
use crate::disk::Wait;
use crate::error::Error;
use crate::format::frame::{self, Frame, HEADER_BYTES, MAX_FRAME_BYTES};
use crate::format::too_new_file;

/// Small enough to stay in the processor's cache while it is checked.
const BYTES_PER_READ: usize = 512 << 10;

/// Reads a segment's frames in order.
pub(crate) struct FrameReader<'a> {
    files: &'a Files,
    base: Position,
    file_bytes: u64,
    /// The byte of the file at which the next frame starts.
    next_byte: u64,
    buffer: Vec<u8>,
    /// The byte of the file at which the buffer starts.
    buffer_byte: u64,
}

impl<'a> FrameReader<'a> {
    pub fn new(files: &'a Files, base: Position) -> Result<Self, Error> {
        let name = FileName::Segment(base);
        let file_bytes = files.get(name)?.size().map_err(files.io_error(name))?;
        Ok(Self { files, base, file_bytes, next_byte: 0, buffer: Vec::new(), buffer_byte: 0 })
    }

    /// Goes on with the frame at `position`.
    pub fn seek(&mut self, position: Position) {
        self.next_byte = position - self.base;
    }

    /// Whether the file holds nothing after the last frame that was returned.
    pub fn is_at_end(&self) -> bool {
        self.next_byte == self.file_bytes
    }

    /// The next frame, or none where the bytes are not one.
    pub fn next(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let position = self.base + self.next_byte;
        let Some(claim) = frame::peek(self.peek(HEADER_BYTES)?, position) else { return Ok(None) };
        let length = (claim.after.end - position) as usize;
        self.fill_buffer(length)?;

        let start = (self.next_byte - self.buffer_byte) as usize;
        let Some(frame) = self.buffer.get(start..start + length).and_then(Frame::parse) else { return Ok(None) };
        self.next_byte += length as u64;
        Ok(Some(frame))
    }

    /// For the place where the frames end: fails if a newer Ogive has written on from there.
    pub fn refuse_newer(&mut self) -> Result<(), Error> {
        let left = self.bytes_left() as usize;
        if frame::claimed_newer_format(self.peek(left.min(HEADER_BYTES))?).is_none() {
            return Ok(());
        }
        match frame::newer_format(self.peek(left.min(MAX_FRAME_BYTES))?) {
            Some(format) => Err(too_new_file(&self.files.path(FileName::Segment(self.base)), format.into())),
            None => Ok(()),
        }
    }

    fn bytes_left(&self) -> u64 {
        self.file_bytes.saturating_sub(self.next_byte)
    }

    /// The next `length` bytes, or nothing if the file ends before them.
    fn peek(&mut self, length: usize) -> Result<&[u8], Error> {
        self.fill_buffer(length)?;
        let start = (self.next_byte - self.buffer_byte) as usize;
        Ok(self.buffer.get(start..start + length).unwrap_or_default())
    }

    /// Has the buffer hold the next `length` bytes, as far as the file does.
    fn fill_buffer(&mut self, length: usize) -> Result<(), Error> {
        let buffer_end = self.buffer_byte + self.buffer.len() as u64;
        if self.buffer_byte <= self.next_byte && self.next_byte + length as u64 <= buffer_end {
            return Ok(());
        }
        let size = self.bytes_left().min(length.max(BYTES_PER_READ) as u64);
        self.buffer.resize(size as usize, 0);
        self.buffer_byte = self.next_byte;
        self.files.read(FileName::Segment(self.base), &mut self.buffer, self.next_byte, Wait::Yes)
    }
}
