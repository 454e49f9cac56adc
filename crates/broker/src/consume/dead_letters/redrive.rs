//! Giving dead letters back to their group.
//!
//! A redrive is part of the state, so it goes on after a restart or a failover. Each frame of it copies some letters
//! and trims them from their queue, so each is given back exactly once.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::{Message, property};
use ogive_model::{Error, ErrorKind, Offset, QueueId, Result, TopicId, ensure, name};
use ogive_store::{Error as StoreError, Record, Wait};

use crate::definitions::groups::ensure_retry_topic;
use crate::engine::{Engine, Pending, Step};
use crate::produce::append::enqueue;
use crate::produce::draft::{Draft, Drafts, Slot};
use crate::state::Change;
use crate::state::leases::{OrderKey, PopEvent, REDRIVE_QUEUE, Unsettled};
use crate::state::redrives::RunningRedrive;

const LETTERS_A_FRAME: u32 = 256;
const BYTES_A_FRAME: usize = 2 << 20;
/// The letters of a group that pops are state in memory, so its redrive waits while so many are undelivered.
const MAX_UNDELIVERED: usize = 4096;
/// How soon a redrive that waits for its rate is looked at again. One that waits for room has the scheduler's round.
const PAUSE_MS: i64 = 20;
/// The operator wants a letter delivered, however old it is.
const NO_EXPIRY: [(&str, &str); 3] =
    [(property::EXPIRES_AT_MS, ""), (property::EXPIRES_AFTER_MS, ""), (property::RETRY_EXPIRES_AT_MS, "")];

/// How a letter returns.
enum Way {
    /// An import or a repair has lost it.
    Lost,
    ToRetryTopic(Slot),
    /// The group pops this topic, and reads no retry topic.
    ToPoppedTopic {
        slot: Slot,
        topic: TopicId,
        order_key: Option<OrderKey>,
    },
}

/// One frame's worth of letters from one queue.
#[derive(Default)]
struct Letters {
    drafts: Drafts,
    letters: Vec<(Offset, Way)>,
    /// Why the letter after these can never be given back.
    failure: Option<Error>,
}

/// Takes each redrive one frame further, and returns when to look again. Blocks on the disk.
pub(super) async fn advance_all(engine: &Arc<Engine>) -> Result<i64> {
    let now_ms = engine.now_ms();
    let mut next_ms = i64::MAX;
    let mut writes = Vec::new();
    let redrives = engine.state().redrives.to_vec();
    for (group, RunningRedrive { redrive, limiter }) in redrives {
        let Some((queue, offsets)) = redrive.left(|queue| engine.store().bounds(queue)).next() else {
            writes.push(end_if_done(engine, group));
            continue;
        };
        let most = limiter.as_ref().map_or(LETTERS_A_FRAME, |limiter| limiter.turn_size().min(LETTERS_A_FRAME));
        let count = (offsets.end - offsets.start).min(most.into()) as u32;
        if limiter.is_some_and(|limiter| limiter.reserve(count, engine.uptime(), Duration::ZERO).is_none()) {
            next_ms = now_ms + PAUSE_MS;
        } else if engine.check_room_for_sends().is_ok() {
            writes.push(advance(engine, group, queue, offsets.start, count));
        }
    }

    // All are waited for even if one fails, so that the next round does not read the same letters again.
    let mut results = Vec::new();
    for write in writes {
        results.push(write.await);
    }
    let given: usize = results.into_iter().sum::<Result<_>>()?;
    Ok(if given > 0 { now_ms } else { next_ms })
}

/// It gives back no letters, and so returns zero.
fn end_if_done(engine: &Arc<Engine>, group: String) -> Pending<usize> {
    engine.write(0, move |step| {
        // It may have been replaced, or reach letters that are not committed yet.
        let redrive = step.state.redrives.get(&group);
        if redrive.is_some_and(|redrive| redrive.count(|queue| step.batch.bounds(queue)) == 0) {
            step.change(Change::Redrive { group, redrive: None });
        }
        Ok(0)
    })
}

/// Gives back up to `count` letters from `offset` on, and returns how many. Blocks on the disk.
fn advance(engine: &Arc<Engine>, group: String, queue: QueueId, offset: Offset, count: u32) -> Pending<usize> {
    let generation = engine.generation();
    let mut letters = Letters::default();
    match letters.read(engine, &group, queue, offset, count) {
        Ok(()) | Err(StoreError::Expired) => {}
        // The letters before it are given back, and the next round tries it again: a replica may have mended it.
        Err(error) => engine.report_damage(&error),
    }
    engine.write(letters.drafts.size(), move |step| {
        ensure!(step.generation == generation, Busy, "the log was cut back during a redrive");
        match letters.give_back(step, &group, queue) {
            Ok(given) => Ok(given),
            Err(error) => {
                tracing::error!(group, %offset, %error, "a redrive has stopped at one of its dead letters");
                step.change(Change::Redrive { group, redrive: None });
                Ok(0)
            }
        }
    })
}

