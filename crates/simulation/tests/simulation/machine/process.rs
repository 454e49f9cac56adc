//! A server from its start to its end. Dropping its runtime ends every task that it has spawned.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use ogive_faulty_disk::FaultyDisk;
use ogive_server::{Config, FileSystem, Machine, Server};
use ogive_service::Service;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::{advance, sleep};

use super::clock::SimulatedClock;
use super::disk::{DiskFaults, SimulatedDisk};
use super::network::{CLIENTS, Network};
use super::threads::SimulatedThreads;
use crate::time::{TICK, now, pause};

static RUNNING_NOW: AtomicUsize = AtomicUsize::new(CLIENTS);

/// The node whose turn it is, or a dash for the clients and the operator.
pub fn running_now() -> String {
    match RUNNING_NOW.load(Ordering::Relaxed) {
        CLIENTS => "-".into(),
        node => format!("n{node}"),
    }
}

pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// What outlasts a process.
pub struct Hardware {
    pub disk: FaultyDisk,
    /// Tells the disk from a copy of it.
    pub volume: u64,
    pub has_low_space: bool,
    pub clock_offset_ms: Arc<AtomicI64>,
}

impl Hardware {
    pub fn new() -> Self {
        Self {
            disk: FaultyDisk::new(fastrand::u64(..)),
            volume: 0,
            has_low_space: false,
            clock_offset_ms: Arc::default(),
        }
    }
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Starting,
    /// A name server has no service.
    Serving(Option<Arc<Service>>),
    /// With the cause, unless it was told to stop.
    Exited(Result<(), String>),
}

#[derive(Default)]
struct Control {
    state: Mutex<State>,
    terminate: Notify,
}

pub struct Process {
    node: usize,
    runtime: Runtime,
    control: Arc<Control>,
    pub faults: Arc<DiskFaults>,
    /// The time of the simulation that its runtime has reached.
    reached: Duration,
    /// It gets no turn before this time.
    pub frozen_until: Duration,
    pub disk_stalled_until: Option<Duration>,
    pub is_terminating: bool,
}

impl Process {
    pub fn start(node: usize, config: Config, hardware: &Hardware, network: &Network) -> Self {
        let runtime = paused_runtime();
        let inside = runtime.enter();
        let faults = Arc::new(DiskFaults::default());
        faults.has_low_space.store(hardware.has_low_space, Ordering::Relaxed);
        let machine = Machine {
            disk: Arc::new(SimulatedDisk { disk: hardware.disk.clone(), faults: faults.clone() }),
            file_system: FileSystem::Simulated { volume: hardware.volume },
            network: network.interface(node),
            clock: Arc::new(SimulatedClock::new(hardware.clock_offset_ms.clone())),
            threads: Arc::new(SimulatedThreads { workers: runtime.handle().clone(), faults: faults.clone() }),
            seed: fastrand::u64(..),
        };
        drop(inside);

        let control = Arc::new(Control::default());
        let own = control.clone();
        runtime.spawn(async move {
            let result = serve(config, machine, &own).await;
            *own.state.lock() = State::Exited(result);
        });
        Self {
            node,
            runtime,
            control,
            faults,
            reached: now(),
            frozen_until: Duration::ZERO,
            disk_stalled_until: None,
            is_terminating: false,
        }
    }

    /// Runs it for one tick.
    pub fn step(&mut self) {
        if now() < self.frozen_until {
            return;
        }
        RUNNING_NOW.store(self.node, Ordering::Relaxed);
        let missed = now() - self.reached;
        let is_stall_over = self.disk_stalled_until.take_if(|until| *until <= now()).is_some();
        self.runtime.block_on(async {
            if !missed.is_zero() {
                advance(missed).await;
            }
            if is_stall_over {
                self.faults.stall.end();
            }
            sleep(TICK).await;
        });
        self.reached = now() + TICK;
        RUNNING_NOW.store(CLIENTS, Ordering::Relaxed);
    }

    /// Sends it SIGTERM.
    pub fn terminate(&mut self) {
        self.is_terminating = true;
        self.control.terminate.notify_one();
    }

    pub fn is_serving(&self) -> bool {
        matches!(*self.control.state.lock(), State::Serving(_))
    }

    pub fn exit(&self) -> Option<Result<(), String>> {
        match &*self.control.state.lock() {
            State::Exited(result) => Some(result.clone()),
            State::Starting | State::Serving(_) => None,
        }
    }

    /// Looks at its service, if it has one by now.
    pub fn inspect<T>(&self, look: impl FnOnce(&Service) -> T) -> Option<T> {
        let State::Serving(Some(service)) = &*self.control.state.lock() else { return None };
        let _inside = self.runtime.enter();
        Some(look(service))
    }

    /// Its disk and its connections must have been taken from it. This cannot be done inside another runtime.
    pub fn destroy(self) {
        // What it says while it is taken apart, a killed process would not have said.
        tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
            self.faults.stall.end();
            let inside = self.runtime.enter();
            *self.control.state.lock() = State::Starting;
            drop(inside);
            drop(self.runtime);
        });
    }
}

async fn serve(config: Config, machine: Machine, control: &Control) -> Result<(), String> {
    let running = Server::start(config, machine).await.map_err(|error| format!("{error:#}"))?;
    *control.state.lock() = State::Serving(running.service().cloned());

    let failure = tokio::select! {
        biased;
        () = control.terminate.notified() => None,
        failure = running.failed() => Some(format!("{failure:#}")),
    };
    // The operator sends a second signal before long.
    running.retire(pause(500..3000)).await;
    let stopped = running.stop(pending()).await.map_err(|error| format!("{error:#}"));
    failure.map_or(stopped, Err)
}
