//! Deduplication: within a topic's window, a message with a key that was seen is not stored again.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Position;
use ogive_model::message::property;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::draft::Draft;
use crate::engine::{Engine, Step};
use crate::state::dedup::{DedupEntry, Stored};
use crate::state::{Change, Topic};

/// How long a key outlasts its window before anything is done for its sake.
const IDLE_MS: i64 = 1000;
/// Sealing must not wait behind a write that the disk holds up.
const WAIT_FOR_WRITER: Duration = Duration::from_millis(20);

/// The log holds keys that were hashed with these numbers as seeds.
#[derive(Clone, Copy)]
enum KeyKind {
    NamedProperty = 0,
    UniqueId = 1,
    HalfMessage = 2,
}

/// Hashes of 128 bits do not collide by chance, so they stand for the keys. The seed keeps kinds of key apart.
fn hash(key: &str, kind: KeyKind) -> u128 {
    xxh3_128_with_seed(key.as_bytes(), kind as u64)
}

/// What identifies a message in a topic that deduplicates: the property that the topic names, or else its unique id.
#[inline]
pub(super) fn key(topic: &Topic, draft: Draft<'_>) -> Option<u128> {
    topic.rules.dedup.as_ref()?;
    named_key(topic, draft).or_else(|| Some(hash(draft.property(property::UNIQUE_ID)?, KeyKind::UniqueId)))
}

/// The first of those alone.
#[inline]
pub(super) fn named_key(topic: &Topic, draft: Draft<'_>) -> Option<u128> {
    let name = topic.rules.dedup.as_ref()?.key_property.as_ref()?;
    Some(hash(draft.property(name)?, KeyKind::NamedProperty))
}

/// What identifies a half message. It may yet be rolled back, so its own key counts only at its commit.
pub(super) fn half_key(topic: &Topic, draft: Draft<'_>) -> Option<u128> {
    topic.rules.dedup.as_ref()?;
    Some(hash(draft.property(property::UNIQUE_ID)?, KeyKind::HalfMessage))
}

/// Calls `store`, unless `key` was seen within the topic's window: then the first one's result stands.
#[inline]
pub(super) fn store_once(
    step: &mut Step<'_>,
    topic: &Topic,
    key: Option<u128>,
    store: impl FnOnce(&mut Step<'_>) -> Stored,
) -> Stored {
    let (Some(rule), Some(key)) = (&topic.rules.dedup, key) else { return store(step) };
    let time_ms = step.batch.time_ms();
    if let Some(first) = step.state.dedup.get(topic.id, key)
        && first.is_within(rule, time_ms)
    {
        return first.stored;
    }
    let stored = store(step);
    step.change(Change::Seen { topic: topic.id, seen: DedupEntry { key, stored, time_ms } });
    stored
}

/// Lets a message that will never be delivered be sent again, unless a later one has taken its key.
pub(super) fn release_key(step: &mut Step<'_>, topic: &Topic, draft: Draft<'_>, position: Position) {
    let Some(key) = key(topic, draft) else { return };
    if step.state.dedup.get(topic.id, key).is_some_and(|holder| holder.stored.position == position) {
        step.change(Change::Unseen { topic: topic.id, key });
    }
}

/// Forgets the keys whose window has ended, which in a busy topic the next send does.
///
/// Each node goes by the time of its log, against which no later write can find those keys. So this needs no record,
/// and no node relies on its own clock. An idle leader writes an empty record, to move that time on.
pub(crate) fn forget_expired_keys(engine: &Arc<Engine>) {
    let idle_since_ms = engine.now_ms().saturating_sub(IDLE_MS);
    let state = engine.state();
    if !state.dedup.has_expired_keys(&state.topics, idle_since_ms) {
        return;
    }
    drop(state);

    let have_expired_in_log = engine.between_frames(WAIT_FOR_WRITER, |state, log_ms| {
        let have_expired = state.dedup.has_expired_keys(&state.topics, log_ms);
        if have_expired {
            state.dedup.forget_expired_keys(&state.topics, log_ms);
        }
        have_expired
    });
    if have_expired_in_log == Some(false) && engine.leads() {
        drop(engine.write(0, |step| {
            step.batch.log_change(&[]);
            Ok(())
        }));
    }
}
