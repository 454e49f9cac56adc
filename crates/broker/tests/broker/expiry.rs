//! A message past its expiry reaches no group, by any way.

use ogive_broker::{Outcome, Pop};
use ogive_model::message::property::{DELAY_SECONDS, EXPIRES_AFTER_MS, EXPIRES_AT_MS};
use ogive_model::{ErrorKind, Offset, name};

use crate::machine::START_MS;
use crate::pops::{INVISIBLE_MS, bodies, pop, request};
use crate::rig::{GROUP, NOTHING, Rig, TOPIC, kind, pull};

#[tokio::test]
async fn the_earliest_limit_counts_and_a_consumer_moves_past_the_expired() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+message.expiry", "3s")]).await.unwrap();
    rig.send("after", &[(EXPIRES_AFTER_MS, "1000")]).await;
    rig.send("at", &[(EXPIRES_AT_MS, &(START_MS + 2000).to_string())]).await;
    rig.send("topic", &[(EXPIRES_AFTER_MS, "9000")]).await;
    rig.clock.advance(999);
    for (millis, left) in [(1, &["after", "at", "topic"][..]), (1000, &["at", "topic"]), (1000, &["topic"])] {
        assert_eq!(rig.bodies().await, left);
        rig.clock.advance(millis);
    }
    let pulled = rig.pull(pull(0, 0)).await;
    assert_eq!((pulled.outcome, pulled.next, pulled.bounds), (Outcome::Skipped, Offset(3), Offset(0)..Offset(3)));
}

#[tokio::test]
async fn a_messages_own_limit_needs_no_setting_and_starts_when_it_is_due() {
    let mut rig = Rig::new().await;
    assert_eq!(kind(rig.try_send(0, "", &[(EXPIRES_AFTER_MS, "1s")]).await), ErrorKind::BadMessage);
    rig.send("lasts", &[]).await;
    rig.send("delayed", &[(EXPIRES_AFTER_MS, "1000"), (DELAY_SECONDS, "60")]).await;
    rig.pass(60_000).await;
    rig.restart();
    assert_eq!(rig.bodies().await, ["lasts", "delayed"]);
    rig.clock.advance(1000);
    assert_eq!(rig.bodies().await, ["lasts"]);
}

#[tokio::test]
async fn a_retry_expires_with_its_message_and_a_dead_letter_never() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+message.expiry", "15s")]).await.unwrap();
    let position = rig.send("fails", &[]).await.position;
    for level in [0, -1] {
        rig.retries().retry(&rig.client, GROUP, position, level, None).await.unwrap();
    }
    rig.pass(10_000).await;
    assert_eq!(rig.read(&name::retry_topic(GROUP)).await.len(), 1);
    rig.clock.advance(5000);
    assert_eq!(rig.read(&name::retry_topic(GROUP)).await.len(), 0);
    assert_eq!(rig.read(&name::dead_letter_topic(GROUP)).await.len(), 1);
}

#[tokio::test]
async fn a_pop_gives_none_that_expired_while_it_waited_or_was_leased() {
    let rig = Rig::new().await;
    rig.send_many(0, 2, &[(EXPIRES_AFTER_MS, "5000")]).await;
    rig.send("lasts", &[]).await;
    assert_eq!(bodies(&pop(&rig, Pop { max_messages: 1, ..request() }).await), ["0"]);
    rig.clock.advance(INVISIBLE_MS);
    assert_eq!(bodies(&pop(&rig, request()).await), ["lasts"]);
    assert_eq!(rig.committed()[0], Some(2));
    assert_eq!(bodies(&pop(&rig, Pop { group: "late".into(), ..request() }).await), ["lasts"]);
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
}
