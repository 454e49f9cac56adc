//! One queue for as long as it is this member's: lock it, find the start, pull, and let go in good order.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Offset;
use ogive_protocol::body::{LockRequest, LocksGranted};
use ogive_protocol::code::request as code;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::buffers::{BufferId, NextPull, QueueBuffer, Signals};
use super::member::Member;
use super::replica_choice::ReplicaChoice;
use super::{Fetch, Fetched, Position};
use crate::routing::{MASTER, request};
use crate::{Error, Queue, Received, Result};

/// How long a broker holds a pull that finds nothing.
const HOLD: Duration = Duration::from_secs(15);
/// The pause after a failure, and between tries for a lock that another member holds.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a pull that came back early with nothing, as a lagging slave's do.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// A broker keeps a lock for 60 s. Half of that is left for the last message that is handed out under it.
const LOCK_TRUSTED: Duration = Duration::from_secs(30);
const LOCK_RENEWAL: Duration = Duration::from_secs(10);

pub(super) struct QueueTask {
    member: Arc<Member>,
    queue: Arc<Queue>,
    signals: Arc<Signals>,
}

impl QueueTask {
    pub fn new(member: Arc<Member>, queue: Queue) -> Self {
        Self { member, queue: Arc::new(queue), signals: Arc::default() }
    }

    /// Reads the queue until `stop`, and gives the result of the last commit. It drops `opening` once it has tried to
    /// find its start.
    pub async fn run(self, start: Position, opening: TaskTrackerToken, stop: CancellationToken) -> Result<()> {
        let mut opening = Some(opening);
        loop {
            let opened = self.open_and_commit(start, &stop).await;
            drop(opening.take());

            if let Some(id) = opened {
                let is_stopped = stop.run_until_cancelled(self.pull_while_locked(id)).await.is_none();
                if is_stopped {
                    return self.close(id).await;
                }
                self.close_without_lock(id).await;
            }

            let is_stopped = stop.run_until_cancelled(sleep(RETRY_PAUSE)).await.is_none();
            if is_stopped {
                // A lock may have been granted although no buffer was opened.
                self.unlock().await;
                return Ok(());
            }
        }
    }

    async fn open_and_commit(&self, start: Position, stop: &CancellationToken) -> Option<BufferId> {
        let id = match stop.run_until_cancelled(self.open(start)).await? {
            Ok(opened) => opened?,
            Err(error) => {
                self.member.report(error);
                return None;
            }
        };
        if !self.member.settings.commits_manually {
            // Whoever has the queue next must not choose a later start.
            self.commit_or_report(id).await;
        }
        Some(id)
    }

    /// Adds a buffer for the queue. It gives `None` while another member holds the lock.
    async fn open(&self, start: Position) -> Result<Option<BufferId>> {
        let member = &self.member;
        let locked_until = Instant::now() + LOCK_TRUSTED;
        if member.settings.locks() && !self.lock().await? {
            return Ok(None);
        }

        let committed = member.offsets.load(member, &self.queue).await?;
        let next = match committed {
            Some(offset) => offset,
            None => start.resolve(member.routes(), &self.queue).await?,
        };

        let mut buffer = QueueBuffer::new(self.queue.clone(), next, self.signals.clone());
        // A broker also says 0 when it has no offset.
        if committed != Some(Offset::ZERO) {
            buffer.committed = committed;
        }
        if member.settings.locks() {
            buffer.locked_until = Some(locked_until);
        }
        Ok(Some(member.buffers.lock().add(buffer)))
    }

    async fn close(&self, id: BufferId) -> Result<()> {
        let member = &self.member;
        let is_drained = self.drain(id).await;
        let committed = if member.settings.commits_manually { Ok(()) } else { member.commit_queue(id).await };
        member.buffers.lock().remove(id);

        // With a message still in flight, the lock is left to run out.
        if is_drained {
            self.unlock().await;
        }
        if let Err(error) = &committed {
            tracing::warn!(queue = ?self.queue, error = ?error.to_string(), "the last offset of a queue is not stored");
        }
        committed
    }

    /// It commits nothing, since the queue may be another member's by now.
    async fn close_without_lock(&self, id: BufferId) {
        self.drain(id).await;
        self.member.buffers.lock().remove(id);
    }

    /// Hands out no more messages, and says whether those in flight were settled in time.
    async fn drain(&self, id: BufferId) -> bool {
        let member = &self.member;
        // Without a lock the next owner does not wait, so a prompt commit spares it the most.
        let waits = member.settings.is_orderly || member.stopping.is_cancelled();
        let limit = if waits { member.settings.drain_timeout } else { Duration::ZERO };

        member.buffers.lock().own(id).stop_handing_out();
        let all_settled = async {
            while member.buffers.lock().own(id).has_any_in_flight() {
                self.signals.settled.notified().await;
            }
        };
        timeout(limit, all_settled).await.is_ok()
    }

    async fn commit_or_report(&self, id: BufferId) {
        if let Err(error) = self.member.commit_queue(id).await {
            self.member.report(error);
        }
    }

    /// Returns only when the lock is lost.
    async fn pull_while_locked(&self, id: BufferId) {
        tokio::select! {
            () = self.pull_for_ever(id) => {}
            () = self.renew_lock_until_lost(id), if self.member.settings.locks() => {}
        }
    }

    async fn lock(&self) -> Result<bool> {
        let reply = self.send_lock_request(code::LOCK).await?;
        let granted: LocksGranted = json::from_slice(&reply.body)?;
        Ok(granted.queues.contains(&self.queue))
    }

