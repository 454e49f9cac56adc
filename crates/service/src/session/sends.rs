//! Sends. Those of one read go to the shard as one write, and their replies come back together.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ogive_broker::{Logged, Pending, Sends, SendsSize};
use ogive_cluster::Lag;
use ogive_model::{ErrorKind, Result};
use ogive_protocol::frame::Command;

use super::router::Route;
use super::{Answer, Frame, Pipeline, Session};
use crate::operations::{Durability, SendMessage, Sent};
use crate::{Caller, Policy, Service, Waits};

/// The sends of the current read.
#[derive(Default)]
pub(super) struct Gathered {
    sends: Option<Sends>,
    /// The size of the last read's, which the next one probably repeats.
    last: SendsSize,
}

impl Gathered {
    pub fn is_empty(&self) -> bool {
        self.sends.as_ref().is_none_or(|sends| sends.size().requests == 0)
    }
}

/// Where a send waits.
pub enum Queued {
    /// Among those that [`Pipeline::submit_sends`] will store. It gets the next of their receipts.
    Here,
    /// With the leader, whose reply this gives.
    Forwarded(BoxFuture<'static, Result<Command>>),
}

/// The sends of one read on their way into the log.
pub struct Submitted<F> {
    /// How large they are.
    pub size: SendsSize,
    /// About the memory that they hold until they are answered.
    pub held_bytes: usize,
    /// Gives what became of them.
    pub sent: F,
}

impl Pipeline {
    /// Checks a send and adds it to those of the current read, or forwards it. After an error nothing was added.
    #[inline]
    pub fn send(&mut self, caller: &Caller, send: &SendMessage<'_>, frame: Frame<'_>) -> Result<Queued> {
        self.session.service().access().authorize(caller, send)?;
        if let Route::Leader(deadline) = self.route(SendMessage::RUNS, frame)? {
            let Session { context, forwarding } = &self.session;
            let reply = forwarding.forward(context, frame.to_command(), SendMessage::WAITS, deadline);
            return Ok(Queued::Forwarded(reply.map(|reply| Ok(reply?)).boxed()));
        }
        let sends = self.sends.sends.get_or_insert_with(|| Sends::with_capacity(self.sends.last));
        send.add_to(sends, self.session.service().shard())?;
        Ok(Queued::Here)
    }

    /// Queues the sends of the current read as one write, if there are any.
    pub fn submit_sends(&mut self) -> Option<Submitted<impl Future<Output = Result<Sent>> + Send + use<>>> {
        let sends = self.sends.sends.take()?;
        let size = sends.size();
        if size.requests == 0 {
            return None;
        }
        self.sends.last = size;
        let held_bytes = sends.held_bytes();

        let context = self.session.context.clone();
        let pending = context.service.shard().producer().send(sends);
        let sent = async move { settle(&context.service, pending).await };
        Some(Submitted { size, held_bytes, sent })
    }
}

impl Session {
    /// Carries out one send that has just arrived. `encode` gives its [`Frame`], should it have to be forwarded.
    pub async fn send(
        &self,
        caller: &Caller,
        send: SendMessage<'_>,
        encode: impl Fn() -> Command,
    ) -> Result<Answer<Sent>> {
        match self.send_once(caller, &send, &encode).await {
            // The node has just lost the lead, and nothing was stored. The second try is routed to its successor.
            Err(error) if error.kind == ErrorKind::NotLeader && self.context.can_forward() => {
                self.send_once(caller, &send, &encode).await
            }
            answer => answer,
        }
    }

    fn send_once(
        &self,
        caller: &Caller,
        send: &SendMessage<'_>,
        encode: &dyn Fn() -> Command,
    ) -> impl Future<Output = Result<Answer<Sent>>> + Send + use<> {
        let mut pipeline = self.pipeline();
        let queued = pipeline.send(caller, send, Frame::Encoded(encode));
        let submitted = pipeline.submit_sends();
        async move {
            match (queued?, submitted) {
                (Queued::Forwarded(reply), _) => reply.await.map(Answer::Forwarded),
                (Queued::Here, Some(submitted)) => submitted.sent.await.map(Answer::Done),
                (Queued::Here, None) => unreachable!("a send that is queued here gets submitted"),
            }
        }
    }
}

/// Waits for the commit, for slaves and for a topic's rate limit.
async fn settle(service: &Service, pending: Pending<Sends>) -> Result<Sent> {
    const { assert!(matches!(SendMessage::WAITS, Waits::Slaves)) };
    let Logged { value: sends, durability, .. } = pending.logged().await?;
    let mut durability = match durability {
        ogive_broker::Durability::Committed => Durability::Safe,
        ogive_broker::Durability::FlushTimedOut => Durability::FlushTimedOut,
    };
    if durability == Durability::Safe
        && let Some(master) = service.master()
        && let Some(position) = sends.last_position()
    {
        durability = match master.confirm(position).await {
            Ok(()) => Durability::Safe,
            Err(Lag::NoSlave) => Durability::NoSlave,
            Err(Lag::SlowSlave) => Durability::SlaveTimedOut,
        };
    }
    sends.throttle().await;
    Ok(Sent::new(sends, durability))
}
