//! Reading a topic as an operator does: across its queues, in the order of the log, and without a group.

use std::ops::{ControlFlow, Range, RangeInclusive};

use ogive_store::{Entry, Kind, QueueId, Wait};

use crate::lookup::Copy;
use crate::{Boundary, Broker, Key, Result};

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
    pub offset: u64,
    /// Their places in the log.
    pub positions: Range<u64>,
    /// Their store times.
    pub times_ms: RangeInclusive<i64>,
    /// Take the oldest of them, in place of the newest.
    pub forward: bool,
    /// How many at most.
    pub count: usize,
}

impl Broker {
    /// Messages in the wire layout, oldest first if `forward` and otherwise newest first. Blocks.
    pub fn browse(&self, topic: &str, browse: &Browse) -> Result<Vec<u8>> {
        let topic = self.state.read().topics.existing(topic)?.clone();
        let queues = browse.queue.map(|queue| topic.existing_queue(queue)).transpose()?;
        // Whoever follows a topic by position must not miss what is committed while the queues are looked at.
        let positions = browse.positions.start..browse.positions.end.min(self.store.committed());
        let (browse, mut entries) = (&Browse { positions, ..browse.clone() }, Vec::new());
        let mut add = |more: Vec<Entry>| {
            entries.extend(more.into_iter().filter(|entry| !entry.is_lost()));
            entries.sort_by_key(|entry: &Entry| if browse.forward { entry.position } else { !entry.position });
            entries.truncate(browse.count);
        };
        if let Some(key) = &browse.key {
            let mut found = false;
            for kind in [Kind::Queued, Kind::Timer, Kind::Held] {
                let mut positions = Vec::new();
                self.each_with_key(topic.id, &Key::Either(key.clone()), &browse.times_ms, kind, |record| {
                    let is_kept =
                        |offset| offset >= browse.offset && self.store.bounds(record.queue()).contains(&offset);
                    let is_here = queues.is_none_or(|queue| queue == record.queue());
                    if is_here && browse.positions.contains(&record.position()) && record.offset().is_none_or(is_kept) {
                        positions.push(record.position());
                    }
                    // They come newest first, so the oldest are known only at the end.
                    positions.drain(..positions.len().saturating_sub(browse.count));
                    let is_enough = positions.len() == browse.count && !browse.forward;
                    if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                found |= !positions.is_empty();
                add(positions.into_iter().map(|at| self.store.entry_at(at, Wait::Yes)).collect::<Result<_, _>>()?);
                if found {
                    break;
                }
            }
        } else {
            for queue in topic.queues().filter(|queue| queues.is_none_or(|only| only == *queue)) {
                add(self.candidates(queue, browse)?);
            }
        }
        let mut messages = Vec::new();
        for entry in entries {
            if messages.len() < MAX_BYTES {
                messages.extend(self.store.read_one(entry, Wait::Yes, Copy::of)?.bytes);
            }
        }
        Ok(messages)
    }

    fn candidates(&self, queue: QueueId, browse: &Browse) -> Result<Vec<Entry>> {
        let Browse { positions, times_ms, .. } = browse;
        let (mut start, mut end) = (self.offset_from(queue, positions.start)?, self.offset_from(queue, positions.end)?);
        start = start.max(browse.offset);
        if *times_ms.start() > i64::MIN {
            start = start.max(self.search_time(queue, *times_ms.start(), Boundary::Lower)?);
        }
        if let Some(after_ms) = times_ms.end().checked_add(1) {
            end = end.min(self.search_time(queue, after_ms, Boundary::Lower)?);
        }
        let count = end.saturating_sub(start).min(browse.count as u64);
        let (first, mut entries) = (if browse.forward { start } else { end - count }, Vec::new());
        while let (left @ 1.., at) = (count - entries.len() as u64, first + entries.len() as u64) {
            let more = self.store.entries(queue, at, left as u32, Wait::Yes)?;
            if more.is_empty() {
                break;
            }
            entries.extend(more);
        }
        Ok(entries)
    }

    /// The first offset whose message lies at or after a position. The usual answers are the queue's two ends.
    fn offset_from(&self, queue: QueueId, position: u64) -> Result<u64> {
        let Range { start: mut low, end: mut high } = self.store.bounds(queue);
        let mut probe = high.saturating_sub(1);
        while low < high && position > 0 {
            let entry = self.store.entries(queue, probe, 1, Wait::Yes)?.pop();
            if entry.is_none_or(|entry| entry.position < position) {
                low = probe + 1
            } else {
                high = probe
            }
            probe = low.midpoint(high);
        }
        Ok(low)
    }
}
