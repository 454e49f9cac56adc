//! One client's connection to another node, which takes it for that client.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::{Error, ErrorKind, Result};
use ogive_node::ClientChannel;
use ogive_protocol::frame::Command;
use ogive_remoting::{CallError, Dialer, Peer};
use ogive_service::session::vouch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Frames;
use super::incoming::Incoming;
use crate::access::Requester;
use crate::requests::{NewMessage, Request, Stored};
use crate::routes::{Location, RouteCache};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond any time for which a request may be held.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a request tries again, and after what pause, while others of its client fill the connection.
const CONGESTED_TRIES: u32 = 200;
const CONGESTED_PAUSE: Duration = Duration::from_millis(10);

/// A connection to the leader of a shard.
pub(crate) struct RemoteNode {
    peer: Peer,
    location: Arc<Location>,
    /// It is told if the node cannot be reached.
    routes: Arc<RouteCache>,
}

impl RemoteNode {
    /// Connects to `address`, which is that of `location`. The connection is closed once `client_left` is cancelled.
    pub async fn connect(
        dialer: &Dialer,
        address: &str,
        location: Arc<Location>,
        routes: Arc<RouteCache>,
        channel: Arc<dyn ClientChannel>,
        client_left: CancellationToken,
    ) -> Result<Self> {
        let incoming = Incoming { shard: location.shard.clone(), channel };
        let peer = match dialer.connect(address, CONNECT_TIMEOUT, |_| incoming).await {
            Ok(peer) => peer,
            Err(error) => return Err(unreachable(&routes, &location, format_args!("{address}: {error}"))),
        };
        tokio::spawn(close_after(client_left, peer.clone()));
        Ok(Self { peer, location, routes })
    }

    pub fn location(&self) -> &Arc<Location> {
        &self.location
    }

    pub fn takes_requests(&self) -> bool {
        !self.peer.is_finishing() && !self.peer.is_closed()
    }

    /// Has the node answer what it holds at once, and then close the connection.
    pub fn finish(&self) {
        self.peer.finish();
    }

    /// One that is finishing closes by itself, after the answers that it still waits for.
    pub fn close(&self) {
        if !self.peer.is_finishing() {
            self.peer.close();
        }
    }

    pub async fn call<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) -> Result<R::Reply> {
        let frame = vouched(requester, request.encode());
        let reply = self.queue(frame, request.hold() + CALL_TIMEOUT).await?;
        request.decode(reply.await.map_err(|error| self.error_of(error))?)
    }

    /// Queues a request that wants no reply. It is dropped if the connection is closed or full.
    pub fn notify<R: Request + Frames<R::Reply>>(&self, requester: Requester<'_>, request: &R) {
        _ = self.peer.notify(&vouched(requester, request.encode()));
    }

    /// Sends messages in their order, without waiting for one's reply before the next goes.
    pub async fn send(&self, requester: Requester<'_>, messages: &[NewMessage]) -> Vec<Result<Stored>> {
        let mut replies = Vec::with_capacity(messages.len());
        let mut failure = None;
        for message in messages {
            match self.queue(vouched(requester, message.encode()), CALL_TIMEOUT).await {
                Ok(reply) => replies.push(reply),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }

        let mut results = Vec::with_capacity(messages.len());
        for (message, reply) in messages.iter().zip(replies) {
            results.push(match reply.await {
                Ok(reply) => message.decode(reply),
                Err(error) => Err(self.error_of(error)),
            });
        }
        // Those after a message that could not be queued would overtake it, so they fail with it.
        if let Some(error) = failure {
            results.resize(messages.len(), Err(error));
        }
        results
    }

    /// Queues a request, and gives the wait for its reply. All calls of a client share the connection, so a few large
    /// sends can fill it for a moment.
    async fn queue(
        &self,
        frame: Command,
        timeout: Duration,
    ) -> Result<impl Future<Output = Result<Command, CallError>> + use<>> {
        for _ in 0..CONGESTED_TRIES {
            match self.peer.try_call(&frame, timeout) {
                Ok(reply) => return Ok(reply),
                Err(CallError::Congested) => {}
                Err(error) => return Err(self.error_of(error)),
            }
            Box::pin(sleep(CONGESTED_PAUSE)).await;
        }
        Err(self.error_of(CallError::Congested))
    }

    fn error_of(&self, error: CallError) -> Error {
        match error {
            CallError::Congested => ErrorKind::Busy.because(error),
            _ => unreachable(&self.routes, &self.location, error),
        }
    }
}

/// The other node sees only this one's connection, so it is told who is behind a request.
fn vouched(requester: Requester<'_>, mut frame: Command) -> Command {
    if let Some(user) = requester.user {
        vouch::name_user(&mut frame, user, requester.source);
    }
    frame
}

fn unreachable(routes: &RouteCache, location: &Location, cause: impl Display) -> Error {
    tracing::debug!(shard = ?location.shard, %cause, "a gRPC call has not reached its shard");
    routes.forget(location);
    ErrorKind::Failed.because(format!("broker {}: {cause}", location.shard))
}

async fn close_after(client_left: CancellationToken, peer: Peer) {
    client_left.run_until_cancelled(peer.closed()).await;
    peer.close();
}
