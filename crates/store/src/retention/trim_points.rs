//! Where queues would start without their old messages. The owner decides, and logs that as trims.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ogive_model::{Offset, Position, QueueId, TopicId};

use crate::disk::Wait;
use crate::error::Error;
use crate::format::record::Entry;
use crate::index::{Index, LiveRow, SealedSegment, SharedIndex};
use crate::log::Watermarks;

/// Divides the log into old and young. Store times can be compared only while nobody has set the clock, so it is a
/// time within such a stretch of the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cutoff {
    /// All before them is old, and all after them is young.
    pub positions: Range<Position>,
    /// Within them, what was stored before this is old.
    pub time_ms: i64,
}

impl Cutoff {
    /// By store time alone.
    pub fn at(time_ms: i64) -> Self {
        Self { positions: Position::ZERO..Position::MAX, time_ms }
    }

    /// Whether a message is old.
    pub fn covers(&self, position: Position, stored_ms: i64) -> bool {
        position < self.positions.start || (position < self.positions.end && stored_ms < self.time_ms)
    }

    fn covers_all_of(&self, segment: &SealedSegment) -> bool {
        segment.times().is_some_and(|times| self.covers(segment.end().saturating_sub(1), times.last_ms))
    }
}

/// A queue that has had a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueExtent {
    /// Which queue it is.
    pub queue: QueueId,
    /// The offsets that it holds.
    pub bounds: Range<Offset>,
    /// Rises by the size of each message, from some number at the store's opening.
    pub added_bytes: u64,
}

/// What is left of a topic under a limit on its size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SizeTrim {
    /// Its size then.
    pub bytes: u64,
    /// The new starts of its queues.
    pub starts: Vec<(QueueId, Offset)>,
}

/// A queue's live messages in one part of the log.
struct Stretch {
    queue: QueueId,
    first_offset: Offset,
    entries: Vec<Entry>,
}

impl Stretch {
    /// The offset of its first message at or after `position`.
    fn offset_at(&self, position: Position) -> Offset {
        self.first_offset + self.entries.partition_point(|entry| entry.position < position) as u64
    }
}

/// A search for a [`SizeTrim`] goes from the newest part of the log to the oldest. After each it has either its answer,
/// or the size of all that it has passed.
type SizeSearch = ControlFlow<SizeTrim, u64>;

/// Adds the newest messages of `stretches` to the `bytes` that are kept, until those reach `limit`.
fn keep_newest(mut bytes: u64, stretches: &[Stretch], limit: u64) -> SizeSearch {
    let mut entries: Vec<&Entry> = stretches.iter().flat_map(|stretch| &stretch.entries).collect();
    entries.sort_by_key(|entry| entry.position);
    for entry in entries.into_iter().rev() {
        bytes += u64::from(entry.size);
        if bytes >= limit {
            let starts = stretches.iter().map(|stretch| (stretch.queue, stretch.offset_at(entry.position))).collect();
            return ControlFlow::Break(SizeTrim { bytes, starts });
        }
    }
    ControlFlow::Continue(bytes)
}

fn unsealed_stretch(index: &Index, id: QueueId) -> Option<Stretch> {
    let queue = index.queue(id)?;
    let first_offset = queue.first_in_memory().max(queue.offsets().start);
    Some(Stretch { queue: id, first_offset, entries: queue.entries_from(first_offset).copied().collect() })
}

/// Works out where to trim queues, by age or by size. It changes nothing.
pub struct TrimPoints {
    index: Arc<SharedIndex>,
    watermarks: Arc<Watermarks>,
}

impl TrimPoints {
    pub(crate) fn new(index: Arc<SharedIndex>, watermarks: Arc<Watermarks>) -> Self {
        Self { index, watermarks }
    }

    /// Whether the open segment holds an old message, which cannot expire until it is closed.
    pub fn is_open_segment_old(&self, cutoff: &Cutoff) -> bool {
        let index = self.index.read();
        let open = index.open_segment();
        open.times().is_some_and(|times| cutoff.covers(open.base(), times.first_ms))
    }

