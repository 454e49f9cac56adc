//! One gRPC client, and the Remoting connections that stand in for it at each broker.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::Source;
use ogive_protocol::body::{ConsumerData, Heartbeat, ProducerData, SubscriptionData, consume_type};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Format, Header};
use ogive_protocol::message::Message;
use ogive_remoting::{CallError, Peer, Replies, Session};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::consume::Receipt;
use super::layout::Place;
use super::status::{self, Code, Result, ensure};
use super::wire::{Check, Filter, Telemetry, Time};
use super::{Endpoint, message, produce};
use crate::remoting::{access, membership};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond any time for which a request may be held.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// What a client has said of itself. Any call may be the first, because a client does not notice a restart.
#[derive(Default)]
pub(super) struct Profile {
    /// Those that it sends to. Each is also a producer group, which is asked about the topic's transactions.
    pub topics: BTreeSet<String>,
    pub group: String,
    pub subscriptions: BTreeMap<String, Filter>,
    /// Set for a consumer of lite topics.
    pub lite_topics: Option<BTreeSet<String>>,
    /// How long a receive waits that does not say, as those of Go's simple consumer do not.
    pub hold: Option<Time>,
    /// What its last receives were given, by their attempt ids.
    pub attempts: VecDeque<(String, Vec<Receipt>)>,
    pub telemetry: Option<mpsc::Sender<Telemetry>>,
}

type Link = Arc<tokio::sync::Mutex<Option<(Option<String>, Peer)>>>;

pub(super) struct Client {
    pub endpoint: Arc<Endpoint>,
    pub id: String,
    /// Set while access control is on.
    pub user: Option<String>,
    pub profile: Arc<Mutex<Profile>>,
    pub language: &'static str,
    /// Its own, and the one that it came to.
    addresses: (Source, SocketAddr),
    /// By broker group.
    links: Mutex<HashMap<String, Link>>,
    left: CancellationToken,
    pub forgotten: CancellationToken,
    /// Its connection has been sent GOAWAY, so nothing is held for it any longer.
    pub closing: CancellationToken,
}

impl Client {
    pub fn new(
        endpoint: Arc<Endpoint>,
        id: &str,
        user: Option<String>,
        language: &str,
        addresses: (Source, SocketAddr),
        closing: CancellationToken,
    ) -> Self {
        let language = match language {
            "GOLANG" => "GO",
            "DOT_NET" => "DOTNET",
            // Node says HTTP.
            "HTTP" => "NODE_JS",
            other => ogive_protocol::frame::Language::named(other).name(),
        };
        let (profile, links, forgotten): (_, _, CancellationToken) = Default::default();
        Self {
            endpoint,
            id: id.into(),
            user,
            profile,
            language,
            addresses,
            links,
            left: forgotten.child_token(),
            forgotten,
            closing,
        }
    }

    /// Closes its connections, which takes it out of its groups.
    pub fn leave(&self) {
        self.left.cancel();
    }

    /// Leaves, and ends its stream too. If it was only silent, it then opens another and says anew who it is. The
    /// stream of one that leaves by itself must stay: Node would open another, and never exit.
    pub fn forget(&self) {
        self.forgotten.cancel();
    }

    pub fn has_left(&self) -> bool {
        self.left.is_cancelled()
    }

    pub fn source(&self) -> Source {
        self.addresses.0
    }

    /// Another broker sees only this one's connection, and so is told who is behind a request.
    fn vouched(&self, place: &Place, mut request: Command) -> Command {
        if let Some(user) = self.user.as_ref().filter(|_| place.address.is_some()) {
            access::vouch(&mut request, user, self.source());
        }
        request
    }

