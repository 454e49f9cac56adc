//! The one thread that decides writes. It takes whatever is queued, without lingering, as one frame and one write.

use std::collections::VecDeque;
use std::time::Duration;

use ogive_store::{Batch, Error, State as _, Writer};
use parking_lot::{Condvar, Mutex};

use crate::commit::{Effects, Pending, Reply, Written};
use crate::state::{Change, State};
use crate::stats::Meters;
use crate::{Broker, Cause, Mode, Result, Settings};

/// A frame takes jobs up to this size. It then still fits the processor's cache, and readers wait for it only briefly.
const FRAME_BYTES: usize = 512 << 10;
/// Beyond this many queued bytes a write is refused as busy.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// What a job is taken to cost beside its messages.
const JOB_BYTES: usize = 256;
/// How long writes wait for closed segments to be sealed before they are refused.
const MAX_STALL: Duration = Duration::from_secs(2);

/// Decides a write and says how to answer, or answers at once that it cannot be done.
type Decide = Box<dyn for<'a, 'b> FnOnce(Result<&'a mut Step<'b>>) -> Option<Reply> + Send>;

struct Job {
    bytes: usize,
    decide: Decide,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    /// Asks for the open segment to be closed, so that it can expire.
    close_segment: bool,
    /// Jobs wait while replication needs the log to itself.
    held: bool,
    /// The sequencer has jobs in hand.
    busy: bool,
    stopped: bool,
}

#[derive(Default)]
pub(crate) struct Jobs {
    queue: Mutex<Queue>,
    arrived: Condvar,
}

impl Jobs {
    pub fn close_segment(&self) {
        self.queue.lock().close_segment = true;
        self.arrived.notify_one();
    }

    pub fn len(&self) -> usize {
        self.queue.lock().jobs.len()
    }

    /// Returns whether the sequencer is idle.
    pub fn hold(&self, held: bool) -> bool {
        let mut queue = self.queue.lock();
        queue.held = held;
        self.arrived.notify_one();
        !queue.busy
    }

    /// Lets the sequencer end once it has done what is queued.
    pub fn stop(&self) {
        self.queue.lock().stopped = true;
        self.arrived.notify_one();
    }

    /// Returns jobs that did not fit their frame to the front.
    fn put_back(&self, jobs: impl DoubleEndedIterator<Item = Job>) {
        for job in jobs.rev() {
            let mut queue = self.queue.lock();
            queue.bytes += job.bytes;
            queue.jobs.push_front(job);
        }
    }

    /// Waits for a frame's worth of jobs. Returns their size, and whether to close the segment first.
    fn take(&self, jobs: &mut Vec<Job>) -> Option<(usize, bool)> {
        let mut queue = self.queue.lock();
        queue.busy = false;
        self.arrived.wait_while(&mut queue, |queue| {
            !queue.stopped && (queue.held || queue.jobs.is_empty() && !queue.close_segment)
        });
        queue.busy = true;
        let mut bytes = 0;
        while let Some(job) = queue.jobs.pop_front_if(|job| bytes == 0 || bytes + job.bytes <= FRAME_BYTES) {
            bytes += job.bytes;
            jobs.push(job);
        }
        queue.bytes -= bytes;
        (bytes > 0 || !queue.stopped).then(|| (bytes, std::mem::take(&mut queue.close_segment)))
    }
}

/// What a rule works with while it decides: the newest state, the frame being filled, and the time.
/// All that one job adds is in one frame, so it happens whole or not at all.
pub(crate) struct Step<'a> {
    pub settings: &'a Settings,
    pub meters: &'a Meters,
    pub state: &'a mut State,
    pub batch: Batch<'a>,
    pub effects: &'a mut Effects,
    pub now_ms: i64,
    pub uptime: Duration,
    /// See [`crate::replica::Replication`].
    pub reloads: u64,
}

impl Step<'_> {
    /// Logs a change and applies it.
    pub fn change(&mut self, change: Change) {
        self.batch.log(&change.encode(Vec::with_capacity(128)));
        if let Err(error) = self.state.apply(change) {
            tracing::error!("a change that was just made cannot be applied: {error}");
        }
    }
}

