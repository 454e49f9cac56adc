//! Noticing that the disk takes no writes: it has failed, it is full, or a call to it does not return.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Position, Result, ensure};
use ogive_store::{Error as StoreError, FaultKind, Space, WriteFault};
use parking_lot::{Mutex, RwLock};

use super::Engine;

/// A refused write counts for this long. One that waits for the disk is tried again at least once a second.
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// It is a little less than an idle flusher sleeps.
const PROBE_PERIOD: Duration = Duration::from_millis(900);

/// When one thread's call to the disk began.
pub(super) struct Stopwatch(AtomicU64);

impl Default for Stopwatch {
    fn default() -> Self {
        Self(Self::IDLE.into())
    }
}

impl Stopwatch {
    const IDLE: u64 = u64::MAX;

    #[inline]
    pub fn time<T>(&self, uptime: Duration, call: impl FnOnce() -> T) -> T {
        self.0.store(uptime.as_millis() as u64, Ordering::Relaxed);
        let result = call();
        self.0.store(Self::IDLE, Ordering::Relaxed);
        result
    }

    /// It is zero while no call is under way.
    fn elapsed(&self, uptime: Duration) -> Duration {
        uptime.saturating_sub(Duration::from_millis(self.0.load(Ordering::Relaxed)))
    }
}

/// The flusher's last look at whether the log is idle.
#[derive(Default)]
struct IdleCheck {
    uptime: Duration,
    written: Position,
}

#[derive(Default)]
pub(super) struct DiskWatch {
    /// It times the holder of the writer.
    pub writing: Stopwatch,
    /// It times the flusher.
    pub flushing: Stopwatch,
    idle_check: Mutex<IdleCheck>,
    /// The uptime of the last write that failed, and why it did.
    refused_write: Mutex<Option<(Duration, StoreError)>>,
    /// Why sends are refused, while the disk is nearly full.
    low_space: RwLock<Option<Error>>,
    /// The last failed read that was logged.
    reported_damage: Mutex<String>,
}

impl Engine {
    /// Why the shard cannot store what it is sent, if it cannot. A call to the disk may take `patience`. Never blocks.
    pub fn write_fault(&self, patience: Duration) -> Option<WriteFault> {
        if let Err(error) = self.store.health() {
            return Some(WriteFault::of(&error));
        }
        let uptime = self.uptime();
        let waited = self.disk.writing.elapsed(uptime).max(self.disk.flushing.elapsed(uptime));
        if waited > patience {
            return Some(WriteFault::stalled(self.store.log_folder(), waited));
        }
        if let Some((at, error)) = &*self.disk.refused_write.lock()
            && uptime < *at + REFUSAL_TIME
        {
            return Some(WriteFault::of(error));
        }
        let refusal = self.check_room_for_sends().err()?;
        Some(WriteFault { kind: FaultKind::LowSpace, reason: refusal.text })
    }

    #[cold]
    pub(super) fn note_refused_write(&self, error: &StoreError) {
        *self.disk.refused_write.lock() = Some((self.uptime(), error.clone()));
    }

    /// Gives an idle disk something to do, so that a stall is known before a client's write meets it. Blocks.
    pub fn probe_disk(&self) {
        let uptime = self.uptime();
        let written = self.store.written();
        let mut last = self.disk.idle_check.lock();
        if uptime < last.uptime + PROBE_PERIOD {
            return;
        }
        let is_idle = last.written == written;
        *last = IdleCheck { uptime, written };
        drop(last);
        if is_idle {
            self.disk.flushing.time(uptime, || self.store.probe());
        }
    }

    /// Refuses the writes that wait behind one which the disk has held for `syncFlushTimeout`.
    pub(super) fn refuse_writes_behind_a_stall(&self) {
        let waited = self.disk.writing.elapsed(self.uptime());
        if waited > self.settings().flush_timeout {
            let fault = WriteFault::stalled(self.store.log_folder(), waited);
            self.jobs.refuse_all(&ErrorKind::Busy.because(fault.reason));
        }
    }

    /// Refuses a send while the disk has less than its reserve free.
    #[inline]
    pub fn check_room_for_sends(&self) -> Result<()> {
        match &*self.disk.low_space.read() {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    /// Refuses to copy messages, as retries, timers and commits do, into the last space that a full disk has left.
    /// That is kept for the small records which drain a shard: offsets, leases, acknowledgements and purges.
    pub fn check_room_for_copies(&self, bytes: usize) -> Result<()> {
        if bytes > 0 && self.disk.low_space.read().is_some() {
            let folder = self.store.log_folder().display();
            ensure!(
                bytes as u64 <= self.store.room_for_messages()?,
                Unavailable,
                "the disk of {folder} is full: retries, timers and commits of transactions wait until there is space"
            );
        }
        Ok(())
    }

    /// Starts or stops refusing sends, and returns how full the disk is. The reserve is for offsets, retries and
    /// verdicts, so that a full shard can still be drained.
    pub fn watch_space(&self) -> Result<Space> {
        let space = self.store.space()?;
        let reserve_bytes = self.settings().reserve_bytes(space.total_bytes());
        if space.free_bytes >= reserve_bytes {
            let was_refusing = self.disk.low_space.write().take().is_some();
            if was_refusing {
                tracing::info!("the disk has space again, and sends are accepted");
            }
            return Ok(space);
        }
        let refusal = ErrorKind::Unavailable.because(format!(
            "the disk of {} is {:.0}% full, and less than its reserve of {} MiB is free \
             (diskSpaceWarningLevelRatio): sends are refused until there is space",
            self.store.log_folder().display(),
            space.used_share() * 100.0,
            reserve_bytes >> 20,
        ));
        let was_refusing = self.disk.low_space.write().replace(refusal.clone()).is_some();
        if !was_refusing {
            tracing::error!(cause = %refusal, "the disk is nearly full");
        }
        Ok(space)
    }

    /// Logs a failed read once, however often a consumer runs into it.
    pub fn report_damage(&self, error: &StoreError) {
        let text = error.to_string();
        let before = std::mem::replace(&mut *self.disk.reported_damage.lock(), text.clone());
        if before != text {
            tracing::error!(cause = %text, "a message cannot be read");
        }
    }
}
