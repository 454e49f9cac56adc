//! One seed: steps in a random order, faults, crashes, and at the end a broker that has to deliver all that is left.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ogive_broker::{BackgroundTask, ReplicationMode, Shard};
use ogive_faulty_disk::FaultyDisk;
use ogive_model::{ErrorKind, GroupSettings, Offset, Position, Result};
use ogive_node::{Connection, Flush, Heartbeat, Settings};
use ogive_store::Store;

use crate::driver::{Checks, ClockTime, Driver, connect, millis};
use crate::model::{
    BROKERS_AGE_MS, CHECK_MS, GIVEN_UP, GROUPS, MAX_CHECKS, MAX_RETRIES, Model, OWN_TOPICS, RETRY_MS, Retention, TOPICS,
};

const LIVES: usize = 3;
const STEPS_A_LIFE: usize = 200;
const YEAR_MS: i64 = 365 * 24 * 3_600_000;
pub const PRODUCERS: &str = "checkout";

/// How often each thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// Whether the broker has confirmed the step. It fails only if the disk did.
pub type Answer = Result<bool>;
/// Does something to the broker, and the same to the model.
pub type Step = fn(&mut Run, &mut Model) -> Answer;

/// A request that the rules refuse. Only the disk may make it fail with another kind of error.
#[track_caller]
pub fn refused<T>(result: Result<T>, kind: ErrorKind) -> Answer {
    let error = result.map(drop).expect_err("it is refused");
    if error.kind == kind { Ok(false) } else { Err(error) }
}

pub struct Run {
    pub rng: Rng,
    pub shard: Arc<Shard>,
    pub client: Arc<Connection>,
    pub driver: Rc<Driver>,
    pub last_id: u64,
    checks: Arc<Checks>,
    disk: FaultyDisk,
    /// Each model holds from this end of the log on.
    history: Vec<(Position, Model)>,
    /// The log must not end before this.
    promised: Position,
    tally: Tally,
    is_traced: bool,
}

impl Run {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings {
            flush: if rng.u8(..3) == 0 { Flush::Async } else { Flush::Sync },
            retention: millis(BROKERS_AGE_MS),
            recall: true,
            delay_levels: vec![millis(RETRY_MS)],
            transaction_timeout: millis(CHECK_MS),
            transaction_check_interval: millis(CHECK_MS),
            transaction_check_max: MAX_CHECKS,
            member_timeout: Duration::MAX,
            ..Settings::default()
        };
        let model = Model::new(&mut rng, 1_800_000_000_000);
        let disk = FaultyDisk::new(!seed);
        let driver = Driver::new(ClockTime { wall_ms: model.now.wall_ms, uptime_ms: 0 });
        let shard = driver.open(&disk, settings, ReplicationMode::Master).unwrap();
        let checks = Arc::<Checks>::default();
        let client = connect(&shard, checks.clone());

        for group in GROUPS {
            let settings = GroupSettings { max_retries: MAX_RETRIES as i32, ..GroupSettings::new(group) };
            driver.block_on(shard.groups().put(settings)).unwrap();
        }
        for (topic, name) in TOPICS.iter().enumerate().take(GIVEN_UP.0) {
            let settings = model.rules[topic].settings(topic);
            driver.block_on(shard.topics().put(settings.clone())).unwrap();
            for queue in 0..settings.read_queues {
                for group in GROUPS {
                    shard.offsets().commit(&client, group, name, queue, Offset::ZERO).unwrap();
                }
            }
        }
        driver.block_on(shard.offsets().persist(&client)).unwrap();
        driver.run_round(&shard, BackgroundTask::Flusher).unwrap();

