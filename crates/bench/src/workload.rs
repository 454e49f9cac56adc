//! The workloads. Each has a topic of its own, and reads back what it sent.

use std::mem::take;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::audit::{Audit, Problems};
use crate::clock::{self, SECOND_US, Schedule};
use crate::connection::exchange;
use crate::consumer::{Consumer, Lateness};
use crate::meter::{Meter, Usage};
use crate::producer::{Plan, Producer};
use crate::report::Row;
use crate::template::{Kind, Template};
use crate::topic::{Topic, count_messages};
use crate::{Bench, MAX_MESSAGES, crowd};

const HOUR_US: u64 = 3600 * SECOND_US;
/// The step of a timer's due time.
const MILLISECOND_US: u64 = 1000;
/// How many of the first and of the last topics of a crowd are timed as they are created.
const TIMED_TOPICS: u32 = 200;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// Send as fast as the broker answers, then read the backlog
    Send,
    /// Send at a fixed rate to waiting long polls, and time each message from when it should have been sent
    Latency,
    /// Send half messages and commit each, then read them
    Transactions,
    /// Send timers that are all due within one second, and time each from when it was due
    Timers,
    /// Send timers that are due in 1 to 25 hours, to see the memory that they take. The broker is left with them
    Pending,
    /// Send before and after adding 100,000 queues, 10,000 groups and their long polls. The broker is left with them
    Crowd,
    /// Measure `latency` alone, and then while a backlog of --count messages is read from the disk. Needs --data
    Cold,
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Latency => "latency",
            Self::Transactions => "transactions",
            Self::Timers => "timers",
            Self::Pending => "pending",
            Self::Crowd => "crowd",
            Self::Cold => "cold",
        }
    }

    pub fn run(self, bench: &Bench) -> Result<Vec<Row>> {
        let topic = Topic::create(&bench.namesrv, bench.queues)?;
        let run = Run { name: self.name(), bench, topic: &topic };
        let (messages, seconds) = match (bench.count, bench.seconds) {
            (None, None) => (1_000_000, 3),
            (count, seconds) => (count.unwrap_or(MAX_MESSAGES), seconds.unwrap_or(u32::MAX)),
        };
        let now_us = clock::now_us();
        let until_us = now_us + u64::from(seconds) * SECOND_US;
        let plan = Plan { connections: bench.connections, in_flight: bench.in_flight, messages, until_us, pace: None };

        match self {
            Self::Send if bench.batch > 1 => run.backlog(Kind::Batch(bench.batch), plan),
            Self::Send => run.backlog(Kind::Plain, plan),
            Self::Transactions => run.backlog(Kind::Transaction, plan),
            Self::Latency => {
                // The first second is not timed: in it the long polls arrive and the broker opens the new queues.
                let rate = bench.rate;
                let pace = Schedule { first_us: now_us, messages: rate, span_us: SECOND_US, grain_us: 1 };
                let messages = rate + messages.min(rate.saturating_mul(seconds));
                let plan = Plan { in_flight: u32::MAX, messages, until_us: u64::MAX, pace: Some(pace), ..plan };
                run.timed(Kind::Plain, plan, Lateness::new(pace, rate)?)
            }
            Self::Crowd => run.crowd(),
            Self::Cold => {
                let messages = bench.count.unwrap_or(2_000_000);
                run.cold(Plan { connections: 4, in_flight: 64, messages, until_us: u64::MAX, pace: None })
            }
            Self::Timers => {
                let messages = bench.count.unwrap_or(50_000);
                let first_us = now_us + u64::from(bench.lead) * SECOND_US;
                let due = Schedule { first_us, messages, span_us: SECOND_US, grain_us: MILLISECOND_US };
                run.timed(Kind::Timer(due), Plan { messages, until_us: first_us, ..plan }, Lateness::new(due, 0)?)
            }
            Self::Pending => {
                let first_us = now_us + HOUR_US;
                run.pending(Schedule { first_us, messages, span_us: 24 * HOUR_US, grain_us: MILLISECOND_US }, plan)
            }
        }
    }
}

struct Run<'a> {
    name: &'static str,
    bench: &'a Bench,
    topic: &'a Topic,
}

