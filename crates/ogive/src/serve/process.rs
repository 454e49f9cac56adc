//! Runs a server until a signal or a failure, and stops it in good order.

use std::io;

use anyhow::Result;
use ogive_server::{Config, Machine, Server};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{host, start_lines};

/// Threads for reads that wait for the disk, so that consumers far behind cannot crowd out the rest.
const DISK_READERS: usize = 64;

pub fn run(config: Config) -> Result<()> {
    host::raise_open_files();
    let runtime = Builder::new_multi_thread().enable_all().max_blocking_threads(DISK_READERS).build()?;
    let result = runtime.block_on(serve(config));
    // A thread may be stuck on a stalled disk.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config) -> Result<()> {
    // A signal that comes during the start is kept until the server can stop in good order.
    let mut signals = Signals::listen()?;
    let running = Server::start(config, Machine::os()).await?;
    start_lines::print(&running);

    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        failure = running.failed() => Err(failure),
    };
    tracing::info!("stopping");
    running.retire(signals.next()).await;
    let stopped = running.stop(signals.repeated()).await;
    outcome.and(stopped)
}

/// SIGTERM and Ctrl-C.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    received: usize,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            received: 0,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        self.received += 1;
    }

    /// Completes once there have been two in all.
    async fn repeated(&mut self) {
        while self.received < 2 {
            self.next().await;
        }
    }
}
