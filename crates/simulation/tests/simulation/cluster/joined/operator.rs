//! What an operator sees of a joined cluster, and does to its nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::cluster::ClusterMap;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_service::cluster::Cluster;
use tracing::info;

use super::settling::SETTLES;
use crate::check::{Check, check};
use crate::client::{Client, Reply};
use crate::cluster::node::node_name;
use crate::cluster::{Duty, Fault, World};
use crate::time::{now, pause, pick, seconds};

pub const STAYS_WHILE_NEEDED: Check =
    Check::of_guarantee("joined: a node with a needed copy is not removed", "cannot be removed");

/// How long an operator repeats a command, or waits for a removed node to end.
const PATIENCE: Duration = seconds(40);

impl World {
    /// Those that are meant to run.
    pub fn joined_nodes(&self) -> Vec<usize> {
        self.numbers().filter(|number| self.node(*number).duty != Duty::Spare).collect()
    }

    /// Looks at a node's part in the cluster, if it is serving.
    pub fn inspect_cluster<T>(&self, number: usize, look: impl FnOnce(&Cluster) -> T) -> Option<T> {
        self.inspect(number, |service| look(service.cluster().unwrap()))
    }

    /// The newest that any running node knows to be committed.
    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        let map_of = |number| self.inspect_cluster(number, |cluster| cluster.catalog().committed_map())?;
        self.numbers().filter_map(map_of).max_by_key(|map| map.version)
    }

    pub fn is_founded(&self, shard: usize) -> bool {
        self.map().is_some_and(|map| map.shards.get(&self.shards[shard].name).is_some_and(|entry| entry.is_founded))
    }

    /// Starts a spare machine, whose `--join` names these nodes.
    pub fn join(&self, number: usize, seeds: BTreeSet<usize>) {
        info!("n{number} joins through {seeds:?}");
        self.history.borrow_mut().calm.end();
        self.node(number).duty = Duty::Joined(seeds);
        self.start(number);
    }

    /// Cuts a node's power, and leaves it off until it is made to [join](Self::join) again.
    pub fn lose(&self, number: usize) {
        info!("n{number} is lost");
        self.strike(number, Fault::PowerCut, Duration::ZERO);
        self.node(number).duty = Duty::Spare;
    }

    pub async fn drain(&'static self, number: usize, is_drained: bool) {
        info!("n{number} is to be drained: {is_drained}");
        self.history.borrow_mut().calm.end();
        let drain = Command::new(request::DRAIN_CLUSTER_NODE).field("node", node_name(number));
        let reply = self.command(&drain.field("drained", is_drained)).await;
        assert!(reply.is_ok(), "{}", reply.describe());
        if is_drained {
            self.drained.borrow_mut().insert(number);
        } else {
            self.drained.borrow_mut().remove(&number);
        }
    }

    /// Tries to remove a node that holds copies which have nowhere to go.
    pub async fn remove_too_early(&'static self, number: usize) {
        let reply = self.command(&removal(number)).await;
        check!(STAYS_WHILE_NEEDED, !reply.is_ok(), "n{number} is removed");
    }

    /// Removes a node that holds nothing. If that runs, it must end by itself.
    pub async fn remove(&'static self, number: usize) {
        info!("n{number} is removed");
        self.history.borrow_mut().calm.end();
        self.may_fail.set(Some(number));
        self.node(number).duty = Duty::Spare;
        self.drained.borrow_mut().remove(&number);
        // An earlier attempt that had no answer may have done it, so the map decides.
        let reply = self.command(&removal(number)).await;

        let deadline = now() + PATIENCE;
        while self.map().is_none_or(|map| map.nodes.contains_key(&node_name(number))) {
            check!(SETTLES if false, now() < deadline, "n{number} is not removed: {}", reply.describe());
            pause(100..200).await;
        }
        while self.node(number).process.is_some() {
            check!(SETTLES if false, now() < deadline, "n{number} has been removed, and does not end");
            pause(100..200).await;
        }
    }

    /// Asks one name server after another, until one has carried the request out or has refused it.
    async fn command(&'static self, request: &Command) -> Reply {
        let client = Client::new(self, self.probes(0));
        let deadline = now() + PATIENCE;
        loop {
            match client.call_name_server(pick(&self.joined_nodes()), request).await {
                Some(reply) if !reply.is_trouble() => return reply,
                reply => {
                    let last = reply.as_ref().map(Reply::describe);
                    check!(SETTLES if false, now() < deadline, "{:?} fails: {last:?}", request.header.fields);
                }
            }
            pause(100..300).await;
        }
    }
}

fn removal(number: usize) -> Command {
    Command::new(request::REMOVE_CLUSTER_NODE).field("node", node_name(number))
}
