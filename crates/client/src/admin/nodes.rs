//! The nodes of broker groups with automatic failover. Only Ogive has them: Apache gives [`Error::Unsupported`].

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_protocol::code::reply;
use ogive_protocol::code::request::{ADD_NODE, LIST_NODES, REMOVE_NODE};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use serde::Deserialize;

use super::{Admin, Broker};
use crate::routing::request;
use crate::{Error, Result};

/// A leader gives a new node 20 s to catch up, and a majority 5 s for each of two changes.
const CHANGE_TIME: Duration = Duration::from_secs(30);

/// A broker group, as one of its nodes sees it.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Nodes {
    /// The leader's name, if there is one.
    pub leader: Option<String>,
    /// By name, running or not.
    pub members: Vec<Node>,
}

/// One node of a broker group.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// Its name, such as `n0`.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: String,
    /// Whether it counts towards a majority. A new node does once it has caught up.
    pub voter: bool,
}

/// What a shard says when it is asked for its nodes.
enum Answer {
    Nodes(Nodes),
    NoFailover(Error),
}

impl Admin {
    /// The groups with automatic failover, by name. A group without a leader answers too. Fails if there is none.
    pub async fn nodes(&self) -> Result<BTreeMap<String, Nodes>> {
        let brokers = self.brokers().await?;
        let mut calls = Vec::new();
        for replicas in brokers.chunk_by(|one, next| one.name == next.name) {
            #[expect(clippy::indexing_slicing, reason = "a chunk is never empty")]
            let first = replicas[0].clone();
            calls.push((first, self.nodes_of(replicas)));
        }

        let mut shards = BTreeMap::new();
        let mut last_refusal = None;
        for (broker, answer) in self.run_all(calls).await? {
            match answer {
                Answer::Nodes(nodes) => {
                    shards.insert(broker.name, nodes);
                }
                Answer::NoFailover(refusal) => last_refusal = Some(refusal),
            }
        }
        match last_refusal {
            Some(refusal) if shards.is_empty() => Err(refusal),
            _ => Ok(shards),
        }
    }

    async fn nodes_of(&self, replicas: &[Broker]) -> Result<Answer> {
        let addresses = replicas.iter().map(|broker| broker.address.as_str()).collect();
        match self.routes().connections.call_first(addresses, &request(LIST_NODES)).await {
            Ok(reply) => Ok(Answer::Nodes(json::from_slice(&reply.body)?)),
            Err(refusal @ (Error::Refused { code: reply::ERROR, .. } | Error::Unsupported { .. })) => {
                Ok(Answer::NoFailover(refusal))
            }
            Err(error) => Err(error),
        }
    }

    /// Has a running node, which its peers reach at `address`, copy the log of the group `broker` and then vote.
    pub async fn add_node(&self, broker: &str, name: &str, address: &str) -> Result<()> {
        self.change_nodes(broker, &request(ADD_NODE).field("name", name).field("address", address)).await
    }

    /// Takes a node out of the group `broker`, running or not.
    pub async fn remove_node(&self, broker: &str, name: &str) -> Result<()> {
        self.change_nodes(broker, &request(REMOVE_NODE).field("name", name)).await
    }

    async fn change_nodes(&self, broker: &str, change: &Command) -> Result<()> {
        let leader = self.master(broker).await?;
        let connections = &self.routes().connections;
        connections.call_within(&leader.address, change, CHANGE_TIME + connections.timeout).await?;
        Ok(())
    }
}
