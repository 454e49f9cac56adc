//! One client's connection, and its share of the threads that may wait for the disk.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::channel::ClientChannel;

/// How many reads of one connection may wait for the disk. Each holds its result until the connection takes it.
const MAX_DISK_READS: usize = 4;

/// Names a connection. Leases hold it in the log, so no other run or node may use it too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ConnectionId(pub u64);

/// The protocol that a client speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    /// RocketMQ's own.
    Remoting,
    /// That of RocketMQ's 5.x clients.
    Grpc,
    /// The HTTP API and the console.
    Http,
}

/// One client's connection, made by [`crate::Node::connect`].
pub struct Connection {
    id: ConnectionId,
    protocol: Protocol,
    /// Set if the other end is a node that translates for its own client.
    client_protocol: OnceLock<Protocol>,
    /// The other end is a node that passes its client's requests on.
    is_forwarded: AtomicBool,
    channel: Arc<dyn ClientChannel>,
    /// It is behind a pointer of its own, so that a [`WeakConnection`] can see when the connection is dropped.
    is_closed: Arc<AtomicBool>,
    disk_reads: Semaphore,
    cache_missed_at: Mutex<Option<Duration>>,
}

impl Connection {
    pub(crate) fn new(id: ConnectionId, protocol: Protocol, channel: Arc<dyn ClientChannel>) -> Self {
        Self {
            id,
            protocol,
            client_protocol: OnceLock::new(),
            is_forwarded: AtomicBool::new(false),
            channel,
            is_closed: Arc::default(),
            disk_reads: Semaphore::new(MAX_DISK_READS),
            cache_missed_at: Mutex::default(),
        }
    }

    /// Its id. A newer connection of the same node has a higher one.
    #[inline]
    pub fn id(&self) -> ConnectionId {
        self.id
    }

    /// The protocol that its client speaks.
    pub fn protocol(&self) -> Protocol {
        *self.client_protocol.get().unwrap_or(&self.protocol)
    }

    /// Notes that the other end is a node which translates for a client of `protocol`.
    pub fn speaks_for(&self, protocol: Protocol) {
        self.client_protocol.get_or_init(|| protocol);
    }

    /// Notes that the other end is a node which passes its client's requests on. The client may come by another way too.
    pub fn mark_forwarded(&self) {
        self.is_forwarded.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_forwarded(&self) -> bool {
        self.is_forwarded.load(Ordering::Relaxed)
    }

    /// Its client's address.
    pub fn address(&self) -> SocketAddr {
        self.channel.address()
    }

    /// The way back to its client.
    pub fn channel(&self) -> &dyn ClientChannel {
        &*self.channel
    }

    /// Whether [`crate::Members::disconnect`] has ended it. Requests that it had sent may still be running.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
    }

    /// A handle for whoever keeps notes about the connection until its last request has ended.
    pub fn downgrade(&self) -> WeakConnection {
        WeakConnection(Arc::downgrade(&self.is_closed))
    }

    /// Waits until the connection may start another read that waits for the disk. The turn ends with the permit.
    #[expect(clippy::expect_used, reason = "nothing closes the semaphore")]
    pub async fn disk_turn(&self) -> SemaphorePermit<'_> {
        self.disk_reads.acquire().await.expect("the semaphore is never closed")
    }

    /// The uptime at which one of its pulls last found something missing from the page cache.
    pub fn cache_missed_at(&self) -> Option<Duration> {
        *self.cache_missed_at.lock()
    }

    /// Notes such a miss.
    pub fn note_cache_miss(&self, uptime: Duration) {
        *self.cache_missed_at.lock() = Some(uptime);
    }
}

/// Tells whether a [`Connection`] still exists, without keeping it alive.
pub struct WeakConnection(Weak<AtomicBool>);

impl WeakConnection {
    /// Whether the connection has been dropped, so that none of its requests is running.
    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}
