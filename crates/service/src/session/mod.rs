//! Taking an operation from a front to its reply, by its row in the table.
//!
//! ```text
//! check access ─► route ─┬─► run here ─► wait ─► check again, if it was held ─► Answer::Done
//!                        └─► forward to the leader, or to a slave's master ───► Answer::Forwarded
//! ```
//!
//! A follower checks its own clients, and its leader believes it. Only a message that is named by position is left to the
//! leader, because the follower may not have it yet.

mod execute;
mod forward;
mod frame;
mod passage;
mod pipeline;
mod router;
mod sends;
mod to_master;
pub mod vouch;

use std::sync::Arc;

use futures_util::FutureExt;
use ogive_model::Result;
use ogive_node::Connection;
use ogive_protocol::frame::Command;
use tokio_util::sync::CancellationToken;

use self::forward::Forwarding;
pub use self::frame::Frame;
pub use self::passage::{LocalWay, Passage};
pub use self::pipeline::Pipeline;
pub use self::sends::{Queued, Submitted};
use crate::call::Context;
use crate::{Caller, Operation, Origin, Policy, Service};

/// How an operation was answered.
pub enum Answer<T> {
    /// By this node.
    Done(T),
    /// By another node, which was sent the operation's [`Frame`]. This is that node's reply, which may be a refusal.
    Forwarded(Command),
}

/// One client's way into the service. Clones are the same session.
#[derive(Clone)]
pub struct Session {
    context: Arc<Context>,
    forwarding: Arc<Forwarding>,
}

impl Session {
    /// A session over `connection`. Cancelling `closing` ends the holds of its calls, and its connection to the leader.
    pub fn new(service: Arc<Service>, connection: Arc<Connection>, origin: Origin, closing: CancellationToken) -> Self {
        if origin == Origin::Follower {
            connection.mark_forwarded();
        }
        let forwarding = Arc::new(Forwarding::new(closing.clone()));
        Self { context: Arc::new(Context { service, connection, closing, origin }), forwarding }
    }

    /// The same session for calls whose holds on this node end when `closing` is cancelled.
    #[must_use]
    pub fn until(&self, closing: CancellationToken) -> Self {
        let Context { service, connection, origin, .. } = &*self.context;
        let context = Context { service: service.clone(), connection: connection.clone(), closing, origin: *origin };
        Self { context: Arc::new(context), forwarding: self.forwarding.clone() }
    }

    /// The service.
    #[inline]
    pub fn service(&self) -> &Arc<Service> {
        &self.context.service
    }

    /// The client's connection.
    pub fn connection(&self) -> &Arc<Connection> {
        &self.context.connection
    }

    /// For a front whose requests come several at a time, and must keep their order.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline::new(self.clone())
    }

    /// Carries out one operation that has just arrived. `encode` gives its [`Frame`], should it have to be forwarded.
    pub async fn call<O: Operation>(
        &self,
        caller: &Caller,
        operation: O,
        encode: impl Fn() -> Command,
    ) -> Result<Answer<O::Reply>> {
        let mut pipeline = self.pipeline();
        let mut answer = std::pin::pin!(pipeline.call(caller, operation, Frame::Encoded(&encode))?);
        // The first poll queues its write, for which the pipeline holds the leader's permit.
        if let Some(answer) = answer.as_mut().now_or_never() {
            return answer;
        }
        drop(pipeline);
        answer.await
    }

    /// Runs a front's own `work`, such as encoding a long list, where it holds up no other connection.
    pub async fn off_the_worker<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        self.context.off_the_worker(work).await
    }

    /// Takes the client out of all its groups, for good.
    pub fn close(&self) {
        self.service().members().disconnect(self.connection());
    }

    /// The same for a client that has not left, and stays in its groups for a while as an absent member.
    pub fn lose(&self) {
        self.service().members().lose_connection(self.connection());
    }
}

impl crate::AccessControl {
    /// Checks access to an operation that the service does not carry out itself, such as one of the name server.
    pub fn authorize<P: Policy>(&self, caller: &Caller, operation: &P) -> Result<()> {
        let remaining = self.check(caller, P::NAME, false, |check| operation.check(check))?;
        assert!(remaining.is_none(), "{} names a message, so only a session can check it", P::NAME);
        Ok(())
    }
}
