//! Members of one group that subscribe in different ways.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use ogive_broker::{Filter, Outcome, Pop, Pull, Reset, Target};
use ogive_model::message::property;
use ogive_model::{ErrorKind, Offset, Term, name};
use ogive_node::{ConsumeMode, Consumer, Dialect, Heartbeat};

use crate::machine::Mode;
use crate::pops::{acknowledge, bodies, pop_as, request, set_group};
use crate::rig::{Client, GROUP, NOTHING, Rig, TOPIC, eventually, found, kind, pull};

const CLAIM_MS: u64 = 120_000;

/// A member that reads the first queue of a topic.
struct Reader {
    client: Client,
    id: &'static str,
    consumer: Consumer,
    topic: String,
    next: Offset,
}

impl Reader {
    async fn join(rig: &Rig, id: &'static str, tags: &str) -> Self {
        let mut consumer = rig.consumer(tags);
        consumer.subscriptions.insert(name::retry_topic(GROUP), rig.node().subscription(Dialect::Tags, "*", 1));
        let client = rig.join(id, Some(consumer.clone())).await;
        let next = rig.offsets().start(&client, GROUP, TOPIC, 0).await.unwrap().unwrap();
        Self { client, id, consumer, topic: TOPIC.into(), next }
    }

    async fn beat(&self, rig: &Rig) {
        rig.beat(&self.client, self.id, Some(self.consumer.clone())).await;
    }

    /// Pulls for as long as that gets it anywhere.
    async fn read(&mut self, rig: &Rig) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let pull = Pull { topic: &self.topic, filter: Filter::Subscribed(1), offset: self.next, ..pull(0, 0) };
            let pulled = rig.pull_as(&self.client, pull).await.unwrap();
            bodies.extend(found(&pulled));
            self.next = pulled.next;
            if pulled.outcome == Outcome::Empty {
                return bodies;
            }
        }
    }

    async fn commit(&self, rig: &Rig) {
        rig.offsets().commit(&self.client, GROUP, &self.topic, 0, self.next).unwrap();
        rig.offsets().persist(&self.client).await.unwrap();
    }
}

async fn send(rig: &Rig, bodies: &[&str]) {
    for body in bodies {
        rig.send(body, &[(property::TAG, &body[..1])]).await;
    }
}

fn union(parts: &[&[String]]) -> usize {
    parts.concat().into_iter().collect::<BTreeSet<_>>().len()
}

fn lag(rig: &Rig) -> u64 {
    rig.backlogs().list(Some(GROUP), Some(TOPIC))[0].lag()
}

#[tokio::test]
async fn each_message_goes_to_one_cohort_by_the_numbers_of_members() {
    let mut rig = Rig::new().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    let mut new = Reader::join(&rig, "new-1", "a||b").await;
    for id in ["new-2", "new-3"] {
        Reader::join(&rig, id, "a||b").await;
    }
    rig.send_many(0, 400, &[(property::TAG, "a")]).await;
    send(&rig, &["b1"]).await;
    let of_old = old.read(&rig).await;
    old.commit(&rig).await;
    assert_eq!(lag(&rig), 401);

    rig.restart();
    new.beat(&rig).await;
    let of_new = new.read(&rig).await;
    new.commit(&rig).await;
    assert!((50..150).contains(&of_old.len()), "one member of four got {} of 400", of_old.len());
    assert_eq!((of_old.len() + of_new.len(), union(&[&of_old, &of_new]), lag(&rig)), (401, 401, 0));
}

#[tokio::test]
async fn what_a_cohort_leaves_uncommitted_goes_to_the_others_and_nothing_else_does() {
    let rig = Rig::new().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    send(&rig, &["a1", "b1"]).await;
    old.read(&rig).await;
    send(&rig, &["b2", "a2", "b3"]).await;
    let mut new = Reader::join(&rig, "new", "a||b").await;
    assert_eq!(new.read(&rig).await, ["b1", "b2", "b3"]);
    new.commit(&rig).await;
    old.commit(&rig).await;
    rig.members().leave_group(&old.client, GROUP);
    rig.offsets().persist(&rig.client).await.unwrap();
    assert_eq!(new.read(&rig).await, ["a2"]);
}

