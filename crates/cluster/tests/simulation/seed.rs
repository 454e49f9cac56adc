//! Running a scenario so that a seed decides everything.
//!
//! tokio, openraft and the store draw random numbers of their own, and tokio mixes in a counter of the process. So each
//! run is a process of its own, in which the C library's source of randomness is replaced.

use std::cell::RefCell;
use std::fmt;
use std::process::{self, Command};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

/// Holds the seed, in the process that runs it.
const CHILD: &str = "OGIVE_SIMULATED_SEED";
/// A run takes a few seconds, unless it spins or its thread is blocked.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(600);

thread_local! {
    static ENTROPY: RefCell<Rng> = const { RefCell::new(Rng::with_seed(0)) };
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "it stands in for a C function")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    for at in 0..length {
        // SAFETY: the caller gives `length` bytes to write to.
        unsafe { buffer.add(at).write(ENTROPY.with_borrow_mut(|entropy| entropy.u8(..))) };
    }
    length as isize
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

pub fn run_all(seeds: u64, scenario: impl AsyncFn() + Copy + Send + 'static) {
    let only = setting("OGIVE_SEED");
    let seeds = match only {
        Some(seed) => seed..seed + 1,
        None => 0..setting("OGIVE_SEEDS").unwrap_or(seeds),
    };
    let mut failed = Vec::new();
    for seed in seeds {
        let result = run(seed, scenario);
        let (Ok(trace) | Err(trace)) = &result;
        if only.is_some() {
            println!("{trace}");
        }
        if result.is_err() {
            failed.push(format!("OGIVE_SEED={seed}: {}", trace.lines().last().unwrap_or_default()));
        }
    }
    assert!(failed.is_empty(), "replay these:\n{}", failed.join("\n"));
}

/// Returns the trace. The new process runs the calling test again, and there this call does the work.
pub fn run(seed: u64, scenario: impl AsyncFn() + Send + 'static) -> Result<String, String> {
    if let Some(seed) = setting(CHILD) {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{}", panic.to_string().replace('\n', " "));
            process::exit(1)
        }));
        std::thread::spawn(move || simulate(seed, scenario));
        std::thread::sleep(REAL_TIME_LIMIT);
        panic!("the run does not end");
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, seed.to_string());
    let output = child.output().unwrap();
    let trace = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() && !trace.is_empty() { Ok(trace) } else { Err(trace) }
}

fn simulate(seed: u64, scenario: impl AsyncFn()) {
    ENTROPY.set(Rng::with_seed(!seed));
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_timer(Since(Instant::now()));
        let wanted = std::env::var("OGIVE_TRACE").unwrap_or("simulation=info,ogive=info".into());
        tracing_subscriber::registry().with(lines).with(wanted.parse::<Targets>().unwrap()).init();
        scenario().await;
        process::exit(0)
    })
}

struct Since(Instant);

impl tracing_subscriber::fmt::time::FormatTime for Since {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}

/// Sleeps for up to `most_ms`, and now and then for much longer.
pub async fn random_delay(most_ms: u64) {
    let limit_ms = if fastrand::u8(..) == 0 { 100 * most_ms } else { most_ms };
    match fastrand::u64(..=limit_ms) {
        0 => tokio::task::yield_now().await,
        ms => tokio::time::sleep(Duration::from_millis(ms)).await,
    }
}
