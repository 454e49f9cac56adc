//! Priority for consumers that pull every queue by themselves.

use ogive_broker::{Filter, Outcome, Pull, Sends};
use ogive_filter::Selector;
use ogive_model::message::property::{PRIORITY, TAG};
use ogive_model::{GroupSettings, Offset};
use ogive_node::Consumer;

use crate::rig::{GROUP, Rig, TOPIC, ends_after, found, held, message, pull, to_queue};

/// With `count` messages of each of these priorities.
async fn rig_with(mode: &str, priorities: &[&str], count: usize) -> Rig {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+priority.mode", mode)]).await.unwrap();
    rig.groups().put(GroupSettings::new(GROUP)).await.unwrap();
    for priority in priorities {
        rig.send_many(0, count, &[(PRIORITY, priority)]).await;
    }
    rig
}

#[tokio::test]
async fn a_priority_names_the_queue() {
    let rig = rig_with("strict", &["2", "3", "99", "-1"], 1).await;
    rig.try_send(1, "without one", &[]).await.unwrap();
    assert_eq!([0, 1, 2, 3].map(|queue| rig.bounds(TOPIC, queue).end), [2, 0, 1, 2]);
}

#[tokio::test]
async fn sends_that_arrive_together_keep_their_order_within_a_priority() {
    let rig = rig_with("strict", &[], 0).await;
    let mut sends = Sends::default();
    for (body, queue) in [("first", 3), ("second", 1), ("third", 2)] {
        rig.producer().add(&mut sends, &message(TOPIC, body.as_bytes(), ""), to_queue(queue), None).unwrap();
    }
    rig.producer().send(sends).await.unwrap();
    assert_eq!(found(&rig.pull(pull(0, 0)).await), ["first", "second", "third"]);
}

#[tokio::test]
async fn strictly_a_lower_priority_waits_until_the_higher_ones_have_reached_their_consumer() {
    let rig = rig_with("strict", &["0", "3"], 2).await;
    assert_eq!(rig.pull(pull(0, 0)).await.outcome, Outcome::Empty);
    assert_eq!(found(&rig.pull(pull(3, 0)).await), ["0", "1"]);
    assert_eq!(found(&ends_after(rig.pull(held(0, 0)), rig.pull(pull(3, 2))).await), ["0", "1"]);
}

#[tokio::test]
async fn higher_messages_that_are_consumed_or_not_wanted_hold_nothing_up() {
    let mut rig = rig_with("strict", &["2", "3"], 2).await;
    rig.send("wanted", &[(TAG, "wanted")]).await;
    rig.commit(2, 2);
    rig.restart();
    let tagged = |queue| Pull { filter: Filter::Given(Selector::tags("wanted").unwrap()), ..pull(queue, 0) };
    assert_eq!(rig.pull(tagged(3)).await.outcome, Outcome::Skipped);
    assert_eq!(found(&rig.pull(tagged(0)).await), ["wanted"]);
}

#[tokio::test]
async fn a_broadcasting_member_takes_no_turns() {
    let rig = rig_with("strict", &["0", "3"], 1).await;
    let member = rig.join("a", Some(Consumer { broadcasting: true, ..rig.consumer("*") })).await;
    assert_eq!(found(&rig.pull_as(&member, pull(0, 0)).await.unwrap()), ["0"]);
}

#[tokio::test]
async fn by_weight_busy_queues_share_in_proportion() {
    let rig = rig_with("weighted", &["0", "1", "3"], 200).await;
    let mut offsets = [0; 4];
    while offsets[3] < 160 {
        for (queue, offset) in (0..).zip(&mut offsets) {
            *offset = rig.pull(Pull { max_messages: 1, ..pull(queue, *offset) }).await.next.0;
        }
    }
    assert!(offsets[0].abs_diff(40) <= 3 && offsets[1].abs_diff(80) <= 3, "{offsets:?}");
}

#[tokio::test]
async fn by_weight_a_queue_whose_consumer_is_gone_starves_no_other() {
    let rig = rig_with("weighted", &["0", "3"], 50).await;
    rig.pull(Pull { max_messages: 1, ..pull(3, 0) }).await;
    let first = rig.pull(pull(0, 0)).await;
    assert_eq!(rig.pull(held(0, first.next.0)).await.next, Offset(50));
}

#[tokio::test]
async fn two_held_pulls_of_one_queue_do_not_keep_waking_each_other() {
    let rig = rig_with("strict", &["0", "3"], 2).await;
    let hold = std::time::Duration::from_millis(300);
    let old = rig.pull(Pull { hold, ..pull(0, 1) });
    let new = rig.pull(Pull { hold, ..pull(0, 0) });
    let mut both = std::pin::pin!(async { tokio::join!(old, new) });
    let mut polls = 0;
    std::future::poll_fn(|context| {
        polls += 1;
        both.as_mut().poll(context)
    })
    .await;
    assert!(polls < 20, "woken {polls} times");
}
