//! What a map must look like in the end, judged without the product's own planner.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::cluster::ClusterMap;

use crate::check::{Check, count};
use crate::cluster::World;
use crate::cluster::node::node_name;

pub const THREE_COPIES: Check = Check::of_guarantee("joined: each log has three copies", "has three copies");
pub const IN_ZONES: Check =
    Check::of_guarantee("joined: copies lie in different zones", "lie in three different zones");
pub const IS_EVEN: Check = Check::of_guarantee("joined: leaders and copies are even", "differ by at most one");
pub const IS_DRAINED: Check = Check::of_guarantee("joined: a drained node holds nothing", "A drained node ends up");
pub const IS_REBUILT: Check = Check::of_guarantee("joined: a dead node's copies are rebuilt", "rebuilt on other nodes");

/// The check that does not hold yet, and why.
pub type Lack = (&'static Check, String);

pub fn require(check: &'static Check, holds: bool, why: impl FnOnce() -> String) -> Result<(), Lack> {
    if holds { Ok(()) } else { Err((check, why())) }
}

/// A map, with its nodes sorted by what the operator has done to them.
pub struct Layout<'a> {
    map: &'a ClusterMap,
    staying: BTreeSet<&'a String>,
    drained: BTreeSet<&'a String>,
    dead: BTreeSet<&'a String>,
}

impl<'a> Layout<'a> {
    pub fn new(world: &World, map: &'a ClusterMap) -> Self {
        let running: BTreeSet<_> = world.joined_nodes().into_iter().map(node_name).collect();
        let drained: BTreeSet<_> = world.drained.borrow().iter().copied().map(node_name).collect();
        let (live, dead): (BTreeSet<_>, _) = map.nodes.keys().partition(|node| running.contains(*node));
        let (drained, staying) = live.into_iter().partition(|node| drained.contains(*node));
        Self { map, staying, drained, dead }
    }

    pub fn judge(&self) -> Result<(), Lack> {
        let copies = self.staying.len().min(3);
        let zones = self.count_zones(self.staying.iter().copied()).min(3);
        for (log, placement) in self.map.placements() {
            let describe = || format!("{log} has {placement:?}");
            require(&IS_DRAINED, !self.drained.iter().any(|node| placement.is_held_by(node)), describe)?;
            require(&IS_REBUILT, !self.dead.iter().any(|node| placement.is_held_by(node)), describe)?;
            require(&THREE_COPIES, placement.replicas.len() == copies && placement.moving.is_none(), describe)?;
            require(&IN_ZONES, self.count_zones(placement.replicas.iter()) == zones, describe)?;
        }
        let shards = self.map.shards.len();
        require(&IS_EVEN, shards >= self.staying.len(), || format!("{:?} have {shards} shards", self.staying))?;

        let placements = || self.map.shards.values().map(|shard| &shard.placement);
        let leads = |node: &String| placements().filter(|own| own.leader.as_ref() == Some(node)).count();
        require_even("leads", self.staying.iter().map(|node| (*node, leads(node))).collect())?;
        // A zone with few nodes must put more on each.
        let held = |node: &String| placements().filter(|own| own.is_held_by(node)).count();
        let mut by_zone = BTreeMap::<_, BTreeMap<_, _>>::new();
        for node in &self.staying {
            by_zone.entry(&self.map.nodes[*node].zone).or_default().insert(*node, held(node));
        }
        by_zone.into_values().try_for_each(|counts| require_even("copies", counts))
    }

    /// Counts the checks that [`Self::judge`] has had something to judge for.
    pub fn count_checks(&self) {
        let at_risk = [
            (&THREE_COPIES, self.staying.len() > 3),
            (&IS_EVEN, self.staying.len() > 3),
            (&IN_ZONES, self.staying.len() > 3 && self.count_zones(self.staying.iter().copied()) >= 3),
            (&IS_DRAINED, !self.drained.is_empty()),
            (&IS_REBUILT, !self.dead.is_empty()),
        ];
        for (check, _) in at_risk.iter().filter(|(_, was_at_risk)| *was_at_risk) {
            count(check.name);
        }
    }

    fn count_zones(&self, nodes: impl Iterator<Item = &'a String>) -> usize {
        nodes.map(|node| &self.map.nodes[node].zone).collect::<BTreeSet<_>>().len()
    }
}

fn require_even(what: &str, counts: BTreeMap<&String, usize>) -> Result<(), Lack> {
    let spread = counts.values().max().unwrap() - counts.values().min().unwrap();
    require(&IS_EVEN, spread <= 1, || format!("the {what} are {counts:?}"))
}
