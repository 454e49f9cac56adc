//! Old messages are deleted, and nothing else is.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ogive_broker::{Attempt, BackgroundTask, GroupDeletion, Outcome, Pop, Pulled, Verdict};
use ogive_model::message::property::DELAY_SECONDS;
use ogive_model::{ErrorKind, Offset, Position};

use crate::machine::START_MS;
use crate::pops::{acknowledge, bodies, pop, request};
use crate::rig::{GROUP, HOUR_MS, Rig, TOPIC, eventually, found, kind, message, pull, to_queue};

fn segments(rig: &Rig) -> usize {
    rig.stats().get().unwrap().totals.segments
}

#[tokio::test]
async fn messages_expire_by_age_even_on_a_quiet_broker() {
    let rig = Rig::new().await;
    rig.send("old", &[]).await;
    rig.roll().await;
    rig.clock.advance(HOUR_MS);
    rig.send("young", &[]).await;
    rig.clock.advance(72 * HOUR_MS);
    eventually("the first segment was deleted", || rig.stats().get().unwrap().positions.first > Position::ZERO).await;
    assert_eq!(
        rig.pull(pull(0, 0)).await,
        Pulled { outcome: Outcome::Moved, next: Offset(1), bounds: Offset(1)..Offset(2), next_node: 0 }
    );
    assert_eq!(rig.bodies().await, ["young"]);

    rig.clock.advance(1);
    eventually("all expired", || rig.bounds(TOPIC, 0) == (2..2) && segments(&rig) == 1).await;
    assert_eq!(rig.send("new", &[]).await.offset, Offset(2));
}

#[tokio::test]
async fn a_timer_and_a_half_message_outlive_retention_and_then_let_go() {
    let rig = Rig::with(|settings| settings.retention /= 72).await;
    rig.send("timer", &[(DELAY_SECONDS, "7200")]).await;
    rig.roll().await;
    let half = rig.send_half("half", &[]).await;
    rig.roll().await;
    rig.clock.advance(HOUR_MS + 1);
    eventually("only two old segments were left", || rig.bounds("filler", 0) == (4..4) && segments(&rig) == 3).await;
    rig.pass(HOUR_MS).await;
    rig.verdict(half, Verdict::Commit).await.unwrap();
    eventually("those were deleted", || rig.stats().get().unwrap().positions.first > half).await;
    assert_eq!(rig.bodies().await, ["timer", "half"]);
}

#[tokio::test]
async fn a_filling_disk_costs_young_messages_only_if_that_was_asked_for() {
    let keeping = Rig::new().await;
    let evicting = Rig::with(|settings| settings.evict = true).await;
    for rig in [&keeping, &evicting] {
        rig.send("young", &[]).await;
        rig.roll().await;
        rig.faults.used_percent.store(86, SeqCst);
    }
    eventually("a segment was evicted", || evicting.stats().get().unwrap().positions.first > Position::ZERO).await;
    // The ticker looks at the disk.
    keeping.background().run_once(BackgroundTask::Ticker).await.unwrap();
    sweep(&keeping).await;
    assert_eq!((keeping.bounds(TOPIC, 0), evicting.bounds(TOPIC, 0)), (0..1, 1..1));
}

/// Applies every rule now, and waits for the result.
pub async fn sweep(rig: &Rig) {
    rig.topics().create_system_topics().await.unwrap();
    rig.retention().delete_expired(&rig.client).await.unwrap();
    rig.topics().create_system_topics().await.unwrap();
}

