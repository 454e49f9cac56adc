//! Which faults come when. They come in episodes, between which the cluster may or may not have time to recover.
//!
//! The schedule never takes more than the manual allows: a shard loses one disk at a time, and a record is damaged only
//! while a sound copy exists or will come back.

use std::time::Duration;

use fastrand::Rng;
use ogive_model::Position;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::info;

use super::Fault::*;
use super::operator::Snapshot;
use super::{Duty, Fault, Flush, Replication, World};
use crate::check::{Check, check, count};
use crate::client::{Client, Draft, MessageId};
use crate::machine::Flip;
use crate::time::{millis, now, pause, pick, seconds};

pub const GIVES_WAY: Check = Check::new("cluster: with one node in trouble, the others take writes within seconds");
pub const HEALS: Check = Check::new("cluster: a damaged message is healed from a replica");

/// Those that keep a node from writing. A majority can do without that node.
const DISABLING: [Fault; 12] =
    [Kill, PowerCut, Stop, Freeze, Freeze, DiskStall, WriteError, SyncError, DiskFull, LowSpace, Isolation, Isolation];
const OTHERS: [Fault; 10] = [
    Kill,
    PowerCut,
    KillAtWork,
    KillAtWork,
    DiskErrors,
    IndexDamage,
    OneWayCut,
    OneWayCut,
    SlowNetwork,
    ConnectionReset,
];
const OF_NAME_SERVERS: [Fault; 4] = [Kill, PowerCut, Freeze, Isolation];
/// What a power cut takes under asynchronous flush is bounded only while nothing keeps the flusher from running.
const BESIDE_ASYNC_POWER_CUTS: [Fault; 5] = [PowerCut, PowerCut, PowerCut, Kill, ConnectionReset];
/// An operator removes no node below this number.
const MIN_MEMBERS: usize = 3;

/// A message whose record the schedule may damage. Its workload must bear with reads of it that fail.
#[derive(Clone)]
pub struct Exposed {
    pub shard: usize,
    pub id: MessageId,
    pub label: String,
    pub position: Position,
    pub acknowledged_at: Duration,
    /// Of a timer, whose record is of no use afterwards.
    pub due_at: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
enum Episode {
    /// Several faults in any order.
    Burst,
    /// One fault in a cluster that was whole.
    Single,
    Damage,
    ClockStep,
    /// A node loses its disk while it holds writes that few others have.
    LastCopies,
}

struct Schedule<'a> {
    world: &'static World,
    rng: &'a mut Rng,
    /// The one that the current episode is about.
    shard: usize,
    /// Each with its node.
    snapshots: Vec<(usize, Snapshot)>,
    confuses_clocks: bool,
}

/// Returns when the last fault is over, and the cluster has recovered.
pub async fn inflict_faults(world: &'static World, rng: &mut Rng, most_episodes: usize) {
    use Episode::*;
    let mut episodes = vec![Burst, Burst, Burst, Single, Single, LastCopies];
    if !world.plan.loses_writes {
        let count = if world.plan.is_costly() { 1 } else { 2 };
        episodes.extend(rng.choose_multiple([Damage, ClockStep], count));
    }
    rng.shuffle(&mut episodes);
    episodes.truncate(most_episodes);

    let confuses_clocks = rng.u8(..4) == 0;
    let mut schedule = Schedule { world, rng, shard: 0, snapshots: Vec::new(), confuses_clocks };
    for episode in episodes {
        schedule.shard = schedule.rng.usize(..world.shards.len());
        schedule.take_snapshot(pick(&schedule.members()));
        info!("episode: {episode:?}");
        match episode {
            Burst => schedule.burst().await,
            Single => schedule.single().await,
            Damage => schedule.damage().await,
            ClockStep => schedule.clock_step().await,
            LastCopies => schedule.last_copies().await,
        }
        schedule.rest().await;
    }

    world.recover().await;
    // Timers that were set before a clock was put back come due.
    if world.clock_offset_ms.get() < world.furthest_offset_ms.get() {
        schedule.step_clocks_to(world.furthest_offset_ms.get()).await;
    }
    info!("the faults are over");
    world.has_settled.set(true);
}

