//! What follows from the status of a joined cluster: how its nodes are, and what its shards lack or wait for.

use ogive_client::admin::cluster::{CATALOG, ClusterMap, ClusterStatus, Placement};

use crate::when;

/// How many shards a node leads, the catalog included.
pub fn count_leads(status: &ClusterStatus, node: &str) -> usize {
    status.shards.values().filter(|shard| shard.leader.as_deref() == Some(node)).count()
}

/// About how much of a shard a node has, if it runs.
pub fn bytes_on(status: &ClusterStatus, shard: &str, node: &str) -> Option<u64> {
    status.shards.get(shard)?.bytes.get(node).copied()
}

/// That of its leader's copy, or else of the largest.
pub fn size(status: &ClusterStatus, shard: &str) -> Option<u64> {
    let of_leader = status.leader_of(shard).and_then(|leader| bytes_on(status, shard, leader));
    of_leader.or_else(|| status.shards.get(shard)?.bytes.values().copied().max())
}

pub fn node_state(status: &ClusterStatus, node: &str) -> &'static str {
    if !status.is_up(node) {
        "down"
    } else if status.nodes.get(node).is_some_and(|own| own.is_stopping) {
        "stopping"
    } else if !status.is_draining(node) {
        "up"
    } else if status.held_by(node).next().is_some() {
        "draining"
    } else {
        "drained"
    }
}

/// Says for how long a node has been down and why, if it is.
pub fn describe_down(status: &ClusterStatus, node: &str) -> Option<String> {
    let mut text = format!("{node} has been down for {}", when::roughly(status.down_for(node)?));
    if let Some(error) = &status.nodes.get(node)?.error {
        text += &format!(": {error}");
    }
    Some(text)
}

/// Says that a shard has no leader and what follows, if it has none.
pub fn describe_leaderless(status: &ClusterStatus, shard: &str) -> Option<String> {
    if !status.lacks_leader(shard) {
        return None;
    }
    let effect = if shard == CATALOG { "no topic, group, user or node can be changed" } else { "it takes no sends" };
    Some(format!("{shard} has no leader, so {effect}"))
}

/// Whether every shard and the catalog have a leader and three copies, and nothing moves.
pub fn is_settled(status: &ClusterStatus) -> bool {
    let is_in_place = |(name, placement): (&str, &Placement)| {
        let has_voters = status.shards.get(name).is_some_and(|shard| shard.is_settled && shard.leader.is_some());
        has_voters && placement.moving.is_none() && placement.replicas.len() >= ClusterMap::COPIES
    };
    let are_founded = status.map.shards.values().all(|shard| shard.is_founded && !shard.awaits_members());
    !status.map.shards.is_empty() && are_founded && status.map.placements().all(is_in_place)
}

/// What a shard waits for, in words that follow its name.
pub fn waits(status: &ClusterStatus, shard: &str, placement: &Placement) -> Vec<String> {
    if let Some(entry) = status.map.shards.get(shard) {
        if placement.replicas.is_empty() {
            return vec![format!(
                "waits for a node to join with its restored folder; `ogive cluster remove {shard}` gives its messages up"
            )];
        }
        if let Some(adoption) = &entry.adoption
            && entry.awaits_members()
        {
            let members = Vec::from_iter(adoption.awaited.iter().map(String::as_str)).join(", ");
            return vec![format!(
                "waits for the nodes with the dLegerSelfId {members} to start with --join; `ogive cluster remove {shard}/MEMBER` gives one up"
            )];
        }
        if !entry.is_founded {
            return vec![
                "holds nothing yet, and begins once all of its nodes run. If one stays down, it is made anew".into(),
            ];
        }
    }

    let can_take = |node: &String| status.is_up(node) && !status.is_draining(node) && !placement.is_held_by(node);
    let has_taker = status.map.nodes.keys().any(can_take);
    let mut waits = Vec::new();
    for node in &placement.replicas {
        let is_leaving = status.is_draining(node);
        let until_rebuild = status.until_rebuild(node);
        let state = match until_rebuild {
            Some(_) => "is down",
            None if is_leaving => "is being drained",
            None => continue,
        };
        let outlook = match until_rebuild {
            _ if !has_taker => "no other node can take its copy until one joins".into(),
            _ if status.leader_of(shard).is_none() => "its copy can move only once there is a leader".into(),
            Some(time) if !time.is_zero() && !is_leaving => {
                format!("its copy will be rebuilt elsewhere in {}", when::roughly(time))
            }
            _ => "its copy waits for its turn to move".into(),
        };
        waits.push(format!("{node} {state}, and {outlook}"));
    }
    waits
}

