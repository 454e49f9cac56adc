//! The client behind one call, and the Remoting requests that are made for it. A client's calls may come from several
//! addresses, and each is judged by its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderMap;
use ogive_protocol::Source;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Format};
use ogive_remoting::{CallError, Peer};

use super::Endpoint;
use super::access::authenticate;
use super::client::Client;
use super::clients::Identity;
use super::connection::Connection;
use super::layout::Place;
use super::presence::CallEnd;
use super::sdk::Sdk;
use super::status::{self, Code, Result, ensure};
use crate::remoting::access;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond any time for which a request may be held.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a request tries again, and after what pause, while others of its client fill the connection to a broker.
const CONGESTED_TRIES: u32 = 200;
const CONGESTED_PAUSE: Duration = Duration::from_millis(10);
/// As brokers allow.
const MAX_CLIENT_ID_BYTES: usize = 1024;

/// Its client counts the call as open until this is dropped, or [`Caller::note_cut_off`].
pub(super) struct Caller {
    pub client: Arc<Client>,
    pub connection: Arc<Connection>,
    is_cut_off: AtomicBool,
}

impl Drop for Caller {
    fn drop(&mut self) {
        if self.connection.is_lost() {
            self.note_cut_off();
        } else if !*self.is_cut_off.get_mut() {
            self.client.end_call(&self.connection, CallEnd::Answered);
        }
    }
}

/// All calls of a client share `link`, so a few large sends can fill it for a moment.
async fn call_in_turn(link: &Peer, request: Command, timeout: Duration) -> std::result::Result<Command, CallError> {
    for _ in 0..CONGESTED_TRIES {
        match link.try_call(&request, timeout) {
            Ok(answer) => {
                drop(request);
                return answer.await;
            }
            Err(CallError::Congested) => Box::pin(tokio::time::sleep(CONGESTED_PAUSE)).await,
            Err(error) => return Err(error),
        }
    }
    Err(CallError::Congested)
}

impl Caller {
    pub fn identify(connection: &Arc<Connection>, headers: &HeaderMap) -> Result<Self> {
        let Endpoint { gateway, clients, .. } = &*connection.endpoint;
        let header = |name: &str| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let user = authenticate(&gateway.broker, header, connection.source)?;
        let id = header("x-mq-client-id").unwrap_or_default();
        ensure!(!id.is_empty(), NoClientId, "client id cannot be empty: the header x-mq-client-id is missing");
        ensure!(id.len() <= MAX_CLIENT_ID_BYTES, BadRequest, "a client id has at most {MAX_CLIENT_ID_BYTES} bytes");
        let sdk =
            || Sdk::new(header("x-mq-language").unwrap_or_default(), header("x-mq-client-version").unwrap_or_default());
        let client = clients.begin_call(Identity { user, id: id.into() }, connection, sdk)?;
        Ok(Self { client, connection: connection.clone(), is_cut_off: AtomicBool::new(false) })
    }

    /// Notes that the other end has ended a call which it was meant to keep open.
    pub fn note_cut_off(&self) {
        if !self.is_cut_off.swap(true, Ordering::Relaxed) {
            let end = if self.connection.is_lost() { CallEnd::ConnectionLost } else { CallEnd::Reset };
            self.client.end_call(&self.connection, end);
        }
    }

    /// Whether the call may still be held.
    pub fn may_wait(&self) -> bool {
        !self.is_cut_off.load(Ordering::Relaxed) && !self.connection.closing.is_cancelled() && !self.client.has_left()
    }

    pub fn source(&self) -> Source {
        self.connection.source
    }

    /// Another broker sees only this one's connection, and this one only the address of the client's first call. So
    /// they are told who is behind a request.
    fn vouched(&self, place: &Place, mut request: Command) -> Command {
        if let Some(user) = &self.client.identity.user
            && (place.address.is_some() || self.source() != self.client.first_source)
        {
            access::vouch(&mut request, user, self.source());
        }
        request
    }

