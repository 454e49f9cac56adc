//! The last few megabytes of the log, so that a consumer that keeps up costs no system call.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// About a tenth of a second of heavy traffic. A consumer further behind reads in long runs anyway.
const RING_BYTES: usize = 8 << 20;

pub(crate) struct Recent {
    /// The byte at position p lies at p modulo the size. Its pages cost memory only once they are written.
    ring: Vec<u8>,
    held: Range<u64>,
    /// Where the log ended when someone last read near its end. Without such readers the copy is spared.
    wanted_at: AtomicU64,
}

impl Recent {
    pub fn new(end: u64) -> Self {
        Self { ring: vec![0; RING_BYTES], held: end..end, wanted_at: end.into() }
    }

    pub fn push(&mut self, mut frame: &[u8]) {
        if self.held.end - *self.wanted_at.get_mut() > RING_BYTES as u64 {
            self.held.end += frame.len() as u64;
            self.held.start = self.held.end;
            return;
        }
        while !frame.is_empty() {
            let room = self.ring.get_mut(self.held.end as usize % RING_BYTES..).unwrap_or_default();
            self.held.end += std::io::Read::read(&mut frame, room).unwrap_or_default() as u64;
        }
        self.held.start = self.held.start.max(self.held.end.saturating_sub(RING_BYTES as u64));
    }

    /// Fills `buffer` from `position`, if all of it is here.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> bool {
        if position + RING_BYTES as u64 >= self.held.end {
            self.wanted_at.store(self.held.end, Relaxed);
        }
        let (wrapped, from) = self.ring.split_at(position as usize % RING_BYTES);
        self.held.start <= position
            && position + buffer.len() as u64 <= self.held.end
            && std::io::Read::read_exact(&mut std::io::Read::chain(from, wrapped), buffer).is_ok()
    }
}
