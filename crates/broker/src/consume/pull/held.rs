//! A pull from its arrival until its answer: it reads, and waits while there is nothing that it may read.

use std::ops::Range;
use std::pin::Pin;
use std::time::Duration;

use ogive_model::{Offset, Result, ensure, name};
use ogive_node::Connection;
use ogive_store::{Error as StoreError, Wait};
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Pulls;
use super::access::Access;
use super::priority::{self, Turn, TurnTaker};
use super::request::{Outcome, Pull, Pulled};
use crate::consume::offsets::reset::end_reset;
use crate::consume::scan::delivery::{Allowance, Delivered, MAX_HOLD, Permit, count_delivery, count_miss};
use crate::consume::scan::{FunctionFilter, Scan, ScanFilters, Scanned};
use crate::engine::expiry::Expiry;
use crate::metrics::PopCounts;

/// After skipping messages for this long a pull reports its progress, so that the consumer can commit it.
const MAX_SKIPPING: Duration = Duration::from_secs(1);
/// Where cohorts wait for each other's commits, a pull is answered after this long: the next one brings its commit.
const COMMIT_PAUSE: Duration = Duration::from_millis(50);
/// A connection counts as reading from the disk for this long after a miss of the cache, while it is this far behind.
const CACHE_MISS_TIME: Duration = Duration::from_secs(5);
const FAR_BEHIND: u64 = 256;

/// What follows one look at the queue.
enum Next {
    Answer(Pulled),
    LookAgain,
    /// The pull is answered without messages.
    GiveUp,
}

pub(super) struct HeldPull<'a> {
    pulls: &'a Pulls,
    connection: &'a Connection,
    request: &'a Pull<'a>,
    access: Access,
    arrived: Instant,
    deadline: Instant,
    /// The first offset that has not been looked at.
    next: Offset,
    /// It completes at the first change to the queue since it was asked for.
    change: Option<OwnedNotified>,
    turns: TurnTaker,
    permit: Permit,
}

impl<'a> HeldPull<'a> {
    pub fn new(
        pulls: &'a Pulls,
        connection: &'a Connection,
        request: &'a Pull<'a>,
        access: Access,
        arrived: Instant,
    ) -> Self {
        Self {
            pulls,
            connection,
            request,
            access,
            arrived,
            deadline: arrived + request.hold.min(MAX_HOLD),
            next: request.offset,
            change: None,
            turns: TurnTaker::default(),
            permit: Permit::default(),
        }
    }

    pub async fn run(&mut self, mut cancel: Pin<&mut impl Future<Output = ()>>) -> Result<Pulled> {
        loop {
            match self.look(cancel.as_mut()).await? {
                Next::Answer(pulled) => return Ok(pulled),
                Next::LookAgain => self.renew_access()?,
                Next::GiveUp => break,
            }
        }
        count_miss(&self.pulls.engine);
        let outcome = if self.next == self.request.offset { Outcome::Empty } else { Outcome::Skipped };
        Ok(Pulled::new(outcome, self.next, self.bounds()))
    }

    fn bounds(&self) -> Range<Offset> {
        self.pulls.engine.store().bounds(self.access.queue)
    }

    fn renew_access(&mut self) -> Result<()> {
        let access = Access::of(&self.pulls.engine, &self.pulls.commits, self.connection, self.request)?;
        ensure!(access.queue == self.access.queue, NoTopic, "topic {} was deleted", self.request.topic);
        self.access = access;
        Ok(())
    }