fn sealed_file_bytes(rig: &Rig) -> u64 {
    let files = std::fs::read_dir(rig.folder.path().join("commitlog")).unwrap().flatten().map(|file| file.path());
    let mut segments: Vec<_> = files.filter(|path| path.extension().is_some_and(|kind| kind == "log")).collect();
    segments.sort();
    segments.iter().rev().skip(1).filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

#[tokio::test]
async fn the_disk_comes_back_around_a_lasting_topic_a_far_timer_and_a_half_message() {
    let mut rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.age", "forever")]).await.unwrap();
    rig.set_topic("busy", &[("+retention.age", "1m")]).await.unwrap();
    rig.send("timer", &[(DELAY_SECONDS, "7200")]).await;
    let half = rig.send_half("half", &[]).await;
    for number in 0..40 {
        rig.send_message(&message("busy", &[0; 30_000], ""), to_queue(0)).await.unwrap();
        rig.try_send(1, &number.to_string(), &[]).await.unwrap();
    }
    let before = sealed_file_bytes(&rig);
    rig.clock.advance(HOUR_MS);
    eventually("the segments were thinned", || sealed_file_bytes(&rig) < before / 10).await;
    assert_eq!(rig.bounds("busy", 0), 40..40);

    rig.kill_and_restart();
    rig.pass(1000 * HOUR_MS).await;
    sweep(&rig).await;
    rig.verdict(half, Verdict::Commit).await.unwrap();
    assert_eq!(rig.bodies().await, ["timer", "half"]);
    assert!(rig.drain(pull(1, 0)).await.into_iter().map(|message| message.body).eq((0..40).map(|n| n.to_string())));
}

#[tokio::test]
async fn a_topic_has_its_own_age_and_without_it_the_brokers_again() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.age", "100h")]).await.unwrap();
    for _ in 0..3 {
        rig.send_many(0, 5, &[]).await;
        rig.roll().await;
        rig.clock.advance(10 * HOUR_MS);
    }
    rig.clock.advance(70 * HOUR_MS);
    sweep(&rig).await;
    assert_eq!((rig.bounds(TOPIC, 0), rig.retention().lifetime_of(TOPIC).unwrap().as_secs()), (0..15, 360_000));
    rig.clock.advance(HOUR_MS);
    sweep(&rig).await;
    assert_eq!(rig.bounds(TOPIC, 0), 5..15);
    rig.set_topic(TOPIC, &[("-retention.age", "")]).await.unwrap();
    eventually("the rest expired", || rig.bounds(TOPIC, 0).is_empty()).await;
}

#[tokio::test]
async fn a_size_keeps_the_newest_messages_of_all_queues() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.size", "100kB")]).await.unwrap();
    let kept = || [0, 1].map(|queue| rig.bounds(TOPIC, queue));
    for (count, expected) in [(8, [0..4, 0..4]), (22, [10..15, 10..15]), (1, [11..16, 10..15])] {
        for number in 0..count {
            rig.try_send(number % 2, &"x".repeat(10_000), &[]).await.unwrap();
        }
        rig.clock.advance(100 * HOUR_MS);
        sweep(&rig).await;
        assert_eq!(kept(), expected);
    }
}

#[tokio::test]
async fn until_consumed_waits_for_every_group_however_long() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.consumed", "true")]).await.unwrap();
    rig.send_many(0, 10, &[]).await;
    rig.roll().await;
    let start_after = async |commits: &[(&str, u32, u64)]| {
        for (group, queue, offset) in commits {
            rig.offsets().commit(&rig.client, group, TOPIC, *queue, Offset(*offset)).unwrap();
        }
        rig.offsets().persist(&rig.client).await.unwrap();
        rig.clock.advance(100 * HOUR_MS);
        sweep(&rig).await;
        rig.bounds(TOPIC, 0).start
    };
    assert_eq!(start_after(&[]).await, 0, "no group has come yet");
    assert_eq!(start_after(&[("slow", 1, 0), ("fast", 0, 8)]).await, 0, "one has not begun this queue");
    assert_eq!(start_after(&[("slow", 0, 3)]).await, 3);
    let _member = rig.join("new", Some(rig.consumer("*"))).await;
    rig.groups().delete("slow".into(), GroupDeletion::default()).await.unwrap();
    sweep(&rig).await;
    assert_eq!(rig.bounds(TOPIC, 0).start, 3, "a group that has just joined counts");
    assert_eq!(start_after(&[(GROUP, 0, 10)]).await, 8);
}

