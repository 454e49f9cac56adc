//! Transactions: a half message that nobody sees, then a verdict. The first verdict wins.
//!
//! A commit copies the message into its queue and forgets the half in one frame, so it is delivered exactly once.

mod checks;

use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::{Message, property, system_flag};
use ogive_model::{Error, ErrorKind, Position, QueueId, Result, ensure, name};
use ogive_node::members::MAX_PRODUCER_GROUP_BYTES;
use ogive_node::{Connection, Settings, clock};

use super::append::{enqueue_when_due, hold};
use super::dedup;
use super::delay::Delay;
use super::draft::{Draft, OwnedDraft};
use crate::engine::reads::StoredMessage;
use crate::engine::{Engine, Step};
use crate::state::dedup::Stored;
use crate::state::transactions::{HalfMessage, NEVER};
use crate::state::{Change, Topic};

/// A producer's decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The message is to be delivered.
    Commit,
    /// It is never to be delivered.
    Rollback,
}

/// A committed message, ready for its queue.
struct Committed {
    draft: OwnedDraft,
    due_ms: Option<i64>,
}

/// A shard's transactions.
pub struct Transactions {
    engine: Arc<Engine>,
}

impl Transactions {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Asks producers about the half messages that have waited long enough, and returns when to look again. Blocks on
    /// the disk.
    pub(crate) async fn check(&self) -> Result<i64> {
        checks::check_due(&self.engine).await
    }

    /// Carries out a verdict on the half message at `position`. Any `ids` that the producer gives must include the
    /// message's own, because a position that was never flushed can be used again after a power cut.
    pub async fn decide(
        &self,
        connection: &Connection,
        position: Position,
        producer_group: &str,
        ids: &[&str],
        verdict: Verdict,
    ) -> Result<()> {
        self.check_decider(position, producer_group)?;
        let stored = self.read_half(connection, position).await?;
        let half = stored.message()?;
        let is_own = |id: &&str| half.property(property::UNIQUE_ID) == Some(id) || half.offset_id() == *id;
        let is_meant = ids.is_empty() || ids.iter().any(is_own);
        ensure!(is_meant, Invalid, "the transaction at position {position} has another id");

        let committed = match verdict {
            Verdict::Commit => Some(self.draft_commit(&half, position)?),
            Verdict::Rollback => None,
        };
        let bytes = committed.as_ref().map_or(0, |committed| committed.draft.size());
        self.engine.check_room_for_copies(bytes)?;
        let queue = stored.queue;
        self.engine.write(bytes, move |step| log_verdict(step, position, queue, committed)).await
    }

    /// Gives an undecided transaction all its checks anew. If it had run out of them, the first is due at once.
    /// `position` is that of its half message, or of the copy that lists it in [`name::UNDECIDED_TOPIC`].
    pub async fn resume_checks(&self, connection: &Connection, position: Position) -> Result<()> {
        let position = self.half_named_by(connection, position).await?;
        let resumed = self.engine.write(0, move |step| {
            let half = step.state.transactions.get(position).ok_or_else(|| already_decided(position))?;
            let next_check_ms = if half.is_given_up() { step.now_ms } else { half.next_check_ms };
            let half = HalfMessage { checks: 0, next_check_ms, ..half.clone() };
            step.effects.schedule_at(next_check_ms);
            step.change(Change::Undecided { position, half });
            Ok(())
        });
        resumed.await
    }

    /// Refuses a verdict unless a committed half message at `position` waits for one from this producer group.
    fn check_decider(&self, position: Position, group: &str) -> Result<()> {
        let state = self.engine.state();
        let Some(half) = state.transactions.get(position) else { return Err(already_decided(position)) };
        if position >= self.engine.store().committed() {
            return Err(already_decided(position));
        }
        ensure!(
            *half.producer_group == *group,
            Forbidden,
            "the transaction at position {position} is not group {group}'s"
        );
        Ok(())
    }

    async fn read_half(&self, connection: &Connection, position: Position) -> Result<StoredMessage> {
        self.engine.read(connection, move |engine, wait| StoredMessage::read_at(engine.store(), position, wait)).await
    }

