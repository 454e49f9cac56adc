//! Keeps one pull going on each queue, over one connection as the Java client does, and checks what comes.

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ogive_model::Offset;
use ogive_model::message::Message;
use ogive_protocol::code::{pull_flag, reply, request};
use ogive_protocol::frame::{Encoder, Format};

use crate::audit::Audit;
use crate::clock::{self, SECOND_US, Schedule};
use crate::connection::{Connection, STALL_LIMIT, exchange};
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

    fn record(&mut self, number: u32, now_us: u64, audit: &mut Audit) {
        match now_us.checked_sub(self.schedule.due_us(number)) {
            None => audit.note("early", 1),
            Some(late_us) if number >= self.first_timed => self.micros.saturating_record(late_us),
            Some(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    next: Offset,
    /// No pull starts at or after this offset.
    end: Offset,
}

impl Cursor {
    fn is_at_end(&self) -> bool {
        self.next >= self.end
    }
}

pub struct Consumer<'a> {
    pub connection: Connection,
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
        let names = &topic.names;
        let mut connection = topic.connect()?;
        for queue in 0..names.queues {
            pull(names, queue, Offset::ZERO, per_pull, &mut connection.out);
        }
        let cursors = vec![Cursor { next: Offset::ZERO, end: Offset::MAX }; names.queues as usize];
        let progress_us = lateness.as_ref().map_or_else(clock::now_us, |lateness| lateness.schedule.first_us);
        Ok(Self { connection, lateness, names, template, per_pull, cursors, progress_us })
    }

    /// Takes the replies that have come, and queues the next pulls.
    pub fn step(&mut self, audit: &mut Audit) -> Result<()> {
        let now_us = clock::now_us();
        self.connection.replies(|header, mut body, out| {
            let code = header.code;
            let is_usual = matches!(code, reply::SUCCESS | reply::PULL_NOT_FOUND | reply::PULL_AGAIN);
            ensure!(is_usual, "a pull got code {code}: {}", header.remark);
            let queue = header.opaque as u32;
            let cursor =
                self.cursors.get_mut(queue as usize).context("the broker answered a pull that was not sent")?;

            while !body.is_empty() {
                let message = Message::decode(&mut body)?;
                if let Some(number) = audit.receive(self.template, &message, queue, cursor.next) {
                    self.progress_us = now_us;
                    if let Some(lateness) = &mut self.lateness {
                        lateness.record(number, now_us, audit);
                    }
                }
                cursor.next = cursor.next.saturating_add(1);
            }

            let next: Offset = header.fields.required("nextBeginOffset")?;
            if next != cursor.next {
                audit.note("pulls with a wrong next offset", 1);
            }
            cursor.next = next;
            if !cursor.is_at_end() {
                pull(self.names, queue, cursor.next, self.per_pull, out);
            }
            Ok(())
        })
    }

    /// Reads until as many messages have come as were acknowledged, or until they stop coming.
    pub fn catch_up(&mut self, audit: &mut Audit) -> Result<()> {
        self.read_until(audit, |_, audit| audit.received >= audit.acknowledged)
    }

    /// Reads each queue up to its end, so that a repeat after the last expected message is seen too.
    pub fn drain(&mut self, ends: &[Offset], audit: &mut Audit) -> Result<()> {
        for (cursor, end) in self.cursors.iter_mut().zip(ends) {
            cursor.end = *end;
        }
        self.read_until(audit, |cursors, _| cursors.iter().all(Cursor::is_at_end))?;

        let unfinished = self.cursors.iter().filter(|cursor| !cursor.is_at_end()).count();
        audit.note("queues not read to their end", unfinished as u64);
        Ok(())
    }

    fn has_stalled(&self) -> bool {
        clock::now_us() >= self.progress_us + STALL_LIMIT.as_micros() as u64
    }

    fn read_until(&mut self, audit: &mut Audit, done: impl Fn(&[Cursor], &Audit) -> bool) -> Result<()> {
        self.progress_us = self.progress_us.max(clock::now_us());
        while !done(&self.cursors, audit) && !self.has_stalled() {
            exchange([&mut self.connection], STALL_LIMIT / 20)?;
            self.step(audit)?;
        }
        Ok(())
    }
}

/// Appends a pull whose opaque is its queue. It carries its subscription, so it needs no heartbeat.
fn pull(names: &Names, queue: u32, offset: Offset, messages: u32, out: &mut Vec<u8>) {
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
