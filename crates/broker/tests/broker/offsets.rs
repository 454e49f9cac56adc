//! A group's offsets: commits, where a new group starts, and resets.

use ogive_broker::{BackgroundTask, GroupDeletion, Outcome, Pull, Reset, Target};
use ogive_model::{ErrorKind, Offset, Result, TopicSettings};
use ogive_node::{ConsumeMode, Consumer, StartFrom};

use crate::rig::{Client, GROUP, Rig, TOPIC, ends_after, eventually, found, held, kind, pull};

async fn start(rig: &Rig, client: &Client, queue: u32) -> Option<u64> {
    rig.offsets().start(client, GROUP, TOPIC, queue).await.unwrap().map(|offset| offset.0)
}

async fn reset(rig: &Rig, target: Target, force: bool) -> Result<u64> {
    Ok(rig.offsets().reset(&rig.client, Reset { group: GROUP, topic: TOPIC, queue: Some(0), target, force }).await?[0]
        .1
        .0)
}

/// Ten messages in the first queue, of which the group has consumed six.
async fn rig_in_progress() -> Rig {
    let rig = Rig::new().await;
    rig.send_many(0, 10, &[]).await;
    rig.commit(0, 6);
    rig.offsets().persist(&rig.client).await.unwrap();
    rig
}

#[tokio::test]
async fn a_commit_is_logged_on_request_by_itself_and_at_a_stop() {
    let mut rig = rig_in_progress().await;
    rig.send_many(1, 3, &[]).await;
    rig.send_many(2, 4, &[]).await;
    rig.kill_and_restart();
    let before = rig.stats().get().unwrap().positions.committed;
    rig.commit(1, 3);
    eventually("the offset was logged", || rig.stats().get().unwrap().positions.committed > before).await;
    rig.kill_and_restart();
    rig.commit(2, 4);
    rig.restart();
    assert_eq!(rig.committed(), [Some(6), Some(3), Some(4), None]);
}

#[tokio::test]
async fn the_last_commit_counts_and_an_unchanged_one_is_not_logged() {
    let rig = rig_in_progress().await;
    let before = rig.stats().get().unwrap().positions.written;
    rig.commit(0, 6);
    rig.offsets().persist(&rig.client).await.unwrap();
    assert_eq!(rig.stats().get().unwrap().positions.written, before);
    for offset in [9, 2, 7] {
        rig.commit(0, offset);
    }
    rig.offsets().persist(&rig.client).await.unwrap();
    assert_eq!(rig.committed()[0], Some(7));
}

#[tokio::test]
async fn a_deleted_group_keeps_its_offsets_only_if_asked() {
    for (with_offsets, left) in [(false, Some(7)), (true, None)] {
        let mut rig = rig_in_progress().await;
        rig.commit(0, 7);
        rig.groups().delete(GROUP.into(), GroupDeletion { with_offsets, with_topics: false }).await.unwrap();
        rig.restart();
        assert_eq!((kind(rig.groups().get(GROUP)), rig.committed()[0]), (ErrorKind::NoGroup, left));
    }
}

#[tokio::test]
async fn a_new_group_replays_a_young_topic_and_starts_at_the_end_of_an_old_one() {
    for (replays, young_bytes, expected) in [(true, 1 << 20, 0), (true, 10, 5), (false, 1 << 20, 5)] {
        let rig =
            Rig::with(|settings| (settings.replay_young_topics, settings.young_bytes) = (replays, young_bytes)).await;
        rig.send_many(0, 5, &[]).await;
        rig.send_many(1, 5, &[]).await;
        let member = rig.join("a", Some(rig.consumer("*"))).await;
        assert_eq!(start(&rig, &member, 0).await.unwrap_or(rig.bounds(TOPIC, 0).end), expected);
        // Its start in the other queues is settled at the same time.
        rig.send_many(1, 5, &[]).await;
        assert_eq!(start(&rig, &member, 1).await, Some(expected));
    }
}

