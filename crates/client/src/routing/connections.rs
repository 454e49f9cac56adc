//! Connections to servers: one for each address, made when first needed and again when lost.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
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

/// Hands the requests that come on one connection to the listener.
struct Inbound {
    listener: Arc<dyn Listener>,
    peer: Peer,
}

impl Session for Inbound {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        self.listener.request(&self.peer, header, body, replies);
    }

    fn closed(&mut self) {
        self.listener.disconnected();
    }
}

/// Closes the connection when it is dropped, which a [`Peer`] alone does not.
struct Connection {
    peer: Peer,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.close();
    }
}

/// It is held while connecting. It keeps the last failure, which is also the answer to those who waited meanwhile.
type DialLock = tokio::sync::Mutex<Option<DialFailure>>;

struct DialFailure {
    at: Instant,
    error: Error,
}

#[derive(Default)]
struct Server {
    connection: Option<Connection>,
    dial_lock: Arc<DialLock>,
}

impl Server {
    fn open_peer(&self) -> Option<&Peer> {
        let peer = &self.connection.as_ref()?.peer;
        if peer.is_closed() { None } else { Some(peer) }
    }

    fn is_in_use(&self) -> bool {
        let is_being_dialed = Arc::strong_count(&self.dial_lock) > 1;
        is_being_dialed || self.open_peer().is_some()
    }
}

/// The connections of one producer or consumer.
pub(crate) struct Connections {
    pub timeout: Duration,
    dialer: Dialer,
    /// It is the first request on every connection.
    heartbeat: Option<Command>,
    listener: Arc<dyn Listener>,
    /// The servers by address, or `None` after [`Connections::close`].
    servers: Mutex<Option<HashMap<String, Server>>>,
}

impl Connections {
    pub fn new(timeout: Duration, dialer: Dialer, heartbeat: Option<Command>, listener: Arc<dyn Listener>) -> Self {
        Self { timeout, dialer, heartbeat, listener, servers: Mutex::new(Some(HashMap::default())) }
    }

    pub async fn peer(&self, address: &str) -> Result<Peer> {
        match self.open_peer(address) {
            Some(peer) => Ok(peer),
            None => Box::pin(self.connect(address)).await,
        }
    }

    /// Connects to all these servers at once.
    pub async fn peers(&self, addresses: Vec<&str>) -> Vec<Result<Peer>> {
        let connecting: Vec<_> = addresses.into_iter().map(|address| self.peer(address)).collect();
        join_all(connecting).await
    }

    fn open_peer(&self, address: &str) -> Option<Peer> {
        let servers = self.servers.lock();
        servers.as_ref()?.get(address)?.open_peer().cloned()
    }

    async fn connect(&self, address: &str) -> Result<Peer> {
        let dial_lock = self.dial_lock(address)?;
        let asked_at = Instant::now();
        let mut last_failure = dial_lock.lock().await;

        // Another task may have tried while this one waited for the lock.
        if let Some(peer) = self.open_peer(address) {
            return Ok(peer);
        }
        if let Some(failure) = &*last_failure
            && failure.at > asked_at
        {
            return Err(failure.error.clone());
        }

        match self.dial(address).await {
            Ok(connection) => self.keep(address, connection),
            Err(error) => {
                *last_failure = Some(DialFailure { at: Instant::now(), error: error.clone() });
                Err(error)
            }
        }
    }

    fn dial_lock(&self, address: &str) -> Result<Arc<DialLock>> {
        let mut servers = self.servers.lock();
        let Some(servers) = servers.as_mut() else { return Err(shut_down(address)) };
        servers.retain(|_, server| server.is_in_use());
        Ok(servers.entry(address.into()).or_default().dial_lock.clone())
    }

