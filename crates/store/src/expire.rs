//! Where queues would start without their old messages. The owner decides, and logs that as trims.

use std::ops::Range;

use crate::index::table::Table;
use crate::{Entry, Error, QueueId, Store, Wait};

/// Divides the log into old and young. Store times can be compared only while nobody has set the clock, so it is a
/// time within such a stretch of the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cutoff {
    /// All before them is old, and all after them is young.
    pub positions: Range<u64>,
    /// Within them, what was stored before this is old.
    pub time_ms: i64,
}

impl Cutoff {
    /// By store time alone.
    pub fn at(time_ms: i64) -> Self {
        Self { positions: 0..u64::MAX, time_ms }
    }

    /// Whether a message is old.
    pub fn covers(&self, position: u64, stored_ms: i64) -> bool {
        position < self.positions.start || (position < self.positions.end && stored_ms < self.time_ms)
    }
}

/// A queue that has had a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    /// Which.
    pub queue: QueueId,
    /// The offsets that it holds.
    pub bounds: Range<u64>,
    /// Rises by the size of each message, from some number at the store's opening.
    pub added_bytes: u64,
}

/// What is left of a topic under a limit on its size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fit {
    /// Its size then.
    pub bytes: u64,
    /// The new starts of its queues.
    pub starts: Vec<(QueueId, u64)>,
}

/// A queue's live messages in one part of the log, from an offset on.
type Stretch = (QueueId, u64, Vec<Entry>);

impl Fit {
    /// Takes the newest messages until it has `limit` bytes, and says whether it has.
    fn fill(&mut self, stretches: Vec<Stretch>, limit: u64) -> bool {
        let mut entries: Vec<&Entry> = stretches.iter().flat_map(|(_, _, entries)| entries).collect();
        entries.sort_by_key(|entry| entry.position);
        let last = entries.iter().rev().find(|entry| {
            self.bytes += u64::from(entry.size);
            self.bytes >= limit
        });
        let Some(last) = last else { return false };
        let older = |entries: &[Entry]| entries.partition_point(|entry| entry.position < last.position) as u64;
        self.starts = stretches.iter().map(|(queue, first, entries)| (*queue, first + older(entries))).collect();
        true
    }
}

impl Store {
    /// Whether the open segment holds an old message, which cannot expire until it is closed.
    pub fn is_open_since(&self, cutoff: &Cutoff) -> bool {
        let open = &self.index.read().open;
        open.times_ms.is_some_and(|(first, _)| cutoff.covers(open.base, first))
    }

    /// What makes the oldest sealed segment old that a queue still needs.
    pub fn next_expiry(&self) -> Option<Cutoff> {
        let end = self.index.read().sealed.iter().find(|table| table.survey.lock().is_queued())?.end();
        Some(Cutoff { positions: end..end, time_ms: i64::MIN })
    }

    /// The new start of each queue that has messages in the sealed segments that are old as a whole.
    pub fn expired(&self, cutoff: &Cutoff) -> Result<Vec<(QueueId, u64)>, Error> {
        let sealed = self.index.read().sealed.clone();
        let is_old = |table: &Table| table.times_ms().is_some_and(|(_, last)| cutoff.covers(table.end() - 1, last));
        let old = sealed.iter().rev().skip_while(|table| !is_old(table));
        let Some(newest) = old.into_iter().find(|table| table.survey.lock().is_queued()) else { return Ok(Vec::new()) };
        Ok(self.live_queues(newest)?.into_iter().map(|(row, _)| (row.queue, row.end)).collect())
    }

    /// The queues of the topics that are `wanted`, in order.
    pub fn extents(&self, wanted: impl Fn(u32) -> bool) -> Vec<Extent> {
        let (committed, index) = (self.committed(), self.index.read());
        let queues = index.queues.iter().filter(|(id, _)| wanted(id.topic));
        let extents = queues.map(|(id, queue)| Extent {
            queue: *id,
            bounds: index.bounds(*id, committed),
            added_bytes: queue.added_bytes,
        });
        let mut extents: Vec<_> = extents.collect();
        drop(index);
        extents.sort_unstable_by_key(|extent| extent.queue);
        extents
    }

    /// Keeps the newest messages of one topic's `queues`, up to the one with which they reach `limit` bytes.
    pub fn fit(&self, queues: &[QueueId], limit: u64) -> Result<Fit, Error> {
        let (mut fit, topic) = (Fit::default(), queues.first().map_or(0, |queue| queue.topic));
        let index = self.index.read();
        let in_memory = queues.iter().filter_map(|id| {
            let queue = index.queues.get(id)?;
            let first = queue.next - queue.entries.len() as u64;
            let live = queue.entries.iter().skip(queue.start.saturating_sub(first) as usize);
            Some((*id, first.max(queue.start), live.copied().collect()))
        });
        let (in_memory, sealed) = (in_memory.collect(), index.sealed.clone());
        drop(index);
        let (mut done, mut tables) = (fit.fill(in_memory, limit), sealed.iter().rev());
        while !done && let Some(table) = tables.next() {
            let part = self.with_table(table, Wait::Yes, |_, reader| {
                let (rows, mut fit) = (self.starts(reader.queues_of(topic)?), fit.clone());
                let bytes = fit.bytes + rows.iter().map(|(row, _)| row.bytes).sum::<u64>();
                if bytes < limit && rows.iter().all(|(row, start)| *start <= row.offsets().start) {
                    return Ok((rows.is_empty(), Fit { bytes, ..fit }));
                }
                let stretches = rows.iter().map(|(row, start)| {
                    Ok((row.queue, row.offsets().start.max(*start), reader.entries_of(row, *start, u32::MAX)?))
                });
                Ok((fit.fill(stretches.collect::<Result<_, Error>>()?, limit), fit))
            });
            match part {
                Err(Error::Expired) => {}
                part => (done, fit) = part?,
            }
        }
        fit.starts.retain(|(queue, start)| self.bounds(*queue).start < *start);
        Ok(fit)
    }
}
