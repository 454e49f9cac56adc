//! Keeps one pull going on each queue, over one connection as the Java client does, and checks what comes.

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Encoder, Format};
use ogive_protocol::message::{Message, pull_flag};

use crate::clock::{self, SECOND_US, Schedule};
use crate::ledger::Ledger;
use crate::link::{Link, PATIENCE, exchange};
use crate::template::Template;
use crate::topic::{GROUP, Names, Topic};

/// How long the broker may hold a pull: what a Java push consumer asks for.
const HOLD_MS: u32 = 15_000;

/// How late messages arrive after they were due.
pub struct Lateness {
    schedule: Schedule,
    /// Messages before this one are checked but not timed.
    first_timed: u32,
    pub micros: Histogram<u64>,
}

impl Lateness {
    pub fn new(schedule: Schedule, first_timed: u32) -> Result<Self> {
        Ok(Self { schedule, first_timed, micros: Histogram::new_with_max(3600 * SECOND_US, 3)? })
    }

    fn record(&mut self, number: u32, now_us: u64, ledger: &mut Ledger) {
        match now_us.checked_sub(self.schedule.due_us(number)) {
            None => ledger.note("early", 1),
            Some(late_us) if number >= self.first_timed => self.micros.saturating_record(late_us),
            Some(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    next: u64,
    /// No pull starts at or after this offset.
    end: u64,
}

pub struct Consumer<'a> {
    pub link: Link,
    pub lateness: Option<Lateness>,
    names: &'a Names,
    template: &'a Template,
    per_pull: u32,
    cursors: Vec<Cursor>,
    /// When a message last came, or when the first is due.
    progress_us: u64,
}

impl<'a> Consumer<'a> {
    /// Starts a long poll on every queue.
    pub fn connect(
        topic: &'a Topic,
        template: &'a Template,
        per_pull: u32,
        lateness: Option<Lateness>,
    ) -> Result<Self> {
        let (names, mut link) = (&topic.names, topic.connect()?);
        (0..names.queues).for_each(|queue| pull(names, queue, 0, per_pull, &mut link.out));
        let cursors = vec![Cursor { next: 0, end: u64::MAX }; names.queues as usize];
        let progress_us = lateness.as_ref().map_or_else(clock::now_us, |lateness| lateness.schedule.first_us);
        Ok(Self { link, lateness, names, template, per_pull, cursors, progress_us })
    }

    /// Takes the replies that have come, and queues the next pulls.
    pub fn step(&mut self, ledger: &mut Ledger) -> Result<()> {
        let now_us = clock::now_us();
        self.link.replies(|header, mut body, out| {
            let (code, queue) = (header.code, header.opaque as u32);
            let usual = matches!(code, reply::SUCCESS | reply::PULL_NOT_FOUND | reply::PULL_AGAIN);
            ensure!(usual, "a pull got code {code}: {}", header.remark);
            let cursor =
                self.cursors.get_mut(queue as usize).context("the broker answered a pull that was not sent")?;
            while !body.is_empty() {
                if let Some(number) = ledger.receive(self.template, &Message::decode(&mut body)?, queue, cursor.next) {
                    self.progress_us = now_us;
                    self.lateness.iter_mut().for_each(|lateness| lateness.record(number, now_us, ledger));
                }
                cursor.next = cursor.next.saturating_add(1);
            }
            let next = header.fields.required("nextBeginOffset")?;
            ledger.note("pulls with a wrong next offset", u64::from(next != cursor.next));
            cursor.next = next;
            if cursor.next < cursor.end {
                pull(self.names, queue, cursor.next, self.per_pull, out);
            }
            Ok(())
        })
    }

    /// Reads until as many messages have come as were acknowledged, or until they stop coming.
    pub fn catch_up(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.read_until(ledger, |_, ledger| ledger.received >= ledger.acknowledged)
    }

    /// Reads each queue up to its end, so that a repeat after the last expected message is seen too.
    pub fn drain(&mut self, ends: &[u64], ledger: &mut Ledger) -> Result<()> {
        self.cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.end = *end);
        self.read_until(ledger, |cursors, _| cursors.iter().all(|cursor| cursor.next >= cursor.end))?;
        ledger.note("queues not read to their end", self.cursors.iter().filter(|at| at.next < at.end).count() as u64);
        Ok(())
    }

    fn read_until(&mut self, ledger: &mut Ledger, done: impl Fn(&[Cursor], &Ledger) -> bool) -> Result<()> {
        self.progress_us = self.progress_us.max(clock::now_us());
        while !done(&self.cursors, ledger) && clock::now_us() < self.progress_us + PATIENCE.as_micros() as u64 {
            exchange([&mut self.link], PATIENCE / 20)?;
            self.step(ledger)?;
        }
        Ok(())
    }
}

/// Appends a pull whose opaque is its queue. It carries its subscription, so it needs no heartbeat.
fn pull(names: &Names, queue: u32, offset: u64, messages: u32, out: &mut Vec<u8>) {
    Encoder::request(out, Format::Json, request::PULL, queue as i32)
        .field("consumerGroup", GROUP)
        .field("topic", &names.topic)
        .field("bname", &names.broker)
        .field("queueId", queue)
        .field("queueOffset", offset)
        .field("maxMsgNums", messages)
        .field("maxMsgBytes", i32::MAX)
        .field("sysFlag", pull_flag::HOLD | pull_flag::SUBSCRIPTION)
        .field("commitOffset", 0)
        .field("suspendTimeoutMillis", HOLD_MS)
        .field("subscription", "*")
        .field("subVersion", 0)
        .field("expressionType", "TAG")
        .finish(&[]);
}
