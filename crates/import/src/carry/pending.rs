//! Carrying timers and half messages.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use ogive_model::QueueId;
use ogive_model::message::{Message, property, system_flag};

use super::Carrier;
use crate::apache::names::{LEASE_TOPIC_PREFIX, is_apaches_topic};
use crate::apache::{Leases, Pending};

/// How much later than its broker's a producer's clock may be.
const CLOCK_SKEW_MS: i64 = 3_600_000;
/// Apache delivers a timer up to this much before it is due.
const EARLY_MS: i64 = 2000;

impl Carrier {
    pub fn carry_pending(&mut self) -> Result<()> {
        let mut leases = Leases::default();
        let undelivered = self.find_undelivered(&mut leases)?;
        self.report.timers = undelivered.iter().filter(|(pending, _)| pending.due_ms.is_some()).count();
        self.report.transactions = undelivered.len() - self.report.timers;

        let done = self.shard.store().totals().timers + self.shard.transactions();
        for (pending, queue) in undelivered.into_iter().skip(done) {
            self.carry_one(pending, queue)?;
        }
        self.apache.rewind_to_leases(leases)
    }

    /// Gives each with the queue that it is for. Apache notes what it has delivered only every few seconds, so each is
    /// first looked for there. The timers that stand for leases go to `leases`.
    fn find_undelivered(&mut self, leases: &mut Leases) -> Result<Vec<(Pending, QueueId)>> {
        let mut undelivered = Vec::new();
        let mut without_topic = BTreeMap::<String, u64>::new();
        for pending in self.apache.pending()? {
            let message = self.apache.log.read(pending.position)?.map_err(Error::msg)?;
            let topic = real_topic(&message);
            let number = message.property(property::REAL_QUEUE).and_then(|queue| queue.parse().ok()).unwrap_or(0);
            let earliest_delivery_ms = match pending.due_ms {
                Some(due_ms) => due_ms.saturating_sub(EARLY_MS),
                None => message.born_ms.saturating_sub(CLOCK_SKEW_MS),
            };
            if let Some(queue) = self.shard.queue(topic, number) {
                if !self.shard.has_delivered(queue.topic, &message, earliest_delivery_ms)? {
                    undelivered.push((pending, queue));
                }
            } else if topic.starts_with(LEASE_TOPIC_PREFIX) {
                leases.note(&message);
            } else if !is_apaches_topic(topic) {
                *without_topic.entry(topic.into()).or_default() += 1;
            }
        }
        for (topic, count) in without_topic {
            self.apache.omissions.push(format!("{count} pending messages for {topic}, which is no topic"));
        }
        Ok(undelivered)
    }

    fn carry_one(&mut self, pending: Pending, queue: QueueId) -> Result<()> {
        let message = self.apache.log.read(pending.position)?.map_err(Error::msg)?;
        let store_host = self.store_host.unwrap_or(message.store_host);
        let message = Message { topic: real_topic(&message), store_host, ..message };
        if let Some(due_ms) = pending.due_ms {
            self.shard.schedule(queue, &message, due_ms)?;
        } else {
            let system_flag = message.system_flag & !system_flag::TRANSACTION | system_flag::HALF;
            // One that names no producers is kept too, though nobody can be asked about it.
            let producers = message.property(property::PRODUCER_GROUP).unwrap_or("");
            self.shard.prepare(queue, &Message { system_flag, ..message }, producers)?;
        }
        Ok(())
    }
}

/// The topic that a pending message is for. If it names none, that is the empty name, which no topic has.
fn real_topic<'a>(message: &Message<'a>) -> &'a str {
    message.property(property::REAL_TOPIC).unwrap_or("")
}
