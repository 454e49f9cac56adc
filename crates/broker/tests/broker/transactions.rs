//! Half messages, verdicts and check-backs.

use std::io;
use std::sync::Arc;

use ogive_broker::{BackgroundTask, ReplicationMode, Sends, Verdict};
use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_model::message::property::{CHECK_IMMUNITY_SECONDS, CHECKS, DELAY_MS, UNIQUE_ID};
use ogive_model::name::UNDECIDED_TOPIC;
use ogive_model::{ErrorKind, Offset, TopicSettings};
use ogive_node::{Flush, Settings};
use tokio::runtime::Handle;

use crate::machine::TestClock;
use crate::one_thread::{OneThread, Tasks};
use crate::rig::{Client, NOTHING, PRODUCERS, Rig, TOPIC, kind, message, to_queue};

/// The count that each check carried.
fn checks(producer: &Client) -> Vec<String> {
    producer.inbox.checks.lock().iter().map(|half| half.property(CHECKS).unwrap().into()).collect()
}

#[tokio::test]
async fn the_first_verdict_wins_also_across_a_kill() {
    let mut rig = Rig::new().await;
    let committed = rig.send_half("committed", &[]).await;
    let rolled_back = rig.send_half("rolled back", &[]).await;
    rig.kill_and_restart();
    assert_eq!(rig.bodies().await, NOTHING);
    rig.verdict(committed, Verdict::Commit).await.unwrap();
    rig.verdict(rolled_back, Verdict::Rollback).await.unwrap();
    rig.kill_and_restart();
    for half in [committed, rolled_back] {
        for late in [Verdict::Commit, Verdict::Rollback] {
            assert_eq!(kind(rig.verdict(half, late).await), ErrorKind::TooLate);
        }
    }
    assert_eq!(rig.bodies().await, ["committed"]);
}

#[tokio::test]
async fn of_two_commits_at_once_only_one_delivers() {
    let rig = Rig::new().await;
    for _ in 0..20 {
        let half = rig.send_half("once", &[]).await;
        let (first, second) = tokio::join!(rig.verdict(half, Verdict::Commit), rig.verdict(half, Verdict::Commit));
        assert_ne!(first.is_ok(), second.is_ok());
    }
    assert_eq!(rig.bodies().await.len(), 20);
}

#[tokio::test]
async fn a_verdict_must_name_the_right_group_and_message() {
    let rig = Rig::new().await;
    let half = rig.send_half("half", &[(UNIQUE_ID, "id")]).await;
    let decide = async |position, group, id| {
        rig.transactions().decide(&rig.client, position, group, &[id], Verdict::Commit).await
    };
    assert_eq!(kind(decide(half, "strangers", "id").await), ErrorKind::Forbidden);
    assert_eq!(kind(decide(half, PRODUCERS, "another").await), ErrorKind::Invalid);
    assert_eq!(kind(decide(half + 1, PRODUCERS, "id").await), ErrorKind::TooLate);
    decide(half, PRODUCERS, "id").await.unwrap();
}

#[tokio::test]
async fn a_producer_is_asked_after_the_timeout_and_then_at_each_interval() {
    let rig = Rig::new().await;
    let producer = rig.join("producer", None).await;
    let half = rig.send_half("half", &[]).await;
    for (wait_ms, count) in [(5999, 0), (1, 1), (29_999, 1), (1, 2)] {
        rig.pass(wait_ms).await;
        assert_eq!(checks(&producer), ["1", "2"][..count]);
    }
    assert_eq!(producer.inbox.checks.lock()[0].stamp.position, half);
    rig.verdict(half, Verdict::Rollback).await.unwrap();
    rig.pass(30_000).await;
    assert_eq!(checks(&producer).len(), 2);
}

#[tokio::test]
async fn a_message_may_set_its_own_first_check_and_producers_take_turns() {
    let rig = Rig::new().await;
    let producers = [rig.join("a", None).await, rig.join("b", None).await];
    rig.send_half("half", &[(CHECK_IMMUNITY_SECONDS, "1")]).await;
    rig.pass(1000).await;
    rig.pass(30_000).await;
    assert_eq!(producers.map(|producer| checks(&producer).len()), [1, 1]);
}

#[tokio::test]
async fn one_that_runs_out_of_checks_is_listed_once_and_can_still_be_decided() {
    let mut rig = Rig::with(|settings| settings.transaction_check_max = 2).await;
    let half = rig.send_half("half", &[]).await;
    for _without_a_producer in 0..3 {
        rig.pass(30_000).await;
    }
    for expected in [&["1"][..], &["2"], &[], &[]] {
        let producer = rig.join("producer", None).await;
        rig.pass(30_000).await;
        assert_eq!(checks(&producer), expected);
        rig.kill_and_restart();
    }
    assert_eq!(Vec::from_iter(rig.read(UNDECIDED_TOPIC).await.into_iter().map(|listed| listed.body)), ["half"]);
    rig.verdict(half, Verdict::Commit).await.unwrap();
    assert_eq!(rig.bodies().await, ["half"]);
}

#[tokio::test(start_paused = true)]
async fn one_that_is_given_up_as_the_disk_fills_is_still_listed_once() {
    let disk = FaultyDisk::new(0);
    let clock = Arc::<TestClock>::default();
    let settings = Settings { flush: Flush::Sync, transaction_check_max: 0, ..Settings::default() };
    let threads = OneThread::new(Handle::current(), Tasks::OnlyThoseOfWrites);
    let shard = threads.open(&disk, settings, ReplicationMode::Master, clock.clone()).unwrap();
    shard.topics().put(TopicSettings::new(TOPIC, 1)).await.unwrap();
    let mut sends = Sends::default();
    let half = message(TOPIC, b"half", "TRAN_MSG\x01true\x02PGROUP\x01p");
    shard.producer().add(&mut sends, &half, to_queue(0), None).unwrap();
    shard.producer().send(sends).await.unwrap();
    disk.fail_next(Call::Write, ".log", io::ErrorKind::StorageFull);
    for _ in 0..2 {
        clock.advance(30_000);
        shard.background().run_once(BackgroundTask::Scheduler).await.unwrap();
        assert_eq!(shard.lookup().bounds(UNDECIDED_TOPIC, 0), Offset(0)..Offset(1));
    }
}

#[tokio::test]
async fn a_delay_counts_from_the_commit() {
    let rig = Rig::new().await;
    let half = rig.send_half("half", &[(DELAY_MS, "100")]).await;
    rig.pass(500).await;
    rig.verdict(half, Verdict::Commit).await.unwrap();
    rig.pass(99).await;
    assert_eq!(rig.bodies().await, NOTHING);
    rig.pass(1).await;
    assert_eq!(rig.bodies().await, ["half"]);
}