#[tokio::test]
async fn a_running_lease_keeps_its_message() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.age", "1s")]).await.unwrap();
    rig.send_many(0, 3, &[]).await;
    let leased = pop(&rig, request()).await;
    acknowledge(&rig, leased[0].1).await.unwrap();
    rig.clock.advance(2000);
    sweep(&rig).await;
    assert_eq!(rig.bounds(TOPIC, 0), 1..3);
    rig.pops().dead_letter(&rig.client, GROUP, TOPIC, leased[1].1).await.unwrap();
    rig.clock.advance(HOUR_MS);
    sweep(&rig).await;
    assert_eq!((rig.bounds(TOPIC, 0), pop(&rig, request()).await.len()), (3..3, 0));
}

#[tokio::test]
async fn a_running_lease_keeps_its_message_behind_an_ended_one_of_its_message_group() {
    let rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.age", "1s")]).await.unwrap();
    rig.send_many(0, 2, &[]).await;
    let leased = pop(&rig, Pop { ordered: true, ..request() }).await;
    rig.pops()
        .change_invisible_time(GROUP.into(), TOPIC.into(), leased[0].1, Duration::ZERO, Attempt::Counted)
        .await
        .unwrap();
    rig.clock.advance(2000);
    sweep(&rig).await;
    assert_eq!(rig.bounds(TOPIC, 0), 1..2);
}

#[tokio::test]
async fn a_purge_moves_groups_on_and_keeps_the_rest() {
    let mut rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    rig.send("timer", &[(DELAY_SECONDS, "60")]).await;
    rig.clock.advance(1000);
    rig.send("young", &[]).await;
    rig.commit(0, 1);
    rig.offsets().persist(&rig.client).await.unwrap();
    let popper = || Pop { group: "popper".into(), max_messages: 1, ..request() };
    assert_eq!(bodies(&pop(&rig, popper()).await), ["0"]);

    assert_eq!(rig.retention().purge(&rig.client, TOPIC, Some(START_MS + 1)).await, Ok(3));
    rig.kill_and_restart();
    assert_eq!((rig.committed()[0], found(&rig.pull(pull(0, 3)).await)), (Some(3), vec!["young".into()]));
    assert_eq!(bodies(&pop(&rig, popper()).await), ["young"]);
    assert_eq!(rig.retention().purge(&rig.client, TOPIC, None).await, Ok(1));
    rig.pass(60_000).await;
    assert_eq!(bodies(&pop(&rig, popper()).await), ["timer"]);
    assert_eq!(kind(rig.retention().purge(&rig.client, "none", None).await), ErrorKind::NoTopic);
}

#[tokio::test]
async fn a_limit_that_could_be_misread_is_refused() {
    let rig = Rig::new().await;
    let wrong = [
        ("+retention.age", "7"),
        ("+retention.age", "0s"),
        ("+retention.size", "10"),
        ("+retention.size", "0GB"),
        ("+retention.size", "99999999999EB"),
        ("+retention.consumed", "yes"),
        ("+message.expiry", "-1s"),
        ("+rate.send", "0"),
    ];
    for (name, value) in wrong {
        let refusal = rig.set_topic(TOPIC, &[(name, value)]).await.unwrap_err();
        assert!(refusal.text.contains(&name[1..]) && refusal.text.contains(value), "{refusal}");
    }
}

#[tokio::test]
async fn leases_keep_a_message_for_at_most_twelve_hours_beyond_its_age() {
    for own_age in [true, false] {
        let rig = Rig::with(|settings| settings.retention = Duration::from_hours(1)).await;
        if own_age {
            rig.set_topic(TOPIC, &[("+retention.age", "1h")]).await.unwrap();
        }
        rig.send_many(0, 2, &[]).await;
        rig.roll().await;
        let twelve_hours = Duration::from_hours(12);
        let (_, handle) = pop(&rig, Pop { max_messages: 1, invisible: twelve_hours, ..request() }).await.remove(0);
        rig.clock.advance(11 * HOUR_MS);
        rig.pops()
            .change_invisible_time(GROUP.into(), TOPIC.into(), handle, twelve_hours, Attempt::Counted)
            .await
            .unwrap();
        rig.clock.advance(HOUR_MS);
        sweep(&rig).await;
        assert_eq!(rig.bounds(TOPIC, 0), 0..2);
        rig.clock.advance(2 * HOUR_MS);
        eventually("both were removed", || rig.bounds(TOPIC, 0) == (2..2)).await;
    }
}
