//! One machine of the cluster, and the configuration of the server that runs on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::NamedNode;
use ogive_server::{Config, Role, SimulatedHost};

use super::{Flush, Joined, Plan, Replication};
use crate::machine::{FOLDER, Hardware, Process, ip};
use crate::time::seconds;

/// `rebuildDeadNodeAfter`. Some faults last longer, so that a node which is taken for dead comes back.
const REBUILD_AFTER: Duration = seconds(6);

/// Short times, so that a run of a minute sees them pass.
const SHARD_SETTINGS: [(&str, &str); 10] = [
    ("storePathRootDir", FOLDER),
    ("channelExpiredTimeout", "12000"),
    ("enablePropertyFilter", "true"),
    ("messageDelayLevel", "1s 2s 3s"),
    ("recallMessageEnable", "true"),
    ("registerNameServerPeriod", "5000"),
    // Otherwise a group would start at the first message of any queue, and not only of an added one.
    ("replayYoungTopics", "false"),
    ("transactionCheckInterval", "1000"),
    ("transactionCheckMax", "3"),
    ("transactionTimeOut", "1000"),
];

pub fn name_server_address(node: usize) -> String {
    format!("{}:9876", ip(node))
}

pub fn peer(node: usize) -> NamedNode {
    NamedNode::new(&node_name(node), &format!("{}:40911", ip(node))).unwrap()
}

pub fn node_name(node: usize) -> String {
    format!("n{node}")
}

pub fn node_named(name: &str) -> usize {
    name[1..].parse().unwrap()
}

pub fn shard_name(shard: usize) -> String {
    format!("broker-{}", char::from(b'a' + shard as u8))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Duty {
    NameServer,
    Master,
    Slave,
    /// With the nodes that its configuration lists.
    Replica(BTreeSet<usize>),
    /// With the nodes that its `--join` lists.
    Joined(BTreeSet<usize>),
    /// It has not been set up, or is gone for good.
    Spare,
}

pub struct Node {
    pub number: usize,
    /// A name server has none, and a joined node has no fixed one.
    pub shard: Option<usize>,
    pub duty: Duty,
    pub hardware: Hardware,
    pub process: Option<Process>,
    /// By shard, for those that it believes it leads.
    pub leading_since: BTreeMap<usize, Duration>,
    /// Since when no other node can reach it.
    pub isolated_since: Option<Duration>,
    /// What its disk has done since the process started, which may excuse the end of that process.
    pub had_disk_errors: bool,
    pub had_full_disk: bool,
    /// Why its last process has ended by itself.
    pub failure: Option<String>,
}

impl Node {
    pub fn new(number: usize, shard: Option<usize>, duty: Duty) -> Self {
        Self {
            number,
            shard,
            duty,
            hardware: Hardware::new(),
            process: None,
            leading_since: BTreeMap::new(),
            isolated_since: None,
            had_disk_errors: false,
            had_full_disk: false,
            failure: None,
        }
    }

    pub fn config(&self, plan: &Plan, name_servers: &[usize]) -> Config {
        let mut settings = vec![("bindAddress", ip(self.number).to_string())];
        if let Some(shard) = self.shard {
            settings.extend(SHARD_SETTINGS.map(|(key, value)| (key, value.into())));
            settings.push(("brokerName", shard_name(shard)));
            settings.push(("brokerIP1", ip(self.number).to_string()));
            settings.push(("mappedFileSizeCommitLog", plan.segment_bytes.to_string()));
            settings.extend(self.replication_settings(plan.shards[shard]));
        }

        if let (Duty::Joined(seeds), Some(joined)) = (&self.duty, plan.joined) {
            settings.extend(SHARD_SETTINGS.map(|(key, value)| (key, value.into())));
            settings.push(("mappedFileSizeCommitLog", plan.segment_bytes.to_string()));
            settings.extend(self.join_settings(seeds, joined));
        }

        let role = match self.duty {
            Duty::NameServer => Role::NameServer,
            _ if plan.name_servers == 0 => Role::Both,
            _ => Role::Broker,
        };
        if role == Role::Broker {
            let addresses = Vec::from_iter(name_servers.iter().copied().map(name_server_address));
            settings.push(("namesrvAddr", addresses.join(";")));
        }
        let lines: String = settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        Config::parse(role, Arc::new(SimulatedHost { address: ip(self.number) }), &lines).unwrap()
    }

    fn join_settings(&self, seeds: &BTreeSet<usize>, joined: Joined) -> [(&'static str, String); 5] {
        let seeds = Vec::from_iter(seeds.iter().map(|seed| ip(*seed).to_string()));
        [
            ("clusterJoin", seeds.join(",")),
            ("clusterSecret", "the secret of a simulated cluster".into()),
            ("nodeName", node_name(self.number)),
            ("nodeZone", format!("zone-{}", self.number % joined.zones)),
            ("rebuildDeadNodeAfter", REBUILD_AFTER.as_millis().to_string()),
        ]
    }

    fn replication_settings(&self, replication: Replication) -> Vec<(&'static str, String)> {
        match (&self.duty, replication) {
            (Duty::Replica(peers), _) => {
                let peers = peers.iter().copied().map(|number| peer(number).to_string());
                vec![
                    ("enableDLegerCommitLog", "true".into()),
                    ("dLegerPeers", Vec::from_iter(peers).join(";")),
                    ("dLegerSelfId", peer(self.number).name),
                ]
            }
            (Duty::Slave, _) => vec![("brokerRole", "SLAVE".into()), ("brokerId", (self.number + 1).to_string())],
            (_, Replication::SyncMaster { awaited, .. }) => {
                vec![("brokerRole", "SYNC_MASTER".into()), ("inSyncReplicas", (awaited + 1).to_string())]
            }
            _ if replication.flush() == Flush::Async => vec![("flushDiskType", "ASYNC_FLUSH".into())],
            _ => Vec::new(),
        }
    }
}
