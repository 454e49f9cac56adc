//! Where one topic's queues are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;

use ogive_protocol::body::{self, Queue, QueueData, perm};
use ogive_protocol::frame::Command;

use super::connections::Connections;
use crate::{Error, Result};

/// The id of the replica that takes a shard's writes.
pub(crate) const MASTER: i64 = 0;
/// The queues that a send asks for when it creates its topic. Java asks for as many, so keys land alike.
pub(crate) const NEW_TOPIC_QUEUES: u32 = 4;
/// The most queues of one topic that are believed.
const MAX_QUEUES: usize = 1 << 17;

/// Whose route the name servers gave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Topic,
    /// The topic does not exist yet, so this is the route of the template from which a send creates it.
    Template,
}

pub(crate) struct Route {
    /// Both lists are in the order in which every client sorts them.
    pub readable: Vec<Queue>,
    pub writable: Vec<Queue>,
    /// Each shard's addresses, by the id of the replica.
    pub shards: BTreeMap<String, BTreeMap<i64, String>>,
    pub clusters: BTreeSet<String>,
    pub(super) origin: Origin,
    /// It counts sends, so that they go round the writable queues.
    pub turn: AtomicUsize,
}

impl Route {
    pub(super) fn new(topic: &str, mut route: body::Route, origin: Origin) -> Self {
        let mut clusters = BTreeSet::new();
        let mut shards = BTreeMap::new();
        for shard in route.broker_datas {
            clusters.insert(shard.cluster);
            shards.insert(shard.broker_name, shard.broker_addrs);
        }

        let max_per_shard = match origin {
            Origin::Topic => u32::MAX,
            Origin::Template => NEW_TOPIC_QUEUES,
        };
        let mut readable = Vec::new();
        let mut writable = Vec::new();
        route.queue_datas.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        for queues in &route.queue_datas {
            if queues.perm & perm::READ != 0 {
                add_queues(&mut readable, topic, queues, queues.read_queue_nums.min(max_per_shard));
            }
            let has_master = shards.get(&queues.broker_name).is_some_and(|replicas| replicas.contains_key(&MASTER));
            if queues.perm & perm::WRITE != 0 && has_master {
                add_queues(&mut writable, topic, queues, queues.write_queue_nums.min(max_per_shard));
            }
        }
        Self { readable, writable, shards, clusters, origin, turn: AtomicUsize::new(fastrand::usize(..)) }
    }

    pub fn master(&self, shard: &str) -> Result<&str> {
        match self.shards.get(shard).and_then(|replicas| replicas.get(&MASTER)) {
            Some(address) => Ok(address),
            None => Err(Error::no_master(shard)),
        }
    }

    /// The error of a send when no queue is writable.
    pub fn why_unwritable(&self, topic: &str) -> Error {
        for shard in self.shards.keys() {
            if let Err(no_master) = self.master(shard) {
                return no_master;
            }
        }
        Error::ReadOnly(topic.into())
    }

    /// The ids and addresses of a shard's replicas, the master's first.
    pub fn replicas(&self, shard: &str) -> impl Iterator<Item = (i64, &str)> + Clone {
        self.shards.get(shard).into_iter().flatten().map(|(id, address)| (*id, address.as_str()))
    }

    /// The address of every replica of every shard.
    pub fn servers(&self) -> Vec<&str> {
        self.shards.values().flat_map(BTreeMap::values).map(String::as_str).collect()
    }

    /// Calls the first broker that can be reached.
    pub async fn call_any(&self, connections: &Connections, request: &Command) -> Result<Command> {
        connections.call_first(self.servers(), request).await
    }
}

/// Adds the first `count` queues of a shard, as far as the list has room for them.
fn add_queues(list: &mut Vec<Queue>, topic: &str, shard: &QueueData, count: u32) {
    let room = MAX_QUEUES - list.len();
    for id in (0..count).take(room) {
        list.push(Queue { broker_name: shard.broker_name.clone(), queue_id: id as i32, topic: topic.into() });
    }
}

/// Adds the fields that name a queue.
pub(crate) fn about_queue(queue: &Queue, request: Command) -> Command {
    request.field("topic", &queue.topic).field("queueId", queue.queue_id).field("bname", &queue.broker_name)
}
