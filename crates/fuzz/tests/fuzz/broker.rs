//! A broker in memory, with no threads and a clock that the caller moves.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ogive_broker::{Broker, Chore, Clock, Link, Mode, Result, Settings};
use ogive_faulty_disk::FaultyDisk;
use ogive_protocol::message::Message;
use ogive_store::Options;
use tokio::runtime::{Builder, Runtime};

pub const START_MS: i64 = 1_800_000_000_000;

/// The seconds since the start.
#[derive(Default)]
pub struct Seconds(pub AtomicU64);

impl Clock for Seconds {
    fn wall_ms(&self) -> i64 {
        START_MS + self.uptime().as_millis() as i64
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(self.0.load(Relaxed))
    }
}

pub struct Silent;

impl Link for Silent {
    fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], 1).into()
    }

    fn rebalance(&self, _: &str) {}

    fn check_transaction(&self, _: &Message<'_>) -> bool {
        true
    }
}

pub fn options() -> Options {
    Options { segment_bytes: 3000, ..Options::new("/data") }
}

pub struct Rig {
    pub broker: Arc<Broker>,
    pub clock: Arc<Seconds>,
    /// Its waits take no time.
    pub runtime: Runtime,
}

impl Rig {
    pub fn open(disk: &FaultyDisk, options: &Options) -> Result<Self> {
        Self::open_as(Mode::Master, disk, options)
    }

    pub fn open_as(mode: Mode, disk: &FaultyDisk, options: &Options) -> Result<Self> {
        let settings = Settings { mode, sql_filters: true, recall: true, ..Settings::default() };
        let clock = Arc::<Seconds>::default();
        let broker = Broker::open_by_hand(settings, Arc::new(disk.clone()), options, clock.clone())?;
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Ok(Self { broker, clock, runtime })
    }

    /// Lets time pass, does each thread's work once, and says whether all went well.
    pub fn pass(&self, seconds: u64) -> bool {
        self.clock.0.fetch_add(seconds, Relaxed);
        let chores = [Chore::Ticker, Chore::Scheduler, Chore::Flusher, Chore::Keeper, Chore::Thinner];
        chores.map(|chore| self.broker.run(chore)).iter().all(Result::is_ok)
    }
}
