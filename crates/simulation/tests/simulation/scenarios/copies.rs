//! Nodes that need a copy of another's files.

use std::path::Path;

use ogive_protocol::code::request;
use ogive_store::Disk;
use tokio::time::sleep;

use super::{FLEETING, KEPT, LONG, Shard, play, play_on};
use crate::check::counts;
use crate::client::{Client, Draft};
use crate::cluster::{Fault, Plan, Replication};
use crate::machine::{COPIED, FOLDER, Flip};
use crate::time::{TICK, millis, seconds};

impl Shard {
    /// Writes, and waits until the start of the log is gone.
    async fn write_and_compact(self, count: usize) {
        self.write(count).await;
        sleep(seconds(5)).await;
    }

    fn assert_has_copied(self) {
        assert!(counts().contains_key(COPIED), "no node has needed a copy");
    }
}

/// The deposed leader has changes of members after its checkpoint, and then more frames than the copy that it gets.
#[test]
fn a_copy_replaces_a_longer_log() {
    let plan = Plan { segment_bytes: 64 << 10, ..Plan::new(Replication::Failover { founders: 3, machines: 4 }) };
    play_on(1, plan, async |shard| {
        let [old, ..] = shard.roles::<3>();
        shard.add(3).await;
        shard.world.strike(old, Fault::Isolation, LONG);
        let client = Client::new(shard.world, FLEETING);
        for _ in 0..150 {
            let (_, send) = client.begin_send(request::SEND_V2, &Draft { padding: 0, ..Draft::new(FLEETING) });
            client.notify(old, &send).await;
            sleep(2 * TICK).await;
        }
        shard.world.kill(old);
        shard.world.heal();

        shard.write_and_compact(12).await;
        shard.start(&[old]);
        shard.converge().await;
        shard.assert_has_copied();
    });
}

#[test]
fn a_leaders_damage_is_healed_and_not_copied() {
    play(1, 3, 3, async |shard| {
        let damaged = Draft::new(KEPT);
        let position = shard.send(&damaged).await;
        shard.write_and_compact(20).await;
        let [leader, _, wiped] = shard.roles();
        let flip = Flip::in_message(&shard.world.disk(leader), position, &damaged.label(0)).unwrap();
        shard.replace_disks(&[wiped]);
        shard.converge().await;
        assert!(!flip.is_there(&shard.world.disk(leader)));
        shard.assert_has_copied();
    });
}

#[test]
fn an_abandoned_copy_is_deleted_once_the_log_goes_on() {
    play(1, 3, 3, async |shard| {
        let [_, _, follower] = shard.roles();
        shard.world.kill(follower);
        let disk = shard.world.disk(follower);
        disk.create(&Path::new(FOLDER).join("commitlog/00000000000000000007.log.1.00000000.copied")).unwrap();
        shard.start(&[follower]);
        sleep(LONG).await;
        shard.write(1).await;
        shard.until("the copy is gone", || disk.paths(".copied").is_empty()).await;
    });
}

/// Merely looking at each file takes longer than a round, as it does with terabytes.
#[test]
fn a_copy_of_many_rounds_comes_to_an_end() {
    play(1, 3, 3, async |shard| {
        shard.write_and_compact(20).await;
        let [_, _, wiped] = shard.roles();
        shard.replace_disks(&[wiped]);
        shard.until("it has started", || shard.world.is_serving(wiped)).await;
        let set_delay = |delay| shard.world.with_process(wiped, |process| *process.faults.pool_delay.lock() = delay);
        set_delay(millis(700));
        shard.until("it has the files", || shard.world.disk(wiped).paths(".index").len() > 1).await;
        set_delay(millis(0));
        shard.converge().await;
        shard.assert_has_copied();
    });
}
