//! The wall clock, which timers share with the broker, and when each message is due by it.

use std::time::{SystemTime, UNIX_EPOCH};

pub const SECOND_US: u64 = 1_000_000;

/// Microseconds since 1970, or zero on a clock that is set before that.
pub fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

/// Linux lets a sleeping thread wake 50 µs late, which a paced send would count as the broker's latency.
pub fn wake_promptly() {
    // If the kernel refuses, the figures are only that much higher.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
}

/// Due times at even steps.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub first_us: u64,
    /// This many messages are due in every `span_us`.
    pub messages: u32,
    pub span_us: u64,
    /// Due times are rounded down to a multiple of this.
    pub grain_us: u64,
}

impl Schedule {
    pub fn due_us(&self, number: u32) -> u64 {
        let since_first = u128::from(number) * u128::from(self.span_us) / u128::from(self.messages);
        let exact_us = self.first_us + since_first as u64;
        exact_us - exact_us % self.grain_us
    }
}