    /// The cutoff just after the oldest sealed segment that a queue still needs.
    pub fn cutoff_after_oldest_segment(&self) -> Option<Cutoff> {
        let end = self.index.sealed().iter().find(|segment| segment.usage().is_queued())?.end();
        Some(Cutoff { positions: end..end, time_ms: i64::MIN })
    }

    /// The new start of each queue that has messages in the sealed segments that are old as a whole.
    pub fn by_age(&self, cutoff: &Cutoff) -> Result<Vec<(QueueId, Offset)>, Error> {
        let sealed = self.index.sealed();
        let mut old = sealed.iter().rev().skip_while(|segment| !cutoff.covers_all_of(segment));
        let Some(newest) = old.find(|segment| segment.usage().is_queued()) else { return Ok(Vec::new()) };
        Ok(self.index.live_rows_of(newest)?.into_iter().map(|live| (live.row.queue, live.row.end)).collect())
    }

    /// The queues of the topics that are `wanted`, in order.
    pub fn extents(&self, wanted: impl Fn(TopicId) -> bool) -> Vec<QueueExtent> {
        let committed = self.watermarks.committed();
        let mut extents = Vec::new();
        for (id, queue) in self.index.read().queues() {
            if wanted(id.topic) {
                let bounds = queue.offsets_before(committed);
                extents.push(QueueExtent { queue: id, bounds, added_bytes: queue.added_bytes() });
            }
        }
        extents.sort_unstable_by_key(|extent| extent.queue);
        extents
    }

    /// Keeps the newest messages of one topic's `queues`, up to the one with which they reach `limit` bytes.
    pub fn by_size(&self, queues: &[QueueId], limit: u64) -> Result<SizeTrim, Error> {
        let Some(&QueueId { topic, .. }) = queues.first() else { return Ok(SizeTrim::default()) };
        assert!(queues.iter().all(|queue| queue.topic == topic), "a limit on size is one topic's");

        let index = self.index.read();
        let unsealed: Vec<_> = queues.iter().filter_map(|id| unsealed_stretch(&index, *id)).collect();
        let sealed = index.sealed().clone();
        drop(index);

        let mut search = keep_newest(0, &unsealed, limit);
        for segment in sealed.iter().rev() {
            let ControlFlow::Continue(bytes) = search else { break };
            search = match self.keep_newest_of(segment, topic, bytes, limit) {
                Err(Error::Expired) => continue,
                search => search?,
            };
        }

        let mut trim = match search {
            ControlFlow::Break(trim) => trim,
            ControlFlow::Continue(bytes) => SizeTrim { bytes, starts: Vec::new() },
        };
        trim.starts.retain(|(queue, start)| self.index.read().offsets(*queue).start < *start);
        Ok(trim)
    }

    /// Does [`keep_newest`] for a sealed segment, without reading its entries if all of them are kept.
    fn keep_newest_of(
        &self,
        segment: &SealedSegment,
        topic: TopicId,
        bytes: u64,
        limit: u64,
    ) -> Result<SizeSearch, Error> {
        self.index.read_file(segment, Wait::Yes, |_, reader| {
            let rows = self.index.live_rows(reader.queues_of(topic)?);
            if rows.is_empty() {
                // The topic has nothing in earlier segments either.
                return Ok(ControlFlow::Break(SizeTrim { bytes, starts: Vec::new() }));
            }
            let bytes_with_all = bytes + rows.iter().map(|live| live.row.bytes).sum::<u64>();
            if bytes_with_all < limit && rows.iter().all(LiveRow::is_wholly_live) {
                return Ok(ControlFlow::Continue(bytes_with_all));
            }

            let mut stretches = Vec::new();
            for LiveRow { row, start } in rows {
                let entries = reader.entries(&row, start, u32::MAX)?;
                stretches.push(Stretch { queue: row.queue, first_offset: row.offsets().start.max(start), entries });
            }
            Ok(keep_newest(bytes, &stretches, limit))
        })
    }
}
