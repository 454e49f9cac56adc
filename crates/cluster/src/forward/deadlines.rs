//! Since when a request may have been waiting. One that is read just now can have lain in the kernel for long: while
//! the process did not run, or while its connection was not read.

use std::sync::Arc;

use tokio::time::Instant;

use super::MAX_WAIT;
use super::stalls::{STALL, StallDetector};

/// More than both ends of a TCP connection hold. What is read after this much was sent after the pause.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// Tells until when the requests of one client's connection may be forwarded.
pub struct RequestDeadlines {
    stalls: Arc<StallDetector>,
    /// The last read, unless the socket has been found empty since.
    read_at: Option<Instant>,
    buffered: Option<Buffered>,
}

/// What lies in the kernel from a pause.
#[derive(Clone, Copy)]
struct Buffered {
    expires_at: Instant,
    /// How much more of it there can be.
    bytes: usize,
}

impl RequestDeadlines {
    pub(super) fn new(stalls: Arc<StallDetector>) -> Self {
        Self { stalls, read_at: None, buffered: None }
    }

    /// Notes a request of `bytes`, and returns the time after which it must not be carried out elsewhere.
    pub fn deadline(&mut self, bytes: usize) -> Instant {
        let now = Instant::now();
        if self.stalls.is_recovering() {
            self.buffered = Some(Buffered { expires_at: now, bytes: MAX_BUFFERED_BYTES });
        } else if let Some(read_at) = self.read_at
            && now - read_at > STALL
        {
            let expires_at = self.buffered.map_or(read_at + MAX_WAIT, |buffered| buffered.expires_at);
            self.buffered = Some(Buffered { expires_at, bytes: MAX_BUFFERED_BYTES });
        }
        self.read_at = Some(now);

        let Some(buffered) = self.buffered else { return now + MAX_WAIT };
        self.buffered = buffered.bytes.checked_sub(bytes).map(|bytes| Buffered { bytes, ..buffered });
        buffered.expires_at
    }

    /// All that the client had sent has been read.
    pub fn caught_up(&mut self) {
        self.read_at = None;
        self.buffered = None;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::forward::stalls::RECOVERY_TICKS;

    async fn run(stalls: &StallDetector, ticks: u32) {
        for _ in 0..ticks {
            advance(StallDetector::TICK).await;
            stalls.tick();
        }
    }

    fn is_fresh(deadlines: &mut RequestDeadlines) -> bool {
        deadlines.deadline(1 << 20) > Instant::now()
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_read_after_a_stall_has_expired_until_the_socket_is_empty() {
        let stalls = Arc::new(StallDetector::new());
        let mut deadlines = RequestDeadlines::new(stalls.clone());
        assert!(is_fresh(&mut deadlines));
        deadlines.caught_up();
        advance(2 * STALL).await;
        assert!(!is_fresh(&mut deadlines), "it is read before the next tick");
        run(&stalls, 1).await;
        assert!(!is_fresh(&mut RequestDeadlines::new(stalls.clone())), "it waited to be accepted");
        run(&stalls, RECOVERY_TICKS).await;
        assert!(!is_fresh(&mut deadlines));
        assert!(is_fresh(&mut RequestDeadlines::new(stalls.clone())));
        deadlines.caught_up();
        assert!(is_fresh(&mut deadlines));
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_was_not_read_has_waited_for_as_much_as_the_kernel_holds() {
        let stalls = Arc::new(StallDetector::new());
        let mut deadlines = RequestDeadlines::new(stalls.clone());
        assert!(is_fresh(&mut deadlines));
        run(&stalls, 30).await;
        let expired = (0..100).take_while(|_| !is_fresh(&mut deadlines)).count();
        assert_eq!(expired, 17);

        deadlines.caught_up();
        run(&stalls, 30).await;
        assert!(is_fresh(&mut deadlines), "an idle client has not waited");
    }
}