    fn draft_commit(&self, half: &Message<'_>, position: Position) -> Result<Committed> {
        let settings = self.engine.settings();
        let system_flag = half.system_flag & !system_flag::TRANSACTION | system_flag::COMMITTED;
        // Without its producer group it is no half message to whoever sends it on.
        let properties = &property::with(half.properties, &[(property::PRODUCER_GROUP, "")]);
        let draft = OwnedDraft::new(&Message { system_flag, half_position: position, properties, ..*half }, &settings)?;
        // If the settings have come to forbid its delay, the commit stands and the message is delivered at once.
        let due_ms = Delay::of(half.properties).due_ms(&settings, || self.engine.now_ms()).unwrap_or(None);
        Ok(Committed { draft, due_ms })
    }

    /// The position of the half message that the message at `position` lists, or else `position` itself.
    async fn half_named_by(&self, connection: &Connection, position: Position) -> Result<Position> {
        let Some(stored) = self.engine.message_at(connection, position).await? else { return Ok(position) };
        let listed = stored.message()?;
        if listed.topic != name::UNDECIDED_TOPIC {
            return Ok(position);
        }
        let half_position = listed.half_position;
        if self.engine.state().transactions.get(half_position).is_none() {
            return Err(already_decided(half_position));
        }
        // An imported copy names a position in another log.
        let half = self.read_half(connection, half_position).await?;
        if half.message()?.property(property::UNIQUE_ID) != listed.property(property::UNIQUE_ID) {
            return Err(already_decided(half_position));
        }
        Ok(half_position)
    }
}

/// Which producer group decides a half message, and how long before it is first asked.
pub(super) fn terms_of_half(message: &Message<'_>, settings: &Settings) -> Result<(Arc<str>, Duration)> {
    ensure!(!settings.refuse_transactions, Forbidden, "rejectTransactionMessage is set");
    let group = message.property(property::PRODUCER_GROUP).filter(|group| group.len() <= MAX_PRODUCER_GROUP_BYTES);
    let Some(group) = group else {
        return Err(ErrorKind::BadMessage.because("a half message names its producer group in PGROUP"));
    };
    let immunity = message.property(property::CHECK_IMMUNITY_SECONDS).and_then(|seconds| seconds.parse().ok());
    Ok((group.into(), immunity.map_or(settings.transaction_timeout, Duration::from_secs)))
}

/// Stores a half message, and notes that it waits for a verdict.
pub(super) fn store_half(
    step: &mut Step<'_>,
    topic: &Topic,
    queue: u32,
    producer_group: &Arc<str>,
    first_check: Duration,
    draft: Draft<'_>,
) -> Result<Stored> {
    step.state.transactions.check_room(producer_group)?;
    Ok(dedup::store_once(step, topic, dedup::half_key(topic, draft), |step| {
        let stored = hold(step, topic, queue, draft);
        let next_check_ms = clock::after(step.now_ms, first_check).min(NEVER - 1);
        let half = HalfMessage { topic: topic.id, producer_group: producer_group.clone(), checks: 0, next_check_ms };
        step.effects.schedule_at(next_check_ms);
        step.change(Change::Undecided { position: stored.position, half });
        stored
    }))
}

/// Ends a transaction, by a commit or else by a rollback.
fn log_verdict(step: &mut Step<'_>, position: Position, queue: QueueId, committed: Option<Committed>) -> Result<()> {
    let (Some(_), Some(topic)) = (step.state.transactions.get(position), step.state.topics.by_id(queue.topic)) else {
        return Err(already_decided(position));
    };
    let topic = topic.clone();
    step.change(Change::Decided { position });
    let Some(Committed { draft, due_ms }) = committed else {
        topic.traffic().counts.rolled_back += 1;
        return Ok(());
    };
    topic.traffic().counts.committed += 1;
    let draft = draft.get();
    let queue = topic.readable_queue(queue.queue);
    dedup::store_once(step, &topic, dedup::key(&topic, draft), |step| {
        enqueue_when_due(step, &topic, queue, due_ms, draft)
    });
    Ok(())
}

fn already_decided(position: Position) -> Error {
    ErrorKind::TooLate.because(format!("no transaction at position {position} is waiting for a verdict"))
}
