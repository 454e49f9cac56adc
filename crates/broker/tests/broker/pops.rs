//! POP: leases, receipts, message groups and lite topics.

use std::time::Duration;

use ogive_broker::{Attempt, Pop, ReceiptHandle, Reset, Target};
use ogive_filter::Selector;
use ogive_model::message::property;
use ogive_model::{ErrorKind, GroupSettings, Offset, Result, name};
use ogive_node::{ConsumeMode, Consumer, Dialect};

use crate::machine::Mode;
use crate::rig::{Client, GROUP, NOTHING, PATIENCE, Received, Rig, TOPIC, ends_after, eventually, kind};

pub const INVISIBLE_MS: u64 = 10_000;

pub type Leased = Vec<(Received, ReceiptHandle)>;

pub fn request() -> Pop {
    Pop {
        group: GROUP.into(),
        topic: TOPIC.into(),
        queue: None,
        selector: Selector::All,
        max_messages: 32,
        invisible: Duration::from_millis(INVISIBLE_MS),
        renew: false,
        hold: Duration::ZERO,
        ordered: false,
        from_start: true,
        lite_topics: Vec::new(),
    }
}

pub async fn pop_as(rig: &Rig, client: &Client, pop: Pop) -> Result<Leased> {
    let popped = rig.pops().pop(client, pop, std::future::pending()).await?;
    Ok(Received::all(&popped.messages).into_iter().zip(popped.handles()).collect())
}

pub async fn pop(rig: &Rig, pop: Pop) -> Leased {
    pop_as(rig, &rig.client, pop).await.unwrap()
}

pub fn bodies(leased: &Leased) -> Vec<&str> {
    leased.iter().map(|(message, _)| message.body.as_str()).collect()
}

pub async fn acknowledge(rig: &Rig, handle: ReceiptHandle) -> Result<()> {
    rig.pops().acknowledge(GROUP.into(), TOPIC.into(), vec![handle]).await?.remove(0)
}

pub async fn set_group(rig: &Rig, change: impl FnOnce(&mut GroupSettings)) {
    let mut config = GroupSettings::new(GROUP);
    change(&mut config);
    rig.groups().put(config).await.unwrap();
}

#[tokio::test]
async fn consumers_share_a_queue_and_the_offset_waits_for_the_oldest() {
    let rig = Rig::new().await;
    rig.send_many(0, 4, &[]).await;
    let first = pop(&rig, Pop { max_messages: 1, ..request() }).await;
    let second = pop(&rig, request()).await;
    assert_eq!((bodies(&first), bodies(&second)), (vec!["0"], vec!["1", "2", "3"]));
    for (_, handle) in second {
        acknowledge(&rig, handle).await.unwrap();
    }
    let progress = &rig.offsets().progress(GROUP, Some(TOPIC))[0];
    assert_eq!((progress.committed, progress.pulled), (Some(Offset(0)), Some(Offset(4))));
    acknowledge(&rig, first[0].1).await.unwrap();
    acknowledge(&rig, first[0].1).await.unwrap();
    assert_eq!(rig.committed()[0], Some(4));
}

#[tokio::test]
async fn only_what_was_not_acknowledged_returns_after_a_kill() {
    for checkpointed in [false, true] {
        let mut rig = Rig::new().await;
        rig.send_many(0, 3, &[]).await;
        let leased = pop(&rig, request()).await;
        acknowledge(&rig, leased[1].1).await.unwrap();
        if checkpointed {
            rig.restart()
        } else {
            rig.kill_and_restart()
        }
        assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
        acknowledge(&rig, leased[2].1).await.unwrap();
        rig.clock.advance(INVISIBLE_MS);
        let again = pop(&rig, request()).await;
        assert_eq!((bodies(&again), again[0].0.reconsume_times), (vec!["0"], 1));
    }
}

#[tokio::test]
async fn stale_and_forged_handles_are_refused() {
    let rig = Rig::new().await;
    rig.send("a", &[]).await;
    let handle = pop(&rig, request()).await[0].1;
    for forged in [
        ReceiptHandle { stamp_ms: 1, ..handle },
        ReceiptHandle { offset: Offset(1), ..handle },
        ReceiptHandle { queue: 9, ..handle },
    ] {
        assert_eq!(kind(acknowledge(&rig, forged).await), ErrorKind::StaleReceipt);
    }
    let renewed = rig
        .pops()
        .change_invisible_time(GROUP.into(), TOPIC.into(), handle, Duration::from_secs(60), Attempt::Counted)
        .await
        .unwrap();
    assert_eq!(kind(acknowledge(&rig, handle).await), ErrorKind::StaleReceipt);
    rig.clock.advance(59_000);
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    rig.clock.advance(1000);
    assert_eq!(kind(acknowledge(&rig, renewed).await), ErrorKind::StaleReceipt);
}

