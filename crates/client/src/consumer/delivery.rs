//! A message in the user's hands, and the ways to settle it.

use std::ops::Deref;
use std::sync::Arc;

use ogive_protocol::code::request as code;

use super::ledger::Ticket;
use super::member::Member;
use crate::links::request;
use crate::{Received, Result};

/// For a consumer that has no group's setting to go by.
const DEFAULT_RETRIES: u32 = 16;
/// The delay level that leaves the delay to the group's back-off.
const BACK_OFF: i32 = 0;
/// The delay level that gives up.
const DEAD_LETTER: i32 = -1;

/// A message that must be settled. Until then its queue's offset is not committed past it. One that is dropped comes
/// again after the [pause](super::ConsumerBuilder::retry_pause), and that does not count as a retry.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    message: Received,
    member: Arc<Member>,
    /// `None` once it is settled.
    ticket: Option<Ticket>,
}

impl Delivery {
    pub(super) fn new(member: &Arc<Member>, ticket: Ticket, message: Received) -> Self {
        Self { message, member: member.clone(), ticket: Some(ticket) }
    }

    pub(super) fn inflate(&mut self) {
        if self.message.is_compressed() {
            self.message = self.message.clone().inflated();
        }
    }

    /// Done. The offset is committed in the background, so the message comes again if the process dies before that.
    pub fn ack(mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.member.ledger.lock().settle(ticket);
        }
    }

    /// Failed. The broker delivers it again after the group's back-off, and makes it a dead letter once it has had its
    /// [retries](super::ConsumerBuilder::max_retries). An orderly or broadcasting consumer retries it in place.
    ///
    /// If the broker cannot be told, this fails and the message comes again as if it had been dropped.
    pub async fn retry(self) -> Result<()> {
        self.retry_at(BACK_OFF).await
    }

    /// Like [`Delivery::retry`], after one of the broker's [fixed delays](crate::Message::delay_level).
    pub async fn retry_at_level(self, level: u8) -> Result<()> {
        self.retry_at(level.into()).await
    }

    /// Failed for good. It goes to the topic `%DLQ%GROUP` at once. A broadcasting consumer or a reader skips it.
    pub async fn dead_letter(self) -> Result<()> {
        self.send_back(DEAD_LETTER).await
    }

    async fn retry_at(mut self, level: i32) -> Result<()> {
        let settings = &self.member.settings;
        if settings.has_retry_topic() && !settings.orderly {
            return self.send_back(level).await;
        }
        if self.message.retries
            >= settings.max_retries.unwrap_or(if settings.orderly { u32::MAX } else { DEFAULT_RETRIES })
        {
            return self.dead_letter().await;
        }
        self.message.retries += 1;
        Ok(())
    }

    async fn send_back(self, level: i32) -> Result<()> {
        let (member, settings, queue) = (&self.member, &self.member.settings, self.message.queue());
        if settings.has_retry_topic() {
            let mut back = request(code::SEND_BACK)
                .field("group", &settings.group)
                .field("offset", self.message.position)
                .field("delayLevel", level)
                .field("originMsgId", &*self.message.id())
                .field("originTopic", self.message.topic())
                .field("bname", &queue.broker_name);
            if let Some(limit) = settings.max_retries {
                back = back.field("maxReconsumeTimes", limit);
            }
            member.links.call(member.routes().get(&queue.topic).await?.master(&queue.broker_name)?, &back).await?;
        } else {
            tracing::warn!("skipping message {}, which has failed for good", self.message.id());
        }
        self.ack();
        Ok(())
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        if self.member.ledger.lock().put_back(ticket, self.message.clone()) {
            let member = self.member.clone();
            self.member.runtime.spawn(async move {
                member.stopping.run_until_cancelled(tokio::time::sleep(member.settings.retry_pause)).await;
                member.ledger.lock().resume(ticket.lane);
            });
        }
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message.fmt(f)
    }
}

impl Member {
    pub(super) fn deliver_one(self: &Arc<Self>) -> Option<Delivery> {
        let mut one = None;
        self.take(1, |ticket, message| one = Some(Delivery::new(self, ticket, message)));
        one.iter_mut().for_each(Delivery::inflate);
        one
    }

    pub(super) fn deliver(self: &Arc<Self>, count: usize) -> Option<Vec<Delivery>> {
        let mut batch = Vec::new();
        let any = self.take(count.max(1), |ticket, message| batch.push(Delivery::new(self, ticket, message)));
        batch.iter_mut().for_each(Delivery::inflate);
        any.then_some(batch)
    }
}
