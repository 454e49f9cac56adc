//! The task behind a relay: it follows the leader, and keeps a client's requests in their order while that changes.
//!
//! Requests go in rounds. A round ends when one of its requests is turned back, or with its connection. The leader
//! refuses the rest of such a round, and the next begins with the oldest request that was not carried out.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ogive_model::ErrorKind;
use ogive_protocol::code::request::CLIENT_LEFT;
use ogive_protocol::error::kind_of;
use ogive_protocol::frame::Command;
use ogive_remoting::{CallError, Peer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::Forwarder;
use super::backlog::ReplyBacklog;
use super::relay::{ForwardError, Order, Request, WaitsFor};
use super::tag::{self, ForwardTag};

/// Longer than the leader holds any request.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a leader that has been replaced has to answer. One that handed over has done so before.
const OLD_LEADER_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a request may still wait once its client has gone: enough to connect to a leader that is there.
const ABANDONED_TIMEOUT: Duration = Duration::from_millis(100);
/// Before trying again the same leader, which was not ready or could not be reached.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// The same while no request waits.
const IDLE_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Before trying again a connection that had no room.
const CONGESTION_PAUSE: Duration = Duration::from_millis(1);

/// A request that was sent, and what came of it.
struct Completed {
    number: u64,
    round: u64,
    request: Request,
    reply: Result<Command, CallError>,
}

struct LeaderConnection {
    address: String,
    peer: Peer,
    /// Since when another node leads.
    replaced_at: Option<Instant>,
}

pub(super) struct RelayTask {
    forwarder: Arc<Forwarder>,
    /// The requests that have yet to be sent, by the number in which they came.
    waiting: BTreeMap<u64, Request>,
    in_flight: FuturesUnordered<BoxFuture<'static, Completed>>,
    /// How many of those in flight have a place in the order.
    ordered_in_flight: usize,
    backlog: ReplyBacklog,
    /// What each new connection begins with.
    introduction: Vec<Command>,
    /// How many requests have come.
    request_count: u64,
    round: u64,
    /// A request has been turned back. The next round begins with it, once all after it are back too.
    is_round_over: bool,
    connection: Option<LeaderConnection>,
    connecting: Option<BoxFuture<'static, io::Result<LeaderConnection>>>,
    paused_until: Option<Instant>,
    has_client_left: bool,
}

impl RelayTask {
    pub fn new(forwarder: Arc<Forwarder>, client: Option<Peer>) -> Self {
        Self {
            forwarder,
            waiting: BTreeMap::new(),
            in_flight: FuturesUnordered::new(),
            ordered_in_flight: 0,
            backlog: ReplyBacklog::new(client),
            introduction: Vec::new(),
            request_count: 0,
            round: 0,
            is_round_over: false,
            connection: None,
            connecting: None,
            paused_until: None,
            has_client_left: false,
        }
    }

    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Order>, client_left: impl Future<Output = ()>) {
        let mut leader = self.forwarder.watch_leader();
        let mut client_left = pin!(client_left);
        let mut is_relay_dropped = false;
        while !(is_relay_dropped && self.waiting.is_empty() && self.in_flight.is_empty()) {
            let next_timer = self.next_timer();
            let connected_to = self.connection.as_ref().map(|connection| connection.peer.clone());
            let is_introduced = !self.introduction.is_empty();
            let closed = connected_to.as_ref().filter(|_| is_introduced).map(Peer::closed);
            tokio::select! {
                biased;
                Some(completed) = self.in_flight.next() => self.complete(completed),
                request = queue.recv(), if !is_relay_dropped => match request {
                    Some(request) => self.enqueue(request),
                    None => {
                        is_relay_dropped = true;
                        self.has_client_left = true;
                    }
                },
                () = &mut client_left, if !self.has_client_left => {
                    self.has_client_left = true;
                    while let Ok(request) = queue.try_recv() {
                        self.enqueue(request);
                    }
                    self.shorten_deadlines();
                }
                Ok(()) = leader.changed() => {
                    self.connecting = None;
                    self.paused_until = None;
                }
                Some(connected) = OptionFuture::from(self.connecting.as_mut()) => {
                    self.connecting = None;
                    match connected {
                        Ok(connection) => self.take_connection(connection),
                        Err(_) => self.pause(if self.waiting.is_empty() { IDLE_RETRY_PAUSE } else { RETRY_PAUSE }),
                    }
                }
                Some(()) = OptionFuture::from(closed) => self.pause(RETRY_PAUSE),
                Some(()) = OptionFuture::from(next_timer.map(sleep_until)) => {}
            }

            let leader = leader.borrow().clone();
            self.send_waiting(leader.as_deref());
            if self.close_useless_connection(leader.as_deref()) {
                self.send_waiting(leader.as_deref());
            }
            if let Some(leader) = leader.filter(|_| self.wants_connection() && self.paused_until.is_none()) {
                self.begin_connecting(&leader);
            }
        }
        self.disconnect();
    }

    /// When something is due without any other event.
    fn next_timer(&self) -> Option<Instant> {
        let expiry = self.waiting.first_key_value().map(|(_, first)| first.deadline);
        let resumption = if self.waiting.is_empty() && !self.wants_connection() { None } else { self.paused_until };
        let replaced_at = self.connection.as_ref().and_then(|connection| connection.replaced_at);
        let old_leaders_end = replaced_at.map(|at| at + OLD_LEADER_TIMEOUT);
        [expiry, resumption, old_leaders_end].into_iter().flatten().min()
    }

    fn enqueue(&mut self, order: Order) {
        match order {
            Order::Forward(request) => {
                self.request_count += 1;
                self.waiting.insert(self.request_count, request);
            }
            Order::Introduce(requests) => self.introduction = requests,
        }
    }

    /// A leader must be able to reach a member that sends nothing.
    fn wants_connection(&self) -> bool {
        self.connection.is_none() && !self.introduction.is_empty() && !self.has_client_left
    }

    fn take_connection(&mut self, connection: LeaderConnection) {
        for request in &self.introduction {
            // If the connection has ended already, the next one gets them.
            _ = connection.peer.notify(request);
        }
        self.connection = Some(connection);
    }

    fn pause(&mut self, length: Duration) {
        self.paused_until = Some(Instant::now() + length);
    }

    /// A client that has hung up takes its unanswered requests for failed, and may be sending them again elsewhere.
    fn shorten_deadlines(&mut self) {
        let soon = Instant::now() + ABANDONED_TIMEOUT;
        for request in self.waiting.values_mut() {
            if request.command.header.reply_to().is_some() {
                request.deadline = request.deadline.min(soon);
            }
        }
    }

    fn complete(&mut self, Completed { number, round, request, reply }: Completed) {
        if request.waits_for == WaitsFor::Commit {
            self.ordered_in_flight -= 1;
        }
        match reply {
            Ok(reply) if kind_of(&reply.header) == Some(ErrorKind::NotLeader) => {
                if round == self.round && !self.is_round_over {
                    self.is_round_over = true;
                    self.pause(RETRY_PAUSE);
                }
                self.waiting.insert(number, request);
            }
            Ok(reply) => {
                let entry = self.backlog.add(reply.body.len());
                request.finish(Ok((reply, entry)));
            }
            Err(error) => request.finish(Err(ForwardError::Unconfirmed(error))),
        }
    }

    /// Closing is what ends the requests that wait for messages, here and at the leader. Returns whether it closed.
    fn close_useless_connection(&mut self, leader: Option<&str>) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        if leader.is_none_or(|leader| leader == connection.address) {
            connection.replaced_at = None;
        } else if connection.replaced_at.is_none() {
            connection.replaced_at = Some(Instant::now());
        }

        let is_idle = self.ordered_in_flight == 0;
        if is_idle && connection.replaced_at.is_some() {
            self.disconnect_gently();
            return true;
        }
        let is_overdue = connection.replaced_at.is_some_and(|at| at.elapsed() >= OLD_LEADER_TIMEOUT);
        let is_done = self.has_client_left && is_idle && self.waiting.is_empty();
        if is_overdue || is_done || connection.peer.is_closed() {
            self.disconnect();
            return true;
        }
        false
    }

    /// Has the old leader answer the waiting pops first, since one may just have been given messages.
    fn disconnect_gently(&mut self) {
        let Some(LeaderConnection { peer, .. }) = self.connection.take() else { return };
        peer.finish();
        self.is_round_over = true;
        tokio::spawn(async move {
            _ = timeout(OLD_LEADER_TIMEOUT, peer.closed()).await;
            peer.close();
        });
    }

    fn disconnect(&mut self) {
        if let Some(connection) = &self.connection
            && self.has_client_left
            && !self.introduction.is_empty()
            && connection.peer.notify(&Command::new(CLIENT_LEFT)).is_ok()
        {
            return self.disconnect_gently();
        }
        let Some(connection) = self.connection.take() else { return };
        connection.peer.close();
        self.is_round_over = true;
    }

    /// Sends or fails the waiting requests, from the oldest up to the first that has to go on waiting.
    fn send_waiting(&mut self, leader: Option<&str>) {
        let now = Instant::now();
        if self.paused_until.is_some_and(|until| until <= now) {
            self.paused_until = None;
        }
        if self.is_round_over && self.ordered_in_flight == 0 {
            self.is_round_over = false;
            self.round += 1;
        }

        while let Some((number, request)) = self.waiting.pop_first() {
            if let Some(error) = self.reason_to_give_up(&request, leader, now) {
                request.finish(Err(error));
            } else if let Some(unsent) = self.try_send(number, request, leader) {
                self.waiting.insert(number, unsent);
                return;
            }
        }
    }

    fn reason_to_give_up(&self, request: &Request, leader: Option<&str>, now: Instant) -> Option<ForwardError> {
        let is_unwanted = self.has_client_left && request.waits_for == WaitsFor::Messages;
        if is_unwanted || self.forwarder.timekeeper.stalls.has_stalled_since(request.queued_at) {
            return Some(ForwardError::Expired);
        }
        if request.deadline > now {
            return None;
        }
        let has_waited = request.deadline > request.queued_at;
        Some(if has_waited && leader.is_none() { ForwardError::NoLeader } else { ForwardError::Expired })
    }

    /// Gives the request back if it has to wait.
    fn try_send(&mut self, number: u64, request: Request, leader: Option<&str>) -> Option<Request> {
        let Some(leader) = leader else { return Some(request) };
        if self.is_round_over || self.paused_until.is_some() {
            return Some(request);
        }
        let Some(connection) = &self.connection else {
            self.begin_connecting(leader);
            return Some(request);
        };
        if connection.address != leader {
            return Some(request);
        }

        let round = self.round;
        let tag = ForwardTag { round, deadline: self.forwarder.timekeeper.deadline_at(leader, request.deadline) };
        let command = request.command.clone().field(tag::FIELD, tag.to_string());
        match connection.peer.try_call(&command, REPLY_TIMEOUT) {
            Ok(reply) => {
                if request.waits_for == WaitsFor::Commit {
                    self.ordered_in_flight += 1;
                }
                self.in_flight.push(Box::pin(reply.map(move |reply| Completed { number, round, request, reply })));
                None
            }
            Err(CallError::TooLarge) => {
                request.finish(Err(ForwardError::TooLarge));
                None
            }
            Err(_) => {
                self.pause(CONGESTION_PAUSE);
                Some(request)
            }
        }
    }

    fn begin_connecting(&mut self, leader: &str) {
        if self.connecting.is_some() {
            return;
        }
        let forwarder = self.forwarder.clone();
        let address = leader.to_owned();
        let backlog = self.backlog.clone();
        self.connecting = Some(Box::pin(async move {
            let peer = forwarder.connect(&address, backlog).await?;
            Ok(LeaderConnection { address, peer, replaced_at: None })
        }));
    }
}
