//! A node's way to one shard: its own replica while that leads, and otherwise relays to the leader.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{ForwardError, Forwarder, Leader, Relay, ShardLink, Timekeeper, WaitsFor};
use ogive_model::Position;
use ogive_protocol::frame::Command;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::succession::Standby;
use crate::Service;

/// A shard that has had no leader for this long is not just electing one, and nothing waits for it.
const ELECTION_TIME: Duration = Duration::from_secs(5);
/// Each has a connection to the leader.
const MAX_IDLE_RELAYS: usize = 16;

/// A node's way to one shard.
pub struct Gateway {
    shard: String,
    link: ShardLink,
    forwarder: Arc<Forwarder>,
    local: RwLock<Option<Arc<Service>>>,
    /// While this node leads, the revision up to which the shard has followed the catalog.
    pub(super) followed: watch::Sender<Option<Position>>,
    pub(super) standby: Mutex<Standby>,
    idle_relays: Mutex<Vec<Relay>>,
}

impl Gateway {
    pub(super) fn new(shard: &str, link: ShardLink, cluster: &str, timekeeper: Arc<Timekeeper>) -> Arc<Self> {
        Arc::new(Self {
            shard: shard.into(),
            forwarder: Forwarder::new(link.settings(cluster), timekeeper),
            link,
            local: RwLock::default(),
            followed: watch::Sender::new(None),
            standby: Mutex::default(),
            idle_relays: Mutex::default(),
        })
    }

    /// The shard's name.
    pub fn shard(&self) -> &str {
        &self.shard
    }

    /// The shard's use of the mesh.
    pub fn link(&self) -> &ShardLink {
        &self.link
    }

    /// What passes requests on to the shard's leader.
    pub fn forwarder(&self) -> &Arc<Forwarder> {
        &self.forwarder
    }

    /// The service of this node's replica, if it has one.
    pub fn local(&self) -> Option<Arc<Service>> {
        self.local.read().clone()
    }

    /// The same, if that replica takes writes.
    pub fn leading(&self) -> Option<Arc<Service>> {
        self.local.read().as_ref().filter(|service| service.raft().is_some_and(|raft| raft.admits())).cloned()
    }

    pub(super) fn set_local(&self, service: Option<Arc<Service>>) {
        *self.local.write() = service;
        *self.standby.lock() = Standby::default();
        self.followed.send_replace(None);
    }

    pub(super) fn direct(&self, leader: Option<&Leader>) {
        self.link.direct(&self.forwarder, leader);
    }

    /// Whether it has had no leader for longer than an election takes.
    pub fn is_down(&self) -> bool {
        self.forwarder.leaderless_for() > ELECTION_TIME
    }

    /// Has the leader carry out one request of this node's own, which has no place in any client's order.
    pub async fn call(&self, request: Command, waits_for: WaitsFor) -> Result<Command, ForwardError> {
        if self.is_down() {
            return Err(ForwardError::NoLeader);
        }
        // If the caller stops waiting, the relay is dropped, which ends the request at the leader.
        let idle = self.idle_relays.lock().pop();
        let relay = idle.unwrap_or_else(|| self.forwarder.relay(std::future::pending()));
        let reply = relay.forward(request, waits_for, None).await;
        let mut idle = self.idle_relays.lock();
        if idle.len() < MAX_IDLE_RELAYS {
            idle.push(relay);
        }
        reply
    }
}
