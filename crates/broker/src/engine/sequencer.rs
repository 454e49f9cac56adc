//! Decides writes, one at a time. It takes whatever is queued, without lingering, as one frame and one write.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};
use ogive_store::{Error as StoreError, State as _, Writer};
use tokio::time::Instant;

use super::commit::{Reply, UncommittedFrame};
use super::job_queue::{Decide, FRAME_BYTES, FramePlan, Job, Runners};
use super::pending::{Logged, Pending};
use super::step::{Effects, Step};
use super::{Engine, ReplicationMode, clock_jumps};
use crate::state::{Change, State};

/// What a job is taken to cost beside its messages.
const JOB_BYTES: usize = 256;
/// A job this large is worth a write of its own, while its messages are still in the processor's cache.
const WORTH_A_WRITE_BYTES: usize = 32 << 10;
/// How long writes wait for closed segments to be sealed before they are refused, and how often they look.
const MAX_STALL: Duration = Duration::from_secs(2);
const STALL_PAUSE: Duration = Duration::from_millis(2);

/// A task's promise to see to the queued jobs on its worker. It is kept even if the task is dropped.
struct WorkerTurn(Arc<Engine>);

impl WorkerTurn {
    async fn run(self, job_bytes: usize) {
        let engine = &self.0;
        if job_bytes < WORTH_A_WRITE_BYTES {
            // The worker reads its other sockets first, so that their jobs share the frame.
            tokio::task::yield_now().await;
        }
        while engine.jobs.run_on_worker(|jobs, bytes| engine.write_frame_if_ready(jobs, bytes)) {
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for WorkerTurn {
    fn drop(&mut self) {
        self.0.jobs.leave_to_own_thread();
    }
}

/// What became of an attempt to write a frame.
#[derive(PartialEq, Eq)]
enum Attempt {
    /// Its jobs are decided or refused.
    Done,
    /// It must wait until a closed segment is sealed.
    Stalled,
}

impl Engine {
    /// Queues a write of about `bytes`. It is carried out in the order of the calls, whether or not the result is
    /// awaited. `decide` must do no I/O, and must not lock the state, which its step holds.
    pub fn write<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: usize,
        decide: impl FnOnce(&mut Step<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        if !self.leads() {
            // It is not queued, since the sequencer may be waiting for a stalled disk.
            return Pending::refused(Error::not_leader());
        }
        let (answer, pending) = Pending::new();
        let decide: Decide = Box::new(|step| match step.and_then(decide) {
            Ok(value) => Some(Box::new(|committed| {
                answer.give(committed.map(|(end, durability)| Logged { value, end, durability }));
            })),
            Err(error) => {
                answer.give(Err(error));
                None
            }
        });
        let runners = if self.mode == ReplicationMode::Elected { Runners::OwnThreadOnly } else { Runners::WorkersToo };
        if let Some(runtime) = self.jobs.push(Job { bytes: bytes + JOB_BYTES, decide }, runners) {
            runtime.spawn(WorkerTurn(self.clone()).run(bytes));
        }
        pending
    }

    /// How many writes wait for the sequencer.
    pub fn queued_writes(&self) -> usize {
        self.jobs.len()
    }

    /// Asks the sequencer to close the open segment, so that it can expire.
    pub fn close_segment(&self) {
        self.jobs.close_segment();
    }

    /// Has `change` alter volatile data of the state between two frames, and hands it the log's time. Nothing happens
    /// if the writer is not free within `patience`.
    pub fn between_frames<T>(&self, patience: Duration, change: impl FnOnce(&mut State, i64) -> T) -> Option<T> {
        let writer = self.writer.try_lock_for(patience)?;
        Some(change(&mut self.state.write(), writer.time_ms()))
    }

    /// The task of the sequencer's own thread. It blocks on the disk, and ends after [`Engine::stop_sequencer`].
    pub async fn run_sequencer(&self) {
        let mut jobs = Vec::new();
        while let Some(plan) = self.jobs.take(&mut jobs).await {
            let deadline = Instant::now() + MAX_STALL;
            while self.try_write_frame(&mut jobs, plan, deadline) == Attempt::Stalled {
                tokio::time::sleep(STALL_PAUSE).await;
            }
        }
    }

    /// Refuses further writes, and lets the sequencer end once it has done those that are queued.
    pub fn stop_sequencer(&self) {
        self.jobs.stop();
    }

    /// For a worker: leaves the jobs as they are if anything but the write itself could take time.
    fn write_frame_if_ready(&self, jobs: &mut Vec<Job>, bytes: usize) {
        let Some(mut writer) = self.writer.try_lock() else { return };
        if writer.is_ready_for(bytes)
            && !self.was_clock_put_back(&writer)
            && self.leadership.check_leads_in(writer.term()).is_ok()
        {
            self.write_frame(&mut writer, jobs);
        }
    }

    /// Makes room for the jobs and writes them, or refuses them. Until `deadline` it may ask for another attempt
    /// instead.
    fn try_write_frame(&self, jobs: &mut Vec<Job>, plan: FramePlan, deadline: Instant) -> Attempt {
        let must_wait =
            |result: &Result<(), StoreError>| matches!(result, Err(StoreError::Behind)) && Instant::now() < deadline;
        let mut writer = self.writer.lock();
        if let Err(error) = self.leadership.check_leads_in(writer.term()) {
            refuse_all(jobs, &error);
            return Attempt::Done;
        }
        if self.was_clock_put_back(&writer) {
            // A segment expires by its latest time, so the old clock's would keep the new clock's messages. That is no
            // reason to refuse a write.
            let closed = self.make_room(&mut writer, FramePlan { closes_segment: true, ..plan });
            if must_wait(&closed) {
                return Attempt::Stalled;
            }
        }

        let room = self.make_room(&mut writer, plan);
        if must_wait(&room) {
            return Attempt::Stalled;
        }
        if let Err(error) = room {
            self.note_refused_write(&error);
            let kind = if matches!(error, StoreError::Behind) { ErrorKind::Busy } else { ErrorKind::Unavailable };
            refuse_all(jobs, &kind.because(error));
        } else {
            self.write_frame(&mut writer, jobs);
        }
        Attempt::Done
    }

    fn was_clock_put_back(&self, writer: &Writer) -> bool {
        clock_jumps::was_put_back(writer.time_ms(), self.now_ms())
    }

    fn make_room(&self, writer: &mut Writer, plan: FramePlan) -> Result<(), StoreError> {
        let snapshot = || self.state().snapshot();
        let prepare =
            || if plan.closes_segment { writer.close_segment(snapshot) } else { writer.prepare(plan.bytes, snapshot) };
        let has_closed_segment = self.disk.writing.time(self.uptime(), prepare)?;
        if has_closed_segment {
            self.alarms.sealer.ring();
            // If the disk has filled up at once, the little that this segment has is not for sends. A failure to find
            // that out is reported by the ticker.
            _ = self.watch_space();
        }
        Ok(())
    }

    fn write_frame(&self, writer: &mut Writer, jobs: &mut Vec<Job>) {
        let mut frame = self.decide_frame(writer, jobs);
        if let Err(error) = self.disk.writing.time(frame.decided_at, || writer.write()) {
            self.note_refused_write(&error);
            frame.answer(&Err(ErrorKind::Failed.because(&error)));
        }
        self.await_commit(frame);
    }

    /// Runs jobs until they are done or the frame is full. The state and the store's index are locked meanwhile.
    fn decide_frame(&self, writer: &mut Writer, jobs: &mut Vec<Job>) -> UncommittedFrame {
        let now_ms = self.now_ms();
        let uptime = self.uptime();
        let settings = self.settings();
        let mut effects = Effects::default();
        let mut state = self.state.write();
        let jump = clock_jumps::detect(&state.clock_jumps, self.store.written(), writer.time_ms(), now_ms, uptime);
        if jump.is_some() {
            writer.forget_time();
        }

        let mut step = Step {
            shard_name: &self.name,
            settings: &settings,
            members: self.members(),
            activity: &self.activity,
            state: &mut state,
            batch: writer.batch(now_ms),
            effects: &mut effects,
            now_ms,
            uptime,
            generation: self.generation(),
        };
        if let Some(jump) = jump {
            clock_jumps::report(&jump);
            step.change(Change::ClockJump(jump));
        }
        step.state.clock_jumps.note_clock(now_ms, uptime);
        let replies = self.run_jobs(&mut step, jobs);
        if self.mode == ReplicationMode::Elected && !replies.is_empty() && step.batch.end() == self.store.written() {
            // Even an answer that changes nothing needs a majority, or a deposed leader could give it.
            step.batch.log_change(&[]);
        }
        let end = step.batch.end();
        drop(step);
        UncommittedFrame { end, decided_at: uptime, effects, replies }
    }

    fn run_jobs(&self, step: &mut Step<'_>, jobs: &mut Vec<Job>) -> Vec<Reply> {
        // A job may log far more than its size said, and a frame that is too large stops the store.
        let limit = step.batch.end() + 2 * FRAME_BYTES as u64;
        let mut replies = Vec::with_capacity(jobs.len());
        let mut jobs = jobs.drain(..);
        while step.batch.end() < limit
            && let Some(job) = jobs.next()
        {
            if let Some(reply) = (job.decide)(Ok(step)) {
                replies.push(reply);
            }
        }
        self.jobs.put_back(jobs);
        replies
    }
}

fn refuse_all(jobs: &mut Vec<Job>, error: &Error) {
    for job in jobs.drain(..) {
        job.refuse(error.clone());
    }
}
