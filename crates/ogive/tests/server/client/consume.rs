use std::sync::Arc;
use std::time::Duration;

use ogive_client::{Error, Filter, FlowControl, Position, Received};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::support::*;

#[tokio::test]
async fn the_next_member_starts_at_the_first_unsettled_message() {
    let scene = Scene::new(1).await;
    scene.send(0..5).await;
    let mut first = scene.member().retry_pause(Duration::MAX).start().await.unwrap();
    assert_eq!(take(&mut first, 2).await, ["0", "1"]);
    let unsettled = next(&mut first).await;
    assert_eq!(take(&mut first, 1).await, ["3"]);
    drop(unsettled);
    first.shutdown().await.unwrap();
    assert_eq!(scene.committed().await, [2]);
    assert_eq!(take(&mut scene.member().start().await.unwrap(), 3).await, ["2", "3", "4"]);
}

#[tokio::test]
async fn a_reader_starts_at_the_end_and_finds_a_topic_that_comes_later() {
    let scene = Scene::new(1).await;
    let later = format!("later{}", fastrand::u64(..));
    scene.send(["old"]).await;
    scene.stored(&[1]).await;
    let mut reader = scene.client.reader().subscribe(&scene.topic, "*").subscribe(&later, "*").start().await.unwrap();
    scene.send(["new"]).await;
    assert_eq!(take(&mut reader, 1).await, ["new"]);
    scene.client.send(ogive_client::Message::new(later, "first")).await.unwrap();
    assert_eq!(take(&mut reader, 1).await, ["first"]);
    reader.shutdown().await.unwrap();
    assert!(scene.client.admin().groups_of(&scene.topic).await.unwrap().is_empty());
}

#[tokio::test]
async fn filters_pass_only_what_they_name() {
    let scene = Scene::new(1).await;
    // "Aa" and "BB" have one hash.
    for (number, tag) in ["BB", "Aa", "x", "y"].iter().enumerate() {
        scene.client.send(scene.message(tag).tag(tag).property("n", number.to_string())).await.unwrap();
    }
    let reader = |filter| scene.client.reader().subscribe(&scene.topic, filter).start_at(Position::First).start();
    assert_eq!(take(&mut reader(Filter::tags("Aa || y")).await.unwrap(), 2).await, ["Aa", "y"]);
    assert_eq!(take(&mut reader(Filter::sql("n > 1")).await.unwrap(), 2).await, ["x", "y"]);
    assert!(matches!(reader(Filter::sql("n >")).await, Err(Error::Refused { code: 23, .. })));
}

#[tokio::test]
async fn members_share_the_queues_and_take_over_from_one_that_leaves() {
    let scene = Scene::new(5).await;
    let mut a = scene.member().id("a").start().await.unwrap();
    let mut b = scene.member().id("b").start().await.unwrap();
    eventually(async || (a.queues().len(), b.queues().len()) == (3, 2)).await;
    scene.send(0..10).await;
    assert_eq!(sorted([take(&mut a, 6).await, take(&mut b, 4).await].concat()), numbers(0..10));
    b.shutdown().await.unwrap();
    scene.send(10..20).await;
    assert_eq!(sorted(take(&mut a, 10).await), numbers(10..20));
}

#[tokio::test]
async fn a_failed_message_returns_and_then_becomes_a_dead_letter() {
    let scene = Scene::new(1).await;
    let id = scene.client.send(scene.message("x")).await.unwrap().id;
    let mut consumer = scene.member().max_retries(1).start().await.unwrap();
    for retries in 0..2 {
        let delivery = next(&mut consumer).await;
        assert_eq!((delivery.topic(), &*delivery.id(), delivery.retries()), (&*scene.topic, &*id, retries));
        delivery.retry_at_level(1).await.unwrap();
    }
    assert_eq!(next(&mut scene.read(&format!("%DLQ%{}", scene.group)).await).await.id(), id);
}

#[tokio::test]
async fn a_handler_that_fails_panics_or_hangs_has_its_message_retried() {
    let scene = Scene::new(1).await;
    scene.send(["fails", "hangs", "panics"]).await;
    let (seen, mut retried) = mpsc::unbounded_channel();
    let consumer = scene.member().handler_timeout(Duration::from_millis(100)).start().await.unwrap();
    let _workers = consumer.handle(move |message| {
        let seen = seen.clone();
        async move {
            match (message.retries(), text(&message).as_str()) {
                (0, "fails") => Err("no"),
                (0, "hangs") => std::future::pending().await,
                (0, _) => panic!("on purpose"),
                (_, body) => seen.send(body.to_owned()).map_err(|_| "the test is over"),
            }
        }
    });
    let mut bodies = Vec::new();
    for _ in 0..3 {
        bodies.push(soon(retried.recv()).await.unwrap());
    }
    assert_eq!(sorted(bodies), ["fails", "hangs", "panics"]);
}

