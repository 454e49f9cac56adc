//! The sequencer's part of a send: finding the topic and the queue, and adding the messages to the frame.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::attribute::SEND_RATE;
use ogive_model::message::property;
use ogive_model::{ErrorKind, Permission, Result, ensure, name};

use super::sends::{Delivery, Request, Sends};
use crate::definitions::groups::ensure_group;
use crate::definitions::topic_changes::{check_may_send_to, enable_expiry, ensure_producers_topic, ensure_topic};
use crate::engine::Step;
use crate::metrics::SendKind;
use crate::produce::append::{count_if_dead, enqueue_when_due};
use crate::produce::draft::{Draft, Slot};
use crate::produce::{dedup, transactions};
use crate::state::Topic;
use crate::state::dedup::Stored;

/// A send that a topic's rate limit would hold for longer is refused. Producers give up after 3 s.
const MAX_THROTTLE: Duration = Duration::from_secs(1);

/// A request's place in the order of storing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    queue: Option<u32>,
    request: usize,
}

/// The order in which to store the requests. If each is plain and names its queue, each queue's lie together, so that a
/// consumer far behind reads several at once.
pub(super) fn order(sends: &Sends) -> Vec<Turn> {
    let is_plain = |request: &Request| matches!(request.delivery, Delivery::Now) && request.destination.queue.is_some();
    let sorts_by_queue = sends.requests.iter().all(is_plain);
    let turn = |(index, request): (usize, &Request)| Turn {
        queue: if sorts_by_queue { request.destination.queue } else { None },
        request: index,
    };
    let mut order: Vec<_> = sends.requests.iter().enumerate().map(turn).collect();
    order.sort_unstable();
    order
}

/// Stores each request, or notes why not.
#[expect(clippy::indexing_slicing, reason = "the order was made from these requests")]
pub(super) fn place_all(step: &mut Step<'_>, sends: &mut Sends, mut order: Vec<Turn>) {
    if order.len() > 1 && has_priority_topic(step, sends) {
        // Such a topic picks the queue itself, so sorting by the named one would change the order within a priority.
        order.sort_unstable_by_key(|turn| turn.request);
    }
    let mut last_topic = None;
    for turn in order {
        if let Err(error) = place_request(step, sends, turn.request, &mut last_topic) {
            sends.requests[turn.request].refusal = Some(Box::new(error));
        }
    }
}

fn has_priority_topic(step: &Step<'_>, sends: &Sends) -> bool {
    let mut last_name = None;
    for request in &sends.requests {
        let name = sends.text.get(&request.topic);
        if last_name != Some(name) && step.state.topics.get(name).is_some_and(|topic| topic.rules.priority.is_some()) {
            return true;
        }
        last_name = Some(name);
    }
    false
}

/// `last_topic` spares looking up the topic of the request before again.
#[inline]
#[expect(clippy::indexing_slicing, reason = "a wrong range must stop the node before it stores a wrong message")]
fn place_request(
    step: &mut Step<'_>,
    sends: &mut Sends,
    index: usize,
    last_topic: &mut Option<Arc<Topic>>,
) -> Result<()> {
    let request = &sends.requests[index];
    let destination = &request.destination;
    let name = sends.text.get(&request.topic);
    let topic = match last_topic {
        Some(same) if same.name() == name => same,
        _ => last_topic.insert(topic_to_send_to(step, name, destination.create_queues)?),
    };
    if let Some(expected) = topic.rules.message_type
        && step.settings.check_message_types
    {
        request.types.check(name, expected, destination)?;
    }
    let queue = topic.queue_to_send_to(destination.queue, step.batch.end().0)?;

    let slots = &sends.slots[request.messages.clone()];
    sends.throttle = sends.throttle.max(throttle(topic, slots.len(), step.uptime)?);
    if slots.iter().any(Slot::has_expiry) {
        enable_expiry(step, topic.id)?;
    }
    for (slot, stored) in slots.iter().zip(&mut sends.stored[request.messages.clone()]) {
        *stored = place_message(step, topic, queue, request, sends.drafts.get(slot))?;
    }
    count(step, topic, &request.delivery, slots);
    Ok(())
}

