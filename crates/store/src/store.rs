//! The store, which puts the log and the jobs around it together.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use ogive_model::{Offset, Position, QueueId, TopicId};

use crate::damage::{Patcher, Scrubber};
use crate::disk::{Disk, Space, Wait};
use crate::error::Error;
use crate::format::frame::Tip;
use crate::format::record::{Entry, Record, Timer};
use crate::index::{DueTimers, Totals};
use crate::log::{self, Log, Positions, Writer};
use crate::options::Options;
use crate::replica::{Editor, History, Transfer};
use crate::retention::{Reclaimer, Thinner, TimerCanceller, TrimPoints};
use crate::segment::SideFiles;
use crate::state::State;

/// The side of a store that threads share. It reads and flushes the log, and has an accessor for each other job.
///
/// # Locks
///
/// A thread takes the store's locks in this order, and may leave any out.
///
/// 1. *Maintenance*, for whatever changes files or needs them stable: [`Store::maintain`], [`Store::close`],
///    [`Store::raise_format`], deleting and replacing segments, each step of a scrub, a patch, a manifest, removing
///    copies, and loading the log at the start, after a rewind or after an install.
/// 2. The [`Reclaimer`]'s plan.
/// 3. *Rebuilding*, while an index file is rebuilt, and while sealed segments are deleted, replaced or loaded anew.
/// 4. *Flushing*, for the length of a flush, and while a load sets the positions back.
/// 5. The index. A [`Batch`](crate::Batch) holds it for writing, so its holder must call nothing of the store that
///    takes a lock. [`Store::written`], [`Store::flushed`], [`Store::committed`], [`Store::health`] and
///    [`Store::format`] take none.
/// 6. Locks under which no other is taken: the recent bytes, the unsynced segments, the unsaved checkpoints, the spare
///    segment, the open files, the suspect segments, and each sealed segment's usage and cancelled timers.
///
/// The first four and the spare's are held while the disk is waited for, and a read with [`Wait::No`] takes none of
/// them. The index is held so only during a replay.
///
/// The owner's own locks fit in as follows. Its `held` is called under the first two, or under none while a segment is
/// copied. Its [`State`] is called under maintenance, rebuilding and the index. A batch's `stamp` and the `wanted` of
/// [`TrimPoints::extents`] are called under the index. All its other closures are called under none.
pub struct Store {
    log: Arc<Log>,
    side_files: SideFiles,
    trim_points: TrimPoints,
    reclaimer: Arc<Reclaimer>,
    thinner: Thinner,
    timer_canceller: TimerCanceller,
    history: Arc<History>,
    transfer: Arc<Transfer>,
    editor: Editor,
    scrubber: Scrubber,
    patcher: Patcher,
}

impl Store {
    /// Opens or creates a store, and brings `state` up to the end of its log. All of that is flushed, and
    /// committed unless the store is replicated.
    pub fn open(disk: Arc<dyn Disk>, options: &Options, state: &mut impl State) -> Result<(Arc<Self>, Writer), Error> {
        let store = Self::around(Arc::new(Log::new(disk, options)?));
        let maintenance = store.log.lock_maintenance();
        store.transfer.finish_install()?;
        let writer = log::load(&store.log, &maintenance, state)?;
        drop(maintenance);

        let is_adopted = options.replicated && options.may_have_begun_alone;
        if store.history.has_failover() != options.replicated && store.tip().frames > 0 && !is_adopted {
            let cause = if options.replicated {
                "its log was written without automatic failover, which needs an empty folder to start from"
            } else {
                "its log is that of a group with automatic failover: set enableDLegerCommitLog as before"
            };
            return Err(Error::unusable(&options.folder, cause));
        }
        Ok((Arc::new(store), writer))
    }

    fn around(log: Arc<Log>) -> Self {
        let reclaimer = Arc::new(Reclaimer::new(log.clone()));
        let history =
            Arc::new(History::new(log.files.clone(), log.index.clone(), log.reader.clone(), reclaimer.clone()));
        let transfer = Arc::new(Transfer::new(log.clone()));
        Self {
            side_files: SideFiles::new(log.files.clone()),
            trim_points: TrimPoints::new(log.index.clone(), log.watermarks.clone()),
            thinner: Thinner::new(log.clone(), reclaimer.clone()),
            timer_canceller: TimerCanceller::new(log.index.clone(), log.reader.clone()),
            editor: Editor::new(log.clone(), reclaimer.clone(), transfer.clone()),
            scrubber: Scrubber::new(log.clone()),
            patcher: Patcher::new(log.clone(), history.clone()),
            reclaimer,
            history,
            transfer,
            log,
        }
    }
}

/// How far the log has come, and what it holds.
impl Store {
    /// The position below which the log has been handed to the operating system.
    #[inline]
    pub fn written(&self) -> Position {
        self.log.watermarks.written()
    }

    /// The position below which the log is on the disk.
    #[inline]
    pub fn flushed(&self) -> Position {
        self.log.watermarks.flushed()
    }

    /// The position below which readers see the log.
    #[inline]
    pub fn committed(&self) -> Position {
        self.log.watermarks.committed()
    }

    /// All positions.
    pub fn positions(&self) -> Positions {
        self.log.positions()
    }

    /// The end of what is written.
    pub fn tip(&self) -> Tip {
        self.log.index.read().frames().tip()
    }

    /// The end of what the checkpoint covers.
    pub fn checkpointed(&self) -> Tip {
        self.log.index.read().frames().checkpointed()
    }

    /// What the store holds.
    pub fn totals(&self) -> Totals {
        self.log.index.read().totals()
    }

