//! What a consumer does with a message that it has popped: acknowledge it, keep it longer, or give it up.

use std::time::Duration;

use ogive_model::{Error, ErrorKind, QueueId, Result, TopicId, ensure, name};
use ogive_node::{Connection, ConnectionId, clock};

use super::Pops;
use super::request::{Attempt, ReceiptHandle};
use crate::definitions::topic_changes::ensure_topic;
use crate::engine::reads::{StoredMessage, entry_of};
use crate::engine::waiters::any_queue;
use crate::engine::{Engine, Pending, Step};
use crate::metrics::PopCounts;
use crate::produce::append::{count_if_dead, enqueue};
use crate::produce::failed;
use crate::state::Change;
use crate::state::leases::{Lease, MAX_INVISIBLE, PopEvent, Run};

/// The leases that were renewed for a client end this long after it has left.
const AFTER_LEAVING: Duration = Duration::from_secs(1);

/// What a handle that is not stale names.
#[derive(PartialEq, Eq)]
enum Named {
    RunningLease,
    SettledMessage,
}

impl Pops {
    /// Settles popped messages, each by itself. Acknowledging one again is no error.
    pub fn acknowledge(&self, group: String, topic: String, handles: Vec<ReceiptHandle>) -> Pending<Vec<Result<()>>> {
        self.engine.write(handles.len() * 64, move |step| {
            let id = match step.state.topics.existing(&topic) {
                Ok(topic) => topic.id,
                Err(error) => return Ok(vec![Err(error); handles.len()]),
            };
            let mut settled = 0;
            let mut results = Vec::with_capacity(handles.len());
            for handle in handles {
                let named = check(step, &group, id, handle);
                if named == Ok(Named::RunningLease) {
                    settle(step, &group, id, handle);
                    settled += 1;
                }
                results.push(named.map(drop));
            }
            if settled > 0 {
                count(step, &group, id, |counts| counts.acknowledged += settled);
            }
            Ok(results)
        })
    }

    /// Has a popped message return after `invisible` from this moment, and gives its new handle.
    pub fn change_invisible_time(
        &self,
        group: String,
        topic: String,
        handle: ReceiptHandle,
        invisible: Duration,
        attempt: Attempt,
    ) -> Pending<ReceiptHandle> {
        self.engine.write(0, move |step| {
            ensure!(invisible <= MAX_INVISIBLE, Invalid, "the invisible time is at most 12 hours");
            let topic = step.state.topics.existing(&topic)?.id;
            if check(step, &group, topic, handle)? != Named::RunningLease {
                return Err(stale(handle));
            }
            count(step, &group, topic, |counts| counts.leases += 1);

            let stamp_ms = step.now_ms.max(handle.stamp_ms + 1);
            let lease = Lease { stamp_ms, until_ms: clock::after(step.now_ms, invisible), holder: None };
            let counted = if attempt == Attempt::Counted { 0 } else { -1 };
            let event = PopEvent::Leased { runs: vec![Run::single(handle.at())], lease, counted };
            step.change(Change::Popped { group, topic, event });
            step.effects.wake(any_queue(topic));
            Ok(ReceiptHandle { stamp_ms, ..handle })
        })
    }

    /// Copies a popped message to its group's dead letters and settles it, in one frame.
    pub async fn dead_letter(
        &self,
        connection: &Connection,
        group: &str,
        topic: &str,
        handle: ReceiptHandle,
    ) -> Result<()> {
        let (queue, deliveries) = deliveries_so_far(&self.engine, group, topic, handle)?;
        let read = move |engine: &Engine, wait| {
            let Some(entry) = entry_of(engine.store(), queue, handle.offset, wait)? else { return Ok(None) };
            StoredMessage::read(engine.store(), entry, wait).map(Some)
        };
        let stored = self.engine.read(connection, read).await?.ok_or_else(|| stale(handle))?;
        let dead_letters = name::dead_letter_topic(group);
        let draft = failed::draft_copy(&self.engine, &stored.message()?, &dead_letters, deliveries as i32)?;

        let group = group.to_owned();
        let topic = topic.to_owned();
        let logged = self.engine.write(draft.size(), move |step| {
            let topic = step.state.topics.existing(&topic)?.id;
            let named = check(step, &group, topic, handle)?;
            let dead_letters = ensure_topic(step, &dead_letters, 1)?;
            if named == Named::RunningLease {
                settle(step, &group, topic, handle);
                enqueue(step, &dead_letters, 0, draft.get());
                count_if_dead(step, &dead_letters, draft.get());
            }
            Ok(())
        });
        logged.await
    }

