//! Messages that are of no use after a time. They stay in their queue, and no group is given them any more.

use ogive_model::message::{Message, property};
use ogive_model::{ErrorKind, Result};
use ogive_node::clock;

use super::Engine;
use crate::state::Topic;
use crate::state::clock_jumps::ClockJumps;
use crate::state::topic_rules::Lifetime;

/// Judges a topic's messages at one moment.
pub(crate) struct Expiry {
    lifetime: Lifetime,
    jumps: ClockJumps,
    now_ms: i64,
    /// How far this node's clock is ahead of the log's. A leader logs that jump before it decides anything more.
    unlogged_jump_ms: i64,
}

impl Expiry {
    /// Nothing if none of the topic's messages can expire. It locks the state.
    #[inline]
    pub fn of(engine: &Engine, topic: &Topic) -> Option<Self> {
        let lifetime = topic.rules.lifetime?;
        let jumps = engine.state().clock_jumps.clone();
        let now_ms = engine.now_ms();
        let uptime = engine.uptime();
        let by_log_ms = if engine.leads() { jumps.steady_ms(now_ms, uptime) } else { jumps.expected_ms(uptime) };
        let steady_ms = by_log_ms.unwrap_or(now_ms);
        Some(Self { lifetime, jumps, now_ms, unlogged_jump_ms: now_ms.saturating_sub(steady_ms) })
    }

    /// The earliest of the topic's limit and the message's own, by the clock as it is set.
    pub fn time_ms(&self, message: &Message<'_>) -> Option<i64> {
        let stamp = message.stamp;
        let own = |name| message.property(name)?.parse::<i64>().ok();
        let of_topic = match self.lifetime {
            Lifetime::AtMost(lifetime) => Some(clock::after(stamp.stored_ms, lifetime)),
            Lifetime::OwnLimitOnly => None,
        };
        let after_storing = own(property::EXPIRES_AFTER_MS).map(|after_ms| stamp.stored_ms.saturating_add(after_ms));
        let earliest_ms = [of_topic, after_storing, own(property::EXPIRES_AT_MS)].into_iter().flatten().min()?;
        Some(self.jumps.correct(earliest_ms, stamp.position).saturating_add(self.unlogged_jump_ms))
    }

    pub fn has_passed(&self, message: &Message<'_>) -> bool {
        self.time_ms(message).is_some_and(|time_ms| time_ms <= self.now_ms)
    }
}

/// Refuses a message whose own limit is no number, since that could only be ignored.
pub(crate) fn check(message: &Message<'_>) -> Result<()> {
    for name in [property::EXPIRES_AT_MS, property::EXPIRES_AFTER_MS] {
        if let Some(value) = message.property(name)
            && !value.parse().is_ok_and(|ms: i64| ms >= 0)
        {
            let text = format!("{name} is {value:?}, not a whole number of milliseconds");
            return Err(ErrorKind::BadMessage.because(text));
        }
    }
    Ok(())
}

/// When a message that a queue holds stops being delivered, if it ever does.
pub(crate) fn expires_ms(engine: &Engine, message: &Message<'_>) -> Option<i64> {
    let topic = engine.state().topics.get(message.topic)?.clone();
    Expiry::of(engine, &topic)?.time_ms(message)
}

/// The properties for a copy that is to expire when `message` does, and not by its own age, if it needs others.
pub(crate) fn properties_of_copy(engine: &Engine, message: &Message<'_>) -> Option<String> {
    let time_ms = expires_ms(engine, message)?.max(0).to_string();
    if message.property(property::EXPIRES_AT_MS) == Some(&time_ms) {
        return None;
    }
    let expiry = [(property::EXPIRES_AT_MS, time_ms.as_str()), (property::RETRY_EXPIRES_AT_MS, time_ms.as_str())];
    Some(property::with(message.properties, &expiry))
}
