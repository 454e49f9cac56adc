//! How the replicas of this node's shard are, however the shard is replicated.

use ogive_cluster::{MAX_SILENCE, Master, Member, Raft};

use crate::{Replication, Service};

/// One replica, as this node knows it.
#[derive(Debug, Clone)]
pub struct ReplicaStatus {
    /// Its node's name, or a slave's `brokerId`.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: Option<String>,
    /// What it does in its shard.
    pub role: ReplicaRole,
    /// How much of the log it lacks: bytes for a slave, and frames in a shard that elects its leader.
    pub behind: Option<u64>,
    /// Whether it answers and keeps up.
    pub health: ReplicaHealth,
}

/// What a replica does in its shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplicaRole {
    /// It has been elected.
    Leader,
    /// It votes.
    Follower,
    /// It copies the log, and does not vote yet.
    Learner,
    /// It leads by its configuration.
    Master,
    /// It follows a master.
    Slave,
}

/// Whether a replica answers and keeps up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplicaHealth {
    /// It does both.
    Healthy,
    /// It has lacked the same part of the log for a while.
    Lagging,
    /// It does not answer.
    Silent,
    /// This node does not lead, and so cannot tell.
    Unknown,
}

impl Service {
    /// The replicas of this node's shard, its own included.
    pub(crate) fn replicas(&self) -> Vec<ReplicaStatus> {
        let own = |role| ReplicaStatus {
            name: self.shard_name().into(),
            address: Some(self.advertised()),
            role,
            behind: None,
            health: ReplicaHealth::Healthy,
        };
        match &self.parts.replication {
            Replication::Alone => vec![own(ReplicaRole::Master)],
            Replication::Slave { .. } => vec![own(ReplicaRole::Slave)],
            Replication::Master(master) => {
                let mut replicas = vec![own(ReplicaRole::Master)];
                replicas.extend(self.connected_slaves(master));
                replicas.extend(absent_slaves(master));
                replicas
            }
            Replication::Raft(raft) => self.elected_replicas(raft),
        }
    }

    fn connected_slaves(&self, master: &Master) -> Vec<ReplicaStatus> {
        let mut replicas = Vec::new();
        for slave in master.slaves() {
            let name = format!("brokerId={}", slave.id);
            let end = self.shard().committed();
            let health = if slave.silence > MAX_SILENCE {
                ReplicaHealth::Silent
            } else {
                self.health_by_progress(&name, slave.position.0, end.0)
            };
            let behind = Some(end.beyond(slave.position));
            replicas.push(ReplicaStatus { name, address: None, role: ReplicaRole::Slave, behind, health });
        }
        replicas
    }

    fn elected_replicas(&self, raft: &Raft) -> Vec<ReplicaStatus> {
        let members = raft.members();
        let mut replicas = Vec::new();
        for member in members.members {
            let leads = members.leader.as_ref() == Some(&member.name);
            let role = if leads {
                ReplicaRole::Leader
            } else if member.voter {
                ReplicaRole::Follower
            } else {
                ReplicaRole::Learner
            };

            let mut behind = None;
            let health = match raft.progress(&member.name) {
                None => ReplicaHealth::Unknown,
                Some(_) if leads => ReplicaHealth::Healthy,
                Some(progress) => {
                    behind = Some(progress.end.saturating_sub(progress.held));
                    if progress.silence.is_none_or(|silence| silence > MAX_SILENCE) {
                        ReplicaHealth::Silent
                    } else {
                        self.health_by_progress(&member.name, progress.held, progress.end)
                    }
                }
            };
            let (name, address) = self.node_of(member);
            replicas.push(ReplicaStatus { name, address: Some(address), role, behind, health });
        }
        replicas
    }

    /// The name and the address by which operators know a member.
    pub(crate) fn node_of(&self, member: Member) -> (String, String) {
        let mapped = self.cluster().and_then(|cluster| {
            let (name, id) = cluster.gateway(self.shard_name()).link().node_of(&member.address)?;
            Some((name, cluster.mesh().address_of(id)?))
        });
        mapped.unwrap_or((member.name, member.address))
    }

    /// `held` and `end` are in the unit of [`ReplicaStatus::behind`].
    fn health_by_progress(&self, replica: &str, held: u64, end: u64) -> ReplicaHealth {
        let uptime = self.node().clock().uptime();
        if self.watch.lock().keeps_up(replica, held, end, uptime) {
            ReplicaHealth::Healthy
        } else {
            ReplicaHealth::Lagging
        }
    }
}

/// Those that have left, and those that a synchronous master needs and has never seen.
fn absent_slaves(master: &Master) -> Vec<ReplicaStatus> {
    let mut names: Vec<_> = master.departed().into_iter().map(|id| format!("brokerId={id}")).collect();
    for index in names.len()..master.missing() {
        names.push(format!("required slave {}", index + 1));
    }
    let silent = |name| ReplicaStatus {
        name,
        address: None,
        role: ReplicaRole::Slave,
        behind: None,
        health: ReplicaHealth::Silent,
    };
    names.into_iter().map(silent).collect()
}