    /// Lets the messages return that were leased for the life of a connection which has left its group.
    pub(crate) fn release_leases(&self, group: &str, connection: ConnectionId) {
        if !self.engine.state().leases.of_group(group).any(|(_, leases)| leases.has_unsettled()) {
            return;
        }
        let group = group.to_owned();
        drop(self.engine.write(0, move |step| {
            let topics: Vec<TopicId> = step.state.leases.of_group(&group).map(|(topic, _)| topic).collect();
            for topic in topics {
                shorten_leases(step, &group, topic, connection);
            }
            Ok(())
        }));
    }
}

/// The queue of a handle's message, and how often it has been delivered. The sequencer checks the handle itself.
fn deliveries_so_far(engine: &Engine, group: &str, topic: &str, handle: ReceiptHandle) -> Result<(QueueId, u32)> {
    let state = engine.state();
    let queue = state.topics.existing(topic)?.queue(handle.queue);
    let message = state.leases.queue(group, queue).and_then(|leases| leases.get(handle.offset));
    Ok((queue, message.map_or(0, |message| message.deliveries)))
}

fn stale(ReceiptHandle { queue, offset, .. }: ReceiptHandle) -> Error {
    ErrorKind::StaleReceipt
        .because(format!("the receipt for offset {offset} of queue {queue} has expired, or was never given"))
}

/// Refuses a handle whose lease has ended, or was never given.
fn check(step: &Step<'_>, group: &str, topic: TopicId, handle: ReceiptHandle) -> Result<Named> {
    let leases = step.state.leases.queue(group, QueueId { topic, queue: handle.queue }).ok_or_else(|| stale(handle))?;
    // One that is renewed for its client ends only when another pop finds that client gone.
    let runs =
        |lease: Lease| lease.stamp_ms == handle.stamp_ms && (step.now_ms < lease.until_ms || lease.holder.is_some());
    match leases.get(handle.offset) {
        Some(message) if message.lease.is_some_and(runs) => Ok(Named::RunningLease),
        None if handle.offset < leases.cursor() => Ok(Named::SettledMessage),
        _ => Err(stale(handle)),
    }
}

fn settle(step: &mut Step<'_>, group: &str, topic: TopicId, handle: ReceiptHandle) {
    let at = handle.at();
    // That frees the next message with its order key, or makes room where there was none.
    let frees_another =
        step.state.leases.get(group, topic).is_some_and(|leases| {
            leases.is_full() || leases.get(at).is_some_and(|message| message.order_key.is_some())
        });
    if frees_another {
        step.effects.wake(any_queue(topic));
    }
    let event = PopEvent::Settled { runs: vec![Run::single(at)] };
    step.change(Change::Popped { group: group.into(), topic, event });
}

fn count(step: &Step<'_>, group: &str, topic: TopicId, add: impl FnOnce(&mut PopCounts)) {
    if let Some(group) = step.state.groups.get(group) {
        add(&mut group.consumption().entry(topic).or_default().popped);
    }
}

/// Has a connection's leases in one topic end in a moment. They keep their stamps, so their handles still hold.
fn shorten_leases(step: &mut Step<'_>, group: &str, topic: TopicId, connection: ConnectionId) {
    let mut held = Vec::new();
    for (at, message) in step.state.leases.get(group, topic).into_iter().flat_map(|leases| leases.iter()) {
        if let Some(lease) = message.lease
            && lease.holder == Some(connection)
        {
            held.push((lease.stamp_ms, at));
        }
    }
    let until_ms = clock::after(step.now_ms, AFTER_LEAVING);
    for of_one_pop in held.chunk_by(|a, b| a.0 == b.0) {
        let &[(stamp_ms, _), ..] = of_one_pop else { unreachable!("a chunk is never empty") };
        let runs = Run::join(of_one_pop.iter().map(|(_, at)| *at));
        let lease = Lease { stamp_ms, until_ms, holder: Some(connection) };
        step.change(Change::Popped { group: group.into(), topic, event: PopEvent::Leased { runs, lease, counted: 0 } });
        step.effects.wake(any_queue(topic));
    }
}
