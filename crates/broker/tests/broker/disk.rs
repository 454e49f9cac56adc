//! A disk that is full, slow or failing never leads to a false acknowledgement.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use ogive_broker::{Durability, Pull, Sends, Shard, Verdict};
use ogive_model::message::property::UNIQUE_ID;
use ogive_model::{ErrorKind, Offset, Position, TopicSettings};
use ogive_node::Flush;

use crate::machine::Mode;
use crate::rig::{GROUP, HOUR_MS, Rig, TOPIC, ends_after, eventually, found, kind, message, pull, to_queue};

#[tokio::test]
async fn a_nearly_full_disk_refuses_sends_while_the_broker_is_drained() {
    let rig = Rig::new().await;
    let stored = rig.send("before", &[]).await;
    let half = rig.send_half("half", &[]).await;
    let takes_sends = || !matches!(rig.producer().send(Sends::default()).now_or_never(), Some(Err(_)));
    rig.faults.used_percent.store(91, SeqCst);
    eventually("sends were refused", || !takes_sends()).await;
    let refusal = rig.try_send(0, "refused", &[]).await.unwrap_err();
    assert!(refusal.kind == ErrorKind::Unavailable && refusal.text.contains("91% full"), "{refusal}");

    assert_eq!(found(&rig.pull(Pull { commit: Some(Offset(1)), ..pull(0, 0) }).await), ["before"]);
    rig.offsets().persist(&rig.client).await.unwrap();
    rig.retries().retry(&rig.client, GROUP, stored.position, 0, None).await.unwrap();
    rig.verdict(half, Verdict::Commit).await.unwrap();

    rig.faults.used_percent.store(89, SeqCst);
    eventually("sends were accepted", takes_sends).await;
    rig.send("after", &[]).await;
    assert_eq!(rig.bodies().await, ["before", "half", "after"]);
}

#[tokio::test]
async fn writing_resumes_after_the_disk_had_no_space_at_all() {
    let mut rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+dedup.window", "1m")]).await.unwrap();
    rig.send("before", &[]).await;
    rig.faults.writes.set(Mode::Fails(io::ErrorKind::StorageFull));
    assert_eq!(kind(rig.try_send(0, "in doubt", &[(UNIQUE_ID, "id")]).await), ErrorKind::Failed);
    assert_eq!(kind(rig.try_send(0, "in doubt", &[(UNIQUE_ID, "id")]).await), ErrorKind::Unavailable);
    assert_eq!(rig.bodies().await, ["before"]);

    rig.faults.writes.set(Mode::Works);
    rig.send("in doubt", &[(UNIQUE_ID, "id")]).await;
    rig.kill_and_restart();
    assert_eq!(rig.bodies().await, ["before", "in doubt"]);
}

#[tokio::test]
async fn after_a_failed_sync_nothing_is_acknowledged_or_delivered_until_a_restart() {
    let mut rig = Rig::new().await;
    rig.send("before", &[]).await;
    rig.faults.syncs.set(Mode::Fails(io::ErrorKind::Other));
    assert_eq!(kind(rig.try_send(0, "in doubt", &[]).await), ErrorKind::Failed);
    rig.faults.syncs.set(Mode::Works);
    assert_eq!(kind(rig.try_send(0, "refused", &[]).await), ErrorKind::Unavailable);
    assert_eq!(rig.bodies().await, ["before"]);

    rig.kill_and_restart();
    rig.send("after", &[]).await;
    assert_eq!(rig.bodies().await, ["before", "in doubt", "after"]);
}

#[tokio::test]
async fn a_send_and_its_duplicate_wait_for_the_sync() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+dedup.window", "1m")]).await.unwrap();
    rig.faults.syncs.set(Mode::Hangs);
    let id = [(UNIQUE_ID, "id")];
    let duplicate = async {
        eventually("the sync began", || rig.faults.syncs.is_hanging()).await;
        ends_after(rig.send("duplicate", &id), async {
            assert_eq!(rig.bounds(TOPIC, 0), 0..0);
            rig.faults.syncs.set(Mode::Works);
        })
        .await
    };
    let (first, duplicate) = tokio::join!(biased; rig.send("first", &id), duplicate);
    assert_eq!(first, duplicate);
}

