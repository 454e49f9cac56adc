//! What each background task does when it wakes.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Position, Result};
use ogive_node::Flush;
use parking_lot::Mutex;

use crate::consume::cohort::review::Reviews;
use crate::consume::commits::Commits;
use crate::consume::commits::handover::OffsetHandover;
use crate::consume::dead_letters::DeadLetters;
use crate::consume::locks::Locks;
use crate::consume::offsets::pulled_queues::PulledQueues;
use crate::engine::Engine;
use crate::engine::alarm::TICK;
use crate::produce::timers::Timers;
use crate::produce::transactions::Transactions;
use crate::retention::Retention;
use crate::retention::scrub::Scrubber;

/// The sealer looks more often than others, to have the next segment ready before a busy log needs it.
const SEALER_TICK: Duration = Duration::from_millis(200);
/// Writes wake the flusher, which otherwise only probes the disk. A joined node's catalog does that each tick, so its many
/// shards need it seldom.
const JOINED_FLUSHER_TICK: Duration = Duration::from_secs(10);
/// A timer can wake a little early by the node's clock, and must not spin until that has caught up.
const MIN_WATCHDOG_PAUSE: Duration = Duration::from_millis(1);

/// A task that a shard runs beside its sequencer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackgroundTask {
    /// Syncs the log while the sequencer goes on writing.
    Flusher,
    /// Prepares and seals segments, and deletes old ones.
    Sealer,
    /// Applies topics' own retention, and thins segments.
    Thinner,
    /// Fires timers, asks about transactions and redrives dead letters.
    Scheduler,
    /// Does the routine work that must not wait behind a slow disk: it logs offsets, expires members and locks, reviews
    /// cohorts and watches the free space.
    Ticker,
    /// Looks for damage.
    Scrubber,
    /// Answers the writes whose commit takes too long.
    Watchdog,
}

impl BackgroundTask {
    /// The name of its thread. That of the sequencer is `sequencer`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flusher => "flusher",
            Self::Sealer => "sealer",
            Self::Thinner => "thinner",
            Self::Scheduler => "scheduler",
            Self::Ticker => "ticker",
            Self::Scrubber => "scrubber",
            Self::Watchdog => "watchdog",
        }
    }
}

/// The parts that have routine work.
pub(crate) struct Rounds {
    pub engine: Arc<Engine>,
    pub timers: Arc<Timers>,
    pub transactions: Arc<Transactions>,
    pub commits: Arc<Commits>,
    pub handover: Arc<OffsetHandover>,
    pub pulled: Arc<PulledQueues>,
    pub reviews: Arc<Reviews>,
    pub locks: Arc<Locks>,
    pub dead_letters: Arc<DeadLetters>,
    pub retention: Arc<Retention>,
    pub scrubber: Arc<Scrubber>,
    /// The log's end at the sealer's last round.
    pub written_at_last_seal: Mutex<Position>,
}

impl Rounds {
    /// Does a task's work once, and says how long it may sleep.
    pub(super) async fn run(&self, task: BackgroundTask) -> Result<Duration> {
        match task {
            BackgroundTask::Flusher => self.flush(),
            BackgroundTask::Sealer => self.seal(),
            BackgroundTask::Thinner => self.retention.trim_and_thin().await,
            BackgroundTask::Scheduler => self.schedule().await,
            BackgroundTask::Ticker => self.tick(),
            BackgroundTask::Scrubber => self.scrubber.run(),
            BackgroundTask::Watchdog => Ok(self.engine.answer_overdue_writes().clamp(MIN_WATCHDOG_PAUSE, TICK)),
        }
    }

    fn flush(&self) -> Result<Duration> {
        self.engine.flush()?;
        self.engine.probe_disk();
        let settings = self.engine.settings();
        if settings.flush == Flush::Async {
            return Ok(settings.flush_interval);
        }
        Ok(if self.engine.is_idle_in_cluster() { JOINED_FLUSHER_TICK } else { TICK })
    }

    fn seal(&self) -> Result<Duration> {
        // Deleting goes on even when sealing fails, because a full disk is the usual reason.
        let sealed = self.engine.store().maintain();
        let reclaimed = self.retention.reclaim();
        sealed?;
        self.handover.update_file()?;
        reclaimed?;
        let written = self.engine.store().written();
        let is_idle = std::mem::replace(&mut *self.written_at_last_seal.lock(), written) == written;
        Ok(if is_idle { TICK } else { SEALER_TICK })
    }

    async fn schedule(&self) -> Result<Duration> {
        if !self.engine.leads() {
            return Ok(TICK);
        }
        // Each has its turn even if another fails.
        let timer_ms = self.timers.fire().await;
        let check_ms = self.transactions.check().await;
        let redrive_ms = self.dead_letters.advance_redrives().await;
        Ok(self.engine.time_until(timer_ms?.min(check_ms?).min(redrive_ms?)))
    }

    fn tick(&self) -> Result<Duration> {
        let engine = &self.engine;
        engine.members().expire_silent(engine.settings().member_timeout);
        self.pulled.forget_gone_connections();
        if engine.leads() {
            self.locks.release_expired();
            self.reviews.review_watched();
            if self.needs_a_write() {
                drop(self.commits.log_all());
            }
        }
        engine.watch_space()?;
        Ok(TICK)
    }

    /// Any write logs a jump of the clock, and first tries again a frame that found the disk full.
    fn needs_a_write(&self) -> bool {
        let engine = &self.engine;
        let positions = engine.store().positions();
        let is_clock_steady = engine.state().clock_jumps.is_steady(engine.now_ms(), engine.uptime());
        !is_clock_steady || self.commits.has_noted() || positions.written < positions.applied
    }
}
