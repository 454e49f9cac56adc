//! What has become of one message in each group, pieced together from offsets, leases, retries and dead letters.

mod copies;
mod group;

use std::sync::Arc;

use ogive_model::message::Message;
use ogive_model::{Position, Result};
use ogive_store::{RecordKind, Wait};

use self::copies::MessageCopy;
pub use self::group::{DeliveryStatus, GroupHistory};
use super::backlog::Backlogs;
use crate::consume::commits::Commits;
use crate::consume::offsets::Offsets;
use crate::engine::Engine;
use crate::engine::reads::{StoredMessage, unqueued_at};

/// A history tells of no more groups than this.
const MAX_GROUPS: usize = 1000;

/// Whether consumers can see a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It is in its queue.
    Queued,
    /// Its timer is due at this time.
    Scheduled(i64),
    /// Its transaction has no verdict.
    Undecided,
    /// It was recalled or rolled back, or what was delivered of it is gone.
    Withdrawn,
}

/// What has become of a message.
#[derive(Debug, Clone)]
pub struct History {
    /// The message in its stored layout. For a delayed or half message that has since been delivered, it is the
    /// delivered copy.
    pub message: Vec<u8>,
    /// Whether consumers can see it.
    pub phase: Phase,
    /// When the shard took it, which for such a copy is before its store time.
    pub accepted_ms: i64,
    /// There is one for each group that reads the topic, once it is queued.
    pub groups: Vec<GroupHistory>,
}

/// Pieces together the histories of a shard's messages.
pub struct Histories {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    offsets: Arc<Offsets>,
    backlogs: Arc<Backlogs>,
}

impl Histories {
    pub(crate) fn new(
        engine: Arc<Engine>,
        commits: Arc<Commits>,
        offsets: Arc<Offsets>,
        backlogs: Arc<Backlogs>,
    ) -> Self {
        Self { engine, commits, offsets, backlogs }
    }

    /// The history of the message of `topic` at a position, if there is one. Blocks.
    pub fn of(&self, topic: &str, position: Position) -> Result<Option<History>> {
        let store = self.engine.store();
        let id = self.engine.state().topics.existing(topic)?.id;
        let queued = store.queued_at(position, Wait::Yes)?;
        let Some(entry) = queued.or_else(|| unqueued_at(store, position)) else { return Ok(None) };
        let mut stored = StoredMessage::read(store, entry, Wait::Yes)?;
        if stored.queue.topic != id {
            return Ok(None);
        }

        let message = stored.message()?;
        let unqueued = copies::find(&self.engine, topic, &message, &[RecordKind::Timer, RecordKind::Held])?;
        let accepted_ms = unqueued.iter().map(|copy| copy.stored_ms).fold(message.stamp.stored_ms, i64::min);
        let mut phase = Phase::Queued;
        if queued.is_none() {
            if let Some(waiting) = self.waiting_phase(position, &unqueued) {
                phase = waiting;
            } else if let Some(delivered) = self.delivered_copy(topic, &message, position)? {
                stored = delivered;
            } else {
                phase = Phase::Withdrawn;
            }
        }

        let mut groups = Vec::new();
        if phase == Phase::Queued {
            let message = stored.message()?;
            for group in self.offsets.groups_reading(topic).into_iter().take(MAX_GROUPS) {
                groups.push(self.in_group(group, stored.queue, &message)?);
            }
        }
        Ok(Some(History { message: stored.bytes, phase, accepted_ms, groups }))
    }

    /// What a delayed or half message still waits for, if anything.
    fn waiting_phase(&self, position: Position, unqueued: &[MessageCopy]) -> Option<Phase> {
        if self.engine.state().transactions.get(position).is_some() {
            return Some(Phase::Undecided);
        }
        let timer =
            unqueued.iter().filter_map(|copy| copy.timer).find(|timer| self.engine.store().is_pending(*timer))?;
        Some(Phase::Scheduled(timer.due_ms))
    }

    /// What the delayed or half message at `position` has put into its queue.
    fn delivered_copy(&self, topic: &str, message: &Message<'_>, position: Position) -> Result<Option<StoredMessage>> {
        let queued = copies::find(&self.engine, topic, message, &[RecordKind::Queued])?;
        let Some(delivered) = queued.iter().find(|copy| copy.position > position) else { return Ok(None) };
        Ok(Some(StoredMessage::read_at(self.engine.store(), delivered.position, Wait::Yes)?))
    }
}