impl Schedule<'_> {
    fn replication(&self) -> Replication {
        self.world.shards[self.shard].replication
    }

    fn members(&self) -> Vec<usize> {
        self.world.shards[self.shard].members.borrow().iter().copied().collect()
    }

    /// Any member, but the leader above all.
    fn victim(&mut self) -> usize {
        let any = pick(&self.members());
        if self.rng.bool() { self.world.leader(self.shard).unwrap_or(any) } else { any }
    }

    fn draw(&mut self, faults: &[Fault]) -> Fault {
        let is_async = self.replication().flush() == Flush::Async;
        if is_async && self.world.plan.loses_writes {
            return self.rng.choice(BESIDE_ASYNC_POWER_CUTS).unwrap();
        }
        match *self.rng.choice(faults).unwrap() {
            PowerCut if is_async => Kill,
            Isolation | OneWayCut | SlowNetwork if self.world.numbers().len() == 1 => ConnectionReset,
            fault => fault,
        }
    }

    fn strike(&self, number: usize, fault: Fault, length: Duration) {
        count("faults");
        // A node that is down has had no chance to flush, however long ago it was killed.
        let may_hold_old_writes = self.replication().flush() == Flush::Async && !self.world.is_serving(number);
        if fault != PowerCut || !may_hold_old_writes {
            self.world.strike(number, fault, length);
        }
    }

    fn take_snapshot(&mut self, number: usize) {
        let is_backup = self.rng.bool();
        if self.world.history().calm.is_on() && self.world.node(number).duty != Duty::Master {
            let snapshot = if is_backup { self.world.back_up(number) } else { self.world.copy_folder(number) };
            self.snapshots.push((number, snapshot));
        }
    }

    /// Empties a node's folder or sets it back, if the shard can bear that.
    fn lose_disk(&mut self, number: usize) {
        let is_wipe = self.rng.u8(..3) == 0;
        if self.world.lacks_copies.get() || self.world.node(number).duty == Duty::Master {
            return;
        }
        count("faults");
        match self.snapshots.iter().rfind(|(own, _)| *own == number) {
            Some((_, snapshot)) if !is_wipe => self.world.restore(number, snapshot),
            _ => self.world.wipe(number),
        }
    }

    fn change_members(&self) {
        let world = self.world;
        let members = self.members();
        if world.lacks_copies.replace(true) {
            return;
        }
        let asked = world.leader(self.shard).unwrap_or(members[0]);
        let number = fastrand::usize(world.shards[self.shard].machines.clone());
        if !members.contains(&number) {
            spawn_local(world.add_member(asked, number));
        } else if members.len() > MIN_MEMBERS {
            spawn_local(world.remove_member(asked, number));
        }
    }

    async fn burst(&mut self) {
        let world = self.world;
        if self.replication().elects() && self.replication().machines() > MIN_MEMBERS && self.rng.bool() {
            self.change_members();
            pause(0..600).await;
        }
        for _ in 0..self.rng.u8(1..=4) {
            let victim = self.victim();
            let length = millis(self.rng.u64(500..8000));
            let fault = self.draw(&[DISABLING.as_slice(), &OTHERS].concat());
            match self.rng.u8(..16) {
                0 if world.plan.name_servers > 0 => {
                    let fault = self.rng.choice(OF_NAME_SERVERS).unwrap();
                    self.strike(pick(&world.name_servers()), fault, length);
                }
                1 | 2 if self.replication().machines() > 1 => self.lose_disk(victim),
                3 => {
                    let crash = self.draw(&[Kill, PowerCut]);
                    for number in self.members() {
                        self.strike(number, crash, length);
                    }
                }
                4..8 if self.confuses_clocks && !world.plan.loses_writes => self.strike(victim, WrongClock, length),
                _ => self.strike(victim, fault, length),
            }

            let most_ms = self.rng.choice([50, 600, 2000, 4000]).unwrap();
            sleep(millis(self.rng.u64(20..most_ms))).await;
            if self.rng.u8(..3) == 0 {
                world.start_all();
            }
        }
    }

    async fn single(&mut self) {
        let world = self.world;
        world.recover().await;
        let victim = self.victim();
        let fault = self.draw(&DISABLING);
        self.strike(victim, fault, Duration::MAX / 2);
        sleep(millis(self.rng.u64(3500..5000))).await;
        if !self.replication().elects() {
            return;
        }

        let mut others = self.members();
        others.retain(|number| *number != victim);
        let client = Client::new(world, world.probes(self.shard));
        let deadline = now() + seconds(6);
        while client.send_at(pick(&others), &Draft::new(world.probes(self.shard))).await.is_none() {
            check!(GIVES_WAY if false, now() < deadline, "no send is stored, 10 s after {fault:?} on n{victim}");
            pause(100..300).await;
        }
        count(GIVES_WAY.name);
    }

    async fn last_copies(&mut self) {
        let world = self.world;
        let promotes = world.plan.loses_writes && matches!(self.replication(), Replication::SyncMaster { .. });
        if self.replication().machines() == 1 {
            return self.burst().await;
        }
        world.recover().await;
        let Some(leader) = world.leader(self.shard) else { return };
        let mut followers = self.members();
        followers.retain(|number| *number != leader);
        fastrand::shuffle(&mut followers);

        if !promotes && !self.replication().elects() {
            count("faults");
            return world.wipe(followers[0]);
        }

        // The leader and the other follower will have the newest writes. One of them loses them, and the other is away.
        let mut holders = [leader, *followers.last().unwrap()];
        self.rng.shuffle(&mut holders);
        let [loser, absent] = holders;
        self.take_snapshot(loser);

        let hindrance = self.draw(&[Kill, Isolation, SlowNetwork, DiskStall]);
        self.strike(followers[0], hindrance, seconds(10));
        sleep(millis(self.rng.u64(200..2500))).await;
        if promotes {
            world.promote(self.shard);
            return world.recover().await;
        }

        let absence = self.draw(&[Kill, PowerCut]);
        self.strike(absent, absence, Duration::ZERO);
        self.lose_disk(loser);
        if hindrance == Isolation {
            // What was on its way to that follower is lost with the connections.
            world.network.reset(followers[0]);
        }
        world.heal();
        world.start(loser);
        world.start(followers[0]);
        sleep(millis(self.rng.u64(1000..4000))).await;
    }

    /// A timer that is due soon, or else any message.
    fn choose_exposed(&self) -> Option<Exposed> {
        let mut exposed = self.world.exposed.borrow().clone();
        exposed.retain(|message| message.shard == self.shard && message.acknowledged_at + seconds(1) < now());
        let soon = now() + seconds(1)..now() + seconds(4);
        let timers =
            Vec::from_iter(exposed.iter().filter(|message| message.due_at.is_some_and(|at| soon.contains(&at))));
        let plain = Vec::from_iter(exposed.iter().filter(|message| message.due_at.is_none()));
        fastrand::choice(timers).or(fastrand::choice(plain)).cloned()
    }

    /// Without a replica, the disk gives the right bit again after a while.
    async fn damage(&mut self) {
        let world = self.world;
        world.recover().await;
        let victim = self.victim();
        let restarts = self.rng.u8(..4) > 0;
        let Some(message) = self.choose_exposed() else { return };
        let Some(flip) = Flip::in_message(&world.disk(victim), message.position, &message.label) else { return };
        info!("fault: a bit of {} is flipped on n{victim}", message.label);
        count("faults");
        let began = now();
        // A node reads its newest messages from its memory until then.
        if restarts {
            world.strike(victim, Kill, Duration::ZERO);
            world.recover().await;
        }

        let must_heal = self.replication().machines() > 1 && message.due_at.is_none();
        let deadline = began + seconds(if must_heal { 30 } else { 9 });
        while flip.is_there(&world.disk(victim)) && now() < deadline {
            sleep(millis(200)).await;
        }
        let is_healed = !flip.is_there(&world.disk(victim));
        check!(HEALS if is_healed, is_healed || !must_heal, "{} stays damaged on n{victim}", message.label);
        flip.undo(&world.disk(victim));
        world.history.borrow_mut().damage.push((message.id, began..now()));
    }

    async fn clock_step(&mut self) {
        self.world.recover().await;
        let minutes = self.rng.choice([2, 60, 7 * 24 * 60]).unwrap();
        let sign = self.rng.choice([1, 1, -1]).unwrap();
        sleep(seconds(1)).await;
        count("faults");
        self.step_clocks_to(self.world.clock_offset_ms.get() + sign * minutes * 60_000).await;
    }

    /// A leader logs a step of over a minute within a second. It takes a smaller one for time that has passed.
    async fn step_clocks_to(&self, offset_ms: i64) {
        let world = self.world;
        if offset_ms.abs_diff(world.clock_offset_ms.get()) > 61_000 {
            world.history.borrow_mut().clock_steps.begin();
        } else {
            world.history.borrow_mut().confused_clocks.begin();
        }
        world.set_all_clocks(offset_ms);
        sleep(millis(2500)).await;
        let mut history = world.history.borrow_mut();
        history.clock_steps.end();
        history.confused_clocks.end();
    }

    async fn rest(&mut self) {
        if self.rng.u8(..3) == 0 {
            self.world.heal();
            self.world.start_all();
            sleep(millis(self.rng.u64(..1500))).await;
        } else {
            self.world.recover().await;
            sleep(millis(self.rng.u64(..2500))).await;
        }
    }
}
