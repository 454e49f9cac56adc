//! Keeping openraft's entries in step with the frames that the leader's sequencer writes.

use std::io;
use std::sync::atomic::Ordering;

use ogive_model::Term;
use ogive_store::Replica;
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};

use super::types::Proposal;
use super::{Raft, SHORT_TICK, TICK};

/// Lets the sequencer go on when it is dropped.
pub(super) struct PausedWrites<'a> {
    replica: &'a dyn Replica,
    _alone: MutexGuard<'a, ()>,
}

impl Drop for PausedWrites<'_> {
    fn drop(&mut self) {
        self.replica.hold(false);
    }
}

impl Raft {
    /// Pauses the sequencer, and waits until each of its frames has its entry.
    pub(super) async fn pause_writes(&self) -> PausedWrites<'_> {
        self.wake().await;
        let replica = self.replicator.replica();
        let paused = PausedWrites { replica, _alone: self.pausing_writes.lock().await };
        while !replica.hold(true) || self.log.entry_count() < self.store().tip().frames {
            sleep(SHORT_TICK).await;
        }
        paused
    }

    /// Proposes an entry for each frame that the sequencer has written. It returns only with an error.
    pub(super) async fn propose_frames(&self) -> io::Result<()> {
        let mut progress = self.replicator.watch_progress();
        let mut entries = self.log.entries.subscribe();
        loop {
            // Read in this order. A proposal for a control frame would bring another, and so on without end.
            let tip = self.store().tip();
            let after_control_frame = self.log.entries_after_control_frame.load(Ordering::SeqCst);
            let known = after_control_frame.max(*entries.borrow_and_update());

            if known < tip.frames
                && let Ok(leader) = self.core.as_leader()
                && Term(leader.leader_id().term) == tip.term
            {
                self.wake().await;
                for _ in known..tip.frames {
                    let proposed = self.core.write(Proposal).with_leader(leader.to_committed_leader_id());
                    proposed.await.map_err(io::Error::other)?;
                }
                // One that was refused is proposed again. One too many does no harm: it becomes a blank frame.
                _ = timeout(TICK, entries.wait_for(|entries| *entries >= tip.frames)).await;
            } else {
                tokio::select! {
                    biased;
                    _ = progress.changed() => {}
                    () = self.rest.pause(TICK) => {}
                }
            }
        }
    }
}
