//! A client's connections to shards. It is a member of its groups wherever it has one.

mod local;

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_model::Result;
use parking_lot::Mutex;

pub(crate) use self::local::LocalSession;
use crate::access::Requester;
use crate::remote::{Frames, RemoteNode};
use crate::requests::{NewMessage, Request, Stored};
use crate::routes::Location;

/// A client's connection to one shard.
pub(crate) enum ShardConnection {
    Local(LocalSession),
    Remote(RemoteNode),
}

impl ShardConnection {
    /// Carries a request out.
    pub async fn call<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) -> Result<R::Reply> {
        match self {
            Self::Local(session) => session.call(requester, request).await,
            Self::Remote(node) => node.call(requester, request).await,
        }
    }

    /// Starts a request that changes only the members of groups, and does not wait for its result. It comes before any
    /// later request.
    pub fn notify<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) {
        match self {
            Self::Local(session) => session.notify(requester, request),
            Self::Remote(node) => node.notify(requester, request),
        }
    }

    /// Stores messages in their order, and gives a result for each.
    pub async fn send(&self, requester: Requester<'_>, messages: &[NewMessage]) -> Vec<Result<Stored>> {
        match self {
            Self::Local(session) => session.send(requester, messages).await,
            Self::Remote(node) => node.send(requester, messages).await,
        }
    }

    /// Has its held requests answered at once, and then closes.
    pub fn finish(&self) {
        match self {
            Self::Local(session) => session.close(),
            Self::Remote(node) => node.finish(),
        }
    }

    /// Takes its client out of its groups on that shard, which ends the renewal of its leases.
    pub fn close(&self) {
        match self {
            Self::Local(session) => session.close(),
            Self::Remote(node) => node.close(),
        }
    }

    fn reaches(&self, location: &Location) -> bool {
        match self {
            Self::Local(session) => location.address.is_none() && !session.is_closed(),
            Self::Remote(node) => location.address == node.location().address && node.takes_requests(),
        }
    }
}

/// It is locked while its connection is being made, so that a client's calls share one.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<ShardConnection>>>>;

/// One client's connections, by shard.
#[derive(Default)]
pub(crate) struct ShardConnections(Mutex<BTreeMap<String, Slot>>);

impl ShardConnections {
    /// The connection that reaches `location`. If there is none, that of `connect` replaces any other to the shard.
    pub async fn get<F: Future<Output = Result<ShardConnection>>>(
        &self,
        location: &Location,
        connect: impl FnOnce() -> F,
    ) -> Result<Arc<ShardConnection>> {
        let slot = self.slot(&location.shard);
        let mut slot = slot.lock().await;
        if let Some(connection) = &*slot {
            if connection.reaches(location) {
                return Ok(connection.clone());
            }
            connection.close();
        }
        let connection = Arc::new(Box::pin(connect()).await?);
        *slot = Some(connection.clone());
        Ok(connection)
    }

    fn slot(&self, shard: &str) -> Slot {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get(shard) {
            return slot.clone();
        }
        slots.entry(shard.into()).or_default().clone()
    }

    /// The latest connection to each shard, once those that are being made are there.
    pub async fn all(&self) -> Vec<Arc<ShardConnection>> {
        let slots: Vec<Slot> = self.0.lock().values().cloned().collect();
        let mut connections = Vec::with_capacity(slots.len());
        for slot in slots {
            if let Some(connection) = &*slot.lock().await {
                connections.push(connection.clone());
            }
        }
        connections
    }
}
