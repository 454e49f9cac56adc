//! Running a simulation so that a seed decides everything.
//!
//! tokio, openraft, hash maps and the store draw random numbers of their own, and tokio mixes in a counter of the
//! process. So each run is a process of its own, in which the C library's source of randomness is replaced.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fmt, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::{check, machine, time};

/// Holds the seed, in the process that runs it.
const CHILD: &str = "OGIVE_SIMULATED_SEED";
/// Starts each line on which that process reports a count.
const COUNT: &str = "count\t";
/// A tick takes a millisecond or so, unless a task spins or waits for a lock that a stalled disk holds.
const LONGEST_TICK: Duration = Duration::from_secs(20);

static ENTROPY: Mutex<Rng> = Mutex::new(Rng::with_seed(0));

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "it stands in for a C function")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    let mut entropy = ENTROPY.lock();
    for at in 0..length {
        // SAFETY: the caller gives `length` bytes to write to.
        unsafe { buffer.add(at).write(entropy.u8(..)) };
    }
    length as isize
}

pub type Counts = BTreeMap<String, u64>;

struct Outcome {
    has_passed: bool,
    trace: String,
    counts: Counts,
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Runs so many seeds, or those that the environment asks for.
pub fn run_all(usual_count: u64, simulation: impl FnOnce(u64) + Send + 'static) {
    run_until(usual_count, simulation, |_| true);
}

/// The same, and then a few more seeds while the sums of their counts are not enough. Any change to the server changes
/// what each seed comes upon. It returns those sums, unless the environment has asked for fewer seeds.
pub fn run_until(
    usual_count: u64,
    simulation: impl FnOnce(u64) + Send + 'static,
    is_enough: impl Fn(&Counts) -> bool,
) -> Option<Counts> {
    run_if_child(simulation);
    let mut sums = Counts::new();
    if let Some(seed) = setting("OGIVE_SEED") {
        run_seeds(seed..seed + 1, &mut sums);
        return None;
    }
    let mut count = setting("OGIVE_SEEDS").unwrap_or(usual_count);
    run_seeds(0..count, &mut sums);
    if count < usual_count {
        return None;
    }
    while !is_enough(&sums) && count < 4 * usual_count {
        run_seeds(count..count + 2, &mut sums);
        count += 2;
    }
    Some(sums)
}

/// Runs them on every core, and fails if any of them does.
fn run_seeds(seeds: Range<u64>, sums: &mut Counts) {
    let test = test_name();
    let seeds = Mutex::new(seeds);
    let outcomes = Mutex::new(BTreeMap::new());
    let work = || {
        loop {
            let Some(seed) = seeds.lock().next() else { return };
            let Outcome { has_passed, trace, counts } = run_child(&test, seed);
            let last_line = trace.lines().last().unwrap_or("it has left no trace").to_owned();
            outcomes.lock().insert(seed, if has_passed { Ok(counts) } else { Err(last_line) });
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });

    let mut failures = Vec::new();
    for (seed, outcome) in outcomes.into_inner() {
        match outcome {
            Ok(counts) => {
                for (name, count) in counts {
                    *sums.entry(name).or_default() += count;
                }
                *sums.entry("seeds".into()).or_default() += 1;
            }
            Err(cause) => failures.push(format!("OGIVE_SEED={seed}: {cause}")),
        }
    }
    let replay = format!("OGIVE_SEED=N cargo test --workspace --test simulation {test} -- --nocapture");
    assert!(failures.is_empty(), "{} failed:\n{}\nTo replay one: {replay}", failures.len(), failures.join("\n"));
}

/// What one seed logs in two runs.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn trace_twice(usual_seed: u64, simulation: impl FnOnce(u64) + Send + 'static) -> [String; 2] {
    run_if_child(simulation);
    let seed = setting("OGIVE_SEED").unwrap_or(usual_seed);
    [(); 2].map(|()| {
        let outcome = run_child(&test_name(), seed);
        assert!(outcome.has_passed, "seed {seed} has failed:\n{}", outcome.trace);
        outcome.trace
    })
}

fn test_name() -> String {
    thread::current().name().unwrap().into()
}

/// The new process runs the same test again, and there [`run_if_child`] does the work.
fn run_child(test: &str, seed: u64) -> Outcome {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([test, "--exact", "--include-ignored", "--nocapture"]).env(CHILD, seed.to_string());
    let output = child.output().unwrap();

    let mut counts = Counts::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((count, name)) = line.strip_prefix(COUNT).and_then(|rest| rest.split_once('\t')) {
            counts.insert(name.into(), count.parse().unwrap());
        }
    }
    let trace = String::from_utf8_lossy(&output.stderr).into_owned();
    if setting("OGIVE_SEED").is_some() {
        println!("{trace}");
    }
    Outcome { has_passed: output.status.success() && !trace.is_empty(), trace, counts }
}

fn run_if_child(simulation: impl FnOnce(u64) + Send + 'static) {
    let Some(seed) = setting(CHILD) else { return };
    // A panic in any task of any node fails the run.
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or_default().replace('\n', " ");
        eprintln!("at {:.3} s, {message} ({})", time::now().as_secs_f64(), panic.location().unwrap());
        process::exit(1)
    }));

    let simulate = move || {
        *ENTROPY.lock() = Rng::with_seed(!seed);
        fastrand::seed(seed);
        start_tracing();
        simulation(seed);
        println!();
        for (name, count) in check::counts() {
            println!("{COUNT}{count}\t{name}");
        }
        process::exit(0)
    };
    thread::Builder::new().stack_size(32 << 20).spawn(simulate).unwrap();
    loop {
        let before = time::now();
        thread::sleep(LONGEST_TICK);
        assert!(time::now() > before, "the run hangs in {}", machine::running_now());
    }
}

fn start_tracing() {
    let wanted = env::var("OGIVE_TRACE").unwrap_or("info".into());
    let targets: Targets = format!("openraft=off,{wanted}").parse().unwrap();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_timer(Prefix);
    tracing_subscriber::registry().with(lines).with(targets).init();
}

/// Starts each line with the simulated time, and with who is running.
struct Prefix;

impl tracing_subscriber::fmt::time::FormatTime for Prefix {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{:7.3} {:3}", time::now().as_secs_f64(), machine::running_now())
    }
}
