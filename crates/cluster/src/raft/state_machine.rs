//! The shard as openraft's state machine. A replica applies each frame as it is written and shows it only once it is
//! committed, so all that is left to do here is to say how far that is. A snapshot is the store's checkpoint.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use ogive_store::{Edit, Manifest};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};

use super::log::Log;
use super::types::{LogId, StoredMembership, Types};

/// Nothing on a leader, whose followers fetch the files themselves. On a follower, the list of what it has fetched.
pub(super) type SnapshotFiles = Option<Manifest>;
pub(super) type Snapshot = SnapshotOf<Types, SnapshotFiles>;
pub(super) type SnapshotMeta = SnapshotMetaOf<Types>;

pub(super) struct StateMachine {
    log: Arc<Log>,
}

impl StateMachine {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    fn checkpoint(&self) -> io::Result<SnapshotMeta> {
        let frames = self.log.store().checkpointed().frames;
        Ok(SnapshotMeta { last_log_id: self.log.last_of(frames), last_membership: self.log.membership_after(frames)? })
    }

    async fn commit_through(&self, index: u64) -> io::Result<()> {
        let store = self.log.store();
        // A frame whose end is not at hand lies before the checkpoint, and so is committed already.
        if let Some(end) = store.history().position_of(index + 1) {
            self.log.replicator.replica().commit(end);
        }
        // The entry after the first is a leader's, and gives the log its id.
        if index > 0 && self.log.hard_state().log_id == 0 {
            self.log.update_hard_state(|state| state.log_id = store.tip().log_id).await?;
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotFiles;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.checkpoint()?, snapshot: None })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotFiles;
    type SnapshotBuilder = Self;

    /// Asked only at the start, when all that is known to be committed is what the checkpoint covers.
    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let checkpoint = self.checkpoint()?;
        Ok((checkpoint.last_log_id, checkpoint.last_membership))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        let mut last_index = None;
        while let Some((entry, responder)) = entries.try_next().await? {
            last_index = Some(entry.log_id.index);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        match last_index {
            Some(index) => self.commit_through(index).await,
            None => Ok(()),
        }
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self::new(self.log.clone())
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, files: SnapshotFiles) -> io::Result<()> {
        #[expect(
            clippy::expect_used,
            reason = "this node gives openraft a snapshot only once it has fetched the files"
        )]
        let manifest = files.expect("a snapshot comes with its files");
        self.log.replicator.edit(Edit::Install(manifest)).await?;
        self.log.entries.send_replace(self.log.store().tip().frames);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let meta = self.checkpoint()?;
        if meta.last_log_id.is_none() {
            return Ok(None);
        }
        Ok(Some(Snapshot { meta, snapshot: None }))
    }
}
