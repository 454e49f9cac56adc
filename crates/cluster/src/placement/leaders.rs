//! Which replica of each shard is to lead: evenly over the nodes, and then so that a topic's shards have different ones.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ogive_model::cluster::{CATALOG, Placement};

use super::{Decision, Load, Planner};

/// A node that restarts within this time keeps its leads, which go back to it. The others elect one meanwhile.
const RESTART_TIME: Duration = Duration::from_secs(30);

/// The shards whose leader can be chosen.
struct Choice {
    /// By shard, the nodes that could lead it.
    candidates: BTreeMap<String, Vec<String>>,
    /// By shard, the one that is to.
    leaders: BTreeMap<String, String>,
}

impl Choice {
    fn load(&self) -> Load {
        Load::counting(self.leaders.values())
    }

    fn led_by<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a String> {
        self.leaders.iter().filter(move |(_, leader)| *leader == node).map(|(shard, _)| shard)
    }

    fn candidates_of(&self, shard: &str) -> &[String] {
        self.candidates.get(shard).map_or(&[], Vec::as_slice)
    }
}

impl Planner<'_> {
    pub(super) fn choose_leaders(&mut self) {
        let mut choice = self.keep_or_replace_leaders();
        // Each move changes who could lead, so evening out before they are done would be wasted.
        let is_steady = self.map.shards.values().all(|shard| shard.placement.moving.is_none());
        while is_steady && (self.even_out(&mut choice) || self.part_topics(&mut choice)) {}

        // Any voter will do for the catalog, but none that is about to go.
        let catalog = &self.map.catalog;
        let candidates = self.candidates(catalog);
        if catalog.leader.as_ref().is_none_or(|leader| !candidates.contains(leader)) {
            choice.leaders.extend(candidates.into_iter().next().map(|node| (CATALOG.into(), node)));
        }
        for (shard, node) in choice.leaders {
            if self.placement_mut(&shard).leader.replace(node.clone()).as_ref() != Some(&node) {
                self.decisions.push(Decision::Lead { shard, node });
            }
        }
    }

    fn candidates(&self, placement: &Placement) -> Vec<String> {
        let can_lead = |node: &&String| match self.down_for(node) {
            None => self.can_take(node, 0),
            Some(time) => time < RESTART_TIME && !self.is_draining(node),
        };
        let mut candidates: Vec<_> = placement.replicas.iter().filter(can_lead).cloned().collect();
        // A copy that is being made leads only for want of another.
        if candidates.len() > 1 {
            candidates.retain(|node| !placement.is_arriving_at(node));
        }
        candidates
    }

    fn keep_or_replace_leaders(&self) -> Choice {
        let mut choice = Choice { candidates: BTreeMap::new(), leaders: BTreeMap::new() };
        for (name, shard) in self.map.shards.iter().filter(|(_, shard)| !shard.awaits_members()) {
            let mut candidates = self.candidates(&shard.placement);
            candidates.retain(|node| self.map.answers_for(node, name));
            if let Some(leader) = shard.placement.leader.as_ref().filter(|leader| candidates.contains(leader)) {
                choice.leaders.insert(name.clone(), leader.clone());
            }
            choice.candidates.insert(name.clone(), candidates);
        }
        let mut load = choice.load();
        for (name, candidates) in &choice.candidates {
            let best =
                candidates.iter().min_by_key(|node| (self.down_for(node).is_some(), self.cost_of_next(node, &load)));
            if let Some(best) = best.filter(|_| !choice.leaders.contains_key(name)) {
                load.add(best);
                choice.leaders.insert(name.clone(), best.clone());
            }
        }
        choice
    }

    /// Takes one lead from a node that has too many, along a chain of shards if need be. Returns whether it has.
    fn even_out(&self, choice: &mut Choice) -> bool {
        let load = choice.load();
        let is_up = |node: &&String| self.down_for(node).is_none();
        let Some(cheapest) =
            choice.candidates.values().flatten().filter(is_up).map(|node| self.cost_of_next(node, &load)).min()
        else {
            return false;
        };
        for start in load.0.keys().filter(|node| cheapest < self.cost_of_last(node, &load)) {
            // For each node that is reached, the shard that it would take over, and from whom.
            let mut reached = BTreeMap::<&String, (&String, &String)>::new();
            let mut queue = VecDeque::from([start]);
            while let Some(node) = queue.pop_front() {
                if self.cost_of_next(node, &load) < self.cost_of_last(start, &load) {
                    let steps = std::iter::successors(Some(node), |node| reached.get(node).map(|(_, from)| *from));
                    let chain: Vec<_> =
                        steps.filter_map(|node| Some((reached.get(node)?.0.clone(), node.clone()))).collect();
                    choice.leaders.extend(chain);
                    return true;
                }
                for shard in choice.led_by(node) {
                    for next in choice.candidates_of(shard).iter().filter(is_up) {
                        if next != start && !reached.contains_key(next) {
                            reached.insert(next, (shard, node));
                            queue.push_back(next);
                        }
                    }
                }
            }
        }
        false
    }

    /// Moves one lead, or swaps two, so that fewer topics have two shards on one leader, and the load stays as even.
    /// Returns whether it has.
    fn part_topics(&self, choice: &mut Choice) -> bool {
        let load = choice.load();
        // How many topics `shard` has in common with the others that `node` leads, but for one.
        let clashes = |shard: &String, node: &str, except: &String| -> usize {
            let others = choice.led_by(node).filter(|other| *other != shard && *other != except);
            let pair = |other: &String| (shard.min(other).clone(), shard.max(other).clone());
            others.filter_map(|other| self.facts.shared_topics.get(&pair(other))).sum()
        };
        let mut changes = None;
        'search: for (shard, from) in choice.leaders.iter().filter(|(_, from)| self.down_for(from).is_none()) {
            let now = clashes(shard, from, shard);
            let targets = choice.candidates_of(shard).iter();
            for to in targets.filter(|to| now > 0 && *to != from && self.down_for(to).is_none()) {
                if self.cost_of_next(to, &load) <= self.cost_of_last(from, &load) && clashes(shard, to, shard) < now {
                    changes = Some(vec![(shard.clone(), to.clone())]);
                    break 'search;
                }
                for other in choice.led_by(to).filter(|other| choice.candidates_of(other).contains(from)) {
                    if clashes(shard, to, other) + clashes(other, from, shard) < now + clashes(other, to, other) {
                        changes = Some(vec![(shard.clone(), to.clone()), (other.clone(), from.clone())]);
                        break 'search;
                    }
                }
            }
        }
        let has_changes = changes.is_some();
        choice.leaders.extend(changes.into_iter().flatten());
        has_changes
    }
}
