//! In a group that elects its leader: which requests this node carries out, and which it passes on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ogive_broker::{Cause, NOT_LEADING, Refusal};
use ogive_cluster::{Admission, Arrivals, Envelopes, ForwardError, Raft, Rejection, Relay, Unfit, Waits};
use ogive_protocol::code::reply;
use ogive_protocol::code::request::*;
use ogive_protocol::frame::{Command, Header};
use tokio::time::Instant;

use super::consume::FORWARDED_MEMBER;
use super::{Answer, Context};

/// The field in which a follower names the client whose request it passes on.
pub(super) const FORWARDED_FOR: &str = "forwardedFor";

/// Writes go to the leader, and so do reads from which a consumer takes its place in a queue. A list that is filtered by
/// its caller must not, since the leader does not know that caller.
fn is_for_leader(code: i32) -> bool {
    matches!(
        code,
        SEND | SEND_V2
            | SEND_BATCH
            | SEND_BACK
            | END_TRANSACTION
            | RESUME_CHECKS
            | RECALL
            | CANCEL_TIMER
            | GROUP_OFFSET
            | COMMIT_OFFSET
            | MAX_OFFSET
            | OFFSET_BY_TIME
            | RESET_OFFSETS
            | LOCK
            | UNLOCK
            | PUT_TOPIC
            | PUT_TOPICS
            | PUT_STATIC_TOPIC
            | DELETE_TOPIC
            | PUT_GROUP
            | PUT_GROUPS
            | DELETE_GROUP
            | CREATE_USER..=DELETE_USER
            | CREATE_ACL..=DELETE_ACL
            | PURGE_TOPIC
            | REDRIVE
            | STOP_REDRIVE
            | PURGE_DEAD_LETTERS
            | SET_DRAINED
            | ADD_NODE
            | REMOVE_NODE
            | POP
            | ACKNOWLEDGE
            | ACKNOWLEDGE_MANY
            | CHANGE_INVISIBLE_TIME
            | BURY
            | SET_MODE
    )
}

/// Where a request is carried out.
pub(super) enum Route {
    /// On this node. With a deadline, it is forwarded until then if the node turns out to have lost the lead.
    Here(Option<Instant>),
    /// On the leader, if it gets there by then.
    Leader(Instant),
    Nowhere(Refusal),
}

/// Who is at the other end of a connection.
enum Origin {
    Client(Arrivals),
    Follower(Envelopes),
}

/// Routes the requests of one connection.
pub(super) struct Router {
    raft: Arc<Raft>,
    origin: Origin,
    /// That of the requests of the current read.
    deadline: Option<Instant>,
    /// What has been read since the last deadline was set.
    bytes: usize,
    /// Kept until the writes of the current read are queued.
    admission: Option<Admission>,
}

impl Router {
    pub fn new(raft: Arc<Raft>, is_forwarded: bool) -> Self {
        let origin = if is_forwarded { Origin::Follower(raft.envelopes()) } else { Origin::Client(raft.arrivals()) };
        Self { raft, origin, deadline: None, bytes: 0, admission: None }
    }

    pub fn route(&mut self, context: &Context, header: &Header, body: &[u8]) -> Route {
        if self.raft.is_removed() && matches!(self.origin, Origin::Client(_)) && header.code != DIAGNOSE {
            return Route::Nowhere(Cause::Unavailable.because(Unfit::Removed));
        }
        let is_for_leader = is_for_leader(header.code);
        // One that was forwarded earlier comes first.
        if is_for_leader && self.admission.is_none() && !context.forwarding.has_unanswered() {
            self.admission = self.raft.admit();
        }
        let is_admitted = self.admission.is_some();
        match &mut self.origin {
            Origin::Client(arrivals) => {
                let deadline = *self.deadline.get_or_insert_with(|| arrivals.deadline(std::mem::take(&mut self.bytes)));
                self.bytes += header.fields.size() + body.len();
                match (is_for_leader, is_admitted) {
                    (false, _) => Route::Here(None),
                    (true, true) => Route::Here(Some(deadline)),
                    (true, false) => Route::Leader(deadline),
                }
            }
            Origin::Follower(_) if !is_for_leader && header.code != RELAY_HTTP => Route::Here(None),
            Origin::Follower(envelopes) => match envelopes.judge(header, is_admitted || self.raft.admits()) {
                Ok(()) => Route::Here(None),
                Err(Rejection::NotLeading) => Route::Nowhere(Cause::Unavailable.because(NOT_LEADING)),
                Err(Rejection::Expired) => Route::Nowhere(Cause::Unavailable.because(ForwardError::Expired)),
            },
        }
    }

