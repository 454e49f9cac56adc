//! The real machine, with a clock that a test can push forward and threads that all end at once.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_node::{Clock, OsThreads, SystemClock, Threads, clock};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::log::Log;

#[derive(Default)]
pub struct PushedClock {
    system: SystemClock,
    ahead: Mutex<Duration>,
}

impl PushedClock {
    pub fn advance(&self, by: Duration) {
        *self.ahead.lock() += by;
    }
}

impl Clock for PushedClock {
    fn wall_ms(&self) -> i64 {
        clock::after(self.system.wall_ms(), *self.ahead.lock())
    }

    fn uptime(&self) -> Duration {
        self.system.uptime() + *self.ahead.lock()
    }
}

/// All the threads of one node. Dropping it ends their tasks wherever they are, and waits for that.
pub struct Process {
    /// It is taken when the process ends.
    runtime: Option<Runtime>,
    threads: Arc<DedicatedThreads>,
    /// It is disconnected once the last dedicated thread has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Process {
    pub fn new(log: &Log) -> Self {
        let workers_log = log.clone();
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(2).enable_all().on_thread_start(move || workers_log.collect_this_thread());
        let runtime = builder.build().unwrap();

        let (alive, ended) = mpsc::channel();
        let threads = Arc::new(DedicatedThreads {
            os: OsThreads::new(runtime.handle().clone()),
            log: log.clone(),
            killed: CancellationToken::new(),
            alive: Mutex::new(Some(alive)),
        });
        Self { runtime: Some(runtime), threads, ended: Mutex::new(ended) }
    }

    pub fn threads(&self) -> Arc<dyn Threads> {
        self.threads.clone()
    }

    /// Runs a task on the node's workers.
    pub async fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        self.workers().spawn(task).await.unwrap()
    }

    pub fn workers(&self) -> &Handle {
        self.runtime.as_ref().unwrap().handle()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.threads.killed.cancel();
        self.threads.alive.lock().take();
        let runtime = self.runtime.take().unwrap();
        // Tokio lets nobody wait for a runtime on the thread of another, which a test's is.
        std::thread::spawn(move || runtime.shutdown_timeout(PATIENCE)).join().unwrap();
        _ = self.ended.lock().recv_timeout(PATIENCE);
    }
}

struct DedicatedThreads {
    os: OsThreads,
    log: Log,
    killed: CancellationToken,
    /// Each thread holds a clone of it.
    alive: Mutex<Option<mpsc::Sender<()>>>,
}

impl Threads for DedicatedThreads {
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let log = self.log.clone();
        let killed = self.killed.clone();
        let alive = self.alive.lock().clone();
        let mortal = async move {
            log.collect_this_thread();
            killed.run_until_cancelled(task).await;
            drop(alive);
        };
        self.os.spawn_dedicated(name, Box::pin(mortal))
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.os.spawn_blocking(work);
    }
}
