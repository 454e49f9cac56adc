//! What is wrong with a cluster's nodes, and with the copies of its shards.

use std::collections::{BTreeMap, BTreeSet};

use super::{CATALOG, ClusterMap, ClusterStatus, NodeStatus, Placement, ShardEntry};
use crate::finding::{Finding, Kind, roughly};
use crate::values;

const START_A_MAJORITY: &str = "Start a majority of the nodes that hold it. `ogive cluster show` names them. If they are \
                                gone for good, no drain or join helps: begin anew with `ogive restore --new-cluster`.";

const SPLIT: Kind = Kind {
    name: "split-cluster",
    is_error: true,
    cause: "The node at {address} is of another cluster, though the two were once one. Clients that are given both use \
            two logs under one shard's name.",
    remedy: "Stop the nodes of the cluster that you do not want. Their folders may hold messages that the other lacks: \
             save those with `ogive store dump`. Emptied, they can join the other.",
};
const NODE_DOWN: Kind = Kind {
    name: "node-down",
    is_error: true,
    cause: "The node {name} has been down for {time}: {error}.",
    remedy: "Start it. If it is gone for good, and the catalog has a leader: join a further node unless three remain, \
             and run `ogive cluster drain {name} --wait` and then `ogive cluster remove {name}`.",
};
const NODE_FAULT: Kind = Kind {
    name: "node-fault",
    is_error: true,
    cause: "A replica on the node {name} cannot write: {error}.",
    remedy: "See its disk and its log, and restart it after a disk's error. `ogive cluster drain {name}` moves its \
             copies to other nodes.",
};
const OPEN_NODE: Kind = Kind {
    name: "open-node",
    is_error: true,
    cause: "The node {name} does not check who its clients are, though other nodes do. Through it, anyone can read, \
            write and change the cluster.",
    remedy: "Restart it with the others' settings for access control. If you are turning that on or off node by node, \
             go on.",
};
const STUCK_DRAIN: Kind = Kind {
    name: "stuck-drain",
    is_error: false,
    cause: "The drain of {name} cannot end: a shard never loses a copy, and the nodes that could take one are \
            {lacking} too few.",
    remedy: "Start a node with --join, and the drain goes on by itself. `ogive cluster drain {name} --undo` ends it.",
};
const NO_CATALOG_LEADER: Kind = Kind {
    name: "no-catalog-leader",
    is_error: true,
    cause: "The catalog has no leader, so no topic, group, user or node can be changed.",
    remedy: START_A_MAJORITY,
};
const NO_SHARD_LEADER: Kind = Kind {
    name: "no-shard-leader",
    is_error: true,
    cause: "The shard {broker} has no leader, so it takes no sends.",
    remedy: START_A_MAJORITY,
};
const HALF_JOINED: Kind = Kind {
    name: "half-joined",
    is_error: false,
    cause: "Some nodes of the broker group {broker} have yet to join, so its copies stay where they are.",
    remedy: "Restart them with --join, one at a time. `ogive cluster show` names them.",
};
const TOO_FEW_COPIES: Kind = Kind {
    name: "too-few-copies",
    is_error: false,
    cause: "{broker} has only {running} of its {wanted} copies on nodes that run.",
    remedy: "Start the nodes that are down, or join a further one. `ogive cluster show` tells what is being copied, and \
             what waits.",
};
const SHARED_ZONE: Kind = Kind {
    name: "shared-zone",
    is_error: false,
    cause: "Most copies of {broker} are in the zone {zone}, so it stops if that zone fails.",
    remedy: "Start or join a node in another zone, and a copy moves there by itself.",
};

impl ClusterStatus {
    /// What is wrong with its nodes, and then with its logs.
    pub fn findings(&self) -> Vec<Finding> {
        let is_guarded = self.nodes.values().any(|node| node.authenticates == Some(true));
        let zones = BTreeSet::from_iter(self.map.nodes.values().map(|node| &node.zone)).len();
        let mut findings =
            Vec::from_iter(self.stranger.iter().map(|address| SPLIT.finding_at(address, values![address])));
        for (name, node) in &self.nodes {
            findings.extend(self.examine_health(name, node));
            if is_guarded && node.authenticates == Some(false) {
                findings.push(OPEN_NODE.finding_at(name, values![name]));
            }
            findings.extend(self.examine_drain(name));
        }
        for (shard, placement) in self.map.placements() {
            findings.extend(self.examine_copies(shard, placement));
            // With fewer zones, no placement would outlive each of them.
            if zones >= ClusterMap::COPIES {
                findings.extend(self.examine_zones(shard, placement));
            }
        }
        findings
    }

    fn examine_health(&self, name: &str, node: &NodeStatus) -> Option<Finding> {
        if self.map.nodes.get(name).is_some_and(|entry| Some(&entry.address) == self.stranger.as_ref()) {
            return None;
        }
        if let Some(time) = self.down_for(name) {
            let error = node.error.as_deref().unwrap_or("it does not answer");
            return Some(NODE_DOWN.finding_at(name, values![name, time = roughly(time), error]));
        }
        Some(NODE_FAULT.finding_at(name, values![name, error = node.fault.as_ref()?]))
    }

