//! A node's threads, as tasks of its runtime that are sometimes late.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;
use ogive_node::Threads;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::DiskFaults;
use crate::time::{one_in, pause};

/// What a thread has to do with the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    Flushing,
    /// The sequencer does that on a leader, and the pool on a follower.
    Appending,
    Upkeep,
    /// It must go on while the disk stalls.
    Watching,
}

thread_local! {
    static JOB: Cell<Option<Job>> = const { Cell::new(None) };
}

/// That of the simulated thread which is running. A worker has none.
pub(super) fn current_job() -> Option<Job> {
    JOB.get()
}

pub struct SimulatedThreads {
    pub workers: Handle,
    pub faults: Arc<DiskFaults>,
}

impl Threads for SimulatedThreads {
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let job = match name {
            "flusher" => Job::Flushing,
            "sequencer" => Job::Appending,
            "watchdog" | "ticker" => Job::Watching,
            _ => Job::Upkeep,
        };
        self.workers.spawn(run_dedicated(self.faults.clone(), job, task));
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let faults = self.faults.clone();
        self.workers.spawn(async move {
            let delay = *faults.pool_delay.lock();
            if !delay.is_zero() {
                sleep(delay).await;
            }
            run(&faults, Job::Appending, work).await;
        });
    }
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Each poll of the task is one piece of work.
async fn run_dedicated(faults: Arc<DiskFaults>, job: Job, task: BoxFuture<'static, ()>) {
    let wakeup = Arc::new(Wakeup::default());
    let unfinished = Arc::new(Mutex::new(Some(task)));
    loop {
        let waker = Waker::from(wakeup.clone());
        let polled = unfinished.clone();
        let poll = move || {
            let mut task = polled.lock().take().unwrap();
            if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
                *polled.lock() = Some(task);
            }
        };
        run(&faults, job, poll).await;

        if unfinished.lock().is_none() {
            return;
        }
        wakeup.0.notified().await;
    }
}

async fn run(faults: &DiskFaults, job: Job, work: impl FnOnce() + Send + 'static) {
    // Without delays a write would be flushed at the instant at which it is made, and no fault could come between.
    if one_in(300) {
        pause(10..80).await;
    } else if one_in(3) {
        pause(1..8).await;
    }

    let work = move || {
        JOB.set(Some(job));
        work();
        JOB.set(None);
    };
    match job {
        Job::Flushing | Job::Appending => faults.stall.run_into(work).await,
        Job::Upkeep => faults.stall.run_after(work).await,
        Job::Watching => work(),
    }
}