fn topic_to_send_to(step: &mut Step<'_>, name: &str, create_queues: Option<u32>) -> Result<Arc<Topic>> {
    check_may_send_to(name)?;
    let is_of_group = name::group_of(name).is_some_and(|group| ensure_group(step, group).is_ok());
    let topic = if is_of_group {
        ensure_topic(step, name, 1)?
    } else if let Some(queues) = create_queues
        && step.settings.auto_create_topics
    {
        ensure_producers_topic(step, name, queues.min(step.settings.default_queues).max(1))?
    } else {
        step.state.topics.existing(name)?.clone()
    };
    ensure!(topic.settings.permission.allows(Permission::WRITE), Forbidden, "topic {name} is not writable");
    // Other topics are left to the route, so that a shard can be drained without a failed send.
    let is_allowed = step.settings.permission.allows(Permission::WRITE) || !topic.settings.is_ordered;
    ensure!(is_allowed, Forbidden, "brokerPermission forbids sending to the ordered topic {name}");
    Ok(topic)
}

/// How long the answer to a send of `count` messages must wait. Producers are slowed rather than refused, so they need
/// not know of the limit.
#[inline]
fn throttle(topic: &Topic, count: usize, uptime: Duration) -> Result<Duration> {
    let Some(limiter) = &topic.rules.send_limiter else { return Ok(Duration::ZERO) };
    limiter.reserve(count as u32, uptime, MAX_THROTTLE).ok_or_else(|| {
        let rate = limiter.per_second();
        ErrorKind::Busy.because(format!("topic {} takes {rate} messages a second ({SEND_RATE})", topic.name()))
    })
}

#[inline]
fn place_message(
    step: &mut Step<'_>,
    topic: &Topic,
    queue: u32,
    request: &Request,
    draft: Draft<'_>,
) -> Result<Stored> {
    let queue = if topic.rules.priority.is_some() { queue_by_priority(topic, draft) } else { queue };
    count_if_dead(step, topic, draft);
    let due_ms = match &request.delivery {
        Delivery::Now => None,
        Delivery::Later { due_ms, .. } => Some(*due_ms),
        Delivery::AfterCommit { producer_group, first_check } => {
            return transactions::store_half(step, topic, queue, producer_group, *first_check, draft);
        }
    };
    let key = if request.has_made_id { dedup::named_key(topic, draft) } else { dedup::key(topic, draft) };
    Ok(dedup::store_once(step, topic, key, |step| enqueue_when_due(step, topic, queue, due_ms, draft)))
}

/// In a priority topic, the queue of a message. One without a priority has the lowest.
fn queue_by_priority(topic: &Topic, draft: Draft<'_>) -> u32 {
    let priority = draft.property(property::PRIORITY).and_then(|priority| priority.parse::<u64>().ok());
    let highest = topic.settings.write_queues.saturating_sub(1);
    priority.unwrap_or(0).min(highest.into()) as u32
}

#[inline]
fn count(step: &Step<'_>, topic: &Topic, delivery: &Delivery, slots: &[Slot]) {
    let bytes = slots.iter().map(Slot::size).sum();
    let kind = match delivery {
        Delivery::Now => SendKind::Plain,
        Delivery::Later { due_ms, .. } => SendKind::Delayed { delay_ms: due_ms - step.now_ms },
        Delivery::AfterCommit { .. } => SendKind::Half,
    };
    topic.traffic().add(step.uptime, kind, slots.len(), bytes);
    let mut activity = step.activity.lock();
    activity.sent.add(step.uptime, slots.len(), bytes);
    if matches!(delivery, Delivery::Later { .. }) {
        activity.scheduled.add(step.uptime, 1, bytes);
    }
}
