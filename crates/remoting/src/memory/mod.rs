//! One budget for all the memory that clients can make a node hold.
//!
//! Each connection has an account, and the more that holds, the more must stay free for it to grow. So the heaviest
//! connections are the first to wait, and there is room left for lighter ones. A request is paid for in full as soon as
//! its size is known, so one that has been let in can always be read to its end. Beside that pool lies a spare, which
//! those who wait get in turn, one request at a time. So nobody waits for ever, even if all of the pool is held by
//! others who wait too. While memory is short, a client that holds some and does not move its bytes is closed.

mod account;
mod shared;
mod transfer;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ogive_model::{Error, ErrorKind};
use ogive_protocol::frame::MAX_FRAME_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

pub(crate) use self::account::Account;
pub use self::shared::{Reservation, SharedAccount};
pub(crate) use self::transfer::{CHECK_PERIOD, Transfer};
use crate::log_limit::LogLimit;

/// What a connection pays when it opens, and may then hold however short memory is.
pub(crate) const ALLOWANCE_BYTES: usize = 16 << 10;
const SPARE_BYTES: usize = MAX_FRAME_BYTES;
/// Those who wait look at the pool again after a pause that grows from the first to the second. That costs those who
/// free memory nothing, where waking them would take a lock.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The memory that the clients of a node may hold together.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    limit_bytes: usize,
    /// The limit, less the spare and the backlog.
    pool_bytes: usize,
    used_bytes: AtomicUsize,
    /// How many accounts hold more than their allowance.
    heavy_accounts: AtomicUsize,
    spare: Arc<Semaphore>,
    /// For what has been sent ahead of a request that waits, where reading cannot pause.
    backlog: Semaphore,
    backlog_bytes: usize,
    /// How often the pool was too small. Only whether this has changed matters.
    shortages: AtomicU64,
    /// How many [`Overdraft`]s there are.
    overdrafts: AtomicUsize,
    waiting: AtomicUsize,
    refused: AtomicU64,
    closed: AtomicU64,
    shortage_log: LogLimit,
    closure_log: LogLimit,
}

/// A [`Budget`]'s figures.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Its size.
    pub limit_bytes: usize,
    /// What clients hold.
    pub used_bytes: usize,
    /// How many connections or calls wait for memory.
    pub waiting: usize,
    /// How many requests were answered that the node is busy.
    pub refused: u64,
    /// How many connections were closed because they held memory and made no progress.
    pub closed: u64,
}

impl Budget {
    /// The smallest limit.
    pub const MIN_BYTES: usize = 2 * SPARE_BYTES;

    /// `limit_bytes` must be at least [`Budget::MIN_BYTES`].
    pub fn new(limit_bytes: usize) -> Self {
        assert!(limit_bytes >= Self::MIN_BYTES, "a budget of {limit_bytes} bytes is too small");
        let backlog_bytes = limit_bytes / 16;
        Self(Arc::new(Shared {
            limit_bytes,
            pool_bytes: limit_bytes - SPARE_BYTES - backlog_bytes,
            used_bytes: AtomicUsize::new(0),
            heavy_accounts: AtomicUsize::new(0),
            spare: Arc::new(Semaphore::new(1)),
            backlog: Semaphore::new(backlog_bytes),
            backlog_bytes,
            shortages: AtomicU64::new(0),
            overdrafts: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            refused: AtomicU64::new(0),
            closed: AtomicU64::new(0),
            shortage_log: LogLimit::default(),
            closure_log: LogLimit::default(),
        }))
    }

    /// One that never runs short.
    pub fn unlimited() -> Self {
        Self::new(usize::MAX / 2)
    }

    /// Its figures now.
    pub fn usage(&self) -> Usage {
        let shared = &*self.0;
        let spare_bytes = SPARE_BYTES * (1 - shared.spare.available_permits());
        let backlog_bytes = shared.backlog_bytes - shared.backlog.available_permits();
        Usage {
            limit_bytes: shared.limit_bytes,
            used_bytes: shared.used_bytes.load(Relaxed) + spare_bytes + backlog_bytes,
            waiting: shared.waiting.load(Relaxed),
            refused: shared.refused.load(Relaxed),
            closed: shared.closed.load(Relaxed),
        }
    }

    /// Counts a request that is answered that the node is busy, and gives that answer.
    pub fn refuse(&self) -> Error {
        self.0.refused.fetch_add(1, Relaxed);
        self.log_shortage();
        ErrorKind::Busy.because("this node is short of memory for its clients (memoryLimit): try again later")
    }

