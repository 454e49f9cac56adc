//! The wall clock jumps a year. Nothing is deleted early, and nothing waits for it to come back.

use ogive_broker::BackgroundTask;
use ogive_model::message::property::{EXPIRES_AFTER_MS, UNIQUE_ID};
use ogive_model::name::retry_topic;

use crate::machine::START_MS;
use crate::pops::{INVISIBLE_MS, acknowledge, pop, request};
use crate::retention::sweep;
use crate::rig::{GROUP, HOUR_MS, Properties, Rig, TOPIC, eventually};

const YEAR_MS: i64 = 365 * 24 * HOUR_MS as i64;

/// One message is sent before the jumps and one a day later, after them. Each must last three days.
async fn check_retention(attributes: Properties<'_>, jumps_ms: &[i64], restarts: bool) {
    let mut rig = Rig::new().await;
    rig.set_topic(TOPIC, attributes).await.unwrap();
    rig.send("first", &[]).await;
    rig.roll().await;
    rig.clock.advance(24 * HOUR_MS);
    rig.roll().await;
    for jump_ms in jumps_ms {
        if restarts {
            rig.close().await.unwrap();
        }
        rig.clock.jump(*jump_ms);
        if restarts {
            rig.kill_and_restart();
        }
        _ = rig.retention().delete_expired(&rig.client).await;
        rig.roll().await;
    }
    rig.send("second", &[]).await;
    rig.roll().await;
    rig.restart();
    sweep(&rig).await;
    let stored_ms = rig.read(TOPIC).await[1].stamp.stored_ms;
    assert_eq!(stored_ms, START_MS + 24 * HOUR_MS as i64 + jumps_ms.iter().sum::<i64>());
    for (hours, start) in [(47, 0), (2, 1), (22, 1), (2, 2)] {
        rig.clock.advance(hours * HOUR_MS);
        sweep(&rig).await;
        eventually("it expired", || rig.bounds(TOPIC, 0).start >= start).await;
        assert_eq!(rig.bounds(TOPIC, 0).start, start, "{attributes:?} after {jumps_ms:?}");
    }
}

#[tokio::test]
async fn messages_are_kept_for_their_time_and_no_longer() {
    for jumps_ms in [&[YEAR_MS][..], &[-YEAR_MS], &[YEAR_MS, -YEAR_MS], &[-YEAR_MS, YEAR_MS]] {
        for restarts in [false, true] {
            check_retention(&[], jumps_ms, restarts).await;
            check_retention(&[("+retention.age", "72h")], jumps_ms, restarts).await;
        }
    }
}

#[tokio::test]
async fn the_last_messages_expire_when_the_clock_was_put_back_between_them() {
    let rig = Rig::new().await;
    rig.send("first", &[]).await;
    rig.clock.jump(-YEAR_MS);
    rig.send("second", &[]).await;
    rig.clock.advance(73 * HOUR_MS);
    sweep(&rig).await;
    eventually("both expired", || rig.bounds(TOPIC, 0) == (2..2)).await;
}

#[tokio::test]
async fn expiry_leases_checks_and_windows_go_by_the_time_that_has_passed() {
    for jump_ms in [YEAR_MS, -YEAR_MS] {
        let rig = Rig::new().await;
        rig.set_topic(TOPIC, &[("+message.expiry", "1m"), ("+dedup.window", "30s")]).await.unwrap();
        let producer = rig.join("producer", None).await;
        let first = rig.send("0", &[(UNIQUE_ID, "id")]).await;
        rig.send("1", &[]).await;
        rig.send_half("half", &[]).await;
        let leased = pop(&rig, request()).await;

        rig.clock.jump(jump_ms);
        assert_eq!(rig.bodies().await, ["0", "1"]);
        assert_eq!(rig.send("again", &[(UNIQUE_ID, "id")]).await, first);
        assert_eq!(pop(&rig, request()).await.len(), 0);
        acknowledge(&rig, leased[0].1).await.unwrap();
        rig.pass(INVISIBLE_MS).await;
        assert_eq!(pop(&rig, request()).await.len(), 1);
        eventually("the producer was asked", || !producer.inbox.checks.lock().is_empty()).await;
        rig.clock.advance(50_000);
        rig.send("later", &[(UNIQUE_ID, "id")]).await;
        assert_eq!(rig.bodies().await, ["later"]);
    }
}

#[tokio::test]
async fn a_pop_that_is_the_first_to_meet_the_jump_keeps_each_expiry() {
    for jump_ms in [YEAR_MS, -YEAR_MS] {
        let rig = Rig::new().await;
        rig.send("0", &[(EXPIRES_AFTER_MS, &(INVISIBLE_MS + 1).to_string())]).await;
        rig.clock.jump(jump_ms);
        for expected in [1, 1, 0] {
            assert_eq!(pop(&rig, request()).await.len(), expected, "after {jump_ms}");
            rig.clock.advance(INVISIBLE_MS);
        }
    }
}

#[tokio::test]
async fn a_retry_that_waits_through_the_jump_expires_with_its_message() {
    for jump_ms in [YEAR_MS, -YEAR_MS] {
        let rig = Rig::new().await;
        let position = rig.send("fails", &[(EXPIRES_AFTER_MS, "15000")]).await.position;
        // Timers follow the clock, so one that is put back has to come forward again.
        rig.clock.jump(jump_ms.min(0));
        rig.retries().retry(&rig.client, GROUP, position, 0, None).await.unwrap();
        rig.clock.jump(YEAR_MS);
        rig.pass(0).await;
        rig.clock.advance(14_999);
        assert_eq!(rig.read(&retry_topic(GROUP)).await.len(), 1, "after {jump_ms}");
        rig.clock.advance(1);
        assert_eq!(rig.read(&retry_topic(GROUP)).await.len(), 0, "after {jump_ms}");
    }
}

#[tokio::test]
async fn a_jump_brings_no_check_of_a_transaction_forward() {
    let rig = Rig::new().await;
    let producer = rig.join("producer", None).await;
    rig.send_half("half", &[]).await;
    rig.clock.jump(YEAR_MS);
    rig.background().run_once(BackgroundTask::Scheduler).await.unwrap();
    assert_eq!(producer.inbox.checks.lock().len(), 0);
    rig.pass(6000).await;
    assert_eq!(producer.inbox.checks.lock().len(), 1);
}
