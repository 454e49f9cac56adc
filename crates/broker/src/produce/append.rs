//! The three ways in which the sequencer adds a message to the frame.

use ogive_model::Offset;
use ogive_model::message::property;
use ogive_model::name;

use super::draft::{Draft, stamp};
use crate::engine::Step;
use crate::state::Topic;
use crate::state::dedup::Stored;

/// Appends a message to a queue.
#[inline]
pub(crate) fn enqueue(step: &mut Step<'_>, topic: &Topic, queue: u32, draft: Draft<'_>) -> Stored {
    step.effects.wake(topic.wake_key(queue));
    let placed = step.batch.enqueue(draft.label(topic.queue(queue)), draft.bytes, stamp(queue));
    Stored { queue, offset: placed.offset, position: placed.position }
}

/// Appends a message to a queue when it is due, or at once if it has no due time.
#[inline]
pub(crate) fn enqueue_when_due(
    step: &mut Step<'_>,
    topic: &Topic,
    queue: u32,
    due_ms: Option<i64>,
    draft: Draft<'_>,
) -> Stored {
    let Some(due_ms) = due_ms else { return enqueue(step, topic, queue, draft) };
    step.effects.schedule_at(due_ms);
    let placed = step.batch.schedule(draft.label(topic.queue(queue)), due_ms, draft.bytes, stamp(queue));
    Stored { queue, offset: placed.offset, position: placed.position }
}

/// Stores a message that no consumer sees.
pub(super) fn hold(step: &mut Step<'_>, topic: &Topic, queue: u32, draft: Draft<'_>) -> Stored {
    let placed = step.batch.hold(draft.label(topic.queue(queue)), draft.bytes, stamp(queue));
    Stored { queue, offset: Offset::ZERO, position: placed.position }
}

/// Counts a message under the topic that it came from, if `topic` holds a group's dead letters.
#[inline]
pub(crate) fn count_if_dead(step: &Step<'_>, topic: &Topic, draft: Draft<'_>) {
    if let Some(group) = topic.name().strip_prefix(name::DEAD_LETTER_PREFIX)
        && let Some(group) = step.state.groups.get(group)
    {
        let source = draft.property(property::RETRY_TOPIC).and_then(|source| step.state.topics.get(source));
        let source = source.map_or(topic.id, |source| source.id);
        group.consumption().entry(source).or_default().dead += 1;
    }
}
