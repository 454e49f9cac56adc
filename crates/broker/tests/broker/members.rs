//! Who is in a group, and what happens when its members want different messages.

use ogive_broker::{Cause, Consumer, Filter, Pull};
use ogive_protocol::property;

use crate::rig::{GROUP, PRODUCERS, Rig, TOPIC, cause, connect, eventually, found, inbox, pull};

fn subscribed() -> Pull<'static> {
    Pull { filter: Filter::Subscribed(1), ..pull(0, 0) }
}

async fn rig_with_tags() -> Rig {
    let rig = Rig::new().await;
    for tag in ["old", "new"] {
        rig.send(tag, &[(property::TAG, tag)]).await;
    }
    rig
}

#[tokio::test]
async fn members_are_told_to_rebalance_only_when_the_group_changes() {
    let rig = Rig::new().await;
    let a = rig.join("a", Some(rig.consumer("*"))).await;
    let b = rig.join("b", Some(rig.consumer("*"))).await;
    rig.beat(&b, "b", Some(rig.consumer("*"))).await;
    assert_eq!(*inbox(&a).rebalances.lock(), 2);
    assert_eq!(rig.member_ids(&a, GROUP).unwrap(), ["a", "b"]);
    rig.disconnect(&b);
    assert_eq!(*inbox(&a).rebalances.lock(), 3);
    assert_eq!(rig.member_ids(&a, GROUP).unwrap(), ["a"]);
}

#[tokio::test]
async fn a_silent_member_expires_and_one_that_beats_stays() {
    let rig = Rig::new().await;
    let a = rig.join("a", Some(rig.consumer("*"))).await;
    rig.join("silent", Some(rig.consumer("*"))).await;
    rig.clock.advance(1);
    rig.beat(&a, "a", Some(rig.consumer("*"))).await;
    rig.clock.advance(120_000);
    eventually("a member expired", || rig.consumers(GROUP).len() < 2).await;
    assert_eq!(rig.member_ids(&a, GROUP).unwrap(), ["a"]);
    assert_eq!((rig.producers(PRODUCERS).len(), *inbox(&a).rebalances.lock()), (1, 3));
}

#[tokio::test]
async fn a_conflicting_member_is_refused_until_those_before_it_have_left() {
    let rig = rig_with_tags().await;
    let old = rig.join("old-1", Some(rig.consumer("old"))).await;
    let new = rig.join("new-1", Some(rig.consumer("new"))).await;

    let refusal = rig.pull_as(&new, subscribed()).await.unwrap_err();
    assert!(refusal.text.contains("old-1") && refusal.text.contains("new-1"), "{refusal}");
    assert_eq!(cause(rig.commit_offset(&new, GROUP, TOPIC, 0, 2)), Cause::Forbidden);
    assert_eq!(rig.member_ids(&new, GROUP), Err(refusal));
    assert_eq!(rig.member_ids(&old, GROUP).unwrap(), ["old-1"]);
    assert_eq!(rig.consumers(GROUP).len(), 2);
    assert_eq!(found(&rig.pull_as(&old, subscribed()).await.unwrap()), ["old"]);

    rig.leave(&old, None, Some(GROUP));
    assert_eq!(found(&rig.pull_as(&new, subscribed()).await.unwrap()), ["new"]);
}

#[tokio::test]
async fn another_topic_conflicts_and_another_spelling_does_not() {
    let rig = Rig::new().await;
    let first = rig.join("first", Some(rig.consumer("a||b"))).await;
    rig.join("respelt", Some(rig.consumer(" b || a "))).await;
    let mut wider = rig.consumer("a||b");
    wider.subscriptions.insert("returns".into(), wider.subscriptions[TOPIC].clone());
    rig.join("wider", Some(wider)).await;
    assert_eq!(rig.member_ids(&first, GROUP).unwrap(), ["first", "respelt"]);
}

#[tokio::test]
async fn a_member_that_comes_to_differ_is_given_the_list_without_itself() {
    let rig = Rig::new().await;
    let a = rig.join("a", Some(rig.consumer("old"))).await;
    let b = rig.join("b", Some(rig.consumer("old"))).await;
    rig.beat(&b, "b", Some(rig.consumer("new"))).await;
    assert_eq!(rig.member_ids(&b, GROUP).unwrap(), ["a"]);
    rig.beat(&a, "a", Some(rig.consumer("new"))).await;
    assert_eq!(rig.member_ids(&b, GROUP).unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn a_member_that_reconnects_keeps_its_standing() {
    let rig = Rig::new().await;
    let lost = rig.join("a", Some(rig.consumer("old"))).await;
    rig.join("b", Some(rig.consumer("new"))).await;
    let again = rig.join("a", Some(rig.consumer("old"))).await;
    rig.disconnect(&lost);
    assert_eq!(rig.member_ids(&again, GROUP).unwrap(), ["a"]);
}

#[tokio::test]
async fn broadcasting_members_each_get_their_own_tags() {
    let rig = rig_with_tags().await;
    for tag in ["old", "new"] {
        let client = rig.join(tag, Some(Consumer { broadcasting: true, ..rig.consumer(tag) })).await;
        assert_eq!(found(&rig.pull_as(&client, subscribed()).await.unwrap()), [tag]);
    }
}

#[tokio::test]
async fn a_pull_waits_for_the_heartbeat_that_names_its_subscription() {
    let rig = rig_with_tags().await;
    let client = connect();
    let (pulled, ()) =
        tokio::join!(biased; rig.pull_as(&client, subscribed()), rig.beat(&client, "a", Some(rig.consumer("new"))));
    assert_eq!(found(&pulled.unwrap()), ["new"]);
    let newer = Pull { filter: Filter::Subscribed(2), ..pull(0, 0) };
    assert_eq!(cause(rig.pull_as(&client, newer).await), Cause::StaleSubscription);
}
