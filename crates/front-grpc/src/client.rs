//! One gRPC client: what it has said of itself, and the Remoting connections that stand in for it at each broker.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use ogive_protocol::Source;
use ogive_protocol::body::{ConsumerData, Heartbeat, ProducerData, SubscriptionData, consume_type};
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::message::Message;
use ogive_remoting::{Budget, Peer, Replies, Reservation, Session, SharedAccount};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::clients::Identity;
use super::connection::Connection;
use super::consume::Receipt;
use super::presence::{CallEnd, Presence};
use super::sdk::Sdk;
use super::status::{Code, Result};
use super::wire::{Check, Filter, Telemetry, Time};
use super::{message, produce};
use crate::remoting::membership;

/// What a client has said of itself. Any call may be the first, because a client does not notice a restart.
#[derive(Default)]
pub(super) struct Profile {
    /// Those that it sends to. While it has a stream, each is also its producer group, and it is asked about the
    /// topic's transactions.
    pub topics: BTreeSet<String>,
    pub group: String,
    pub subscriptions: BTreeMap<String, Filter>,
    /// Set for a consumer of lite topics.
    pub lite_topics: Option<BTreeSet<String>>,
    /// The lite topics that it has lost to another member, and could not yet be told of.
    pub displaced: BTreeSet<String>,
    /// How long a receive waits that does not say, as those of Go's simple consumer do not.
    pub hold: Option<Time>,
    /// What its last receives were given, by their attempt ids.
    pub attempts: VecDeque<(String, Vec<Receipt>)>,
    /// The message ids and receipt handles of a consumer that gives a message up by its id alone, oldest first.
    pub handles: Option<VecDeque<(String, String)>>,
    /// It has asked for leases that are renewed while it lives.
    pub renews: bool,
    /// Its telemetry streams, oldest first.
    pub streams: VecDeque<mpsc::Sender<Telemetry>>,
}

type Link = Arc<tokio::sync::Mutex<Option<(Option<String>, Peer)>>>;

pub(super) struct Client {
    pub identity: Identity,
    pub sdk: Sdk,
    /// Where its first call came from. This broker lists it under that address.
    pub first_source: Source,
    pub profile: Arc<Mutex<Profile>>,
    /// By broker group.
    pub links: Mutex<HashMap<String, Link>>,
    pub left: CancellationToken,
    pub forgotten: CancellationToken,
    /// When its first call came.
    since_ms: i64,
    presence: Mutex<Presence>,
    /// Opening it pays for the client itself.
    account: SharedAccount,
    profile_memory: Mutex<Option<(usize, Reservation)>>,
}

impl Client {
    /// A client whose first call has begun on `connection`.
    pub fn new(identity: Identity, sdk: Sdk, connection: &Connection, budget: &Budget) -> Self {
        let now = Instant::now();
        let mut presence = Presence::new(now);
        presence.begin_call(connection.number, now);
        let forgotten = CancellationToken::new();
        Self {
            identity,
            sdk,
            first_source: connection.source,
            profile: Arc::default(),
            links: Mutex::default(),
            left: forgotten.child_token(),
            forgotten,
            since_ms: connection.endpoint.gateway.broker.now_ms(),
            presence: Mutex::new(presence),
            account: SharedAccount::new(budget),
            profile_memory: Mutex::default(),
        }
    }

    /// False if it has left, so that the call is a new client's.
    pub fn begin_call(&self, connection: &Connection) -> bool {
        let mut presence = self.presence.lock();
        if self.has_left() {
            return false;
        }
        presence.begin_call(connection.number, Instant::now());
        true
    }

    pub fn end_call(&self, connection: &Connection, end: CallEnd) {
        let mut presence = self.presence.lock();
        if presence.end_call(connection.number, end, Instant::now()) {
            self.forget();
        }
    }

    pub fn is_gone(&self, now: Instant) -> bool {
        self.presence.lock().is_gone(now)
    }

    /// Whether forgetting it loses nothing: it has no stream to be asked on, and no group in which to hold leases.
    pub fn is_dispensable(&self) -> bool {
        let has_open_calls = self.presence.lock().has_open_calls();
        !has_open_calls && self.profile.lock().group.is_empty()
    }

