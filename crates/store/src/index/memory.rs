//! The index in memory: every queue, the list of segments, and all entries and keys of those that are not sealed.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::FixedState;
use ogive_model::{Offset, Position, QueueId, TopicId};
use serde::{Deserialize, Serialize};

use super::file::{EntryRow, IndexContents, QueueRow, Rows, TimerRow};
use super::frames::{FrameIndex, TermsAndMembers};
use super::queue::Queue;
use super::sealed::SealedSegment;
use super::timers::{SettledTimers, Timers};
use super::unsealed::UnsealedSegment;
use crate::format::frame::Tip;
use crate::format::record::{Record, RecordKind, total_bytes};
use crate::segment::ThinnedHeader;

/// What a store holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Totals {
    /// The segments, the open one included.
    pub segments: usize,
    /// The bytes of their frames, and of the records of thinned ones.
    pub bytes: u64,
    /// The store time of the oldest message in them.
    pub earliest_ms: Option<i64>,
    /// The pending timers. Recalled ones in sealed segments count until their turn comes.
    pub timers: usize,
}

/// The part of the index that only a replay from the very start could rebuild, and that a checkpoint therefore holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct IndexSnapshot {
    queues: Vec<(QueueId, Range<Offset>)>,
    settled_timers: SettledTimers,
    terms_and_members: TermsAndMembers,
}

pub(crate) struct Index {
    end: Position,
    trims: u64,
    /// The hasher is fixed so that a simulation lays out the same files in every run.
    queues: HashMap<QueueId, Queue, FixedState>,
    /// Their keys in order, so that a topic's are found without a look at the others.
    queue_ids: BTreeSet<QueueId>,
    timers: Timers,
    frames: FrameIndex,
    /// They are shared, so that a reader can search them without holding the lock.
    sealed: Arc<Vec<Arc<SealedSegment>>>,
    closed: VecDeque<UnsealedSegment>,
    open: UnsealedSegment,
}

impl Index {
    /// The index at the start of the segment that follows `tip`.
    pub fn new(tip: Tip, snapshot: IndexSnapshot, sealed: Vec<Arc<SealedSegment>>) -> Self {
        Self {
            end: tip.end,
            trims: 0,
            queue_ids: snapshot.queues.iter().map(|(id, _)| *id).collect(),
            queues: snapshot.queues.into_iter().map(|(id, offsets)| (id, Queue::new(offsets))).collect(),
            timers: Timers::new(snapshot.settled_timers),
            frames: FrameIndex::new(tip, snapshot.terms_and_members),
            sealed: Arc::new(sealed),
            closed: VecDeque::new(),
            open: UnsealedSegment::new(tip.end),
        }
    }

    /// An index from which to write the file of the one segment at `base`. It lists at least `queues`.
    pub fn for_segment(base: Position, queues: impl IntoIterator<Item = QueueRow>) -> Self {
        let queues = queues.into_iter().map(|row| (row.queue, Offset::ZERO..row.end)).collect();
        Self::new(Tip { end: base, ..Tip::default() }, IndexSnapshot { queues, ..IndexSnapshot::default() }, Vec::new())
    }

    /// The position after the last record.
    pub fn end(&self) -> Position {
        self.end
    }

    /// A number that rises whenever messages are taken out of queues.
    pub fn trims(&self) -> u64 {
        self.trims
    }

