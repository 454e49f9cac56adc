use std::time::Duration;

use ogive_client::{Error, Position, PullConsumer};
use tokio::sync::watch;

use super::support::*;

async fn poll(consumer: &mut PullConsumer, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    while bodies.len() < count {
        bodies.extend(soon(consumer.poll(count - bodies.len(), Duration::MAX)).await.unwrap().iter().map(text));
    }
    bodies
}

#[tokio::test]
async fn it_reads_what_it_is_assigned_seeks_and_commits_only_when_told() {
    let scene = Scene::new(2).await;
    let queues = scene.client.queues(&scene.topic).await.unwrap();
    for number in 0..10 {
        scene.client.send(scene.message(number).queue(queues[number / 5].clone())).await.unwrap();
    }
    let mut consumer = scene.member().assign(vec![queues[0].clone()]).await.unwrap();
    assert_eq!(poll(&mut consumer, 3).await, numbers(0..3));
    assert_eq!((consumer.position(&queues[0]).unwrap(), scene.committed().await), (3, vec![0, 0]));
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, [3, 0]);

    consumer.seek(&queues[0], Position::Offset(1)).await.unwrap();
    assert_eq!(poll(&mut consumer, 4).await, numbers(1..5));
    assert!(consumer.poll(1, Duration::from_millis(10)).await.unwrap().is_empty());
    assert!(matches!(consumer.seek(&queues[1], Position::First).await, Err(Error::NotFound(_))));

    consumer.assign(vec![queues[1].clone()]).await.unwrap();
    assert_eq!(poll(&mut consumer, 5).await, numbers(5..10));
    consumer.shutdown().await.unwrap();
    assert_eq!(scene.committed().await, [3, 0]);
}

#[tokio::test]
async fn the_listener_hears_of_new_members_and_new_queues() {
    let scene = Scene::new(2).await;
    let (tell, mut heard) = watch::channel((0, 0));
    let client = builder(&scene.address).refresh_every(Duration::from_millis(100)).connect().await.unwrap();
    let member = || client.consumer(&scene.group).subscribe(&scene.topic, "*");
    let _listening =
        member().on_queues(move |_, all, mine| _ = tell.send((all.len(), mine.len()))).pull().await.unwrap();
    assert_eq!(*heard.borrow(), (2, 2));
    let _other = member().pull().await.unwrap();
    soon(heard.wait_for(|counts| *counts == (2, 1))).await.unwrap();
    client.admin().update_topic(&scene.topic, |config| config.read_queue_nums = 6).await.unwrap();
    soon(heard.wait_for(|counts| *counts == (6, 3))).await.unwrap();
}
