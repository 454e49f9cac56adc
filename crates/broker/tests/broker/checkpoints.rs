//! Every kind of state outlives the part of the log that recorded it.

use std::time::Duration;

use ogive_broker::{Outcome, Pull, Reset, Target, Verdict};
use ogive_model::message::property::{DELAY_SECONDS, UNIQUE_ID};
use ogive_model::{GroupSettings, Offset};

use crate::rig::{GROUP, Rig, TOPIC, eventually, pull};

#[tokio::test]
async fn all_state_survives_the_deletion_of_the_head_of_the_log() {
    let mut rig = Rig::with(|settings| settings.retention = Duration::from_secs(10)).await;
    rig.set_topic(TOPIC, &[("+dedup.window", "1h")]).await.unwrap();
    rig.groups().put(GroupSettings { max_retries: 3, ..GroupSettings::new(GROUP) }).await.unwrap();
    let first = rig.send("expires", &[(UNIQUE_ID, "id")]).await;
    rig.commit(0, 1);
    rig.offsets()
        .reset(
            &rig.client,
            Reset { group: GROUP, topic: TOPIC, queue: Some(1), target: Target::Offset(Offset(0)), force: true },
        )
        .await
        .unwrap();
    assert!(rig.claim("holder").await);
    let decided = rig.send_half("decided", &[]).await;
    rig.verdict(decided, Verdict::Rollback).await.unwrap();
    rig.roll().await;

    // These keep their own segment, so they come after the head.
    let undecided = rig.send_half("undecided", &[]).await;
    rig.send("timer", &[(DELAY_SECONDS, "30")]).await;
    rig.send("recalled", &[(DELAY_SECONDS, "30"), (UNIQUE_ID, "recalled")]).await;
    rig.timers().recall(&rig.client, TOPIC, "recalled").await.unwrap();
    let topic = rig.topics().get(TOPIC).unwrap();
    rig.clock.advance(10_001);
    let is_head_gone = || rig.stats().get().unwrap().positions.first > decided && rig.bounds("filler", 0) == (2..2);
    eventually("the head was deleted", is_head_gone).await;
    rig.kill_and_restart();

    assert_eq!((rig.topics().get(TOPIC).unwrap(), rig.groups().get(GROUP).unwrap().max_retries), (topic, 3));
    assert_eq!((rig.bounds(TOPIC, 0), rig.committed()), (1..1, [Some(1), Some(0), None, None]));
    let not_followed = rig.pull(Pull { commit: Some(Offset(9)), ..pull(1, 0) }).await;
    assert_eq!(not_followed.outcome, Outcome::Moved);
    assert!(!rig.claim("other").await);
    assert_eq!(rig.send("repeat", &[(UNIQUE_ID, "id")]).await, first);
    assert_eq!(rig.stats().get().unwrap().undecided, 1);
    rig.pass(20_000).await;
    rig.verdict(undecided, Verdict::Commit).await.unwrap();
    assert_eq!(rig.bodies().await, ["timer", "undecided"]);
}

#[tokio::test]
async fn a_topics_number_is_not_used_again_after_a_checkpoint() {
    let mut rig = Rig::new().await;
    rig.roll().await;
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    rig.send("of the deleted topic", &[(DELAY_SECONDS, "1")]).await;
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.roll().await;
    rig.restart();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    rig.pass(1000).await;
    assert_eq!(rig.bounds(TOPIC, 0), 0..0);
}
