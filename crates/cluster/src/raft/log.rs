//! The store's log as a Raft log, with the hard state beside it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ogive_model::{Position, Term};
use ogive_store::Store;
use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, mpsc, watch};

use super::hard_state::{HARD_STATE_FILE, HardState};
use super::settings::RaftSettings;
use super::types::{LogId, StoredMembership, Types, candidates_vote, decode_membership, encode, log_id, term_of};
use crate::replication::Replicator;

/// Appending waits while this many appends wait for the disk.
const MAX_UNFLUSHED_APPENDS: usize = 4096;

/// An append that openraft waits to hear of.
struct UnflushedAppend {
    end: Position,
    callback: IOFlushed<Types>,
}

/// What openraft's storage, its state machine and the node's own tasks share.
pub(super) struct Log {
    pub replicator: Arc<Replicator>,
    /// As it is on the disk.
    hard_state: Mutex<HardState>,
    saving_hard_state: AsyncMutex<()>,
    /// How many entries openraft knows of. A leader's log may hold more frames, which have yet to be proposed.
    pub entries: watch::Sender<u64>,
    /// What that count is about to be, while openraft writes a control frame. Otherwise 0.
    pub entries_after_control_frame: AtomicU64,
    /// How many entries openraft will not read again.
    pub purged: watch::Sender<u64>,
    unflushed: mpsc::Sender<UnflushedAppend>,
}

impl Log {
    pub async fn open(replicator: Arc<Replicator>) -> io::Result<Arc<Self>> {
        let hard_state = match replicator.with_store(|store| store.side_files().load(HARD_STATE_FILE)).await? {
            Some(bytes) => postcard::from_bytes(&bytes).map_err(io::Error::other)?,
            None => HardState::LOST,
        };
        let purged = replicator.with_store(|store| store.history().frames_before(store.history().unbroken_from()));
        let purged = purged.await?;

        let (unflushed, appends) = mpsc::channel(MAX_UNFLUSHED_APPENDS);
        replicator.spawn(report_flushes(replicator.clone(), appends));
        Ok(Arc::new(Self {
            hard_state: Mutex::new(hard_state),
            saving_hard_state: AsyncMutex::default(),
            entries: watch::Sender::new(replicator.store().tip().frames),
            entries_after_control_frame: AtomicU64::new(0),
            purged: watch::Sender::new(purged),
            unflushed,
            replicator,
        }))
    }

    /// Settles, before openraft starts, whether a node that is not being restored may vote.
    pub async fn prepare_vote(&self, settings: &RaftSettings) -> io::Result<()> {
        let tip = self.store().tip();
        if tip.frames == 0 {
            self.update_hard_state(|state| state.is_catching_up = true).await?;
        }

        // A shard's only voter that has lost its vote has nobody to catch up with, and can only have voted for itself.
        let own = settings.own.id();
        if settings.peers.len() == 1
            && self.hard_state().has_lost_vote()
            && self.membership_after(tip.frames)?.voter_ids().eq([own])
        {
            self.update_hard_state(|state| {
                state.set_vote(&candidates_vote(tip.term, own));
                state.is_catching_up = false;
            })
            .await?;
        }
        Ok(())
    }

    pub fn store(&self) -> &Store {
        self.replicator.store()
    }

    pub fn hard_state(&self) -> HardState {
        *self.hard_state.lock()
    }

    /// Changes the hard state, durably.
    pub async fn update_hard_state(&self, change: impl FnOnce(&mut HardState)) -> io::Result<()> {
        let _alone = self.saving_hard_state.lock().await;
        let before = self.hard_state();
        let mut state = before;
        change(&mut state);
        if state == before {
            return Ok(());
        }

        state.assert_may_follow(&before);
        self.replicator.save_side_file(HARD_STATE_FILE, encode(&state)).await?;
        *self.hard_state.lock() = state;
        Ok(())
    }

    /// The latest term that this node has been in. A log outlasts a vote that is lost.
    pub fn term(&self) -> Term {
        // In this order, since a term's vote is saved before its frames.
        let logged = self.store().tip().term;
        logged.max(self.hard_state().term())
    }

    /// How many entries openraft knows of.
    pub fn entry_count(&self) -> u64 {
        *self.entries.borrow()
    }

    pub fn id_of(&self, index: u64) -> LogId {
        log_id(self.store().history().term_of(index), index)
    }

    /// The id of the last of the first `count` entries.
    pub fn last_of(&self, count: u64) -> Option<LogId> {
        let index = count.checked_sub(1)?;
        Some(self.id_of(index))
    }

    /// Whether openraft knows of this very entry.
    pub fn has(&self, id: &LogId) -> bool {
        id.index < self.entry_count() && self.store().history().term_of(id.index) == term_of(id)
    }

    /// The membership that holds after the first `count` entries. An empty log has no members.
    pub fn membership_after(&self, count: u64) -> io::Result<StoredMembership> {
        let Some(members) = self.store().history().members_before(count) else {
            return Ok(StoredMembership::default());
        };
        let id = log_id(members.term, members.index);
        Ok(StoredMembership::new(Some(id), decode_membership(&members.encoded)?))
    }

    /// Has `callback` called once the log is on the disk up to `end`.
    pub async fn call_when_flushed(&self, end: Position, callback: IOFlushed<Types>) -> io::Result<()> {
        let queued = self.unflushed.send(UnflushedAppend { end, callback }).await;
        queued.map_err(|_| io::Error::other("the node is stopping"))
    }
}

async fn report_flushes(replicator: Arc<Replicator>, mut appends: mpsc::Receiver<UnflushedAppend>) {
    while let Some(UnflushedAppend { end, callback }) = appends.recv().await {
        callback.io_completed(replicator.wait_for_flush(end).await);
    }
}
