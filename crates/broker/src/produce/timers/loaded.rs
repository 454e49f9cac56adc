//! Timers whose messages have been read, so that the sequencer can fire or recall them without I/O.

use ogive_model::message::{Message, property};
use ogive_model::{QueueId, Result, name};
use ogive_store::{Record, Timer};

use crate::engine::{Engine, Step, expiry};
use crate::produce::append::enqueue;
use crate::produce::delay::without_relative_delays;
use crate::produce::draft::{Draft, Drafts, Slot};

/// One frame fires no more timers once it has this many bytes.
pub(super) const BYTES_A_FRAME: usize = 2 << 20;

pub(super) struct LoadedTimer {
    pub timer: Timer,
    queue: QueueId,
    slot: Slot,
}

#[derive(Default)]
pub(super) struct LoadedTimers {
    drafts: Drafts,
    timers: Vec<LoadedTimer>,
}

impl LoadedTimers {
    pub fn timers(&self) -> &[LoadedTimer] {
        &self.timers
    }

    /// About what their messages add to a frame.
    pub fn size(&self) -> usize {
        self.drafts.size()
    }

    pub fn draft(&self, loaded: &LoadedTimer) -> Draft<'_> {
        self.drafts.get(&loaded.slot)
    }

    /// Adds a timer's record, with its message as it will be delivered.
    pub fn push(&mut self, engine: &Engine, record: &Record<'_>) -> Result<()> {
        let message = Message::decode(&mut record.payload())?;
        let mut corrected = None;
        if message.topic.starts_with(name::RETRY_PREFIX) && message.property(property::EXPIRES_AT_MS).is_some() {
            // The clock may have been set while the retry waited.
            corrected = expiry::properties_of_copy(engine, &message);
        }
        let properties = &without_relative_delays(corrected.as_deref().unwrap_or(message.properties));
        let slot = self.drafts.push(&Message { properties, ..message }, &engine.settings())?;
        if let Some(timer) = record.timer() {
            self.timers.push(LoadedTimer { timer, queue: record.queue(), slot });
        }
        Ok(())
    }

    /// Puts a timer's message into its queue, unless its topic has been deleted.
    pub fn fire(&self, step: &mut Step<'_>, loaded: &LoadedTimer) {
        if let Some(topic) = step.state.topics.by_id(loaded.queue.topic).cloned() {
            enqueue(step, &topic, topic.readable_queue(loaded.queue.queue), self.draft(loaded));
            topic.traffic().counts.fired += 1;
        }
    }

    pub fn count_as_fired(&self, step: &Step<'_>) {
        step.activity.lock().fired.add(step.uptime, self.timers.len(), self.size());
    }
}