impl Letters {
    fn read(
        &mut self,
        engine: &Engine,
        group: &str,
        queue: QueueId,
        offset: Offset,
        count: u32,
    ) -> Result<(), StoreError> {
        let entries = engine.store().entries(queue, offset, count, Wait::Yes)?;
        let mut next = offset;
        engine.store().read(&entries, Wait::Yes, |record| {
            match self.draft(engine, group, &record) {
                Ok(way) => self.letters.push((next, way)),
                Err(error) => self.failure = Some(error),
            }
            next += 1;
            let is_done = self.failure.is_some() || self.drafts.size() >= BYTES_A_FRAME;
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }

    fn draft(&mut self, engine: &Engine, group: &str, record: &Record<'_>) -> Result<Way> {
        if record.payload().is_empty() {
            return Ok(Way::Lost);
        }
        let dead = Message::decode(&mut record.payload()).map_err(|error| ErrorKind::Failed.because(error))?;
        let origin = dead.property(property::RETRY_TOPIC);
        let first_topic = origin.unwrap_or(dead.topic);
        let mut properties = property::with(dead.properties, &NO_EXPIRY);
        if origin.is_none() && name::group_of(first_topic).is_none() {
            property::push(&mut properties, property::RETRY_TOPIC, first_topic);
        }

        let retry_topic = name::retry_topic(group);
        let popped = popped_topic(engine, group, &retry_topic, first_topic);
        let topic = if popped.is_some() { first_topic } else { &retry_topic };
        let message = Message { topic, properties: &properties, reconsume_times: 0, ..dead };
        let slot = self.drafts.push(&message, &engine.settings())?;
        let Some(topic) = popped else { return Ok(Way::ToRetryTopic(slot)) };
        Ok(Way::ToPoppedTopic { slot, topic, order_key: dead.property(property::LITE_TOPIC).map(OrderKey::of_name) })
    }

    /// Returns how many were given back. An error ends the redrive.
    fn give_back(self, step: &mut Step<'_>, group: &str, queue: QueueId) -> Result<usize> {
        if self.letters.is_empty()
            && let Some(failure) = self.failure
        {
            return Err(failure);
        }
        let Some(redrive) = step.state.redrives.get(group) else { return Ok(0) };
        let left = redrive.left(|queue| step.batch.bounds(queue)).find(|(own, _)| *own == queue);
        let settings = &step.state.groups.existing(group)?.clone().settings;
        if self.letters.iter().any(|(_, way)| matches!(way, Way::ToRetryTopic(_))) {
            ensure_retry_topic(step, settings)?;
        }
        // The letters may have been purged since they were read.
        let Some((_, left)) = left else { return Ok(0) };

        let mut given = 0;
        let mut start = left.start;
        for (offset, way) in self.letters.iter().filter(|(offset, _)| left.contains(offset)) {
            match way {
                Way::Lost => {}
                Way::ToRetryTopic(slot) => {
                    // It was created above, so this cannot fail between two letters.
                    let topic = ensure_retry_topic(step, settings)?;
                    let queue = offset.0 as u32 % settings.retry_queues.max(1);
                    enqueue(step, &topic, topic.readable_queue(queue), self.drafts.get(slot));
                }
                Way::ToPoppedTopic { slot, topic, order_key } => {
                    if !admit_letter(step, group, *topic, *order_key, self.drafts.get(slot)) {
                        break;
                    }
                }
            }
            given += 1;
            start = *offset + 1;
        }
        if given > 0 {
            step.batch.trim(queue, start);
        }
        Ok(given)
    }
}

/// The id of a letter's first topic, if the group has popped that and no member reads the retry topic.
fn popped_topic(engine: &Engine, group: &str, retry_topic: &str, first_topic: &str) -> Option<TopicId> {
    let state = engine.state();
    let rosters = engine.members().read();
    if rosters.group(group).is_some_and(|roster| roster.topics().any(|topic| topic == retry_topic)) {
        return None;
    }
    let id = state.topics.get(first_topic)?.id;
    state.leases.get(group, id)?;
    Some(id)
}

/// Stores a letter where only its own group pops it. False if it must wait.
fn admit_letter(step: &mut Step<'_>, group: &str, id: TopicId, order_key: Option<OrderKey>, draft: Draft<'_>) -> bool {
    let (Some(topic), Some(leases)) = (step.state.topics.by_id(id).cloned(), step.state.leases.get(group, id)) else {
        return false;
    };
    if leases.is_full() || leases.queue(REDRIVE_QUEUE).is_some_and(|own| own.fresh().len() >= MAX_UNDELIVERED) {
        return false;
    }
    let offset = enqueue(step, &topic, REDRIVE_QUEUE, draft).offset;
    let messages = vec![(offset, Unsettled::new(draft.bytes.len() as u32, order_key))];
    let event = PopEvent::Admitted { queue: REDRIVE_QUEUE, cursor: offset + 1, messages };
    step.change(Change::Popped { group: group.into(), topic: id, event });
    true
}
