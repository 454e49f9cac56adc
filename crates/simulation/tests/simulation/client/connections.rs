//! A client's route and connections, and its choice of the node to ask.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use ogive_model::name::TEMPLATE_TOPIC;
use ogive_protocol::body::Route;
use ogive_protocol::code::request::*;
use ogive_protocol::frame::{Command, Format, Header};
use ogive_protocol::json;
use ogive_remoting::{CallError, Dialer, Peer, Replies, Session};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tracing::debug;

use super::{Reply, Topic};
use crate::check::{Check, check};
use crate::cluster::{World, name_server_address};
use crate::machine::{CLIENTS, node_at};
use crate::time::{now, one_in, pause, pick, seconds};

pub const NEEDS_MAJORITY: Check =
    Check::of_guarantee("durability: a leader without a majority acknowledges nothing", "needs a majority");
pub const STOPS_AFTER_FAILURE: Check = Check::of_guarantee(
    "durability: nothing is acknowledged after a failed write or sync",
    "acknowledges nothing more until it is restarted",
);

/// The Java client's.
const TIMEOUT: Duration = seconds(3);

const WRITES: [i32; 16] = [
    SEND_V2,
    SEND_BATCH,
    SEND_BACK,
    END_TRANSACTION,
    RECALL,
    COMMIT_OFFSET,
    RESET_OFFSETS,
    LOCK,
    UNLOCK,
    POP,
    ACKNOWLEDGE,
    CHANGE_INVISIBLE_TIME,
    PUT_TOPIC,
    PUT_GROUP,
    CREATE_USER,
    REDRIVE,
];

static LAST_CLIENT: AtomicUsize = AtomicUsize::new(0);

/// Which nodes a request may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The master of a fresh route.
    Leader,
    /// A master, or any node that forwards to its leader.
    Writer,
    AnyReplica,
}

/// What the client has been told by name servers.
#[derive(Default)]
struct KnownRoute {
    master: Option<usize>,
    /// Every node that a route has ever named. In a joined cluster, the last route's and the one that gave it.
    nodes: BTreeSet<usize>,
    readable_queues: u32,
    fetched_at: Option<Duration>,
}

type Listener = Arc<Mutex<Option<mpsc::UnboundedSender<(usize, Command)>>>>;

/// Passes on the requests that a node makes of a client, if that listens, and tells the node so.
struct Inbox {
    node: usize,
    listener: Listener,
}

impl Session for Inbox {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let Some(listener) = &*self.listener.lock() else { return replies.unsupported(header) };
        listener.send((self.node, Command { header: header.clone(), body: body.to_vec().into() })).unwrap();
        replies.now(header.reply_to(), &Command::success());
    }
}

/// Dropping it is its death: its connections close, and it says nothing more.
pub struct Client {
    pub world: &'static World,
    /// The one whose route it follows.
    pub topic: Topic,
    pub id: String,
    dialer: Dialer,
    format: Format,
    /// Clients differ in that.
    closes_after_timeout: bool,
    route: RefCell<KnownRoute>,
    /// For each kind of [`Reach`], the node that it keeps to while that answers.
    targets: [Cell<Option<usize>>; 3],
    connections: RefCell<BTreeMap<String, Peer>>,
    listener: Listener,
}

impl Client {
    pub fn new(world: &'static World, topic: Topic) -> Self {
        Self {
            world,
            topic,
            id: format!("c{:04}", LAST_CLIENT.fetch_add(1, Ordering::Relaxed)),
            dialer: Dialer::new(world.network.interface(CLIENTS)),
            format: if one_in(4) { Format::Json } else { Format::Binary },
            closes_after_timeout: fastrand::bool(),
            route: RefCell::default(),
            targets: Default::default(),
            connections: RefCell::default(),
            listener: Listener::default(),
        }
    }

    /// One for the shard of this node.
    pub fn of_operator(world: &'static World, node: usize) -> Self {
        let shard = world.node(node).shard.unwrap();
        Self::new(world, world.probes(shard))
    }

    pub fn shard_name(&self) -> &str {
        &self.world.shards[self.topic.shard].name
    }

    fn address(&self, node: usize) -> String {
        self.world.shards[self.topic.shard].address(node)
    }

    async fn connect(&self, node: usize, address: String) -> Option<Peer> {
        let open = || self.connections.borrow().get(&address).filter(|peer| !peer.is_closed()).cloned();
        if let Some(peer) = open() {
            return Some(peer);
        }
        let inbox = Inbox { node, listener: self.listener.clone() };
        let peer = self.dialer.connect(&address, TIMEOUT, |_| inbox).await.ok()?;
        // Another of the client's tasks may have been quicker.
        if let Some(first) = open() {
            peer.close();
            return Some(first);
        }
        self.connections.borrow_mut().insert(address, peer.clone());
        Some(peer)
    }

