//! Delayed messages: never early, in order, and exactly once.

mod damage;

use ogive_model::message::property::{DELAY_LEVEL, DELAY_MS, DELAY_SECONDS, DELIVER_MS, UNIQUE_ID};
use ogive_model::{ErrorKind, TopicSettings};

use crate::machine::START_MS;
use crate::rig::{HOUR_MS, NOTHING, Rig, TOPIC, ends_after, found, held, kind};

#[tokio::test]
async fn each_kind_of_delay_ends_at_its_millisecond() {
    let rig = Rig::new().await;
    let date = (START_MS + 7000).to_string();
    let delays = [
        (DELAY_MS, "1500", 1500),
        (DELAY_SECONDS, "2", 2000),
        (DELAY_LEVEL, "2", 5000),
        (DELIVER_MS, &date, 7000),
        (DELAY_LEVEL, "99", 2 * HOUR_MS),
    ];
    for (name, value, _) in delays.iter().rev() {
        rig.send(value, &[(name, value)]).await;
    }
    for (fired, (_, value, due_ms)) in delays.into_iter().enumerate() {
        rig.pass(due_ms - 1 - (rig.now_ms() - START_MS) as u64).await;
        assert_eq!(rig.bodies().await.len(), fired);
        rig.pass(1).await;
        assert_eq!(rig.bodies().await[fired..], [value]);
    }
}

#[tokio::test]
async fn no_delay_and_a_past_date_mean_now() {
    let rig = Rig::new().await;
    rig.send("level 0", &[(DELAY_LEVEL, "0")]).await;
    rig.send("1970", &[(DELIVER_MS, "0")]).await;
    assert_eq!(rig.bodies().await, ["level 0", "1970"]);
}

#[tokio::test]
async fn a_delay_beyond_the_limit_or_not_a_number_is_refused() {
    let rig = Rig::new().await;
    rig.send("at the limit", &[(DELAY_SECONDS, "259200")]).await;
    for delay in [(DELAY_MS, "259200001"), (DELAY_SECONDS, "9223372036854775807"), (DELIVER_MS, "soon")] {
        assert_eq!(kind(rig.try_send(0, "", &[delay]).await), ErrorKind::BadMessage, "{delay:?}");
    }
}

#[tokio::test]
async fn a_timer_wakes_a_held_pull_with_nothing_else_happening() {
    let rig = Rig::new().await;
    rig.send("timer", &[(DELAY_MS, "100")]).await;
    assert_eq!(found(&ends_after(rig.pull(held(0, 0)), async { rig.clock.advance(100) }).await), ["timer"]);
}

#[tokio::test]
async fn equal_times_keep_their_order_and_fire_once_across_kills() {
    const COUNT: usize = 2500;
    let mut rig = Rig::new().await;
    for _ in 0..2 {
        rig.send_many(0, COUNT, &[(DELAY_MS, "10")]).await;
    }
    rig.clock.advance(10);
    for _ in 0..3 {
        rig.kill_and_restart();
        tokio::time::sleep(std::time::Duration::from_millis(40)).await;
    }
    rig.pass(0).await;
    rig.kill_and_restart();
    rig.pass(0).await;
    assert!(rig.bodies().await.into_iter().eq((0..COUNT).chain(0..COUNT).map(|number| number.to_string())));
}

#[tokio::test]
async fn timers_work_again_once_a_wrong_clock_is_put_right() {
    let rig = Rig::new().await;
    rig.clock.jump(HOUR_MS as i64);
    rig.pass(0).await;
    rig.clock.jump(-(HOUR_MS as i64));
    rig.send("timer", &[(DELAY_MS, "10")]).await;
    rig.pass(9).await;
    assert_eq!(rig.bodies().await, NOTHING);
    rig.pass(1).await;
    assert_eq!(rig.bodies().await, ["timer"]);
}

#[tokio::test]
async fn a_timer_is_recalled_with_its_repeats_until_it_has_fired() {
    let mut rig = Rig::new().await;
    for id in ["recalled", "recalled", "fired"] {
        rig.send(id, &[(DELAY_MS, "10"), (UNIQUE_ID, id)]).await;
        rig.roll().await;
    }
    for _ in 0..2 {
        rig.timers().recall(&rig.client, TOPIC, "recalled").await.unwrap();
        rig.kill_and_restart();
    }
    rig.pass(10).await;
    for id in ["fired", "unknown"] {
        assert_eq!(kind(rig.timers().recall(&rig.client, TOPIC, id).await), ErrorKind::TooLate);
    }
    assert_eq!(rig.bodies().await, ["fired"]);
}

#[tokio::test]
async fn a_timer_of_the_largest_size_whose_queue_is_gone_is_delivered_to_another() {
    let rig = Rig::new().await;
    let body = "x".repeat(rig.node().settings().max_body_bytes);
    rig.try_send(3, &body, &[(DELAY_MS, "10")]).await.unwrap();
    rig.topics().put(TopicSettings::new(TOPIC, 1)).await.unwrap();
    rig.pass(10).await;
    assert!(rig.bodies().await == [body]);
}

#[tokio::test]
async fn a_recall_cancels_every_repeat_however_many() {
    let rig = Rig::new().await;
    for _ in 0..2 {
        rig.send_many(0, 100, &[(DELAY_MS, "10"), (UNIQUE_ID, "id")]).await;
        rig.roll().await;
    }
    rig.timers().recall(&rig.client, TOPIC, "id").await.unwrap();
    rig.pass(10).await;
    assert_eq!(rig.bodies().await, NOTHING);
}
