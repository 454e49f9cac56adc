//! Which copies move. A new copy votes before the old one goes, so a log never has fewer than it had.

use std::collections::BTreeSet;

use ogive_model::cluster::{CATALOG, ClusterMap, Move, MoveReason, Placement};

use super::{Decision, Load, Planner};

/// Each kind of move, the most pressing first.
const REASONS: [MoveReason; 5] =
    [MoveReason::DeadNode, MoveReason::TooFewCopies, MoveReason::Drain, MoveReason::Zones, MoveReason::Balance];

/// A log that could move now.
struct Movable {
    shard: String,
    placement: Placement,
    bytes: u64,
}

impl Planner<'_> {
    /// How many copies each log is to have.
    pub(super) fn copies(&self) -> usize {
        let staying = self.map.nodes.keys().filter(|node| !self.is_draining(node) && !self.is_dead(node));
        staying.count().clamp(1, ClusterMap::COPIES)
    }

    /// The catalog does not count, since every node has a copy of it.
    pub(super) fn replica_load(&self) -> Load {
        Load::counting(self.map.shards.values().flat_map(|shard| &shard.placement.replicas))
    }

    pub(super) fn end_moves(&mut self) {
        let moving =
            self.map.placements().filter_map(|(name, own)| Some((name.to_owned(), own.moving.clone()?, own.epoch)));
        for (shard, Move { from, to, reason }, epoch) in moving.collect::<Vec<_>>() {
            if self.facts.shards.get(&shard).is_some_and(|facts| facts.settled == Some(epoch)) {
                self.placement_mut(&shard).moving = None;
                let adoption = self.map.shards.get_mut(&shard).and_then(|shard| shard.adoption.as_mut());
                if let (Some(adoption), Some(from)) = (adoption, from) {
                    adoption.members.remove(&from);
                }
                self.decisions.push(Decision::Finish { shard });
            } else if reason != MoveReason::Undo
                && to.as_ref().is_some_and(|to| self.is_dead(to) || self.is_draining(to) || self.is_full(to))
            {
                self.begin(shard, Move { from: to, to: from, reason: MoveReason::Undo });
            } else if reason == MoveReason::Undo && to.as_ref().is_some_and(|to| self.is_dead(to)) {
                self.redirect_undone_move(&shard, from);
            }
        }
    }

    fn is_full(&self, node: &str) -> bool {
        self.down_for(node).is_none() && !self.can_take(node, 0)
    }

    /// A move may have been carried out before it was undone. If the node that it is to go back to is dead, the copy stays
    /// where it has got to, once that is up.
    fn redirect_undone_move(&mut self, shard: &str, reached: Option<String>) {
        let Some(reached) = reached.filter(|node| self.can_take(node, 0)) else { return };
        let dead = self.placement_mut(shard).moving.as_ref().and_then(|moving| moving.to.clone());
        self.begin(shard.into(), Move { from: dead, to: Some(reached), reason: MoveReason::DeadNode });
    }

    fn begin(&mut self, shard: String, moving: Move) {
        let placement = self.placement_mut(&shard);
        placement.replicas.extend(moving.to.clone());
        placement.replicas.retain(|node| Some(node) != moving.from.as_ref());
        assert!(!placement.replicas.is_empty(), "{shard} would have no copy after {moving:?}");
        placement.moving = Some(moving.clone());
        placement.epoch += 1;
        self.decisions.push(Decision::Begin { shard, moving });
    }

    pub(super) fn begin_moves(&mut self) {
        if !self.has_founders() {
            return;
        }
        for reason in REASONS {
            let mut movable = self.movable();
            // What is small is soon done.
            movable.sort_by_key(|log| log.bytes);
            let mut load = self.replica_load();
            let mut busy = self.busy_nodes();
            for log in movable {
                // The catalog's copy is there already, so giving it a vote costs nothing.
                let is_free = |node: &str| log.shard == CATALOG || !busy.contains(node);
                if let Some(moving) = self.find_move(&log, reason, &load, is_free) {
                    self.begin(log.shard, moving);
                    load = self.replica_load();
                    busy = self.busy_nodes();
                }
            }
        }
    }

    /// A log moves only while it has a leader, and the voters that were last wanted.
    fn movable(&self) -> Vec<Movable> {
        let mut movable = Vec::new();
        for (shard, placement) in self.map.placements() {
            let is_ready = self.map.shards.get(shard).is_none_or(|own| own.is_founded && !own.awaits_members());
            if let Some(facts) = self.facts.shards.get(shard)
                && facts.settled == Some(placement.epoch)
                && placement.moving.is_none()
                && is_ready
            {
                movable.push(Movable { shard: shard.into(), placement: placement.clone(), bytes: facts.bytes });
            }
        }
        movable
    }

    /// The live nodes that give or get a copy. Each has one such move at a time.
    fn busy_nodes(&self) -> BTreeSet<String> {
        let moves = self.map.shards.values().filter_map(|shard| shard.placement.moving.as_ref());
        let nodes = moves.flat_map(|moving| moving.from.iter().chain(&moving.to));
        nodes.filter(|node| self.down_for(node).is_none()).cloned().collect()
    }

    fn find_move(
        &self,
        log: &Movable,
        reason: MoveReason,
        load: &Load,
        is_free: impl Fn(&str) -> bool,
    ) -> Option<Move> {
        let replicas = &log.placement.replicas;
        // The best place is waited for while it is busy, or the copy would have to move twice.
        let target = |staying: &BTreeSet<String>| {
            self.best_target(staying, load, |node| !replicas.contains(node) && self.can_take(node, log.bytes))
        };
        if reason == MoveReason::TooFewCopies {
            let to = (replicas.len() < self.copies()).then(|| target(replicas))?.filter(|to| is_free(to))?;
            return Some(Move { from: None, to: Some(to), reason });
        }
        let mut sources: Vec<&String> = replicas.iter().filter(|node| is_free(node)).collect();
        sources.sort_by_key(|node| std::cmp::Reverse(self.cost_of_last(node, load)));
        for from in sources {
            let mut staying = replicas.clone();
            staying.remove(from);
            // Only a copy that is lost anyway moves while another is down.
            let is_safe = staying.iter().all(|node| self.down_for(node).is_none());
            let must_go = match reason {
                MoveReason::DeadNode => self.is_dead(from),
                MoveReason::Drain => self.is_draining(from) && (is_safe || self.down_for(from).is_some()),
                _ => false,
            };
            let may_go =
                matches!(reason, MoveReason::Zones | MoveReason::Balance) && is_safe && self.down_for(from).is_none();
            if !must_go && !may_go {
                continue;
            }
            let Some(to) = target(&staying) else {
                if must_go && staying.len() >= ClusterMap::COPIES {
                    return Some(Move { from: Some(from.clone()), to: None, reason });
                }
                continue;
            };
            let zones_before = self.count_zones(replicas.iter());
            let zones_after = self.count_zones(staying.iter().chain([&to]));
            let is_better = match reason {
                MoveReason::Zones => zones_after > zones_before,
                MoveReason::Balance => {
                    // It could win an election there, and be a leader that clients cannot reach.
                    log.shard != CATALOG
                        && self.map.answers_for(&to, &log.shard)
                        && zones_after >= zones_before
                        && self.cost_of_next(&to, load) < self.cost_of_last(from, load)
                }
                _ => true,
            };
            if is_better && is_free(&to) {
                return Some(Move { from: Some(from.clone()), to: Some(to), reason });
            }
        }
        None
    }

    fn count_zones<'a>(&self, nodes: impl Iterator<Item = &'a String>) -> usize {
        nodes.map(|node| self.zone(node)).collect::<BTreeSet<_>>().len()
    }

    /// Of the nodes that are `allowed`, the one for a further copy beside `others`: in the zone with the fewest of those,
    /// and then with the least to do.
    pub(super) fn best_target(
        &self,
        others: &BTreeSet<String>,
        load: &Load,
        allowed: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let in_zone = |node: &str| others.iter().filter(|other| self.zone(other) == self.zone(node)).count();
        let candidates = self.map.nodes.keys().filter(|node| !others.contains(*node) && allowed(node));
        candidates.min_by_key(|node| (in_zone(node), self.cost_of_next(node, load))).cloned()
    }
}
