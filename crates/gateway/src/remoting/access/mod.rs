//! The check that every request passes before its handler sees it, while access control is on.
//!
//! A follower checks its own clients, and its leader believes it. Only a message that is named by position is left to
//! the leader, because the follower may not have it yet. A gRPC endpoint leaves all to the broker that it calls.

mod name_server;
mod rules;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ogive_broker::{Actions, Broker, Caller, Cause, Refusal, Resource, Result};
use ogive_protocol::Source;
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::signature::{self, Credentials, Password};

pub use self::name_server::Warden;
use super::Context;

/// The field in which a broker names the user and the address that another must judge a request by.
const FORWARDED_AS: &str = "forwardedAs";
/// Beside it, the address that an untrusted proxy has named. A client that makes one up only narrows its own access.
const CLAIMED_ADDRESS: &str = "claimedAddress";
/// As whom a broker signs, with the cluster's secret. No user can have this name.
const NODE: &str = "ogive:node";
/// A refusal is logged once in this long, since its client comes back at once.
const COMPLAINT_PERIOD_MS: i64 = 10_000;

/// Who is at the other end of a connection.
pub(super) enum Party {
    /// Signs each request.
    Client,
    /// A user who has proven it to another protocol's layer.
    User(String),
    /// A follower that passes its clients' requests on.
    Follower,
}

pub(super) struct Guard {
    party: Party,
    source: Source,
    /// Kept for one read, which then takes the broker's lock only once.
    caller: Option<Caller>,
    /// The user of the first heartbeat.
    member: Arc<OnceLock<(String, Source)>>,
}

impl Guard {
    pub fn new(party: Party, source: Source) -> Self {
        Self { party, source, caller: None, member: Arc::default() }
    }

    /// For what the broker sends to this connection of its own accord.
    pub fn recipient(&self, broker: &Arc<Broker>) -> Recipient {
        Recipient { broker: Arc::downgrade(broker), user: self.member.clone() }
    }

    /// Refuses a request, or lets it pass with what is still to be checked.
    pub fn admit(&mut self, broker: &Broker, header: &Header, body: &[u8]) -> Result<Option<Box<Unsettled>>> {
        self.judge(broker, header, body).inspect_err(|refusal| complain(broker.now_ms(), header, self.source, refusal))
    }

    /// Whose request it has just admitted.
    pub fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }

    pub fn end_of_read(&mut self) {
        self.caller = None;
    }

    fn judge(&mut self, broker: &Broker, header: &Header, body: &[u8]) -> Result<Option<Box<Unsettled>>> {
        let (name, is_signed) = match &self.party {
            Party::Client => (header.fields.get(signature::USER).unwrap_or_default(), true),
            Party::User(name) => (name.as_str(), false),
            Party::Follower => {
                return vouched(broker, header)?.map_or(Ok(None), |caller| Unsettled::of(&caller, header));
            }
        };
        // The calls of one gRPC client may come from several addresses.
        let call_source = if is_signed { None } else { vouched_for(header).map(|(_, source)| source) };
        let source = call_source.unwrap_or(self.source);
        let is_among = |codes: &[String]| codes.iter().any(|code| code.parse() == Ok(header.code));
        let proves = |password: &Password| !is_signed || password.signed(header, body);
        let caller = match self.caller.take().filter(|caller| caller.source() == source && caller.is(name, proves)) {
            Some(caller) => caller,
            None if is_signed && name == NODE && broker.protection().authenticates => {
                let access = broker.protection();
                let is_node = access.is_white(self.source) || access.cluster_secret.as_ref().is_some_and(proves);
                let stranger = || Cause::Forbidden.because("the brokers' clusterSecret differs, or is not set");
                is_node.then(|| vouched(broker, header)).transpose()?.flatten().ok_or_else(stranger)?
            }
            None => match broker.authenticate(name, source, proves) {
                Err(_) if is_among(&broker.protection().unauthenticated) => broker.stranger(source),
                result => result?,
            },
        };
        let caller = self.caller.insert(caller);
        if header.code == request::HEARTBEAT {
            self.member.get_or_init(|| (caller.name().into(), caller.source()));
        }
        if is_among(&broker.protection().unauthorized) {
            return Ok(None);
        }
        rules::judge(broker, caller, header, body)?;
        Unsettled::of(caller, header)
    }
}