    /// Pays for its profile, which has changed. A client for which there is no room is forgotten.
    pub fn pay_for_profile(&self) -> Result<()> {
        let bytes = self.profile.lock().bytes();
        let mut memory = self.profile_memory.lock();
        if memory.as_ref().is_some_and(|(paid_bytes, _)| *paid_bytes == bytes) {
            return Ok(());
        }
        *memory = None;
        let Some(reservation) = self.account.try_reserve(bytes) else {
            self.forget();
            return Err(Code::Throttled.because(self.account.budget().refuse()));
        };
        *memory = Some((bytes, reservation));
        Ok(())
    }

    /// Ends the renewal of its leases. Its next call connects anew.
    pub async fn close_links(&self) {
        let links: Vec<Link> = self.links.lock().values().cloned().collect();
        for link in links {
            if let Some((_, peer)) = &*link.lock().await {
                peer.close();
            }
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

    /// For what the broker of this name asks of it.
    pub fn relay(&self, broker: &str) -> Relay {
        Relay { profile: self.profile.clone(), broker: broker.into(), sdk: self.sdk, since_ms: self.since_ms }
    }

    pub fn heartbeat(&self) -> Command {
        let profile = self.profile.lock();
        let consumer = ConsumerData {
            group_name: profile.group.clone(),
            consume_type: consume_type::POP.into(),
            consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
            subscription_data_set: profile.subscription_set(),
            ..ConsumerData::default()
        };
        // A broker counts each check that it sends to a producer, and only a stream can take one further.
        let asked_about = profile.topics.iter().filter(|_| profile.stream().is_some());
        let heartbeat = Heartbeat {
            client_id: self.identity.id.clone(),
            producer_data_set: asked_about.map(|topic| ProducerData { group_name: topic.clone() }).collect(),
            consumer_data_set: Vec::from_iter((!profile.group.is_empty()).then_some(consumer)),
            ..Heartbeat::default()
        };
        Command::new(request::HEARTBEAT).field(membership::LANGUAGE, self.sdk.language).json(&heartbeat)
    }
}

impl Profile {
    /// The newest that is open.
    pub fn stream(&self) -> Option<&mpsc::Sender<Telemetry>> {
        self.streams.iter().rfind(|stream| !stream.is_closed())
    }

    /// Puts a command on the newest stream. False if the client has none, or is behind in reading it.
    pub fn tell(&self, command: Telemetry) -> bool {
        self.stream().is_some_and(|stream| stream.try_send(command).is_ok())
    }

    /// Roughly what its topics and filters take.
    fn bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 64;
        let topics = self.topics.iter().chain(self.subscriptions.keys()).chain(self.lite_topics.iter().flatten());
        let filters = self.subscriptions.values().map(|filter| &filter.expression);
        topics.chain(filters).map(|text| ENTRY_BYTES + text.len()).sum()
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
pub(super) struct Relay {
    profile: Arc<Mutex<Profile>>,
    broker: String,
    sdk: Sdk,
    since_ms: i64,
}

impl Session for Relay {
    fn request(&mut self, header: &Header, mut body: &[u8], replies: &mut Replies) {
        match header.code {
            request::CHECK_TRANSACTION => {
                let Ok(half) = Message::decode(&mut body) else { return };
                let transaction_id = produce::transaction_id(&self.broker, half.stamp.position);
                let check = Some(Check { message: Some(message::deliver(&half, self.sdk)), transaction_id });
                // One that is dropped here is repeated at the next round of checks.
                self.profile.lock().tell(Telemetry { check, ..Telemetry::default() });
            }
            request::CLAIM_LITE_TOPICS => {
                String::from_utf8_lossy(body).lines().for_each(|name| self.profile.lock().displace(name));
            }
            request::CONSUMER_STATUS => {
                let subscriptions = self.profile.lock().subscription_set();
                let properties = serde_json::json!({
                    "PROP_CONSUME_TYPE": consume_type::POP,
                    "PROP_CONSUMER_START_TIMESTAMP": self.since_ms.to_string(),
                });
                let status = serde_json::json!({ "properties": properties, "subscriptionSet": subscriptions });
                replies.now(header.reply_to(), &Command::success().json(&status));
            }
            _ => replies.unsupported(header),
        }
    }
}
