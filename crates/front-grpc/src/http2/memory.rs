//! What one connection's calls may hold, and how they wait for more.

use ogive_remoting::{Reservation, SharedAccount};
use tokio::sync::Semaphore;

use super::Failure;

/// What a client may send ahead on one stream.
pub(super) const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// What it may send ahead on all streams of a connection.
pub(super) const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// How often a request is in memory on its way: as it came, as the shard or another node is handed it, and as it is
/// written.
const COPIES: usize = 3;

/// The memory of one connection's calls.
pub(super) struct Memory {
    pub account: SharedAccount,
    /// The part of the connection's window that calls which wait for memory may fill. The rest keeps the others going.
    window: Semaphore,
}

impl Memory {
    pub fn new(account: SharedAccount) -> Self {
        Self { account, window: Semaphore::new(CONNECTION_WINDOW_BYTES as usize / 2) }
    }

    /// Counts a call for which there is no room, and gives its failure.
    pub fn refuse(&self) -> Failure {
        Failure::exhausted(self.account.budget().refuse().text)
    }

    /// Waits until a request of `length` bytes is paid for.
    pub async fn reserve_request(&self, length: u32) -> Result<Reservation, Failure> {
        let bytes = COPIES * length as usize;
        if let Some(reservation) = self.account.try_reserve(bytes) {
            return Ok(reservation);
        }
        let ahead_bytes = length.min(STREAM_WINDOW_BYTES);
        let _window = self.window.try_acquire_many(ahead_bytes).map_err(|_| self.refuse())?;
        Box::pin(self.account.reserve_behind(bytes, ahead_bytes)).await.ok_or_else(|| self.refuse())
    }
}