    async fn unlock(&self) {
        if self.member.settings.locks() {
            // If this fails, the lock runs out.
            _ = self.send_lock_request(code::UNLOCK).await;
        }
    }

    async fn send_lock_request(&self, code: i32) -> Result<Command> {
        let Self { member, queue, .. } = self;
        let body = LockRequest {
            consumer_group: member.settings.group.clone(),
            client_id: member.id.clone(),
            mq_set: vec![Queue::clone(queue)],
        };
        member.call_master(queue, &request(code).json(&body)).await
    }

    async fn renew_lock_until_lost(&self, id: BufferId) {
        let mut pause = LOCK_RENEWAL;
        loop {
            sleep(pause).await;
            let asked_at = Instant::now();
            let granted = self.lock().await;

            let mut buffers = self.member.buffers.lock();
            let buffer = buffers.own(id);
            let is_still_held = buffer.locked_until.is_some_and(|until| until > Instant::now());
            match granted {
                Ok(true) if is_still_held => {
                    buffer.locked_until = Some(asked_at + LOCK_TRUSTED);
                    pause = LOCK_RENEWAL;
                }
                Err(_) if is_still_held => pause = RETRY_PAUSE,
                _ => break,
            }
        }
        tracing::warn!(queue = ?self.queue, "the lock on a queue is lost");
    }

    async fn pull_for_ever(&self, id: BufferId) {
        let Self { member, queue, signals } = self;
        let mut replicas = ReplicaChoice::new(member.settings.prefers_slave);
        let mut has_just_skipped = false;
        // A held pull does not tell of the messages that its filter has passed over until the hold ends. So none is held
        // before the backlog has been read.
        let mut hold = Duration::ZERO;
        loop {
            let next_pull = member.buffers.lock().next_pull(id);
            let Some(NextPull { epoch, offset }) = next_pull else {
                signals.settled.notified().await;
                continue;
            };
            let fetched = tokio::select! {
                biased;
                () = signals.moved.notified() => continue,
                fetched = self.fetch(&mut replicas, offset, hold) => fetched,
            };
            let fetched = match fetched {
                Ok(fetched) => fetched,
                Err(error) => {
                    member.report(error);
                    member.routes().refresh_after_failure(&queue.topic).await;
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            };

            // The pull after a skip is delivered, or a queue that keeps growing would be skipped for ever.
            let skip_to = if has_just_skipped { None } else { self.end_of_excess_backlog(&fetched) };
            has_just_skipped = skip_to.is_some();
            let Fetched { messages, next, is_moved, end, .. } = fetched;
            if is_moved {
                tracing::info!(?queue, from = %offset, to = %next, "the broker moves the offset of a queue");
                self.follow_move(id, epoch, next);
            } else if let Some(to) = skip_to {
                tracing::warn!(?queue, messages = to.beyond(offset), "skipping messages of the backlog");
                member.buffers.lock().fill(id, epoch, Vec::new(), to);
            } else {
                self.keep_pulled(id, epoch, messages, next).await;
            }

            let came_back_early = || replicas.last_chosen_at.is_some_and(|at| at.elapsed() < IDLE_PAUSE);
            if next == offset && !hold.is_zero() && came_back_early() {
                sleep(IDLE_PAUSE).await;
            }
            hold = if next == offset || next >= end { HOLD } else { Duration::ZERO };
        }
    }

    /// The offset to skip to, if more messages wait at the broker than the consumer wants to read.
    fn end_of_excess_backlog(&self, fetched: &Fetched) -> Option<Offset> {
        let max_backlog = self.member.settings.max_backlog?;
        if fetched.is_moved || self.member.is_own_retry_topic(&self.queue.topic) {
            return None;
        }
        let oldest_wanted = fetched.end.saturating_sub(max_backlog);
        if oldest_wanted > fetched.next { Some(oldest_wanted) } else { None }
    }

    /// A seek that came during the pull counts before the broker's move.
    fn follow_move(&self, id: BufferId, epoch: u64, to: Offset) {
        let mut buffers = self.member.buffers.lock();
        let buffer = buffers.own(id);
        if buffer.epoch() == epoch {
            buffer.seek(to);
        }
    }

    async fn keep_pulled(&self, id: BufferId, epoch: u64, messages: Vec<Received>, next: Offset) {
        let settings = &self.member.settings;
        let is_idle = messages.is_empty();
        self.member.buffers.lock().fill(id, epoch, messages, next);
        // Members with other subscriptions get their next messages of this queue only after this commit.
        if is_idle && settings.locks() && !settings.commits_manually {
            self.commit_or_report(id).await;
        }
    }

    async fn fetch(&self, replicas: &mut ReplicaChoice, offset: Offset, hold: Duration) -> Result<Fetched> {
        let Self { member, queue, .. } = self;
        let settings = &member.settings;
        let route = member.routes().get(&queue.topic).await?;
        let Some((replica, server)) = replicas.choose(route.replicas(&queue.broker_name), Instant::now()) else {
            return Err(Error::unreachable(&queue.broker_name, "the name server does not know it"));
        };
        // A custom allocation can return any queue.
        let filter = settings.subscriptions.get(&queue.topic).ok_or_else(|| Error::no_topic(&queue.topic))?;

        let fetch = Fetch { group: &settings.group, queue, filter, offset, count: settings.pull_size, hold };
        let fetched = fetch.send(&member.connections, server).await;
        match &fetched {
            Ok(fetched) => replicas.note_suggestion(fetched.suggested_replica),
            Err(error) if error.is_transient() || replica != MASTER => replicas.note_failure(replica, Instant::now()),
            Err(_) => {}
        }
        fetched
    }
}
