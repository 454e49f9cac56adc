//! Nodes and shards that start from backups, beside what is left of the shard that these are of.

use ogive_cluster::Unfit;
use ogive_service::health::NotReady;
use tokio::time::sleep;

use super::{LONG, play};
use crate::machine::{FOLDER, log_end};
use crate::time::{now, pause, seconds};

/// The restored node has acknowledged writes that only it and the leader had.
#[test]
fn a_restored_node_elects_no_leader_that_lacks_what_it_acknowledged() {
    play(1, 3, 3, async |shard| {
        let world = shard.world;
        let [leader, restored, behind] = shard.roles();
        let backup = world.back_up(restored);
        world.kill(behind);
        shard.write(5).await;
        world.kill(leader);
        world.restore(restored, &backup);
        shard.start(&[restored, behind]);
        sleep(LONG).await;
        assert_eq!(shard.leader(), None);

        shard.start(&[leader]);
        shard.converge().await;
    });
}

/// Each node has a backup of another time, or only one has any. Nodes crash while they find each other.
#[test]
fn a_restored_shard_goes_on_from_its_longest_log() {
    play(2, 3, 3, async |shard| {
        let world = shard.world;
        let mut nodes = [0, 1, 2];
        fastrand::shuffle(&mut nodes);
        let mut backups = Vec::new();
        for node in nodes {
            shard.write(fastrand::usize(..10)).await;
            shard.converge().await;
            backups.push(world.back_up(node));
        }
        for (node, backup) in nodes.iter().zip(&backups) {
            world.restore(*node, backup);
        }
        if fastrand::bool() {
            world.wipe(nodes[0]);
            world.wipe(nodes[1]);
        }

        shard.restore_as_a_shard(&nodes);
        for _ in 0..fastrand::usize(..4) {
            pause(0..2000).await;
            let victims = fastrand::choose_multiple(0..3, fastrand::usize(1..=3));
            for victim in &victims {
                world.crash(*victim);
            }
            shard.start(&victims);
        }
        shard.converge().await;
    });
}

/// The folder goes back to when it had the plan, after it has acknowledged writes that only it and the leader had.
#[test]
fn a_folder_that_still_has_its_restore_plan_does_not_vote_in_a_shard_that_has_begun() {
    play(1, 3, 3, async |shard| {
        let world = shard.world;
        let backup = world.back_up(0);
        shard.restore_as_a_shard(&[0, 1, 2]);
        shard.converge().await;
        let [leader, set_back, behind] = shard.roles();
        world.kill(behind);
        shard.write(5).await;
        world.kill(leader);
        world.restore(set_back, &backup);
        world.order_restore(set_back, &[0, 1, 2]);

        world.may_fail.set(Some(set_back));
        shard.start(&[set_back, behind]);
        sleep(LONG).await;
        assert_eq!(shard.leader(), None);

        shard.start(&[leader]);
        shard.replace_disks(&[set_back]);
        shard.converge().await;
    });
}

/// The node that was emptied first has heard the term of the one that was still restored.
#[test]
fn nodes_that_were_restored_by_mistake_return_once_emptied() {
    play(1, 5, 5, async |shard| {
        let [leader, _, _, first, second] = shard.roles();
        shard.restore_as_a_shard(&[first, second]);
        for node in [first, second] {
            sleep(LONG).await;
            shard.replace_disks(&[node]);
        }
        shard.world.regard_as_leader(leader);
        shard.converge().await;
    });
}

/// The node that is left out may stand for election before it is added, or may be a copy that has no vote.
#[test]
fn a_node_that_a_restore_left_out_stops_and_keeps_its_log() {
    play(2, 3, 3, async |shard| {
        let world = shard.world;
        let [left_out, first, second] = shard.roles();
        world.kill(left_out);
        if fastrand::bool() {
            world.edit_offline(left_out, |store| ogive_cluster::forget_vote(store).unwrap());
        }
        shard.restore_as_a_shard(&[first, second]);
        shard.write(1).await;
        let before = log_end(&world.disk(left_out), FOLDER);
        world.may_fail.set(Some(left_out));
        shard.start(&[left_out]);
        pause(0..5000).await;

        let added = world.add_member(shard.leader().unwrap(), left_out).await;
        assert!(!added.unwrap().is_ok());
        shard.until("it has stopped", || world.node(left_out).failure.is_some()).await;
        let failure = world.node(left_out).failure.clone().unwrap();
        assert!(failure.contains("restored without it"), "{failure}");
        assert_eq!(log_end(&world.disk(left_out), FOLDER), before);
    });
}

/// The leader goes on calling the follower, which has kept its name and its address.
#[test]
fn a_running_shard_takes_no_term_from_one_that_was_restored() {
    play(1, 3, 3, async |shard| {
        let world = shard.world;
        let [leader, _, follower] = shard.roles();
        // By then retention has no more to log.
        sleep(seconds(3)).await;
        let before = log_end(&world.disk(leader), FOLDER);
        let since = now();
        shard.restore_as_a_shard(&[follower]);
        sleep(LONG).await;

        assert!(world.node(follower).leading_since.contains_key(&0));
        assert!(world.node(leader).leading_since.get(&0).is_some_and(|at| *at < since));
        assert!(!matches!(shard.readiness(leader), Err(NotReady::Leaving(_))));
        assert_eq!(log_end(&world.disk(leader), FOLDER), before);

        shard.replace_disks(&[follower]);
        world.regard_as_leader(leader);
        shard.converge().await;
    });
}

/// The old leader goes on calling the two others, and would have its majority back with either.
#[test]
fn restored_nodes_do_not_follow_their_old_leader() {
    play(1, 3, 3, async |shard| {
        let [old, first, second] = shard.roles();
        sleep(seconds(3)).await;
        let before = log_end(&shard.world.disk(old), FOLDER);
        shard.restore_as_a_shard(&[first, second]);
        sleep(LONG).await;
        shard.write(1).await;
        sleep(LONG).await;

        assert_ne!(shard.leader().unwrap(), old);
        shard.converge_on(&[first, second]).await;
        assert_eq!(shard.readiness(old), Err(NotReady::Leaving(Unfit::Removed)));
        assert_eq!(log_end(&shard.world.disk(old), FOLDER), before);
    });
}
