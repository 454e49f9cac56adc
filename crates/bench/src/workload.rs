//! The workloads. Each has a topic of its own, and reads back what it sent.

use std::mem::take;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::clock::{self, SECOND_US, Schedule};
use crate::consumer::{Consumer, Lateness};
use crate::ledger::Ledger;
use crate::link::exchange;
use crate::meter::Meter;
use crate::producer::{Plan, Producer};
use crate::report::Row;
use crate::template::{Kind, Template};
use crate::topic::Topic;
use crate::{Bench, MAX_MESSAGES, crowd};

const HOUR_US: u64 = 3600 * SECOND_US;
/// The step of a timer's due time.
const MILLISECOND_US: u64 = 1000;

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
            Self::Send => run.backlog(if bench.batch > 1 { Kind::Batch(bench.batch) } else { Kind::Plain }, plan),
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
                let (messages, first_us) = (bench.count.unwrap_or(50_000), now_us + u64::from(bench.lead) * SECOND_US);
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
        let (template, mut ledger) = (self.template(kind)?, Ledger::default());
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, None, &mut ledger)?;
        let ends = self.topic.ends(ledger.acknowledged)?;
        let sent = Row::new(self.name, ledger.acknowledged, meter.stop(), take(&mut ledger.problems));

        let meter = Meter::start(self.bench.pid)?;
        Consumer::connect(self.topic, &template, self.bench.pull, None)?.drain(&ends, &mut ledger)?;
        let usage = meter.stop();
        ledger.balance();
        Ok(vec![sent, Row::new("read", ledger.received, usage, ledger.problems)])
    }

    fn timed(&self, kind: Kind, plan: Plan, lateness: Lateness) -> Result<Vec<Row>> {
        let (template, mut ledger) = (self.template(kind)?, Ledger::default());
        let mut consumer = Consumer::connect(self.topic, &template, self.bench.pull, Some(lateness))?;
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, Some(&mut consumer), &mut ledger)?;
        ledger.note("not sent before the first was due", (plan.messages - ledger.sent()).into());
        consumer.catch_up(&mut ledger)?;
        let usage = meter.stop();
        consumer.drain(&self.topic.ends(0)?, &mut ledger)?;
        ledger.balance();
        let row = Row::new(self.name, ledger.received, usage, ledger.problems);
        Ok(vec![consumer.lateness.iter().fold(row, |row, lateness| row.with_latency(&lateness.micros))])
    }

    fn pending(&self, due: Schedule, plan: Plan) -> Result<Vec<Row>> {
        let (template, mut ledger) = (self.template(Kind::Timer(due))?, Ledger::default());
        let meter = Meter::start(self.bench.pid)?;
        self.send(&template, plan, None, &mut ledger)?;
        ledger.note("early", self.topic.ends(0)?.into_iter().fold(0, u64::saturating_add));
        Ok(vec![Row::new(self.name, ledger.acknowledged, meter.stop(), ledger.problems)])
    }

    fn crowd(&self) -> Result<Vec<Row>> {
        const SAMPLE: u32 = 200;
        /// The longest period of the broker's background work.
        const IDLE: Duration = Duration::from_secs(30);
        let send = |name| anyhow::Ok(Workload::Send.run(self.bench)?.into_iter().next().context("no row")?.named(name));
        let create = |name, first| {
            let (meter, micros) = (Meter::start(None)?, crowd::create_topics(self.topic, first..first + SAMPLE)?);
            anyhow::Ok(Row::new(name, SAMPLE, meter.stop(), Default::default()).with_latency(&micros))
        };
        let (alone, first) = (send("alone")?, create("first topics", 0)?);
        crowd::create_topics(self.topic, SAMPLE..crowd::TOPICS - SAMPLE)?;
        let (last, _polls) = (create("last topics", crowd::TOPICS - SAMPLE)?, crowd::start_polls(self.topic)?);
        let meter = Meter::start(self.bench.pid)?;
        std::thread::sleep(IDLE);
        Ok(vec![alone, first, last, Row::new("idle", 0, meter.stop(), Default::default()), send("crowded")?])
    }

    fn cold(&self, plan: Plan) -> Result<Vec<Row>> {
        let folder = self.bench.data.as_ref().context("--data must name the broker's folder")?;
        let (template, mut ledger) = (self.template(Kind::Plain)?, Ledger::default());
        self.send(&template, plan, None, &mut ledger)?;
        let ends = self.topic.ends(ledger.acknowledged)?;
        evict(folder).with_context(|| format!("cannot drop {} from the page cache", folder.display()))?;
        let latency = |name| anyhow::Ok(Workload::Latency.run(self.bench)?.pop().context("no row")?.named(name));
        let alone = latency("alone")?;
        let mut consumer = Consumer::connect(self.topic, &template, self.bench.pull, None)?;
        let (beside, usage) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let meter = Meter::start(None)?;
                consumer.drain(&ends, &mut ledger).map(|()| meter.stop())
            });
            anyhow::Ok((latency("beside")?, reader.join().map_err(|_| anyhow!("the reader failed"))??))
        })?;
        ledger.balance();
        ledger.note("read before the other was timed", u64::from(usage.seconds < 2.0));
        Ok(vec![alone, beside, Row::new("cold read", ledger.received, usage, ledger.problems)])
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
        ledger: &mut Ledger,
    ) -> Result<()> {
        let mut producer = Producer::connect(self.topic, template, plan)?;
        while let Some(wait) = producer.step(ledger)? {
            exchange(producer.links().chain(consumer.as_mut().map(|consumer| &mut consumer.link)), wait)?;
            consumer.iter_mut().try_for_each(|consumer| consumer.step(ledger))?;
        }
        Ok(())
    }
}

/// Writes a folder's files to the disk and drops them from the page cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| evict(&entry?.path()));
    }
    // The broker may have renamed it meanwhile.
    let Ok(file) = std::fs::File::open(path) else { return Ok(()) };
    file.sync_data()?;
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}
