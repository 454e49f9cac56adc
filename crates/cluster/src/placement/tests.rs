#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

use std::collections::BTreeSet;

use ogive_model::cluster::{FormerPort, MoveReason, NodeEntry, NodeId, ShardNumber};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const REBUILD: Duration = Duration::from_secs(600);
const UP: NodeFacts = NodeFacts::Up { room_bytes: 1 << 30 };

/// A cluster whose leaders do at once what they are told.
struct Rig {
    map: ClusterMap,
    facts: Facts,
}

impl Rig {
    fn new(zones: &[&str]) -> Self {
        let map = ClusterMap {
            id: 1,
            name: "c".into(),
            version: 1,
            founded_ms: 0,
            founders: zones.len(),
            nodes: BTreeMap::new(),
            shards: BTreeMap::new(),
            catalog: Placement::on("n1"),
            next_number: ShardNumber(0),
        };
        let mut rig = Self { map, facts: Facts { rebuild_after: REBUILD, ..Facts::default() } };
        for zone in zones {
            rig.join(zone, 1);
        }
        rig
    }

    fn join(&mut self, zone: &str, share: u32) {
        let id = self.map.nodes.len() + 1;
        let node = NodeEntry {
            id: NodeId(id as u64),
            address: format!("h{id}:9877"),
            advertised: format!("h{id}"),
            zone: zone.into(),
            share,
            is_draining: false,
            former_port: None,
        };
        self.map.nodes.insert(format!("n{id}"), node);
        self.facts.nodes.insert(format!("n{id}"), UP);
    }

    fn step(&mut self) -> Vec<Decision> {
        let is_up = |node: &&String| matches!(self.facts.nodes[*node], NodeFacts::Up { .. });
        let with_majority =
            self.map.placements().filter(|(_, own)| 2 * own.replicas.iter().filter(is_up).count() > own.replicas.len());
        let settled = |epoch| ShardFacts { settled: Some(epoch), follows_catalog: true, bytes: 1 << 20 };
        self.facts.shards = with_majority.map(|(name, own)| (name.into(), settled(own.epoch))).collect();
        let before = self.map.clone();
        let decisions = plan(&mut self.map, &self.facts);

        let moves = self.map.shards.values().filter_map(|shard| shard.placement.moving.as_ref());
        let ends = moves.flat_map(|own| own.from.iter().chain(&own.to));
        let busy: Vec<_> = ends.filter(|node| matches!(self.facts.nodes[*node], NodeFacts::Up { .. })).collect();
        assert_eq!(busy.len(), BTreeSet::from_iter(&busy).len(), "a node has two moves: {busy:?}");
        for (name, old) in before.placements() {
            assert!(
                self.map.placement(name).is_none_or(|new| new.replicas.len() >= old.replicas.len()),
                "{name} has lost a copy"
            );
        }
        decisions
    }

    /// Returns how many copies have moved.
    fn settle(&mut self) -> usize {
        let mut moves = 0;
        for _ in 0..2000 {
            let before = self.map.clone();
            let decisions = self.step();
            moves +=
                decisions.iter().filter(|own| matches!(own, Decision::Begin { shard, .. } if shard != CATALOG)).count();
            if self.map == before {
                return moves;
            }
        }
        panic!("it moves back and forth: {:?}", self.step());
    }

    fn count(&self, has: impl Fn(&Placement, &String) -> bool) -> Vec<usize> {
        let count = |node| self.map.shards.values().filter(|shard| has(&shard.placement, node)).count();
        self.map.nodes.keys().map(count).collect()
    }

    fn copies(&self) -> Vec<usize> {
        self.count(|placement, node| placement.replicas.contains(node))
    }

    fn leads(&self) -> Vec<usize> {
        self.count(|placement, node| placement.leader.as_ref() == Some(node))
    }

    fn drain(&mut self, node: &str) {
        self.map.nodes.get_mut(node).unwrap().is_draining = true;
    }
}

#[test]
fn three_founders_get_a_shard_each_with_no_move() {
    let mut rig = Rig::new(&["", "", ""]);
    assert_eq!(rig.settle(), 0);
    assert_eq!((rig.copies(), rig.leads()), (vec![3; 3], vec![1; 3]));
    assert_eq!(rig.map.catalog.replicas.len(), 3);
}

#[test]
fn one_node_grows_to_five_and_shrinks_to_three() {
    let mut rig = Rig::new(&[""]);
    rig.settle();
    for size in 2..=5 {
        rig.join("", 1);
        rig.settle();
        assert_eq!((rig.copies(), rig.leads()), (vec![size.min(3); size], vec![1; size]));
    }
    rig.drain("n1");
    rig.drain("n2");
    rig.settle();
    assert_eq!(rig.copies(), [0, 0, 5, 5, 5]);
    assert_eq!(BTreeSet::from_iter(rig.leads()), [0, 1, 2].into());
    assert!(!rig.map.catalog.is_held_by("n1") && !rig.map.catalog.is_held_by("n2"));
}

