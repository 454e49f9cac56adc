//! The shard as a whole, its replicas, and the other shards.

use ogive_model::cluster::{CATALOG, ClusterStatus};
use ogive_service::health::{self, ReplicaHealth, ReplicaRole, ReplicaStatus};
use ogive_service::operations::{DescribeCluster, GetOverview};

use super::call::{Call, Handled};
use super::schema::{NoParameters, inputs, outputs};

inputs! {
    pub struct Since {
        /// Leave out the samples up to this time.
        after_ms: Option<i64>,
    }
}

outputs! {
    pub struct Overview {
        cluster: String,
        broker: String,
        version: String,
        now_ms: i64,
        started_ms: i64,
        /// Whether a message is on the disk when it is acknowledged.
        flushes: bool,
        topics: usize,
        groups: usize,
        /// Connections.
        producers: usize,
        consumers: usize,
        timers: usize,
        transactions: usize,
        dead_letters: u64,
        disk_used_bytes: u64,
        disk_bytes: u64,
        samples: Vec<Sample>,
    }

    /// The broker at one moment.
    pub struct Sample {
        time_ms: i64,
        /// Messages a second since the sample before.
        sent: f64,
        delivered: f64,
        /// Of all groups together.
        lag: u64,
        stored_bytes: u64,
    }

    pub struct Cluster {
        /// The name of the broker that answered. In a joined cluster it is that of the node.
        broker: String,
        /// Its nodes, as its leader knows them. A joined cluster has them in `joined`.
        nodes: Vec<Replica>,
        /// Every broker's nodes, as a name server knows them.
        registered: Vec<Registered>,
        /// A joined cluster, as the node that answered sees it.
        #[serde(skip_serializing_if = "Option::is_none")]
        joined: Option<Joined>,
    }

    pub struct Joined {
        nodes: Vec<JoinedNode>,
        shards: Vec<JoinedShard>,
        /// The node that decides topics, groups and users.
        catalog_leader: Option<String>,
    }

    pub struct JoinedNode {
        name: String,
        /// Where the other nodes reach it.
        address: String,
        zone: String,
        is_up: bool,
        is_draining: bool,
        /// Why one of its replicas cannot write.
        fault: Option<String>,
    }

    pub struct JoinedShard {
        /// The name by which clients know it as a broker.
        name: String,
        leader: Option<String>,
        /// The nodes that are to hold its copies.
        replicas: Vec<String>,
        /// Whether its copies are where they are to be.
        is_settled: bool,
    }

    pub struct Replica {
        name: String,
        /// Where the other nodes reach it.
        address: Option<String>,
        role: Role,
        /// How much of the log it lacks: bytes for a slave, and frames in a group that elects its leader.
        behind: Option<u64>,
        state: Health,
    }

    pub enum Role {
        Leader,
        Follower,
        Learner,
        Master,
        Slave,
    }

    /// Only a leader or master knows it.
    pub enum Health {
        Healthy,
        Lagging,
        Silent,
        Unknown,
    }

    pub struct Registered {
        cluster: String,
        broker: String,
        /// 0 leads.
        id: i64,
        /// Where clients reach it.
        address: String,
    }
}

impl From<health::Sample> for Sample {
    fn from(sample: health::Sample) -> Self {
        let health::Sample { time_ms, sent, delivered, lag, stored_bytes } = sample;
        Self { time_ms, sent, delivered, lag, stored_bytes }
    }
}

impl From<ReplicaStatus> for Replica {
    fn from(status: ReplicaStatus) -> Self {
        let role = match status.role {
            ReplicaRole::Leader => Role::Leader,
            ReplicaRole::Follower => Role::Follower,
            ReplicaRole::Learner => Role::Learner,
            ReplicaRole::Master => Role::Master,
            ReplicaRole::Slave => Role::Slave,
        };
        let state = match status.health {
            ReplicaHealth::Healthy => Health::Healthy,
            ReplicaHealth::Lagging => Health::Lagging,
            ReplicaHealth::Silent => Health::Silent,
            ReplicaHealth::Unknown => Health::Unknown,
        };
        Self { name: status.name, address: status.address, role, behind: status.behind, state }
    }
}

pub async fn overview(call: Call<GetOverview>, Since { after_ms }: Since) -> Handled<Overview> {
    let overview = call.run(GetOverview { after_ms }).await?;
    Ok(Overview {
        cluster: overview.cluster,
        broker: overview.shard,
        version: env!("CARGO_PKG_VERSION").into(),
        now_ms: overview.now_ms,
        started_ms: overview.started_ms,
        flushes: overview.flushes,
        topics: overview.topics,
        groups: overview.groups,
        producers: overview.producers,
        consumers: overview.consumers,
        timers: overview.timers,
        transactions: overview.transactions,
        dead_letters: overview.dead_letters,
        disk_used_bytes: overview.disk_used_bytes,
        disk_bytes: overview.disk_bytes,
        samples: overview.samples.into_iter().map(Sample::from).collect(),
    })
}

impl From<ClusterStatus> for Cluster {
    fn from(status: ClusterStatus) -> Self {
        let map = &status.map;
        let leader_of = |shard: &str| status.shards.get(shard)?.leader.clone();
        let nodes = map.nodes.iter().map(|(name, node)| JoinedNode {
            name: name.clone(),
            address: node.address.clone(),
            zone: node.zone.clone(),
            is_up: status.is_up(name),
            is_draining: node.is_draining,
            fault: status.nodes.get(name).and_then(|node| node.fault.clone()),
        });

        let mut shards = Vec::new();
        let mut registered = Vec::new();
        for (name, entry) in &map.shards {
            let leader = leader_of(name);
            if let Some(node) = leader.as_ref().and_then(|leader| map.nodes.get(leader)) {
                let address = format!("{}:{}", node.advertised, entry.number.port());
                registered.push(Registered { cluster: map.name.clone(), broker: name.clone(), id: 0, address });
            }
            shards.push(JoinedShard {
                name: name.clone(),
                leader,
                replicas: entry.placement.replicas.iter().cloned().collect(),
                is_settled: status.shards.get(name).is_some_and(|shard| shard.is_settled),
            });
        }
        let joined = Joined { nodes: nodes.collect(), shards, catalog_leader: leader_of(CATALOG) };
        Self { broker: status.seen_by.clone(), nodes: Vec::new(), registered, joined: Some(joined) }
    }
}

pub async fn describe(call: Call<DescribeCluster>, _: NoParameters) -> Handled<Cluster> {
    if call.service().cluster_of_catalog().is_some() {
        return Ok(call.cluster_status().await?.into());
    }
    let cluster = call.run(DescribeCluster { local_ip: call.request.local.ip() }).await?;
    let mut registered = Vec::new();
    for nodes in cluster.registered {
        for (id, address) in nodes.addresses {
            registered.push(Registered { cluster: nodes.cluster.clone(), broker: nodes.shard.clone(), id, address });
        }
    }
    Ok(Cluster {
        broker: cluster.shard,
        nodes: cluster.replicas.into_iter().map(Replica::from).collect(),
        registered,
        joined: None,
    })
}