#[tokio::test]
async fn an_empty_cohort_keeps_its_claim_for_a_whole_term_after_a_restart() {
    let mut rig = Rig::new().await;
    Reader::join(&rig, "old", "a").await;
    send(&rig, &["a1"]).await;
    rig.offsets().persist(&rig.client).await.unwrap();
    rig.clock.advance(CLAIM_MS - 1);
    rig.kill_and_restart();
    let mut new = Reader::join(&rig, "new", "a||b").await;
    send(&rig, &["a2"]).await;
    rig.clock.advance(CLAIM_MS - 1);
    new.beat(&rig).await;
    assert_eq!(new.read(&rig).await, ["a2"]);
    new.commit(&rig).await;

    rig.clock.advance(1);
    eventually("the claim ran out", || rig.offsets().committed_for(&new.client, GROUP, TOPIC, 0) == Some(Offset(0)))
        .await;
    assert_eq!(new.read(&rig).await, ["a1"]);
}

#[tokio::test]
async fn a_connection_without_a_heartbeat_moves_no_offset_and_borrows_no_filter() {
    let rig = Rig::new().await;
    let _readers = [Reader::join(&rig, "old", "a").await, Reader::join(&rig, "new", "b").await];
    send(&rig, &["a1", "b1"]).await;
    let stranger = rig.connect();
    assert_eq!(kind(rig.offsets().commit(&stranger, GROUP, TOPIC, 0, Offset(2))), ErrorKind::NoSubscription);
    rig.pull_as(&stranger, Pull { commit: Some(Offset(2)), ..pull(0, 2) }).await.unwrap();
    let borrowing = Pull { filter: Filter::Subscribed(1), ..pull(0, 0) };
    assert_eq!((kind(rig.pull_as(&stranger, borrowing).await), lag(&rig)), (ErrorKind::NoSubscription, 2));
}

