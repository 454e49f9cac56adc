//! Giving space back. The owner logs where queues now start; then segments with nothing live in them are deleted.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::files::Name;
use crate::index::table::Table;
use crate::{Error, QueueId, Store, Wait};

impl Store {
    /// Whether the open segment holds a message from before `time_ms`, which cannot expire until it is closed.
    pub fn is_open_since(&self, time_ms: i64) -> bool {
        self.index.read().open.times_ms.is_some_and(|(first, _)| first < time_ms)
    }

    /// The store time of the last message in the oldest sealed segment that a queue still needs.
    pub fn next_expiry_ms(&self) -> Option<i64> {
        let index = self.index.read();
        index.sealed.iter().filter(|table| !table.drained.load(Relaxed)).find_map(|table| Some(table.times_ms()?.1))
    }

    /// The new start of each queue that has messages in the sealed segments from before `time_ms`.
    pub fn expired(&self, time_ms: i64) -> Result<Vec<(QueueId, u64)>, Error> {
        let sealed = self.index.read().sealed.clone();
        let old = sealed.iter().take_while(|table| table.times_ms().is_none_or(|(_, last)| last < time_ms));
        let Some(newest) = old.filter(|table| !table.drained.load(Relaxed)).last() else { return Ok(Vec::new()) };
        let rows = self.with_table(newest, Wait::Yes, |_, reader| reader.queues())?;
        let index = self.index.read();
        let moved = rows.iter().filter(|row| index.queues.get(&row.queue).is_some_and(|queue| queue.start < row.end));
        Ok(moved.map(|row| (row.queue, row.end)).collect())
    }

    /// Deletes the oldest segments that no queue, pending timer or `held` record needs, and returns their size.
    ///
    /// A segment goes only when the records that made it useless are flushed and committed, which may be at the next
    /// call. `held` must count a record until its release is in a batch.
    pub fn free(&self, held: impl Fn(Range<u64>) -> bool) -> Result<u64, Error> {
        let mut upkeep = self.upkeep.lock();
        let sealed = self.index.read().sealed.clone();
        let checkpointed = self.checkpointed().end;
        for table in sealed.iter().take_while(|table| table.end() <= checkpointed) {
            if !self.is_drained(table)? {
                break;
            }
            let known = upkeep.dead.iter().any(|(segment, _)| segment.start == table.base());
            if !known && !held(table.base()..table.end()) && self.pending_timers(table, 1)?.is_empty() {
                upkeep.dead.push((table.base()..table.end(), self.index.read().end));
            }
        }
        if upkeep.dead.is_empty() {
            return Ok(0);
        }
        let durable = self.flush()?.min(self.committed());
        let _no_rebuild = self.rebuilding.lock();
        let mut freed = 0;
        let kept_from = self.kept_from.load(Relaxed);
        let may_go = |(segment, as_of): &(Range<u64>, u64)| *as_of <= durable && segment.end <= kept_from;
        while let Some(base) = upkeep.dead.first().filter(|dead| may_go(dead)).map(|(segment, _)| segment.start) {
            let mut index = self.index.write();
            let gone = Arc::make_mut(&mut index.sealed).extract_if(.., |table| table.base() == base);
            freed += gone.map(|table| table.end() - base).sum::<u64>();
            drop(index);
            self.files.remove(Name::Index(base))?;
            self.files.remove(Name::Log(base))?;
            upkeep.dead.remove(0);
        }
        Ok(freed)
    }

    fn is_drained(&self, table: &Table) -> Result<bool, Error> {
        if !table.drained.load(Relaxed) {
            let rows = self.with_table(table, Wait::Yes, |_, reader| reader.queues())?;
            let index = self.index.read();
            let mut present = rows.iter().filter(|row| row.count > 0);
            let live = present.any(|row| index.queues.get(&row.queue).is_some_and(|queue| queue.start < row.end));
            table.drained.store(!live, Relaxed);
        }
        Ok(table.drained.load(Relaxed))
    }
}
