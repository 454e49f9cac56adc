//! What the nodes of a joined cluster ask of each other, beside replication and their clients' requests.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use ogive_broker::Report;
use ogive_cluster::{NodeCalls, Presence};
use ogive_model::cluster::{CATALOG, NodeId};
use ogive_model::{ErrorKind, Position, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::replies::PassedReply;
use super::{Applicant, Cluster};

/// Covers a call back to a node that joins, and a commit.
pub(super) const CATALOG_TIMEOUT: Duration = Duration::from_secs(8);
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

/// One call. It goes as JSON, so a later release can add fields, and variants that an earlier one refuses.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum NodeCall {
    /// Answered with an [`Introduction`].
    Introduce,
    /// For the catalog's leader, to which any node of the cluster passes it. Answered as the inner call is.
    PassOn(Box<NodeCall>),
    /// Answered with an [`super::Admission`].
    Join(Box<Applicant>),
    /// Refused if a folder's definitions differ from the catalog's.
    Check(Report),
    /// Has the catalog take definitions in.
    Report(Report),
    /// Waits until the node's name server has a revision, and those of these shards that it leads. Answered with the
    /// shards that have it.
    Await {
        /// The revision.
        revision: Position,
        /// The shards.
        shards: BTreeSet<String>,
    },
    /// Answered with the members of a shard that the node leads, as [`ogive_node::Members::export`] gives them.
    Members {
        /// The shard.
        shard: String,
    },
    /// Answered with the ids of a group's members at the shards that the node leads.
    MemberIds {
        /// The group.
        group: String,
    },
    /// Answered with whether a shard that the node leads has this producer.
    HasProducer {
        /// Its client id.
        id: String,
    },
    /// Has the node hand a reply to its requester. Answered with whether that is there.
    PushReply(PassedReply),
    /// Has a node that is being removed see its clients off.
    Leave,
    /// From that node, once it has.
    StrikeOff {
        /// Its name.
        node: String,
    },
    /// Changes the node's configuration.
    Configure {
        /// Lines of `key=value`, as a tool has sent them.
        lines: Vec<u8>,
    },
}

/// What a node says of itself to one that looks for a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Introduction {
    /// Its id.
    pub id: NodeId,
    /// Whether it is of a cluster, or has begun to found one.
    pub is_joined: bool,
    /// That cluster's id, once it has one.
    pub cluster: Option<u64>,
    /// Until then: itself and the nodes that it was told to join, once they have all answered.
    pub founders: Option<BTreeSet<NodeId>>,
    /// Of two nodes that could found a cluster, the one with the lesser does.
    pub rank: (bool, String),
}

struct Answerer(Weak<Cluster>);

impl NodeCalls for Answerer {
    fn answer(&self, call: Bytes) -> BoxFuture<'static, Result<Value>> {
        let cluster = self.0.upgrade();
        Box::pin(async move {
            let cluster = cluster.ok_or_else(|| ErrorKind::Unavailable.because("the node is stopping"))?;
            let call = serde_json::from_slice(&call).map_err(|error| ErrorKind::Unsupported.because(error))?;
            cluster.answer(call).await
        })
    }
}

#[expect(clippy::expect_used, reason = "answers hold only texts, numbers, and maps with such keys")]
fn json(answer: impl Serialize) -> Value {
    serde_json::to_value(answer).expect("an answer can be written as JSON")
}

impl Cluster {
    /// What answers the other nodes' calls.
    pub fn answerer(self: &Arc<Self>) -> Arc<dyn NodeCalls> {
        Arc::new(Answerer(Arc::downgrade(self)))
    }

    async fn answer(self: &Arc<Self>, call: NodeCall) -> Result<Value> {
        Ok(match call {
            NodeCall::Introduce => json(self.introduction.lock().clone()),
            NodeCall::PassOn(call) => self.call_catalog(&call).await?,
            NodeCall::Join(applicant) => json(self.admit(*applicant).await?),
            NodeCall::Check(report) => {
                // A later node of an adopted group has a copy of what was checked then, and a second shard is refused anyway.
                let is_known = self.catalog().map().is_some_and(|map| map.shards.contains_key(&report.shard));
                if !is_known {
                    self.catalog().check_agrees(&report)?;
                }
                Value::Null
            }
            NodeCall::Report(report) => json(self.catalog().take_report(report).await?),
            NodeCall::Await { revision, shards } => json(self.await_revision(revision, &shards).await),
            NodeCall::Members { shard } => {
                let leading = self.local(&shard).filter(|service| service.leads());
                let service = leading.ok_or_else(ogive_model::Error::not_leader)?;
                json(service.inspect(|service| Ok(service.members().export())).await?)
            }
            NodeCall::MemberIds { group } => {
                let leading = self.local_shards().into_iter().filter(|service| service.leads());
                let members = leading.flat_map(|service| service.members().consumers(&group));
                json(members.map(|member| member.client_id).collect::<BTreeSet<_>>())
            }
            NodeCall::HasProducer { id } => json(self.local_producer(&id).is_some()),
            NodeCall::PushReply(reply) => json(self.take_reply(reply).await?),
            NodeCall::Leave => {
                self.leaving.cancel();
                Value::Null
            }
            NodeCall::StrikeOff { node } => json(self.strike_off(node).await?),
            NodeCall::Configure { lines } => json(self.configure(lines).await?),
        })
    }

    pub(super) async fn call_node<T: DeserializeOwned>(
        &self,
        node: NodeId,
        call: &NodeCall,
        limit: Duration,
    ) -> Result<T> {
        let address =
            self.mesh().address_of(node).ok_or_else(|| ErrorKind::Unavailable.because("the node has gone"))?;
        Ok(self.mesh().call(&address, call, limit).await?)
    }

    /// Calls the catalog's leader.
    pub async fn call_catalog<T: DeserializeOwned>(&self, call: &NodeCall) -> Result<T> {
        let no_leader = || ErrorKind::Unavailable.because("the cluster's catalog has no leader");
        self.call_node(self.mesh().leader_of(CATALOG).ok_or_else(no_leader)?.node, call, CATALOG_TIMEOUT).await
    }

    /// The nodes of the map that answer.
    pub(super) fn live_nodes(&self) -> Vec<NodeId> {
        let map = self.mesh().map();
        let ids = map.iter().flat_map(|map| map.nodes.values().map(|node| node.id));
        ids.filter(|id| matches!(self.mesh().presence(*id), Presence::Up { .. })).collect()
    }

    /// The ids of a group's members at any shard.
    pub(crate) async fn member_ids(&self, group: &str) -> Result<BTreeSet<String>> {
        let call = NodeCall::MemberIds { group: group.into() };
        let calls = self.live_nodes().into_iter().map(|node| self.call_node::<Vec<String>>(node, &call, COUNT_TIMEOUT));
        let mut ids = BTreeSet::new();
        for answer in join_all(calls).await {
            ids.extend(
                answer
                    .map_err(|error| ErrorKind::Unavailable.because(format!("cannot tell who is online: {error}")))?,
            );
        }
        Ok(ids)
    }
}
