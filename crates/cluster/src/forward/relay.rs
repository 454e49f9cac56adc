//! The requests of one client on their way to the leader, as that client's connection sees them.

use std::sync::Arc;

use futures_util::FutureExt;
use ogive_model::{Error, ErrorKind};
use ogive_protocol::frame::Command;
use ogive_remoting::{CallError, Peer};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::backlog::BacklogEntry;
use super::relay_task::RelayTask;
use super::{Forwarder, MAX_WAIT};

/// Why a forwarded request has no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    /// Not carried out.
    #[error("this broker has no leader: a majority of the nodes with its log must be running and in touch")]
    NoLeader,
    /// Not carried out.
    #[error("the cluster's catalog has no leader: messages flow, but topics, groups and users cannot be changed")]
    NoCatalogLeader,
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

/// Clients turn to another node after either kind.
impl From<ForwardError> for Error {
    fn from(error: ForwardError) -> Self {
        let kind = match error {
            ForwardError::NoLeader | ForwardError::NoCatalogLeader | ForwardError::Expired | ForwardError::TooLarge => {
                ErrorKind::Unavailable
            }
            ForwardError::Unconfirmed(_) => ErrorKind::Failed,
        };
        kind.because(error)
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

/// What a relay's task is given, in its client's order.
pub(super) enum Order {
    Forward(Request),
    Introduce(Vec<Command>),
}

/// Forwards one client's requests, in their order. One that a node turns back because it does not lead is sent again.
/// It works until it is dropped, and all that it was given is answered.
pub struct Relay(mpsc::UnboundedSender<Order>);

impl Relay {
    /// `client_left` completes when the client has gone.
    pub(super) fn start(
        forwarder: Arc<Forwarder>,
        client: Option<Peer>,
        client_left: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::spawn(RelayTask::new(forwarder, client).run(queue, client_left));
        Self(requests)
    }

    /// Has each leader from now on be sent these requests first, and at once, so that it knows the client's groups. It is
    /// told when the client has gone. With no requests it is not, and takes the client for one that will be back.
    pub fn introduce(&self, requests: Vec<Command>) {
        // It fails only while the runtime shuts down.
        _ = self.0.send(Order::Introduce(requests));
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
        _ = self.0.send(Order::Forward(Request { command, waits_for, queued_at, deadline, answer }));
        answered.map(|answer| match answer {
            Ok(Ok((reply, _leaves_the_backlog))) => Ok(reply),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(ForwardError::Unconfirmed(CallError::Lost)),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::SocketAddr;

    use futures_util::future::BoxFuture;
    use ogive_model::{Error, ErrorKind, Term};
    use ogive_protocol::code::{reply, request};
    use ogive_protocol::error::{from_reply, to_reply};
    use ogive_protocol::frame::Header;
    use ogive_remoting::{Dialer, Listener, Network, Replies, Session, Socket, Stream, attach};

    use super::*;
    use crate::forward::{Informant, Timekeeper};
    use crate::replication::{ReplicationSettings, accept};

    /// A leader's end of a relay. It turns the first request back in the words of release e5b42e1, the second by kind
    /// alone, and refuses the third for good.
    #[derive(Default)]
    struct ReluctantLeader {
        requests: usize,
    }

    impl Session for ReluctantLeader {
        fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
            self.requests += 1;
            let answer = match self.requests {
                1 => Command::new(reply::UNAVAILABLE).remark(Error::not_leader().text),
                2 => to_reply(ErrorKind::NotLeader.because("other words")),
                _ => to_reply(ErrorKind::Unavailable.because(format_args!("request {}", self.requests))),
            };
            replies.now(header.reply_to(), &answer);
        }
    }

    #[test]
    fn a_request_that_may_have_been_carried_out_is_not_called_refused() {
        assert_eq!(Error::from(ForwardError::Unconfirmed(CallError::Lost)).kind, ErrorKind::Failed);
        assert_eq!(Error::from(ForwardError::Expired).kind, ErrorKind::Unavailable);
    }

    fn settings() -> ReplicationSettings {
        ReplicationSettings {
            shard: "cluster/east".into(),
            secret: "secret".into(),
            tls: Default::default(),
            dialer: Dialer::new(Arc::new(ToLeader)),
            trusted_networks: Default::default(),
            white_list: None,
            copy_bytes_a_second: u64::MAX,
            directory: None,
        }
    }

    /// Each of its connections is in memory, and ends at a [`ReluctantLeader`].
    struct ToLeader;

    impl Network for ToLeader {
        fn listen(&self, _: SocketAddr) -> io::Result<Listener> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn resolve<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
            Box::pin(async move { Ok(vec![([127, 0, 0, 1], port).into()]) })
        }

        fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(async move {
                let mut stream = Stream::from(Socket::simulated(far, address, address));
                accept(&mut stream, &settings().secret, |_| Ok(())).await.unwrap();
                attach(stream, |_| ReluctantLeader::default()).unwrap();
            });
            Box::pin(async move { Ok(Socket::simulated(near, address, address)) })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_relay_sends_again_only_what_was_turned_back_for_want_of_the_lead() {
        let forwarder = Forwarder::new(settings(), Timekeeper::new().unwrap());
        forwarder.set_leader(Informant::Replica, Some((Term(1), "leader:40911".into())));
        let relay = forwarder.relay(std::future::pending());
        let answer = relay.forward(Command::new(request::SEND), WaitsFor::Commit, None).await.unwrap();
        assert_eq!(from_reply(&answer.header), ErrorKind::Unavailable.because("request 3"));
    }
}
