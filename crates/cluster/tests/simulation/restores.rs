//! Nodes and shards that start from backups, beside what is left of the shard that these are of.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ogive_cluster::{Failure, Unfit, forget_vote, restore_offline};
use ogive_store::Options;
use tokio::time::sleep;

use crate::cluster::RECOVERY;
use crate::failover::{Shard, peer};
use crate::replica::Mode;

impl Shard {
    fn back_up(&self, number: usize) -> Vec<u8> {
        let disk = Arc::new(self.cluster.machines[number].disk.clone());
        let mut backup = Vec::new();
        ogive_store::back_up(disk, &Options::new("/data"), &mut backup, &mut drop).unwrap();
        backup
    }

    fn restore(&mut self, number: usize, backup: &[u8]) {
        self.cluster.wipe(number);
        let disk = Arc::new(self.cluster.machines[number].disk.clone());
        ogive_store::restore(disk, &Options::new("/data"), backup, &mut drop).unwrap();
    }

    /// Stops a node, and gives it the plan to make a shard of `numbers`.
    fn plan_restore<const COUNT: usize>(&mut self, number: usize, numbers: [usize; COUNT]) {
        self.cluster.crash(number);
        let stopped = self.cluster.start(number, Mode::Failover).unwrap();
        restore_offline(&numbers.map(peer), &stopped.broker.store).unwrap();
        self.cluster.crash(number);
    }

    pub async fn restore_as_a_shard<const COUNT: usize>(&mut self, numbers: [usize; COUNT]) {
        for number in numbers {
            self.plan_restore(number, numbers);
        }
        for number in numbers {
            self.start(number).await;
        }
    }
}

/// The restored node has acknowledged writes that only it and the leader had.
pub async fn restore_one_node() {
    let mut shard = Shard::settled(3, 3).await;
    let [leader, restored, behind] = shard.roles();
    let backup = shard.back_up(restored);
    shard.cluster.crash(behind);
    shard.write(20).await;
    shard.cluster.crash(leader);
    shard.restore(restored, &backup);
    shard.start(restored).await;
    shard.start(behind).await;
    sleep(RECOVERY).await;
    assert!(shard.leader().is_none());
    shard.start(leader).await;
    shard.write(1).await;
    shard.converge().await;
}

/// Each node has a backup of another time, or only one has any. Nodes crash while they find each other.
pub async fn restore_all_nodes() {
    let mut shard = Shard::settled(3, 3).await;
    let mut backups = Vec::new();
    let first = fastrand::usize(..3);
    for number in (0..3).map(|nth| (first + nth) % 3) {
        shard.write(fastrand::usize(..30)).await;
        shard.converge().await;
        backups.push((number, shard.back_up(number)));
    }
    for (number, backup) in &backups {
        shard.restore(*number, backup);
    }
    if fastrand::bool() {
        for (number, _) in &backups[..2] {
            shard.cluster.wipe(*number);
        }
    }
    shard.restore_as_a_shard([0, 1, 2]).await;
    for _ in 0..fastrand::usize(..4) {
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        let victims = fastrand::choose_multiple(0..3, fastrand::usize(1..=3));
        for number in &victims {
            shard.cluster.crash(*number);
        }
        for number in victims {
            shard.start(number).await;
        }
    }
    shard.write(1).await;
    shard.converge().await;
}

/// The folder goes back to when it had the plan, after it has acknowledged writes that only it and the leader had.
pub async fn go_back_to_before_the_restored_shards_start() {
    let mut shard = Shard::settled(3, 3).await;
    let backup = shard.back_up(0);
    shard.restore_as_a_shard([0, 1, 2]).await;
    shard.converge().await;
    let [leader, set_back, behind] = shard.roles();
    shard.cluster.crash(behind);
    shard.write(20).await;
    shard.cluster.crash(leader);
    shard.restore(set_back, &backup);
    shard.plan_restore(set_back, [0, 1, 2]);

    shard.start(set_back).await;
    shard.start(behind).await;
    sleep(RECOVERY).await;
    assert!(shard.leader().is_none());
    shard.start(leader).await;
    shard.replace_disks([set_back]).await;
    shard.write(1).await;
    shard.converge().await;
}

/// The node that was emptied first has heard the term of the one that was still restored.
pub async fn undo_a_restore_node_by_node() {
    let mut shard = Shard::settled(5, 5).await;
    let [_, _, _, first, second] = shard.roles();
    shard.restore_as_a_shard([first, second]).await;
    for number in [first, second] {
        sleep(RECOVERY).await;
        shard.replace_disks([number]).await;
    }
    shard.converge().await;
}

/// The node that is left out may stand for election before it is added, or may be a copy that has no vote.
pub async fn add_a_node_that_a_restore_left_out() {
    let mut shard = Shard::settled(3, 3).await;
    let [left_out, first, second] = shard.roles();
    shard.cluster.crash(left_out);
    if fastrand::bool() {
        forget_vote(&shard.cluster.start(left_out, Mode::Failover).unwrap().broker.store).unwrap();
        shard.cluster.crash(left_out);
    }
    shard.restore_as_a_shard([first, second]).await;
    shard.write(1).await;
    shard.start(left_out).await;
    let node = shard.cluster.machines[left_out].running.clone().unwrap();
    let before = node.broker.store.tip();
    sleep(Duration::from_millis(fastrand::u64(..5000))).await;

    shard.leader().unwrap().1.add(peer(left_out)).await.unwrap_err();
    assert_eq!(node.replicator.stopped().now_or_never(), Some(Some(Failure::LeftOutOfRestore)));
    assert_eq!(node.broker.store.tip(), before);
}

/// The leader goes on calling the follower, which has kept its name and its address.
pub async fn restore_a_follower_as_a_shard_of_its_own() {
    let mut shard = Shard::settled(3, 3).await;
    let [_, _, follower] = shard.roles();
    let (leader, raft) = shard.leader().unwrap();
    let before = leader.broker.store.tip();
    shard.restore_as_a_shard([follower]).await;
    sleep(RECOVERY).await;
    shard.cluster.reap();

    let restored = shard.cluster.machines[follower].running.as_ref().unwrap();
    assert!(restored.broker.leads());
    assert!(leader.broker.leads());
    assert_eq!((raft.unfit(), leader.broker.store.tip()), (None, before));

    shard.replace_disks([follower]).await;
    shard.converge().await;
}

/// The old leader goes on calling the two others, and would have its majority back with either.
pub async fn restore_beside_a_running_leader() {
    let mut shard = Shard::settled(3, 3).await;
    let [old, first, second] = shard.roles();
    let (leader, raft) = shard.leader().unwrap();
    let before = leader.broker.store.tip();
    shard.restore_as_a_shard([first, second]).await;
    sleep(RECOVERY).await;
    shard.write(1).await;
    sleep(RECOVERY).await;

    assert_ne!(shard.leader().unwrap().0.process.number, old);
    assert!(shard.cluster.have_converged(&[first, second]));
    assert_eq!(raft.unfit(), Some(Unfit::Removed));
    assert_eq!(leader.broker.store.tip(), before);
}
