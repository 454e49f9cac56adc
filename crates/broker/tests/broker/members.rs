//! Who is in a group, and with whom each divides the queues.

use ogive_broker::{Filter, Pull};
use ogive_model::ErrorKind;
use ogive_model::message::property;
use ogive_node::Consumer;

use crate::rig::{GROUP, PRODUCERS, Rig, TOPIC, eventually, found, kind, pull};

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
    assert_eq!(*a.inbox.rebalances.lock(), 2);
    assert_eq!(rig.members().member_ids(&a, GROUP).unwrap(), ["a", "b"]);
    rig.members().disconnect(&b);
    assert_eq!(*a.inbox.rebalances.lock(), 3);
    assert_eq!(rig.members().member_ids(&a, GROUP).unwrap(), ["a"]);
}

#[tokio::test]
async fn a_heartbeat_that_arrives_after_its_connection_has_closed_joins_no_group() {
    let rig = Rig::new().await;
    let late = rig.connect();
    rig.members().disconnect(&late);
    rig.beat(&late, "late", Some(rig.consumer("*"))).await;
    assert!(rig.members().consumers(GROUP).is_empty() && rig.members().producers(PRODUCERS).is_empty());
}

#[tokio::test]
async fn a_silent_member_expires_and_one_that_beats_stays() {
    let rig = Rig::new().await;
    let a = rig.join("a", Some(rig.consumer("*"))).await;
    rig.join("silent", Some(rig.consumer("*"))).await;
    rig.clock.advance(1);
    rig.beat(&a, "a", Some(rig.consumer("*"))).await;
    rig.clock.advance(120_000);
    eventually("a member expired", || rig.members().consumers(GROUP).len() < 2).await;
    assert_eq!(rig.members().member_ids(&a, GROUP).unwrap(), ["a"]);
    assert_eq!((rig.members().producers(PRODUCERS).len(), *a.inbox.rebalances.lock()), (1, 3));
}

#[tokio::test]
async fn another_topic_makes_another_cohort_and_another_spelling_does_not() {
    let rig = Rig::new().await;
    let first = rig.join("first", Some(rig.consumer("a||b"))).await;
    rig.join("respelt", Some(rig.consumer(" b || a "))).await;
    let mut wider = rig.consumer("a||b");
    wider.subscriptions.insert("returns".into(), wider.subscriptions[TOPIC].clone());
    rig.join("wider", Some(wider)).await;
    assert_eq!(rig.members().member_ids(&first, GROUP).unwrap(), ["first", "respelt"]);
}

#[tokio::test]
async fn a_member_that_comes_to_differ_changes_its_cohort() {
    let rig = Rig::new().await;
    let a = rig.join("a", Some(rig.consumer("old"))).await;
    let b = rig.join("b", Some(rig.consumer("old"))).await;
    rig.beat(&b, "b", Some(rig.consumer("new"))).await;
    assert_eq!(rig.members().member_ids(&b, GROUP).unwrap(), ["b"]);
    rig.beat(&a, "a", Some(rig.consumer("new"))).await;
    assert_eq!(rig.members().member_ids(&b, GROUP).unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn a_member_is_refused_while_its_group_has_the_most_cohorts() {
    let rig = Rig::new().await;
    let mut members = Vec::new();
    for id in (0..=32).map(|number| number.to_string()) {
        members.push(rig.join(&id, Some(rig.consumer(&id))).await);
    }
    assert_eq!(kind(rig.members().member_ids(&members[32], GROUP)), ErrorKind::Forbidden);
    assert_eq!(kind(rig.pull_as(&members[32], subscribed()).await), ErrorKind::Forbidden);
    rig.members().leave_group(&members[0], GROUP);
    assert_eq!(rig.members().member_ids(&members[32], GROUP).unwrap(), ["32"]);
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
    let client = rig.connect();
    let (pulled, ()) =
        tokio::join!(biased; rig.pull_as(&client, subscribed()), rig.beat(&client, "a", Some(rig.consumer("new"))));
    assert_eq!(found(&pulled.unwrap()), ["new"]);
    let newer = Pull { filter: Filter::Subscribed(2), ..pull(0, 0) };
    assert_eq!(kind(rig.pull_as(&client, newer).await), ErrorKind::StaleSubscription);
}
