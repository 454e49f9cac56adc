//! A message in the user's hands, and the ways to settle it.

use std::ops::Deref;
use std::sync::Arc;

use ogive_protocol::code::request as code;
use ogive_protocol::frame::Command;

use super::buffers::DeliveryId;
use super::member::Member;
use crate::routing::request;
use crate::{Received, Result};

/// The limit of a consumer that has no group's setting to go by.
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
    /// It is `None` once the message is settled.
    id: Option<DeliveryId>,
}

impl Delivery {
    fn new(member: &Arc<Member>, id: DeliveryId, message: Received) -> Self {
        Self { message, member: member.clone(), id: Some(id) }
    }

    /// This is a step of its own, so that it does not run under the lock of the buffers.
    fn inflate(&mut self) {
        if self.message.is_compressed() {
            self.message = self.message.clone().inflated();
        }
    }

    /// Done. The offset is committed in the background, so the message comes again if the process dies before that.
    pub fn ack(mut self) {
        if let Some(id) = self.id.take() {
            self.member.buffers.lock().settle(id);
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
        if settings.has_retry_topic() && !settings.is_orderly {
            return self.send_back(level).await;
        }

        let default_limit = if settings.is_orderly { u32::MAX } else { DEFAULT_RETRIES };
        if self.message.retries >= settings.max_retries.unwrap_or(default_limit) {
            return self.dead_letter().await;
        }
        // Dropping the delivery puts the message back, with its new count.
        self.message.retries += 1;
        Ok(())
    }

    async fn send_back(self, level: i32) -> Result<()> {
        if self.member.settings.has_retry_topic() {
            self.member.call_master(self.message.queue(), &self.send_back_request(level)).await?;
        } else {
            tracing::warn!(id = ?self.message.id(), "skipping a message that has failed for good");
        }
        self.ack();
        Ok(())
    }

    fn send_back_request(&self, level: i32) -> Command {
        let settings = &self.member.settings;
        let request = request(code::SEND_BACK)
            .field("group", &settings.group)
            .field("offset", self.message.position)
            .field("delayLevel", level)
            .field("originMsgId", &*self.message.id())
            .field("originTopic", self.message.topic())
            .field("bname", &self.message.queue().broker_name);
        match settings.max_retries {
            Some(limit) => request.field("maxReconsumeTimes", limit),
            None => request,
        }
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
        let Some(id) = self.id else { return };
        let has_paused = self.member.buffers.lock().put_back(id, self.message.clone());
        if has_paused {
            let member = self.member.clone();
            self.member.runtime.spawn(async move {
                member.stopping.run_until_cancelled(tokio::time::sleep(member.settings.retry_pause)).await;
                member.buffers.lock().resume(id.buffer);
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
        let mut taken = None;
        self.take(1, |id, message| taken = Some(Delivery::new(self, id, message)));
        let mut delivery = taken?;
        delivery.inflate();
        Some(delivery)
    }

    pub(super) fn deliver(self: &Arc<Self>, count: usize) -> Option<Vec<Delivery>> {
        let mut batch = Vec::new();
        self.take(count.max(1), |id, message| batch.push(Delivery::new(self, id, message)));
        if batch.is_empty() {
            return None;
        }
        for delivery in &mut batch {
            delivery.inflate();
        }
        Some(batch)
    }
}
