//! A shard in memory, whose clock and background tasks move only when they are told to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_broker::{BackgroundTask, Pop, ReplicationMode, Shard, ShardOptions};
use ogive_faulty_disk::FaultyDisk;
use ogive_filter::Selector;
use ogive_model::Result;
use ogive_node::{Clock, Connection, NoChannel, Node, Protocol, Settings, Threads, clock};
use ogive_store::Options;
use tokio::runtime::Runtime;

use crate::machine::{self, START_MS};

const ROUND: [BackgroundTask; 5] = [
    BackgroundTask::Ticker,
    BackgroundTask::Scheduler,
    BackgroundTask::Flusher,
    BackgroundTask::Sealer,
    BackgroundTask::Thinner,
];

pub fn options() -> Options {
    Options { segment_bytes: 3000, ..Options::new("/data") }
}

pub struct Rig {
    pub shard: Arc<Shard>,
    pub connection: Arc<Connection>,
    clock: Arc<Seconds>,
    /// Its waits take no time.
    pub runtime: Runtime,
}

impl Rig {
    pub fn open(disk: &FaultyDisk) -> Result<Self> {
        let runtime = machine::runtime();
        let machine = runtime.block_on(async { machine::machine(disk) });
        let clock = Arc::<Seconds>::default();
        let settings = Settings { sql_filters: true, recall: true, ..Settings::default() };
        let node = Node::with_seed(settings, clock.clone(), Arc::new(SequencerOnly(machine.threads)), machine.seed);
        let connection = node.connect(Protocol::Remoting, Arc::new(NoChannel(machine::address(1))));

        let options = ShardOptions { name: "broker-a".into(), mode: ReplicationMode::Master, store: options() };
        let shard = runtime.block_on(async { Shard::open(node, machine.disk, options) })?;
        Ok(Self { shard, connection, clock, runtime })
    }

    /// Lets time pass, does each task's work once, and says whether all went well.
    pub async fn pass(&self, seconds: u64) -> bool {
        self.clock.0.fetch_add(seconds, Relaxed);
        let mut is_well = true;
        for task in ROUND {
            is_well &= self.shard.background().run_once(task).await.is_ok();
        }
        is_well
    }
}

/// A pop of two messages in order, which does not wait.
pub fn pop(group: &str, topic: &str) -> Pop {
    Pop {
        group: group.into(),
        topic: topic.into(),
        queue: None,
        selector: Selector::All,
        max_messages: 2,
        invisible: Duration::from_secs(600),
        renew: false,
        hold: Duration::ZERO,
        ordered: true,
        from_start: true,
        lite_topics: Vec::new(),
    }
}

/// The seconds since the start.
#[derive(Default)]
struct Seconds(AtomicU64);

impl Clock for Seconds {
    fn wall_ms(&self) -> i64 {
        clock::after(START_MS, self.uptime())
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(self.0.load(Relaxed))
    }
}

/// Drops every other long-lived task.
struct SequencerOnly(Arc<dyn Threads>);

impl Threads for SequencerOnly {
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        if name == "sequencer" { self.0.spawn_dedicated(name, task) } else { Ok(()) }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(work);
    }
}
