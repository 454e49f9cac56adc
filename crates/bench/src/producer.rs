//! Sends as fast as the broker answers, or on a schedule whatever it does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ogive_model::Offset;
use ogive_model::message::{OffsetId, system_flag};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Encoder, Format, Header};

use crate::audit::Audit;
use crate::clock::{self, Schedule};
use crate::connection::{Connection, STALL_LIMIT};
use crate::template::{Kind, Template};
use crate::topic::{GROUP, Names, Topic};

/// No request is added to a connection with this much unwritten, so a stalled broker costs us little memory.
const UNWRITTEN_BYTES: usize = 256 << 10;

/// How much is sent, and how fast.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub connections: u32,
    pub in_flight: u32,
    pub messages: u32,
    pub until_us: u64,
    pub pace: Option<Schedule>,
}

struct Sender {
    connection: Connection,
    /// How many of its requests are unanswered.
    in_flight: u32,
}

pub struct Producer<'a> {
    template: &'a Template,
    plan: Plan,
    senders: Vec<Sender>,
    /// The index of the sender that was tried last.
    turn: usize,
    /// When the broker last answered, or last owed no answer.
    answered_us: u64,
    replies: ReplyReader<'a>,
}

impl<'a> Producer<'a> {
    pub fn connect(topic: &'a Topic, template: &'a Template, plan: Plan) -> Result<Self> {
        let mut senders = Vec::new();
        for _ in 0..plan.connections {
            senders.push(Sender { connection: topic.connect()?, in_flight: 0 });
        }
        let replies = ReplyReader { names: &topic.names, template, has_shown_refusal: false };
        Ok(Self { template, plan, senders, turn: 0, answered_us: 0, replies })
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.senders.iter_mut().map(|sender| &mut sender.connection)
    }

    /// Takes replies and queues new requests. Returns how long it can wait, or nothing once all is answered.
    pub fn step(&mut self, audit: &mut Audit) -> Result<Option<Duration>> {
        let now_us = clock::now_us();
        self.take_replies(audit, now_us)?;
        if now_us >= self.plan.until_us {
            self.plan.messages = audit.sent();
        }
        let wait = self.queue_requests(audit, now_us);

        let silence = Duration::from_micros(now_us.saturating_sub(self.answered_us));
        ensure!(silence < STALL_LIMIT, "the broker answered no send for {STALL_LIMIT:?}");
        let is_done = audit.sent() == self.plan.messages && self.is_all_answered();
        if is_done { Ok(None) } else { Ok(Some(wait)) }
    }

    fn is_all_answered(&self) -> bool {
        self.senders.iter().all(|sender| sender.in_flight == 0)
    }

    /// Goes round the senders until all are full or no message is due. Returns how long it can then wait.
    fn queue_requests(&mut self, audit: &mut Audit, now_us: u64) -> Duration {
        let mut full_in_a_row = 0;
        while full_in_a_row < self.senders.len() && audit.sent() < self.plan.messages {
            let first = audit.sent();
            if let Some(pace) = &self.plan.pace {
                let due_us = pace.due_us(first);
                if due_us > now_us {
                    return Duration::from_micros(due_us - now_us).min(STALL_LIMIT);
                }
            }

            self.turn = (self.turn + 1) % self.senders.len();
            #[expect(clippy::indexing_slicing, reason = "the remainder is less than the length")]
            let sender = &mut self.senders[self.turn];
            if sender.in_flight >= self.plan.in_flight || sender.connection.out.len() >= UNWRITTEN_BYTES {
                full_in_a_row += 1;
                continue;
            }

            let messages = self.template.batch().min(self.plan.messages - first);
            self.template.append(first, messages, now_us / 1000, &mut sender.connection.out);
            audit.send(messages);
            sender.in_flight += 1;
            full_in_a_row = 0;
        }
        STALL_LIMIT
    }

    fn take_replies(&mut self, audit: &mut Audit, now_us: u64) -> Result<()> {
        if self.is_all_answered() {
            self.answered_us = now_us;
        }
        for Sender { connection, in_flight } in &mut self.senders {
            connection.replies(|header, _, out| {
                self.answered_us = now_us;
                if self.replies.read(header, audit, out)? == SendState::Ended {
                    *in_flight = in_flight.checked_sub(1).context("the broker answered a request that was not sent")?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

#[derive(PartialEq, Eq)]
enum SendState {
    /// Its half message is stored, and the commit takes its place among the unanswered requests.
    Committing,
    Ended,
}

/// Enters the broker's replies in the audit.
struct ReplyReader<'a> {
    names: &'a Names,
    template: &'a Template,
    has_shown_refusal: bool,
}

impl ReplyReader<'_> {
    /// It may append a request that follows from the reply to `out`.
    fn read(&mut self, reply: &Header, audit: &mut Audit, out: &mut Vec<u8>) -> Result<SendState> {
        // A send's opaque is its first message's number, and a commit's is the complement of that.
        let is_of_commit = reply.opaque < 0;
        let first = if is_of_commit { !reply.opaque } else { reply.opaque } as u32;
        let numbers = first..(first + self.template.batch()).min(audit.sent());

        if reply.code != reply::SUCCESS {
            if !self.has_shown_refusal {
                eprintln!("the first refusal has code {}: {}", reply.code, reply.remark);
                self.has_shown_refusal = true;
            }
            audit.note(&format!("refused with code {}", reply.code), numbers.len() as u64);
            return Ok(SendState::Ended);
        }

        match self.template.kind {
            Kind::Transaction if !is_of_commit => {
                commit(self.names, &self.template.key(first), reply, out)?;
                return Ok(SendState::Committing);
            }
            Kind::Transaction | Kind::Timer(_) => audit.acknowledge(first, None),
            Kind::Plain | Kind::Batch(_) => {
                let first_offset = Offset(reply.fields.required::<u32>("queueOffset")?.into());
                for number in numbers {
                    audit.acknowledge(number, Some(first_offset + u64::from(number - first)));
                }
            }
        }
        Ok(SendState::Ended)
    }
}

/// Unlike the Java client's, this commit asks for a reply, so that a broker cannot fall behind or fail unseen.
fn commit(names: &Names, key: &str, stored: &Header, out: &mut Vec<u8>) -> Result<()> {
    let OffsetId { position, .. } = stored.fields.required("msgId")?;
    Encoder::request(out, Format::Json, request::END_TRANSACTION, !stored.opaque)
        .field("producerGroup", GROUP)
        .field("topic", &names.topic)
        .field("bname", &names.broker)
        .field("commitLogOffset", position)
        .field("tranStateTableOffset", stored.fields.text("queueOffset")?)
        .field("commitOrRollback", system_flag::COMMITTED)
        .field("fromTransactionCheck", false)
        .field("msgId", key)
        .field("transactionId", key)
        .finish(&[]);
    Ok(())
}
