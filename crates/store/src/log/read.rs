//! Finding committed messages, and reading them with their checksums verified.

use std::cell::Cell;
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use ogive_model::{Offset, Position, QueueId, TopicId};
use zerocopy::TryFromBytes;

use super::Watermarks;
use super::recent::RecentBytes;
use crate::disk::Wait;
use crate::error::Error;
use crate::format::TimeSpan;
use crate::format::frame::MAX_FRAME_BYTES;
use crate::format::record::{Entry, HEAD_BYTES, Head, Record};
use crate::index::{KeyRow, SealedSegment, SharedIndex};
use crate::segment::{Files, SegmentFile, damaged_record};

/// Copying this much that is not wanted costs about as much as another system call.
const MAX_GAP_BYTES: u64 = 4 << 10;
/// The longest read of several records, and so the most that a thread keeps between reads.
const MAX_RUN_BYTES: u64 = 256 << 10;

thread_local! {
    /// Each read writes over it, so the stores of one process can share it.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Messages of one queue that are asked for.
#[derive(Clone, Copy)]
struct Wanted {
    queue: QueueId,
    offset: Offset,
    count: u32,
}

/// What one sealed segment says of them.
enum Probe {
    Found(Vec<Entry>),
    Earlier,
    Later,
}

/// The methods that [`Store`](crate::Store) has too are described there.
pub(crate) struct Reader {
    files: Arc<Files>,
    index: Arc<SharedIndex>,
    watermarks: Arc<Watermarks>,
    recent: Arc<RecentBytes>,
}

impl Reader {
    pub(super) fn new(
        files: Arc<Files>,
        index: Arc<SharedIndex>,
        watermarks: Arc<Watermarks>,
        recent: Arc<RecentBytes>,
    ) -> Self {
        Self { files, index, watermarks, recent }
    }

    pub fn bounds(&self, queue: QueueId) -> Range<Offset> {
        self.index.read().offsets_before(queue, self.watermarks.committed())
    }

    /// The positions of the segment that holds `position`.
    pub fn segment_at(&self, position: Position) -> Option<Range<Position>> {
        self.index.read().segment_at(position)
    }

    /// The committed part of that segment, if `position` lies in it. Only that is the same on every replica.
    pub fn committed_segment_at(&self, position: Position) -> Option<Range<Position>> {
        let segment = self.segment_at(position)?;
        let committed = segment.start..segment.end.min(self.watermarks.committed());
        committed.contains(&position).then_some(committed)
    }

    pub fn entries(&self, queue: QueueId, offset: Offset, count: u32, wait: Wait) -> Result<Vec<Entry>, Error> {
        let wanted = Wanted { queue, offset, count: count.max(1) };
        loop {
            match self.search_entries(wanted, wait) {
                // A segment on the way was deleted, which says nothing of the one that is sought.
                Err(Error::Expired) => {}
                found => return found,
            }
        }
    }

    fn search_entries(&self, mut wanted: Wanted, wait: Wait) -> Result<Vec<Entry>, Error> {
        let index = self.index.read();
        let Some(queue) = index.queue(wanted.queue) else { return Ok(Vec::new()) };
        let bounds = queue.offsets_before(self.watermarks.committed());
        if !bounds.contains(&wanted.offset) {
            return Ok(Vec::new());
        }
        wanted.count = (bounds.end - wanted.offset).min(wanted.count.into()) as u32;
        if wanted.offset >= queue.first_in_memory() {
            return Ok(queue.entries_from(wanted.offset).take(wanted.count as usize).copied().collect());
        }

        let sealed = index.sealed().clone();
        let hint = queue.read_hint();
        drop(index);
        self.search_sealed(&sealed, hint, wanted, wait)
    }

    /// A binary search. A consumer mostly goes on in the segment that it last read, so it starts at that `hint`.
    #[expect(clippy::indexing_slicing, reason = "the slot is one of the candidates")]
    fn search_sealed(
        &self,
        sealed: &[Arc<SealedSegment>],
        hint: Position,
        wanted: Wanted,
        wait: Wait,
    ) -> Result<Vec<Entry>, Error> {
        let hinted_slot = sealed.partition_point(|segment| segment.end() <= hint).min(sealed.len().saturating_sub(1));
        let mut candidates = 0..sealed.len();
        let mut slot = hinted_slot;
        while !candidates.is_empty() {
            let segment = &sealed[slot];
            match self.probe(segment, wanted, wait)? {
                Probe::Earlier => candidates.end = slot,
                Probe::Later => candidates.start = slot + 1,
                Probe::Found(entries) => {
                    if slot != hinted_slot
                        && let Some(queue) = self.index.read().queue(wanted.queue)
                    {
                        queue.set_read_hint(segment.base());
                    }
                    return Ok(entries);
                }
            }
            slot = candidates.start.midpoint(candidates.end);
        }

        let Wanted { queue, offset, .. } = wanted;
        // The queue may have been trimmed meanwhile.
        if !self.bounds(queue).contains(&offset) {
            return Ok(Vec::new());
        }
        let cause = format!("the segment with offset {offset} of queue {} is missing", queue.queue);
        Err(Error::unusable(&self.files.log_folder, cause))
    }

    fn probe(&self, segment: &SealedSegment, wanted: Wanted, wait: Wait) -> Result<Probe, Error> {
        self.index.read_file(segment, wait, |_, reader| match reader.queue(wanted.queue)? {
            Some(row) if row.offsets().contains(&wanted.offset) => {
                Ok(Probe::Found(reader.entries(&row, wanted.offset, wanted.count)?))
            }
            Some(row) if wanted.offset < row.end => Ok(Probe::Earlier),
            _ => Ok(Probe::Later),
        })
    }

    pub fn read(
        &self,
        entries: &[Entry],
        wait: Wait,
        each: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut buffer = BUFFER.take();
        let result = self.read_through(&mut buffer, entries, wait, each);
        if buffer.len() as u64 <= MAX_RUN_BYTES {
            BUFFER.set(buffer);
        }
        result
    }

    #[expect(clippy::indexing_slicing, reason = "the buffer holds the whole run, whose entries are in order")]
    fn read_through(
        &self,
        buffer: &mut Vec<u8>,
        mut entries: &[Entry],
        wait: Wait,
        mut each: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut segment = Position::ZERO..Position::ZERO;
        while let Some((first, later)) = entries.split_first() {
            if !segment.contains(&first.position) {
                segment = self.segment_at(first.position).ok_or(Error::Expired)?;
            }
            let (run, rest) = entries.split_at(1 + count_neighbours(first, later, segment.end));
            let length = (run[run.len() - 1].end() - first.position) as usize;
            buffer.resize(buffer.len().max(length), 0);
            let bytes = &mut buffer[..length];
            self.read_bytes(bytes, first.position, segment.start, wait)?;

            for entry in run {
                let at = (entry.position - first.position) as usize;
                let Some(record) = Record::parse_intact(&bytes[at..], entry.position) else {
                    return Err(damaged_record(&self.files, segment.start, entry.position, wait));
                };
                if each(record).is_break() {
                    return Ok(());
                }
            }
            entries = rest;
        }
        Ok(())
    }

    #[expect(clippy::expect_used, reason = "a read that succeeds has handed over its record")]
    pub fn read_one<T>(&self, entry: Entry, wait: Wait, take: impl FnOnce(Record<'_>) -> T) -> Result<T, Error> {
        let mut take = Some(take);
        let mut taken = None;
        self.read(&[entry], wait, |record| {
            if let Some(take) = take.take() {
                taken = Some(take(record));
            }
            ControlFlow::Break(())
        })?;
        Ok(taken.expect("one entry gives one record"))
    }

    pub fn queued_at(&self, position: Position, wait: Wait) -> Result<Option<Entry>, Error> {
        let head = match self.head_at(position, wait) {
            Ok(Some(head)) => head,
            Ok(None) | Err(Error::Expired) => return Ok(None),
            Err(error) => return Err(error),
        };
        let indexed = self.entries(head.queue, Offset(head.value), 1, wait)?.pop();
        Ok(indexed.filter(|entry| entry.position == position))
    }

    pub fn entry_at(&self, position: Position, wait: Wait) -> Result<Entry, Error> {
        let segment = self.segment_at(position).ok_or(Error::Expired)?;
        let room = (segment.end - position).min(MAX_FRAME_BYTES as u64);
        match self.head_at(position, wait)? {
            Some(head) if u64::from(head.length) <= room => Ok(Entry { position, size: head.length, tag: head.tag }),
            _ => Err(damaged_record(&self.files, segment.start, position, wait)),
        }
    }

    /// The bytes at `position`, if they have the shape of a record's head.
    fn head_at(&self, position: Position, wait: Wait) -> Result<Option<Head>, Error> {
        let Some(segment) = self.segment_at(position) else { return Ok(None) };
        if position + HEAD_BYTES as u64 > segment.end.min(self.watermarks.written()) {
            return Ok(None);
        }
        let mut head = [0; HEAD_BYTES];
        self.read_bytes(&mut head, position, segment.start, wait)?;
        Ok(Head::try_read_from_bytes(&head).ok())
    }

    pub fn find(
        &self,
        topic: TopicId,
        key: u32,
        times_ms: &RangeInclusive<i64>,
        mut each: impl FnMut(Position) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let hash = KeyRow::hash(topic, key);
        let committed = self.watermarks.committed();
        let overlaps = |times: Option<TimeSpan>| {
            times.is_some_and(|times| times.first_ms <= *times_ms.end() && times.last_ms >= *times_ms.start())
        };

        let index = self.index.read();
        let mut unsealed_hits = Vec::new();
        for segment in index.unsealed().filter(|segment| overlaps(segment.times())) {
            unsealed_hits.extend(segment.positions_of_key(hash).filter(|position| *position < committed));
        }
        let sealed = index.sealed().clone();
        drop(index);
        if visit_newest_first(unsealed_hits, &mut each)?.is_break() {
            return Ok(());
        }

        for segment in sealed.iter().rev().filter(|segment| overlaps(segment.times())) {
            let hits = match self.index.read_file(segment, Wait::Yes, |_, reader| reader.positions_of_key(hash)) {
                Err(Error::Expired) => continue,
                hits => hits?,
            };
            if visit_newest_first(hits, &mut each)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Fills `buffer` from `position` if that was written a moment ago, and returns whether it has.
    pub fn read_recent(&self, buffer: &mut [u8], position: Position) -> bool {
        self.recent.read(position, buffer)
    }

    /// Fills `buffer` from `position`, which lies in the segment at `base`. Nothing is verified.
    pub fn read_bytes(&self, buffer: &mut [u8], position: Position, base: Position, wait: Wait) -> Result<(), Error> {
        if self.read_recent(buffer, position) {
            return Ok(());
        }
        let read = SegmentFile::open(&self.files, base, wait).and_then(|segment| segment.read(buffer, position, wait));
        if read.is_err() && self.segment_at(position).is_none() {
            return Err(Error::Expired);
        }
        read
    }
}

/// How many of the `later` entries lie so close behind `first` that one read should fetch them with it.
fn count_neighbours(first: &Entry, later: &[Entry], segment_end: Position) -> usize {
    let limit = segment_end.min(first.position + MAX_RUN_BYTES);
    let mut end = first.end();
    let mut count = 0;
    for entry in later {
        let is_near = (end..=end + MAX_GAP_BYTES).contains(&entry.position);
        if !is_near || entry.end() > limit {
            break;
        }
        end = entry.end();
        count += 1;
    }
    count
}

/// Hands `each` the `hits`, which are in the order of the log. A message that has a key twice is handed over once, and
/// one that expires meanwhile is passed over.
fn visit_newest_first(
    mut hits: Vec<Position>,
    each: &mut impl FnMut(Position) -> Result<ControlFlow<()>, Error>,
) -> Result<ControlFlow<()>, Error> {
    hits.dedup();
    for position in hits.into_iter().rev() {
        match each(position) {
            Ok(ControlFlow::Continue(())) | Err(Error::Expired) => {}
            stopped => return stopped,
        }
    }
    Ok(ControlFlow::Continue(()))
}