#[tokio::test]
async fn a_message_out_of_attempts_is_a_dead_letter_but_a_suspended_attempt_is_not_counted() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.max_retries = 1).await;
    rig.send("a", &[]).await;
    for (attempt, counted) in [(0, Attempt::NotCounted), (0, Attempt::Counted), (1, Attempt::Counted)] {
        let (message, handle) = pop(&rig, request()).await.remove(0);
        assert_eq!(message.reconsume_times, attempt);
        rig.pops().change_invisible_time(GROUP.into(), TOPIC.into(), handle, Duration::ZERO, counted).await.unwrap();
    }
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    assert_eq!(rig.read(&name::dead_letter_topic(GROUP)).await[0].body, "a");
    assert_eq!(rig.committed()[0], Some(1));
}

#[tokio::test]
async fn a_stuck_message_group_holds_up_no_other_in_its_queue() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.is_ordered = true).await;
    for body in ["a1", "a2", "b1", "b2"] {
        rig.send(body, &[(property::MESSAGE_GROUP, &body[..1])]).await;
    }
    let one = || Pop { max_messages: 1, ..request() };
    let a1 = pop(&rig, one()).await;
    let b1 = pop(&rig, one()).await;
    assert_eq!([bodies(&a1), bodies(&b1)], [["a1"], ["b1"]]);
    let b2 = ends_after(pop(&rig, Pop { hold: PATIENCE, ..request() }), acknowledge(&rig, b1[0].1)).await;
    assert_eq!(bodies(&b2), ["b2"]);
    acknowledge(&rig, b2[0].1).await.unwrap();
    rig.clock.advance(INVISIBLE_MS);
    assert_eq!(bodies(&pop(&rig, request()).await), ["a1"]);
}

#[tokio::test]
async fn messages_that_were_taken_up_before_the_group_kept_order_keep_it_too() {
    let rig = Rig::new().await;
    rig.send_many(0, 3, &[(property::MESSAGE_GROUP, "a")]).await;
    let first = pop(&rig, Pop { max_messages: 1, ..request() }).await;
    set_group(&rig, |group| group.is_ordered = true).await;
    rig.send("3", &[(property::MESSAGE_GROUP, "a")]).await;
    let second = ends_after(pop(&rig, Pop { hold: PATIENCE, ..request() }), acknowledge(&rig, first[0].1)).await;
    assert_eq!(bodies(&second), ["1"]);
}

#[tokio::test]
async fn a_message_group_goes_on_at_once_behind_what_was_removed() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.is_ordered = true).await;
    rig.send_many(0, 100, &[(property::MESSAGE_GROUP, "a")]).await;
    rig.clock.advance(1000);
    rig.send("kept", &[(property::MESSAGE_GROUP, "a")]).await;
    let first = pop(&rig, Pop { max_messages: 1, ..request() }).await;
    rig.retention().purge(&rig.client, TOPIC, Some(rig.now_ms() - 500)).await.unwrap();
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    acknowledge(&rig, first[0].1).await.unwrap();
    assert_eq!(bodies(&pop(&rig, request()).await), ["kept"]);
    assert_eq!(rig.committed()[0], Some(100));
}

#[tokio::test]
async fn a_selective_filter_is_answered_from_behind_a_backlog() {
    let rig = Rig::new().await;
    rig.send_many(0, 5000, &[(property::TAG, "other")]).await;
    let selective = Pop { selector: rig.node().selector(Dialect::Tags, "paid").unwrap(), hold: PATIENCE, ..request() };
    let leased = ends_after(pop(&rig, selective), rig.send("wanted", &[(property::TAG, "paid")])).await;
    assert_eq!(bodies(&leased), ["wanted"]);
}

#[tokio::test]
async fn a_lease_is_renewed_for_as_long_as_its_client_lives() {
    let rig = Rig::new().await;
    rig.send_many(0, 2, &[]).await;
    let member = rig.join("c1", Some(Consumer { mode: ConsumeMode::Pop, ..rig.consumer("*") })).await;
    let leased = pop_as(&rig, &member, Pop { renew: true, ..request() }).await.unwrap();
    rig.clock.advance(90_000);
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    rig.members().disconnect(&member);
    acknowledge(&rig, leased[0].1).await.unwrap();
    rig.clock.advance(1000);
    assert_eq!(bodies(&pop(&rig, request()).await), ["1"]);
}