    /// Has a broker carry a request out. It may hold it for `hold`.
    pub async fn call(&self, place: &Place, mut request: Command, hold: Duration) -> Result<Command> {
        request.header.format = Format::Binary;
        let link = self.link(place).await?;
        let is_held = !hold.is_zero();
        ensure!(!is_held || !self.connection.closing.is_cancelled(), NoMessage, "no new message");
        let mut answer = std::pin::pin!(call_in_turn(&link, self.vouched(place, request), hold + CALL_TIMEOUT));
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            // The broker ends the hold itself. Were the call only dropped, it could lease a message to nobody.
            () = self.connection.closing.cancelled(), if is_held => {
                link.finish();
                answer.await.or_else(|_| Ok(Command::new(reply::POP_TIMEOUT)))
            }
        };
        match answer {
            Ok(answer) => status::check(answer),
            Err(error @ CallError::Congested) => Err(Code::Throttled.because(error)),
            Err(error) => Err(self.unreachable(place, error)),
        }
    }

    fn unreachable(&self, place: &Place, cause: impl std::fmt::Display) -> super::wire::Status {
        self.connection.endpoint.layouts.forget(place);
        Code::Failed.because(format!("broker {}: {cause}", place.name))
    }

    async fn link(&self, place: &Place) -> Result<Peer> {
        let link = {
            let mut links = self.client.links.lock();
            links.get(&place.name).cloned().unwrap_or_else(|| links.entry(place.name.clone()).or_default().clone())
        };
        let mut link = link.lock().await;
        match &*link {
            // It closes by itself, after the answers that it still waits for.
            Some((_, peer)) if peer.is_finishing() => {}
            Some((address, peer)) if *address == place.address && !peer.is_closed() => return Ok(peer.clone()),
            Some((_, peer)) => peer.close(),
            None => {}
        }
        let peer = Box::pin(self.connect(place)).await?;
        _ = peer.notify(&self.vouched(place, self.client.heartbeat()));
        let (own, left) = (peer.clone(), self.client.left.clone());
        tokio::spawn(async move {
            left.run_until_cancelled(own.closed()).await;
            own.close();
        });
        *link = Some((place.address.clone(), peer.clone()));
        Ok(peer)
    }

    async fn connect(&self, place: &Place) -> Result<Peer> {
        let Endpoint { gateway, dialer, .. } = &*self.connection.endpoint;
        let relay = |_: &Peer| self.client.relay(&place.name);
        match &place.address {
            None => Ok(gateway.server.pipe(
                self.client.first_source,
                self.connection.local,
                |peer| gateway.session_of(peer, self.client.identity.user.as_deref().unwrap_or_default()),
                relay,
            )),
            Some(address) => {
                let connected = dialer.connect(address, CONNECT_TIMEOUT, relay).await;
                connected.map_err(|error| self.unreachable(place, format_args!("{address}: {error}")))
            }
        }
    }

    /// Takes a client that has no stream left out of its producer groups.
    pub async fn stop_checks(&self) {
        let links: Vec<_> = self.client.links.lock().iter().map(|(name, link)| (name.clone(), link.clone())).collect();
        for (name, link) in links {
            let Some((address, peer)) = &*link.lock().await else { continue };
            let (place, profile) = (Place { name, address: address.clone() }, self.client.profile.lock());
            for topic in profile.topics.iter().filter(|_| profile.stream().is_none()) {
                _ = peer.notify(&self.vouched(&place, Command::new(request::LEAVE).field("producerGroup", topic)));
            }
        }
    }

    /// Tells the brokers of its topics what it is now. One that cannot be reached hears of it when it can.
    pub async fn announce(&self) {
        let topics: Vec<String> = {
            let profile = self.client.profile.lock();
            profile.topics.iter().chain(profile.subscriptions.keys()).cloned().collect()
        };
        let mut places = BTreeSet::new();
        for topic in topics {
            let layout = self.layout(&topic).await;
            places.extend(layout.iter().flat_map(|layout| &layout.parts).map(|part| part.place.clone()));
        }
        let calls = places.iter().map(|place| self.call(place, self.client.heartbeat(), Duration::ZERO));
        _ = tokio::time::timeout(CONNECT_TIMEOUT, futures_util::future::join_all(calls)).await;
    }
}
