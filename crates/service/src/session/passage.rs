//! One client's way through a joined node to a shard. While the node leads that shard, the client's front serves it as on
//! any broker. Otherwise each of its requests is passed on whole, heartbeats and pulls too, so the leader has all the
//! members of its groups, and reaches each of them through the node that holds its connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use ogive_cluster::{ForwardError, Relay, RequestDeadlines, WaitsFor};
use ogive_model::Result;
use ogive_protocol::frame::Command;
use ogive_remoting::Peer;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::vouch;
use crate::cluster::{Cluster, Gateway};
use crate::{Caller, Service};

/// A longer heartbeat is not kept, and nor are more departures from groups since it. The next leader then takes the client
/// for an absent member until its next heartbeat.
const MAX_INTRODUCTION_BYTES: usize = 256 << 10;
const MAX_INTRODUCTION_REQUESTS: usize = 64;
/// A client that is being sent away and has asked for nothing for this long is unlikely to do so just as its connection
/// closes.
const QUIET_TIME: Duration = Duration::from_millis(250);
/// One that can be told to go is given much longer, since its next request will move it without that risk.
const QUIET_TIME_IF_TOLD: Duration = Duration::from_secs(3);

/// One client's way to one shard.
pub struct Passage {
    shared: Arc<Shared>,
    deadlines: RequestDeadlines,
    /// That of the requests of the current read.
    deadline: Option<Instant>,
    /// What has been read since the last deadline was set.
    bytes: usize,
}

struct Shared {
    gateway: Arc<Gateway>,
    client: Peer,
    sending_away: CancellationToken,
    way: Mutex<Way>,
    /// How many forwarded requests have a place in the client's order. Held ones have none.
    unanswered: AtomicUsize,
    /// How many requests have been forwarded.
    forwarded: AtomicUsize,
    /// The client connects anew when a reply tells it to.
    can_be_told: AtomicBool,
}

#[derive(Default)]
struct Way {
    relay: Option<Relay>,
    /// Ends the holds of the requests that this node's own replica serves.
    local_holds: Option<CancellationToken>,
    /// What tells a leader the client's groups: each request as it came, and as it is forwarded.
    introduction: Vec<(Command, Command)>,
}

