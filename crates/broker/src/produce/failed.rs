//! What sends, retries and pops share about a message that a consumer has failed on.

use ogive_model::message::{Message, property};
use ogive_model::{GroupSettings, Result, name};

use super::draft::OwnedDraft;
use crate::engine::Engine;

/// What clients send when their user has set no limit.
const CLIENTS_DEFAULT_RETRIES: i32 = 16;

/// How often a message may be retried: the consumer's own limit, or else the group's.
pub(crate) fn max_retries(group: &GroupSettings, of_consumer: Option<i32>) -> i32 {
    match of_consumer {
        Some(limit) if limit >= 0 && limit != CLIENTS_DEFAULT_RETRIES => limit,
        _ => group.max_retries,
    }
}

/// A copy of a message for a retry or dead-letter topic, with more `failures` and a note of where it came from.
pub(crate) fn draft_copy(engine: &Engine, failed: &Message<'_>, topic: &str, failures: i32) -> Result<OwnedDraft> {
    // A message that a producer has sent on may still carry the origin of an earlier life.
    let keeps_origin =
        name::group_of(failed.topic).is_some() || failed.property(property::RETRY_TOPIC) == Some(failed.topic);
    let offset_id = failed.offset_id();
    let mut origin = [(property::RETRY_TOPIC, failed.topic), (property::ORIGIN_ID, offset_id.as_str())];
    if keeps_origin {
        origin = origin.map(|(name, new)| (name, failed.property(name).unwrap_or(new)));
    }

    let properties = &property::with(failed.properties, &origin);
    let reconsume_times = failed.reconsume_times.max(0).saturating_add(failures);
    let draft = OwnedDraft::new(&Message { topic, properties, reconsume_times, ..*failed }, &engine.settings())?;
    engine.check_room_for_copies(draft.size())?;
    Ok(draft)
}
