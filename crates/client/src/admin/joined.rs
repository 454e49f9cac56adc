//! A cluster whose nodes were started with `--join`. It places its shards by itself, and holds each topic, group and
//! user once.

use std::collections::BTreeSet;

use ogive_model::cluster::ClusterStatus;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::{Admin, Broker};
use crate::error::absent_on;
use crate::routing::{most_telling, request};
use crate::{Error, Result};

impl Admin {
    /// Whether it manages a joined cluster. It does not if it keeps to brokers that have only registered with one.
    pub async fn is_joined(&self) -> Result<bool> {
        let admin = self.surveyed().await?;
        if admin.broker.is_none() && admin.cluster.is_none() {
            return Ok(admin.recent_survey().await?.is_joined());
        }
        Ok(!admin.joined_shards().await?.is_empty())
    }

    /// The nodes and shards of a joined cluster, as the first name server that answers sees them. Any other cluster
    /// gives [`Error::Unsupported`].
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let reply = self.call_joined(&request(code::CLUSTER_STATUS)).await?;
        Ok(json::from_slice(&reply.body)?)
    }

    /// Like [`Admin::cluster_status`], from the name server at `HOST:PORT`.
    pub async fn cluster_status_at(&self, address: &str) -> Result<ClusterStatus> {
        let reply = self.call_at(address, &request(code::CLUSTER_STATUS)).await?;
        Ok(json::from_slice(&reply.body)?)
    }

    /// Has a joined cluster move everything off a node, or use it again. It does not wait for the moves.
    pub async fn drain_cluster_node(&self, node: &str, is_drained: bool) -> Result<()> {
        self.call_joined(&request(code::DRAIN_CLUSTER_NODE).field("node", node).field("drained", is_drained)).await?;
        Ok(())
    }

    /// Takes a node out of a joined cluster, which ends its process. It is refused while the node holds a copy.
    pub async fn remove_cluster_node(&self, node: &str) -> Result<()> {
        self.call_joined(&request(code::REMOVE_CLUSTER_NODE).field("node", node)).await?;
        Ok(())
    }

    /// The addresses of the name servers that were given and have answered as nodes of a joined cluster.
    pub async fn joined_name_servers(&self) -> Result<Vec<String>> {
        let survey = self.recent_survey().await?;
        let joined = survey.name_servers.iter().filter(|name_server| name_server.is_joined);
        Ok(joined.map(|name_server| name_server.address.clone()).collect())
    }

    /// Calls the name servers of joined nodes in turn, until one can answer. The request must be safe to repeat.
    pub(super) async fn call_joined(&self, request: &Command) -> Result<Command> {
        let mut errors = Vec::new();
        for address in self.joined_name_servers().await? {
            match self.call_at(&address, request).await {
                Err(error) if error.is_server_away() || error.code() == Some(reply::UNAVAILABLE) => errors.push(error),
                answer => return answer,
            }
        }
        if errors.is_empty() {
            return Err(Error::Unsupported { server: self.routes().name_servers.addresses.join(";") });
        }
        Err(most_telling(errors))
    }

    /// The names of the shards that it manages and that belong to a joined cluster.
    pub(super) async fn joined_shards(&self) -> Result<BTreeSet<String>> {
        let survey = self.recent_survey().await?;
        if !survey.is_joined() {
            return Ok(BTreeSet::new());
        }
        let managed = survey.groups.iter().filter(|shard| self.manages(&shard.cluster, &shard.name));
        let mut names: BTreeSet<_> = managed.map(|shard| shard.name.clone()).collect();
        // For a user who may not see the status, no broker is taken to have only registered.
        if let Some(status) = absent_on(&[reply::NO_PERMISSION], self.cluster_status().await)? {
            names.retain(|name| status.map.shards.contains_key(name));
        }
        Ok(names)
    }

    /// Drops all shards of a joined cluster but the first, since a change of a group or a user there holds for all.
    pub(super) async fn keep_one_joined<T>(&self, items: &mut Vec<T>, broker_of: fn(&T) -> &Broker) -> Result<()> {
        let mut others = self.joined_shards().await?;
        if let Some(first) = items.iter().map(broker_of).find(|broker| others.contains(&broker.name)) {
            others.remove(&first.name);
        }
        items.retain(|item| !others.contains(&broker_of(item).name));
        Ok(())
    }
}
