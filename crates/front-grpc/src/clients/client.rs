//! One gRPC client: what it has said of itself, whether it is still there, and its connections to shards.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ogive_node::{ClientChannel, ConsumeMode, Consumer, Heartbeat, Node, StartFrom};
use ogive_remoting::{Budget, Reservation, SharedAccount};
use ogive_service::Service;
use ogive_service::operations::SendHeartbeat;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::channel::Channel;
use super::presence::{CallEnd, Presence};
use super::profile::Profile;
use crate::sdk::Sdk;
use crate::shards::ShardConnections;
use crate::status::Result;

/// Anyone can name an id, so the same id of two users is two clients.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    /// Set while access control is on.
    pub user: Option<String>,
    pub id: String,
}

/// What has been paid for a client's profile.
struct ProfileMemory {
    bytes: usize,
    _reservation: Reservation,
}

pub(crate) struct Client {
    pub identity: Identity,
    pub sdk: Sdk,
    pub connections: ShardConnections,
    /// Closes its connections to shards.
    pub left: CancellationToken,
    /// Does the same, and ends its streams.
    pub forgotten: CancellationToken,
    /// It holds the profile.
    channel: Arc<Channel>,
    presence: Mutex<Presence>,
    /// Opening it pays for the client itself.
    account: SharedAccount,
    profile_memory: Mutex<Option<ProfileMemory>>,
}

impl Client {
    /// A client whose first call comes from `address`, under which this node lists it.
    pub fn new(identity: Identity, sdk: Sdk, address: SocketAddr, service: &Service, budget: &Budget) -> Self {
        let forgotten = CancellationToken::new();
        Self {
            channel: Arc::new(Channel::new(identity.user.clone(), address, service)),
            identity,
            sdk,
            connections: ShardConnections::default(),
            left: forgotten.child_token(),
            forgotten,
            presence: Mutex::new(Presence::new(Instant::now())),
            account: SharedAccount::new(budget),
            profile_memory: Mutex::default(),
        }
    }

    /// A node may ask for the profile while it holds locks of its own, so nothing may be asked of it under this one.
    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        self.channel.profile.lock()
    }

    /// The way back to it.
    pub fn channel(&self) -> Arc<dyn ClientChannel> {
        self.channel.clone()
    }

    /// False if it has left, so that the call is a new client's.
    pub(super) fn begin_call(&self, connection: u64) -> bool {
        let mut presence = self.presence.lock();
        if self.has_left() {
            return false;
        }
        presence.begin_call(connection, Instant::now());
        true
    }

    pub fn end_call(&self, connection: u64, end: CallEnd) {
        let now = Instant::now();
        let mut presence = self.presence.lock();
        presence.end_call(connection, end, now);
        if presence.is_gone(now) {
            self.forget("its last call has ended");
        }
    }

    pub(super) fn is_gone(&self, now: Instant) -> bool {
        self.presence.lock().is_gone(now)
    }

    /// Whether forgetting it loses nothing: it has no stream to be asked on, and no group in which to hold leases.
    pub(super) fn is_dispensable(&self) -> bool {
        let has_open_calls = self.presence.lock().has_open_calls();
        !has_open_calls && self.profile().group.is_none()
    }

    /// Pays for its profile, which has changed. A client for which there is no room is forgotten.
    pub fn pay_for_profile(&self) -> Result<()> {
        let bytes = self.profile().bytes();
        let mut memory = self.profile_memory.lock();
        if memory.as_ref().is_some_and(|paid| paid.bytes == bytes) {
            return Ok(());
        }
        *memory = None;
        let Some(reservation) = self.account.try_reserve(bytes) else {
            self.forget("there is no memory for its topics and filters");
            return Err(self.account.budget().refuse().into());
        };
        *memory = Some(ProfileMemory { bytes, _reservation: reservation });
        Ok(())
    }

    /// Closes its connections to shards, which takes it out of its groups.
    pub fn leave(&self) {
        self.left.cancel();
    }

    /// Leaves, and ends its stream too. If it was only silent, it then opens another and says anew who it is. The
    /// stream of one that leaves by itself must stay: Node would open another, and never exit.
    pub(super) fn forget(&self, reason: &'static str) {
        if !self.has_left() {
            tracing::debug!(client = ?self.identity.id, reason, "a gRPC client is taken to be gone");
        }
        self.forgotten.cancel();
    }

    pub fn has_left(&self) -> bool {
        self.left.is_cancelled()
    }

    /// What shards must know of it.
    pub fn heartbeat(&self, node: &Node) -> SendHeartbeat {
        let profile = self.profile();
        // A shard counts each check that it sends to a producer, and only a stream can take one further.
        let producers = if profile.has_stream() { profile.topics.iter().cloned().collect() } else { Vec::new() };
        let group = profile.group.clone();
        let filters = profile.subscriptions.clone();
        drop(profile);

        let mut consumers = Vec::new();
        if let Some(group) = group {
            let mut subscriptions = BTreeMap::new();
            for (topic, filter) in filters {
                subscriptions.insert(topic, node.subscription(filter.dialect(), &filter.expression, 0));
            }
            let consumer =
                Consumer { mode: ConsumeMode::Pop, broadcasting: false, start: StartFrom::Last, subscriptions };
            consumers.push((group, consumer));
        }
        let client_id = self.identity.id.clone();
        SendHeartbeat(Heartbeat { client_id, language: self.sdk.language, version: 0, producers, consumers })
    }
}
