//! Shards that meet one trouble each, which a random run seldom brings or does not judge.

use std::time::Duration;

use ogive_cluster::{MembershipError, Unfit};
use ogive_store::{Disk, Edit, Replica};
use tokio::time::{Instant, sleep};

use crate::cluster::{RECOVERY, pause};
use crate::failover::{Shard, peer};

impl Shard {
    /// A shard whose nodes all run and vote, and have some sealed segments.
    pub async fn settled(size: usize, machines: usize) -> Self {
        let mut shard = Self::new(size, machines);
        shard.cluster.heal();
        for number in 0..size {
            shard.start(number).await;
        }
        shard.write(40).await;
        shard.converge().await;
        shard
    }

    async fn until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + 4 * RECOVERY;
        while !is_so(self) {
            assert!(Instant::now() < deadline, "gave up waiting until {what}: {}", self.cluster.describe());
            pause().await;
            self.cluster.reap();
        }
    }

    pub async fn write(&mut self, count: usize) {
        for _ in 0..count {
            let mut answer = None;
            let is_decided = |shard: &Self| {
                answer = shard.leader().and_then(|(leader, _)| leader.broker.write(fastrand::u64(..)));
                answer.is_some()
            };
            self.until("a write is decided", is_decided).await;
            if let Ok(write) = answer.unwrap().await {
                self.cluster.ledger.lock().acknowledge(0, write);
            }
            sleep(Duration::from_millis(30)).await;
        }
    }

    /// Waits until the nodes that run vote, and have the same log.
    pub async fn converge(&mut self) {
        let numbers: Vec<_> = self.cluster.running().map(|running| running.process.number).collect();
        let vote = |shard: &Self| numbers.iter().all(|number| !shard.rafts[number].is_catching_up());
        self.until("the logs are the same", |shard| {
            shard.leader().is_some() && vote(shard) && shard.cluster.have_converged(&numbers)
        })
        .await;
    }

    pub async fn replace_disks<const COUNT: usize>(&mut self, numbers: [usize; COUNT]) {
        for number in numbers {
            self.cluster.wipe(number);
        }
        for number in numbers {
            self.start(number).await;
        }
    }

    /// The numbers of the leader, and of the nodes after it.
    pub fn roles<const SIZE: usize>(&self) -> [usize; SIZE] {
        std::array::from_fn(|nth| (self.leader().unwrap().0.process.number + nth) % SIZE)
    }
}

pub async fn remove_beside_a_dead_node() {
    let mut shard = Shard::settled(3, 3).await;
    let [leader, live, dead] = shard.roles();
    let raft = shard.rafts[&leader].clone();
    shard.cluster.crash(dead);
    for number in [live, leader] {
        let refusal = raft.remove(&peer(number).name).await.unwrap_err();
        assert_eq!(refusal, MembershipError::NoMajority { voters: 2, absent: vec![peer(dead).name] });
    }
    shard.write(1).await;
    assert_eq!(raft.members().members.len(), 3);

    for number in [dead, live] {
        raft.remove(&peer(number).name).await.unwrap();
    }
    assert!(raft.remove(&peer(leader).name).await.is_err());
    let before = shard.cluster.acknowledged();
    shard.write(1).await;
    assert_eq!((raft.members().members.len(), shard.cluster.acknowledged()), (1, before + 1));
}

/// A leader goes on for a moment after its own removal.
pub async fn change_through_a_removed_leader() {
    let mut shard = Shard::settled(4, 4).await;
    let [removed, ..] = shard.roles::<4>();
    let raft = shard.rafts[&removed].clone();
    raft.remove(&peer(removed).name).await.unwrap();
    assert_eq!(raft.add(peer(removed)).await, Err(MembershipError::Removed));

    shard.until("another leads", |shard| shard.leader().is_some_and(|(new, _)| new.process.number != removed)).await;
    shard.leader().unwrap().1.add(peer(removed)).await.unwrap();
    shard.converge().await;
}

/// The deposed leader has changes of members after its checkpoint, and then more frames than the copy that it gets.
pub async fn copy_over_a_longer_log() {
    let mut shard = Shard::settled(3, 4).await;
    let (old, raft) = shard.leader().unwrap();
    let number = old.process.number;
    let store = &old.broker.store;
    shard.configured.insert(3, (0..4).collect());
    shard.start(3).await;
    raft.add(peer(3)).await.unwrap();
    shard.cluster.isolate(number);
    let blank = || Edit::ControlFrame { index: store.tip().frames, term: store.tip().term, members: None };
    for _ in 0..150 {
        old.broker.edit(blank()).unwrap();
    }
    store.flush().unwrap();
    shard.cluster.crash(number);
    shard.write(90).await;
    sleep(RECOVERY).await;
    shard.cluster.heal();
    shard.start(number).await;
    shard.converge().await;
}

