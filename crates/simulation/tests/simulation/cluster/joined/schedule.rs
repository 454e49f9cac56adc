//! Which nodes of a joined cluster come and go, and the faults that strike while their copies move.
//!
//! A disk is lost only in a cluster that has settled, so no shard loses more than one copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use ogive_model::cluster::{CATALOG, ClusterMap};
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::info;

use crate::check::count;
use crate::cluster::Fault::*;
use crate::cluster::node::node_named;
use crate::cluster::{Event, Fault, World};
use crate::time::{millis, now, seconds};

pub const FAULT_IN_MOVE: &str = "joined: a fault strikes while a copy moves";

const FAULTS: [Fault; 14] = [
    Kill,
    Kill,
    KillAtWork,
    KillAtWork,
    PowerCut,
    PowerCut,
    Stop,
    Freeze,
    Isolation,
    Isolation,
    OneWayCut,
    OneWayCut,
    SlowNetwork,
    ConnectionReset,
];
const DISK_FAULTS: [Fault; 6] = [DiskStall, WriteError, SyncError, DiskErrors, DiskFull, LowSpace];
/// Longer than `rebuildDeadNodeAfter` and an election. A change that has moved nothing by then gets its faults anyway.
const MOVE_AWAITED: Duration = seconds(10);

#[derive(Debug, Clone, Copy)]
enum Episode {
    Grow,
    /// A node is drained, and then removed. The operator may first pick the wrong one.
    Drain,
    /// A node stays away until its copies are rebuilt, and then comes back or is removed.
    Loss,
    /// A node is back with an empty disk before it is taken for dead.
    NewDisk,
}

struct Schedule<'a> {
    world: &'static World,
    rng: &'a mut Rng,
    /// The machines that have never been used.
    spares: Vec<usize>,
}

/// Returns when the last change and the last fault are over, and the cluster has settled.
pub async fn change_and_strike(world: &'static World, rng: &mut Rng) {
    let joined = world.plan.joined.unwrap();
    let noting = spawn_local(note_moves(world));
    world.remove_too_early(0).await;

    let mut later = vec![Episode::Drain, Episode::Loss];
    if joined.has_bad_disks {
        later.push(Episode::NewDisk);
    }
    rng.shuffle(&mut later);
    let mut schedule = Schedule { world, rng, spares: (joined.founders..joined.machines).rev().collect() };
    for episode in [Episode::Grow].into_iter().chain(later) {
        // Three copies need somewhere to go.
        if !matches!(episode, Episode::Grow) && world.joined_nodes().len() <= 3 {
            schedule.grow_to(4).await;
        }
        info!("episode: {episode:?}");
        match episode {
            Episode::Grow => schedule.grow_to(5).await,
            Episode::Drain => schedule.drain().await,
            Episode::Loss => schedule.lose().await,
            Episode::NewDisk => schedule.replace_disk().await,
        }
    }

    noting.abort();
    info!("the faults are over");
    world.has_settled.set(true);
}

async fn note_moves(world: &'static World) {
    let mut epochs = BTreeMap::new();
    loop {
        for (name, shard) in world.map().iter().flat_map(|map| &map.shards) {
            let known = epochs.entry(name.clone()).or_default();
            if shard.placement.epoch > *known {
                *known = shard.placement.epoch;
                world.history.borrow_mut().note(world.shard_named(name), Event::Move);
            }
        }
        sleep(millis(200)).await;
    }
}

/// For each move that is under way: the nodes that give and get the copy, and those that lead its log and the catalog.
fn concerned_in_moves(map: &ClusterMap) -> Vec<usize> {
    let mut nodes = Vec::new();
    for (_, placement) in map.placements() {
        if let Some(moving) = &placement.moving {
            let catalogs_leader = &map.placement(CATALOG).unwrap().leader;
            nodes.extend([&moving.from, &moving.to, &placement.leader, catalogs_leader].into_iter().flatten());
        }
    }
    nodes.into_iter().map(|node| node_named(node)).collect()
}

