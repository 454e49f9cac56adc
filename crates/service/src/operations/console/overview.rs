//! The shard as a whole, its replicas, the other shards, and what is wrong with any of them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ogive_cluster::{MASTER_ID, ShardNodes};
use ogive_model::Result;
use ogive_node::{Flush, Member};

use super::groups::count_dead_letters;
use crate::health::{self, Finding, Limits, ReplicaStatus, Sample, Scope};
use crate::{Call, Operation, Service};

/// Gives the shard's main figures, and their last quarter of an hour.
#[derive(Debug, Clone, Copy)]
pub struct GetOverview {
    /// Leaves out the samples up to this time.
    pub after_ms: Option<i64>,
}

/// A shard's main figures.
pub struct Overview {
    /// The cluster's name.
    pub cluster: String,
    /// The shard's name.
    pub shard: String,
    /// The node's clock.
    pub now_ms: i64,
    /// When the node started.
    pub started_ms: i64,
    /// Whether a message is on the disk when it is acknowledged.
    pub flushes: bool,
    /// How many topics it has.
    pub topics: usize,
    /// How many consumer groups it has.
    pub groups: usize,
    /// How many connections are those of producers.
    pub producers: usize,
    /// How many connections are those of consumers.
    pub consumers: usize,
    /// How many timers are pending.
    pub timers: usize,
    /// How many transactions are open.
    pub transactions: usize,
    /// How many dead letters all groups have.
    pub dead_letters: u64,
    /// How much of its disk is in use.
    pub disk_used_bytes: u64,
    /// The size of its disk.
    pub disk_bytes: u64,
    /// Its recent samples, oldest first.
    pub samples: Vec<Sample>,
}

impl GetOverview {
    fn gather(self, service: &Service) -> Result<Overview> {
        let stats = service.shard().stats().get()?;
        let groups = service.shard().groups().names();
        let members = service.members();
        let settings = service.node().settings();
        let samples = service.watch.lock().samples_after(self.after_ms);
        Ok(Overview {
            cluster: settings.cluster.clone(),
            shard: service.shard_name().into(),
            now_ms: service.now_ms(),
            started_ms: stats.started_ms,
            flushes: settings.flush == Flush::Sync || service.raft().is_some(),
            topics: stats.topics,
            groups: stats.groups,
            producers: count_sockets(members.all_producers().into_iter().map(|(_, member)| member)),
            consumers: count_sockets(groups.iter().flat_map(|group| members.consumers(group))),
            timers: stats.totals.timers,
            transactions: stats.undecided,
            dead_letters: groups.iter().map(|group| count_dead_letters(service, group)).sum(),
            disk_used_bytes: stats.space.used_bytes,
            disk_bytes: stats.space.total_bytes(),
            samples,
        })
    }
}

fn count_sockets(members: impl Iterator<Item = Member>) -> usize {
    let addresses: BTreeSet<_> = members.map(|member| member.connection.address()).collect();
    addresses.len()
}

impl Operation for GetOverview {
    type Reply = Overview;

    async fn run(self, call: &Call) -> Result<Overview> {
        call.service().inspect(move |service| self.gather(service)).await
    }
}

/// Gives the shard's replicas, and the nodes of every registered shard.
#[derive(Debug, Clone, Copy)]
pub struct DescribeCluster {
    /// The address by which the caller has reached the node, which stands in for one that the node does not advertise.
    pub local_ip: IpAddr,
}

/// A shard's replicas, and the nodes of every registered shard.
pub struct ClusterDescription {
    /// The shard's name.
    pub shard: String,
    /// Its replicas.
    pub replicas: Vec<ReplicaStatus>,
    /// What a name server knows. It is empty if none answers.
    pub registered: Vec<ShardNodes>,
}

impl Operation for DescribeCluster {
    type Reply = ClusterDescription;

    async fn run(self, call: &Call) -> Result<ClusterDescription> {
        let service = call.service();
        let shard = service.shard_name().to_owned();
        let registered = match &service.parts.registrar {
            Some(registrar) => registrar.shards().await.unwrap_or_default(),
            None => vec![ShardNodes {
                shard: shard.clone(),
                cluster: service.node().settings().cluster.clone(),
                addresses: [(MASTER_ID, service.address().text(self.local_ip))].into(),
            }],
        };
        Ok(ClusterDescription { shard, replicas: service.replicas(), registered })
    }
}

/// Gives what is wrong and what to do about it, errors first.
#[derive(Debug, Clone, Copy)]
pub struct Diagnose {
    /// Where the line is drawn.
    pub limits: Limits,
    /// What is examined.
    pub scope: Scope,
}

impl Operation for Diagnose {
    type Reply = Vec<Finding>;

    async fn run(self, call: &Call) -> Result<Vec<Finding>> {
        health::examine(call, self.limits, self.scope).await
    }
}
