//! Old messages are deleted, and nothing else is.

use std::sync::atomic::Ordering::SeqCst;

use ogive_broker::{Outcome, Pulled, Verdict};
use ogive_protocol::property::DELAY_SECONDS;

use crate::rig::{HOUR_MS, Rig, TOPIC, eventually, pull};

fn segments(rig: &Rig) -> usize {
    rig.stats().unwrap().totals.segments
}

#[tokio::test]
async fn messages_expire_by_age_even_on_a_quiet_broker() {
    let rig = Rig::new().await;
    rig.send("old", &[]).await;
    rig.roll().await;
    rig.clock.advance(HOUR_MS);
    rig.send("young", &[]).await;
    rig.clock.advance(72 * HOUR_MS);
    eventually("the first segment was deleted", || rig.stats().unwrap().positions.first > 0).await;
    assert_eq!(rig.pull(pull(0, 0)).await, Pulled { outcome: Outcome::Moved, next: 1, bounds: 1..2, next_node: 0 });
    assert_eq!(rig.bodies().await, ["young"]);

    rig.clock.advance(1);
    eventually("all expired", || rig.bounds(TOPIC, 0) == (2..2) && segments(&rig) == 1).await;
    assert_eq!(rig.send("new", &[]).await.offset, 2);
}

#[tokio::test]
async fn a_timer_and_a_half_message_outlive_retention_and_then_let_go() {
    let rig = Rig::with(|settings| settings.retention /= 72).await;
    rig.send("timer", &[(DELAY_SECONDS, "7200")]).await;
    rig.roll().await;
    let half = rig.send_half("half", &[]).await;
    rig.roll().await;
    rig.clock.advance(HOUR_MS + 1);
    eventually("only two old segments were left", || rig.bounds("filler", 0) == (4..4) && segments(&rig) == 3).await;
    rig.pass(HOUR_MS).await;
    rig.verdict(half, Verdict::Commit).await.unwrap();
    eventually("those were deleted", || rig.stats().unwrap().positions.first > half).await;
    assert_eq!(rig.bodies().await, ["timer", "half"]);
}

#[tokio::test]
async fn a_filling_disk_costs_young_messages_only_if_that_was_asked_for() {
    let (keeping, evicting) = (Rig::new().await, Rig::with(|settings| settings.evict = true).await);
    for rig in [&keeping, &evicting] {
        rig.send("young", &[]).await;
        rig.roll().await;
        rig.faults.used_percent.store(86, SeqCst);
    }
    eventually("a segment was evicted", || evicting.stats().unwrap().positions.first > 0).await;
    assert_eq!((keeping.bounds(TOPIC, 0), evicting.bounds(TOPIC, 0)), (0..1, 1..1));
}