impl Run<'_> {
    /// Sending counts until every message can be read, so indexing that lags behind the replies is not free.
    fn backlog(&self, kind: Kind, plan: Plan) -> Result<Vec<Row>> {
        let template = self.template(kind)?;
        let mut audit = Audit::default();
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, None, &mut audit)?;
        let ends = self.topic.ends(audit.acknowledged)?;
        let sent = Row::new(self.name, audit.acknowledged, meter.stop(), take(&mut audit.problems));

        let meter = Meter::start(self.bench.pid)?;
        let mut consumer = Consumer::connect(self.topic, &template, self.bench.pull, None)?;
        consumer.drain(&ends, &mut audit)?;
        drop(consumer);
        let usage = meter.stop();
        audit.reconcile();
        Ok(vec![sent, Row::new("read", audit.received, usage, audit.problems)])
    }

    fn timed(&self, kind: Kind, plan: Plan, lateness: Lateness) -> Result<Vec<Row>> {
        let template = self.template(kind)?;
        let mut audit = Audit::default();
        let mut consumer = Consumer::connect(self.topic, &template, self.bench.pull, Some(lateness))?;
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, Some(&mut consumer), &mut audit)?;
        audit.note("not sent before the first was due", (plan.messages - audit.sent()).into());
        consumer.catch_up(&mut audit)?;
        let usage = meter.stop();

        consumer.drain(&self.topic.ends(0)?, &mut audit)?;
        audit.reconcile();
        let mut row = Row::new(self.name, audit.received, usage, audit.problems);
        if let Some(lateness) = &consumer.lateness {
            row = row.with_latency(&lateness.micros);
        }
        Ok(vec![row])
    }

    fn pending(&self, due: Schedule, plan: Plan) -> Result<Vec<Row>> {
        let template = self.template(Kind::Timer(due))?;
        let mut audit = Audit::default();
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, None, &mut audit)?;
        audit.note("early", count_messages(&self.topic.ends(0)?));
        Ok(vec![Row::new(self.name, audit.acknowledged, meter.stop(), audit.problems)])
    }

    fn crowd(&self) -> Result<Vec<Row>> {
        /// The longest period of the broker's background work.
        const IDLE: Duration = Duration::from_secs(30);

        let alone = self.first_row_of(Workload::Send, "alone")?;
        let first_topics = self.time_new_topics("first topics", 0)?;
        crowd::create_topics(self.topic, TIMED_TOPICS..crowd::TOPICS - TIMED_TOPICS)?;
        let last_topics = self.time_new_topics("last topics", crowd::TOPICS - TIMED_TOPICS)?;
        let _polls = crowd::start_polls(self.topic)?;

        let meter = Meter::start(self.bench.pid)?;
        std::thread::sleep(IDLE);
        let idle = Row::new("idle", 0, meter.stop(), Problems::new());

        let crowded = self.first_row_of(Workload::Send, "crowded")?;
        Ok(vec![alone, first_topics, last_topics, idle, crowded])
    }

    fn time_new_topics(&self, name: &'static str, first: u32) -> Result<Row> {
        let meter = Meter::start(None)?;
        let micros = crowd::create_topics(self.topic, first..first + TIMED_TOPICS)?;
        Ok(Row::new(name, TIMED_TOPICS, meter.stop(), Problems::new()).with_latency(&micros))
    }

    /// Runs another workload, on a topic of its own, and gives its first row this name.
    fn first_row_of(&self, workload: Workload, name: &'static str) -> Result<Row> {
        let row = workload.run(self.bench)?.into_iter().next().context("no row")?;
        Ok(row.named(name))
    }

    fn cold(&self, plan: Plan) -> Result<Vec<Row>> {
        let folder = self.bench.data.as_ref().context("--data must name the broker's folder")?;
        let template = self.template(Kind::Plain)?;
        let mut audit = Audit::default();
        self.send(&template, plan, None, &mut audit)?;
        let ends = self.topic.ends(audit.acknowledged)?;
        evict(folder).with_context(|| format!("cannot drop {} from the page cache", folder.display()))?;

        let alone = self.first_row_of(Workload::Latency, "alone")?;
        let mut consumer = Consumer::connect(self.topic, &template, self.bench.pull, None)?;
        let read_backlog = || -> Result<Usage> {
            let meter = Meter::start(None)?;
            consumer.drain(&ends, &mut audit)?;
            Ok(meter.stop())
        };
        let (beside, usage) = std::thread::scope(|scope| {
            let reader = scope.spawn(read_backlog);
            let beside = self.first_row_of(Workload::Latency, "beside")?;
            let usage = reader.join().map_err(|_| anyhow!("the reader failed"))??;
            anyhow::Ok((beside, usage))
        })?;

        audit.reconcile();
        if usage.seconds < 2.0 {
            audit.note("read before the other was timed", 1);
        }
        Ok(vec![alone, beside, Row::new("cold read", audit.received, usage, audit.problems)])
    }

    fn template(&self, kind: Kind) -> Result<Template> {
        Template::new(&self.topic.names, kind, self.bench.size)
    }

    /// Carries out the plan, while the consumer, if any, reads.
    fn send(
        &self,
        template: &Template,
        plan: Plan,
        mut consumer: Option<&mut Consumer>,
        audit: &mut Audit,
    ) -> Result<()> {
        let mut producer = Producer::connect(self.topic, template, plan)?;
        while let Some(wait) = producer.step(audit)? {
            match &mut consumer {
                Some(consumer) => {
                    exchange(producer.connections().chain([&mut consumer.connection]), wait)?;
                    consumer.step(audit)?;
                }
                None => exchange(producer.connections(), wait)?,
            }
        }
        Ok(())
    }
}

/// Writes a folder's files to the disk and drops them from the page cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in path.read_dir()? {
            evict(&entry?.path())?;
        }
        return Ok(());
    }
    // The broker may have renamed it meanwhile.
    let Ok(file) = std::fs::File::open(path) else { return Ok(()) };
    file.sync_data()?;
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}