    pub fn disconnect(&self) {
        for peer in self.connections.take().values() {
            peer.close();
        }
    }

    /// Returns whether a name server has named the shard.
    pub async fn refresh_route(&self) -> bool {
        let server = pick(&self.world.name_servers());
        let Some(peer) = self.connect(server, name_server_address(server)).await else { return false };
        // As in other clients, the template's route stands in for that of a topic which does not exist yet.
        for topic in [self.topic.name, TEMPLATE_TOPIC] {
            let Ok(reply) = peer.call(&Command::new(ROUTE).field("topic", topic), seconds(1)).await else {
                peer.close();
                return false;
            };
            if reply.header.code == 0 && self.take_route(server, topic, json::from_slice(&reply.body).unwrap()) {
                return true;
            }
        }
        // A joined cluster's template has only a few of the shards, but its nodes forward to all.
        if self.world.plan.joined.is_some() {
            let mut known = self.route.borrow_mut();
            known.master = Some(server);
            known.nodes = [server].into();
        }
        false
    }

    fn take_route(&self, server: usize, topic: &str, route: Route) -> bool {
        let Some(shard) = route.broker_datas.iter().find(|data| data.broker_name == self.shard_name()) else {
            return false;
        };
        let mut known = self.route.borrow_mut();
        known.fetched_at = Some(now());
        // Such a route names only the leader, but every node answers for every shard.
        if self.world.plan.joined.is_some() {
            known.nodes = [server].into();
        }
        for (id, address) in &shard.broker_addrs {
            let node = node_at(address.parse().unwrap());
            known.nodes.insert(node);
            if *id == 0 {
                known.master = Some(node);
            }
        }
        let queues = route.queue_datas.iter().find(|queues| queues.broker_name == shard.broker_name);
        if let Some(queues) = queues.filter(|_| topic == self.topic.name) {
            known.readable_queues = queues.read_queue_nums;
        }
        true
    }

    pub async fn master_in_route(&self) -> Option<usize> {
        self.refresh_route().await;
        self.route.borrow().master
    }

    pub fn readable_queues(&self) -> u32 {
        self.route.borrow().readable_queues
    }

    pub fn known_nodes(&self) -> Vec<usize> {
        self.route.borrow().nodes.iter().copied().collect()
    }

    /// The node for the next request. Now and then it moves on without a reason.
    pub async fn choose(&self, reach: Reach) -> usize {
        let target = &self.targets[reach as usize];
        let is_route_old = self.route.borrow().fetched_at.is_none_or(|at| at + seconds(2) < now());
        let moves_on = if reach == Reach::Leader { is_route_old } else { one_in(50) };
        if let Some(node) = target.get().filter(|_| !moves_on) {
            return node;
        }

        if reach == Reach::Leader || !one_in(3) {
            self.refresh_route().await;
        }
        while self.route.borrow().master.is_none() {
            if self.master_in_route().await.is_none() {
                pause(100..300).await;
            }
        }
        let may_be_any = match reach {
            Reach::Leader => false,
            Reach::Writer => self.world.shards[self.topic.shard].replication.elects(),
            Reach::AnyReplica => true,
        };
        let master = self.route.borrow().master.unwrap();
        let node = if may_be_any && fastrand::bool() { pick(&self.known_nodes()) } else { master };
        target.set(Some(node));
        node
    }

    /// Has the next request choose its node anew, after a moment.
    pub async fn back_off(&self, reach: Reach) {
        self.targets[reach as usize].set(None);
        pause(0..300).await;
    }

    /// Nothing if no reply came, or one that tells only of trouble. A write may have been carried out all the same.
    pub async fn call(&self, reach: Reach, request: &Command) -> Option<Reply> {
        let node = self.choose(reach).await;
        let reply = self.call_at(node, request).await.filter(|reply| !reply.is_trouble());
        if reply.is_none() {
            self.back_off(reach).await;
        }
        reply
    }

    pub async fn write(&self, request: &Command) -> Option<Reply> {
        self.call(Reach::Writer, request).await
    }

    /// Gives only the reply of a node that has known every acknowledged write.
    pub async fn ask_leader(&self, request: &Command) -> Option<Reply> {
        let reply = self.call(Reach::Leader, request).await?;
        if self.world.has_led_since(self.topic.shard, reply.node, reply.began) {
            return Some(reply);
        }
        self.back_off(Reach::Leader).await;
        None
    }

