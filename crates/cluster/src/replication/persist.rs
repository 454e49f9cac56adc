//! Changing the replica's own store for replication, which cannot skip a change and so waits for the disk.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use ogive_model::Position;
use ogive_store::{Edit, Error, Replica, WriteFault};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{RETRY_PAUSE, Replicator, warn_rarely};

/// The changes that are being made, by the order in which they began.
#[derive(Default)]
pub(super) struct PendingChanges(Mutex<BTreeMap<u64, PendingChange>>);

#[derive(Clone)]
struct PendingChange {
    since: Instant,
    last_error: Option<Error>,
}

/// Lists a change as pending until it is dropped.
struct PendingGuard<'a> {
    changes: &'a PendingChanges,
    number: u64,
}

impl PendingChanges {
    fn begin(&self) -> PendingGuard<'_> {
        let mut changes = self.0.lock();
        let number = changes.last_key_value().map_or(0, |(last, _)| last + 1);
        changes.insert(number, PendingChange { since: Instant::now(), last_error: None });
        PendingGuard { changes: self, number }
    }

    fn oldest(&self) -> Option<PendingChange> {
        self.0.lock().values().next().cloned()
    }
}

impl PendingGuard<'_> {
    #[expect(clippy::expect_used, reason = "only dropping this guard removes its change")]
    fn note_error(&self, error: Error) {
        let mut changes = self.changes.0.lock();
        changes.get_mut(&self.number).expect("the change is pending").last_error = Some(error);
    }
}

impl Drop for PendingGuard<'_> {
    fn drop(&mut self) {
        self.changes.0.lock().remove(&self.number);
    }
}

impl Replicator {
    pub(crate) async fn edit(&self, edit: Edit) -> io::Result<()> {
        self.persist(move |replica| replica.edit(edit)).await
    }

    /// Keeps a small file beside the log, durably.
    pub(crate) async fn save_side_file(&self, name: &'static str, bytes: Vec<u8>) -> io::Result<()> {
        self.persist(move |replica| replica.store().side_files().save(name, bytes)).await
    }

    /// Makes a change. While the disk refuses it, it waits, since no later change can be made before this one.
    pub(crate) async fn persist(
        &self,
        change: impl FnOnce(&dyn Replica) -> Result<(), Error> + Clone + Send + 'static,
    ) -> io::Result<()> {
        let pending = self.pending_changes.begin();
        loop {
            match self.run_blocking(change.clone()).await? {
                Ok(()) => return Ok(()),
                Err(error @ (Error::Io { .. } | Error::Behind)) if !self.has_stopped() => {
                    warn_rarely!(self, "replication is waiting for the disk", error = error);
                    pending.note_error(error);
                }
                Err(error @ Error::Stopped(_)) => return Err(self.wait_until_stopped(error).await),
                Err(error) => return Err(io::Error::other(error)),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Waits until the log is on the disk up to `position`, or up to its end if it has been cut back.
    pub(crate) async fn wait_for_flush(&self, position: Position) -> io::Result<()> {
        let store = self.store();
        let is_over = |(): &()| store.flushed() >= position.min(store.written()) || store.health().is_err();
        self.watch_progress().wait_for(is_over).await.map_err(io::Error::other)?;
        match store.health() {
            Ok(()) => Ok(()),
            Err(error) => Err(self.wait_until_stopped(error).await),
        }
    }

    /// A store that has stopped is to replication like a disk that never answers. The node goes on serving what it has,
    /// forwarding, and saying what is wrong.
    async fn wait_until_stopped(&self, error: Error) -> io::Error {
        self.stopping.cancelled().await;
        io::Error::other(error)
    }

    /// Why the replica cannot write, if it cannot. A change may take as long as `limit`.
    pub(crate) fn write_fault(&self, limit: Duration) -> Option<WriteFault> {
        let own = self.replica.write_fault(limit);
        if own.as_ref().is_some_and(WriteFault::stops_all_writes) {
            return own;
        }
        let Some(oldest) = self.pending_changes.oldest() else { return own };
        let waited = oldest.since.elapsed();
        if waited <= limit {
            return own;
        }
        Some(match &oldest.last_error {
            Some(error) => WriteFault::of(error),
            None => WriteFault::stalled(self.store().log_folder(), waited),
        })
    }
}
