//! Where work runs that may wait for the disk. It is a trait so that a simulation can run a whole node on one thread.

use std::collections::BTreeMap;
use std::io;

use futures_util::future::BoxFuture;
use ogive_model::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// A node's threads beside its workers.
///
/// What runs on them may block on the disk, and on nothing else: it waits for time and for other tasks with `await`.
pub trait Threads: Send + Sync {
    /// Runs a long-lived task on a thread of its own, which ends with the task.
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()>;

    /// Runs a long-lived task on the one thread that all tasks of this name share, however many shards a node has.
    fn spawn_shared(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        self.spawn_dedicated(name, task)
    }

    /// Starts a short piece of work on one of a bounded pool of threads.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

impl dyn Threads {
    /// Runs `work` on the pool and gives its result. The work goes on even if the caller stops waiting.
    pub fn run_blocking<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::new(move || _ = sender.send(work())));
        async move { receiver.await.map_err(|_| ErrorKind::Failed.because("the node is shutting down")) }
    }
}

/// The operating system's threads.
pub struct OsThreads {
    workers: Handle,
    /// By name, the runtime of each shared thread, and what ends that thread when it is dropped.
    shared: Mutex<BTreeMap<&'static str, (Handle, oneshot::Sender<()>)>>,
}

impl OsThreads {
    /// Uses the blocking pool of the runtime whose workers serve the connections.
    pub fn new(workers: Handle) -> Self {
        Self { workers, shared: Mutex::default() }
    }
}

impl Threads for OsThreads {
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        // With timers of its own, the task wakes on time even while every worker is busy.
        let runtime = Builder::new_current_thread().enable_time().build()?;
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(task))?;
        Ok(())
    }

    fn spawn_shared(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let mut shared = self.shared.lock();
        if let Some((runtime, _)) = shared.get(name) {
            runtime.spawn(task);
            return Ok(());
        }
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let handle = runtime.handle().clone();
        let (is_needed, dropped) = oneshot::channel();
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(dropped))?;
        handle.spawn(task);
        shared.insert(name, (handle, is_needed));
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.workers.spawn_blocking(work);
    }
}
