//! Changes of members, emptied disks, and a leader whose disk stalls.

use ogive_service::health::NotReady;
use ogive_store::tip_after;
use tokio::time::sleep;

use super::{LONG, play};
use crate::cluster::{Fault, World};
use crate::machine::{FOLDER, frames};
use crate::time::{millis, now, seconds};

fn count_frames(world: &World, node: usize) -> u64 {
    frames(&world.disk(node), FOLDER).values().next_back().map_or(0, |last| tip_after(last).unwrap().frames)
}

#[test]
fn a_lone_voter_goes_on_leading_while_nothing_is_written() {
    play(1, 1, 1, async |shard| {
        let since = now();
        sleep(3 * LONG).await;
        assert!(shard.world.has_led_since(0, 0, since));
    });
}

#[test]
fn a_removal_that_would_leave_no_majority_is_refused() {
    play(1, 3, 3, async |shard| {
        let [leader, live, dead] = shard.roles();
        shard.world.kill(dead);
        for node in [live, leader] {
            let refusal = shard.world.remove_member(leader, node).await.unwrap().describe();
            assert!(
                refusal.contains(&format!("no majority of its 2 voters: start or remove n{dead} first")),
                "{refusal}"
            );
        }
        shard.write(1).await;
        assert_eq!(shard.count_members().await, 3);

        shard.remove(dead).await;
        shard.remove(live).await;
        assert!(!shard.world.remove_member(leader, leader).await.unwrap().is_ok());
        shard.write(1).await;
        assert_eq!(shard.count_members().await, 1);
    });
}

/// A leader goes on for a moment after its own removal.
#[test]
fn a_removed_leader_changes_no_members() {
    play(1, 4, 4, async |shard| {
        let [removed, ..] = shard.roles::<4>();
        shard.remove(removed).await;
        let refusal = shard.world.add_member(removed, removed).await.unwrap().describe();
        assert!(refusal.contains("has been removed"), "{refusal}");

        shard.until("another leads", || shard.leader().is_some_and(|leader| leader != removed)).await;
        shard.add(removed).await;
        shard.converge().await;
    });
}

#[test]
fn blank_frames_bring_no_further_ones() {
    play(1, 4, 4, async |shard| {
        let [leader, follower, ..] = shard.roles::<4>();
        // By then retention has no more to log.
        sleep(seconds(3)).await;
        let before = count_frames(shard.world, leader);
        shard.world.with_process(leader, |process| *process.faults.pool_delay.lock() = millis(20));
        shard.remove(follower).await;
        sleep(LONG).await;
        let added = count_frames(shard.world, leader) - before;
        assert!((2..=4).contains(&added), "{added} frames");
    });
}

/// The silent node may be a candidate that holds the wiped one's vote.
#[test]
fn a_voter_that_starts_empty_waits_for_every_other() {
    play(1, 5, 6, async |shard| {
        let [_, _, _, silent, wiped] = shard.roles();
        shard.world.kill(silent);
        shard.replace_disks(&[wiped]);
        shard.write(1).await;
        sleep(LONG).await;
        assert_eq!(count_frames(shard.world, wiped), 0);
        assert!(!shard.world.votes(wiped));

        // A new node has never voted.
        shard.add(5).await;
        shard.remove(silent).await;
        shard.converge().await;
    });
}

#[test]
fn a_wiped_majority_waits_and_recovers_from_the_survivors_folder() {
    play(1, 3, 3, async |shard| {
        let [_, followers @ ..] = shard.roles::<3>();
        shard.replace_disks(&followers);
        shard.converge().await;

        let [first, second, survivor] = shard.roles();
        shard.replace_disks(&[first, second]);
        sleep(LONG).await;
        assert!((0..3).all(|node| shard.world.is_serving(node)));
        assert_eq!(shard.leader(), None);

        // With the survivor away they found nothing.
        shard.world.kill(survivor);
        shard.replace_disks(&[first, second]);
        sleep(LONG).await;
        assert_eq!(shard.leader(), None);

        shard.restore_as_a_shard(&[0, 1, 2]);
        shard.converge().await;
    });
}

#[test]
fn a_leader_whose_disk_stalls_gives_way_and_knows_its_successor() {
    play(1, 3, 3, async |shard| {
        let [old, ..] = shard.roles::<3>();
        shard.world.strike(old, Fault::DiskStall, seconds(10));
        sleep(seconds(6)).await;
        let new = shard.leader().unwrap();
        assert_ne!(new, old);
        assert_eq!(shard.world.list_members(old).await.unwrap().leader, Some(format!("n{new}")));
        assert_eq!(shard.readiness(old), Err(NotReady::DiskStalled));

        shard.write(10).await;
        shard.converge().await;
        shard.until("it is ready again", || shard.readiness(old).is_ok()).await;
    });
}
