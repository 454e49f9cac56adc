//! Sends as fast as the broker answers, or on a schedule whatever it does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Encoder, Format, Header};
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::system_flag;

use crate::clock::{self, Schedule};
use crate::ledger::Ledger;
use crate::link::{Link, PATIENCE};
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

pub struct Producer<'a> {
    names: &'a Names,
    template: &'a Template,
    plan: Plan,
    /// Each with its count of unanswered requests.
    links: Vec<(Link, u32)>,
    /// The link that sent last.
    turn: usize,
    answered_us: u64,
    first_refusal: bool,
}

impl<'a> Producer<'a> {
    pub fn connect(topic: &'a Topic, template: &'a Template, plan: Plan) -> Result<Self> {
        let links = (0..plan.connections).map(|_| Ok((topic.connect()?, 0))).collect::<Result<_>>()?;
        Ok(Self { names: &topic.names, template, plan, links, turn: 0, answered_us: 0, first_refusal: true })
    }

    pub fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().map(|(link, _)| link)
    }

    /// Takes replies and queues new requests. Returns how long it can wait, or nothing once all is answered.
    pub fn step(&mut self, ledger: &mut Ledger) -> Result<Option<Duration>> {
        let now_us = clock::now_us();
        self.take_replies(ledger, now_us)?;
        if now_us >= self.plan.until_us {
            self.plan.messages = ledger.sent();
        }
        let wait = self.queue_requests(ledger, now_us);
        let silence = Duration::from_micros(now_us.saturating_sub(self.answered_us));
        ensure!(silence < PATIENCE, "the broker answered no send for {PATIENCE:?}");
        let done = ledger.sent() == self.plan.messages && self.links.iter().all(|(_, in_flight)| *in_flight == 0);
        Ok((!done).then_some(wait))
    }

    fn queue_requests(&mut self, ledger: &mut Ledger, now_us: u64) -> Duration {
        let (Plan { messages, pace, in_flight: limit, .. }, count) = (self.plan, self.links.len());
        let mut full = 0;
        while full < count && ledger.sent() < messages {
            let first = ledger.sent();
            if let Some(due_us) = pace.map(|pace| pace.due_us(first)).filter(|due_us| *due_us > now_us) {
                return Duration::from_micros(due_us - now_us).min(PATIENCE);
            }
            self.turn = (self.turn + 1) % count;
            match self.links.get_mut(self.turn) {
                Some((link, in_flight)) if *in_flight < limit && link.out.len() < UNWRITTEN_BYTES => {
                    let batch = self.template.batch().min(messages - first);
                    self.template.append(first, batch, now_us / 1000, &mut link.out);
                    ledger.send(batch);
                    (*in_flight, full) = (*in_flight + 1, 0);
                }
                _ => full += 1,
            }
        }
        PATIENCE
    }

    fn take_replies(&mut self, ledger: &mut Ledger, now_us: u64) -> Result<()> {
        let Self { names, template, links, answered_us, first_refusal, .. } = self;
        if links.iter().all(|(_, in_flight)| *in_flight == 0) {
            *answered_us = now_us;
        }
        for (link, in_flight) in links {
            link.replies(|header, _, out| {
                *answered_us = now_us;
                // A send's opaque is its first message's number, and a commit's is the complement of that.
                let (first, committed) = (header.opaque.max(!header.opaque) as u32, header.opaque < 0);
                let numbers = first..(first + template.batch()).min(ledger.sent());
                match template.kind {
                    _ if header.code != reply::SUCCESS => {
                        if std::mem::take(first_refusal) {
                            eprintln!("the first refusal has code {}: {}", header.code, header.remark);
                        }
                        ledger.note(&format!("refused with code {}", header.code), numbers.len() as u64);
                    }
                    Kind::Transaction if !committed => return commit(names, &template.key(first), header, out),
                    Kind::Transaction | Kind::Timer(_) => ledger.acknowledge(first, None),
                    Kind::Plain | Kind::Batch(_) => {
                        let offset: u32 = header.fields.required("queueOffset")?;
                        numbers.zip(u64::from(offset)..).for_each(|(number, at)| ledger.acknowledge(number, Some(at)));
                    }
                }
                *in_flight = in_flight.checked_sub(1).context("the broker answered a request that was not sent")?;
                Ok(())
            })?;
        }
        Ok(())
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