#[tokio::test]
async fn a_lease_is_renewed_for_a_client_whose_heartbeats_go_to_another_node() {
    let rig = Rig::new().await;
    rig.send("a", &[]).await;
    let guest = rig.connect();
    rig.pops().renew_leases_of(&guest, GROUP).unwrap();
    pop_as(&rig, &guest, Pop { renew: true, ..request() }).await.unwrap();
    rig.clock.advance(90_000);
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    rig.members().disconnect(&guest);
    rig.offsets().persist(&rig.client).await.unwrap();
    rig.clock.advance(1000);
    assert_eq!(bodies(&pop(&rig, request()).await), ["a"]);
}

#[tokio::test]
async fn a_lease_whose_answer_was_lost_in_a_kill_is_not_renewed_for_the_client_that_comes_back() {
    let mut rig = Rig::new().await;
    rig.send("a", &[]).await;
    let consumer = Consumer { mode: ConsumeMode::Pop, ..rig.consumer("*") };
    let member = rig.join("c1", Some(consumer.clone())).await;
    pop_as(&rig, &member, Pop { renew: true, ..request() }).await.unwrap();
    rig.kill_and_restart();
    let member = rig.join("c1", Some(consumer)).await;
    rig.clock.advance(60_000);
    assert_eq!(bodies(&pop_as(&rig, &member, Pop { renew: true, ..request() }).await.unwrap()), ["a"]);
}

#[tokio::test]
async fn a_lite_consumer_gets_only_the_lite_topics_that_it_names() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.attributes = [("+lite.bind.topic".into(), TOPIC.into())].into()).await;
    for body in ["a1", "b1", "a2"] {
        rig.send(body, &[(property::LITE_TOPIC, &body[..1])]).await;
    }
    assert_eq!(bodies(&pop(&rig, request()).await), NOTHING);
    assert_eq!(bodies(&pop(&rig, Pop { lite_topics: vec!["a".into()], ..request() }).await), ["a1", "a2"]);
    assert_eq!(bodies(&pop(&rig, Pop { lite_topics: vec!["b".into()], ..request() }).await), ["b1"]);
}

#[tokio::test]
async fn unread_lite_topics_starve_no_other() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.attributes = [("+lite.bind.topic".into(), TOPIC.into())].into()).await;
    let wanted = || Pop { lite_topics: vec!["wanted".into()], ..request() };
    for name in (0..40).map(|number| number.to_string()) {
        rig.send(&name, &[(property::LITE_TOPIC, &name)]).await;
    }
    assert_eq!(bodies(&pop(&rig, wanted()).await), NOTHING);
    rig.send("a", &[(property::LITE_TOPIC, "wanted")]).await;
    assert_eq!(bodies(&pop(&rig, wanted()).await), ["a"]);
}

#[tokio::test]
async fn a_pop_that_fails_keeps_no_message() {
    let rig = Rig::new().await;
    rig.send("a", &[]).await;
    rig.groups().put(GroupSettings::new(GROUP)).await.unwrap();
    rig.faults.syncs.set(Mode::Hangs);
    let before = rig.stats().get().unwrap().positions.written;
    let overdue = async {
        eventually("the pop was written", || rig.stats().get().unwrap().positions.written > before).await;
        rig.clock.advance(5000);
    };
    assert_eq!(kind(tokio::join!(pop_as(&rig, &rig.client, request()), overdue).0), ErrorKind::Failed);
    rig.faults.syncs.set(Mode::Works);
    let again = pop(&rig, Pop { hold: PATIENCE, ..request() }).await;
    assert_eq!((bodies(&again), again[0].0.reconsume_times), (vec!["a"], 0));
}

#[tokio::test]
async fn the_highest_priority_comes_first() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+message.type", "PRIORITY")]).await.unwrap();
    for priority in ["0", "9", "2"] {
        rig.send(priority, &[(property::PRIORITY, priority)]).await;
    }
    assert_eq!(bodies(&pop(&rig, request()).await), ["9", "2", "0"]);
}

#[tokio::test]
async fn a_priority_that_spans_segments_still_comes_first() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+message.type", "PRIORITY")]).await.unwrap();
    for priority in ["0", "9", "9"] {
        rig.send(priority, &[(property::PRIORITY, priority)]).await;
        rig.roll().await;
    }
    assert_eq!(bodies(&pop(&rig, request()).await), ["9", "9", "0"]);
}

#[tokio::test]
async fn a_reset_ends_the_leases_and_starts_again() {
    let rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    let leased = pop(&rig, request()).await;
    rig.offsets()
        .reset(
            &rig.client,
            Reset { group: GROUP, topic: TOPIC, queue: Some(0), target: Target::Offset(Offset(1)), force: true },
        )
        .await
        .unwrap();
    assert_eq!(kind(acknowledge(&rig, leased[2].1).await), ErrorKind::StaleReceipt);
    assert_eq!(bodies(&pop(&rig, request()).await), ["1", "2"]);
}
