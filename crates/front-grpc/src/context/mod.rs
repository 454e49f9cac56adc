//! What a handler is given: the client behind its call, and a way to any shard in that client's name.

mod endpoint;
mod lookup;
mod membership;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;
use ogive_model::ErrorKind;
use ogive_model::access::{Actions, Resource};
use ogive_service::Service;

pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::membership::{MAX_TOPICS, check_topic_count};
use crate::access::{Requester, authenticate, header};
use crate::clients::{CallEnd, Client, Identity};
use crate::http2::Connection;
use crate::remote::{Frames, RemoteNode};
use crate::requests::{Leased, NewMessage, Receive, Request, Stored};
use crate::routes::Location;
use crate::sdk::Sdk;
use crate::shards::{LocalSession, ShardConnection};
use crate::status::{Result, ensure};

/// As nodes allow.
const MAX_CLIENT_ID_BYTES: usize = 1024;

/// One call of one client, which counts the call as open until this is dropped, or [`Context::note_cut_off`].
pub(crate) struct Context {
    pub endpoint: Arc<Endpoint>,
    pub client: Arc<Client>,
    pub connection: Arc<Connection>,
    is_cut_off: AtomicBool,
}

impl Context {
    /// Finds out from a call's headers who makes it.
    pub fn identify(endpoint: &Arc<Endpoint>, connection: &Arc<Connection>, headers: &HeaderMap) -> Result<Self> {
        let user = authenticate(endpoint.service.access(), headers, connection.source)?;
        let id = header(headers, "x-mq-client-id");
        ensure!(!id.is_empty(), NoClientId, "client id cannot be empty: the header x-mq-client-id is missing");
        ensure!(id.len() <= MAX_CLIENT_ID_BYTES, BadRequest, "a client id has at most {MAX_CLIENT_ID_BYTES} bytes");

        let new_client = |identity| {
            let sdk = Sdk::new(header(headers, "x-mq-language"), header(headers, "x-mq-client-version"));
            Client::new(identity, sdk, connection.source.address(), &endpoint.service, endpoint.server.budget())
        };
        let client = endpoint.clients.begin_call(Identity { user, id: id.into() }, connection.number, new_client)?;
        Ok(Self { endpoint: endpoint.clone(), client, connection: connection.clone(), is_cut_off: false.into() })
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.endpoint.service
    }

    fn requester(&self) -> Requester<'_> {
        Requester { user: self.client.identity.user.as_deref(), source: self.connection.source }
    }

    /// Refuses unless its user may do one of `actions` to each of `resources`. Shards check their own operations. This is
    /// for what the endpoint tells a client, or notes of it.
    pub fn require<'a>(&self, actions: Actions, resources: impl IntoIterator<Item = Resource<'a>>) -> Result<()> {
        let caller = self.requester().caller(self.service().access())?;
        for resource in resources {
            caller.require(actions, resource)?;
        }
        Ok(())
    }

    /// Notes that the other end has ended a call which it was meant to keep open.
    pub fn note_cut_off(&self) {
        let was_cut_off = self.is_cut_off.swap(true, Ordering::Relaxed);
        if !was_cut_off {
            let end = if self.connection.is_lost() { CallEnd::ConnectionLost } else { CallEnd::Reset };
            self.client.end_call(self.connection.number, end);
        }
    }

    /// Whether the call may still be held.
    pub fn may_wait(&self) -> bool {
        !self.is_cut_off.load(Ordering::Relaxed) && !self.connection.closing.is_cancelled() && !self.client.has_left()
    }

    /// Has a shard carry a request out.
    pub async fn call<R: Request + Frames<R::Reply>>(
        &self,
        location: &Arc<Location>,
        request: &R,
    ) -> ogive_model::Result<R::Reply> {
        self.connection_to(location).await?.call(self.requester(), request).await
    }

    /// Has a shard store messages in their order, and gives a result for each.
    pub async fn send(&self, location: &Arc<Location>, messages: &[NewMessage]) -> Vec<ogive_model::Result<Stored>> {
        match self.connection_to(location).await {
            Ok(shard) => shard.send(self.requester(), messages).await,
            Err(error) => vec![Err(error); messages.len()],
        }
    }

    /// Has a shard lease messages. It waits for them only until the call's connection is sent GOAWAY.
    pub async fn receive(&self, location: &Arc<Location>, request: &Receive<'_>) -> ogive_model::Result<Leased> {
        let shard = self.connection_to(location).await?;
        let is_held = !request.hold.is_zero();
        if is_held && self.connection.closing.is_cancelled() {
            return Ok(Leased::default());
        }
        let mut leased = std::pin::pin!(shard.call(self.requester(), request));
        tokio::select! {
            biased;
            leased = &mut leased => leased,
            // The shard ends the hold itself. Were the request only dropped, it could lease a message to nobody.
            () = self.connection.closing.cancelled(), if is_held => {
                shard.finish();
                // Closing may fail the request, which the client need not hear of.
                Ok(leased.await.unwrap_or_default())
            }
        }
    }

    async fn connection_to(&self, location: &Arc<Location>) -> ogive_model::Result<Arc<ShardConnection>> {
        self.client.connections.get(location, || self.connect(location)).await
    }

    /// A new connection begins with a heartbeat, so that the shard knows the client before its first request.
    async fn connect(&self, location: &Arc<Location>) -> ogive_model::Result<ShardConnection> {
        let Self { endpoint, client, connection, .. } = self;
        let channel = client.channel();
        let shard = match &location.address {
            None => {
                let Some(service) = endpoint.replica_of(&location.shard) else {
                    endpoint.routes.forget(location);
                    return Err(ErrorKind::Unavailable.because(format!("broker {} has just moved", location.shard)));
                };
                ShardConnection::Local(LocalSession::open(&service, channel, connection.local_ip, &client.left))
            }
            Some(address) => {
                let routes = endpoint.routes.clone();
                let left = client.left.clone();
                let node = RemoteNode::connect(&endpoint.dialer, address, location.clone(), routes, channel, left);
                ShardConnection::Remote(node.await?)
            }
        };
        shard.notify(self.requester(), &client.heartbeat(self.service().node()));
        Ok(shard)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.connection.is_lost() {
            self.note_cut_off();
        } else if !*self.is_cut_off.get_mut() {
            self.client.end_call(self.connection.number, CallEnd::Answered);
        }
    }
}