    async fn look(&mut self, cancel: Pin<&mut impl Future<Output = ()>>) -> Result<Next> {
        let bounds = self.bounds();
        let moved = |next| Ok(Next::Answer(Pulled::new(Outcome::Moved, next, bounds.clone())));
        if let Some(target) = self.access.reset
            && !self.follow_reset(target).await?
        {
            return moved(target);
        }
        if self.next < bounds.start {
            return moved(bounds.start);
        }
        if self.next > bounds.end && self.is_surely_beyond_end().await {
            return moved(self.instead_of_beyond_end());
        }
        if self.access.awaits_cohort {
            return Ok(self.pause(COMMIT_PAUSE, cancel).await);
        }
        if self.access.routing.as_ref().is_some_and(|routing| routing.awaits_commit(self.next)) {
            self.deadline = self.deadline.min(Instant::now() + COMMIT_PAUSE);
        }

        let turn = self.ask_for_turn();
        if self.next >= bounds.end || turn != Turn::Now {
            return Ok(self.wait_for_change(turn, cancel).await);
        }
        match self.permit.ask(&self.pulls.engine, &self.access.group, self.request.max_messages, self.deadline) {
            Allowance::Messages(count) => self.read(count, bounds.end).await,
            Allowance::Wait(pause) => Ok(self.pause(pause, cancel).await),
        }
    }

    /// Ends a reset if this pull comes from its target. False if the consumer must be told to move there.
    async fn follow_reset(&mut self, target: Offset) -> Result<bool> {
        let Pulls { engine, commits, pulled } = self.pulls;
        // A consumer that has pulled up to the target, but not consumed that far, must drop what it holds. It is told
        // once, since the C++ client only moves its next pull, and comes back with the same commit.
        let must_drop =
            |commit| commit != target && pulled.overrule(self.connection, self.access.pulled_queue(), commit);
        if self.request.offset != target || self.request.commit.is_some_and(must_drop) {
            return Ok(false);
        }
        // If this fails the reset stays, and the next pull is sent back to the target.
        let group = self.request.group.into();
        _ = end_reset(engine, commits.clone(), group, self.access.role, self.access.queue, target).await;
        // What it has passed while it was held may have become its own.
        self.next = target;
        self.renew_access()?;
        Ok(true)
    }

    /// Only a node that has the whole log may say that an offset is too high. Another waits for more of it.
    async fn is_surely_beyond_end(&self) -> bool {
        self.pulls.engine.leads()
            && self.pulls.commits.confirm_leadership().await.is_ok()
            && self.next > self.bounds().end
    }

    /// Where a pull goes on that asked for an offset beyond the queue's end.
    fn instead_of_beyond_end(&self) -> Offset {
        let committed = self.access.committed(&self.pulls.engine, &self.pulls.commits);
        let bounds = self.bounds();
        let is_consumer = self.access.is_member && !name::is_of_tools(self.request.group);
        match committed {
            Some(offset) if offset <= bounds.end => offset.max(bounds.start),
            Some(_) => bounds.start,
            // A queue that is shorter than a member remembers, and has lost nothing to retention, was made anew.
            None if is_consumer && bounds.start == Offset::ZERO => Offset::ZERO,
            None => bounds.end,
        }
    }

    fn ask_for_turn(&mut self) -> Turn {
        match self.access.topic.rules.priority {
            // Broadcasting members are each at their own place, so the group has no turn to take.
            Some(priority) if !self.access.is_broadcasting => {
                let Pulls { engine, commits, .. } = self.pulls;
                self.turns.ask(engine, commits, &self.access, priority, self.next, self.arrived.elapsed())
            }
            _ => Turn::Now,
        }
    }

    async fn wait_for_change(&mut self, turn: Turn, cancel: Pin<&mut impl Future<Output = ()>>) -> Next {
        if Instant::now() >= self.deadline {
            return Next::GiveUp;
        }
        let Some(change) = self.change.take() else {
            // It looks once more before it waits, in case the change came first.
            self.change = Some(self.pulls.engine.waiters().next_change(self.access.topic.wake_key(self.request.queue)));
            return Next::LookAgain;
        };
        self.permit.release();
        let until = match turn {
            Turn::AfterOthersOr(longest) => self.deadline.min(self.arrived + longest),
            Turn::Now | Turn::AfterOthers => self.deadline,
        };
        tokio::select! {
            biased;
            _ = timeout_at(until, change) => Next::LookAgain,
            () = cancel => Next::GiveUp,
        }
    }

