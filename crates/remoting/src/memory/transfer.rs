//! Telling a client that is slow from one that has stalled.

use std::time::Duration;

/// How often a connection that holds more than its allowance is looked at.
pub(crate) const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// A transfer must go at a rate that ends it within this many periods: 50 KiB a second for 4 MiB.
const MAX_PERIODS: usize = 16;

/// The bytes that a client has yet to send, or to read.
#[derive(Default)]
pub(crate) struct Transfer {
    /// What must move before the next check.
    due_bytes: usize,
}

impl Transfer {
    pub fn moved(&mut self, bytes: usize) {
        self.due_bytes = self.due_bytes.saturating_sub(bytes);
    }

    /// Asks nothing more of the client in this period, since it is this end that holds the transfer up.
    pub fn waive(&mut self) {
        self.due_bytes = 0;
    }

    /// Whether too little has moved since the last check. Of `total_bytes`, `left_bytes` have yet to move.
    pub fn check_stalled(&mut self, left_bytes: usize, total_bytes: usize) -> bool {
        let is_stalled = self.due_bytes > 0 && left_bytes > 0;
        self.due_bytes = left_bytes.min(total_bytes.div_ceil(MAX_PERIODS));
        is_stalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_is_a_stall_and_a_steady_pace_is_not() {
        for (bytes_a_period, is_stalled) in [(0, true), (99, true), (100, false)] {
            let mut transfer = Transfer::default();
            assert!(!transfer.check_stalled(1600, 1600));
            transfer.moved(bytes_a_period);
            assert_eq!(transfer.check_stalled(1600 - bytes_a_period, 1600), is_stalled);
        }
    }

    #[test]
    fn the_end_of_a_transfer_is_not_held_against_the_next() {
        let mut transfer = Transfer::default();
        assert!(!transfer.check_stalled(1, 1600));
        transfer.moved(1);
        assert!(!transfer.check_stalled(1600, 1600));
    }
}
