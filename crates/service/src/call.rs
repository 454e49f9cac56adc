//! What an operation is handed when it runs.

use std::sync::Arc;

use ogive_broker::{Catalog, Shard};
use ogive_model::Result;
use ogive_node::{Connection, Node};
use tokio_util::sync::CancellationToken;

use crate::{Caller, Service, Viewer};

/// Who is at the other end of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A client.
    Client,
    /// A follower that passes its clients' requests on. Nothing is forwarded twice.
    Follower,
}

/// What all calls of one session share.
pub(crate) struct Context {
    pub service: Arc<Service>,
    pub connection: Arc<Connection>,
    /// Ends the holds of its calls.
    pub closing: CancellationToken,
    pub origin: Origin,
}

/// One operation on its way: who asked for it, and over which connection.
pub struct Call {
    pub(crate) context: Arc<Context>,
    pub(crate) caller: Caller,
    /// The client id for which a follower has forwarded it.
    pub(crate) forwarded_member: Option<String>,
    /// On a catalog: the shard at which it was asked for, if any.
    pub(crate) asked_at: Option<Box<str>>,
}

impl Call {
    #[inline]
    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.context.service
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        self.service().node()
    }

    #[inline]
    pub(crate) fn shard(&self) -> &Arc<Shard> {
        self.service().shard()
    }

    #[inline]
    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.context.connection
    }

    /// The catalog's rules, if this is a catalog.
    pub(crate) fn catalog(&self) -> Option<&Catalog> {
        Some(self.service().cluster_of_catalog()?.catalog())
    }

    /// For whom its lists are made.
    pub(crate) fn viewer(&self) -> Viewer {
        Viewer::from(self.caller.clone())
    }

    /// The connection by which the client is a member of `group`.
    pub(crate) fn member(&self, group: &str) -> Arc<Connection> {
        let named = self.forwarded_member.as_ref().and_then(|id| self.shard().members().member_named(group, id));
        named.unwrap_or_else(|| self.connection().clone())
    }

    /// Completes when the call may be held no longer.
    #[inline]
    pub(crate) fn closing(&self) -> impl Future<Output = ()> {
        self.context.closing.cancelled()
    }

    /// Whether a follower has passed it on.
    pub(crate) fn is_from_follower(&self) -> bool {
        self.context.origin == Origin::Follower
    }

    /// Whether there is a leader to pass this client's writes on to.
    pub(crate) fn can_forward(&self) -> bool {
        self.context.can_forward()
    }

    /// Runs `work`, which walks all topics or groups or waits for the disk, where it holds up no other connection.
    pub(crate) async fn off_the_worker<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.service().clone();
        self.context.off_the_worker(move || work(&service)).await?
    }
}

impl Context {
    pub fn can_forward(&self) -> bool {
        self.origin == Origin::Client && self.service.raft().is_some_and(|raft| !raft.admits())
    }

    pub async fn off_the_worker<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let _turn = self.connection.disk_turn().await;
        self.service.node().threads().run_blocking(work).await
    }
}