    /// Repeats a write until it succeeds.
    pub async fn insist(&self, request: &Command) -> Reply {
        loop {
            match self.write(request).await {
                Some(reply) if reply.is_ok() => return reply,
                Some(_) => self.back_off(Reach::Writer).await,
                None => {}
            }
        }
    }

    pub async fn call_at(&self, node: usize, request: &Command) -> Option<Reply> {
        self.call_within(node, request, TIMEOUT).await
    }

    pub async fn call_within(&self, node: usize, request: &Command, timeout: Duration) -> Option<Reply> {
        let peer = self.connect(node, self.address(node)).await?;
        self.call_over(&peer, node, request, timeout).await
    }

    pub async fn call_name_server(&self, node: usize, request: &Command) -> Option<Reply> {
        let peer = self.connect(node, name_server_address(node)).await?;
        self.call_over(&peer, node, request, TIMEOUT).await
    }

    /// Sends the requests one behind the other on one connection, without waiting in between.
    pub async fn pipeline(&self, node: usize, requests: &[Command]) -> Vec<Option<Reply>> {
        let Some(peer) = self.connect(node, self.address(node)).await else { return Vec::new() };
        let calls = Vec::from_iter(requests.iter().map(|request| self.call_over(&peer, node, request, TIMEOUT)));
        join_all(calls).await
    }

    /// The request is queued before this returns.
    fn call_over(
        &self,
        peer: &Peer,
        node: usize,
        request: &Command,
        timeout: Duration,
    ) -> impl Future<Output = Option<Reply>> {
        let mut formatted = request.clone();
        formatted.header.format = self.format;
        let began = now();
        let seemed_to_lead = self.world.node(node).leading_since.contains_key(&self.topic.shard);
        let call = peer.call(&formatted, timeout);
        async move {
            let result = call.await;
            if self.closes_after_timeout && matches!(result, Err(CallError::Timeout(_))) {
                peer.close();
            }
            let reply = result.ok().map(|command| Reply { command, node, began, ended: now() });
            debug!(
                "{} asked n{node} at {:.3} for {} {:?} {}: {}",
                self.id,
                began.as_secs_f64(),
                request.header.code,
                request.header.fields,
                String::from_utf8_lossy(&request.body).trim_end_matches('.').escape_debug(),
                reply.as_ref().map_or("no reply".into(), Reply::describe)
            );
            if let Some(reply) = &reply
                && WRITES.contains(&request.header.code)
            {
                self.check_may_acknowledge(request, reply, seemed_to_lead);
            }
            reply
        }
    }

    fn check_may_acknowledge(&self, request: &Command, reply: &Reply, seemed_to_lead: bool) {
        let node = self.world.node(reply.node);
        let code = request.header.code;
        let shard = &self.world.shards[self.topic.shard];
        if shard.replication.elects() {
            if shard.needs_others() && node.isolated_since.is_some_and(|since| since < reply.began) {
                check!(NEEDS_MAJORITY if seemed_to_lead, !reply.is_ok(), "{} to {code}", reply.describe());
            }
            return;
        }
        let failed_at = node.process.as_ref().and_then(|process| *process.faults.log_failed_at.lock());
        if failed_at.is_some_and(|at| at < reply.began) {
            check!(STOPS_AFTER_FAILURE, !reply.is_ok(), "{} to {code}", reply.describe());
        }
    }

    pub async fn notify(&self, node: usize, request: &Command) {
        if let Some(peer) = self.connect(node, self.address(node)).await {
            debug!("{} tells n{node} {} {:?}", self.id, request.header.code, request.header.fields);
            // One that is not sent is lost, as it may be on its way.
            _ = peer.notify(request);
        }
    }

    /// Tells every node that it knows of.
    pub async fn notify_all(&self, request: &Command) {
        join_all(self.known_nodes().into_iter().map(|node| self.notify(node, request))).await;
    }

    /// Hands `listener` each request that a node makes of this client, with that node, until `work` has ended.
    pub async fn with_listener(&self, listener: impl Fn(usize, Command), work: impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::unbounded_channel();
        *self.listener.lock() = Some(sender);
        let listen = async {
            while let Some((node, request)) = requests.recv().await {
                listener(node, request);
            }
        };
        let work = async {
            work.await;
            self.listener.lock().take();
        };
        tokio::join!(work, listen);
    }

    /// Sends a heartbeat to every node again and again, until `work` has ended.
    pub async fn with_heartbeats<T>(&self, heartbeat: &Command, work: impl Future<Output = T>) -> T {
        let beat = async {
            loop {
                self.refresh_route().await;
                self.notify_all(heartbeat).await;
                pause(1500..2500).await;
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            never = beat => never,
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.disconnect();
    }
}
