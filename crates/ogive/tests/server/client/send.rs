use std::time::{Duration, SystemTime};

use ogive_client::{Compression, Durability, Error, Message, Verdict, blocking};

use super::support::*;

#[tokio::test]
async fn a_message_arrives_whole_and_creates_its_topic() {
    let scene = Scene::new(0).await;
    let message = scene.message("ünï").tag("paid").key("a").key("b").property("region", "eu").flag(7);
    let receipt = scene.client.send(message).await.unwrap();
    let got = next(&mut scene.read(&scene.topic).await).await;
    assert_eq!(
        (text(&got).as_str(), got.tag(), got.property("region"), got.flag()),
        ("ünï", Some("paid"), Some("eu"), 7)
    );
    assert_eq!(got.keys().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(
        (&*got.id(), got.offset_id(), got.queue(), got.offset()),
        (&*receipt.id, receipt.offset_id, &receipt.queue, 0)
    );
    assert_eq!(receipt.durability, Durability::Confirmed);
}

#[tokio::test]
async fn more_messages_than_a_connection_queues_can_be_submitted_and_all_arrive() {
    let scene = Scene::new(1).await;
    let mut sendings = Vec::new();
    let client = builder(&scene.address).compression(None, 0).connect().await.unwrap();
    // Several times what a connection queues.
    for number in 0..300 {
        sendings.push(client.submit(scene.message(format!("{number:50000}"))).await);
    }
    let mut offsets = Vec::new();
    for sending in sendings {
        offsets.push(sending.await.unwrap().offset);
    }
    let bodies = take(&mut scene.read(&scene.topic).await, 300).await;
    assert!(offsets.iter().enumerate().all(|(number, offset)| bodies[*offset as usize].trim() == number.to_string()));
}

#[tokio::test]
async fn batches_and_one_way_sends_are_stored() {
    let scene = Scene::new(1).await;
    let receipts = scene.client.send_batch((0..3).map(|number| scene.message(number)).collect()).await.unwrap();
    scene.client.send_one_way(scene.message(3)).await.unwrap();
    scene.client.flush().await;
    let mut reader = scene.read(&scene.topic).await;
    for receipt in receipts {
        let got = next(&mut reader).await;
        assert_eq!(
            (got.id().into_owned(), got.offset_id(), got.offset()),
            (receipt.id, receipt.offset_id, receipt.offset)
        );
        got.ack();
    }
    assert_eq!(take(&mut reader, 1).await, ["3"]);

    let mixed = scene.client.send_batch(vec![scene.message(4), Message::new("other", "5")]).await.unwrap_err();
    assert_eq!(mixed.into_message().len(), 2);
}

#[tokio::test]
async fn the_sender_can_choose_the_queue() {
    let scene = Scene::new(4).await;
    let queue_of = async |message| scene.client.send(message).await.unwrap().queue.queue_id;
    // "hello".hashCode() % 4
    assert_eq!(queue_of(scene.message("x").order_by("hello")).await, 2);
    assert_eq!(queue_of(scene.message("x").select_queue(|queues| queues.len() - 1)).await, 3);
    assert_eq!(queue_of(scene.message("x").queue(scene.client.queues(&scene.topic).await.unwrap().remove(1))).await, 1);
    let mut round = Vec::new();
    for _ in 0..4 {
        round.push(queue_of(scene.message("x")).await);
    }
    round.sort();
    assert_eq!(round, [0, 1, 2, 3]);
}

#[tokio::test]
async fn compression_fits_a_body_that_is_too_large_without_it() {
    let scene = Scene::new(1).await;
    let body = "abc".repeat(2 << 20);
    let mut reader = scene.read(&scene.topic).await;
    for way in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let client = builder(&scene.address).compression(Some(way), 4096).connect().await.unwrap();
        client.send(scene.message(&body)).await.unwrap();
        assert!(take(&mut reader, 1).await == [&*body]);
    }
    let plain = builder(&scene.address).compression(None, 0).connect().await.unwrap();
    let error = plain.send(scene.message(&body)).await.unwrap_err();
    assert!(matches!(error.cause(), Error::Refused { code: 13, .. }) && !error.may_be_stored(), "{error}");
    assert!(error.into_message().body() == &body);
}