    async fn dial(&self, address: &str) -> Result<Connection> {
        let inbound = |peer: &Peer| Inbound { listener: self.listener.clone(), peer: peer.clone() };
        let peer = self.dialer.connect(address, self.timeout, inbound).await;
        let connection = Connection { peer: peer.map_err(|cause| Error::unreachable(address, cause))? };

        if let Some(heartbeat) = &self.heartbeat {
            let reply = connection.peer.call(heartbeat, self.timeout).await;
            let reply = reply.map_err(|cause| Error::unreachable(address, cause))?;
            require_success(address, reply)?;
        }
        Ok(connection)
    }

    fn keep(&self, address: &str, connection: Connection) -> Result<Peer> {
        let mut servers = self.servers.lock();
        let Some(servers) = servers.as_mut() else { return Err(shut_down(address)) };
        let peer = connection.peer.clone();
        #[expect(clippy::expect_used, reason = "a server stays listed while its dial lock is held")]
        let server = servers.get_mut(address).expect("a server that is being dialed is listed");
        server.connection = Some(connection);
        Ok(peer)
    }

    /// Gives the reply if it says "done".
    pub async fn call(&self, address: &str, request: &Command) -> Result<Command> {
        self.call_within(address, request, self.timeout).await
    }

    pub async fn call_within(&self, address: &str, request: &Command, timeout: Duration) -> Result<Command> {
        let peer = self.peer(address).await?;
        let reply = peer.call(request, timeout).await.map_err(|cause| call_failure(address, cause))?;
        require_success(address, reply)
    }

    /// Calls these servers in turn, until one answers.
    pub async fn call_first(&self, addresses: Vec<&str>, request: &Command) -> Result<Command> {
        let mut last_error = Error::unreachable("a broker", "the name server knows none for this");
        for address in addresses {
            match self.call(address, request).await {
                Err(error) if error.is_server_away() => last_error = error,
                answer => return answer,
            }
        }
        Err(last_error)
    }

    /// Sends a request on every connection. One that stays silent is closed, so that its next user makes a new one.
    pub async fn tell_all(&self, request: &Command) {
        let tell = |peer: Peer| async move {
            if let Err(CallError::Timeout(_)) = peer.call(request, self.timeout * 3).await {
                peer.close();
            }
        };
        join_all(self.all_peers().into_iter().map(tell)).await;
    }

    fn all_peers(&self) -> Vec<Peer> {
        let servers = self.servers.lock();
        let Some(servers) = servers.as_ref() else { return Vec::new() };
        let connections = servers.values().filter_map(|server| server.connection.as_ref());
        connections.map(|connection| connection.peer.clone()).collect()
    }

    pub async fn send_heartbeats(&self) {
        if let Some(heartbeat) = &self.heartbeat {
            self.tell_all(heartbeat).await;
        }
    }

    pub fn close(&self) {
        *self.servers.lock() = None;
    }
}

/// A request with a binary header, which is cheaper than JSON to write and to read.
pub(crate) fn request(code: i32) -> Command {
    let mut request = Command::new(code);
    request.header.format = Format::Binary;
    request
}

/// The error of a request that got no reply.
pub(crate) fn call_failure(server: &str, cause: CallError) -> Error {
    match cause {
        CallError::TooLarge => Error::invalid(cause),
        CallError::Closed | CallError::Congested => Error::unreachable(server, cause),
        CallError::Lost | CallError::Timeout(_) => Error::unanswered(server, cause),
    }
}

/// The error of a reply that says no.
pub(crate) fn refusal(server: &str, reply: Command) -> Error {
    match reply.header.code {
        reply::NOT_SUPPORTED => Error::Unsupported { server: server.into() },
        code => Error::Refused { server: server.into(), code, reason: reply.header.remark },
    }
}

fn require_success(server: &str, reply: Command) -> Result<Command> {
    if reply.header.code == reply::SUCCESS { Ok(reply) } else { Err(refusal(server, reply)) }
}

fn shut_down(server: &str) -> Error {
    Error::unreachable(server, "the client has shut down")
}

/// The reply that tells a server how its request ended.
pub(crate) fn reply_for(result: Result<()>) -> Command {
    match result {
        Ok(()) => Command::success(),
        Err(error) => Command::new(reply::ERROR).remark(error.to_string()),
    }
}