pub async fn change_members_on_a_slow_disk() {
    let shard = Shard::settled(4, 4).await;
    let [_, follower, ..] = shard.roles::<4>();
    let (leader, raft) = shard.leader().unwrap();
    let before = leader.broker.store.tip().frames;
    *leader.process.disk_delay.lock() = Some(Duration::from_millis(20));
    raft.remove(&peer(follower).name).await.unwrap();
    sleep(RECOVERY).await;
    // The stand-in broker may write after each of the two steps.
    let frames = leader.broker.store.tip().frames - before;
    assert!(frames <= 4, "{frames} frames");
}

pub async fn copy_from_a_damaged_leader() {
    let mut shard = Shard::settled(3, 3).await;
    shard.write(100).await;
    shard.converge().await;
    sleep(RECOVERY).await;
    let [leader, _, wiped] = shard.roles();
    let disk = &shard.cluster.machines[leader].disk;
    let sealed = disk.open(disk.paths(".log").iter().nth_back(1).unwrap()).unwrap();
    sealed.write(b"damage", 100).unwrap();
    shard.replace_disks([wiped]).await;
    shard.until("it has the files", |shard| shard.cluster.machines[wiped].disk.paths(".index").len() > 1).await;
    shard.converge().await;
}

pub async fn abandon_a_copy() {
    let mut shard = Shard::settled(3, 3).await;
    let [_, _, follower] = shard.roles();
    shard.cluster.crash(follower);
    let disk = shard.cluster.machines[follower].disk.clone();
    disk.create("/data/commitlog/00000000000000000007.log.1.00000000.copied".as_ref()).unwrap();
    shard.start(follower).await;
    sleep(RECOVERY).await;
    shard.write(1).await;
    shard.until("the copy is gone", |_| disk.paths(".copied").is_empty()).await;
}

/// Merely looking at each file takes longer than a round, as it does with terabytes.
pub async fn copy_slowly() {
    let mut shard = Shard::settled(3, 3).await;
    shard.write(100).await;
    sleep(RECOVERY).await;
    let [_, _, wiped] = shard.roles();
    shard.replace_disks([wiped]).await;
    let slow = shard.cluster.machines[wiped].running.clone().unwrap();
    *slow.process.disk_delay.lock() = Some(Duration::from_millis(700));
    shard.until("it has the files", |_| slow.broker.store.checkpointed().frames > 0).await;
    *slow.process.disk_delay.lock() = None;
    shard.converge().await;
}

/// The silent node may be a candidate that holds the wiped one's vote.
pub async fn wipe_beside_a_silent_node() {
    let mut shard = Shard::settled(5, 6).await;
    let [leader, _, _, silent, wiped] = shard.roles();
    shard.cluster.crash(silent);
    shard.replace_disks([wiped]).await;
    shard.write(1).await;
    sleep(RECOVERY).await;
    let frames = shard.cluster.machines[wiped].running.as_ref().unwrap().broker.store.tip().frames;
    assert_eq!((frames, shard.rafts[&wiped].is_catching_up()), (0, true));

    // A new node has never voted.
    shard.configured.insert(5, (0..6).collect());
    shard.start(5).await;
    shard.rafts[&leader].add(peer(5)).await.unwrap();
    shard.rafts[&leader].remove(&peer(silent).name).await.unwrap();
    shard.converge().await;
}

pub async fn wipe_a_majority() {
    let mut shard = Shard::settled(3, 3).await;
    let [_, followers @ ..] = shard.roles::<3>();
    shard.replace_disks(followers).await;
    shard.converge().await;

    let [first, second, survivor] = shard.roles();
    shard.replace_disks([first, second]).await;
    sleep(RECOVERY).await;
    shard.cluster.reap();
    assert_eq!((shard.cluster.running().count(), shard.leader().is_none()), (3, true));

    // With the survivor away they found nothing.
    shard.cluster.crash(survivor);
    shard.replace_disks([first, second]).await;
    sleep(RECOVERY).await;
    assert!(shard.leader().is_none());

    shard.restore_as_a_shard([0, 1, 2]).await;
    shard.write(1).await;
    shard.converge().await;
}

pub async fn stall_the_leaders_disk() {
    let mut shard = Shard::settled(3, 3).await;
    let (old, raft) = shard.leader().unwrap();
    old.broker.stall.begin(RECOVERY);
    sleep(Duration::from_secs(6)).await;
    let (new, _) = shard.leader().unwrap();
    assert_ne!(new.process.number, old.process.number);
    assert_eq!((raft.members().leader, raft.unfit()), (Some(peer(new.process.number).name), Some(Unfit::CannotWrite)));
    shard.write(20).await;
    shard.converge().await;
    assert_eq!(raft.unfit(), None);
}
