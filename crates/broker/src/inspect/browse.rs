//! Reading a topic as an operator does: across its queues, in the order of the log, and without a group.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::{ControlFlow, Range, RangeInclusive};

use ogive_model::{Offset, Position, QueueId, Result};
use ogive_store::{Entry, Record, RecordKind, Store, Wait};

use crate::engine::reads::{entries_from, entry_of};
use crate::engine::search::{Boundary, Key, KeySearch, midpoint, offset_by_time};
use crate::state::Topic;

/// One answer stops once it has this much.
const MAX_BYTES: usize = 8 << 20;

/// Which of a topic's messages to read.
#[derive(Debug, Clone)]
pub struct Browse {
    /// One queue, or all.
    pub queue: Option<u32>,
    /// Only those with this key or unique id. If none was delivered, the delayed and half messages that have it.
    pub key: Option<String>,
    /// The least offset.
    pub offset: Offset,
    /// Their places in the log.
    pub positions: Range<Position>,
    /// Their store times.
    pub times_ms: RangeInclusive<i64>,
    /// The oldest of them are taken, in place of the newest.
    pub forward: bool,
    /// How many at most.
    pub count: usize,
}

/// Blocks.
pub(super) fn read(store: &Store, topic: &Topic, browse: &Browse) -> Result<Vec<u8>> {
    if let Some(queue) = browse.queue {
        topic.existing_queue(queue)?;
    }
    // Whoever follows a topic by position must not miss what is committed while the queues are looked at.
    let positions = browse.positions.start..browse.positions.end.min(store.committed());
    let browse = &Browse { positions, ..browse.clone() };

    let mut entries = Vec::new();
    if let Some(key) = &browse.key {
        browse.merge(&mut entries, browse.with_key(store, topic, key)?);
    } else {
        for queue in topic.queues().filter(|queue| browse.covers(*queue)) {
            browse.merge(&mut entries, browse.in_queue(store, queue)?);
        }
    }

    let mut messages = Vec::new();
    for entry in entries {
        if messages.len() >= MAX_BYTES {
            break;
        }
        store.read_one(entry, Wait::Yes, |record| messages.extend_from_slice(record.payload()))?;
    }
    Ok(messages)
}

impl Browse {
    fn covers(&self, queue: QueueId) -> bool {
        self.queue.is_none_or(|only| only == queue.queue)
    }

    /// Keeps the first entries of both, in the order of the answer.
    fn merge(&self, entries: &mut Vec<Entry>, more: Vec<Entry>) {
        entries.extend(more.into_iter().filter(|entry| !entry.is_lost()));
        if self.forward {
            entries.sort_by_key(|entry| entry.position);
        } else {
            entries.sort_by_key(|entry| Reverse(entry.position));
        }
        entries.truncate(self.count);
    }

    /// The records with a key, of the first kind that has any.
    fn with_key(&self, store: &Store, topic: &Topic, key: &str) -> Result<Vec<Entry>> {
        let key = &Key::Either(key.into());
        let mut positions = VecDeque::new();
        for kind in [RecordKind::Queued, RecordKind::Timer, RecordKind::Held] {
            KeySearch { topic: topic.id, key, kind, times_ms: self.times_ms.clone() }.run(store, |record| {
                if self.wants(store, &record) {
                    positions.push_back(record.position());
                }
                // They come newest first, so the oldest are known only at the end.
                if positions.len() > self.count {
                    positions.pop_front();
                }
                let is_enough = positions.len() == self.count && !self.forward;
                if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if !positions.is_empty() {
                break;
            }
        }
        positions.into_iter().map(|position| Ok(store.entry_at(position, Wait::Yes)?)).collect()
    }

    fn wants(&self, store: &Store, record: &Record<'_>) -> bool {
        let is_kept = |offset| offset >= self.offset && store.bounds(record.queue()).contains(&offset);
        self.covers(record.queue())
            && self.positions.contains(&record.position())
            && record.offset().is_none_or(is_kept)
    }

    /// The entries of one queue that may be in the answer.
    fn in_queue(&self, store: &Store, queue: QueueId) -> Result<Vec<Entry>> {
        let mut start = offset_from(store, queue, self.positions.start)?.max(self.offset);
        let mut end = offset_from(store, queue, self.positions.end)?;
        if *self.times_ms.start() > i64::MIN {
            start = start.max(offset_by_time(store, queue, *self.times_ms.start(), Boundary::Lower)?);
        }
        if let Some(after_ms) = self.times_ms.end().checked_add(1) {
            end = end.min(offset_by_time(store, queue, after_ms, Boundary::Lower)?);
        }
        let count = end.beyond(start).min(self.count as u64).min(u32::MAX.into());
        let first = if self.forward { start } else { end.saturating_sub(count) };
        Ok(entries_from(store, queue, first, count as u32, Wait::Yes)?)
    }
}

/// The first offset whose message lies at or after a position.
fn offset_from(store: &Store, queue: QueueId, position: Position) -> Result<Offset> {
    let Range { start: mut low, end: mut high } = store.bounds(queue);
    // The usual answers are the queue's two ends, so those are tried first.
    if position == Position::ZERO {
        return Ok(low);
    }
    let mut probe = high.saturating_sub(1);
    while low < high {
        if entry_of(store, queue, probe, Wait::Yes)?.is_none_or(|entry| entry.position < position) {
            low = probe + 1;
        } else {
            high = probe;
        }
        probe = midpoint(low, high);
    }
    Ok(low)
}
