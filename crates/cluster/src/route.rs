//! What name servers say of shards and topics, in the model's terms.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::{Permission, TopicSettings};
use ogive_protocol::body::{ClusterInfo, Roster, Route};

use crate::identity::MASTER_ID;

/// The queues that one shard has of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardQueues {
    /// The shard's name.
    pub shard: String,
    /// Whether they may be read and written.
    pub permission: Permission,
    /// How many of them consumers read.
    pub read_queues: u32,
    /// How many of them producers write.
    pub write_queues: u32,
    /// Where clients reach the shard's master, if one is registered.
    pub master: Option<String>,
}

impl ShardQueues {
    /// Those that `shard` has by its own settings. They do not say where its master is.
    pub fn of(shard: &str, topic: &TopicSettings) -> Self {
        Self {
            shard: shard.into(),
            permission: topic.permission,
            read_queues: topic.read_queues,
            write_queues: topic.write_queues,
            master: None,
        }
    }

    /// Sorted by shard. Apache's name server goes on listing a shard that has deleted the topic, which is left out.
    pub(crate) fn in_route(route: Route) -> Vec<Self> {
        let mut all = Vec::new();
        for queues in route.queue_datas {
            if queues.is_withdrawn() {
                continue;
            }
            let nodes = route.broker_datas.iter().find(|nodes| nodes.broker_name == queues.broker_name);
            let master = nodes.and_then(|nodes| nodes.broker_addrs.get(&MASTER_ID));
            all.push(Self {
                shard: queues.broker_name,
                permission: Permission(queues.perm),
                read_queues: queues.read_queue_nums,
                write_queues: queues.write_queue_nums,
                master: master.cloned(),
            });
        }
        all.sort_by(|a, b| a.shard.cmp(&b.shard));
        all
    }
}

/// One name server's route of a topic, with what tells why a shard is not in it.
pub(crate) struct RouteSurvey {
    pub route: Vec<ShardQueues>,
    /// The shards that had a registered master before the route was read.
    pub with_master: BTreeSet<String>,
    pub roster: Roster,
}

impl RouteSurvey {
    pub fn new(registered: ClusterInfo, roster: Roster, route: Vec<ShardQueues>) -> Self {
        let shards = ShardNodes::in_cluster_info(registered).into_iter();
        let with_master = shards.filter(|nodes| nodes.master().is_some()).map(|nodes| nodes.shard).collect();
        Self { route, with_master, roster }
    }
}

/// The registered nodes of one shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardNodes {
    /// The shard's name.
    pub shard: String,
    /// The cluster that it belongs to.
    pub cluster: String,
    /// Where clients reach each node, by its broker id.
    pub addresses: BTreeMap<i64, String>,
}

impl ShardNodes {
    /// Where clients reach its master, if one is registered.
    pub fn master(&self) -> Option<&str> {
        self.addresses.get(&MASTER_ID).map(String::as_str)
    }

    /// Sorted by shard.
    pub(crate) fn in_cluster_info(info: ClusterInfo) -> Vec<Self> {
        let shards = info.broker_addr_table.into_iter();
        shards.map(|(shard, nodes)| Self { shard, cluster: nodes.cluster, addresses: nodes.broker_addrs }).collect()
    }
}