    pub fn end_of_read(&mut self) {
        self.deadline = None;
        self.admission = None;
    }

    pub fn caught_up(&mut self) {
        if let Origin::Client(arrivals) = &mut self.origin {
            arrivals.caught_up();
        }
    }

    /// A node that has become the leader lets what it has forwarded end, or a busy client's would never stop going round.
    pub fn takes_requests(&self, context: &Context) -> bool {
        !(context.forwarding.has_unanswered() && self.raft.admits())
    }
}

/// A connection's requests that are with the leader.
#[derive(Default)]
pub(super) struct Forwarding {
    relay: OnceLock<Relay>,
    /// How many of them have a place in the connection's order.
    unanswered: AtomicUsize,
    /// One of them was a pop whose leases the leader renews.
    has_renewed_leases: AtomicBool,
}

impl Forwarding {
    fn has_unanswered(&self) -> bool {
        self.unanswered.load(Ordering::Relaxed) > 0
    }
}

/// Whether there is a leader to pass this connection's writes on to.
pub(super) fn follows(context: &Context) -> bool {
    !context.is_forwarded && context.gateway.raft.get().is_some_and(|raft| !raft.admits())
}

/// Whether a request was not carried out only because this node does not lead.
pub(super) fn is_turned_back(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|refusal| refusal.text == NOT_LEADING)
}

/// Offsets depend on a member's cohort, and the leader has had the member's heartbeats on another connection.
fn name_member(context: &Context, request: Command) -> Command {
    let is_of_offsets = matches!(request.header.code, GROUP_OFFSET | COMMIT_OFFSET);
    let group = request.header.fields.get("consumerGroup").filter(|_| is_of_offsets);
    match group.and_then(|group| context.broker.member_id(&context.client, group)) {
        Some(id) => request.field(FORWARDED_MEMBER, id),
        None => request,
    }
}

/// The leader renews a client's leases while its connection there is open, and closes one that is silent. So at each
/// heartbeat of such a client, the leader is asked something that changes nothing.
pub(super) fn keep_leases(context: &Context) {
    let Forwarding { relay, has_renewed_leases, .. } = &context.forwarding;
    if let Some(relay) = relay.get().filter(|_| has_renewed_leases.load(Ordering::Relaxed) && follows(context)) {
        drop(relay.forward(Command::new(BROKER_SYSTEM_TOPICS), Waits::ForMessages, None));
    }
}

/// Queues a request for the leader at once, behind the connection's earlier ones. The result must be awaited.
pub(super) fn pass_on(
    context: &Arc<Context>,
    request: Command,
    deadline: Option<Instant>,
) -> impl Future<Output = Answer> + use<> {
    let Some(raft) = context.gateway.raft.get() else { unreachable!("only a node of a group forwards") };
    let forwarding = &context.forwarding;
    let relay = forwarding
        .relay
        .get_or_init(|| raft.relay(context.peer.closed(), |answer| answer.header.remark == NOT_LEADING));
    let waits = if request.header.code == POP { Waits::ForMessages } else { Waits::ForItsCommit };
    let ordered = usize::from(waits == Waits::ForItsCommit);
    forwarding.unanswered.fetch_add(ordered, Ordering::Relaxed);
    if request.header.code == POP && request.header.fields.get("renew") == Some("true") {
        forwarding.has_renewed_leases.store(true, Ordering::Relaxed);
    }
    let request = name_member(context, request);
    let answer = relay.forward(request.field(FORWARDED_FOR, context.peer.address().to_string()), waits, deadline);
    let context = context.clone();
    async move {
        let answer = answer.await;
        context.forwarding.unanswered.fetch_sub(ordered, Ordering::Relaxed);
        match answer {
            Ok(answer) => Ok(answer),
            // The leader has changed while it waited. The client asks again at once, and no error would help it more.
            Err(ForwardError::Expired | ForwardError::Unconfirmed(_)) if waits == Waits::ForMessages => {
                let nothing = Command::new(reply::POP_TIMEOUT).field("popTime", context.broker.now_ms());
                Ok(nothing.field("invisibleTime", 0).field("reviveQid", 0).field("restNum", 0))
            }
            Err(error) => Err(Cause::Unavailable.because(error)),
        }
    }
}
