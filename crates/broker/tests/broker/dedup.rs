//! A repeated send is stored once within its topic's window.

use ogive_broker::Verdict;
use ogive_model::message::property::{DELAY_MS, UNIQUE_ID};
use ogive_model::{ErrorKind, Offset};

use crate::rig::{Properties, Rig, TOPIC, eventually, kind};

const ID: Properties<'_> = &[(UNIQUE_ID, "id")];

async fn rig_with_window() -> Rig {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+dedup.window", "10m"), ("+dedup.key", "order")]).await.unwrap();
    rig
}

#[tokio::test]
async fn a_repeat_gets_the_first_result_until_the_window_ends() {
    let rig = rig_with_window().await;
    let first = rig.send("first", ID).await;
    rig.clock.advance(599_999);
    assert_eq!(rig.try_send(3, "repeat", ID).await.unwrap(), first);
    rig.clock.advance(1);
    let second = rig.send("after the window", ID).await;
    assert_eq!(rig.send("repeat", ID).await, second);
    assert_eq!(rig.bodies().await, ["first", "after the window"]);
}

#[tokio::test]
async fn a_window_goes_on_across_restarts_and_checkpoints() {
    let mut rig = rig_with_window().await;
    let first = rig.send("first", ID).await;
    rig.clock.advance(599_999);
    rig.kill_and_restart();
    assert_eq!(rig.send("replayed", ID).await, first);
    rig.roll().await;
    rig.restart();
    assert_eq!(rig.send("from a checkpoint", ID).await, first);
    rig.clock.advance(1);
    assert_eq!(rig.send("after the window", ID).await.offset, Offset(1));
}

#[tokio::test]
async fn the_named_property_counts_before_the_unique_id() {
    let rig = rig_with_window().await;
    rig.send("order 17", &[("order", "17"), (UNIQUE_ID, "a")]).await;
    rig.send("order 17 again", &[("order", "17"), (UNIQUE_ID, "b")]).await;
    rig.send("order 18", &[("order", "18"), (UNIQUE_ID, "a")]).await;
    rig.send("id 17", &[(UNIQUE_ID, "17")]).await;
    assert_eq!(rig.bodies().await, ["order 17", "order 18", "id 17"]);
}

#[tokio::test]
async fn repeats_within_one_frame_are_stored_once() {
    let rig = rig_with_window().await;
    rig.send_many(0, 5, ID).await;
    assert_eq!(rig.bodies().await, ["0"]);
}

#[tokio::test]
async fn a_repeated_timer_fires_once_and_a_recalled_one_may_be_sent_again() {
    let rig = rig_with_window().await;
    let timer = [(UNIQUE_ID, "id"), (DELAY_MS, "10")];
    rig.send("recalled", &timer).await;
    rig.timers().recall(&rig.client, TOPIC, "id").await.unwrap();
    assert_eq!(rig.send("sent again", &timer).await, rig.send("repeat", &timer).await);
    rig.pass(10).await;
    assert_eq!(rig.bodies().await, ["sent again"]);
}

#[tokio::test]
async fn a_recall_does_not_free_a_key_that_a_later_message_holds() {
    let rig = rig_with_window().await;
    rig.send("recalled", &[("order", "17"), (UNIQUE_ID, "id"), (DELAY_MS, "3600000")]).await;
    rig.clock.advance(600_000);
    let later = rig.send("later", &[("order", "17")]).await;
    rig.timers().recall(&rig.client, TOPIC, "id").await.unwrap();
    assert_eq!(rig.send("repeat", &[("order", "17")]).await, later);
}

#[tokio::test]
async fn a_transactions_key_counts_from_its_commit() {
    let rig = rig_with_window().await;
    for (id, verdict) in [("rolled back", Verdict::Rollback), ("committed", Verdict::Commit), ("late", Verdict::Commit)]
    {
        let properties = [("order", "17"), (UNIQUE_ID, id)];
        let half = rig.send_half(id, &properties).await;
        assert_eq!(rig.send_half(id, &properties).await, half);
        rig.verdict(half, verdict).await.unwrap();
    }
    assert_eq!(rig.bodies().await, ["committed"]);
}

#[tokio::test]
async fn removing_the_window_ends_deduplication() {
    let rig = rig_with_window().await;
    rig.send("first", ID).await;
    assert_eq!(kind(rig.set_topic(TOPIC, &[("-dedup.window", "")]).await), ErrorKind::Invalid);
    assert_eq!(kind(rig.set_topic(TOPIC, &[("+dedup.window", "soon")]).await), ErrorKind::Invalid);
    rig.set_topic(TOPIC, &[("-dedup.window", ""), ("-dedup.key", "")]).await.unwrap();
    assert_eq!(rig.send("second", ID).await.offset, Offset(1));
}

#[tokio::test]
async fn only_expired_keys_of_an_idle_topic_are_forgotten() {
    let mut rig = rig_with_window().await;
    for number in 0..200 {
        rig.send("old", &[("order", &number.to_string())]).await;
    }
    rig.clock.advance(300_000);
    let young = rig.send("young", ID).await;
    rig.clock.advance(302_000);
    let written = rig.stats().get().unwrap().positions.written;
    eventually("the log's time moved on", || rig.stats().get().unwrap().positions.written > written).await;
    crate::retention::sweep(&rig).await;
    rig.roll().await;
    let checkpoint_bytes = rig.while_stopped(|folder| folder.join("checkpoint.0").metadata().unwrap().len());
    assert!(checkpoint_bytes < 3000, "{checkpoint_bytes}");
    assert_eq!(rig.send("repeat", ID).await, young);
}
