//! What a pull returns, and what ends its wait.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ogive_broker::{Outcome, Pull, Pulled};
use ogive_model::{ErrorKind, Offset};

use crate::rig::{Rig, TOPIC, ends_after, found, held, kind, pull};

#[tokio::test]
async fn a_pull_keeps_to_its_limits_but_returns_at_least_one_message() {
    let rig = Rig::new().await;
    rig.send_many(0, 40, &[]).await;
    assert_eq!(found(&rig.pull(Pull { max_messages: 2, ..pull(0, 7) }).await), ["7", "8"]);
    assert_eq!(found(&rig.pull(Pull { max_bytes: 1, ..pull(0, 7) }).await), ["7"]);
    assert_eq!(rig.pull(Pull { max_messages: 99, ..pull(0, 0) }).await.next, Offset(32));
    assert_eq!(
        rig.pull(pull(0, 41)).await,
        Pulled { outcome: Outcome::Moved, next: Offset(40), bounds: Offset(0)..Offset(40), next_node: 0 }
    );
    assert_eq!(kind(rig.pull_as(&rig.client, pull(4, 0)).await), ErrorKind::Invalid);
}

#[tokio::test]
async fn the_pull_that_creates_a_group_is_counted() {
    let rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    rig.pull(Pull { group: "new", ..pull(0, 0) }).await;
    rig.send("after the group's record", &[]).await;
    assert_eq!(rig.stats().consumption("new", TOPIC).pulled.total.count, 3);
}

#[tokio::test]
async fn a_held_pull_is_woken_by_a_message() {
    let rig = Rig::new().await;
    assert_eq!(found(&ends_after(rig.pull(held(0, 0)), rig.send("new", &[])).await), ["new"]);
}

#[tokio::test]
async fn a_held_pull_ends_when_its_time_is_up_or_it_is_cancelled() {
    let rig = Rig::new().await;
    let hold = Duration::from_millis(20);
    let began = tokio::time::Instant::now();
    assert_eq!(rig.pull(Pull { hold, ..pull(0, 0) }).await.outcome, Outcome::Empty);
    assert!(began.elapsed() >= hold);

    let cancel = tokio::sync::Notify::new();
    let waiting = rig.pulls().pull(&rig.client, held(0, 0), cancel.notified());
    assert_eq!(ends_after(waiting, async { cancel.notify_one() }).await.unwrap().outcome, Outcome::Empty);
}

#[tokio::test]
async fn a_held_pull_is_refused_when_its_topic_is_deleted() {
    let rig = Rig::new().await;
    let delete = async { rig.topics().delete(TOPIC.into()).await.unwrap() };
    assert_eq!(kind(ends_after(rig.pull_as(&rig.client, held(0, 0)), delete).await), ErrorKind::NoTopic);
}

#[tokio::test]
async fn a_damaged_message_is_neither_delivered_nor_skipped() {
    let mut rig = Rig::new().await;
    rig.send("before", &[]).await;
    let damaged = rig.send("damaged", &[]).await;
    rig.send("after", &[]).await;
    rig.restart();
    let segment = rig.folder.path().join("commitlog/00000000000000000000.log");
    fs::File::options().write(true).open(segment).unwrap().write_all_at(b"?", damaged.position.0 + 126).unwrap();

    assert_eq!(found(&rig.pull(pull(0, 0)).await), ["before"]);
    let refusal = rig.pull_as(&rig.client, pull(0, 1)).await.unwrap_err();
    assert!(refusal.text.contains(&format!("0.log is damaged at byte {}", damaged.position)), "{refusal}");
    assert_eq!(found(&rig.pull(pull(0, 2)).await), ["after"]);
}
