//! Half messages, verdicts and check-backs.

use std::io::ErrorKind;
use std::sync::Arc;

use ogive_broker::{Broker, Cause, Chore, Client, Flush, Sends, Settings, Verdict};
use ogive_faulty_disk::{Call, FaultyDisk};
use ogive_protocol::body::TopicConfig;
use ogive_protocol::name::UNDECIDED_TOPIC;
use ogive_protocol::property::{CHECK_IMMUNITY_SECONDS, CHECKS, DELAY_MS, UNIQUE_ID};
use ogive_store::Options;

use crate::machine::TestClock;
use crate::rig::{NOTHING, PRODUCERS, Rig, TOPIC, cause, inbox, message, to_queue};

/// The count that each check carried.
fn checks(producer: &Client) -> Vec<String> {
    inbox(producer).checks.lock().iter().map(|half| half.property(CHECKS).unwrap().into()).collect()
}

#[tokio::test]
async fn the_first_verdict_wins_also_across_a_kill() {
    let mut rig = Rig::new().await;
    let (committed, rolled_back) = (rig.send_half("committed", &[]).await, rig.send_half("rolled back", &[]).await);
    rig.kill_and_restart();
    assert_eq!(rig.bodies().await, NOTHING);
    rig.verdict(committed, Verdict::Commit).await.unwrap();
    rig.verdict(rolled_back, Verdict::Rollback).await.unwrap();
    rig.kill_and_restart();
    for half in [committed, rolled_back] {
        for late in [Verdict::Commit, Verdict::Rollback] {
            assert_eq!(cause(rig.verdict(half, late).await), Cause::TooLate);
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
    let decide = async |position, group, id| rig.decide(&rig.client, position, group, &[id], Verdict::Commit).await;
    assert_eq!(cause(decide(half, "strangers", "id").await), Cause::Forbidden);
    assert_eq!(cause(decide(half, PRODUCERS, "another").await), Cause::Invalid);
    assert_eq!(cause(decide(half + 1, PRODUCERS, "id").await), Cause::TooLate);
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
    assert_eq!(inbox(&producer).checks.lock()[0].stamp.position, half);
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

#[test]
fn one_that_is_given_up_as_the_disk_fills_is_still_listed_once() {
    let (disk, clock) = (FaultyDisk::new(0), Arc::<TestClock>::default());
    let settings = Settings { flush: Flush::Sync, transaction_check_max: 0, ..Settings::default() };
    let options = Options { segment_bytes: 8 << 10, ..Options::new("/data") };
    let broker = Broker::open_by_hand(settings, Arc::new(disk.clone()), &options, clock.clone()).unwrap();
    drop(broker.put_topic(TopicConfig::new(TOPIC, 1)));
    let mut sends = Sends::default();
    sends.push(&broker, &message(TOPIC, b"half", "TRAN_MSG\x01true\x02PGROUP\x01p"), to_queue(0)).unwrap();
    drop(broker.send(sends).unwrap());
    disk.fail_next(Call::Write, ".log", ErrorKind::StorageFull);
    for _ in 0..2 {
        clock.advance(30_000);
        broker.run(Chore::Scheduler).unwrap();
        assert_eq!(broker.bounds(UNDECIDED_TOPIC, 0), 0..1);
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
