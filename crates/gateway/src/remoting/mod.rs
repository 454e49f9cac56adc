//! RocketMQ's Remoting protocol: which handler takes which request. Handlers are grouped by what they are about.

pub(crate) mod access;
mod admin;
mod catalog;
mod consume;
mod dead_letter;
mod forward;
mod group;
mod link;
mod lookup;
pub(crate) mod membership;
mod operate;
mod outcome;
mod page;
mod pop;
mod progress;
mod send;
mod standing;
mod status;
mod to_master;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use futures_util::FutureExt;
use ogive_broker::{Broker, Caller, Cause, Client, Refusal, Result, Viewer};
use ogive_protocol::body::Queue;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Header};
use ogive_remoting::{Peer, Reason, Replies, Session};
use tokio::time::Instant;

use self::access::{Guard, Party, Unsettled};
use self::forward::{Route, Router};
use crate::Gateway;

/// What a handler knows of its connection.
struct Context {
    gateway: Arc<Gateway>,
    broker: Arc<Broker>,
    peer: Peer,
    client: Arc<Client>,
    store_host: SocketAddr,
    /// The other end is a follower that passes its clients' requests on.
    is_forwarded: bool,
    forwarding: forward::Forwarding,
}

impl Context {
    fn queue(&self, topic: &str, queue: u32) -> Queue {
        Queue { broker_name: self.broker.settings().name.clone(), queue_id: queue as i32, topic: topic.into() }
    }

    /// Turns a handler's answer into the reply, and notes a request that was malformed or unsupported.
    fn conclude(&self, request: &Header, answer: Answer) -> Command {
        let is_malformed = answer.as_ref().is_err_and(|refusal| refusal.cause == Cause::Malformed);
        let answer = answer.unwrap_or_else(refuse);
        if is_malformed || answer.header.code == reply::NOT_SUPPORTED {
            let reason = if is_malformed { Reason::Malformed } else { Reason::Unsupported };
            let forwarded_for = request.fields.iter().filter(|(name, _)| *name == forward::FORWARDED_FOR).last();
            let client = match forwarded_for.filter(|_| self.is_forwarded).map(|(_, at)| at.parse::<SocketAddr>()) {
                Some(Ok(address)) => address.into(),
                _ => self.peer.source(),
            };
            self.gateway.server.unhandled().note_request(client, request, reason, &answer.header.remark);
        }
        answer
    }

    /// Runs `work` that walks all topics or groups where it holds up no other connection.
    async fn off_the_worker(&self, work: impl FnOnce(&Broker) -> Answer + Send + 'static) -> Answer {
        self.broker.walk(&self.client, work).await
    }
}

struct Connection {
    context: Arc<Context>,
    sends: send::Gathered,
    /// Set while access control is on.
    guard: Option<Guard>,
    /// Set if the broker's group elects its leader.
    router: Option<Router>,
}

impl Gateway {
    /// Serves one Remoting connection: a client's, or one over which a follower passes its clients' requests on.
    pub fn remoting_session(self: &Arc<Self>, peer: &Peer, is_forwarded: bool) -> impl Session + use<> {
        self.session(peer, if is_forwarded { Party::Follower } else { Party::Client })
    }

    /// Serves a connection in memory for a user whose proof has been checked. Its requests need no signature.
    pub fn session_of(self: &Arc<Self>, peer: &Peer, user: &str) -> impl Session + use<> {
        self.session(peer, Party::User(user.into()))
    }

    fn session(self: &Arc<Self>, peer: &Peer, party: Party) -> Connection {
        let is_forwarded = matches!(party, Party::Follower);
        let guard = self.broker.protection().authenticates.then(|| Guard::new(party, peer.source()));
        let recipient = guard.as_ref().map(|guard| guard.recipient(&self.broker));
        let context = Context {
            gateway: self.clone(),
            broker: self.broker.clone(),
            peer: peer.clone(),
            client: Client::new(link::Link {
                peer: peer.clone(),
                broker_name: self.broker.settings().name.clone(),
                recipient,
            }),
            store_host: self.address.socket(peer.local_address().ip()),
            is_forwarded,
            forwarding: Default::default(),
        };
        let router = self.raft.get().map(|raft| Router::new(raft.clone(), is_forwarded));
        Connection { context: Arc::new(context), sends: send::Gathered::default(), guard, router }
    }
}

