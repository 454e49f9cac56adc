//! Runs a shard's writes on the test's own thread, and its other tasks only when the test says so.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{BackgroundTask, ReplicationMode, Shard};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::message::Message;
use ogive_model::{Position, Result};
use ogive_node::{ClientChannel, Clock, Connection, Protocol, Settings};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::one_thread::{OneThread, Tasks};

pub fn address() -> SocketAddr {
    ([127, 0, 0, 1], 10911).into()
}

pub fn millis(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap())
}

/// What a node's clock shows.
#[derive(Clone, Copy)]
pub struct ClockTime {
    pub wall_ms: i64,
    pub uptime_ms: i64,
}

struct ManualClock(Mutex<ClockTime>);

impl Clock for ManualClock {
    fn wall_ms(&self) -> i64 {
        self.0.lock().wall_ms
    }

    fn uptime(&self) -> Duration {
        millis(self.0.lock().uptime_ms)
    }
}

/// A client that notes the position of each half message that it is asked about.
#[derive(Default)]
pub struct Checks(Mutex<Vec<Position>>);

impl Checks {
    pub fn take(&self) -> Vec<Position> {
        std::mem::take(&mut *self.0.lock())
    }
}

impl ClientChannel for Checks {
    fn address(&self) -> SocketAddr {
        address()
    }

    fn members_changed(&self, _: &str) {}

    fn check_transaction(&self, _: &str, half: &Message<'_>) -> bool {
        self.0.lock().push(half.stamp.position);
        true
    }
}

pub fn connect(shard: &Shard, checks: Arc<Checks>) -> Arc<Connection> {
    shard.node().connect(Protocol::Remoting, checks)
}

pub struct Driver {
    runtime: Runtime,
    threads: Arc<OneThread>,
    clock: Arc<ManualClock>,
}

impl Driver {
    pub fn new(time: ClockTime) -> Rc<Self> {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let threads = OneThread::new(runtime.handle().clone(), Tasks::OnlyThoseOfWrites);
        Rc::new(Self { runtime, threads, clock: Arc::new(ManualClock(Mutex::new(time))) })
    }

    pub fn time(&self) -> ClockTime {
        *self.clock.0.lock()
    }

    pub fn set_time(&self, time: ClockTime) {
        *self.clock.0.lock() = time;
    }

    pub fn open(&self, disk: &FaultyDisk, settings: Settings, mode: ReplicationMode) -> Result<Arc<Shard>> {
        self.block_on(async { self.threads.open(disk, settings, mode, self.clock.clone()) })
    }

    /// Ends the tasks of every shard that it has opened, where they stand.
    pub fn kill(&self) {
        self.threads.kill();
        self.run_until_idle();
    }

    /// Runs `work`, and then the writes that it has queued and not waited for.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let result = self.runtime.block_on(work);
        self.run_until_idle();
        result
    }

    pub fn run_until_idle(&self) {
        // Paused time passes only when no task can run.
        self.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
    }

    pub fn run_round(&self, shard: &Shard, task: BackgroundTask) -> Result<()> {
        self.block_on(shard.background().run_once(task))
    }
}