    fn examine_drain(&self, name: &str) -> Option<Finding> {
        let lacking = self.is_draining(name).then(|| self.nodes_lacking_for_drain(name))?;
        (lacking > 0).then(|| STUCK_DRAIN.finding_at(name, values![name, lacking]))
    }

    fn examine_copies(&self, broker: &str, placement: &Placement) -> Option<Finding> {
        if self.lacks_leader(broker) {
            let kind = if broker == CATALOG { NO_CATALOG_LEADER } else { NO_SHARD_LEADER };
            return Some(kind.finding_at(broker, values![broker]));
        }
        if self.map.shards.get(broker).is_some_and(ShardEntry::awaits_members) {
            return Some(HALF_JOINED.finding_at(broker, values![broker]));
        }
        let (running, wanted) = (self.running_copies(placement), self.wanted_copies(placement));
        (running < wanted).then(|| TOO_FEW_COPIES.finding_at(broker, values![broker, running, wanted]))
    }

    fn examine_zones(&self, broker: &str, placement: &Placement) -> Option<Finding> {
        let mut copies = BTreeMap::<&str, usize>::new();
        for node in placement.replicas.iter().filter_map(|name| self.map.nodes.get(name)) {
            *copies.entry(&node.zone).or_default() += 1;
        }
        let (zone, _) = copies.into_iter().find(|(zone, count)| !zone.is_empty() && *count > 1)?;
        Some(SHARED_ZONE.finding_at(broker, values![broker, zone]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    /// A healthy cluster of n1 and so on in these zones, whose catalog and one shard are on the first three.
    fn cluster(zones: &[&str]) -> ClusterStatus {
        let mut entries = Map::new();
        let mut states = Map::new();
        for (id, zone) in (1..).zip(zones) {
            let entry =
                json!({"id": id, "address": "", "advertised": "", "zone": zone, "share": 1, "isDraining": false});
            entries.insert(format!("n{id}"), entry);
            states.insert(format!("n{id}"), json!({"authenticates": true}));
        }
        let placement = json!({"replicas": ["n1", "n2", "n3"], "leader": "n2", "epoch": 1});
        let shard = json!({"number": 0, "placement": placement, "isFounded": true, "since": 0});
        let map = json!({
            "id": 1, "name": "c", "version": 1, "foundedMs": 0, "founders": 3, "nodes": entries,
            "shards": {"s": shard}, "catalog": placement, "nextNumber": 1,
        });
        let shards = json!({"s": {"leader": "n2"}, CATALOG: {"leader": "n2"}});
        let status = json!({"seenBy": "n2", "map": map, "nodes": states, "shards": shards, "rebuildAfterMs": 600_000});
        serde_json::from_value(status).unwrap()
    }

    fn found(status: &ClusterStatus) -> Vec<String> {
        status.findings().into_iter().map(|finding| format!("{} {}", finding.kind, finding.node)).collect()
    }

    fn node<'a>(status: &'a mut ClusterStatus, name: &str) -> &'a mut NodeStatus {
        status.nodes.get_mut(name).unwrap()
    }

    #[test]
    fn a_dead_node_costs_a_copy_and_two_cost_the_leader() {
        let mut status = cluster(&["", "", ""]);
        assert!(found(&status).is_empty());
        node(&mut status, "n1").down_for_ms = Some(45_000);
        assert_eq!(found(&status), ["node-down n1", "too-few-copies @catalog", "too-few-copies s"]);
        assert_eq!(status.findings()[0].cause, "The node n1 has been down for 45 s: it does not answer.");

        node(&mut status, "n2").down_for_ms = Some(1);
        status.shards.values_mut().for_each(|shard| shard.leader = None);
        assert_eq!(found(&status), ["node-down n1", "node-down n2", "no-catalog-leader @catalog", "no-shard-leader s"]);
    }

    #[test]
    fn a_node_is_open_only_beside_one_that_is_guarded() {
        let mut status = cluster(&["", "", ""]);
        node(&mut status, "n1").authenticates = None;
        node(&mut status, "n3").authenticates = Some(false);
        assert_eq!(found(&status), ["open-node n3"]);
        node(&mut status, "n2").authenticates = Some(false);
        assert!(found(&status).is_empty());
    }

    #[test]
    fn a_drain_is_stuck_only_without_a_node_for_its_copies() {
        for (zones, expected) in [(&["", "", ""][..], &["stuck-drain n1"][..]), (&["", "", "", ""], &[])] {
            let mut status = cluster(zones);
            status.map.nodes.get_mut("n1").unwrap().is_draining = true;
            assert_eq!(found(&status), expected);
        }
    }

    #[test]
    fn a_shared_zone_counts_only_where_there_are_three() {
        assert_eq!(found(&cluster(&["a", "a", "b", "c"])), ["shared-zone @catalog", "shared-zone s"]);
        assert!(found(&cluster(&["a", "a", "b"])).is_empty());
        assert!(found(&cluster(&["a", "b", "c", "a"])).is_empty());
    }
}