impl Connection {
    /// For whom the lists are made that answer the request which has just been admitted.
    fn viewer(&self, header: &Header) -> Viewer {
        self.guard.as_ref().map_or_else(Viewer::default, |guard| guard.viewer(&self.context.broker, header))
    }

    /// For a request that has just been admitted.
    fn pass_to_master(&self, request: Command) -> impl Future<Output = Command> + use<> {
        let (context, caller) = (self.context.clone(), self.guard.as_ref().and_then(Guard::caller));
        let user = caller.map(|caller| caller.name().to_owned()).unwrap_or_default();
        let source = caller.map_or(context.peer.source(), Caller::source);
        async move { to_master::pass_on(&context, &request, &user, source).await.unwrap_or_else(refuse) }
    }

    /// Queues a request for the leader at once.
    fn forward(
        &self,
        mut request: Command,
        deadline: Instant,
        unsettled: Option<Box<Unsettled>>,
    ) -> impl Future<Output = Command> + use<> {
        let unconfirmed = unsettled.map(|unsettled| {
            unsettled.leave_to_leader(&mut request);
            Box::new((unsettled, self.context.broker.clone(), request.clone()))
        });
        forward::pass_on(&self.context, request, Some(deadline)).map(move |answer| {
            let confirmed = answer.and_then(|answer| match unconfirmed.as_deref() {
                Some((unsettled, broker, request)) => unsettled.confirm(broker, request, &answer).map(|()| answer),
                None => Ok(answer),
            });
            confirmed.unwrap_or_else(refuse)
        })
    }
}

