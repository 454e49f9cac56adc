//! What can be wrong with the replicas of a node's shard.

use ogive_model::finding::Kind;
use ogive_model::values;

use super::report::Report;
use crate::Service;
use crate::health::ReplicaHealth;

pub(super) const NO_LEADER: Kind = Kind {
    name: "no-leader",
    is_error: true,
    cause: "This node is in touch with no leader, so it can store nothing.",
    remedy: "A majority of the group's nodes must run, and reach each other at their addresses in dLegerPeers. \
             A new or restored group needs all of them once. Each node's log says what it waits for.",
};
const SILENT: Kind = Kind {
    name: "silent-replica",
    is_error: true,
    cause: "The replica {replica} does not answer, so new messages have one copy less.",
    remedy: "Start it, or see in its log why it cannot connect. Remove a node that is gone for good. A master \
             forgets such a slave when it restarts.",
};
const NO_LEADER_AMONG_NODES: Kind = Kind {
    remedy: "A majority of the nodes with its copies must run, and reach each other. `ogive cluster show` names them.",
    ..NO_LEADER
};
const SILENT_NODE: Kind = Kind {
    remedy: "Start that node, or see in its log why it cannot connect. Drain one that is gone for good.",
    ..SILENT
};
const SPLIT: Kind = Kind {
    name: "split-group",
    is_error: true,
    cause: "The replica {replica} has been restored into another group, so two logs go by this broker's name.",
    remedy: "Stop the nodes of the group that you do not want. Their folders may hold messages that the other lacks: \
             save those with `ogive store dump`. Emptied, they can join the other.",
};
const LAGGING: Kind = Kind {
    name: "lagging-replica",
    is_error: false,
    cause: "The replica {replica} is {behind} {unit} behind.",
    remedy: "If it has just started, wait. Otherwise its disk or its network is slower than the messages come.",
};
const CANNOT_WRITE: Kind = Kind {
    name: "replica-cannot-write",
    is_error: true,
    cause: "The replica {replica} cannot write, so new messages have one copy less: {error}.",
    remedy: "Mend its disk. It passes its clients' writes on meanwhile, and must be restarted only after a disk's error.",
};
const REMOVED: Kind = Kind {
    name: "removed-node",
    is_error: true,
    cause: "This node is no member of its broker group, and serves no client.",
    remedy: "Stop it if it has been removed. Add a new one with `ogive cluster add`.",
};

pub(super) fn examine(service: &Service, report: &mut Report) {
    let raft = service.raft();
    let is_joined = service.cluster().is_some();
    let restored_apart = raft.map_or_else(Vec::new, |raft| raft.restored_apart());
    for replica in &restored_apart {
        report.add(&SPLIT, values![replica]);
    }
    if raft.is_some_and(|raft| raft.is_removed()) {
        report.add(&REMOVED, &[]);
        return;
    }
    let is_electing = service.cluster().is_some_and(|cluster| !cluster.gateway(service.shard_name()).is_down());
    if service.lacks_leader() && !is_electing {
        report.add(if is_joined { &NO_LEADER_AMONG_NODES } else { &NO_LEADER }, &[]);
    }

    let unit = if raft.is_some() { "frames" } else { "bytes" };
    for status in service.replicas() {
        let replica = &status.name;
        if restored_apart.contains(replica) {
            continue;
        }
        if let Some(fault) = raft.and_then(|raft| raft.write_fault_of(replica))
            && fault.stops_all_writes()
        {
            report.add(&CANNOT_WRITE, values![replica, error = fault.reason]);
        } else if status.health == ReplicaHealth::Silent {
            report.add(if is_joined { &SILENT_NODE } else { &SILENT }, values![replica]);
        } else if status.health == ReplicaHealth::Lagging
            && let Some(behind) = status.behind
        {
            report.add(&LAGGING, values![replica, behind, unit]);
        }
    }
}
