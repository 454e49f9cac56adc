//! Pausing a group, and rate limits.

use futures_util::FutureExt;
use ogive_broker::{Outcome, Pop};
use ogive_model::{ErrorKind, Offset};

use crate::pops::{acknowledge, pop, request, set_group};
use crate::rig::{GROUP, PATIENCE, Rig, TOPIC, ends_after, found, held, kind, message, pull, to_queue};

async fn limit_group(rig: &Rig, rate: &str) {
    set_group(rig, |group| group.attributes = [("+rate.consume".into(), rate.into())].into()).await;
}

#[tokio::test]
async fn a_paused_group_gets_nothing_and_no_error_until_it_is_resumed() {
    let mut rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    let handle = pop(&rig, Pop { max_messages: 1, ..request() }).await[0].1;
    rig.groups().set_paused(GROUP, true).await.unwrap();
    rig.kill_and_restart();
    assert_eq!((rig.pull(pull(0, 0)).await.outcome, pop(&rig, request()).await.len()), (Outcome::Empty, 0));
    assert_eq!(rig.bodies().await.len(), 3, "other groups go on");
    acknowledge(&rig, handle).await.unwrap();

    let both = async { tokio::join!(rig.pull(held(0, 0)), pop(&rig, Pop { hold: PATIENCE, ..request() })) };
    let (pulled, popped) = ends_after(both, async { rig.groups().set_paused(GROUP, false).await }).await;
    assert_eq!((found(&pulled).len(), popped.len()), (3, 2));
    assert_eq!(kind(rig.groups().set_paused("nobody", true).await), ErrorKind::NoGroup);
}

#[tokio::test]
async fn a_group_that_begins_while_paused_misses_nothing_from_then_on() {
    let rig = Rig::with(|settings| settings.replay_young_topics = false).await;
    set_group(&rig, |group| group.attributes = [("+paused".into(), "true".into())].into()).await;
    let from_end = || Pop { from_start: false, ..request() };
    assert_eq!(pop(&rig, from_end()).await.len(), 0);
    rig.send("meanwhile", &[]).await;
    rig.groups().set_paused(GROUP, false).await.unwrap();
    assert_eq!(pop(&rig, from_end()).await.len(), 1);
}

#[tokio::test]
async fn pulls_and_pops_share_the_groups_rate() {
    let rig = Rig::new().await;
    rig.send_many(0, 1000, &[]).await;
    limit_group(&rig, "50").await;
    let take_all = async || {
        let mut count = 0;
        while let more @ 1.. = found(&rig.pull(pull(0, 0)).await).len() + pop(&rig, request()).await.len() {
            count += more;
        }
        count
    };
    assert_eq!(take_all().await, 50);
    for _ in 0..5 {
        rig.clock.advance(200);
        assert_eq!(take_all().await, 10);
    }
    let lift = rig.groups().update_attributes(GROUP.into(), [("-rate.consume".into(), String::new())].into());
    lift.await.unwrap();
    assert_eq!(found(&rig.pull(pull(0, 0)).await).len(), 32);
}

#[tokio::test]
async fn held_pulls_take_turns_and_what_one_does_not_use_is_left_for_others() {
    let rig = Rig::new().await;
    rig.send_many(0, 200, &[]).await;
    rig.send_many(1, 1, &[]).await;
    limit_group(&rig, "100").await;
    for _ in 0..100 {
        assert_eq!(found(&rig.pull(pull(1, 0)).await).len(), 1);
    }
    let (mut first, mut second) = (Box::pin(rig.pull(held(0, 0))), Box::pin(rig.pull(held(1, 0))));
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    rig.clock.advance(10);
    assert_eq!(found(&first.await).len(), 10);
    rig.clock.advance(100);
    assert_eq!(rig.pull(pull(0, 10)).await.outcome, Outcome::Empty, "the other was first");
    assert_eq!(found(&second.await).len(), 1);
    limit_group(&rig, "1").await;
    assert_eq!(found(&rig.pull(pull(0, 0)).await).len(), 1);
}

#[tokio::test]
async fn a_topics_rate_delays_answers_and_then_refuses() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+rate.send", "5")]).await.unwrap();
    for number in 0..10 {
        let sends = rig.start_send(&message(TOPIC, b"", ""), to_queue(0)).await.unwrap();
        assert_eq!(sends.throttle().now_or_never().is_some(), number < 5);
    }
    let refusal = rig.try_send(0, "", &[]).await.unwrap_err();
    assert!(refusal.kind == ErrorKind::Busy && refusal.text.contains("5 messages a second"), "{refusal}");
    rig.roll().await;
    rig.clock.advance(200);
    assert_eq!(rig.send("", &[]).await.offset, Offset(10));
}