#[test]
fn a_drain_with_nowhere_to_go_moves_only_the_leads() {
    let mut rig = Rig::new(&["", "", ""]);
    rig.settle();
    rig.drain("n1");
    assert_eq!(rig.settle(), 0);
    assert_eq!((rig.copies()[0], rig.leads()[0]), (3, 0));
    assert_ne!(rig.map.catalog.leader.as_deref(), Some("n1"));
}

#[test]
fn a_node_is_rebuilt_only_once_it_is_dead() {
    let mut rig = Rig::new(&["", "", "", ""]);
    rig.settle();
    rig.facts.nodes.insert("n2".into(), NodeFacts::Down(REBUILD / 2));
    assert_eq!(rig.settle(), 0);
    rig.facts.nodes.insert("n2".into(), NodeFacts::Down(REBUILD));
    assert_eq!(rig.settle(), 3);
    assert_eq!(rig.copies(), [4, 0, 4, 4]);
}

#[test]
fn a_restart_changes_nothing() {
    let mut rig = Rig::new(&["", "", "", ""]);
    rig.settle();
    rig.facts.nodes.insert("n3".into(), NodeFacts::Down(Duration::from_secs(10)));
    assert_eq!(rig.step(), []);
}

#[test]
fn a_full_disk_gets_no_copy() {
    let mut rig = Rig::new(&["", "", ""]);
    rig.settle();
    rig.join("", 1);
    rig.facts.nodes.insert("n4".into(), NodeFacts::Up { room_bytes: 0 });
    rig.settle();
    assert_eq!(rig.copies(), [3, 3, 3, 0]);
}

#[test]
fn a_move_to_a_node_that_dies_is_undone() {
    let mut rig = Rig::new(&["", "", "", ""]);
    rig.settle();
    rig.drain("n1");
    let is_of_shard = |own: &Decision| matches!(own, Decision::Begin { shard, .. } if shard != CATALOG);
    let Some(Decision::Begin { shard, moving }) = rig.step().into_iter().find(is_of_shard) else {
        panic!("nothing moves")
    };
    rig.facts.nodes.insert(moving.to.clone().unwrap(), NodeFacts::Down(REBUILD));
    let undone = Move { from: moving.to, to: moving.from, reason: MoveReason::Undo };
    assert!(plan(&mut rig.map, &rig.facts).contains(&Decision::Begin { shard, moving: undone }));
}

#[test]
fn a_large_machine_leads_more() {
    let mut rig = Rig::new(&["", ""]);
    rig.join("", 4);
    rig.settle();
    assert_eq!(rig.leads(), [1, 1, 4]);
}

#[test]
fn the_shards_of_a_topic_get_different_leaders() {
    let mut rig = Rig::new(&[]);
    for _ in 0..3 {
        rig.join("", 2);
    }
    rig.settle();
    let leader_of = |rig: &Rig, shard: &String| rig.map.shards[shard].placement.leader.clone();
    let together: Vec<_> =
        rig.map.shards.keys().filter(|shard| leader_of(&rig, shard).unwrap() == "n1").cloned().collect();
    rig.facts.shared_topics.insert((together[0].clone(), together[1].clone()), 1);
    rig.settle();
    assert_ne!(leader_of(&rig, &together[0]), leader_of(&rig, &together[1]));
    assert_eq!(rig.leads(), [2; 3]);
}

#[test]
fn a_former_port_stays_unless_another_shard_has_it() {
    let mut rig = Rig::new(&["", "", ""]);
    for (node, port) in [("n1", 10915), ("n2", 20911)] {
        rig.map.nodes.get_mut(node).unwrap().former_port = Some(FormerPort { shard: "shard-1".into(), port });
    }
    rig.settle();
    assert!(rig.map.nodes["n1"].former_port.is_none() && rig.map.nodes["n2"].former_port.is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_settles_in_three_zones_with_even_leaders(rounds in 1..5_usize, drained in prop::collection::vec(0..12_usize, 0..3)) {
        let mut rig = Rig::new(&["a", "a", "b"]);
        rig.settle();
        for zone in ["c", "b", "c"].into_iter().chain(["a", "b", "c"].repeat(rounds)) {
            rig.join(zone, 1);
            rig.step();
        }
        rig.settle();
        prop_assert_eq!(BTreeSet::from_iter(rig.copies()), [3].into());
        prop_assert_eq!(BTreeSet::from_iter(rig.leads()), [1].into());

        for index in drained {
            rig.drain(&format!("n{}", index % rig.map.nodes.len() + 1));
            rig.step();
        }
        rig.settle();
        for (_, placement) in rig.map.placements() {
            let zones = BTreeSet::from_iter(placement.replicas.iter().map(|node| &rig.map.nodes[node].zone));
            prop_assert_eq!(zones.len(), 3);
            prop_assert!(placement.replicas.iter().all(|node| !rig.map.nodes[node].is_draining));
        }
        prop_assert!(rig.leads().into_iter().all(|leads| leads <= 2));
    }
}
