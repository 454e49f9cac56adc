//! The writes that wait for the sequencer, and which thread runs it.
//!
//! The sequencer has a thread of its own. But waking that, and moving messages to its core and answers back, costs
//! more than deciding and writing them. So while writes are light and quick, a worker that has run out of requests
//! runs the sequencer for a frame. None does in an elected shard: the tasks that a stalled disk would trap on that
//! worker may be those that must give up the lead.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::commit::Reply;
use super::step::Step;

/// A frame takes jobs up to this size. It then still fits the processor's cache, and readers wait for it only briefly.
pub(super) const FRAME_BYTES: usize = 512 << 10;
/// Beyond this many queued bytes a write is refused as busy.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// After a frame that kept a worker this long, workers are left alone for [`WORKERS_PAUSE`].
const SLOW_FRAME: Duration = Duration::from_millis(10);
const WORKERS_PAUSE: Duration = Duration::from_secs(1);

/// Decides a write and says how to answer. Given an error in place of a step, it answers with that at once.
pub(super) type Decide = Box<dyn for<'a, 'b> FnOnce(Result<&'a mut Step<'b>>) -> Option<Reply> + Send>;

pub(super) struct Job {
    pub bytes: usize,
    pub decide: Decide,
}

impl Job {
    pub fn refuse(self, error: Error) {
        (self.decide)(Err(error));
    }
}

/// Who may run the sequencer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runners {
    OwnThreadOnly,
    WorkersToo,
}

/// What the sequencer's own thread is to do next.
#[derive(Clone, Copy)]
pub(super) struct FramePlan {
    /// The size of its jobs.
    pub bytes: usize,
    /// The open segment is to be closed first, so that it can expire.
    pub closes_segment: bool,
}

#[derive(Default)]
enum Runner {
    #[default]
    Nobody,
    OwnThread,
    Worker {
        runtime: Handle,
        since: Instant,
    },
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    closes_segment: bool,
    /// Jobs wait while replication needs the log to itself.
    is_held: bool,
    runner: Runner,
    /// A task is on its way that will run the sequencer on its worker.
    has_asked_worker: bool,
    workers_paused_until: Option<Instant>,
    is_stopped: bool,
}

impl Queue {
    /// Moves a frame's worth of jobs, and returns their size.
    fn take(&mut self, jobs: &mut Vec<Job>) -> usize {
        let mut bytes = 0;
        while let Some(job) = self.jobs.pop_front_if(|job| bytes == 0 || bytes + job.bytes <= FRAME_BYTES) {
            bytes += job.bytes;
            jobs.push(job);
        }
        self.bytes -= bytes;
        bytes
    }

    /// Whether a worker may do what is queued.
    fn is_light(&self) -> bool {
        self.bytes <= FRAME_BYTES
            && !self.is_held
            && !self.closes_segment
            && !self.is_stopped
            && self.workers_paused_until.is_none()
    }

