//! Finding committed messages, and reading them with their checksums verified.

use std::cell::Cell;
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::TryFromBytes;

use crate::frame::MAX_FRAME_BYTES;
use crate::index::table::{KeyRow, Table};
use crate::record::{HEAD_BYTES, Head};
use crate::{Entry, Error, QueueId, Record, Store, Wait};

/// Copying this much that is not wanted costs about as much as another system call.
const MAX_GAP_BYTES: u64 = 4 << 10;
/// The longest read of several records, and so the most that a thread keeps between reads.
const MAX_RUN_BYTES: u64 = 256 << 10;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Store {
    /// A queue's first offset, and the one after its last.
    pub fn bounds(&self, queue: QueueId) -> Range<u64> {
        self.index.read().bounds(queue, self.committed())
    }

    /// The entries of up to `count` messages from `offset`: at least one, if that offset is within the bounds.
    pub fn entries(&self, id: QueueId, offset: u64, count: u32, wait: Wait) -> Result<Vec<Entry>, Error> {
        loop {
            match self.search_entries(id, offset, count.max(1), wait) {
                // A segment on the way was deleted, which says nothing of the one that is sought.
                Err(Error::Expired) => {}
                found => return found,
            }
        }
    }

    fn search_entries(&self, id: QueueId, offset: u64, count: u32, wait: Wait) -> Result<Vec<Entry>, Error> {
        let index = self.index.read();
        let bounds = index.bounds(id, self.committed());
        let Some(queue) = index.queues.get(&id).filter(|_| bounds.contains(&offset)) else { return Ok(Vec::new()) };
        let count = (bounds.end - offset).min(count.into()) as u32;
        if let Some(skipped) = offset.checked_sub(queue.next - queue.entries.len() as u64) {
            return Ok(queue.entries.iter().skip(skipped as usize).take(count as usize).copied().collect());
        }
        let (sealed, hint) = (index.sealed.clone(), queue.hint.load(Relaxed));
        drop(index);

        // A consumer mostly goes on in the segment that it last read, so the search starts there.
        let (mut low, mut high) = (0, sealed.len());
        let hinted = sealed.partition_point(|table| table.end() <= hint).min(high.saturating_sub(1));
        let mut probe = hinted;
        while let Some(table) = sealed.get(probe).filter(|_| low < high) {
            let (offsets, entries) = self.with_table(table, wait, |_, reader| reader.entries(id, offset, count))?;
            if !entries.is_empty() {
                if probe != hinted
                    && let Some(queue) = self.index.read().queues.get(&id)
                {
                    queue.hint.store(table.base(), Relaxed);
                }
                return Ok(entries);
            }
            if offsets.end <= offset {
                low = probe + 1
            } else {
                high = probe
            }
            probe = low.midpoint(high);
        }
        if !self.bounds(id).contains(&offset) {
            return Ok(Vec::new());
        }
        let cause = format!("the segment with offset {offset} of queue {} is missing", id.queue);
        Err(Error::Unusable { path: self.files.log_folder.clone(), cause })
    }

    /// Hands the records of `entries` to `each`, in their order, until it says to stop or one is damaged.
    pub fn read(
        &self,
        mut entries: &[Entry],
        wait: Wait,
        mut each: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut buffer = BUFFER.take();
        let mut segment = 0..0;
        let mut read = || {
            while let Some(first) = entries.first() {
                if !segment.contains(&first.position) {
                    segment = self.index.read().segment_at(first.position).ok_or(Error::Expired)?;
                }
                let (count, length) = run(entries, segment.end);
                buffer.resize(buffer.len().max(length), 0);
                let bytes = buffer.get_mut(..length).unwrap_or_default();
                self.fill(bytes, first.position, segment.start, wait)?;
                for entry in entries.split_off(..count).unwrap_or_default() {
                    let bytes = bytes.get((entry.position - first.position) as usize..).unwrap_or_default();
                    let record = Record::parse(bytes, entry.position).filter(Record::is_intact);
                    if each(record.ok_or_else(|| self.files.damaged_record(entry.position, segment.start, wait))?)
                        .is_break()
                    {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        let result = read();
        if buffer.len() as u64 <= MAX_RUN_BYTES {
            BUFFER.set(buffer);
        }
        result
    }

    /// Reads one record.
    pub fn read_one<T>(&self, entry: Entry, wait: Wait, take: impl FnOnce(Record<'_>) -> T) -> Result<T, Error> {
        let (mut take, mut taken) = (Some(take), None);
        self.read(&[entry], wait, |record| {
            taken = take.take().map(|take| take(record));
            ControlFlow::Break(())
        })?;
        taken.ok_or(Error::Expired)
    }

    /// The entry of the message that a queue holds at `position`. The position may come from anyone: bytes inside a
    /// body that imitate a record are not in a queue's index, and do not count.
    pub fn queued_at(&self, position: u64, wait: Wait) -> Result<Option<Entry>, Error> {
        let head = match self.head_at(position, wait) {
            Err(Error::Expired) => None,
            head => head?,
        };
        let Some(head) = head else { return Ok(None) };
        Ok(self.entries(head.queue, head.value, 1, wait)?.pop().filter(|entry| entry.position == position))
    }

    /// The entry of the record at `position`, which the caller knows to be the start of one.
    pub fn entry_at(&self, position: u64, wait: Wait) -> Result<Entry, Error> {
        let segment = self.index.read().segment_at(position).ok_or(Error::Expired)?;
        let room = (segment.end - position).min(MAX_FRAME_BYTES as u64);
        let head = self.head_at(position, wait)?.filter(|head| u64::from(head.length) <= room);
        let head = head.ok_or_else(|| self.files.damaged_record(position, segment.start, wait))?;
        Ok(Entry { position, size: head.length, tag: head.tag })
    }

    /// Hands `each` the position of every message of `topic` that may have `key` and a store time in `times_ms`,
    /// newest first, until it says to stop. Waits for the disk.
    pub fn find(
        &self,
        topic: u32,
        key: u32,
        times_ms: &RangeInclusive<i64>,
        mut each: impl FnMut(u64) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let (hash, committed) = (KeyRow::hash(topic, key), self.committed());
        let overlaps = |times: Option<(i64, i64)>| {
            times.is_some_and(|(first, last)| first <= *times_ms.end() && last >= *times_ms.start())
        };
        let index = self.index.read();
        let in_memory = index.unsealed().filter(|segment| overlaps(segment.times_ms)).flat_map(|segment| {
            segment.keys.iter().filter(|row| row.hash == hash).map(|row| segment.base + u64::from(row.at))
        });
        let in_memory: Vec<u64> = in_memory.filter(|position| *position < committed).collect();
        let sealed = index.sealed.clone();
        drop(index);
        let keyed = |table: &Table| self.with_table(table, Wait::Yes, |_, reader| reader.keyed(hash));
        let on_disk = sealed.iter().rev().filter(|table| overlaps(table.times_ms())).map(|table| keyed(table));
        for positions in std::iter::once(Ok(in_memory)).chain(on_disk) {
            let mut positions = match positions {
                Err(Error::Expired) => continue,
                positions => positions?,
            };
            positions.dedup();
            for position in positions.into_iter().rev() {
                match each(position) {
                    Ok(ControlFlow::Break(())) => return Ok(()),
                    Ok(ControlFlow::Continue(())) | Err(Error::Expired) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn head_at(&self, position: u64, wait: Wait) -> Result<Option<Head>, Error> {
        let segment = self.index.read().segment_at(position);
        let inside = |segment: &Range<u64>| position + HEAD_BYTES as u64 <= segment.end.min(self.written());
        let Some(segment) = segment.filter(inside) else { return Ok(None) };
        let mut head = [0; HEAD_BYTES];
        self.fill(&mut head, position, segment.start, wait)?;
        Ok(Head::try_read_from_bytes(&head).ok())
    }

    pub(crate) fn fill(&self, bytes: &mut [u8], position: u64, base: u64, wait: Wait) -> Result<(), Error> {
        if self.recent.read().read(position, bytes) {
            return Ok(());
        }
        let read = self.files.read_segment(base, bytes, position - base, wait);
        read.map_err(|error| if self.index.read().segment_at(position).is_some() { error } else { Error::Expired })
    }
}

/// How many of the first entries one read should fetch, and its length.
fn run(entries: &[Entry], segment_end: u64) -> (usize, usize) {
    let Some((first, rest)) = entries.split_first() else { return (0, 0) };
    let (mut count, mut end) = (1, first.position + u64::from(first.size));
    for entry in rest {
        let entry_end = entry.position + u64::from(entry.size);
        let near = (end..=end + MAX_GAP_BYTES).contains(&entry.position);
        if !near || entry_end > segment_end.min(first.position + MAX_RUN_BYTES) {
            break;
        }
        (count, end) = (count + 1, entry_end);
    }
    (count, (end - first.position) as usize)
}
