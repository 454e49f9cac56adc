//! For a front that speaks for the whole cluster: which shards there are, and passing a request to one.

use ogive_cluster::{ForwardError, WaitsFor, member_of_node};
use ogive_model::{Permission, Result};
use ogive_protocol::frame::Command;

use super::{Cluster, Gateway};

impl Cluster {
    /// The shards that have been founded, in the order of their numbers.
    pub fn shard_names(&self) -> Vec<String> {
        let Some(map) = self.mesh().map() else { return Vec::new() };
        let mut founded: Vec<_> = map.shards.iter().filter(|(_, entry)| entry.is_founded).collect();
        founded.sort_by_key(|(_, entry)| entry.number);
        founded.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// The shards in a topic's route, by name, and what each allows. The catalog may not have heard of a first use yet.
    pub fn shards_of(&self, topic: &str) -> Vec<(String, Permission)> {
        self.route(topic).into_iter().map(|queues| (queues.shard, queues.permission)).collect()
    }

    /// Whether this node knows of a leader of `shard`.
    pub fn is_led(&self, shard: &str) -> bool {
        self.mesh().leader_of(shard).is_some()
    }

    /// Whether a member of its former group leads `shard`, which only the nodes with a copy of it can reach.
    pub fn is_led_by_outsider(&self, shard: &str) -> bool {
        self.status().is_ok_and(|status| status.shards.get(shard).is_some_and(|own| own.is_led_by_outsider))
    }

    /// The name of the node that a shard's consensus calls `replica`.
    pub fn node_of_replica(&self, replica: &str) -> Option<String> {
        let map = self.mesh().map()?;
        let mut nodes = map.nodes.iter();
        let found = nodes.find(|(name, node)| *name == replica || member_of_node(node.id).name == replica);
        found.map(|(name, _)| name.clone())
    }
}

impl Gateway {
    /// Has the leader carry out a request that waits for no message.
    pub async fn ask(&self, request: Command) -> Result<Command> {
        Ok(self.call(request, WaitsFor::Commit).await?)
    }

    /// The same for one that may wait for messages. It gives nothing if the leader has changed meanwhile.
    pub async fn ask_for_messages(&self, request: Command) -> Result<Option<Command>> {
        match self.call(request, WaitsFor::Messages).await {
            Ok(reply) => Ok(Some(reply)),
            Err(ForwardError::Expired | ForwardError::Unconfirmed(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