    async fn pause(&self, pause: Duration, cancel: Pin<&mut impl Future<Output = ()>>) -> Next {
        let now = Instant::now();
        if now >= self.deadline {
            return Next::GiveUp;
        }
        tokio::select! {
            biased;
            () = cancel => Next::GiveUp,
            () = sleep_until(self.deadline.min(now + pause)) => Next::LookAgain,
        }
    }

    /// Reads up to `count` messages of a queue that ended at `end` a moment ago.
    async fn read(&mut self, count: u32, end: Offset) -> Result<Next> {
        let began = self.pulls.engine.uptime();
        let scanned = self.scan(count).await?;
        self.next = scanned.next;
        if scanned.count > 0 {
            return Ok(Next::Answer(self.deliver(scanned, began)));
        }
        if scanned.is_withheld {
            sleep_until(self.deadline.min(Instant::now() + COMMIT_PAUSE)).await;
            return Ok(Next::GiveUp);
        }
        if self.next < end && self.arrived.elapsed() > MAX_SKIPPING {
            return Ok(Next::GiveUp);
        }
        tokio::task::yield_now().await;
        Ok(Next::LookAgain)
    }

    /// Scans on this thread if all is in memory and the filters are quick.
    async fn scan(&self, count: u32) -> Result<Scanned> {
        let engine = &self.pulls.engine;
        // On the heap, so that each of the many pulls that are held does not keep room for it.
        let on_disk = {
            let scan = self.plan_scan(count);
            if !scan.filters.is_slow() && !self.is_reading_from_disk() {
                match scan.run(engine, Wait::No) {
                    Err(StoreError::WouldBlock) => self.connection.note_cache_miss(engine.uptime()),
                    scanned => return Ok(scanned?),
                }
            }
            Box::pin(engine.on_disk(self.connection, move |engine| Ok(scan.run(engine, Wait::Yes)?)))
        };
        on_disk.await
    }

    fn plan_scan(&self, count: u32) -> Scan {
        let engine = &self.pulls.engine;
        let settings = engine.settings();
        Scan {
            queue: self.access.queue,
            offset: self.next,
            max_messages: count.min(settings.max_pull_messages).max(1),
            max_bytes: self.request.max_bytes.min(settings.max_pull_bytes),
            filters: ScanFilters {
                selector: self.access.selector.clone(),
                alternatives: Vec::new(),
                routing: self.access.routing.clone(),
                expiry: Expiry::of(engine, &self.access.topic),
                function: FunctionFilter::of(&self.access.group, self.request.topic),
            },
        }
    }

    /// Even a read that may not wait starts the kernel's read-ahead, and that can wait for a busy disk.
    fn is_reading_from_disk(&self) -> bool {
        let Some(missed_at) = self.connection.cache_missed_at() else { return false };
        self.pulls.engine.uptime() < missed_at + CACHE_MISS_TIME && self.bounds().end.beyond(self.next) > FAR_BEHIND
    }

    fn deliver(&mut self, Scanned { messages, count, next, position, .. }: Scanned, began: Duration) -> Pulled {
        let engine = &self.pulls.engine;
        let group = &self.access.group;
        self.permit.spend(count);
        priority::note_sent(&self.access, next, count);
        let topic = self.access.topic.id;
        let popped = PopCounts::default();
        count_delivery(
            engine,
            group,
            &Delivered { topic, count: count as usize, bytes: messages.len(), began, popped },
        );

        let mut pulled = Pulled::new(Outcome::Found(messages), next, self.bounds());
        let settings = engine.settings();
        let is_far_behind = next < pulled.bounds.end && engine.store().committed() - position > settings.young_bytes;
        if is_far_behind && settings.slave_read {
            pulled.next_node = group.settings.node_when_behind;
        }
        pulled
    }
}