#[tokio::test]
async fn a_sync_that_takes_too_long_is_answered_with_doubt() {
    let rig = Rig::new().await;
    rig.faults.syncs.set(Mode::Hangs);
    let doubting = rig.start_send(&message(TOPIC, b"slow", ""), to_queue(0));
    let certain = rig.set_topic("other", &[]);
    eventually("both were decided", || rig.topics().get("other").is_ok()).await;
    rig.clock.advance(5000);
    let logged = doubting.logged().await.unwrap();
    assert_eq!(logged.durability, Durability::FlushTimedOut);
    assert!(logged.value.last_position() < Some(logged.end) && logged.end > Shard::committed(&rig));
    assert_eq!((kind(certain.await), rig.bounds(TOPIC, 0)), (ErrorKind::Failed, 0..0));

    rig.faults.syncs.set(Mode::Works);
    eventually("it was committed after all", || rig.bounds(TOPIC, 0) == (0..1)).await;
}

#[tokio::test]
async fn a_send_says_that_it_is_committed_and_how_far_a_replica_must_have_the_log() {
    let rig = Rig::new().await;
    let logged = rig.start_send(&message(TOPIC, b"safe", ""), to_queue(0)).logged().await.unwrap();
    assert_eq!(logged.durability, Durability::Committed);
    assert!(logged.value.last_position().unwrap() < logged.end);
    assert_eq!((rig.written(), Shard::committed(&rig)), (logged.end, logged.end));
}

#[tokio::test]
async fn asynchronous_flush_acknowledges_without_the_sync_and_syncs_later() {
    let rig = Rig::with(|settings| settings.flush = Flush::Async).await;
    rig.faults.syncs.set(Mode::Hangs);
    let stored = rig.send("written", &[]).await;
    assert_eq!(rig.bodies().await, ["written"]);
    rig.faults.syncs.set(Mode::Works);
    eventually("it was flushed", || rig.stats().get().unwrap().positions.flushed > stored.position).await;
}

#[tokio::test]
async fn closing_carries_out_queued_writes_and_refuses_later_ones() {
    let rig = Rig::new().await;
    let queued = rig.start_send(&message(TOPIC, b"", ""), to_queue(0));
    rig.close().await.unwrap();
    assert!(queued.await.is_ok());
    assert_eq!(kind(rig.try_send(0, "late", &[]).await), ErrorKind::Unavailable);
}

/// Holds the sequencer in a write, so that what follows queues up behind it.
async fn hold_sequencer(rig: &Rig) {
    rig.faults.writes.set(Mode::Hangs);
    drop(rig.start_send(&message(TOPIC, b"", ""), to_queue(0)));
    eventually("the write began", || rig.faults.writes.is_hanging()).await;
}

#[tokio::test]
async fn small_requests_that_log_much_are_spread_over_frames() {
    let rig = Rig::new().await;
    let config =
        |is_ordered| TopicSettings { is_ordered, filter_type: "x".repeat(14 << 20), ..TopicSettings::new("wide", 1) };
    hold_sequencer(&rig).await;
    let queued = [true, false, true, false, true].map(|order| rig.topics().put(config(order)));
    rig.faults.writes.set(Mode::Works);
    for request in queued {
        request.logged().await.unwrap();
    }
    assert!(rig.written() > Position(5 * (14 << 20)));
    assert_eq!(rig.send("still writing", &[]).await.offset, Offset(1));
}

#[tokio::test]
async fn expiry_does_not_keep_a_backlog_of_sends_waiting_for_a_seal() {
    let rig = Rig::new().await;
    rig.send("old", &[]).await;
    rig.roll().await;
    rig.clock.advance(HOUR_MS);
    rig.roll().await;
    hold_sequencer(&rig).await;
    let frame = vec![0; 300 << 10];
    let backlog = [(); 6].map(|()| rig.start_send(&message(TOPIC, &frame, ""), to_queue(0)));
    rig.clock.advance(72 * HOUR_MS);
    // Long enough for the trim to be queued behind them.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    rig.faults.writes.set(Mode::Works);
    for send in backlog {
        assert_eq!(send.await.err(), None);
    }
    eventually("the old message expired", || rig.bounds(TOPIC, 0).start > 0).await;
}
