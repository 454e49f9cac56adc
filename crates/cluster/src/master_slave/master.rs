//! The master's side: it hands out frames, and knows how far each slave has come.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ogive_model::Position;
use ogive_remoting::{Listener, Stream};
use ogive_store::{Comparison, Damage, FIRST_FORMAT, NEWEST_FORMAT, Tip};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::FollowAnswer;
use crate::replication::{Answer, Replicator, Request, RequestHandler, wrong_mode};

/// How long a slave's request is held while there is nothing new.
const HOLD: Duration = Duration::from_secs(1);
/// With a slave waiting, a master that flushes in the background does so this soon after a write.
const FLUSH_DELAY: Duration = Duration::from_millis(5);
/// A slave further behind is not waited for, as in Apache.
const MAX_GAP_BYTES: u64 = 256 << 20;
/// How long after its start a master waits for its slaves before it raises the format. They try five times a second.
const FORMAT_DELAY: Duration = Duration::from_secs(10);
/// How often it then looks whether it can.
const FORMAT_PERIOD: Duration = Duration::from_secs(1);
/// Far more than any master has.
const MAX_SLAVE_IDS: usize = 1024;

/// What a send waits for.
#[derive(Debug, Clone, Copy)]
pub struct MasterSettings {
    /// How many slaves must have it.
    pub slaves: usize,
    /// `slaveTimeout`.
    pub timeout: Duration,
}

/// Why a stored message is not known to be on enough slaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// Too few are connected and nearly up to date.
    NoSlave,
    /// They did not confirm it in time.
    SlowSlave,
}

/// A connected slave, as its master sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlaveStatus {
    /// Its `brokerId`.
    pub id: i64,
    /// How far it has the log on its disk.
    pub position: Position,
    /// Whether that is near enough for sends to wait for it.
    pub is_in_sync: bool,
    /// The time since it last asked for frames, which it does at least once a second.
    pub silence: Duration,
}

#[derive(Clone, Copy)]
struct ConnectedSlave {
    /// The number of its [`SlaveConnection`].
    connection: u64,
    flushed: Position,
    asked_at: Instant,
}

/// By broker id, so that one that reconnects counts once.
type Slaves = BTreeMap<i64, ConnectedSlave>;

/// A replica that slaves can follow.
pub struct Master {
    replicator: Arc<Replicator>,
    settings: MasterSettings,
    slaves: watch::Sender<Slaves>,
    /// The newest format that each slave reads, also of those that have gone since this master started.
    formats: Mutex<BTreeMap<i64, u16>>,
}

impl Master {
    /// Serves slaves on `listener`.
    pub fn start(replicator: Arc<Replicator>, listener: Listener, settings: MasterSettings) -> Arc<Self> {
        let master = Arc::new(Self {
            replicator: replicator.clone(),
            settings,
            slaves: watch::Sender::default(),
            formats: Mutex::default(),
        });

        let served = master.clone();
        let connections = AtomicU64::new(1);
        replicator.listen(listener, move || SlaveConnection {
            master: served.clone(),
            number: connections.fetch_add(1, Ordering::Relaxed),
        });
        replicator.spawn(master.clone().raise_format_when_possible());
        // It may have been a slave.
        replicator.clone().spawn(async move { replicator.remove_copies().await });
        master
    }

    /// The slaves that are connected.
    pub fn slaves(&self) -> Vec<SlaveStatus> {
        let near = self.replicator.store().flushed().saturating_sub(MAX_GAP_BYTES);
        let mut slaves = Vec::new();
        for (&id, slave) in self.slaves.borrow().iter() {
            let position = slave.flushed;
            slaves.push(SlaveStatus { id, position, is_in_sync: position >= near, silence: slave.asked_at.elapsed() });
        }
        slaves
    }

    /// The ids of the slaves that have followed this master since its start, and are not connected.
    pub fn departed(&self) -> Vec<i64> {
        let known: Vec<i64> = self.formats.lock().keys().copied().collect();
        let connected = self.slaves.borrow();
        known.into_iter().filter(|id| !connected.contains_key(id)).collect()
    }

    /// How many of the slaves that each send needs are not connected.
    pub fn missing(&self) -> usize {
        self.settings.slaves.saturating_sub(self.slaves.borrow().len())
    }

    /// Waits until enough slaves have the record at `position` on their disks.
    pub async fn confirm(&self, position: Position) -> Result<(), Lag> {
        if self.settings.slaves == 0 {
            return Ok(());
        }
        let is_confirmed = |slaves: &Slaves| self.enough_have_reached(slaves, position + 1);
        let is_hopeless = |slaves: &Slaves| !self.enough_have_reached(slaves, position.saturating_sub(MAX_GAP_BYTES));

        let mut slaves = self.slaves.subscribe();
        let decided = slaves.wait_for(|slaves| is_confirmed(slaves) || is_hopeless(slaves));
        match timeout(self.settings.timeout, decided).await {
            Ok(Ok(slaves)) if is_confirmed(&slaves) => Ok(()),
            Ok(_) => Err(Lag::NoSlave),
            Err(_) => Err(Lag::SlowSlave),
        }
    }

