//! Connections to servers: one for each address, made when first needed and again when lost.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ogive_protocol::code::reply;
use ogive_protocol::frame::{Command, Format, Header};
use ogive_remoting::{CallError, Dialer, Peer, Replies, Session};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, Result};

/// Takes what servers send of their own accord.
pub(crate) trait Listener: Send + Sync + 'static {
    fn request(&self, _from: &Peer, header: &Header, _body: &[u8], replies: &mut Replies) {
        replies.unsupported(header);
    }

    fn disconnected(&self) {}
}

impl Listener for () {}

struct Inbound(Arc<dyn Listener>, Peer);

impl Session for Inbound {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        self.0.request(&self.1, header, body, replies);
    }

    fn closed(&mut self) {
        self.0.disconnected();
    }
}

/// Closes its connection when dropped.
struct Open(Peer);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[derive(Default)]
struct Link {
    open: Option<Open>,
    /// Held while connecting. It keeps the last failure, which is also the answer to those who waited for it.
    dialing: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
}

pub(crate) struct Links {
    pub timeout: Duration,
    dialer: Dialer,
    /// The heartbeat, which opens every connection.
    greeting: Option<Command>,
    listener: Arc<dyn Listener>,
    /// `None` once closed.
    links: Mutex<Option<HashMap<String, Link>>>,
}

impl Links {
    pub fn new(timeout: Duration, dialer: Dialer, greeting: Option<Command>, listener: Arc<dyn Listener>) -> Self {
        Self { timeout, dialer, greeting, listener, links: Mutex::new(Some(HashMap::default())) }
    }

    fn existing(&self, server: &str) -> Option<Peer> {
        let links = self.links.lock();
        links.as_ref()?.get(server)?.open.as_ref().map(|open| open.0.clone()).filter(|peer| !peer.is_closed())
    }

    pub async fn peer(&self, server: &str) -> Result<Peer> {
        match self.existing(server) {
            Some(peer) => Ok(peer),
            None => Box::pin(self.connect(server)).await,
        }
    }

    async fn connect(&self, server: &str) -> Result<Peer> {
        let closed = || Error::unreachable(server, "the client has shut down");
        let dialing = self.links.lock().as_mut().map(|links| {
            links.retain(|_, link| {
                Arc::strong_count(&link.dialing) > 1 || link.open.as_ref().is_some_and(|open| !open.0.is_closed())
            });
            links.entry(server.into()).or_default().dialing.clone()
        });
        let (asked, dialing) = (Instant::now(), dialing.ok_or_else(closed)?);
        let mut failure = dialing.lock().await;
        if let Some(peer) = self.existing(server) {
            return Ok(peer);
        } else if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let open = self.dial(server).await.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        let peer = open.0.clone();
        self.links.lock().as_mut().and_then(|links| links.get_mut(server)).ok_or_else(closed)?.open = Some(open);
        Ok(peer)
    }

    async fn dial(&self, server: &str) -> Result<Open> {
        let peer = self.dialer.connect(server, self.timeout, |peer| Inbound(self.listener.clone(), peer.clone()));
        let open = Open(peer.await.map_err(|cause| Error::unreachable(server, cause))?);
        if let Some(greeting) = &self.greeting {
            let answer = open.0.call(greeting, self.timeout).await;
            success(server, answer.map_err(|cause| Error::unreachable(server, cause))?)?;
        }
        Ok(open)
    }

    /// Gives the reply if it says "done".
    pub async fn call(&self, server: &str, request: &Command) -> Result<Command> {
        self.call_within(server, request, self.timeout).await
    }

    pub async fn call_within(&self, server: &str, request: &Command, timeout: Duration) -> Result<Command> {
        let reply = self.peer(server).await?.call(request, timeout).await;
        success(server, reply.map_err(|cause| failed(server, cause))?)
    }

    /// Sends a request on every open connection. One that stays silent is closed, so that its next user makes a new one.
    pub async fn tell_all(&self, request: &Command) {
        let open = |link: &Link| link.open.as_ref().map(|open| open.0.clone());
        let peers: Vec<_> = self.links.lock().iter().flat_map(|links| links.values().filter_map(open)).collect();
        let tell = |peer: Peer| async move {
            if let Err(CallError::Timeout(_)) = peer.call(request, self.timeout * 3).await {
                peer.close();
            }
        };
        futures_util::future::join_all(peers.into_iter().map(tell)).await;
    }

    pub async fn heartbeat(&self) {
        if let Some(greeting) = &self.greeting {
            self.tell_all(greeting).await;
        }
    }

    pub fn close(&self) {
        self.links.lock().take();
    }
}

/// A request with a binary header, which is cheaper than JSON to write and to read.
pub(crate) fn request(code: i32) -> Command {
    let mut request = Command::new(code);
    request.header.format = Format::Binary;
    request
}

pub(crate) fn failed(server: &str, cause: CallError) -> Error {
    match cause {
        CallError::TooLarge => Error::invalid(cause),
        CallError::Closed | CallError::Congested => Error::unreachable(server, cause),
        CallError::Lost | CallError::Timeout(_) => {
            Error::Unanswered { server: server.into(), cause: cause.to_string() }
        }
    }
}

pub(crate) fn refusal(server: &str, reply: Command) -> Error {
    match reply.header.code {
        reply::NOT_SUPPORTED => Error::Unsupported { server: server.into() },
        code => Error::Refused { server: server.into(), code, reason: reply.header.remark },
    }
}

fn success(server: &str, reply: Command) -> Result<Command> {
    if reply.header.code == reply::SUCCESS { Ok(reply) } else { Err(refusal(server, reply)) }
}

/// The reply to a server's request.
pub(crate) fn outcome(result: Result<Command>) -> Command {
    result.unwrap_or_else(|error| Command::new(reply::ERROR).remark(error.to_string()))
}
