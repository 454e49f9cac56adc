//! The requests of one client on their way to the leader, as that client's connection sees them.

use std::sync::Arc;

use futures_util::FutureExt;
use ogive_model::{Error, ErrorKind};
use ogive_protocol::frame::Command;
use ogive_remoting::CallError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::backlog::BacklogEntry;
use super::relay_task::RelayTask;
use super::{Forwarder, MAX_WAIT};

/// Why a forwarded request has no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    /// Not carried out.
    #[error("this broker group has no leader: a majority of its nodes must be running and in touch")]
    NoLeader,
    /// Not carried out.
    #[error(
        "the request was not carried out, because it has waited for so long that its client may have sent it again"
    )]
    Expired,
    /// Not carried out.
    #[error("the request is too large to be passed on to the leader")]
    TooLarge,
    /// Perhaps carried out.
    #[error("the leader may or may not have carried it out: {0}")]
    Unconfirmed(CallError),
}

/// Each becomes [`ErrorKind::Unavailable`], at which clients turn to another node. That includes
/// [`ForwardError::Unconfirmed`], so a caller that must know whether a request was carried out looks before it
/// converts.
impl From<ForwardError> for Error {
    fn from(error: ForwardError) -> Self {
        ErrorKind::Unavailable.because(error)
    }
}

/// What the leader waits for before it answers a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitsFor {
    /// The request's commit. Later requests are not carried out before it.
    Commit,
    /// Messages. Such a request has no place in the order, and ends when its client goes.
    Messages,
}

pub(super) struct Request {
    pub command: Command,
    pub waits_for: WaitsFor,
    pub queued_at: Instant,
    pub deadline: Instant,
    answer: oneshot::Sender<Result<(Command, BacklogEntry), ForwardError>>,
}

impl Request {
    /// The caller may have stopped waiting, and the result is then dropped.
    pub fn finish(self, result: Result<(Command, BacklogEntry), ForwardError>) {
        _ = self.answer.send(result);
    }
}

/// Forwards one client's requests, in their order. One that a node turns back because it does not lead is sent again.
/// It works until it is dropped, and all that it was given is answered.
pub struct Relay(mpsc::UnboundedSender<Request>);

impl Relay {
    /// `client_left` completes when the client has gone.
    pub(crate) fn start(forwarder: Arc<Forwarder>, client_left: impl Future<Output = ()> + Send + 'static) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::spawn(RelayTask::new(forwarder).run(queue, client_left));
        Self(requests)
    }

    /// Queues a request at once, and gives the leader's reply. The caller bounds how many it has unanswered. Without a
    /// `deadline` from [`super::RequestDeadlines`], the request has just arrived.
    pub fn forward(
        &self,
        command: Command,
        waits_for: WaitsFor,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Result<Command, ForwardError>> + use<> {
        let (answer, answered) = oneshot::channel();
        let queued_at = Instant::now();
        let deadline = deadline.unwrap_or(queued_at + MAX_WAIT);
        // It fails only while the runtime shuts down, and so does the wait.
        _ = self.0.send(Request { command, waits_for, queued_at, deadline, answer });
        answered.map(|answer| match answer {
            Ok(Ok((reply, _leaves_the_backlog))) => Ok(reply),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(ForwardError::Unconfirmed(CallError::Lost)),
        })
    }
}
