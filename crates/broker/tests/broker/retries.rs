//! Back-off, and the way to the dead-letter topic.

use ogive_broker::Destination;
use ogive_model::message::property::{DELAY_LEVEL, ORIGIN_ID, RETRY_TOPIC, UNIQUE_ID};
use ogive_model::message::{Message, property};
use ogive_model::{Backoff, BackoffKind, ErrorKind, ExponentialBackoff, GroupSettings, ListedBackoff, Position, name};

use crate::rig::{GROUP, Received, Rig, TOPIC, kind, message};

async fn retried(rig: &Rig) -> Vec<Received> {
    rig.read(&name::retry_topic(GROUP)).await
}

async fn dead_letters(rig: &Rig) -> Vec<Received> {
    rig.read(&name::dead_letter_topic(GROUP)).await
}

/// Checks that one more retry is delivered after exactly `wait_ms`, and returns it.
async fn next_retry(rig: &Rig, wait_ms: u64) -> Received {
    let before = retried(rig).await.len();
    rig.pass(wait_ms - 1).await;
    assert_eq!(retried(rig).await.len(), before, "it came before {wait_ms} ms");
    rig.pass(1).await;
    let mut retried = retried(rig).await;
    assert_eq!(retried.len(), before + 1, "it did not come after {wait_ms} ms");
    retried.remove(before)
}

/// Fails a message again and again, in a group that allows one retry for each of the expected waits.
async fn check_back_off(backoff: Backoff, waits_ms: &[u64]) {
    let rig = Rig::new().await;
    let group = GroupSettings { backoff, max_retries: waits_ms.len() as i32, ..GroupSettings::new(GROUP) };
    rig.groups().put(group).await.unwrap();
    rig.send("fails", &[(UNIQUE_ID, "id")]).await;
    let mut failed = rig.read(TOPIC).await.remove(0);
    let origin = failed.offset_id.clone();
    for (times, wait_ms) in (1..).zip(waits_ms) {
        rig.retries().retry(&rig.client, GROUP, failed.stamp.position, 0, None).await.unwrap();
        failed = next_retry(&rig, *wait_ms).await;
        assert_eq!(failed.reconsume_times, times);
    }
    assert!(dead_letters(&rig).await.is_empty());
    rig.retries().retry(&rig.client, GROUP, failed.stamp.position, 0, None).await.unwrap();
    let [dead] = &dead_letters(&rig).await[..] else { panic!("there is one dead letter") };
    assert_eq!([RETRY_TOPIC, UNIQUE_ID, ORIGIN_ID].map(|name| dead.property(name).unwrap()), [TOPIC, "id", &origin]);
}

#[tokio::test]
async fn by_default_a_message_climbs_the_delay_levels_from_the_third() {
    let seconds = [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200, 7200];
    check_back_off(Backoff::default(), &seconds.map(|seconds| seconds * 1000)).await;
}

#[tokio::test]
async fn an_exponential_back_off_stops_growing_at_its_maximum() {
    for (multiplier, waits_ms) in [(3, [100, 300, 900, 1000]), (u64::MAX, [100, 1000, 1000, 1000])] {
        let exponential = Some(ExponentialBackoff { first_ms: 100, max_ms: 1000, multiplier });
        let policy = Backoff { kind: BackoffKind::Exponential, exponential, ..Backoff::default() };
        check_back_off(policy, &waits_ms).await;
    }
}

#[tokio::test]
async fn a_groups_own_list_repeats_its_last_wait() {
    let listed = Some(ListedBackoff { waits_ms: vec![70, 20] });
    let policy = Backoff { kind: BackoffKind::Listed, listed, ..Backoff::default() };
    check_back_off(policy, &[70, 20, 20]).await;
}

#[tokio::test]
async fn a_consumer_may_pick_the_level_give_up_or_set_its_own_limit() {
    let mut rig = Rig::new().await;
    let position = rig.send("fails", &[]).await.position;
    rig.retries().retry(&rig.client, GROUP, position, 2, None).await.unwrap();
    rig.kill_and_restart();
    let again = next_retry(&rig, 5000).await.stamp.position;
    rig.retries().retry(&rig.client, GROUP, position, -1, None).await.unwrap();
    rig.retries().retry(&rig.client, GROUP, again, 0, Some(1)).await.unwrap();
    assert_eq!(Vec::from_iter(dead_letters(&rig).await.iter().map(|dead| dead.reconsume_times)), [1, 2]);
}

#[tokio::test]
async fn only_a_delivered_message_can_be_retried() {
    let rig = Rig::new().await;
    let half = rig.send_half("half", &[]).await;
    for position in [half, rig.send("queued", &[]).await.position + 1, Position::MAX] {
        assert_eq!(kind(rig.retries().retry(&rig.client, GROUP, position, 0, None).await), ErrorKind::Failed);
    }
}

#[tokio::test]
async fn a_consumers_own_send_to_its_retry_topic_is_delayed_or_diverted() {
    let rig = Rig::new().await;
    let topic = name::retry_topic(GROUP);
    let properties = property::with("", &[(DELAY_LEVEL, "1")]);
    let send_back = async |body: &str, reconsume_times| {
        let message = Message { reconsume_times, ..message(&topic, body.as_bytes(), &properties) };
        rig.send_message(&message, Destination { queue: Some(3), ..Destination::default() }).await.unwrap()
    };
    send_back("last retry", 16).await;
    send_back("exhausted", 17).await;
    assert!(rig.claim("orderly consumer").await);
    send_back("given up", 1).await;
    assert_eq!(next_retry(&rig, 1000).await.body, "last retry");
    assert_eq!(Vec::from_iter(dead_letters(&rig).await.into_iter().map(|dead| dead.body)), ["exhausted", "given up"]);
}
