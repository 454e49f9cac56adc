//! Raft's install-snapshot on a follower: it fetches the leader's files itself, and then replaces its log with them.

use std::io;

use ogive_store::Manifest;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse};

use super::Raft;
use super::state_machine::{Snapshot, SnapshotMeta};
use super::types::{LogId, StoredMembership, Types, Vote, decode_membership, log_id, term_of_vote};

impl Raft {
    /// Copies for one round from the leader at `address`. It gives nothing while more rounds are needed.
    pub(super) async fn copy_from_leader(
        &self,
        vote: Vote,
        address: &str,
    ) -> io::Result<Option<SnapshotResponse<Types>>> {
        let mut copying = self.copying.clone().lock_owned().await;
        let mut copy = match copying.take() {
            Some(copy) if copy.is_from(address) => copy,
            _ => self.replicator.begin_copy(address).await?,
        };
        let tip = copy.manifest.tip;
        if tip.term > term_of_vote(&vote) {
            // openraft would panic.
            return Err(io::Error::other("its checkpoint is from a later leader"));
        }

        let last = tip.frames.checked_sub(1).map(|index| log_id(tip.term, index));
        let has_all = last.is_some_and(|last| self.log.has(&last));
        if !has_all && !self.replicator.continue_copy(&mut copy).await? {
            *copying = Some(copy);
            return Ok(None);
        }
        if let Some(last) = last
            && let Some(response) = self.keep_log_if_it_matches(vote, last).await?
        {
            return Ok(Some(response));
        }

        let snapshot = snapshot_of(copy.manifest, last)?;
        let core = self.core.clone();
        // openraft goes on if the leader hangs up, and the copies must stay until it is done.
        let installed = tokio::spawn(async move {
            let response = core.install_full_snapshot(vote, snapshot).await;
            drop(copying);
            response
        });
        let response = installed.await?.map_err(io::Error::other)?;
        Ok(Some(response))
    }

    /// Gives the answer for the leader, unless the copy that ends with `last` must be installed.
    ///
    /// A log that matches the copy must keep its later entries, which installing would drop. One that conflicts is cut
    /// back from there: openraft's own cut, to the last checkpoint, could take committed members with it.
    async fn keep_log_if_it_matches(&self, vote: Vote, last: LogId) -> io::Result<Option<SnapshotResponse<Types>>> {
        let probe =
            AppendEntriesRequest { vote, prev_log_id: Some(last), entries: Vec::new(), leader_commit: Some(last) };
        Ok(match self.core.append_entries(probe).await.map_err(io::Error::other)? {
            AppendEntriesResponse::Success => Some(SnapshotResponse::new(vote)),
            AppendEntriesResponse::HigherVote(higher) => Some(SnapshotResponse::new(higher)),
            _ => None,
        })
    }
}

fn snapshot_of(manifest: Manifest, last_log_id: Option<LogId>) -> io::Result<Snapshot> {
    let last_membership = match &manifest.members {
        Some(members) => {
            StoredMembership::new(Some(log_id(members.term, members.index)), decode_membership(&members.encoded)?)
        }
        // The checkpoint of an adopted shard may be from the time when it was alone.
        None => StoredMembership::default(),
    };
    Ok(Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: Some(manifest) })
}
