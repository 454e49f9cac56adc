//! The log as openraft reads and writes it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{Stream, stream};
use ogive_model::Position;
use ogive_store::{Edit, Store, split_frames, tip_after};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::log::Log;
use super::types::{
    Entry, LogId, Membership, Payload, Types, Vote, count_up_to, decode_membership, encode_membership, log_id, term_of,
};
use crate::replication::warn_rarely;

/// Each of openraft's tasks has one.
pub(super) struct LogStorage {
    log: Arc<Log>,
    /// Where the last read ended, since finding an old frame takes a search.
    cursor: Cursor,
}

/// A frame's index, and where it starts.
#[derive(Clone, Copy, Default)]
struct Cursor {
    index: u64,
    position: Position,
}

impl LogStorage {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, cursor: Cursor::default() }
    }

    /// The indexes in `range` that openraft knows of.
    fn known(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end + 1,
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        start..end.min(self.log.entry_count())
    }

    /// The members that this very entry names, if it names any.
    fn membership_at(&self, index: u64) -> io::Result<Option<Membership>> {
        match self.log.store().history().members_before(index + 1) {
            Some(members) if members.index == index => Ok(Some(decode_membership(&members.encoded)?)),
            _ => Ok(None),
        }
    }

    /// It takes no read of the disk.
    fn entry_without_frame(&self, index: u64) -> io::Result<Entry> {
        let payload = Payload { frame: None, membership: self.membership_at(index)? };
        Ok(Entry { log_id: self.log.id_of(index), payload })
    }

    fn entry_with_frame(&self, index: u64, frame: Bytes) -> io::Result<Entry> {
        // The frame names its own term, which holds even if the log was cut back while it was being read.
        #[expect(clippy::expect_used, reason = "frames are split by their headers")]
        let term = tip_after(&frame).expect("a frame has a header").term;
        let payload = Payload { frame: Some(frame), membership: self.membership_at(index)? };
        Ok(Entry { log_id: log_id(term, index), payload })
    }

    /// Appends an entry that this node has made. One that stands for a frame of the sequencer is in the log already.
    async fn append_own(&self, id: LogId, membership: Option<Membership>) -> io::Result<()> {
        let store = self.log.store();
        let index = id.index;
        let term = term_of(&id);
        let frames = store.tip().frames;
        if membership.is_none() && index < frames && store.history().term_of(index) == term {
            return Ok(());
        }

        assert!(index <= frames, "entry {index} would leave a gap after the log's {frames} frames");
        self.log.entries_after_control_frame.store(index + 1, Ordering::SeqCst);
        let members = membership.as_ref().map(encode_membership);
        self.log.replicator.edit(Edit::ControlFrame { index, term, members }).await
    }
}

/// Reads the first few frames of `indexes`, and returns them with the position at which they start.
fn read_frames(store: &Store, indexes: Range<u64>, cursor: Cursor) -> Result<(Position, Bytes), ogive_store::Error> {
    let history = store.history();
    let start = match history.position_of(indexes.start) {
        Some(position) => position,
        None if cursor.index == indexes.start => cursor.position,
        None => history.search_frame(indexes.start)?,
    };
    // Where a frame before the checkpoint starts is not at hand, and the caller drops what is read beyond it.
    let end = history.position_of(indexes.end).unwrap_or(store.written());
    Ok((start, history.read_frames(start..end)?))
}

/// The same from memory, which is where a follower that keeps up finds them. That spares waking another thread.
fn read_recent_frames(store: &Store, indexes: Range<u64>) -> Option<(Position, Bytes)> {
    let history = store.history();
    let start = history.position_of(indexes.start)?;
    Some((start, history.read_recent_frames(start..history.position_of(indexes.end)?)?))
}

impl RaftLogReader<Types> for LogStorage {
    /// openraft calls this to learn of terms and memberships, and [`Self::limited_get_log_entries`] to replicate.
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.known(range).map(|index| self.entry_without_frame(index)).collect()
    }

    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        stream::iter(self.known(range).map(|index| self.entry_without_frame(index)))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let replicator = &self.log.replicator;
        let cursor = self.cursor;
        let read = match read_recent_frames(self.log.store(), start..end) {
            Some(recent) => Ok(recent),
            None => replicator.with_store(move |store| read_frames(store, start..end, cursor)).await,
        };
        let (mut position, frames) = match read {
            Ok(read) => read,
            // openraft takes an error for fatal, but tries again after no entries. The log may just have been cut back.
            Err(error) => {
                warn_rarely!(replicator, "cannot read the log for a follower", error = error);
                return Ok(Vec::new());
            }
        };

        let mut entries = Vec::new();
        for (index, frame) in self.known(start..end).zip(split_frames(frames)) {
            position += frame.len() as u64;
            entries.push(self.entry_with_frame(index, frame)?);
        }
        self.cursor = Cursor { index: start + entries.len() as u64, position };
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.log.hard_state().vote())
    }
}

impl RaftLogStorage<Types> for LogStorage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = *self.log.purged.borrow();
        Ok(LogState {
            last_purged_log_id: self.log.last_of(purged),
            last_log_id: self.log.last_of(self.log.entry_count()),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        Self::new(self.log.clone())
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // openraft takes a saved vote to mean that all earlier appends are on the disk too.
        self.log.replicator.wait_for_flush(self.log.store().written()).await?;
        self.log.update_hard_state(|state| state.set_vote(vote)).await
    }

    async fn append<I: IntoIterator<Item = Entry, IntoIter: Send> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut leaders_frames = Vec::new();
        let mut count = self.log.entry_count();
        for Entry { log_id, payload } in entries {
            count = log_id.index + 1;
            if let Some(frame) = payload.frame {
                leaders_frames.push(frame);
            } else {
                // A call from another node is refused unless each of its entries has a frame.
                assert!(leaders_frames.is_empty(), "entry {} would be written before earlier ones", log_id.index);
                self.append_own(log_id, payload.membership).await?;
            }
        }
        if !leaders_frames.is_empty() {
            self.log.replicator.edit(Edit::Append(leaders_frames)).await?;
        }

        self.log.entries.send_replace(count);
        self.log.entries_after_control_frame.store(0, Ordering::SeqCst);
        let store = self.log.store();
        // If that frame's place is not at hand, waiting for all that is written is safe.
        let end = store.history().position_of(count).unwrap_or(store.written());
        self.log.call_when_flushed(end, callback).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let frames = count_up_to(last);
        self.log.entries.send_modify(|entries| *entries = frames.min(*entries));
        self.log.replicator.edit(Edit::Rewind { frames }).await
    }

    /// Only notes it. The store deletes segments by its own rules, and none that openraft has not given up.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.log.purged.send_modify(|purged| *purged = (last.index + 1).max(*purged));
        Ok(())
    }
}
