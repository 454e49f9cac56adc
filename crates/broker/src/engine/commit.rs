//! Between a write and its commit. Callers, readers and observers hear of a write only once it is committed.

use std::collections::VecDeque;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Position, Result};
use ogive_node::Flush;
use parking_lot::Mutex;

use super::pending::Durability;
use super::step::Effects;
use super::{Engine, ReplicationMode};

/// Tells a write's caller where its frame ends and how safe that is, or that it has failed.
pub(super) type Reply = Box<dyn FnOnce(Result<(Position, Durability)>) + Send>;

/// A frame that waits for the log to be committed up to `end`.
pub(super) struct UncommittedFrame {
    pub end: Position,
    /// This is an uptime.
    pub decided_at: Duration,
    pub effects: Effects,
    /// The replies that have not been given yet.
    pub replies: Vec<Reply>,
}

impl UncommittedFrame {
    /// Answers the callers. The frame's effects still wait for its commit.
    pub fn answer(&mut self, outcome: &Result<Durability>) {
        for reply in self.replies.drain(..) {
            reply(outcome.clone().map(|durability| (self.end, durability)));
        }
    }
}

/// The frames in the order of the log.
pub(super) type Uncommitted = Mutex<VecDeque<UncommittedFrame>>;

impl Engine {
    pub(super) fn await_commit(&self, frame: UncommittedFrame) {
        self.uncommitted.lock().push_back(frame);
        let flush = self.settings().flush;
        // A job that wrote nothing may have nothing to wait for, so each case looks at what is ready already.
        let ready = match (self.mode, flush) {
            (ReplicationMode::Master, Flush::Async) | (ReplicationMode::Slave, _) => self.store.written(),
            (ReplicationMode::Master, Flush::Sync) => self.store.flushed(),
            (ReplicationMode::Elected, _) => Position::ZERO,
        };
        self.commit(ready);

        let flushes_by_interval = self.mode == ReplicationMode::Master && flush == Flush::Async;
        if !flushes_by_interval && self.store.flushed() < self.store.written() {
            self.alarms.flusher.ring();
        }
        self.leadership.announce_progress();
    }

    /// Syncs the log and, unless that takes a majority, commits it. If it fails, no waiting write is acknowledged.
    /// Blocks.
    pub fn flush(&self) -> Result<()> {
        let began = self.uptime();
        let has_work = self.store.flushed() < self.store.written();
        let flushed = self.disk.flushing.time(began, || self.store.flush()).map_err(Error::from);
        if has_work {
            let uptime = self.uptime();
            self.activity().syncs.add(uptime, 1, uptime.saturating_sub(began).as_micros() as usize);
        }
        match &flushed {
            Ok(_) if self.mode == ReplicationMode::Elected => {}
            Ok(position) => self.commit(*position),
            Err(error) => self.fail_uncommitted(error.clone()),
        }
        // Also if there was nothing to sync: the sealer flushes too, and tells nobody.
        self.leadership.announce_progress();
        flushed.map(drop)
    }

    /// Fails every write that waits for its commit.
    pub(super) fn fail_uncommitted(&self, error: Error) {
        let failure = Err(error);
        for frame in self.uncommitted.lock().iter_mut() {
            frame.answer(&failure);
        }
    }

    /// Commits the log up to `position`, and tells all who waited for that.
    pub(super) fn commit(&self, position: Position) {
        self.store.commit(position);
        let committed = self.store.committed();
        // The lock is held throughout, so that the observer hears of changes in their order.
        let mut uncommitted = self.uncommitted.lock();
        let mut has_news_of_definitions = self.is_catalog;
        while let Some(mut frame) = uncommitted.pop_front_if(|frame| frame.end <= committed) {
            self.note_commit_time(self.uptime().saturating_sub(frame.decided_at));
            self.waiters.wake(&frame.effects.queues);
            if let Some(due_ms) = frame.effects.due_ms {
                self.alarms.scheduler.ring_within(self.time_until(due_ms));
            }
            if let Some(observer) = self.topic_observer.get() {
                for event in frame.effects.topics.drain(..) {
                    observer(event);
                }
            }
            has_news_of_definitions |= frame.effects.has_first_use;
            frame.answer(&Ok(Durability::Committed));
        }
        if has_news_of_definitions {
            self.definitions.send_replace(());
        }
    }

    fn note_commit_time(&self, waited: Duration) {
        let mut activity = self.activity();
        activity.slowest_write = activity.slowest_write.max(waited);
    }

    /// How long the oldest write that is not committed has waited.
    pub fn oldest_write(&self) -> Duration {
        let decided_at = self.uncommitted.lock().front().map(|oldest| oldest.decided_at);
        decided_at.map_or(Duration::ZERO, |decided_at| self.uptime().saturating_sub(decided_at))
    }

    /// The watchdog's round: answers the writes that the disk or the replicas keep waiting for too long. Returns how
    /// long it is until the next one can be overdue.
    pub fn answer_overdue_writes(&self) -> Duration {
        self.jobs.watch_workers();
        self.refuse_writes_behind_a_stall();

        let timeout = self.settings().flush_timeout;
        let uptime = self.uptime();
        let mut uncommitted = self.uncommitted.lock();
        for frame in uncommitted.iter_mut().take_while(|frame| frame.decided_at + timeout <= uptime) {
            if !frame.replies.is_empty() {
                frame.answer(&self.overdue_outcome());
            }
        }
        let next = uncommitted.iter().find_map(|frame| (frame.decided_at + timeout).checked_sub(uptime));
        next.unwrap_or(timeout)
    }

    /// An overdue write stays in the log, and may yet be committed.
    fn overdue_outcome(&self) -> Result<Durability> {
        if self.mode == ReplicationMode::Elected {
            // Clients take a flush that timed out for a success, and a new leader may yet drop the write.
            return Err(ErrorKind::Failed.because("no majority confirmed the write within syncFlushTimeout"));
        }
        Ok(Durability::FlushTimedOut)
    }
}
