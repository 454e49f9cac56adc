//! A shard as one copy of a replicated log: taking another's frames, leading and ceasing to lead.
//!
//! A replica applies each frame as it is written, like the sequencer, so any replica can lead at once. When frames are
//! taken back, which is rare, the state is loaded anew from the checkpoint.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Position, Result, Term};
use ogive_store::{
    Edit, Error as StoreError, FIRST_FORMAT, LogTime, Replica, State as _, StateOwner, Store, WriteFault, Writer,
};

use super::Engine;
use super::commit::UncommittedFrame;
use super::pending::Pending;
use super::step::Effects;
use crate::state::State;

/// What a follower has accepted and cannot log. It reports that to the leader, which logs it.
pub(crate) trait Handover: Send + Sync {
    /// This node is about to lead, and its state is locked. It drops what the log has overtaken.
    fn prepare_to_lead(&self, state: &State);
    /// What there is to report, if anything.
    fn report(&self) -> Option<Vec<u8>>;
    /// The leader has logged this report.
    fn reported(&self, report: &[u8]);
    /// Logs another replica's report.
    fn take_report(&self, report: &[u8]) -> Pending<()>;
}

/// A shard as replication sees it.
pub(crate) struct ShardReplica {
    engine: Arc<Engine>,
    handover: Arc<dyn Handover>,
}

impl ShardReplica {
    pub fn new(engine: Arc<Engine>, handover: Arc<dyn Handover>) -> Self {
        Self { engine, handover }
    }

    fn begin_to_lead(&self, term: Term) {
        let engine = &self.engine;
        let mut state = engine.state.write();
        state.reset_volatile_times(engine.uptime());
        state.was_elected_in_format_1 = engine.store.format() == FIRST_FORMAT;
        self.handover.prepare_to_lead(&state);
        drop(state);

        engine.leadership.set_term(Some(term));
        engine.leadership.announce_lead();
        engine.alarms.scheduler.ring();
    }

    fn cease_to_lead(&self) {
        let engine = &self.engine;
        engine.leadership.set_term(None);
        engine.fail_uncommitted(deposed());
        engine.jobs.refuse_all(&Error::not_leader());
    }
}

impl Replica for ShardReplica {
    fn store(&self) -> &Store {
        &self.engine.store
    }

    fn edit(&self, edit: Edit) -> Result<(), StoreError> {
        let engine = &*self.engine;
        let mut writer = engine.writer.lock();
        let mut editing = Editing { engine, effects: Effects::default() };
        let apply = || engine.store.editor().apply(&mut writer, edit, &mut editing);
        let result = engine.disk.writing.time(engine.uptime(), apply);
        if let Err(error @ StoreError::Io { .. }) = &result {
            engine.note_refused_write(error);
        }

        let effects = editing.into_effects();
        let end = engine.store.written();
        engine.await_commit(UncommittedFrame { end, decided_at: engine.uptime(), effects, replies: Vec::new() });
        result
    }

    fn lead(&self, term: Option<Term>) {
        if term == self.engine.leadership.term() {
            return;
        }
        match term {
            Some(term) => self.begin_to_lead(term),
            None => self.cease_to_lead(),
        }
    }

    fn hold(&self, held: bool) -> bool {
        self.engine.jobs.set_held(held)
    }

    fn has_queued_writes(&self) -> bool {
        self.engine.queued_writes() > 0
    }

    fn write_fault(&self, patience: Duration) -> Option<WriteFault> {
        self.engine.write_fault(patience)
    }

    fn commit(&self, position: Position) {
        self.engine.commit(position);
    }

    fn flush_within(&self, wait: Duration) {
        self.engine.alarms.flusher.ring_within(wait);
    }

    fn observe_progress(&self, moved: Box<dyn Fn() + Send + Sync>) {
        self.engine.leadership.observe_progress(moved);
    }

    fn log_time(&self) -> Option<LogTime> {
        let engine = &self.engine;
        engine.state().clock_jumps.log_time(engine.uptime()).filter(|_| engine.leads())
    }

    fn note_log_time(&self, time: LogTime) {
        let engine = &self.engine;
        let mut state = engine.state.write();
        if !engine.leads() {
            state.clock_jumps.note_log_time(time, engine.uptime());
        }
    }

    fn report(&self) -> Option<Vec<u8>> {
        self.handover.report()
    }

    fn reported(&self, report: &[u8]) {
        self.handover.reported(report);
    }

    fn take_report<'a>(&'a self, report: &'a [u8]) -> Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>> {
        Box::pin(self.handover.take_report(report))
    }
}

fn deposed() -> Error {
    ErrorKind::Failed.because("this node has lost the lead, so the write may or may not be kept")
}

/// An engine while replication changes its log, and who must hear of that.
struct Editing<'a> {
    engine: &'a Engine,
    effects: Effects,
}

impl Editing<'_> {
    fn into_effects(mut self) -> Effects {
        let state = self.engine.state();
        for queue in &mut self.effects.queues {
            if let Some(topic) = state.topics.by_id(queue.topic) {
                *queue = topic.wake_key(queue.queue);
            }
        }
        self.effects
    }
}

impl StateOwner for Editing<'_> {
    type State = State;

    fn append(&mut self, writer: &mut Writer, frame: &[u8]) -> Result<(), StoreError> {
        let engine = self.engine;
        // The state is not locked meanwhile, so that readers go on while the disk is waited for.
        let copied = writer.write_copied(frame, || engine.state().snapshot())?;
        if copied.closed_segment {
            engine.alarms.sealer.ring();
        }
        writer.apply_copied(copied, &mut *engine.state.write(), |queue| self.effects.wake(queue))
    }

    fn reload(&mut self, load: impl FnOnce(&mut State) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let engine = self.engine;
        let _alone = engine.forbid_reload();
        engine.fail_uncommitted(deposed());
        engine.leadership.next_generation();

        let mut state = State::default();
        load(&mut state)?;
        let uptime = engine.uptime();
        state.reset_volatile_times(uptime);
        if let Some(time) = engine.state().clock_jumps.log_time(uptime) {
            state.clock_jumps.note_log_time(time, uptime);
        }
        *engine.state.write() = state;

        engine.leadership.next_generation();
        engine.uncommitted.lock().retain(|frame| frame.end <= engine.store.written());
        engine.waiters.wake_all();
        Ok(())
    }
}
