//! Making shards as nodes bring them, and seeing them founded.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_model::ROUTE_LIFETIME;
use ogive_model::cluster::{ClusterMap, Placement, ShardEntry};

use super::{Decision, Load, Planner};

/// How long a new cluster waits for its founders before it makes do with those that have joined.
const FOUNDING_TIME: Duration = Duration::from_secs(10);
/// A new shard is given up once one of the nodes that must found it has been down for this long.
const FOUNDER_ABSENCE: Duration = Duration::from_secs(30);

impl Planner<'_> {
    /// Whether the nodes that found the cluster have joined, or have had their time.
    pub(super) fn has_founders(&self) -> bool {
        self.map.nodes.len() >= self.map.founders || self.has_passed(self.map.founded_ms, FOUNDING_TIME)
    }

    fn has_passed(&self, since_ms: i64, time: Duration) -> bool {
        // A clock that has been put back must not hold things up.
        u128::from(self.facts.now_ms.abs_diff(since_ms)) >= time.as_millis()
    }

    pub(super) fn tend_shards(&mut self) {
        self.note_founded();
        self.release_former_ports();
        let is_being_restored = self.map.shards.values().any(|shard| shard.placement.replicas.is_empty());
        if self.has_founders() && !is_being_restored {
            self.create_shards();
        }
    }

    fn note_founded(&mut self) {
        let unfounded = self.map.shards.iter().filter(|(_, shard)| !shard.is_founded && shard.adoption.is_none());
        let is_gone = |node: &String| self.down_for(node).is_some_and(|time| time >= FOUNDER_ABSENCE);
        let hopeless = unfounded.filter(|(name, shard)| {
            !self.facts.shards.contains_key(*name) && shard.placement.replicas.iter().any(is_gone)
        });
        // Such a shard has never been in a route, so it holds nothing.
        for shard in hopeless.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.map.shards.remove(&shard);
            self.decisions.push(Decision::Abandon { shard });
        }
        for (name, shard) in &mut self.map.shards {
            shard.is_founded |= self.facts.shards.get(name).is_some_and(|facts| facts.follows_catalog);
        }
    }

    /// An adopted shard keeps its old port on its old node, unless another shard has that port. Then it keeps it only until
    /// every client has a new route.
    fn release_former_ports(&mut self) {
        let is_due = |shard: &str| {
            let adoption = self.map.shards.get(shard).and_then(|shard| shard.adoption.as_ref());
            adoption.is_none_or(|own| own.awaited.is_empty() && self.has_passed(own.joined_ms, 2 * ROUTE_LIFETIME))
        };
        let mut released = Vec::new();
        for (node, entry) in &self.map.nodes {
            if let Some(former) = &entry.former_port
                && self.map.shards.iter().any(|(name, shard)| former.blocks(name, shard.number.port()))
                && is_due(&former.shard)
            {
                released.push((node.clone(), former.port));
            }
        }
        for (node, port) in released {
            self.map.nodes.entry(node.clone()).and_modify(|entry| entry.former_port = None);
            self.decisions.push(Decision::ReleasePort { node, port });
        }
    }

    /// Each live node brings its share, unless the cluster still has shards from nodes that have gone.
    fn create_shards(&mut self) {
        let nodes: Vec<String> = self.map.nodes.keys().filter(|node| self.can_take(node, 0)).cloned().collect();
        let wanted: u64 = nodes.iter().map(|node| self.share(node)).sum();
        let copies = self.copies();
        if nodes.len() < copies {
            return;
        }
        let mut replicas = self.replica_load();
        let mut leads = Load::counting(self.map.shards.values().filter_map(|shard| shard.placement.leader.as_ref()));
        while (self.map.shards.len() as u64) < wanted {
            let by_leads = |node: &&String| (self.cost_of_next(node, &leads), self.cost_of_next(node, &replicas));
            let Some(leader) = nodes.iter().min_by_key(by_leads).cloned() else { return };
            let mut chosen = BTreeSet::from([leader.clone()]);
            while chosen.len() < copies {
                chosen.extend(self.best_target(&chosen, &replicas, |node| self.can_take(node, 0)));
            }
            let Some(number) = self.map.take_number() else { return };
            leads.add(&leader);
            for node in &chosen {
                replicas.add(node);
            }
            let shard = free_name(self.map, number.0);
            self.decisions.push(Decision::Create { shard: shard.clone(), replicas: chosen.iter().cloned().collect() });
            let placement = Placement { replicas: chosen, leader: Some(leader), ..Placement::default() };
            let entry = ShardEntry { number, placement, is_founded: false, since: self.facts.revision, adoption: None };
            self.map.shards.insert(shard, entry);
        }
    }
}

/// Names such as `broker-a` are left to the brokers that may be adopted.
fn free_name(map: &ClusterMap, number: u16) -> String {
    let mut name = format!("shard-{}", number + 1);
    while map.shards.contains_key(&name) {
        name.push('x');
    }
    name
}