impl Schedule<'_> {
    fn any_node(&mut self) -> usize {
        self.rng.choice(self.world.joined_nodes()).unwrap()
    }

    fn seeds(&mut self) -> BTreeSet<usize> {
        let count = self.rng.usize(1..=3);
        self.rng.choose_multiple(self.world.joined_nodes(), count).into_iter().collect()
    }

    async fn grow_to(&mut self, count: usize) {
        let seeds = self.seeds();
        while self.world.joined_nodes().len() < count {
            self.world.join(self.spares.pop().unwrap(), seeds.clone());
            sleep(millis(self.rng.u64(..400))).await;
        }
        self.strike_moves(MOVE_AWAITED).await;
        self.world.settle().await;
    }

    async fn drain(&mut self) {
        let world = self.world;
        if self.rng.u8(..3) == 0 {
            let mistaken = self.any_node();
            world.drain(mistaken, true).await;
            sleep(millis(self.rng.u64(..800))).await;
            world.drain(mistaken, false).await;
        }
        let node = self.any_node();
        world.drain(node, true).await;
        self.strike_moves(MOVE_AWAITED).await;
        world.settle().await;
        world.remove(node).await;
        world.settle().await;
    }

    async fn lose(&mut self) {
        let world = self.world;
        let node = self.any_node();
        world.lose(node);
        let keeps_disk = self.rng.bool();
        if !keeps_disk {
            world.wipe(node);
        }
        self.strike_moves(MOVE_AWAITED).await;
        world.settle().await;

        if keeps_disk || self.rng.bool() {
            world.join(node, self.seeds());
        } else {
            world.remove(node).await;
        }
        world.settle().await;
    }

    async fn replace_disk(&mut self) {
        let world = self.world;
        let node = self.any_node();
        world.lose(node);
        world.wipe(node);
        world.join(node, self.seeds());
        // The map shows no move for it.
        self.strike_moves(Duration::ZERO).await;
        world.settle().await;
    }

    /// A few faults, each as soon as some copy moves. They are over when it returns.
    async fn strike_moves(&mut self, awaited: Duration) {
        let world = self.world;
        let mut deadline = now() + awaited;
        for _ in 0..self.rng.u8(2..=4) {
            while self.concerned().is_empty() && now() < deadline {
                sleep(millis(20)).await;
            }
            sleep(millis(self.rng.u64(..400))).await;
            self.strike();

            let most_ms = self.rng.choice([100, 1000, 2000, 4000]).unwrap();
            sleep(millis(self.rng.u64(20..most_ms))).await;
            if self.rng.bool() {
                world.heal();
                world.start_all();
            }
            deadline = now() + seconds(1);
        }
        world.heal();
        world.start_all();
    }

    fn concerned(&self) -> Vec<usize> {
        let running = self.world.joined_nodes();
        let mut nodes = self.world.map().map(|map| concerned_in_moves(&map)).unwrap_or_default();
        nodes.retain(|node| running.contains(node));
        nodes
    }

    fn strike(&mut self) {
        let concerned = self.concerned();
        count("faults");
        if !concerned.is_empty() {
            count(FAULT_IN_MOVE);
        }
        let any = self.any_node();
        let victim = self.rng.choice(concerned).filter(|_| self.rng.u8(..5) > 0).unwrap_or(any);
        let strikes_disk = self.world.plan.joined.unwrap().has_bad_disks && self.rng.bool();
        let faults: &[Fault] = if strikes_disk { &DISK_FAULTS } else { &FAULTS };
        let fault = *self.rng.choice(faults).unwrap();
        let length = millis(self.rng.u64(500..8000));
        match self.rng.u8(..12) {
            0 => {
                for node in self.world.joined_nodes() {
                    self.world.crash(node);
                }
            }
            1 => self.world.split(&[victim, any]),
            _ => self.world.strike(victim, fault, length),
        }
    }
}