    /// For work whose answer cannot be dropped for its size, and so is paid for afterwards. It is held back while
    /// unread answers of that kind overdraw the budget.
    pub fn unless_overdrawn<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let budget = self.clone();
        let mut work = Box::pin(work);
        let mut wait = None;
        std::future::poll_fn(move |context| {
            while budget.is_overdrawn() {
                budget.0.shortages.fetch_add(1, Relaxed);
                let wait = wait.get_or_insert_with(|| Wait::for_pool(&budget));
                ready!(wait.poll(context));
            }
            wait = None;
            work.as_mut().poll(context)
        })
    }

    fn is_overdrawn(&self) -> bool {
        self.0.overdrafts.load(Relaxed) > 0 && self.0.used_bytes.load(Relaxed) > self.0.pool_bytes
    }

    /// How many connections may be open: their allowances take at most half of the pool.
    pub(crate) fn max_connections(&self) -> usize {
        self.0.pool_bytes / 2 / ALLOWANCE_BYTES
    }

    /// What must stay free for an account to hold `total_bytes`: as much again, and as much for each heavy account, up
    /// to a quarter of the pool. Without the second part, a few dozen greedy connections would halve the rest to
    /// nothing.
    fn headroom_bytes(&self, total_bytes: usize) -> usize {
        let for_heavy_accounts = total_bytes.saturating_mul(self.0.heavy_accounts.load(Relaxed));
        total_bytes + for_heavy_accounts.min(self.0.pool_bytes / 4)
    }

    /// Takes `more_bytes` for an account that then holds `total_bytes`, if that leaves its headroom.
    fn try_take(&self, more_bytes: usize, total_bytes: usize) -> bool {
        let headroom_bytes = self.headroom_bytes(total_bytes);
        let take = |used_bytes: usize| {
            let used_bytes = used_bytes + more_bytes;
            if used_bytes + headroom_bytes <= self.0.pool_bytes { Some(used_bytes) } else { None }
        };
        let is_taken = self.0.used_bytes.fetch_update(Relaxed, Relaxed, take).is_ok();
        if !is_taken {
            self.0.shortages.fetch_add(1, Relaxed);
        }
        is_taken
    }

    fn take(&self, bytes: usize) {
        self.0.used_bytes.fetch_add(bytes, Relaxed);
    }

    fn give_back(&self, bytes: usize) {
        self.0.used_bytes.fetch_sub(bytes, Relaxed);
    }

    fn try_spare(&self) -> Option<Spare> {
        self.0.spare.clone().try_acquire_owned().ok()
    }

    fn log_shortage(&self) {
        if self.0.shortage_log.allows() {
            tracing::warn!(
                used_mib = self.usage().used_bytes >> 20,
                limit_mib = self.0.limit_bytes >> 20,
                "clients hold so much of memoryLimit that the heaviest of them wait"
            );
        }
    }
}

/// The right to hold one request or reply beside the pool.
type Spare = OwnedSemaphorePermit;

/// Lasts while an answer is unread that the pool had no room for.
pub(crate) struct Overdraft {
    budget: Budget,
}

impl Overdraft {
    pub fn new(budget: &Budget) -> Self {
        budget.0.overdrafts.fetch_add(1, Relaxed);
        Self { budget: budget.clone() }
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.budget.0.overdrafts.fetch_sub(1, Relaxed);
    }
}

/// One wait for memory.
struct Wait {
    budget: Budget,
    pause: Duration,
    timer: Pin<Box<Sleep>>,
    /// Its place in the queue for the spare. It must be polled or dropped, or the spare would lie unused.
    turn: Option<BoxFuture<'static, Option<Spare>>>,
}

impl Wait {
    fn for_pool(budget: &Budget) -> Self {
        budget.0.waiting.fetch_add(1, Relaxed);
        budget.log_shortage();
        Self { budget: budget.clone(), pause: FIRST_PAUSE, timer: Box::pin(sleep(FIRST_PAUSE)), turn: None }
    }

    fn for_pool_or_spare(budget: &Budget) -> Self {
        let mut wait = Self::for_pool(budget);
        wait.turn = Some(budget.0.spare.clone().acquire_owned().map(Result::ok).boxed());
        wait
    }

    /// Ready with the spare, or with nothing when it is time to ask the pool again.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Spare>> {
        if let Some(turn) = &mut self.turn
            && let Poll::Ready(spare) = turn.poll_unpin(context)
        {
            self.turn = None;
            return Poll::Ready(spare);
        }
        ready!(self.timer.poll_unpin(context));
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.timer.as_mut().reset(Instant::now() + self.pause);
        Poll::Ready(None)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.budget.0.waiting.fetch_sub(1, Relaxed);
    }
}