impl Session for Connection {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let to = header.reply_to();
        let unsettled = match self.guard.as_mut().map(|guard| guard.admit(&self.context.broker, header, body)) {
            Some(Err(refusal)) => return replies.now(to, &self.context.conclude(header, Err(refusal))),
            Some(Ok(unsettled)) => unsettled,
            None => None,
        };
        let route = self.router.as_mut().map_or(Route::Here(None), |router| router.route(&self.context, header, body));
        let bytes = body.len() + header.fields.size();
        let owned = || Command { header: header.clone(), body: Bytes::copy_from_slice(body) };
        let deadline = match route {
            Route::Here(deadline) => deadline,
            Route::Nowhere(refusal) => return replies.now(to, &refuse(refusal)),
            Route::Leader(deadline) => return replies.later(to, bytes, self.forward(owned(), deadline, unsettled)),
        };
        macro_rules! run {
            ($handler:path $(, $viewer:ident)?) => {{
                $(let $viewer = self.viewer(header);)?
                let context = self.context.clone();
                let request = owned();
                replies.later(to, bytes, async move {
                    if let Some(unsettled) = &unsettled
                        && let Err(refusal) = Box::pin(unsettled.settle(&context)).await
                    {
                        return refuse(refusal);
                    }
                    let began = context.broker.start_timing();
                    let mut answer = $handler(&context, &request $(, &$viewer)?).await;
                    if deadline.is_some() && forward::is_turned_back(&answer) {
                        answer = forward::pass_on(&context, request.clone(), deadline).await;
                    }
                    let answer = context.conclude(&request.header, answer);
                    status::note_exchanges(&context, began, request.header.code, answer.header.code, 1);
                    if let Some(unsettled) = &unsettled
                        && let Err(refusal) = unsettled.confirm(&context.broker, &request, &answer)
                    {
                        return refuse(refusal);
                    }
                    answer
                })
            }};
        }
        match header.code {
            request::SEND | request::SEND_V2 | request::SEND_BATCH => {
                if let Err(refusal) = self.sends.push(&self.context, header, body) {
                    replies.now(to, &self.context.conclude(header, Err(refusal)));
                }
            }
            request::SEND_REPLY | request::SEND_REPLY_V2 => run!(send::reply_to_requester),
            request::SEND_BACK => run!(outcome::send_back),
            request::END_TRANSACTION => run!(outcome::end_transaction),
            request::RESUME_CHECKS => run!(outcome::resume_checks),
            request::RECALL => run!(outcome::recall),

            request::PULL | request::LITE_PULL => run!(consume::pull),
            request::GROUP_OFFSET => run!(consume::group_offset),
            request::COMMIT_OFFSET => run!(consume::commit_offset),
            request::LOCK => run!(consume::lock),
            request::UNLOCK => run!(consume::unlock),

            request::POP => run!(pop::pop),
            request::ACKNOWLEDGE => run!(pop::acknowledge),
            request::ACKNOWLEDGE_MANY => run!(pop::acknowledge_many),
            request::CHANGE_INVISIBLE_TIME => run!(pop::change_invisible_time),
            request::BURY => run!(pop::bury),
            request::CLAIM_LITE_TOPICS => run!(pop::claim_lite_topics),
            request::SET_MODE => run!(pop::set_mode),
            request::ASSIGNMENT => run!(pop::assignment),

            request::HEARTBEAT => run!(membership::heartbeat),
            request::LEAVE => run!(membership::leave),
            request::MEMBERS => run!(membership::member_ids),
            request::CHECK_FILTER => run!(membership::check_filter),
            request::CONSUMER_CONNECTIONS => run!(progress::consumer_connections, viewer),
            request::PRODUCER_CONNECTIONS => run!(membership::producer_connections),
            request::ALL_PRODUCERS => run!(membership::all_producers),
            request::CONSUMER_STATUS => run!(link::relay),
            request::CONSUME_NOW => run!(link::consume_now),

            request::MIN_OFFSET | request::MAX_OFFSET => run!(lookup::bound),
            request::OFFSET_BY_TIME => run!(lookup::offset_by_time),
            request::EARLIEST_TIME => run!(lookup::earliest_time),
            request::FIND_BY_POSITION => run!(lookup::by_position),
            request::FIND_BY_KEY => run!(lookup::by_key),

            request::TOPIC_STATUS => run!(progress::topic_status),
            request::TOPIC_GROUPS => run!(progress::topic_groups, viewer),
            request::GROUP_PROGRESS => run!(progress::group_progress, viewer),
            request::ALL_PROGRESS => run!(progress::all_progress, viewer),
            request::TIME_SPANS => run!(standing::time_spans),
            request::MEMBER_OFFSETS => run!(standing::member_offsets, viewer),
            request::RESET_OFFSETS => run!(progress::reset_offsets),

            _ if to_master::takes(&self.context, header) => replies.later(to, bytes, self.pass_to_master(owned())),
            request::PUT_TOPIC => run!(admin::put_topic),
            request::PUT_TOPICS => run!(admin::put_topics),
            request::PUT_STATIC_TOPIC => run!(admin::put_static_topic),
            request::DELETE_TOPIC => run!(admin::delete_topic),
            request::TOPIC_CONFIG => run!(admin::topic),
            request::ALL_TOPICS => run!(catalog::topics, viewer),
            request::PUT_GROUP => run!(admin::put_group),
            request::PUT_GROUPS => run!(admin::put_groups),
            request::DELETE_GROUP => run!(admin::delete_group),
            request::GROUP_CONFIG => run!(admin::group, viewer),
            request::ALL_GROUPS => run!(catalog::groups, viewer),

            request::BROKER_CONFIG => run!(operate::config),
            request::CHANGE_BROKER_CONFIG => run!(operate::change_config),
            request::BROKER_SYSTEM_TOPICS => run!(operate::system_topics),
            request::CLEAN_EXPIRED_QUEUES | request::CLEAN_UNUSED_TOPICS | request::DELETE_EXPIRED => {
                run!(operate::clean)
            }
            request::LIST_TIMERS => run!(operate::timers, viewer),
            request::CANCEL_TIMER => run!(operate::cancel_timer),
            request::LIST_TRANSACTIONS => run!(operate::transactions, viewer),
            request::SET_DRAINED => run!(operate::set_drained),
            request::HOLDINGS => run!(operate::holdings, viewer),

            request::CREATE_USER => run!(users::create),
            request::CHANGE_USER => run!(users::change),
            request::DELETE_USER => run!(users::delete),
            request::USER => run!(users::user),
            request::ALL_USERS => run!(users::users),
            request::PASSWORD_DIGESTS => run!(users::password_digests),
            request::CREATE_ACL | request::CHANGE_ACL => run!(users::put_acl),
            request::DELETE_ACL => run!(users::delete_acl),
            request::ACL => run!(users::acl),
            request::ALL_ACLS => run!(users::acls),

            request::PURGE_TOPIC => run!(dead_letter::purge_topic),
            request::DEAD_LETTER_QUEUES => run!(dead_letter::queues, viewer),
            request::LIST_DEAD_LETTERS => run!(dead_letter::list),
            request::REDRIVE => run!(dead_letter::redrive),
            request::STOP_REDRIVE => run!(dead_letter::stop_redrive),
            request::PURGE_DEAD_LETTERS => run!(dead_letter::purge),

            request::DIAGNOSE => run!(status::ask_console, viewer),
            request::RELAY_HTTP if self.context.is_forwarded => run!(status::ask_console, viewer),
            request::FIGURE => run!(status::figure),
            request::REPLICATION_STATUS => run!(status::replication),
            request::BROKER_STATUS => run!(status::status),
            request::LIST_NODES => run!(group::nodes),
            request::ADD_NODE => run!(group::add_node),
            request::REMOVE_NODE => run!(group::remove_node),
            _ => replies.unsupported(header),
        }
    }

    fn takes_what_it_returns(&self, header: &Header) -> bool {
        header.code == request::POP
    }

    fn end_of_read(&mut self, replies: &mut Replies) {
        self.guard.iter_mut().for_each(Guard::end_of_read);
        self.sends.submit(&self.context, replies);
        self.router.iter_mut().for_each(Router::end_of_read);
    }

    fn caught_up(&mut self) {
        self.router.iter_mut().for_each(Router::caught_up);
    }

    fn takes_requests(&self, _: &Waker) -> bool {
        self.router.as_ref().is_none_or(|router| router.takes_requests(&self.context))
    }

    fn closed(&mut self) {
        self.context.broker.disconnect(&self.context.client);
    }
}

type Answer = Result<Command>;

fn code_of(refusal: &Refusal) -> i32 {
    match refusal.cause {
        Cause::Malformed | Cause::Invalid => reply::INVALID_PARAMETER,
        Cause::Unsupported => reply::NOT_SUPPORTED,
        Cause::BadMessage => reply::MESSAGE_ILLEGAL,
        Cause::BadFilter => reply::BAD_FILTER,
        Cause::Forbidden => reply::NO_PERMISSION,
        Cause::NoTopic => reply::NO_TOPIC,
        Cause::NoGroup => reply::NO_GROUP,
        Cause::NoSubscription => reply::NO_SUBSCRIPTION,
        Cause::StaleSubscription => reply::STALE_SUBSCRIPTION,
        Cause::Stale => reply::NO_MESSAGE,
        Cause::TooLate => reply::ILLEGAL_OPERATION,
        Cause::Busy => reply::BUSY,
        Cause::Unavailable => reply::UNAVAILABLE,
        Cause::Disabled | Cause::Failed => reply::ERROR,
    }
}

pub(crate) fn refuse(refusal: Refusal) -> Command {
    Command::new(code_of(&refusal)).remark(refusal.text)
}
