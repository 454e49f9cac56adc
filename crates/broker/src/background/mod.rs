//! A shard's long-lived tasks. Each runs on a thread on which it may block on the disk, and waits for everything else
//! with `await`. So a simulation can run them all on one thread.
//!
//! The sequencer and the flusher, which every write waits for, have threads of their own. Each other kind of task has one
//! thread for all of a node's shards.

mod rounds;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;
use ogive_node::clock::on_the_beat;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::Instrument;

pub use self::rounds::BackgroundTask;
pub(crate) use self::rounds::Rounds;
use crate::engine::Engine;
use crate::engine::alarm::{Alarm, TICK};

/// The tasks that start before the sequencer, and those after it. They stop in the same order, since each may still
/// need those after it.
const BEFORE_SEQUENCER: [BackgroundTask; 4] =
    [BackgroundTask::Scrubber, BackgroundTask::Scheduler, BackgroundTask::Thinner, BackgroundTask::Sealer];
const AFTER_SEQUENCER: [BackgroundTask; 3] =
    [BackgroundTask::Flusher, BackgroundTask::Watchdog, BackgroundTask::Ticker];

const SEQUENCER: &str = "sequencer";

/// A task that has been started.
struct Running {
    stop: Box<dyn Fn() + Send>,
    /// Its sender is dropped once the task has ended and let go of all that it held.
    ended: oneshot::Receiver<()>,
}

/// Runs a shard's background tasks.
pub struct Background {
    engine: Arc<Engine>,
    rounds: Arc<Rounds>,
    running: Mutex<Vec<Running>>,
}

impl Background {
    pub(crate) fn new(engine: Arc<Engine>, rounds: Rounds) -> Self {
        Self { engine, rounds: Arc::new(rounds), running: Mutex::default() }
    }

    /// Does one round of a task's work on the caller's thread, which it may block on the disk. It is for a test that
    /// wants to choose the moment, and whose [`ogive_node::Threads`] may have dropped the task of that name.
    pub async fn run_once(&self, task: BackgroundTask) -> Result<()> {
        self.rounds.run(task).await.map(drop)
    }

    /// Starts all tasks, or else tells those that have started to stop.
    pub(crate) fn start(&self) -> io::Result<()> {
        let started = self.start_each();
        if started.is_err() {
            for running in self.running.lock().drain(..) {
                (running.stop)();
            }
        }
        started
    }

    /// Lets the sequencer do what is queued, and waits until every task has ended.
    pub(crate) async fn stop(&self) {
        let running = std::mem::take(&mut *self.running.lock());
        for Running { stop, ended } in running {
            stop();
            // Nothing is ever sent, so the answer is always that the sender is gone.
            _ = ended.await;
        }
    }

    fn start_each(&self) -> io::Result<()> {
        for task in BEFORE_SEQUENCER {
            self.start_repeating(task)?;
        }
        let engine = self.engine.clone();
        let to_stop = self.engine.clone();
        self.spawn(SEQUENCER, Box::pin(async move { engine.run_sequencer().await }), move || to_stop.stop_sequencer())?;
        for task in AFTER_SEQUENCER {
            self.start_repeating(task)?;
        }
        Ok(())
    }

    fn start_repeating(&self, task: BackgroundTask) -> io::Result<()> {
        let alarms = self.engine.alarms();
        let alarm = match task {
            BackgroundTask::Flusher => alarms.flusher.clone(),
            BackgroundTask::Sealer => alarms.sealer.clone(),
            BackgroundTask::Scheduler => alarms.scheduler.clone(),
            _ => Arc::default(),
        };
        self.spawn(task.name(), Box::pin(repeat(self.rounds.clone(), task, alarm.clone())), move || alarm.stop())
    }

    fn spawn(
        &self,
        name: &'static str,
        work: Pin<Box<dyn Future<Output = ()> + Send>>,
        stop: impl Fn() + Send + 'static,
    ) -> io::Result<()> {
        let (is_running, ended) = oneshot::channel();
        let task = async move {
            work.await;
            drop(is_running);
        };
        let task = Box::pin(task.in_current_span());
        let threads = self.engine.node().threads();
        if name == SEQUENCER || name == BackgroundTask::Flusher.name() {
            threads.spawn_dedicated(name, task)?;
        } else {
            threads.spawn_shared(name, task)?;
        }
        self.running.lock().push(Running { stop: Box::new(stop), ended });
        Ok(())
    }
}

/// Runs a task's rounds until its alarm is stopped.
async fn repeat(rounds: Arc<Rounds>, task: BackgroundTask, alarm: Arc<Alarm>) {
    let mut wait = Duration::ZERO;
    let mut last_failure = None;
    while alarm.sleep(wait).await {
        match rounds.run(task).await {
            Ok(until_next) => {
                wait = on_the_tick(until_next, rounds.engine.uptime());
                last_failure = None;
            }
            Err(error) => {
                if last_failure.as_ref() != Some(&error) {
                    tracing::error!(task = task.name(), %error, "a background task failed, and keeps trying");
                }
                wait = TICK;
                last_failure = Some(error);
            }
        }
        if wait.is_zero() {
            // On a thread that it shares, a task with more to do must not keep the others from running.
            tokio::task::yield_now().await;
        }
    }
}

/// A wait of whole ticks is for routine work, and any other for something that is due.
fn on_the_tick(wait: Duration, uptime: Duration) -> Duration {
    const { assert!(TICK.as_millis() == 1000) };
    if wait.is_zero() || wait.subsec_nanos() != 0 { wait } else { on_the_beat(wait, TICK, uptime) }
}