    /// The format in which frames are written.
    pub fn format(&self) -> u16 {
        self.log.files.format()
    }

    /// Where the segments are.
    pub fn log_folder(&self) -> &Path {
        &self.log.files.log_folder
    }

    /// The size and the free space of the log's disk.
    pub fn space(&self) -> Result<Space, Error> {
        self.log.files.space()
    }

    /// How much can be written, in the disk's free space and in what is allocated ahead, while leaving room to log
    /// offsets and trims.
    pub fn room_for_messages(&self) -> Result<u64, Error> {
        self.log.room_for_messages()
    }

    /// Fails once the store has stopped writing.
    pub fn health(&self) -> Result<(), Error> {
        self.log.health.check()
    }
}

/// What the owner calls beside writing. All but [`Store::commit`] wait for the disk.
impl Store {
    /// Lets readers see everything below `position`, as far as it is written.
    pub fn commit(&self, position: Position) {
        self.log.watermarks.commit(position);
    }

    /// Puts all that is written on the disk, and returns how far that is. A failure stops the store for good.
    pub fn flush(&self) -> Result<Position, Error> {
        self.log.flusher.flush()
    }

    /// Writes a byte that means nothing to each folder's disk, so that a stall is noticed while the log is idle.
    pub fn probe(&self) {
        self.log.flusher.probe();
    }

    /// Prepares the next segment, seals those that are closed and committed, and notes how far the log is flushed.
    /// Call it soon after a segment closes, and about once a second. What fails is tried again by the next call.
    pub fn maintain(&self) -> Result<(), Error> {
        self.log.maintain()
    }

    /// Flushes everything, so that the next start takes any bad frame for damage, and gives the spare segment back.
    pub fn close(&self) -> Result<(), Error> {
        self.log.close()
    }

    /// Marks the folder, and has later frames written in `format`. Every replica must be able to read it.
    pub fn raise_format(&self, format: u16) -> Result<(), Error> {
        self.log.raise_format(format)
    }
}

/// Finding committed messages, and reading them with their checksums verified.
impl Store {
    /// A queue's first offset, and the one after its last.
    #[inline]
    pub fn bounds(&self, queue: QueueId) -> Range<Offset> {
        self.log.reader.bounds(queue)
    }

    /// The entries of up to `count` messages from `offset`: at least one, if that offset is within the bounds.
    #[inline]
    pub fn entries(&self, queue: QueueId, offset: Offset, count: u32, wait: Wait) -> Result<Vec<Entry>, Error> {
        self.log.reader.entries(queue, offset, count, wait)
    }

    /// Hands the records of `entries` to `each`, in their order, until it says to stop or one is damaged.
    pub fn read(
        &self,
        entries: &[Entry],
        wait: Wait,
        each: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.log.reader.read(entries, wait, each)
    }

    /// Reads one record.
    pub fn read_one<T>(&self, entry: Entry, wait: Wait, take: impl FnOnce(Record<'_>) -> T) -> Result<T, Error> {
        self.log.reader.read_one(entry, wait, take)
    }

    /// The entry of the message that a queue holds at `position`. The position may come from anyone: bytes inside a
    /// body that imitate a record are not in a queue's index, and do not count.
    pub fn queued_at(&self, position: Position, wait: Wait) -> Result<Option<Entry>, Error> {
        self.log.reader.queued_at(position, wait)
    }

    /// The entry of the record at `position`, which the caller knows to be the start of one.
    pub fn entry_at(&self, position: Position, wait: Wait) -> Result<Entry, Error> {
        self.log.reader.entry_at(position, wait)
    }

    /// Hands `each` the position of every message of `topic` that may have a key with this [hash](crate::key_hash) and
    /// a store time in `times_ms`, newest first, until it says to stop. Waits for the disk.
    pub fn find(
        &self,
        topic: TopicId,
        key_hash: u32,
        times_ms: &RangeInclusive<i64>,
        each: impl FnMut(Position) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        self.log.reader.find(topic, key_hash, times_ms, each)
    }

    /// Up to `count` committed timers that are due at `now_ms`. May wait for the disk.
    pub fn due_timers(&self, now_ms: i64, count: usize) -> Result<DueTimers, Error> {
        self.log.index.due_timers(now_ms, count, || self.committed())
    }

    /// Whether a timer has neither fired nor been recalled.
    pub fn is_pending(&self, timer: Timer) -> bool {
        self.log.index.read().timers().is_pending(timer)
    }
}

/// The jobs around the log.
impl Store {
    /// Keeps small files beside the log.
    pub fn side_files(&self) -> &SideFiles {
        &self.side_files
    }

    /// Works out where retention should trim queues.
    pub fn trim_points(&self) -> &TrimPoints {
        &self.trim_points
    }

    /// Deletes the segments that nothing needs.
    pub fn reclaimer(&self) -> &Reclaimer {
        &self.reclaimer
    }

    /// Thins the segments of which little is needed.
    pub fn thinner(&self) -> &Thinner {
        &self.thinner
    }

    /// Cancels the timers of deleted topics.
    pub fn timer_canceller(&self) -> &TimerCanceller {
        &self.timer_canceller
    }

    /// Finds and reads whole frames, for replication.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Copies sealed files to or from another store.
    pub fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    /// Changes the log as its leader asks.
    pub fn editor(&self) -> &Editor {
        &self.editor
    }

    /// Finds damage.
    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// Overwrites damage with another replica's bytes.
    pub fn patcher(&self) -> &Patcher {
        &self.patcher
    }
}
