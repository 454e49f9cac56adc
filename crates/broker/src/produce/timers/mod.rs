//! Delayed messages: firing them when they are due, and cancelling them before.

mod damaged;
mod fire;
mod loaded;

use std::ops::ControlFlow;
use std::sync::Arc;

use ogive_model::{Position, Result, TopicId, ensure};
use ogive_node::Connection;
use ogive_store::RecordKind;

use self::damaged::DamagedTimerRetries;
use self::loaded::{BYTES_A_FRAME, LoadedTimers};
use super::dedup;
use crate::engine::search::{ANY_TIME, Key, KeySearch};
use crate::engine::{Engine, Step};
use crate::state::Topic;

/// A time by which every timer is due.
pub(crate) const END_OF_TIME_MS: i64 = i64::MAX - 1;
/// A producer that repeats a send leaves several timers with one id. One frame cancels up to this many, or this many
/// bytes.
const MAX_CANCELLED: usize = 64;
const MAX_CANCELLED_BYTES: usize = 8 * BYTES_A_FRAME;
const MAX_COUNTED_OVERDUE: usize = 10_000;

/// The timers that should have fired.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OverdueTimers {
    /// How many they are, up to 10,000. Damaged ones count.
    pub count: usize,
    /// When the first of them was due.
    pub first_due_ms: Option<i64>,
}

/// A shard's delayed messages.
pub struct Timers {
    engine: Arc<Engine>,
    damaged: DamagedTimerRetries,
}

impl Timers {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, damaged: DamagedTimerRetries::default() }
    }

    /// Fires one frame of the timers that are due, and returns when to look again. Blocks on the disk.
    pub(crate) async fn fire(&self) -> Result<i64> {
        let now_ms = self.engine.now_ms();
        // A failure with the damaged ones must not hold up the others.
        let has_mended = self.damaged.fire_mended(&self.engine).await;
        let next_ms = fire::fire_due(&self.engine, now_ms).await?;
        Ok(if has_mended? { now_ms } else { next_ms })
    }

    /// How many timers are due but cannot be read. Each fires once its record is mended, unless a repair gives it up.
    pub fn damaged_count(&self) -> usize {
        self.engine.state().damaged_timers.len()
    }

    /// The timers that should have fired. Blocks.
    pub fn overdue(&self) -> Result<OverdueTimers> {
        let pending = self.engine.store().due_timers(self.engine.now_ms(), MAX_COUNTED_OVERDUE)?.timers;
        let mut times_ms: Vec<i64> = pending.iter().map(|timer| timer.due_ms).collect();
        times_ms.extend(self.engine.state().damaged_timers.iter().take(MAX_COUNTED_OVERDUE).map(|(_, own)| own.due_ms));
        Ok(OverdueTimers { count: times_ms.len().min(MAX_COUNTED_OVERDUE), first_due_ms: times_ms.into_iter().min() })
    }

    /// When the next timer is due.
    pub async fn next_due_ms(&self, connection: &Connection) -> Result<Option<i64>> {
        let next = self.engine.on_disk(connection, |engine| Ok(engine.store().due_timers(END_OF_TIME_MS, 1)?)).await?;
        Ok(next.timers.first().map(|timer| timer.due_ms))
    }

    /// A producer's [`Timers::cancel`], which a setting must allow.
    pub async fn recall(&self, connection: &Connection, topic: &str, unique_id: &str) -> Result<()> {
        ensure!(self.engine.settings().recall, Forbidden, "recalling needs recallMessageEnable=true");
        self.cancel(connection, topic, unique_id).await
    }

    /// Cancels the timer of a topic's message, if it has not fired. Cancelling it again is no error.
    pub async fn cancel(&self, connection: &Connection, topic: &str, unique_id: &str) -> Result<()> {
        let topic = self.engine.state().topics.existing(topic)?.clone();
        let id = topic.id;
        let mut is_found = false;
        let mut is_cancelled = false;
        let mut before = Position::MAX;
        loop {
            let key = Key::UniqueId(unique_id.into());
            let loaded = self.engine.on_disk(connection, move |engine| load_with_key(engine, id, &key, before)).await?;
            let Some(oldest) = loaded.timers().last() else { break };
            is_found = true;
            before = oldest.timer.position;

            let may_have_more = fills_a_frame(&loaded);
            let topic = topic.clone();
            is_cancelled |= self.engine.write(0, move |step| cancel_loaded(step, &topic, &loaded)).await?;
            if !may_have_more {
                break;
            }
        }
        ensure!(is_found, TooLate, "topic {} has no timer with the id {unique_id}", topic.name());
        ensure!(is_cancelled, TooLate, "the message has already been delivered");
        Ok(())
    }
}

fn fills_a_frame(loaded: &LoadedTimers) -> bool {
    loaded.timers().len() >= MAX_CANCELLED || loaded.size() >= MAX_CANCELLED_BYTES
}

/// The newest timers with a key that lie before a position, pending or not. Blocks.
fn load_with_key(engine: &Engine, topic: TopicId, key: &Key, before: Position) -> Result<LoadedTimers> {
    let mut loaded = LoadedTimers::default();
    let mut decoded = Ok(());
    KeySearch { topic, key, kind: RecordKind::Timer, times_ms: ANY_TIME }.run(engine.store(), |record| {
        if record.position() < before {
            decoded = loaded.push(engine, &record);
        }
        if decoded.is_err() || fills_a_frame(&loaded) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    decoded?;
    Ok(loaded)
}

/// Returns whether any of the timers is cancelled, by this call or an earlier one.
fn cancel_loaded(step: &mut Step<'_>, topic: &Topic, loaded: &LoadedTimers) -> Result<bool> {
    let mut is_cancelled = false;
    for own in loaded.timers() {
        if step.batch.is_pending(own.timer) {
            let had_room = step.batch.recall(own.timer);
            ensure!(had_room, Busy, "too many recalled timers are still ahead of their time");
            dedup::release_key(step, topic, loaded.draft(own), own.timer.position);
        }
        is_cancelled |= step.batch.is_recalled(own.timer);
    }
    Ok(is_cancelled)
}
