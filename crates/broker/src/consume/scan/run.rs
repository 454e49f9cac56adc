//! Carrying out a scan within its bounds.

use std::ops::ControlFlow;
use std::time::Duration;

use ogive_model::{Offset, Position};
use ogive_store::{Entry, Error as StoreError, Record, Wait};

use super::{Judgement, Scan};
use crate::engine::Engine;

/// One scan looks at no more entries than this, reads no more bytes, and runs slow filters for no longer, so that other
/// work gets its turn.
const MAX_ENTRIES: u32 = 2048;
const MAX_READ_BYTES: usize = 1 << 20;
const MAX_SLOW_TIME: Duration = Duration::from_millis(50);
/// Of [`ogive_filter::Sql::work`], a scan on a worker does as much as a tag filter can cause. It leaves a message to
/// the blocking threads if a usual pull of 32 such would not fit, and there it may do 32 times as much.
const MAX_WORKER_WORK: usize = MAX_READ_BYTES;
const MAX_WORKER_MESSAGE_WORK: usize = MAX_WORKER_WORK / 32;
const MAX_BLOCKING_WORK: usize = MAX_WORKER_WORK * 32;

/// What a scan has found.
pub(crate) struct Scanned {
    /// The messages, one after another in their stored layout.
    pub messages: Vec<u8>,
    pub count: u32,
    /// The first offset that was not looked at.
    pub next: Offset,
    /// The position of the last message that was read.
    pub position: Position,
    /// The message at `next` is withheld: see [`Judgement::Withhold`].
    pub is_withheld: bool,
}

/// The entries of one look into the index whose messages must be read.
struct Picked {
    entries: Vec<Entry>,
    /// The offset after the last entry that was picked or passed over.
    end: Offset,
    /// Another look would bring nothing.
    is_last: bool,
}

/// Why a scan stops before the end of what it has picked.
enum Stop {
    OutOfTime,
    TooHeavyForWorker,
    Withheld,
}

struct Scanner<'a> {
    engine: &'a Engine,
    scan: &'a Scan,
    wait: Wait,
    takes_all: bool,
    /// The uptime at which slow filters have had their time.
    deadline: Option<Duration>,
    work_left: usize,
    read_bytes: usize,
    found: Scanned,
}

impl Scan {
    /// Stops before a message that cannot be read, and fails only if that is the first.
    pub fn run(&self, engine: &Engine, wait: Wait) -> Result<Scanned, StoreError> {
        let mut scanner = Scanner {
            engine,
            scan: self,
            wait,
            takes_all: self.filters.takes_all(),
            deadline: if self.filters.is_slow() { Some(engine.uptime() + MAX_SLOW_TIME) } else { None },
            work_left: if wait == Wait::No { MAX_WORKER_WORK } else { MAX_BLOCKING_WORK },
            read_bytes: 0,
            found: Scanned {
                messages: Vec::new(),
                count: 0,
                next: self.offset,
                position: Position::ZERO,
                is_withheld: false,
            },
        };
        match scanner.run() {
            Err(StoreError::WouldBlock) => Err(StoreError::WouldBlock),
            // The caller finds the queue's new start by itself.
            Ok(()) | Err(StoreError::Expired) => Ok(scanner.found),
            Err(_) if scanner.found.next > self.offset => Ok(scanner.found),
            Err(error) => {
                engine.report_damage(&error);
                Err(error)
            }
        }
    }
}

impl Scanner<'_> {
    fn run(&mut self) -> Result<(), StoreError> {
        while self.looked_at() < MAX_ENTRIES.into() {
            let picked = self.pick()?;
            match self.read(&picked.entries)? {
                None => self.found.next = picked.end,
                Some(Stop::OutOfTime) => break,
                Some(Stop::TooHeavyForWorker) => return Err(StoreError::WouldBlock),
                Some(Stop::Withheld) => {
                    self.found.is_withheld = true;
                    break;
                }
            }
            if picked.is_last || self.found.count == self.scan.max_messages || self.read_bytes >= MAX_READ_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn looked_at(&self) -> u64 {
        self.found.next - self.scan.offset
    }

    /// Looks into the index, and passes over the entries whose tag rules them out.
    fn pick(&mut self) -> Result<Picked, StoreError> {
        let filters = &self.scan.filters;
        let wanted = self.scan.max_messages - self.found.count;
        // A filter that skips much looks further ahead each time.
        let ahead = if self.takes_all { wanted } else { wanted.max(self.looked_at() as u32) };
        let entries = self.engine.store().entries(self.scan.queue, self.found.next, ahead, self.wait)?;

        let routed_until = filters.routing.as_ref().map_or(Offset::MAX, |routing| routing.until);
        let mut room = self.scan.max_bytes.saturating_sub(self.found.messages.len());
        let mut picked = Picked {
            entries: Vec::with_capacity(wanted.min(MAX_ENTRIES) as usize),
            end: self.found.next,
            is_last: entries.is_empty(),
        };
        for entry in entries {
            if picked.end >= routed_until {
                picked.is_last = true;
                break;
            }
            if filters.may_matter(entry.tag) && !entry.is_lost() {
                let size = entry.size as usize;
                let is_first = self.found.count == 0 && picked.entries.is_empty();
                if picked.entries.len() == wanted as usize || (size > room && !is_first) {
                    picked.is_last = picked.entries.is_empty();
                    break;
                }
                room = room.saturating_sub(size);
                self.read_bytes += size;
                picked.entries.push(entry);
            }
            picked.end += 1;
        }
        Ok(picked)
    }

    fn read(&mut self, entries: &[Entry]) -> Result<Option<Stop>, StoreError> {
        self.found.messages.reserve(entries.iter().map(|entry| entry.size as usize).sum());
        let mut stop = None;
        self.engine.store().read(entries, self.wait, |record| {
            stop = self.take(&record);
            if stop.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(stop)
    }

    #[inline]
    fn take(&mut self, record: &Record<'_>) -> Option<Stop> {
        let work = self.scan.filters.work(record);
        if self.wait == Wait::No && work > MAX_WORKER_MESSAGE_WORK {
            return Some(Stop::TooHeavyForWorker);
        }
        self.work_left = self.work_left.saturating_sub(work);

        let judgement = if self.takes_all { Judgement::Deliver } else { self.scan.filters.judge(record) };
        match judgement {
            Judgement::Deliver => {
                self.found.messages.extend_from_slice(record.payload());
                self.found.count += 1;
            }
            Judgement::Skip => {}
            Judgement::Withhold => return Some(Stop::Withheld),
        }
        if let Some(offset) = record.offset() {
            self.found.next = offset + 1;
        }
        self.found.position = record.position();

        let is_late = self.deadline.is_some_and(|deadline| self.engine.uptime() > deadline);
        (self.work_left == 0 || is_late).then_some(Stop::OutOfTime)
    }
}
