//! A node whose tasks all run on one runtime of one thread, with a disk in memory.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ogive_broker::{BackgroundTask, ReplicationMode, Shard, ShardOptions};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::Result;
use ogive_node::{Clock, Node, Settings, Threads};
use ogive_store::Options;
use parking_lot::Mutex;
use tokio::runtime::Handle;

/// Which of a shard's tasks run by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tasks {
    All,
    /// The sequencer and the flusher do. The test runs each round of the others when it chooses to.
    OnlyThoseOfWrites,
}

pub struct OneThread {
    runtime: Handle,
    tasks: Tasks,
    /// How many nodes it has started, which gives each another seed.
    nodes: Mutex<u64>,
}

impl OneThread {
    pub fn new(runtime: Handle, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self { runtime, tasks, nodes: Mutex::default() })
    }

    /// Opens a shard with small segments on a new node.
    pub fn open(
        self: &Arc<Self>,
        disk: &FaultyDisk,
        settings: Settings,
        mode: ReplicationMode,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<Shard>> {
        let mut nodes = self.nodes.lock();
        *nodes += 1;
        let node = Node::with_seed(settings, clock, self.clone(), *nodes);
        let store = Options { segment_bytes: 8 << 10, ..Options::new("/data") };
        Shard::open(node, Arc::new(disk.clone()), ShardOptions { name: "broker-a".into(), mode, store })
    }
}

impl Threads for OneThread {
    fn spawn_dedicated(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        if self.tasks == Tasks::All || name == "sequencer" || name == BackgroundTask::Flusher.name() {
            self.runtime.spawn(task);
        }
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
