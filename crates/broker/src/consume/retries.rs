//! A pulled message that a consumer failed on returns through its group's retry topic, and ends in its dead-letter
//! topic.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::Message;
use ogive_model::{GroupSettings, Position, Result, name};
use ogive_node::{Connection, clock};

use crate::definitions::groups::use_group;
use crate::definitions::topic_changes::ensure_topic;
use crate::engine::reads::{StoredMessage, no_message_at};
use crate::engine::{Engine, expiry};
use crate::produce::append::{count_if_dead, enqueue_when_due};
use crate::produce::failed;

/// The first retry takes this delay level, and each later one the next.
const FIRST_LEVEL: u64 = 3;

/// Where the copy of a failed message goes.
struct Route {
    topic: String,
    /// How many queues that topic gets if it is missing.
    queues: u32,
    /// A dead letter has none.
    delay: Option<Duration>,
}

/// Takes back the messages that consumers have pulled and failed on.
pub struct Retries {
    engine: Arc<Engine>,
}

impl Retries {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Schedules the retry of the message at `position`, or makes it a dead letter once it has had its retries.
    /// A `level` above zero picks the delay, zero leaves it to the group's back-off, and below zero gives up at once.
    /// `max_retries` is the consumer's own limit.
    pub async fn retry(
        &self,
        connection: &Connection,
        group: &str,
        position: Position,
        level: i32,
        max_retries: Option<i32>,
    ) -> Result<()> {
        let group = use_group(&self.engine, group)?;
        let read = move |engine: &Engine, wait| {
            let Some(entry) = engine.store().queued_at(position, wait)? else { return Ok(None) };
            StoredMessage::read(engine.store(), entry, wait).map(Some)
        };
        let stored = self.engine.read(connection, read).await?.ok_or_else(|| no_message_at(position))?;
        let message = stored.message()?;

        let route = self.route(&group.settings, &message, level, max_retries);
        // A retry expires with its message, and a dead letter never does.
        let expiring = if route.delay.is_some() { expiry::properties_of_copy(&self.engine, &message) } else { None };
        let message = Message { properties: expiring.as_deref().unwrap_or(message.properties), ..message };
        let draft = failed::draft_copy(&self.engine, &message, &route.topic, 1)?;

        let source = stored.queue.topic;
        let logged = self.engine.write(draft.size(), move |step| {
            let topic = ensure_topic(step, &route.topic, route.queues)?;
            let queue = topic.queue_to_send_to(None, position.0)?;
            let due_ms = route.delay.map(|delay| clock::after(step.now_ms, delay));
            enqueue_when_due(step, &topic, queue, due_ms, draft.get());
            count_if_dead(step, &topic, draft.get());
            group.consumption().entry(source).or_default().retried.add(step.uptime, 1, draft.size());
            Ok(())
        });
        logged.await
    }

    fn route(&self, group: &GroupSettings, message: &Message<'_>, level: i32, max_retries: Option<i32>) -> Route {
        let retries = message.reconsume_times.max(0);
        if level < 0 || retries >= failed::max_retries(group, max_retries) || group.retry_queues == 0 {
            return Route { topic: name::dead_letter_topic(&group.name), queues: 1, delay: None };
        }
        let retries = retries.unsigned_abs();
        let settings = self.engine.settings();
        let delay = if level > 0 {
            settings.level_delay(level.unsigned_abs().into())
        } else {
            group.backoff.wait_after(retries).unwrap_or_else(|| settings.level_delay(FIRST_LEVEL + u64::from(retries)))
        };
        Route { topic: name::retry_topic(&group.name), queues: group.retry_queues, delay: Some(delay) }
    }
}
