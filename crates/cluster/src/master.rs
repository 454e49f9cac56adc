//! A master's side of master and slaves: it hands out flushed frames, so that a slave is never ahead of it, and knows
//! how far each slave has come.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ogive_store::{Follows, Tip};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::link::{self, Request};
use crate::node::{Role, wrong_mode};
use crate::{Listener, Node};

/// How long a slave's request is held while there is nothing new.
const HOLD: Duration = Duration::from_secs(1);
/// With a slave waiting, a master that flushes in the background does so this soon after a write.
const FLUSH_DELAY: Duration = Duration::from_millis(5);
/// A slave further behind is not waited for, as in Apache.
const MAX_GAP_BYTES: u64 = 256 << 20;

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

/// The answer to [`Request::Follow`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Followed {
    /// Whole frames, or none if nothing came.
    Frames(Bytes),
    /// The next frame has been deleted.
    TooOld,
    /// The slave's log is not a beginning of the master's.
    Foreign,
}

#[derive(Clone, Copy)]
struct Slave {
    connection: u64,
    flushed: u64,
}

/// A broker that slaves can follow.
pub struct Master {
    node: Arc<Node>,
    settings: MasterSettings,
    /// By broker id, so that one that reconnects counts once.
    slaves: watch::Sender<BTreeMap<i64, Slave>>,
}

impl Master {
    /// Serves slaves on `listener`.
    pub fn start(node: Arc<Node>, listener: impl Listener, settings: MasterSettings) -> Arc<Self> {
        let master = Arc::new(Self { node: node.clone(), settings, slaves: watch::Sender::default() });
        let (this, count) = (master.clone(), AtomicU64::new(0));
        let connection = move || Connection { master: this.clone(), number: count.fetch_add(1, Ordering::Relaxed) };
        node.listen(listener, connection, Arc::new(drop));
        // It may have been a slave.
        node.clone().spawn(async move { node.drop_copies().await });
        master
    }

    /// Each connected slave's id, how far it has the log, and whether that is near enough to be waited for.
    pub fn slaves(&self) -> Vec<(i64, u64, bool)> {
        let near = self.node.store().flushed().saturating_sub(MAX_GAP_BYTES);
        self.slaves.borrow().iter().map(|(id, slave)| (*id, slave.flushed, slave.flushed >= near)).collect()
    }

    /// How many of the slaves that each send needs are not connected.
    pub fn missing(&self) -> usize {
        self.settings.slaves.saturating_sub(self.slaves.borrow().len())
    }

    /// Waits until enough slaves have the record at `position` on their disks.
    pub async fn confirm(&self, position: u64) -> Result<(), Lag> {
        let MasterSettings { slaves: needed, timeout: patience } = self.settings;
        if needed == 0 {
            return Ok(());
        }
        let enough = |slaves: &BTreeMap<i64, Slave>, position| {
            slaves.values().filter(|slave| slave.flushed >= position).count() >= needed
        };
        let mut slaves = self.slaves.subscribe();
        let settled = slaves
            .wait_for(|slaves| enough(slaves, position + 1) || !enough(slaves, position.saturating_sub(MAX_GAP_BYTES)));
        match timeout(patience, settled).await {
            Ok(Ok(slaves)) if enough(&slaves, position + 1) => Ok(()),
            Ok(_) => Err(Lag::NoSlave),
            Err(_) => Err(Lag::SlowSlave),
        }
    }
}

struct Connection {
    master: Arc<Master>,
    number: u64,
}

impl Connection {
    fn is_followed(&self) -> bool {
        self.master.slaves.borrow().values().any(|slave| slave.connection == self.number)
    }

    async fn follow(&self, id: i64, tip: Tip) -> io::Result<Followed> {
        let (node, store) = (&self.master.node, self.master.node.store());
        match node.blocking(move |replica| replica.store().follows(tip)).await? {
            Follows::Yes => {}
            Follows::TooOld => return Ok(Followed::TooOld),
            Follows::No => return Ok(Followed::Foreign),
        }
        self.master.slaves.send_modify(|slaves| {
            if slaves.insert(id, Slave { connection: self.number, flushed: tip.end }).is_none() {
                tracing::info!("slave {id} has connected, at position {}", tip.end);
            }
        });
        let mut progress = node.progress.clone();
        let has_more = progress.wait_for(|()| {
            if store.flushed() <= tip.end && store.written() > tip.end {
                node.replica.flush_within(FLUSH_DELAY);
            }
            store.flushed() > tip.end
        });
        if timeout(HOLD, has_more).await.is_err() {
            return Ok(Followed::Frames(Bytes::new()));
        }
        let flushed = store.flushed();
        node.blocking(move |replica| replica.store().frames(tip.end..flushed)).await.map(Followed::Frames)
    }
}

impl Role for Connection {
    async fn answer(&mut self, request: Request) -> Vec<u8> {
        let node = &self.master.node;
        match request {
            Request::Follow { id, tip } => link::answer(self.follow(id, tip).await),
            Request::Damage => link::answer(node.blocking(|replica| replica.store().damage()).await),
            // A log that has forked has the same id.
            Request::Mend { .. } if !self.is_followed() => {
                link::answer::<()>(Err(io::Error::other("only a slave that follows this log may mend it")))
            }
            Request::Mend { position, frames } => {
                link::answer(node.blocking(move |replica| replica.store().mend(position, &frames)).await)
            }
            _ => wrong_mode(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.master.slaves.send_modify(|slaves| {
            let gone = slaves.extract_if(.., |_, slave| slave.connection == self.number);
            gone.for_each(|(id, _)| tracing::warn!("slave {id} has disconnected"));
        });
    }
}