#[tokio::test]
async fn a_group_that_asked_for_a_time_chooses_in_every_queue_but_an_added_one() {
    let rig = Rig::new().await;
    rig.send_many(0, 5, &[]).await;
    rig.send_many(1, 5, &[]).await;
    let member = rig.join("a", Some(Consumer { start: StartFrom::Timestamp, ..rig.consumer("*") })).await;
    assert_eq!(start(&rig, &member, 0).await, None);
    rig.commit(0, 3);
    assert_eq!([start(&rig, &member, 0).await, start(&rig, &member, 1).await], [Some(3), None]);
    rig.topics().put(TopicSettings::new(TOPIC, 5)).await.unwrap();
    rig.send_many(4, 5, &[]).await;
    assert_eq!(start(&rig, &member, 4).await, Some(0));
}

#[tokio::test]
async fn a_reset_goes_forward_only_by_force() {
    let rig = rig_in_progress().await;
    rig.clock.advance(100);
    rig.send("later", &[]).await;
    assert_eq!(reset(&rig, Target::End, false).await, Ok(6));
    assert_eq!(reset(&rig, Target::Time(rig.now_ms() - 99), true).await, Ok(10));
    assert_eq!(reset(&rig, Target::End, true).await, Ok(11));
    assert_eq!(reset(&rig, Target::Time(0), false).await, Ok(0));
    assert_eq!(kind(reset(&rig, Target::Offset(Offset(12)), true).await), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_reset_holds_against_commits_and_a_kill_until_the_consumer_follows() {
    let mut rig = rig_in_progress().await;
    rig.commit(0, 7);
    reset(&rig, Target::Offset(Offset(2)), true).await.unwrap();
    rig.kill_and_restart();
    rig.commit(0, 8);
    let stale = rig.pull(Pull { commit: Some(Offset(8)), ..pull(0, 9) }).await;
    assert_eq!((stale.outcome, stale.next, rig.committed()[0]), (Outcome::Moved, Offset(2), Some(2)));

    assert_eq!(found(&rig.pull(Pull { commit: Some(Offset(2)), max_messages: 1, ..pull(0, 2) }).await), ["2"]);
    rig.commit(0, 3);
    assert_eq!((rig.pull(pull(0, 3)).await.next, rig.committed()[0]), (Offset(10), Some(3)));
}

#[tokio::test]
async fn a_consumer_that_keeps_its_commit_is_told_once_and_then_reads_from_the_target() {
    for (target, body) in [(2, "2"), (8, "8")] {
        let rig = rig_in_progress().await;
        reset(&rig, Target::Offset(Offset(target)), true).await.unwrap();
        let from_target = Pull { commit: Some(Offset(6)), max_messages: 1, ..pull(0, target) };
        let told = rig.pull(from_target.clone()).await;
        assert_eq!((told.outcome, told.next), (Outcome::Moved, Offset(target)));
        assert_eq!(found(&rig.pull(from_target).await), [body]);
        assert_eq!(rig.committed()[0], Some(target));
    }
}

#[tokio::test]
async fn a_commit_that_is_kept_through_a_reset_counts_only_once_the_pulls_have_reached_it() {
    let rig = rig_in_progress().await;
    reset(&rig, Target::Offset(Offset(2)), true).await.unwrap();
    let pull_one =
        async |offset| rig.pull(Pull { commit: Some(Offset(6)), max_messages: 1, ..pull(0, offset) }).await.next.0;
    assert_eq!([pull_one(2).await, pull_one(2).await, pull_one(3).await], [2, 3, 4]);
    assert_eq!(kind(rig.offsets().commit(&rig.client, GROUP, TOPIC, 0, Offset(6))), ErrorKind::Invalid);
    assert_eq!(rig.committed()[0], Some(2));
    rig.commit(0, 4);
    assert_eq!(rig.committed()[0], Some(4));
    pull_one(6).await;
    assert_eq!(rig.committed()[0], Some(6));
}

#[tokio::test]
async fn a_reset_wakes_a_held_pull() {
    let rig = rig_in_progress().await;
    let woken = ends_after(rig.pull(held(0, 10)), reset(&rig, Target::Offset(Offset(0)), true)).await;
    assert_eq!((woken.outcome, woken.next), (Outcome::Moved, Offset(0)));
}

#[tokio::test]
async fn an_added_queue_starts_at_zero_whatever_was_asked_since() {
    let rig = Rig::with(|settings| settings.replay_young_topics = false).await;
    let member = rig.join("a", Some(Consumer { mode: ConsumeMode::Pull, ..rig.consumer("*") })).await;
    assert_eq!(start(&rig, &member, 0).await, None);
    rig.commit(0, 0);
    rig.topics().put(TopicSettings::new(TOPIC, 5)).await.unwrap();
    rig.send_many(4, 5, &[]).await;
    assert_eq!([start(&rig, &member, 1).await, start(&rig, &member, 4).await], [None, Some(0)]);
}

#[tokio::test]
async fn a_free_choice_of_start_ends_when_the_last_member_leaves() {
    let rig = Rig::with(|settings| settings.replay_young_topics = false).await;
    let chooser = Consumer { mode: ConsumeMode::Pull, ..rig.consumer("*") };
    let first = rig.join("a", Some(chooser.clone())).await;
    assert_eq!(start(&rig, &first, 0).await, None);
    rig.commit(0, 0);
    assert_eq!(start(&rig, &first, 1).await, None);
    rig.members().disconnect(&first);
    let second = rig.join("b", Some(chooser)).await;
    assert_eq!(start(&rig, &second, 1).await, Some(0));
}

#[tokio::test]
async fn a_commit_that_outlives_its_connection_is_still_known_to_be_stale() {
    let rig = rig_in_progress().await;
    let closing = rig.connect();
    rig.pull_as(&closing, pull(0, 6)).await.unwrap();
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    rig.send_many(0, 20, &[]).await;
    rig.members().disconnect(&closing);
    rig.background().run_once(BackgroundTask::Ticker).await.unwrap();
    assert_eq!(kind(rig.offsets().commit(&closing, GROUP, TOPIC, 0, Offset(10))), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_start_that_the_broker_has_settled_is_not_left_to_the_consumer() {
    let rig = Rig::new().await;
    let member = rig.join("a", Some(rig.consumer("*"))).await;
    assert_eq!((start(&rig, &member, 0).await, rig.committed()[0]), (Some(0), Some(0)));
}

#[tokio::test]
async fn an_offset_outside_its_queue_is_not_stored() {
    let rig = rig_in_progress().await;
    assert_eq!(kind(rig.offsets().commit(&rig.client, GROUP, TOPIC, 0, Offset(11))), ErrorKind::Invalid);
    rig.pull(Pull { commit: Some(Offset(11)), ..pull(0, 10) }).await;
    let beyond = rig.pull(Pull { commit: Some(Offset(9)), ..pull(0, 11) }).await;
    assert_eq!((beyond.outcome, beyond.next, rig.committed()[0]), (Outcome::Moved, Offset(6), Some(6)));

    rig.commit(0, 10);
    rig.retention().purge(&rig.client, TOPIC, None).await.unwrap();
    assert_eq!(kind(rig.offsets().commit(&rig.client, GROUP, TOPIC, 0, Offset(2))), ErrorKind::Invalid);
    assert_eq!(rig.committed()[0], Some(10));
}

#[tokio::test]
async fn offsets_of_a_deleted_topic_do_not_count_in_its_successor() {
    let rig = rig_in_progress().await;
    rig.pull(pull(0, 6)).await;
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    rig.send_many(0, 20, &[]).await;
    let commit = || rig.offsets().commit(&rig.client, GROUP, TOPIC, 0, Offset(10));
    assert_eq!(kind(commit()), ErrorKind::Invalid);
    let stale = rig.pull(Pull { commit: Some(Offset(10)), ..pull(0, 10) }).await;
    assert_eq!((stale.outcome, stale.next), (Outcome::Moved, Offset(0)));
    assert_eq!((kind(commit()), rig.committed()[0]), (ErrorKind::Invalid, None));
    assert_eq!(found(&rig.pull(pull(0, 0)).await).len(), 20);
    commit().unwrap();
}

#[tokio::test]
async fn a_broadcasting_member_that_is_beyond_a_new_queue_reads_all_of_it() {
    let rig = rig_in_progress().await;
    let member = rig.join("a", Some(Consumer { broadcasting: true, ..rig.consumer("*") })).await;
    let beyond = rig.pull_as(&member, pull(0, 50)).await.unwrap();
    assert_eq!((beyond.outcome, beyond.next), (Outcome::Moved, Offset(0)));
}
