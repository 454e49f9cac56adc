//! Finding the copies of a message: its timer, its half, its retries and its dead letters all have its unique id.

use std::ops::ControlFlow;

use ogive_model::message::{Message, property};
use ogive_model::{Offset, Position, QueueId, Result, name};
use ogive_store::{RecordKind, Timer};

use crate::engine::Engine;
use crate::engine::search::{ANY_TIME, Key, KeySearch};

/// A history tells of no more copies in one topic than this.
const MAX_COPIES: usize = 64;

/// A record with a message's unique id.
pub(super) struct MessageCopy {
    pub queue: QueueId,
    /// It is set if the copy is in its queue.
    pub offset: Option<Offset>,
    /// It is set if the copy is a timer.
    pub timer: Option<Timer>,
    pub position: Position,
    pub stored_ms: i64,
    pub failures: u32,
}

/// The copies of `message` in a topic, oldest first. Blocks.
pub(super) fn find(
    engine: &Engine,
    topic: &str,
    message: &Message<'_>,
    kinds: &[RecordKind],
) -> Result<Vec<MessageCopy>> {
    let topic = engine.state().topics.get(topic).map(|topic| topic.id);
    let (Some(topic), Some(id)) = (topic, message.property(property::UNIQUE_ID)) else { return Ok(Vec::new()) };
    let key = &Key::UniqueId(id.into());
    let mut copies = Vec::new();
    for &kind in kinds {
        KeySearch { topic, key, kind, times_ms: ANY_TIME }.run(engine.store(), |record| {
            if let Ok(copy) = Message::decode(&mut record.payload())
                && first_topic(&copy) == first_topic(message)
            {
                copies.push(MessageCopy {
                    queue: record.queue(),
                    offset: record.offset(),
                    timer: record.timer(),
                    position: record.position(),
                    stored_ms: copy.stamp.stored_ms,
                    failures: copy.reconsume_times.max(0).unsigned_abs(),
                });
            }
            if copies.len() < MAX_COPIES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    copies.sort_by_key(|copy| copy.position);
    Ok(copies)
}

/// Those of them that were stored after it.
pub(super) fn find_later(
    engine: &Engine,
    topic: &str,
    message: &Message<'_>,
    kinds: &[RecordKind],
) -> Result<Vec<MessageCopy>> {
    let mut copies = find(engine, topic, message, kinds)?;
    copies.retain(|copy| copy.position > message.stamp.position);
    Ok(copies)
}

/// The topic that a message was first sent to. One id can be in several, and a group's retries are of them all.
fn first_topic<'a>(message: &Message<'a>) -> &'a str {
    match message.property(property::RETRY_TOPIC) {
        Some(first) if name::group_of(message.topic).is_some() => first,
        _ => message.topic,
    }
}