#[tokio::test]
async fn a_reset_moves_every_cohort() {
    let rig = Rig::new().await;
    let mut readers = [Reader::join(&rig, "old", "a").await, Reader::join(&rig, "new", "b").await];
    send(&rig, &["a1", "b1"]).await;
    for _ in 0..2 {
        for (reader, expected) in readers.iter_mut().zip(["a1", "b1"]) {
            reader.commit(&rig).await;
            assert_eq!(lag(&rig), 2);
            assert_eq!(reader.read(&rig).await, [expected]);
            reader.commit(&rig).await;
        }
        assert_eq!(lag(&rig), 0);
        rig.offsets()
            .reset(
                &rig.client,
                Reset { group: GROUP, topic: TOPIC, queue: None, target: Target::Time(0), force: false },
            )
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_retry_goes_to_a_cohort_that_selects_its_message() {
    let rig = Rig::new().await;
    let readers = [Reader::join(&rig, "old", "a").await, Reader::join(&rig, "new", "b").await];
    for body in ["b1", "a1", "b2"] {
        let position = rig.send(body, &[(property::TAG, &body[..1])]).await.position;
        rig.retries().retry(&rig.client, GROUP, position, 1, None).await.unwrap();
    }
    rig.pass(1000).await;
    for (reader, expected) in readers.into_iter().zip([&["a1"][..], &["b1", "b2"]]) {
        assert_eq!(Reader { topic: name::retry_topic(GROUP), ..reader }.read(&rig).await, expected);
    }
}

#[tokio::test]
async fn orderly_cohorts_each_lock_a_queue_and_wait_for_each_others_commits() {
    let mut rig = Rig::new().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    let mut new = Reader::join(&rig, "new-1", "b").await;
    let second = Reader::join(&rig, "new-2", "b").await;
    assert_eq!([rig.claim("old").await, rig.claim("new-1").await], [true, true]);
    rig.restart();
    for reader in [&old, &new, &second] {
        reader.beat(&rig).await;
    }
    assert_eq!([rig.claim("new-2").await, rig.claim("stranger").await], [false, false]);

    send(&rig, &["a1", "b1", "a2"]).await;
    assert_eq!(old.read(&rig).await, ["a1"]);
    assert_eq!(new.read(&rig).await, NOTHING);
    old.commit(&rig).await;
    assert_eq!(new.read(&rig).await, ["b1"]);
    assert_eq!(old.read(&rig).await, NOTHING);
    new.commit(&rig).await;
    assert_eq!(old.read(&rig).await, ["a2"]);
}

#[tokio::test]
async fn a_node_that_does_not_lead_keeps_the_order_of_cohorts_too() {
    let rig = Rig::new().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    let mut new = Reader::join(&rig, "new", "b").await;
    assert_eq!([rig.claim("old").await, rig.claim("new").await], [true, true]);
    send(&rig, &["a1", "b1", "a2", "b2"]).await;
    assert_eq!(old.read(&rig).await, ["a1"]);
    old.commit(&rig).await;

    rig.replica().lead(None);
    assert_eq!(old.read(&rig).await, NOTHING);
    assert_eq!(new.read(&rig).await, ["b1"]);
}

#[tokio::test]
async fn an_orderly_member_whose_cohort_cannot_be_logged_overtakes_no_other() {
    let mut rig = Rig::new().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    assert!(rig.claim("old").await);
    send(&rig, &["a1", "b1"]).await;
    rig.faults.syncs.set(Mode::Fails(io::ErrorKind::Other));
    rig.try_send(0, "in doubt", &[]).await.unwrap_err();
    rig.faults.syncs.set(Mode::Works);

    let consumer = rig.consumer("b");
    let mut new = Reader { client: rig.connect(), id: "new", consumer, topic: TOPIC.into(), next: Offset::ZERO };
    let consumers = vec![(GROUP.into(), new.consumer.clone())];
    let heartbeat = Heartbeat { client_id: new.id.into(), consumers, ..Heartbeat::default() };
    rig.membership().heartbeat(&new.client, heartbeat).unwrap().unwrap().await.unwrap_err();
    assert_eq!(new.read(&rig).await, NOTHING);

    rig.kill_and_restart();
    old.beat(&rig).await;
    new.beat(&rig).await;
    assert_eq!(old.read(&rig).await, ["a1"]);
    old.commit(&rig).await;
    assert_eq!(new.read(&rig).await, ["b1"]);
}

#[tokio::test]
async fn a_member_reads_all_of_a_topic_that_was_made_again_while_it_was_away() {
    let mut rig = Rig::new().await;
    let mut reader = Reader::join(&rig, "one", "a").await;
    send(&rig, &["a1", "a2"]).await;
    reader.read(&rig).await;
    rig.topics().delete(TOPIC.into()).await.unwrap();
    rig.restart();
    rig.set_topic(TOPIC, &[]).await.unwrap();
    send(&rig, &["a3", "a4", "a5"]).await;
    reader.client = rig.connect();
    reader.beat(&rig).await;
    reader.commit(&rig).await;
    assert_eq!(reader.read(&rig).await, ["a3", "a4", "a5"]);
}

#[tokio::test]
async fn a_member_that_was_ahead_of_a_lost_end_reads_what_has_taken_its_place() {
    let mut rig = Rig::new().await;
    let mut reader = Reader::join(&rig, "one", "a").await;
    send(&rig, &["a1"]).await;
    reader.read(&rig).await;
    reader.commit(&rig).await;
    rig.kill_and_restart();
    // It has had two more, which the broker has not.
    reader.next += 2;
    send(&rig, &["a2", "a3", "a4"]).await;
    reader.client = rig.connect();
    reader.beat(&rig).await;
    assert_eq!(kind(rig.offsets().commit(&reader.client, GROUP, TOPIC, 0, reader.next)), ErrorKind::Invalid);
    assert_eq!(reader.read(&rig).await, ["a2", "a3", "a4"]);
}

fn popping(rig: &Rig, tags: &str) -> Pop {
    Pop { selector: rig.node().selector(Dialect::Tags, tags).unwrap(), ..request() }
}

async fn popper(rig: &Rig, tags: &str) -> Client {
    rig.join(tags, Some(Consumer { mode: ConsumeMode::Pop, ..rig.consumer(tags) })).await
}

#[tokio::test]
async fn a_pop_leaves_what_another_filter_selects_through_a_restart() {
    let mut rig = Rig::new().await;
    let old = popper(&rig, "a").await;
    let new = popper(&rig, "a||b").await;
    send(&rig, &["b1", "a1", "c1"]).await;
    rig.restart();
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a1"]);
    rig.kill_and_restart();
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), NOTHING);
    assert_eq!(bodies(&pop_as(&rig, &new, popping(&rig, "a||b")).await.unwrap()), ["b1"]);
}

