//! What a node has of its machine beside the disk: a network, threads and a clock.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_node::{Clock, Threads};
use ogive_remoting::{Dialer, Listener, Network};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::network::{SimulatedNetwork, ip};
use crate::seed::random_delay;

/// When every run begins: a day in 2027.
const START_MS: i64 = 1_800_000_000_000;

/// Follows the simulated time.
pub struct SimulatedClock(Instant);

impl Default for SimulatedClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SimulatedClock {
    fn wall_ms(&self) -> i64 {
        ogive_node::clock::after(START_MS, self.uptime())
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }
}

/// From when until when a disk does not answer.
#[derive(Clone, Default)]
pub struct Stall(Arc<Mutex<Option<Range<Instant>>>>);

impl Stall {
    pub fn begin(&self, length: Duration) {
        *self.0.lock() = Some(Instant::now()..Instant::now() + length);
    }

    /// How long it has lasted, if it is not over.
    pub fn age(&self) -> Option<Duration> {
        let stall = self.0.lock().clone()?;
        if stall.end > Instant::now() { Some(stall.start.elapsed()) } else { None }
    }

    pub async fn pass(&self) {
        while self.age().is_some() {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// A node from its start to its crash. What is left of it after that reaches nothing.
pub struct Process {
    pub number: usize,
    pub network: Arc<dyn Network>,
    pub killed: CancellationToken,
    /// What each piece of work on the disk takes, beyond the usual.
    pub disk_delay: Mutex<Option<Duration>>,
    stall: Stall,
}

impl Process {
    pub fn new(network: &Arc<SimulatedNetwork>, number: usize, stall: Stall) -> Arc<Self> {
        let killed = CancellationToken::new();
        let network = network.interface(number, killed.clone());
        Arc::new(Self { number, network, killed, disk_delay: Mutex::default(), stall })
    }

    pub fn listen(&self, port: u16) -> Listener {
        self.network.listen(SocketAddr::new(ip(self.number), port)).unwrap()
    }

    pub fn dialer(&self) -> Dialer {
        Dialer::new(self.network.clone())
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = task.instrument(tracing::info_span!(parent: None, "node", n = self.number));
        let killed = self.killed.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = killed.cancelled() => {}
                () = task => {}
            }
        });
    }
}

impl Threads for Process {
    fn spawn_dedicated(&self, _: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        self.spawn(task);
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let delay = *self.disk_delay.lock();
        let stall = self.stall.clone();
        self.spawn(async move {
            stall.pass().await;
            if let Some(delay) = delay {
                sleep(delay).await;
            }
            random_delay(1).await;
            work();
        });
    }
}
