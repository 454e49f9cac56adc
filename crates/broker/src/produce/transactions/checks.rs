//! Asking producers about half messages whose verdict has not come, and giving up on them in the end.

use std::sync::Arc;

use ogive_model::message::{Message, property, system_flag};
use ogive_model::{Position, Result, name};
use ogive_node::clock;
use ogive_store::Wait;

use crate::definitions::topic_changes::ensure_topic;
use crate::engine::reads::StoredMessage;
use crate::engine::{Engine, Pending, Step};
use crate::produce::append::enqueue;
use crate::produce::draft::OwnedDraft;
use crate::state::Change;
use crate::state::transactions::{HalfMessage, NEVER};

/// How many are asked about before timers get their turn.
const CHECKS_A_ROUND: usize = 256;

/// What became of a check that was due.
enum Check {
    Asked,
    /// It reached no producer, and is not counted.
    NobodyAsked,
    /// The half message had run out of checks.
    GivenUp,
}

/// Makes the checks that are due, and returns when to look again. Blocks on the disk.
pub(super) async fn check_due(engine: &Arc<Engine>) -> Result<i64> {
    let now_ms = engine.now_ms();
    let (due, next_ms) = find_due(engine, now_ms);
    if due.is_empty() {
        return Ok(next_ms.max(now_ms + 1));
    }

    let next_check_ms = clock::after(now_ms, engine.settings().transaction_check_interval);
    let mut checked = Vec::new();
    for (position, half) in due {
        let checks = match check(engine, position, &half).await {
            Ok(Check::Asked) => half.checks + 1,
            Ok(Check::NobodyAsked) => half.checks,
            Ok(Check::GivenUp) => continue,
            Err(error) => {
                tracing::error!(%position, %error, "cannot ask about a transaction");
                half.checks
            }
        };
        checked.push((position, HalfMessage { checks, next_check_ms, ..half }));
    }
    let logged = engine.write(0, |step| {
        for (position, half) in checked {
            note_check(step, position, half);
        }
        Ok(())
    });
    logged.await?;
    Ok(now_ms)
}

/// One round's worth of the half messages whose check is due, and when the earliest check is.
fn find_due(engine: &Engine, now_ms: i64) -> (Vec<(Position, HalfMessage)>, i64) {
    let state = engine.state();
    if !state.clock_jumps.is_steady(now_ms, engine.uptime()) {
        // Their times are by the old clock until the ticker has logged the jump.
        return (Vec::new(), NEVER);
    }
    let committed = engine.store().committed();
    let due = state.transactions.due(now_ms).filter(|(position, _)| *position < committed).take(CHECKS_A_ROUND);
    (due.map(|(position, half)| (position, half.clone())).collect(), state.transactions.next_check_ms())
}

async fn check(engine: &Arc<Engine>, position: Position, half: &HalfMessage) -> Result<Check> {
    let producers = engine.members().producers(&half.producer_group);
    let is_exhausted = half.checks >= engine.settings().transaction_check_max;
    if producers.is_empty() && !is_exhausted {
        return Ok(Check::NobodyAsked);
    }

    let stored = StoredMessage::read_at(engine.store(), position, Wait::Yes)?;
    let mut message = stored.message()?;
    let counted = property::with(message.properties, &[(property::CHECKS, &(half.checks + 1).to_string())]);
    if counted.len() <= property::MAX_BYTES {
        message.properties = &counted;
    }
    if is_exhausted {
        give_up(engine, position, half, &message)?.await?;
        return Ok(Check::GivenUp);
    }

    // Each check starts at another producer, in case one does not answer.
    let first = (position.0 as usize + half.checks as usize) % producers.len();
    for producer in producers.iter().cycle().skip(first).take(producers.len()) {
        if producer.connection.channel().check_transaction(engine.name(), &message) {
            return Ok(Check::Asked);
        }
    }
    Ok(Check::NobodyAsked)
}

/// Notes when to ask again, unless the verdict has come since.
fn note_check(step: &mut Step<'_>, position: Position, half: HalfMessage) {
    let Some(before) = step.state.transactions.get(position) else { return };
    // Giving up has happened even if its write failed, since a frame that found the disk full is kept.
    if before.is_given_up() {
        return;
    }
    if before.checks == half.checks {
        // Nobody was asked. A dead producer group must not fill the log with that.
        step.state.transactions.postpone_check(position, half.next_check_ms);
    } else {
        step.change(Change::Undecided { position, half });
    }
}

/// Stops asking, and lists the message where operators look. It stays undecided, so a verdict still settles it.
fn give_up(engine: &Arc<Engine>, position: Position, half: &HalfMessage, message: &Message<'_>) -> Result<Pending<()>> {
    let system_flag = message.system_flag & !system_flag::TRANSACTION;
    let listed = Message { topic: name::UNDECIDED_TOPIC, system_flag, half_position: position, ..*message };
    let draft = OwnedDraft::new(&listed, &engine.settings())?;
    engine.check_room_for_copies(draft.size())?;

    let id = message.offset_id();
    let half = HalfMessage { next_check_ms: NEVER, ..half.clone() };
    Ok(engine.write(draft.size(), move |step| {
        let topic = ensure_topic(step, name::UNDECIDED_TOPIC, 1)?;
        if step.state.transactions.get(position).is_none() {
            return Ok(());
        }
        let checks = half.checks;
        step.change(Change::Undecided { position, half });
        enqueue(step, &topic, 0, draft.get());
        let topic = topic.name();
        tracing::warn!(%id, checks, %topic, "a transaction has no verdict after its checks, and is listed");
        Ok(())
    }))
}
