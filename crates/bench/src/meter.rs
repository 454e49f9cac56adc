//! The time, CPU and memory that one stretch of a workload takes, from Linux's `/proc`.

use std::fs::read_to_string;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The kernel keeps no peak of anonymous memory alone, so it is sampled.
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// What a stretch took.
pub struct Usage {
    pub seconds: f64,
    pub own_cpu_seconds: Option<f64>,
    pub broker: Option<BrokerUsage>,
}

#[derive(Clone, Copy)]
pub struct BrokerUsage {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

pub struct Meter {
    start: Instant,
    own_cpu_seconds: Option<f64>,
    broker: Option<BrokerMeter>,
}

struct BrokerMeter {
    pid: u32,
    cpu_seconds: f64,
    /// Dropping this ends the sampler.
    running: mpsc::Sender<()>,
    peak_kib: JoinHandle<Option<u64>>,
}

impl Meter {
    pub fn start(broker_pid: Option<u32>) -> Result<Self> {
        let broker = broker_pid.map(BrokerMeter::start).transpose()?;
        Ok(Self { start: Instant::now(), own_cpu_seconds: cpu_seconds(std::process::id()), broker })
    }

    pub fn stop(self) -> Usage {
        let seconds = self.start.elapsed().as_secs_f64();
        let own_cpu_seconds = match (self.own_cpu_seconds, cpu_seconds(std::process::id())) {
            (Some(before), Some(after)) => Some(after - before),
            _ => None,
        };
        Usage { seconds, own_cpu_seconds, broker: self.broker.and_then(BrokerMeter::stop) }
    }
}

impl BrokerMeter {
    fn start(pid: u32) -> Result<Self> {
        let cpu_seconds = cpu_seconds(pid).with_context(|| format!("cannot read /proc/{pid}/stat"))?;
        let (running, stopped) = mpsc::channel();
        let peak_kib = thread::Builder::new().spawn(move || sample_peak_kib(pid, &stopped))?;
        Ok(Self { pid, cpu_seconds, running, peak_kib })
    }

    /// It gives `None` if the broker has ended meanwhile.
    fn stop(self) -> Option<BrokerUsage> {
        drop(self.running);
        let cpu_seconds = cpu_seconds(self.pid)? - self.cpu_seconds;
        #[expect(clippy::expect_used, reason = "the sampler only reads a file, and does not panic")]
        let peak_kib = self.peak_kib.join().expect("the sampler ends")?;
        Some(BrokerUsage { cpu_seconds, peak_mib: peak_kib as f64 / 1024.0 })
    }
}

fn sample_peak_kib(pid: u32, stopped: &mpsc::Receiver<()>) -> Option<u64> {
    let mut peak = memory_kib(pid);
    while stopped.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
        peak = peak.max(memory_kib(pid));
    }
    peak.max(memory_kib(pid))
}

/// User and system time of all of a process's threads.
fn cpu_seconds(pid: u32) -> Option<f64> {
    let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // They are fields 14 and 15. Field 2 is the program's name in brackets, which may hold spaces.
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace().skip(11);
    let user_ticks: f64 = fields.next()?.parse().ok()?;
    let system_ticks: f64 = fields.next()?.parse().ok()?;
    Some((user_ticks + system_ticks) / rustix::param::clock_ticks_per_second() as f64)
}

/// Resident memory that no file on disk backs.
fn memory_kib(pid: u32) -> Option<u64> {
    let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = |name| status.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
    Some(kib("RssAnon:")? + kib("RssShmem:")?)
}