    /// A queue, if it has ever had a message.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id)
    }

    /// All such queues, in no order.
    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter().map(|(id, queue)| (*id, queue))
    }

    /// A queue's offsets, those that are not yet committed included.
    pub fn offsets(&self, id: QueueId) -> Range<Offset> {
        self.queue(id).map_or(Offset::ZERO..Offset::ZERO, Queue::offsets)
    }

    /// A queue's offsets, leaving out the messages at or after `position`.
    pub fn offsets_before(&self, id: QueueId, position: Position) -> Range<Offset> {
        self.queue(id).map_or(Offset::ZERO..Offset::ZERO, |queue| queue.offsets_before(position))
    }

    pub fn timers(&self) -> &Timers {
        &self.timers
    }

    pub fn timers_mut(&mut self) -> &mut Timers {
        &mut self.timers
    }

    pub fn frames(&self) -> &FrameIndex {
        &self.frames
    }

    /// Oldest first.
    pub fn sealed(&self) -> &Arc<Vec<Arc<SealedSegment>>> {
        &self.sealed
    }

    /// Oldest first, the open one last.
    pub fn unsealed(&self) -> impl DoubleEndedIterator<Item = &UnsealedSegment> {
        self.closed.iter().chain([&self.open])
    }

    pub fn first_unsealed(&self) -> &UnsealedSegment {
        self.closed.front().unwrap_or(&self.open)
    }

    pub fn open_segment(&self) -> &UnsealedSegment {
        &self.open
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.end - self.first_unsealed().base()
    }

    /// Whether the open segment should be closed for the size of its index.
    pub fn is_full(&self) -> bool {
        self.open.is_full()
    }

    /// The start of the oldest segment.
    pub fn first_position(&self) -> Position {
        self.sealed.first().map_or(self.first_unsealed().base(), |segment| segment.base())
    }

    /// The first sealed segment that ends after `position`.
    pub fn sealed_from(&self, position: Position) -> Option<&Arc<SealedSegment>> {
        self.sealed.get(self.sealed.partition_point(|segment| segment.end() <= position))
    }

    /// The positions of the segment that holds `position`.
    pub fn segment_at(&self, position: Position) -> Option<Range<Position>> {
        let mut end = self.end;
        for segment in self.unsealed().rev() {
            if (segment.base()..end).contains(&position) {
                return Some(segment.base()..end);
            }
            end = segment.base();
        }
        let positions = self.sealed_from(position)?.positions();
        positions.contains(&position).then_some(positions)
    }

    pub fn totals(&self) -> Totals {
        let sealed_bytes: u64 = self.sealed.iter().map(|segment| segment.bytes()).sum();
        let sealed_timers: usize = self.sealed.iter().map(|segment| segment.timers().left()).sum();
        let sealed_times = self.sealed.iter().find_map(|segment| segment.times());
        let earliest_times = sealed_times.or_else(|| self.unsealed().find_map(UnsealedSegment::times));
        Totals {
            segments: self.sealed.len() + self.closed.len() + 1,
            bytes: sealed_bytes + self.unsealed_bytes(),
            earliest_ms: earliest_times.map(|times| times.first_ms),
            timers: sealed_timers + self.timers.unsealed().len(),
        }
    }

    /// Takes in the log's next record, which may come from the disk or from another node.
    pub fn add(&mut self, record: &Record<'_>, time_ms: i64) {
        match record.kind() {
            RecordKind::Queued => self.queue_or_new(record.queue()).push(Offset(record.value()), record.entry()),
            RecordKind::Trim => self.trim(record.queue(), Offset(record.value())),
            RecordKind::Drop => self.drop_topic(record.queue().topic),
            RecordKind::Timer | RecordKind::Fired | RecordKind::Recalled => self.timers.add(record),
            RecordKind::Members => self.frames.add_members(record.value(), record.payload()),
            RecordKind::Held | RecordKind::State => {}
        }
        self.add_to_open_segment(record, time_ms);
    }

    /// Takes in a record that this node is about to write. Panics unless it continues its queue.
    pub fn add_own(&mut self, record: &Record<'_>, time_ms: i64) {
        let Some(offset) = record.offset() else { return self.add(record, time_ms) };
        let queue = self.queue_or_new(record.queue());
        let next = queue.offsets().end;
        // An imported queue may begin at any offset.
        assert!(offset == next || next == Offset::ZERO, "offset {offset} is given where {next} comes next");
        queue.push(offset, record.entry());
        self.add_to_open_segment(record, time_ms);
    }

    fn add_to_open_segment(&mut self, record: &Record<'_>, time_ms: i64) {
        self.end = record.end();
        if record.is_message() {
            self.open.add_message(record, time_ms);
        }
    }

    fn queue_or_new(&mut self, id: QueueId) -> &mut Queue {
        self.queues.entry(id).or_insert_with(|| {
            self.queue_ids.insert(id);
            Queue::default()
        })
    }

    fn trim(&mut self, id: QueueId, start: Offset) {
        self.trims += 1;
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.trim(start);
        }
    }

    fn drop_topic(&mut self, topic: TopicId) {
        self.trims += 1;
        let all_of_topic = QueueId { topic, queue: 0 }..=QueueId { topic, queue: u32::MAX };
        for id in self.queue_ids.extract_if(all_of_topic, |_| true) {
            self.queues.remove(&id);
        }
    }

    /// Takes in the end of a frame that is written.
    pub fn add_frame(&mut self, after: Tip) {
        self.end = after.end;
        self.open.add_frame();
        self.frames.add_frame(after);
    }

    /// Notes that a checkpoint at `tip` is on the disk.
    pub fn note_checkpoint(&mut self, tip: Tip) {
        self.frames.note_checkpoint(tip);
    }

    /// For a check, which may find that a queue starts later than any record that is left says.
    pub fn set_start(&mut self, id: QueueId, start: Offset) {
        self.queue_or_new(id).set_start(start);
    }

    /// For a check, which wants only the ends of the queues. The entries of every segment would fill the memory.
    pub fn forget_messages(&mut self) {
        for queue in self.queues.values_mut() {
            queue.forget_entries_before(Position::MAX);
        }
        self.open.forget_keys();
    }

    /// What a checkpoint at the end must hold.
    pub fn snapshot(&self) -> IndexSnapshot {
        IndexSnapshot {
            queues: self.queues().map(|(id, queue)| (id, queue.offsets())).collect(),
            settled_timers: self.timers.settled().clone(),
            terms_and_members: self.frames.terms_and_members().clone(),
        }
    }

    /// Opens a new segment at the end.
    pub fn close_segment(&mut self) {
        self.open.close(self.rows_of_open_segment());
        let closed = std::mem::replace(&mut self.open, UnsealedSegment::new(self.end));
        self.closed.push_back(closed);
    }

    fn rows_of_open_segment(&self) -> Rows {
        let base = self.open.base();
        let at = |position: Position| (position - base) as u32;
        let mut rows = Rows {
            queues: Vec::with_capacity(self.queues.len()),
            entries: Vec::with_capacity(self.open.messages()),
            ..Rows::default()
        };

        for (id, queue) in self.queues() {
            let entries = queue.entries_at_or_after(base);
            rows.queues.push(QueueRow {
                queue: id,
                end: queue.offsets().end,
                count: entries.len() as u32,
                slot: rows.entries.len() as u32,
                bytes: total_bytes(entries.clone()),
            });
            let entry_rows = entries.map(|entry| EntryRow { at: at(entry.position), size: entry.size, tag: entry.tag });
            rows.entries.extend(entry_rows);
        }
        for (timer, topic) in self.timers.unsealed() {
            if timer.position >= base {
                rows.timers.push(TimerRow { due_ms: timer.due_ms, at: at(timer.position), size: timer.size });
                rows.timer_topics.insert(*topic);
            }
        }
        rows
    }

    /// A copy of the index of the oldest closed segment, if that lies before `end`. It then ends there.
    pub fn closed_contents(&self, end: Position) -> Option<IndexContents> {
        let closed = self.closed.front().filter(|closed| closed.base() < end)?;
        Some(closed.contents(end))
    }

    /// The index of a whole segment, whose records are all that this one has taken in.
    pub(super) fn into_contents(mut self, end: Position) -> IndexContents {
        self.open.close(self.rows_of_open_segment());
        self.open.contents(end)
    }

    /// The same for a thinned segment.
    pub fn into_thinned_contents(self, header: &ThinnedHeader) -> IndexContents {
        let thinned_bytes = Some(header.record_bytes.into());
        IndexContents { thinned_bytes, times: Some(header.times), ..self.into_contents(header.end) }
    }

    /// Lets an index file take the place of the oldest closed segment's index.
    pub fn seal(&mut self, segment: SealedSegment) {
        let closed_base = self.closed.pop_front().map(|closed| closed.base());
        assert_eq!(closed_base, Some(segment.base()), "segments are sealed in order");
        for queue in self.queues.values_mut() {
            queue.forget_entries_before(segment.end());
        }
        self.timers.retain_unsealed(|timer, _| timer.position >= segment.end());
        Arc::make_mut(&mut self.sealed).push(Arc::new(segment));
    }

    /// Puts segments whose index files were written anew in the places of those from `first_slot` on.
    pub fn replace_sealed(&mut self, first_slot: usize, segments: Vec<Arc<SealedSegment>>) {
        let (_, replaced) = Arc::make_mut(&mut self.sealed).split_at_mut(first_slot);
        assert!(segments.len() <= replaced.len(), "only sealed segments are replaced");
        for (old, new) in replaced.iter_mut().zip(segments) {
            assert_eq!(old.base(), new.base(), "an index is replaced only by one of the same segment");
            *old = new;
        }
    }

    pub fn remove_sealed(&mut self, base: Position) {
        Arc::make_mut(&mut self.sealed).retain(|segment| segment.base() != base);
    }
}