#[tokio::test]
async fn a_message_group_waits_for_another_filter_until_that_has_left() {
    let rig = Rig::new().await;
    set_group(&rig, |group| group.is_ordered = true).await;
    let old = popper(&rig, "a").await;
    let new = popper(&rig, "b").await;
    send(&rig, &["a1", "b1"]).await;
    assert_eq!(bodies(&pop_as(&rig, &new, popping(&rig, "b")).await.unwrap()), NOTHING);
    rig.members().leave_group(&old, GROUP);
    let leased = pop_as(&rig, &new, Pop { hold: Duration::from_secs(20), ..popping(&rig, "b") }).await.unwrap();
    assert_eq!(bodies(&leased), ["b1"]);
    acknowledge(&rig, leased[0].1).await.unwrap();
    assert_eq!(lag(&rig), 0);
}

#[tokio::test]
async fn members_that_pull_and_members_that_pop_skip_nothing_for_each_other() {
    let rig = Rig::new().await;
    let mut puller = Reader::join(&rig, "old", "a").await;
    let new = popper(&rig, "b").await;
    send(&rig, &["b1", "a1"]).await;
    assert_eq!(puller.read(&rig).await, ["a1"]);
    puller.commit(&rig).await;
    send(&rig, &["a2", "b2"]).await;
    let leased = pop_as(&rig, &new, popping(&rig, "b")).await.unwrap();
    assert_eq!(bodies(&leased), ["b1", "b2"]);
    for (_, handle) in leased {
        acknowledge(&rig, handle).await.unwrap();
    }
    assert_eq!((rig.committed()[0], lag(&rig)), (Some(2), 2));
}

#[tokio::test]
async fn cohorts_from_before_the_format_was_raised_lose_nothing_and_are_logged() {
    let mut rig = Rig::in_format_1().await;
    let mut old = Reader::join(&rig, "old", "a").await;
    let mut new = Reader::join(&rig, "new", "b").await;
    send(&rig, &["a1", "b1", "a2"]).await;
    assert_eq!(old.read(&rig).await, ["a1", "a2"]);
    old.commit(&rig).await;
    assert_eq!(rig.committed()[0], Some(0));

    rig.store().raise_format(2).unwrap();
    send(&rig, &["a3"]).await;
    assert_eq!(old.read(&rig).await, ["a3"]);
    old.commit(&rig).await;
    rig.kill_and_restart();

    // Only the log can now say that the absent cohort has yet to get its message.
    old.beat(&rig).await;
    old.commit(&rig).await;
    assert_eq!(rig.committed()[0], Some(0));
    new.beat(&rig).await;
    assert_eq!(new.read(&rig).await, ["b1"]);
    new.commit(&rig).await;
    assert_eq!(lag(&rig), 0);
}

#[tokio::test]
async fn the_filters_of_pops_from_before_the_format_was_raised_are_logged() {
    let mut rig = Rig::in_format_1().await;
    let old = popper(&rig, "a").await;
    let new = popper(&rig, "b").await;
    send(&rig, &["b1", "a1"]).await;
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a1"]);

    rig.store().raise_format(2).unwrap();
    let raised_at = rig.written();
    eventually("the filters are logged", || rig.written() > raised_at).await;
    send(&rig, &["b2", "a2"]).await;
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a2"]);
    rig.kill_and_restart();
    send(&rig, &["b3", "a3"]).await;
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a3"]);
    assert_eq!(bodies(&pop_as(&rig, &new, popping(&rig, "b")).await.unwrap()), ["b1", "b2", "b3"]);
}

#[tokio::test]
async fn a_leader_that_raises_the_format_still_waits_for_the_filters_of_its_predecessor() {
    let mut rig = Rig::in_format_1().await;
    let old = popper(&rig, "a").await;
    let new = popper(&rig, "b").await;
    send(&rig, &["a1"]).await;
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a1"]);

    rig.kill_and_restart();
    rig.replica().lead(None);
    rig.replica().lead(Some(Term::ZERO));
    rig.store().raise_format(2).unwrap();
    send(&rig, &["b2", "a2"]).await;
    assert_eq!(bodies(&pop_as(&rig, &old, popping(&rig, "a")).await.unwrap()), ["a2"]);
    assert_eq!(bodies(&pop_as(&rig, &new, popping(&rig, "b")).await.unwrap()), ["b2"]);
}
