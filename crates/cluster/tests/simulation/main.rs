//! The real replication code and store, on a simulated network and faulty disks, on one thread and in simulated time.
//!
//! `OGIVE_SEEDS=1000` runs more seeds. `OGIVE_SEED=17` replays one, and with `--nocapture` prints what happened.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod clients;
mod cluster;
mod failover;
mod ledger;
mod network;
mod process;
mod replica;
mod restores;
mod scenarios;
mod seed;
mod slaves;

#[test]
fn a_shard_keeps_what_it_acknowledged_and_recovers() {
    seed::run_all(12, failover::run);
}

#[test]
fn a_lone_voter_goes_on_leading_while_nothing_is_written() {
    seed::run_all(1, failover::rest_alone);
}

#[test]
fn a_removal_that_would_leave_no_majority_is_refused() {
    seed::run_all(1, scenarios::remove_beside_a_dead_node);
}

#[test]
fn a_removed_leader_changes_no_members() {
    seed::run_all(1, scenarios::change_through_a_removed_leader);
}

#[test]
fn a_copy_replaces_a_longer_log() {
    seed::run_all(3, scenarios::copy_over_a_longer_log);
}

#[test]
fn blank_frames_bring_no_further_ones() {
    seed::run_all(3, scenarios::change_members_on_a_slow_disk);
}

#[test]
fn a_leaders_damage_is_patched_and_not_copied() {
    seed::run_all(1, scenarios::copy_from_a_damaged_leader);
}

#[test]
fn an_abandoned_copy_is_deleted_once_the_log_goes_on() {
    seed::run_all(1, scenarios::abandon_a_copy);
}

#[test]
fn a_copy_of_many_rounds_comes_to_an_end() {
    seed::run_all(1, scenarios::copy_slowly);
}

#[test]
fn a_voter_that_starts_empty_waits_for_every_other() {
    seed::run_all(1, scenarios::wipe_beside_a_silent_node);
}

#[test]
fn a_wiped_majority_waits_and_recovers_from_the_survivors_folder() {
    seed::run_all(1, scenarios::wipe_a_majority);
}

#[test]
fn a_restored_node_elects_no_leader_that_lacks_what_it_acknowledged() {
    seed::run_all(1, restores::restore_one_node);
}

#[test]
fn a_restored_shard_goes_on_from_its_longest_log() {
    seed::run_all(6, restores::restore_all_nodes);
}

#[test]
fn a_node_that_a_restore_left_out_stops_and_keeps_its_log() {
    seed::run_all(6, restores::add_a_node_that_a_restore_left_out);
}

#[test]
fn a_running_shard_takes_no_term_from_one_that_was_restored() {
    seed::run_all(2, restores::restore_a_follower_as_a_shard_of_its_own);
}

#[test]
fn restored_nodes_do_not_follow_their_old_leader() {
    seed::run_all(3, restores::restore_beside_a_running_leader);
}

#[test]
fn a_folder_that_still_has_its_restore_plan_does_not_vote_in_a_shard_that_has_begun() {
    seed::run_all(1, restores::go_back_to_before_the_restored_shards_start);
}

#[test]
fn nodes_that_were_restored_by_mistake_return_once_emptied() {
    seed::run_all(1, restores::undo_a_restore_node_by_node);
}

#[test]
fn a_leader_whose_disk_stalls_gives_way_and_knows_its_successor() {
    seed::run_all(2, scenarios::stall_the_leaders_disk);
}

#[test]
fn slaves_hold_what_their_master_confirmed_and_catch_up() {
    seed::run_all(8, slaves::run);
}

#[test]
fn nodes_register_and_find_each_other_through_a_name_server() {
    seed::run_all(2, clients::register_and_ask);
}

#[test]
fn a_relay_sends_again_only_what_was_turned_back_for_want_of_the_lead() {
    seed::run_all(1, clients::forward_to_a_reluctant_leader);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_seed_gives_the_same_trace_twice() {
    let [first, again, other] = [1, 1, 2].map(|seed| seed::run(seed, failover::run).unwrap());
    assert_eq!(first, again);
    assert_ne!(first, other);
}
