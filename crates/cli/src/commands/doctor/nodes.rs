//! What is wrong with the nodes of a joined cluster, and with the copies of its shards.

use std::collections::BTreeSet;

use ogive_client::admin::{Admin, BrokerGroup, Survey};

use super::report::Report;

/// The part of a survey that is a joined cluster. It is empty if there is none.
#[derive(Default)]
pub struct Joined {
    shards: BTreeSet<String>,
    nodes: usize,
}

impl Joined {
    pub fn has(&self, shard: &BrokerGroup) -> bool {
        self.shards.contains(&shard.name)
    }

    /// Its own nodes, and those of all other brokers.
    pub fn count_nodes(&self, survey: &Survey) -> usize {
        let others = survey.groups.iter().filter(|shard| !self.has(shard));
        self.nodes + others.map(|shard| shard.nodes.len()).sum::<usize>()
    }
}

pub async fn examine(admin: &Admin, survey: &Survey, report: &mut Report) -> Joined {
    if !survey.is_joined() {
        return Joined::default();
    }
    match admin.cluster_status().await {
        Ok(status) => {
            report.add_findings_of_cluster(status.findings());
            Joined { nodes: status.map.nodes.len(), shards: status.map.shards.into_keys().collect() }
        }
        Err(error) => {
            report.no_cluster_status(&error);
            Joined { nodes: 0, shards: survey.groups.iter().map(|shard| shard.name.clone()).collect() }
        }
    }
}