    fn check_room(&self) -> Result<()> {
        if self.is_stopped {
            return Err(ErrorKind::Unavailable.because("the broker is shutting down"));
        }
        if self.bytes > MAX_QUEUED_BYTES {
            return Err(ErrorKind::Busy.because(format!("over {MAX_QUEUED_BYTES} bytes are waiting for the disk")));
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct JobQueue {
    queue: Mutex<Queue>,
    /// Wakes the sequencer's own thread.
    changed: Notify,
}

impl JobQueue {
    pub fn len(&self) -> usize {
        self.queue.lock().jobs.len()
    }

    /// Asks for the open segment to be closed.
    pub fn close_segment(&self) {
        self.queue.lock().closes_segment = true;
        self.changed.notify_one();
    }

    /// Keeps jobs waiting, or lets them go on. Returns whether the sequencer is idle.
    pub fn set_held(&self, is_held: bool) -> bool {
        let mut queue = self.queue.lock();
        queue.is_held = is_held;
        self.changed.notify_one();
        matches!(queue.runner, Runner::Nobody)
    }

    /// Lets the sequencer end once it has done what is queued.
    pub fn stop(&self) {
        self.queue.lock().is_stopped = true;
        self.changed.notify_one();
    }

    /// Refuses the jobs that are queued.
    pub fn refuse_all(&self, error: &Error) {
        let mut queue = self.queue.lock();
        let jobs = std::mem::take(&mut queue.jobs);
        queue.bytes = 0;
        drop(queue);
        for job in jobs {
            job.refuse(error.clone());
        }
    }

    /// Queues a job or refuses it. If a runtime is returned, the caller owes it a task that calls
    /// [`JobQueue::run_on_worker`] until that returns false, and then [`JobQueue::leave_to_own_thread`].
    pub fn push(&self, job: Job, runners: Runners) -> Option<Handle> {
        let mut queue = self.queue.lock();
        if let Err(error) = queue.check_room() {
            drop(queue);
            job.refuse(error);
            return None;
        }
        queue.bytes += job.bytes;
        queue.jobs.push_back(job);

        let will_be_seen = matches!(queue.runner, Runner::OwnThread) || queue.has_asked_worker && queue.is_light();
        if will_be_seen {
            return None;
        }
        if runners == Runners::WorkersToo
            && queue.is_light()
            && let Ok(runtime) = Handle::try_current()
            // The only worker must never wait for the disk.
            && runtime.metrics().num_workers() > 1
        {
            queue.has_asked_worker = true;
            return Some(runtime);
        }
        drop(queue);
        self.changed.notify_one();
        None
    }

    /// Returns jobs that did not fit their frame to the front.
    pub fn put_back(&self, jobs: impl DoubleEndedIterator<Item = Job>) {
        for job in jobs.rev() {
            let mut queue = self.queue.lock();
            queue.bytes += job.bytes;
            queue.jobs.push_front(job);
        }
    }

    /// For the sequencer's own thread: waits for a frame's worth of jobs, and moves them into `jobs`. Nothing means
    /// that the queue is stopped and empty.
    pub async fn take(&self, jobs: &mut Vec<Job>) -> Option<FramePlan> {
        loop {
            if let Poll::Ready(plan) = self.try_take(jobs) {
                return plan;
            }
            self.changed.notified().await;
        }
    }

    fn try_take(&self, jobs: &mut Vec<Job>) -> Poll<Option<FramePlan>> {
        let mut queue = self.queue.lock();
        if matches!(queue.runner, Runner::Worker { .. }) {
            return Poll::Pending;
        }
        let has_work = !queue.is_held && (!queue.jobs.is_empty() || queue.closes_segment);
        if !has_work && !queue.is_stopped {
            queue.runner = Runner::Nobody;
            return Poll::Pending;
        }
        queue.runner = Runner::OwnThread;
        let bytes = queue.take(jobs);
        if bytes == 0 && queue.is_stopped {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(FramePlan { bytes, closes_segment: std::mem::take(&mut queue.closes_segment) }))
    }

    /// For a worker: has `run` carry out a frame's worth of jobs, if nobody else does and they are light. Returns
    /// whether it did so, and more are waiting.
    pub fn run_on_worker(&self, run: impl FnOnce(&mut Vec<Job>, usize)) -> bool {
        let mut queue = self.queue.lock();
        if !matches!(queue.runner, Runner::Nobody) || !queue.is_light() || queue.jobs.is_empty() {
            return false;
        }
        let began = Instant::now();
        queue.runner = Runner::Worker { runtime: Handle::current(), since: began };
        let mut jobs = Vec::new();
        let bytes = queue.take(&mut jobs);
        drop(queue);

        run(&mut jobs, bytes);
        let ended = Instant::now();
        let has_run = jobs.is_empty();
        self.put_back(jobs.into_iter());

        let mut queue = self.queue.lock();
        queue.runner = Runner::Nobody;
        if ended - began > SLOW_FRAME {
            queue.workers_paused_until = Some(ended + WORKERS_PAUSE);
        }
        has_run && !queue.jobs.is_empty()
    }

    /// For a worker: leaves what remains to the sequencer's own thread.
    pub fn leave_to_own_thread(&self) {
        let mut queue = self.queue.lock();
        queue.has_asked_worker = false;
        if !queue.jobs.is_empty() || !queue.is_light() {
            self.changed.notify_one();
        }
    }

    /// Ends the workers' pause when it is over, and looks after a worker that is stuck on the disk.
    pub fn watch_workers(&self) {
        let mut queue = self.queue.lock();
        queue.workers_paused_until.take_if(|until| *until < Instant::now());
        if let Runner::Worker { runtime, since } = &queue.runner
            && since.elapsed() > SLOW_FRAME
        {
            // That worker may be the one that watched the sockets. A new task wakes another.
            runtime.spawn(async {});
        }
    }
}
