//! The broker as openraft's state machine. A broker applies each frame as it is written and shows it only once it is
//! committed, so all that is left to do here is to say how far that is. A snapshot is the store's checkpoint.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use ogive_store::{Edit, Manifest};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::log::Log;
use super::types::{LogId, Types};

/// Nothing on a leader, whose followers fetch the files themselves. On a follower, the list of what it has fetched.
pub(super) type Files = Option<Manifest>;
type Snapshot = SnapshotOf<Types, Files>;

pub(super) struct Machine(pub Arc<Log>);

impl Machine {
    fn checkpoint(&self) -> io::Result<Snapshot> {
        let frames = self.0.store().checkpointed().frames;
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: self.0.last_of(frames),
            last_membership: self.0.membership_after(frames)?,
        };
        Ok(Snapshot { meta, snapshot: None })
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.checkpoint()
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Self;

    /// Asked only at the start, when all that is known to be committed is what the checkpoint covers.
    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.checkpoint().map(|checkpoint| (checkpoint.meta.last_log_id, checkpoint.meta.last_membership))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        let (log, mut last) = (&self.0, None);
        while let Some((entry, responder)) = entries.try_next().await? {
            last = Some(entry.log_id.index);
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        if let Some(end) = last.and_then(|last| log.store().position_of(last + 1)) {
            log.node.replica.commit(end);
        }
        // The entry after the first is a leader's, and gives the log its id.
        if last > Some(0) && log.ballot().log_id == 0 {
            log.change_ballot(|ballot| ballot.log_id = log.store().tip().log_id).await?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self(self.0.clone())
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, files: Files) -> io::Result<()> {
        let manifest = files.ok_or_else(|| io::Error::other("a snapshot came without its files"))?;
        self.0.node.edit(Edit::Install(manifest)).await?;
        self.0.entries.send_replace(self.0.store().tip().frames);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.checkpoint()?).filter(|checkpoint| checkpoint.meta.last_log_id.is_some()))
    }
}
