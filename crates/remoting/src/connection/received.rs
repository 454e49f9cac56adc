//! The bytes that a connection has read and not yet handled, in a buffer that the budget has granted.

use std::task::{Context, Poll, ready};

use ogive_model::Malformed;
use ogive_protocol::frame;

use crate::memory::Account;

/// A read starts with this much room, and gets more, up to the next, while it keeps filling it.
const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

pub(super) struct Received {
    pub bytes: Vec<u8>,
    /// How much room the next read gets.
    read_bytes: usize,
    /// Something was read since the last [`Received::shrink`].
    is_in_use: bool,
}

impl Default for Received {
    fn default() -> Self {
        Self { bytes: Vec::new(), read_bytes: MIN_READ_BYTES, is_in_use: false }
    }
}

impl Received {
    /// The size of the frame that starts at `start`, if all of it is here.
    #[inline]
    pub fn whole_frame_at(&self, start: usize) -> Result<Option<usize>, Malformed> {
        let (_, rest) = self.bytes.split_at(start);
        Ok(frame::size(rest)?.filter(|size| *size <= rest.len()))
    }

    /// The size that the first frame claims, or zero if that is not known.
    pub fn first_frame_bytes(&self) -> usize {
        match frame::size(&self.bytes) {
            Ok(Some(size)) => size,
            Ok(None) | Err(_) => 0,
        }
    }

    /// Room for the unfinished frame, and for a read beyond it.
    fn wanted_bytes(&self) -> usize {
        if self.bytes.is_empty() {
            return self.read_bytes;
        }
        self.first_frame_bytes().max(self.read_bytes) + self.read_bytes
    }

    /// Ready once there is room for all of the unfinished frame. The connection holds `other_bytes` beside this.
    pub fn poll_room(&mut self, context: &mut Context<'_>, account: &mut Account, other_bytes: usize) -> Poll<()> {
        let mut room_bytes = self.wanted_bytes();
        if room_bytes <= self.bytes.capacity() {
            return Poll::Ready(());
        }

        if account.has_spare() || !account.try_hold(other_bytes + room_bytes) {
            self.read_bytes = MIN_READ_BYTES;
            room_bytes = self.first_frame_bytes().max(MIN_READ_BYTES);
            while room_bytes > self.bytes.capacity().max(MIN_READ_BYTES)
                && !account.has_spare()
                && !account.try_hold(other_bytes + room_bytes)
            {
                self.bytes.shrink_to(MIN_READ_BYTES);
                ready!(account.poll_pool_or_spare(context));
            }
        }

        account.stop_waiting();
        // The system gives the pages only as bytes arrive, whatever a frame's length claims.
        self.bytes.reserve_exact(room_bytes - self.bytes.len());
        Poll::Ready(())
    }

    pub fn note_read(&mut self, count: usize) {
        self.is_in_use = true;
        if count >= self.read_bytes {
            self.read_bytes = (self.read_bytes * 2).min(MAX_READ_BYTES);
        }
    }

    /// Drops the first `count` bytes, and the room that a large frame among them took.
    pub fn consume(&mut self, count: usize) {
        self.bytes.drain(..count);
        let wanted_bytes = self.wanted_bytes();
        if self.bytes.capacity() > 2 * wanted_bytes {
            self.bytes.shrink_to(wanted_bytes);
        }
    }

    /// Goes back to the smallest reads if nothing was read since the last call.
    pub fn shrink(&mut self) {
        if !std::mem::take(&mut self.is_in_use) {
            self.read_bytes = MIN_READ_BYTES;
            self.bytes.shrink_to(self.wanted_bytes());
        }
    }
}