#[tokio::test]
async fn a_shutdown_finishes_the_running_calls_and_commits_them() {
    let scene = Scene::new(1).await;
    scene.send(0..10).await;
    let gate = Arc::new(Semaphore::new(0));
    let (began, mut calls) = mpsc::unbounded_channel();
    let held = gate.clone();
    let workers = scene.member().concurrency(3).start().await.unwrap().handle(move |_| {
        let held = held.clone();
        began.send(()).unwrap();
        async move { held.acquire().await.map(drop) }
    });
    for _ in 0..3 {
        soon(calls.recv()).await.unwrap();
    }
    let (result, ()) = tokio::join!(biased; workers.shutdown(), async { gate.add_permits(10) });
    result.unwrap();
    assert_eq!(scene.committed().await, [3]);
}

#[tokio::test]
async fn orderly_batches_keep_each_queue_in_order_through_failures_and_a_join() {
    let scene = Scene::new(2).await;
    scene.send(0..200).await;
    let log = Arc::new(Mutex::new([Vec::new(), Vec::new()]));
    let member = async || {
        let log = log.clone();
        scene.member().orderly().start().await.unwrap().handle_batches(3, move |batch: Vec<Received>| {
            let log = log.clone();
            async move {
                tokio::time::sleep(Duration::from_millis(10)).await;
                if batch[0].offset().is_multiple_of(7) && batch[0].retries() == 0 {
                    return Err("not yet");
                }
                log.lock()[batch[0].queue().queue_id as usize].extend(batch.iter().map(Received::offset));
                Ok(())
            }
        })
    };
    let _members = (member().await, member().await);
    eventually(async || log.lock().concat().len() >= 200).await;
    assert_eq!(*log.lock(), [Vec::from_iter(0..100), Vec::from_iter(0..100)]);
}

#[tokio::test]
async fn an_orderly_consumer_moves_on_when_a_message_has_had_its_retries() {
    let scene = Scene::new(1).await;
    scene.send(["bad", "good"]).await;
    let mut consumer = scene.member().orderly().max_retries(2).start().await.unwrap();
    for retries in 0..3 {
        let delivery = next(&mut consumer).await;
        assert_eq!((text(&delivery).as_str(), delivery.retries()), ("bad", retries));
        delivery.retry().await.unwrap();
    }
    assert_eq!(take(&mut consumer, 1).await, ["good"]);
    assert_eq!(take(&mut scene.read(&format!("%DLQ%{}", scene.group)).await, 1).await, ["bad"]);
}

#[tokio::test]
async fn broadcasting_members_each_read_everything_and_resume_from_their_files() {
    let scene = Scene::new(2).await;
    let folder = tempfile::tempdir().unwrap();
    let member = |file| scene.member().broadcasting(folder.path().join(file)).start();
    let mut a = member("a").await.unwrap();
    let mut b = member("b").await.unwrap();
    scene.send(0..4).await;
    assert_eq!([sorted(take(&mut a, 4).await), sorted(take(&mut b, 4).await)], [numbers(0..4), numbers(0..4)]);
    a.shutdown().await.unwrap();
    scene.send(4..6).await;
    assert_eq!(sorted(take(&mut member("a").await.unwrap(), 2).await), numbers(4..6));
    assert_eq!(scene.committed().await, [0, 0]);

    std::fs::write(folder.path().join("damaged"), "{").unwrap();
    assert!(matches!(member("damaged").await, Err(Error::Local { .. })));
}

#[tokio::test]
async fn a_long_backlog_is_skipped_and_tight_limits_lose_nothing() {
    let scene = Scene::new(1).await;
    scene.send(0..100).await;
    scene.stored(&[100]).await;
    let limits = FlowControl { messages: 1, bytes: 1, span: 1 };
    let mut consumer = scene.member().skip_backlog_over(10).flow_control(limits).pull_size(3).start().await.unwrap();
    assert_eq!(take(&mut consumer, 10).await, numbers(90..100));
}