#[cfg(test)]
mod tests {
    use ogive_client::admin::cluster::{Adoption, Move, MoveReason};
    use serde_json::{Map, json};

    use super::*;

    /// A cluster of n1 and so on, whose catalog and one shard are on the first three.
    fn cluster(nodes: u64) -> ClusterStatus {
        let mut entries = Map::new();
        let mut states = Map::new();
        for id in 1..=nodes {
            let entry = json!({"id": id, "address": "", "advertised": "", "zone": "", "share": 1, "isDraining": false});
            entries.insert(format!("n{id}"), entry);
            states.insert(format!("n{id}"), json!({}));
        }
        let placement = json!({"replicas": ["n1", "n2", "n3"], "leader": "n2", "epoch": 1});
        let shard = json!({"number": 0, "placement": placement, "isFounded": true, "since": 0});
        let map = json!({
            "id": 1, "name": "c", "version": 1, "foundedMs": 0, "founders": 3, "nodes": entries,
            "shards": {"s": shard}, "catalog": placement, "nextNumber": 1,
        });
        let led = json!({"leader": "n2", "isSettled": true});
        let shards = json!({"s": led, CATALOG: led});
        let status = json!({"seenBy": "n2", "map": map, "nodes": states, "shards": shards, "rebuildAfterMs": 600_000});
        serde_json::from_value(status).unwrap()
    }

    fn set_down(status: &mut ClusterStatus, node: &str, ms: u64) {
        status.nodes.get_mut(node).unwrap().down_for_ms = Some(ms);
    }

    fn waits_of_shard(status: &ClusterStatus) -> Vec<String> {
        waits(status, "s", &status.map.shards["s"].placement)
    }

    #[test]
    fn a_node_is_drained_once_it_holds_nothing() {
        let mut status = cluster(4);
        for node in ["n1", "n4"] {
            status.map.nodes.get_mut(node).unwrap().is_draining = true;
        }
        set_down(&mut status, "n3", 1);
        assert_eq!(
            ["n1", "n2", "n3", "n4"].map(|node| node_state(&status, node)),
            ["draining", "up", "down", "drained"]
        );
    }

    #[test]
    fn a_drain_needs_a_living_node_for_each_copy() {
        assert_eq!(cluster(3).nodes_lacking_for_drain("n1"), 1);
        let mut status = cluster(4);
        set_down(&mut status, "n4", 1000);
        assert_eq!(status.nodes_lacking_for_drain("n1"), 0);
        set_down(&mut status, "n4", 600_000);
        assert_eq!(status.nodes_lacking_for_drain("n1"), 1);
        assert_eq!(status.nodes_lacking_for_drain("n4"), 0);
    }

    #[test]
    fn a_rebuild_is_promised_only_if_a_node_can_take_the_copy() {
        let outlooks =
            [(3, "no other node can take its copy until one joins"), (4, "its copy will be rebuilt elsewhere in 9m0s")];
        for (nodes, outlook) in outlooks {
            let mut status = cluster(nodes);
            assert!(waits_of_shard(&status).is_empty());
            set_down(&mut status, "n1", 60_000);
            assert_eq!(waits_of_shard(&status), [format!("n1 is down, and {outlook}")]);
        }
    }

    #[test]
    fn a_shard_that_awaits_members_says_so_and_is_not_settled() {
        let mut status = cluster(3);
        assert!(is_settled(&status));
        let adoption = Adoption { awaited: ["n0".into()].into(), ..Adoption::default() };
        status.map.shards.get_mut("s").unwrap().adoption = Some(adoption);
        assert!(
            waits_of_shard(&status)
                .concat()
                .starts_with("waits for the nodes with the dLegerSelfId n0 to start with --join")
        );
        assert!(!is_settled(&status));
    }

    #[test]
    fn a_copy_that_leaves_counts_and_one_that_arrives_does_not() {
        let mut status = cluster(4);
        let moving = Move { from: Some("n4".into()), to: Some("n3".into()), reason: MoveReason::Drain };
        status.map.catalog.moving = Some(moving);
        assert_eq!(status.running_copies(&status.map.catalog), 3);
        set_down(&mut status, "n4", 1);
        assert_eq!(status.running_copies(&status.map.catalog), 2);
        assert_eq!(status.wanted_copies(&status.map.catalog), 3);
    }
}