    /// Has a broker carry a request out. It may hold it for `hold`.
    pub async fn call(&self, place: &Place, mut request: Command, hold: Duration) -> Result<Command> {
        request.header.format = Format::Binary;
        let link = self.link(place).await?;
        let is_held = !hold.is_zero();
        ensure!(!is_held || !self.closing.is_cancelled(), NoMessage, "no new message");
        let mut answer = std::pin::pin!(link.call(&self.vouched(place, request), hold + CALL_TIMEOUT));
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            // The broker ends the hold itself. Were the call only dropped, it could lease a message to nobody.
            () = self.closing.cancelled(), if is_held => {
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
        self.endpoint.layouts.forget(place);
        Code::Failed.because(format!("broker {}: {cause}", place.name))
    }

    async fn link(&self, place: &Place) -> Result<Peer> {
        let link = {
            let mut links = self.links.lock();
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
        _ = peer.notify(&self.vouched(place, self.heartbeat()));
        let (own, left) = (peer.clone(), self.left.clone());
        tokio::spawn(async move {
            left.run_until_cancelled(own.closed()).await;
            own.close();
        });
        *link = Some((place.address.clone(), peer.clone()));
        Ok(peer)
    }

    async fn connect(&self, place: &Place) -> Result<Peer> {
        let (Endpoint { gateway, dialer, .. }, (remote, local)) = (&*self.endpoint, self.addresses);
        let relay =
            |_: &Peer| Relay { profile: self.profile.clone(), broker: place.name.clone(), language: self.language };
        match &place.address {
            None => Ok(gateway.server.pipe(
                remote,
                local,
                |peer| gateway.session_of(peer, self.user.as_deref().unwrap_or_default()),
                relay,
            )),
            Some(address) => {
                let connected = dialer.connect(address, CONNECT_TIMEOUT, relay).await;
                connected.map_err(|error| self.unreachable(place, format_args!("{address}: {error}")))
            }
        }
    }

    fn heartbeat(&self) -> Command {
        let profile = self.profile.lock();
        let consumer = ConsumerData {
            group_name: profile.group.clone(),
            consume_type: consume_type::POP.into(),
            consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
            subscription_data_set: profile.subscription_set(),
            ..ConsumerData::default()
        };
        let heartbeat = Heartbeat {
            client_id: self.id.clone(),
            producer_data_set: profile.topics.iter().map(|topic| ProducerData { group_name: topic.clone() }).collect(),
            consumer_data_set: Vec::from_iter((!profile.group.is_empty()).then_some(consumer)),
            ..Heartbeat::default()
        };
        Command::new(request::HEARTBEAT).field(membership::LANGUAGE, self.language).json(&heartbeat)
    }

    /// Tells the brokers of its topics what it is now. One that cannot be reached hears of it when it can.
    pub async fn announce(&self) {
        let topics: Vec<String> = {
            let profile = self.profile.lock();
            profile.topics.iter().chain(profile.subscriptions.keys()).cloned().collect()
        };
        let mut places = BTreeSet::new();
        for topic in topics {
            let layout = self.layout(&topic).await;
            places.extend(layout.iter().flat_map(|layout| &layout.parts).map(|part| part.place.clone()));
        }
        let calls = places.iter().map(|place| self.call(place, self.heartbeat(), Duration::ZERO));
        _ = tokio::time::timeout(CONNECT_TIMEOUT, futures_util::future::join_all(calls)).await;
    }
}

impl Profile {
    /// Drops the command if the client has no stream, or is behind in reading it.
    pub fn tell(&self, command: Telemetry) {
        if let Some(stream) = &self.telemetry {
            _ = stream.try_send(command);
        }
    }

    fn subscription_set(&self) -> Vec<SubscriptionData> {
        let describe = |(topic, filter): (&String, &Filter)| SubscriptionData {
            topic: topic.clone(),
            expression_type: filter.dialect().into(),
            sub_string: filter.expression.clone(),
            ..SubscriptionData::default()
        };
        self.subscriptions.iter().map(describe).collect()
    }
}

/// Takes a broker's requests to the client.
struct Relay {
    profile: Arc<Mutex<Profile>>,
    broker: String,
    language: &'static str,
}

impl Session for Relay {
    fn request(&mut self, header: &Header, mut body: &[u8], replies: &mut Replies) {
        match header.code {
            request::CHECK_TRANSACTION => {
                let Ok(half) = Message::decode(&mut body) else { return };
                let transaction_id = produce::transaction_id(&self.broker, half.stamp.position);
                let check = Some(Check { message: Some(message::deliver(&half, self.language)), transaction_id });
                // One that is dropped here is repeated at the next round of checks.
                self.profile.lock().tell(Telemetry { check, ..Telemetry::default() });
            }
            request::CLAIM_LITE_TOPICS => {
                String::from_utf8_lossy(body).lines().for_each(|name| self.profile.lock().displace(name));
            }
            request::CONSUMER_STATUS => {
                let subscriptions = self.profile.lock().subscription_set();
                let properties = serde_json::json!({ "PROP_CONSUME_TYPE": consume_type::POP });
                let status = serde_json::json!({ "properties": properties, "subscriptionSet": subscriptions });
                replies.now(header.reply_to(), &Command::success().json(&status));
            }
            _ => replies.unsupported(header),
        }
    }
}
