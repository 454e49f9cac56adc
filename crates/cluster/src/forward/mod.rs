//! Passing clients' requests on to the leader. Clients learn of a new leader only with their next route, and until then
//! go on writing to the node that they know.
//!
//! Each client's connection has a [`Relay`], with a connection of its own to the leader. So the leader sees its order,
//! its limits and its end as if the client had connected there.
//!
//! A request whose client may have given it up is never carried out, because the client may have sent it again and gone
//! on. The follower knows how long it has waited there ([`RequestDeadlines`]), and tells the leader how much time is
//! left, which the leader checks ([`ForwardedRequests`]).

mod backlog;
mod clock;
mod deadlines;
mod leader;
mod relay;
mod relay_task;
mod stalls;
mod tag;
mod timekeeper;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::Term;
use ogive_remoting::Peer;
use tokio::sync::watch;

use self::backlog::ReplyBacklog;
pub(crate) use self::clock::ClockTime;
pub use self::deadlines::RequestDeadlines;
pub(crate) use self::leader::Informant;
use self::leader::KnownLeader;
pub use self::relay::{ForwardError, Relay, WaitsFor};
pub use self::tag::ForwardedRequests;
pub use self::timekeeper::Timekeeper;
use crate::replication::{Purpose, ReplicationSettings, connect};

/// Long enough for an election, and shorter than the 3 s after which a client gives a send up.
const MAX_WAIT: Duration = Duration::from_millis(2500);

/// What a node's relays to one shard share.
pub struct Forwarder {
    settings: ReplicationSettings,
    timekeeper: Arc<Timekeeper>,
    leader: KnownLeader,
}

impl Forwarder {
    /// It knows of no leader yet.
    pub fn new(settings: ReplicationSettings, timekeeper: Arc<Timekeeper>) -> Arc<Self> {
        Arc::new(Self { settings, timekeeper, leader: KnownLeader::new() })
    }

    /// The member that requests are forwarded to, if there is one.
    pub(crate) fn leader(&self) -> Option<String> {
        self.leader.address()
    }

    /// Changes when requests are to go elsewhere.
    pub fn watch_leader(&self) -> watch::Receiver<Option<String>> {
        self.leader.watch()
    }

    /// For how long no leader has been known.
    pub fn leaderless_for(&self) -> Duration {
        self.leader.missing_for()
    }

    /// Directs the relays to the member at this address, or has them wait, unless a later leader is known otherwise.
    pub(crate) fn set_leader(&self, informant: Informant, leader: Option<(Term, String)>) {
        self.leader.set(informant, leader);
    }

    pub(crate) fn timekeeper(&self) -> &Arc<Timekeeper> {
        &self.timekeeper
    }

    /// Forwards the requests of one client to the leader. `client_left` completes when that client has gone.
    pub fn relay(self: &Arc<Self>, client_left: impl Future<Output = ()> + Send + 'static) -> Relay {
        Relay::start(self.clone(), None, client_left)
    }

    /// The same for a `client` that is to be a member of its groups at the leader, whose requests are passed back to it.
    pub fn relay_both_ways(self: &Arc<Self>, client: Peer) -> Relay {
        let client_left = client.closing_token().cancelled_owned();
        Relay::start(self.clone(), Some(client), client_left)
    }

    /// For a client's connection.
    pub fn request_deadlines(&self) -> RequestDeadlines {
        RequestDeadlines::new(self.timekeeper.stalls.clone())
    }

    /// For a connection over which another node forwards.
    pub fn forwarded_requests(&self) -> ForwardedRequests {
        ForwardedRequests::new(self.timekeeper.clock)
    }

    async fn connect(&self, address: &str, backlog: ReplyBacklog) -> io::Result<Peer> {
        let stream = connect(&self.settings, address, Purpose::Forward).await?;
        ogive_remoting::attach(stream, |_| backlog)
    }
}
