//! The last few megabytes of the log, so that a consumer that keeps up costs no system call.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ogive_model::Position;
use parking_lot::RwLock;

/// About a tenth of a second of heavy traffic. A consumer further behind reads in long runs anyway.
const RING_BYTES: u64 = 8 << 20;

pub(super) struct RecentBytes(RwLock<Ring>);

struct Ring {
    /// The byte at position p lies at p modulo the size. Its pages cost memory only once they are written.
    bytes: Vec<u8>,
    held: Range<Position>,
    /// Where the log ended when someone last read near its end. Without such readers the copy is spared.
    wanted_at: AtomicU64,
}

fn slot_of(position: Position) -> usize {
    (position.0 % RING_BYTES) as usize
}

impl RecentBytes {
    pub fn new() -> Self {
        let bytes = vec![0; RING_BYTES as usize];
        Self(RwLock::new(Ring { bytes, held: Position::ZERO..Position::ZERO, wanted_at: 0.into() }))
    }

    /// Forgets all, and expects the next frame at `end`.
    pub fn restart_at(&self, end: Position) {
        let mut ring = self.0.write();
        ring.held = end..end;
        *ring.wanted_at.get_mut() = end.0;
    }

    /// Adds the frame that was written at `position`.
    #[expect(clippy::indexing_slicing, reason = "the size is that of the shorter slice")]
    pub fn push(&self, position: Position, mut frame: &[u8]) {
        let ring = &mut *self.0.write();
        assert_eq!(position, ring.held.end, "frames are written one after another");
        if ring.held.end - Position(*ring.wanted_at.get_mut()) > RING_BYTES {
            ring.held.end += frame.len() as u64;
            ring.held.start = ring.held.end;
            return;
        }

        while !frame.is_empty() {
            let room = &mut ring.bytes[slot_of(ring.held.end)..];
            let size = room.len().min(frame.len());
            room[..size].copy_from_slice(&frame[..size]);
            frame = &frame[size..];
            ring.held.end += size as u64;
        }
        ring.held.start = ring.held.start.max(ring.held.end.saturating_sub(RING_BYTES));
    }

    /// Fills `buffer` from `position` if all of it is here, and returns whether it is.
    #[expect(clippy::indexing_slicing, reason = "no more is held than the ring's size")]
    pub fn read(&self, position: Position, buffer: &mut [u8]) -> bool {
        let ring = self.0.read();
        if position + RING_BYTES >= ring.held.end {
            ring.wanted_at.store(ring.held.end.0, Relaxed);
        }
        if position < ring.held.start || position + buffer.len() as u64 > ring.held.end {
            return false;
        }

        let until_wrap = &ring.bytes[slot_of(position)..];
        let (first, wrapped) = buffer.split_at_mut(until_wrap.len().min(buffer.len()));
        first.copy_from_slice(&until_wrap[..first.len()]);
        wrapped.copy_from_slice(&ring.bytes[..wrapped.len()]);
        true
    }
}