    fn enough_have_reached(&self, slaves: &Slaves, position: Position) -> bool {
        slaves.values().filter(|slave| slave.flushed >= position).count() >= self.settings.slaves
    }

    async fn raise_format_when_possible(self: Arc<Self>) {
        sleep(FORMAT_DELAY).await;
        while self.replicator.store().format() < NEWEST_FORMAT {
            let format = self.formats.lock().values().copied().fold(NEWEST_FORMAT, u16::min);
            if format > self.replicator.store().format() {
                self.replicator.raise_format(format).await;
            }
            sleep(FORMAT_PERIOD).await;
        }
    }

    /// Until a slave says more, it reads what every release does.
    fn expect_format_of(&self, broker_id: i64) {
        let mut formats = self.formats.lock();
        if formats.len() < MAX_SLAVE_IDS {
            formats.entry(broker_id).or_insert(FIRST_FORMAT);
        }
    }

    /// Only a slave that has followed this log counts.
    fn note_format_of(&self, broker_id: i64, format: u16) {
        if let Some(known) = self.formats.lock().get_mut(&broker_id) {
            *known = format;
        }
    }

    /// Returns whether frames after `end` have been flushed within [`HOLD`].
    async fn wait_for_frames_after(&self, end: Position) -> bool {
        let store = self.replicator.store();
        let mut progress = self.replicator.watch_progress();
        let has_more = progress.wait_for(|()| {
            if store.flushed() <= end && store.written() > end {
                self.replicator.replica().flush_within(FLUSH_DELAY);
            }
            store.flushed() > end
        });
        timeout(HOLD, has_more).await.is_ok()
    }
}

/// The slave that follows over it counts as connected until it is dropped.
struct SlaveConnection {
    master: Arc<Master>,
    number: u64,
}

impl SlaveConnection {
    fn is_followed(&self) -> bool {
        self.master.slaves.borrow().values().any(|slave| slave.connection == self.number)
    }

    async fn follow(&self, broker_id: i64, tip: Tip) -> io::Result<FollowAnswer> {
        let replicator = &self.master.replicator;
        let comparison = replicator.with_store(move |store| store.history().compare(tip)).await?;
        if comparison == Comparison::Diverged {
            return Ok(FollowAnswer::Diverged);
        }
        self.master.expect_format_of(broker_id);
        if comparison == Comparison::TooOld {
            return Ok(FollowAnswer::TooOld);
        }

        self.master.slaves.send_modify(|slaves| {
            let slave = ConnectedSlave { connection: self.number, flushed: tip.end, asked_at: Instant::now() };
            let before = slaves.insert(broker_id, slave);
            if before.is_none() {
                tracing::info!(broker_id, position = %tip.end, "slave {broker_id} has connected");
            }
        });
        if !self.master.wait_for_frames_after(tip.end).await {
            return Ok(FollowAnswer::Frames(Bytes::new()));
        }

        let flushed = replicator.store().flushed();
        let frames = replicator.with_store(move |store| store.history().read_frames(tip.end..flushed)).await?;
        Ok(FollowAnswer::Frames(frames))
    }

    async fn damaged_positions(&self) -> io::Result<Vec<Position>> {
        let damage = self.master.replicator.damage().await?;
        Ok(damage.iter().flat_map(Damage::positions).collect())
    }
}

impl RequestHandler for SlaveConnection {
    type RaftRequest = ();

    async fn answer(&mut self, request: Request) -> Answer {
        match request {
            Request::Follow { broker_id, tip } => Answer::of(self.follow(broker_id, tip).await),
            Request::ReadsFormat { broker_id, format } => {
                self.master.note_format_of(broker_id, format);
                Answer::value(())
            }
            Request::LogTime => Answer::value(self.master.replicator.replica().log_time()),
            Request::Damage => Answer::of(self.damaged_positions().await),
            // A log that has forked has the same id.
            Request::ApplyPatch { .. } if !self.is_followed() => {
                Answer::refusal("only a slave that follows this log may mend it")
            }
            Request::ApplyPatch { position, patch } => {
                Answer::of(self.master.replicator.apply_patch(position, patch).await)
            }
            _ => wrong_mode(),
        }
    }

    /// Only nodes with automatic failover forward, so the connection is closed.
    fn serve_forwarded(self, _: Stream) {}
}

impl Drop for SlaveConnection {
    fn drop(&mut self) {
        self.master.slaves.send_modify(|slaves| {
            for (broker_id, _) in slaves.extract_if(.., |_, slave| slave.connection == self.number) {
                tracing::warn!(broker_id, "a slave has disconnected");
            }
        });
    }
}