impl Broker {
    /// Queues a write of about `bytes`. It is carried out in the order of the calls, whether or not the result is
    /// awaited. `decide` must do no I/O.
    pub(crate) fn write<T: Send + 'static>(
        &self,
        bytes: usize,
        decide: impl FnOnce(&mut Step<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (answer, pending) = Pending::new();
        let decide: Decide = Box::new(|step| match step.and_then(decide) {
            Ok(value) => Some(Box::new(|doubt| _ = answer.send(doubt.map(|doubt| (value, doubt))))),
            Err(refusal) => {
                _ = answer.send(Err(refusal));
                None
            }
        });
        let mut queue = self.jobs.queue.lock();
        if queue.stopped {
            decide(Err(Cause::Unavailable.because("the broker is shutting down")));
        } else if queue.bytes > MAX_QUEUED_BYTES {
            decide(Err(Cause::Busy.because(format!("over {MAX_QUEUED_BYTES} bytes are waiting for the disk"))));
        } else {
            queue.bytes += bytes + JOB_BYTES;
            queue.jobs.push_back(Job { bytes: bytes + JOB_BYTES, decide });
            drop(queue);
            self.jobs.arrived.notify_one();
        }
        pending
    }

    pub(crate) fn run_sequencer(&self) {
        let mut jobs = Vec::new();
        while let Some((bytes, close_segment)) = self.jobs.take(&mut jobs) {
            let mut writer = self.writer.lock();
            let ready = self.replication.leads_in(writer.term()).and_then(|()| {
                self.make_room(&mut writer, bytes, close_segment).map_err(|error| {
                    if matches!(error, Error::Behind) { Cause::Busy } else { Cause::Unavailable }.because(error)
                })
            });
            match ready {
                Ok(()) => self.sequence(&mut writer, &mut jobs),
                Err(refusal) => jobs.drain(..).for_each(|job| drop((job.decide)(Err(refusal.clone())))),
            }
        }
    }

    fn make_room(&self, writer: &mut Writer, bytes: usize, close_segment: bool) -> Result<(), Error> {
        const PAUSE: Duration = Duration::from_millis(2);
        let snapshot = || self.state.read().snapshot();
        let mut stalled = Duration::ZERO;
        loop {
            match if close_segment { writer.close_segment(snapshot) } else { writer.prepare(bytes, snapshot) } {
                Ok(false) => return Ok(()),
                Ok(true) => {
                    self.background.keeper.ring();
                    // If the disk has filled up at once, the little that this segment has is not for sends.
                    _ = self.watch_disk();
                    return Ok(());
                }
                Err(Error::Behind) if stalled < MAX_STALL => std::thread::sleep(PAUSE),
                Err(error) => return Err(error),
            }
            stalled += PAUSE;
        }
    }

    fn sequence(&self, writer: &mut Writer, jobs: &mut Vec<Job>) {
        let (now_ms, uptime) = (self.clock.wall_ms(), self.clock.uptime());
        let (mut effects, reloads) = (Effects::default(), self.replication.reloads());
        let mut state = self.state.write();
        let leap = state.leaps.notice(self.store.written(), writer.time_ms(), now_ms, uptime);
        if leap.is_some() {
            writer.forget_time();
        }
        let (settings, meters, batch) = (&**self.settings(), &self.meters, writer.batch(now_ms));
        let mut step =
            Step { settings, meters, state: &mut state, batch, effects: &mut effects, now_ms, uptime, reloads };
        if let Some(leap) = leap {
            leap.report();
            step.change(Change::Leap(leap));
        }
        // A job may log far more than its size said, and a frame that is too large stops the store.
        let limit = step.batch.end() + 2 * FRAME_BYTES as u64;
        let (mut replies, mut jobs) = (Vec::<Reply>::with_capacity(jobs.len()), jobs.drain(..));
        while step.batch.end() < limit
            && let Some(job) = jobs.next()
        {
            replies.extend((job.decide)(Ok(&mut step)));
        }
        self.jobs.put_back(jobs);
        if settings.mode == Mode::Group && !replies.is_empty() && step.batch.end() == self.store.written() {
            // Even an answer that changes nothing needs a majority, or a deposed leader could give it.
            step.batch.log(&[]);
        }
        let end = step.batch.end();
        drop(step);
        drop(state);
        if let Err(error) = writer.write() {
            replies.drain(..).for_each(|reply| reply(Err(Cause::Failed.because(&error))));
        }
        self.await_commit(Written { end, at: uptime, effects, replies });
    }
}