/// Counts as an unanswered request until it is dropped.
struct Unanswered(Arc<Shared>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.unanswered.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The replica that serves a client from now on.
pub struct LocalWay {
    /// Its service.
    pub service: Arc<Service>,
    /// It is cancelled when another node leads, and must end the holds of the client's requests.
    pub holds: CancellationToken,
    /// It must be handed these requests first, so that it knows the client's groups.
    pub introduction: Vec<Command>,
    /// The way that was used until now. It must be dropped after that.
    pub old_way: Option<Relay>,
}

impl Passage {
    /// For `client`, which has connected to the port of `gateway`'s shard.
    pub fn new(cluster: &Cluster, gateway: Arc<Gateway>, client: &Peer) -> Self {
        let deadlines = gateway.forwarder().request_deadlines();
        let shared = Arc::new(Shared {
            gateway,
            client: client.clone(),
            sending_away: cluster.sending_away().clone(),
            way: Mutex::default(),
            unanswered: AtomicUsize::new(0),
            forwarded: AtomicUsize::new(0),
            can_be_told: AtomicBool::new(false),
        });
        cluster.passages().spawn(client.closing_token().run_until_cancelled_owned(shared.clone().accompany()));
        Self { shared, deadlines, deadline: None, bytes: 0 }
    }

    /// Turns to this node's own replica, if that leads and nothing that was forwarded must be answered first.
    pub fn turn_local(&self) -> Option<LocalWay> {
        let shared = &self.shared;
        let service = shared.gateway.leading().filter(|_| !shared.has_unanswered())?;
        let holds = shared.client.closing_token().child_token();
        let mut way = shared.way.lock();
        way.local_holds = Some(holds.clone());
        let introduction = way.introduction.iter().map(|(received, _)| received.clone()).collect();
        Some(LocalWay { service, holds, introduction, old_way: way.relay.take() })
    }

    /// Notes a heartbeat, which replaces all that was noted before, or a departure from a group.
    pub fn note_membership(&self, caller: &Caller, request: Command, is_heartbeat: bool) {
        let mut way = self.shared.way.lock();
        let is_too_long = request.body.len() + request.header.fields.size() > MAX_INTRODUCTION_BYTES;
        if is_heartbeat || is_too_long || way.introduction.len() >= MAX_INTRODUCTION_REQUESTS {
            way.introduction.clear();
        }
        if !is_too_long && (is_heartbeat || !way.introduction.is_empty()) {
            let forwarded = self.shared.vouched(caller, request.clone());
            way.introduction.push((request, forwarded));
        }
        if let Some(relay) = &way.relay {
            relay.introduce(way.forwarded_introduction());
        }
    }

    /// Queues a request for the leader at once, behind the client's earlier ones, and gives the leader's reply.
    pub fn forward(&mut self, caller: &Caller, request: Command) -> impl Future<Output = Result<Command>> + use<> {
        let deadline = *self.deadline.get_or_insert_with(|| self.deadlines.deadline(std::mem::take(&mut self.bytes)));
        self.bytes += request.header.fields.size() + request.body.len();
        self.shared.unanswered.fetch_add(1, Ordering::Relaxed);
        let unanswered = Unanswered(self.shared.clone());
        let reply = self.shared.forward(self.shared.vouched(caller, request), WaitsFor::Commit, Some(deadline));
        async move {
            let reply = reply.await;
            drop(unanswered);
            Ok(reply?)
        }
    }

    /// The same for a request that waits for messages. It gives nothing if the leader has changed meanwhile, or the client
    /// is being sent away: it should then ask again.
    pub fn forward_held(
        &self,
        caller: &Caller,
        request: Command,
    ) -> impl Future<Output = Result<Option<Command>>> + use<> {
        let reply = self.shared.forward(self.shared.vouched(caller, request), WaitsFor::Messages, None);
        async move {
            match reply.await {
                Ok(reply) => Ok(Some(reply)),
                Err(ForwardError::Expired | ForwardError::Unconfirmed(_)) => Ok(None),
                Err(error) => Err(error.into()),
            }
        }
    }

    /// It is cancelled when the client is to connect anew, which brings it to another node.
    pub fn sending_away(&self) -> &CancellationToken {
        &self.shared.sending_away
    }

    /// The client connects anew when a reply tells it to.
    pub fn note_can_be_told(&self) {
        self.shared.can_be_told.store(true, Ordering::Relaxed);
    }

    /// All requests of one read have been handed over.
    pub fn end_of_read(&mut self) {
        self.deadline = None;
    }

    /// All that the client has sent so far has been handed over.
    pub fn caught_up(&mut self) {
        self.deadlines.caught_up();
    }

    /// A node that has become the leader lets what it has forwarded end, or a busy client's would never stop going round.
    pub fn takes_requests(&self) -> bool {
        !self.shared.has_unanswered() || self.shared.gateway.leading().is_none()
    }
}

impl Way {
    fn forwarded_introduction(&self) -> Vec<Command> {
        self.introduction.iter().map(|(_, forwarded)| forwarded.clone()).collect()
    }
}

impl Shared {
    fn has_unanswered(&self) -> bool {
        self.unanswered.load(Ordering::Relaxed) > 0
    }

    /// This node has checked who the client is, and the leader checks what it may do.
    fn vouched(&self, caller: &Caller, mut request: Command) -> Command {
        vouch::name_client(&mut request, self.client.address());
        if caller.is_checked() {
            vouch::name_user(&mut request, caller.name(), caller.source());
        }
        request
    }

    fn forward(
        &self,
        request: Command,
        waits_for: WaitsFor,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Result<Command, ForwardError>> + use<> {
        self.forwarded.fetch_add(1, Ordering::Relaxed);
        // A producer must have time left to try another shard.
        let reply =
            (!self.gateway.is_down()).then(|| self.with_relay(|relay| relay.forward(request, waits_for, deadline)));
        async move { reply.ok_or(ForwardError::NoLeader)?.await }
    }

    fn with_relay<T>(&self, use_relay: impl FnOnce(&Relay) -> T) -> T {
        let way = &mut *self.way.lock();
        if let Some(holds) = way.local_holds.take() {
            holds.cancel();
        }
        if let Some(relay) = &way.relay {
            return use_relay(relay);
        }
        let relay = self.gateway.forwarder().relay_both_ways(self.client.clone());
        relay.introduce(way.forwarded_introduction());
        use_relay(way.relay.insert(relay))
    }

    /// Acts for a client that may be sending nothing, until its connection ends.
    async fn accompany(self: Arc<Self>) {
        let mut leaders = self.gateway.forwarder().watch_leader();
        let follow_leaders = async {
            while leaders.changed().await.is_ok() {
                let was_local = self.way.lock().local_holds.is_some();
                if was_local && leaders.borrow().is_some() && self.gateway.leading().is_none() {
                    self.with_relay(|_| {});
                }
            }
        };
        tokio::join!(follow_leaders, self.close_when_sent_away());
    }

    async fn close_when_sent_away(&self) {
        self.sending_away.cancelled().await;
        loop {
            let before = self.forwarded.load(Ordering::Relaxed);
            sleep(if self.can_be_told.load(Ordering::Relaxed) { QUIET_TIME_IF_TOLD } else { QUIET_TIME }).await;
            if self.forwarded.load(Ordering::Relaxed) == before && !self.has_unanswered() {
                break;
            }
        }
        // The leader is not told that the client has left, since it will be back.
        self.with_relay(|relay| relay.introduce(Vec::new()));
        self.client.close();
    }
}