        let promised = shard.committed();
        let history = vec![(Position::ZERO, model)];
        Self { rng, shard, client, driver, last_id: 0, checks, disk, history, promised, tally: Tally::new(), is_traced }
    }

    pub fn play(mut self) -> Tally {
        for _ in 0..LIVES {
            self.restart();
            self.set_faults();
            for _ in 0..self.rng.usize(..STEPS_A_LIFE) {
                let (name, step) = self.any_step();
                if !self.take(name, step) || !self.keep_up() {
                    break;
                }
            }
        }
        self.restart();
        self.drain();
        self.tally
    }

    pub fn store(&self) -> &Store {
        self.shard.store()
    }

    pub fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    /// Whether the disk has failed in this step.
    pub fn is_faulted(&self) -> bool {
        self.disk.machine().failures > 0
    }

    fn model(&self) -> &Model {
        &self.history.last().unwrap().1
    }

    fn any_step(&mut self) -> (&'static str, Step) {
        match self.rng.u32(..200) {
            0..34 => ("send", Self::send),
            34..40 => ("batch", Self::send_batch),
            40..46 => ("half", Self::send_half),
            46..51 => ("verdict", Self::verdict),
            51..56 => ("recall", Self::recall),
            56..68 => ("pull", Self::pull),
            68..76 => ("commit", Self::commit),
            76..84 => ("retry", Self::retry),
            84..88 => ("redrive", Self::redrive),
            88..94 => ("lock", Self::lock),
            94..118 => ("pop", Self::pop),
            118..140 => ("receipt", Self::use_receipt),
            140..160 => ("wait", |run, model| {
                let seconds = run.rng.i64(0..15);
                run.wait(model, seconds * 1000)
            }),
            160..163 => ("jump", Self::jump),
            163..176 => ("scheduler", Self::schedule),
            176..184 => ("sealer", |run, _| run.round(BackgroundTask::Sealer)),
            184..194 => ("thinner", Self::thin),
            194..197 => ("ticker", |run, _| run.round(BackgroundTask::Ticker)),
            _ => ("flusher", |run, _| run.round(BackgroundTask::Flusher)),
        }
    }

    fn round(&mut self, task: BackgroundTask) -> Answer {
        self.driver.run_round(&self.shard, task).map(|()| false)
    }

    fn thin(&mut self, _: &mut Model) -> Answer {
        let gone = |run: &Self| run.store().positions().applied.0 - run.store().totals().bytes;
        let before = gone(self);
        self.round(BackgroundTask::Thinner)?;
        if gone(self) > before {
            self.count("thinned");
        }
        Ok(false)
    }

    fn schedule(&mut self, model: &mut Model) -> Answer {
        let result = self.round(BackgroundTask::Scheduler);
        for position in self.checks.take() {
            let half = model.halves.iter().find(|half| half.position == position).expect("it is undecided");
            assert!(half.check_ms <= model.now.steady_ms && half.checks < MAX_CHECKS, "{half:?} is asked about");
            self.count("check");
        }
        if !self.is_faulted() {
            assert_eq!(
                self.shard.timers().overdue().map_or(0, |overdue| overdue.count),
                0,
                "all that is due has fired"
            );
        }
        result
    }

    fn wait(&mut self, model: &mut Model, millis: i64) -> Answer {
        model.pass(millis);
        self.driver.set_time(ClockTime { wall_ms: model.now.wall_ms, uptime_ms: model.now.uptime_ms });
        Ok(false)
    }

    fn jump(&mut self, model: &mut Model) -> Answer {
        self.count("jump");
        model.now.wall_ms += if self.rng.bool() { YEAR_MS } else { -YEAR_MS };
        self.wait(model, 0)
    }

    /// Returns whether the broker lives on.
    fn take(&mut self, name: &str, step: Step) -> bool {
        let (mut model, before) = (self.model().clone(), self.store().positions().applied);
        self.disk.machine().failures = 0;
        self.count("step");
        let answer = step(self, &mut model);
        self.driver.run_until_idle();
        let positions = self.store().positions();
        if self.is_traced {
            eprintln!("{name}: {answer:?}, {positions:?}, {:?}", model.now);
        }
        if let Err(refusal) = &answer {
            assert!(self.is_faulted(), "{name} failed on a sound disk: {refusal}");
            self.count("failed request");
        }
        self.promised = self.promised.max(positions.committed);
        // What a request does is in its first frame. What follows, the broker has done by itself.
        if positions.applied > before {
            model.written = model.now;
            self.history.push((before + 1, model.clone()));
            assert!(answer != Ok(true) || positions.committed > before, "{name} was confirmed before its commit");
        } else if answer.is_err() {
            model = self.model().clone();
        }
        if self.disk.machine().calls_left == 0 {
            return false;
        } else if self.store().health().is_err() {
            self.without_faults(|run| assert!(run.driver.block_on(run.shard.offsets().persist(&run.client)).is_err()));
            return false;
        }
        self.without_faults(|run| {
            if positions.written < positions.applied {
                // The frame found the disk full, and is written before the next.
                run.driver.block_on(run.shard.pops().acknowledge(String::new(), String::new(), Vec::new())).unwrap();
            }
            run.follow(&mut model);
            if matches!(name, "half" | "scheduler") {
                run.follow_halves(&mut model);
            }
        });
        self.history.push((positions.applied, model));
        let flushed = self.history.iter().rposition(|(end, _)| *end <= positions.flushed);
        self.history.drain(..flushed.unwrap());
        true
    }

    /// A write waits, and is then refused, while three segments are not sealed.
    fn keep_up(&mut self) -> bool {
        let base = |path: &std::path::PathBuf| path.file_stem()?.to_str()?.parse::<Position>().ok();
        while self.disk.paths(".log").iter().filter(|path| base(path) >= Some(self.store().checkpointed().end)).count()
            > 2
        {
            if !self.take("sealer", |run, _| Ok(run.store().maintain().map(|()| false)?)) {
                return false;
            }
        }
        true
    }

    fn set_faults(&mut self) {
        let mut machine = self.disk.machine();
        machine.failure_rate = if self.rng.bool() { 0.01 } else { 0.0 };
        machine.calls_left = if self.rng.bool() { self.rng.usize(..500) } else { usize::MAX };
    }

    fn without_faults(&mut self, work: impl FnOnce(&mut Self)) {
        let swap = |disk: &FaultyDisk, (rate, calls)| {
            let machine = &mut *disk.machine();
            (std::mem::replace(&mut machine.failure_rate, rate), std::mem::replace(&mut machine.calls_left, calls))
        };
        let faults = swap(&self.disk, (0.0, usize::MAX));
        work(self);
        swap(&self.disk, faults);
    }

    /// The process ends, perhaps with its machine, and a start can be cut short too.
    fn crash(&mut self) {
        let (settings, flushed) = (Settings::clone(&self.shard.node().settings()), self.store().flushed());
        self.driver.kill();
        loop {
            if self.rng.bool() {
                self.count("power cut");
                self.disk.cut_power([0.0, 0.5, 0.9, 0.99][self.rng.usize(..4)]);
                self.promised = if settings.flush == Flush::Async { flushed } else { self.promised };
            } else {
                self.count("kill");
            }
            if self.rng.u8(..4) > 0 {
                break;
            }
            self.set_faults();
            self.disk.machine().calls_left = self.rng.usize(..60);
            drop(self.driver.open(&self.disk, settings.clone(), ReplicationMode::Master));
            self.driver.kill();
        }
        self.disk = self.disk.take();
        self.disk.machine().failure_rate = 0.0;
        self.shard = self.driver.open(&self.disk, settings, ReplicationMode::Master).unwrap();
    }

    fn restart(&mut self) {
        self.crash();
        self.client = connect(&self.shard, self.checks.clone());
        let end = self.store().written();
        assert!(end >= self.promised, "the log ends at {end}, and was promised to {}", self.promised);
        let mut model = self.history.iter().rfind(|(from, _)| *from <= end).unwrap().1.clone();
        if self.is_traced {
            eprintln!("restart at {end}, {:?}, {:?}", self.shard.node().settings().flush, &model.rules[..OWN_TOPICS]);
        }
        self.compare_all(&mut model);
        let ClockTime { wall_ms, uptime_ms } = self.driver.time();
        (self.promised, self.history) = (end, vec![(end, model)]);
        self.history[0].1.restart(wall_ms, uptime_ms);
        let heartbeat =
            Heartbeat { client_id: "one".into(), producers: vec![PRODUCERS.into()], ..Heartbeat::default() };

        self.shard.membership().heartbeat(&self.client, heartbeat).unwrap();
        // A server's first write is where it looks at the clock.
        self.settle("start", Self::write);
    }

    fn write(&mut self, _: &mut Model) -> Answer {
        self.driver.block_on(self.shard.offsets().persist(&self.client)).map(|()| true)
    }

    fn settle(&mut self, name: &str, step: Step) {
        assert!(self.take(name, step) && self.keep_up());
    }

    /// With time and a sound disk every timer fires, every message is popped, and the disk comes back.
    fn drain(&mut self) {
        self.settle("jump", |run, model| {
            let last_ms = model.timers.last().map_or(0, |(due_ms, ..)| *due_ms);
            model.now.wall_ms = model.now.wall_ms.max(last_ms) + YEAR_MS;
            run.wait(model, 0)
        });
        for _ in 0..=MAX_CHECKS {
            self.settle("ticker", |run, _| run.round(BackgroundTask::Ticker));
            self.settle("wait", |run, model| run.wait(model, 100_000));
            self.settle("scheduler", Self::schedule);
        }
        assert!(self.model().timers.is_empty() && self.model().halves.iter().all(|half| half.is_given_up));
        while !self.model().halves.is_empty() {
            self.settle("verdict", Self::verdict);
        }
        for round in 0.. {
            let model = self.model();
            let owed = (0..OWN_TOPICS).flat_map(|topic| model.messages(topic)).find(|(_, one)| one.is_owed(model.now));
            let Some(owed) = owed else { break };
            assert!(round < 500, "{owed:?} is never delivered");
            self.settle("pop", Self::pop_owed);
            self.settle("acknowledge", Self::acknowledge_all);
        }
        self.settle("wait", |run, model| run.wait(model, 2 * BROKERS_AGE_MS));
        for _ in 0..3 {
            self.settle("sealer", |run, _| run.round(BackgroundTask::Sealer));
            self.settle("write", Self::write);
            self.settle("thinner", Self::thin);
        }
        let model = self.model();
        let by_age = (0..TOPICS.len())
            .filter(|topic| matches!(model.rules[*topic].retention, Retention::Brokers | Retention::Age));
        let old = by_age.flat_map(|topic| model.messages(topic)).next();
        assert!(old.is_none(), "{old:?} is kept for ever");
    }
}