#[tokio::test]
async fn a_message_that_cannot_be_written_down_is_refused() {
    let scene = Scene::new(1).await;
    let wrong = [
        scene.message("x").property("a", "b\u{2}TAGS\u{1}c"),
        scene.message("x").key("two words"),
        scene.message("x").property("a", "b".repeat(40_000)),
        Message::new("no spaces", "x"),
    ];
    for message in wrong {
        assert!(matches!(scene.client.send(message).await.unwrap_err().cause(), Error::Invalid(_)));
    }
}

#[tokio::test]
async fn delayed_messages_come_later_unless_recalled() {
    let scene = Scene::new(1).await;
    let began = SystemTime::now();
    let due = began + Duration::from_secs(12);
    let recalled = scene.client.send(scene.message("recalled").deliver_at(due)).await.unwrap();
    scene.client.recall(&recalled).await.unwrap();
    scene.client.send(scene.message("last").delay(Duration::from_secs(16))).await.unwrap();
    scene.client.send(scene.message("level").delay_level(1)).await.unwrap();
    let mut reader = scene.read(&scene.topic).await;
    // Apache rounds a timer down to a second.
    for (body, least_ms) in [("level", 990), ("last", 15_000)] {
        let delivery = next(&mut reader).await;
        assert_eq!(text(&delivery), body);
        assert!(delivery.stored_at() >= began + Duration::from_millis(least_ms), "{body} came early");
        delivery.ack();
    }
}

#[tokio::test]
async fn only_committed_transactions_are_seen_and_the_checker_decides_the_forgotten() {
    let scene = Scene::new(1).await;
    assert!(matches!(scene.client.prepare(scene.message("x")).await.unwrap_err().cause(), Error::Invalid(_)));
    let connect = async |verdict: Option<Verdict>| {
        let check = move |message| async move { verdict.filter(|_| text(&message) == "forgotten") };
        builder(&scene.address).transaction_checker(&scene.group, check).connect().await.unwrap()
    };
    let first = connect(None).await;
    first.prepare(scene.message("rolled back")).await.unwrap().rollback().await.unwrap();
    drop(first.prepare(scene.message("forgotten")).await.unwrap());
    first.prepare(scene.message("committed")).await.unwrap().commit().await.unwrap();
    let mut reader = scene.read(&scene.topic).await;
    assert_eq!(take(&mut reader, 1).await, ["committed"]);
    drop(first);
    let _successor = connect(Some(Verdict::Commit)).await;
    assert_eq!(take(&mut reader, 1).await, ["forgotten"]);
}

#[tokio::test]
async fn a_request_gets_its_reply_or_times_out() {
    let scene = Scene::new(1).await;
    let unheard = scene.client.request(scene.message("anyone?"), Duration::from_millis(200)).await;
    assert!(matches!(unheard, Err(Error::Unanswered { .. })), "{unheard:?}");
    let responder = builder(&scene.address).connect().await.unwrap();
    let _workers = scene.member().start().await.unwrap().handle(move |request| {
        let responder = responder.clone();
        async move { responder.reply(&request, text(&request).to_uppercase()).await }
    });
    assert_eq!(text(&scene.client.request(scene.message("ping"), Duration::from_secs(60)).await.unwrap()), "PING");
}

#[tokio::test]
async fn the_blocking_client_sends_and_consumes() {
    let scene = Scene::new(1).await;
    let settings = builder(&scene.address);
    let message = scene.message("x");
    let topic = scene.topic.clone();
    let group = scene.group.clone();
    let plain_thread = tokio::task::spawn_blocking(move || {
        let client = blocking::Client::with(settings).unwrap();
        let mut consumer = client.consume(client.inner().consumer(group).subscribe(topic, "*")).unwrap();
        client.send(message).unwrap();
        let delivery = consumer.next().unwrap().unwrap();
        assert_eq!(text(&delivery), "x");
        delivery.ack();
        consumer.shutdown().unwrap();
    });
    soon(plain_thread).await.unwrap();
    assert_eq!(scene.committed().await, [1]);
}