/// With what this broker signs the requests in which it [`vouch`]es for its clients.
pub(crate) fn node_credentials(broker: &Broker) -> Credentials {
    Credentials { user: NODE.into(), password: broker.protection().cluster_secret.clone().unwrap_or_default() }
}

/// Tells another broker whose request this is.
pub(crate) fn vouch(request: &mut Command, user: &str, source: Source) {
    let connected_from = source.untrusted_proxy().unwrap_or(source.address().ip());
    request.header.fields.push(FORWARDED_AS, format!("{user} {connected_from}"));
    if source.untrusted_proxy().is_some() {
        request.header.fields.push(CLAIMED_ADDRESS, source.address().to_string());
    }
}

/// The broker's own fields come last, after any that its client made up.
fn vouched_for(header: &Header) -> Option<(&str, Source)> {
    let last = |wanted: &str| header.fields.iter().filter(|(name, _)| *name == wanted).last().map(|(_, value)| value);
    let (name, connected_from) = last(FORWARDED_AS)?.split_once(' ')?;
    let connected_from = connected_from.parse().ok()?;
    let source = match last(CLAIMED_ADDRESS).and_then(|address| address.parse().ok()) {
        Some(claimed) => Source::new(claimed, Some(connected_from)),
        None => SocketAddr::new(connected_from, 0).into(),
    };
    Some((name, source))
}

fn vouched(broker: &Broker, header: &Header) -> Result<Option<Caller>> {
    vouched_for(header).map(|(name, source)| broker.recognize(name, source)).transpose()
}

fn complain(now_ms: i64, header: &Header, source: Source, refusal: &Refusal) {
    static LAST_MS: AtomicI64 = AtomicI64::new(0);
    let is_due = |last_ms: i64| (now_ms.abs_diff(last_ms) >= COMPLAINT_PERIOD_MS as u64).then_some(now_ms);
    if refusal.cause == Cause::Forbidden && LAST_MS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
        tracing::warn!("refused request {} from {source}: {refusal}", header.code);
    }
}

/// The part of a check that cannot be made when the request arrives.
pub(super) struct Unsettled {
    caller: Caller,
    check: Check,
}

enum Check {
    /// The request names a message by its position, and takes these actions on its topic.
    AtPosition(Actions, u64),
    /// The request may be held, and must still be allowed when its messages come.
    WhenAnswered,
}

impl Unsettled {
    fn of(caller: &Caller, header: &Header) -> Result<Option<Box<Self>>> {
        let check = match header.code {
            request::PULL | request::LITE_PULL | request::POP => Some(Check::WhenAnswered),
            _ if !caller.needs_grants() => None,
            _ => rules::at_position(header)?.map(|(actions, position)| Check::AtPosition(actions, position)),
        };
        Ok(check.map(|check| Box::new(Self { caller: caller.clone(), check })))
    }

    /// Notes in the request that the leader must make the check that comes before the handler.
    pub fn leave_to_leader(&self, request: &mut Command) {
        if matches!(self.check, Check::AtPosition(..)) {
            vouch(request, self.caller.name(), self.caller.source());
        }
    }

    /// Makes the check that comes before the handler.
    pub async fn settle(&self, context: &Context) -> Result<()> {
        let Check::AtPosition(actions, position) = self.check else { return Ok(()) };
        context.broker.authorize_at(&context.client, &self.caller, actions, position).await
    }

    /// Makes the check that comes after the handler.
    pub fn confirm(&self, broker: &Broker, request: &Command, answer: &Command) -> Result<()> {
        if !matches!(self.check, Check::WhenAnswered) || answer.body.is_empty() {
            return Ok(());
        }
        match broker.changed_caller(&self.caller)? {
            Some(caller) => rules::judge(broker, &caller, &request.header, &request.body),
            None => Ok(()),
        }
    }
}

/// The user behind a connection.
pub(super) struct Recipient {
    broker: Weak<Broker>,
    user: Arc<OnceLock<(String, Source)>>,
}

impl Recipient {
    pub fn name(&self) -> Option<&str> {
        self.user.get().map(|(name, _)| name.as_str())
    }

    /// Anyone may join a producer group, so only those who may send to a topic are shown its half messages.
    pub fn may_send_to(&self, topic: &str) -> bool {
        let caller = |(name, source): &(String, Source)| self.broker.upgrade()?.recognize(name, *source).ok();
        self.user.get().and_then(caller).is_some_and(|caller| caller.can(Actions::PUB, Resource::Topic(topic)))
    }
}
