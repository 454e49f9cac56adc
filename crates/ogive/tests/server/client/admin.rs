use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ogive_client::admin::TopicConfig;
use ogive_client::{Error, Position};

use super::support::*;

#[tokio::test]
async fn a_topic_is_created_changed_and_deleted() {
    let scene = Scene::new(2).await;
    let admin = scene.client.admin();
    let topic = &scene.topic;
    assert!(admin.create_topic(&TopicConfig::new(topic, 9)).await.unwrap().is_empty());
    let change = |config: &mut TopicConfig| {
        config.write_queue_nums = 1;
        config.attributes.insert("message.type".into(), "NORMAL".into());
    };
    admin.update_topic(topic, change).await.unwrap();
    let config = admin.topics().await.unwrap().remove(topic).unwrap().into_values().next().unwrap();
    assert_eq!(
        (config.read_queue_nums, config.write_queue_nums, &*config.attributes["message.type"]),
        (2, 1, "NORMAL")
    );
    admin.delete_topic(topic).await.unwrap();
    assert!(matches!(admin.topic(topic).await, Err(Error::NoTopic(_))));
    assert!(matches!(admin.on_broker("nobody").brokers().await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn a_group_shows_its_lag_and_follows_a_reset() {
    let scene = Scene::new(1).await;
    let admin = scene.client.admin();
    let group = &scene.group;
    scene.send(0..4).await;
    let mut consumer = scene.member().id("only").start().await.unwrap();
    take(&mut consumer, 3).await;
    let waiting = next(&mut consumer).await;
    consumer.commit().await.unwrap();
    let progress = admin.progress(group, Some(&scene.topic)).await.unwrap().remove(0);
    assert_eq!((progress.lag(), admin.waiting_since(&progress).await.unwrap()), (1, Some(waiting.stored_at())));
    assert_eq!(admin.members(group).await.unwrap()[0].client_id, "only");

    let plan = admin.plan_reset(group, &scene.topic, Position::Offset(1)).await.unwrap();
    assert_eq!((plan[0].from, plan[0].to, scene.committed().await), (3, 1, vec![3]));
    admin.reset(group, &plan[0]).await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, numbers(1..4));
    waiting.ack();
    consumer.shutdown().await.unwrap();

    admin.update_group(group, |config| config.retry_max_times = 3).await.unwrap();
    assert!(admin.group(group).await.unwrap().values().all(|config| config.retry_max_times == 3));
    admin.delete_group(group).await.unwrap();
    assert!(matches!(admin.group(group).await, Err(Error::NoGroup(_))));
}

#[tokio::test]
async fn a_message_is_found_by_either_id_and_by_key() {
    let scene = Scene::new(1).await;
    let admin = scene.client.admin();
    let topic = &scene.topic;
    let receipt = scene.client.send(scene.message("x").key("k")).await.unwrap();
    let span = UNIX_EPOCH..=SystemTime::now() + Duration::from_hours(1);
    eventually(async || admin.messages_with_key(topic, "k", span.clone()).await.unwrap().len() == 1).await;
    assert_eq!(admin.messages_with_id(topic, &receipt.id).await.unwrap()[0].offset_id(), receipt.offset_id);
    assert_eq!(admin.message_at(&receipt.offset_id).await.unwrap().unwrap().id(), receipt.id);
    assert!(admin.message_at(&receipt.id).await.unwrap().is_none());
    assert!(admin.messages_with_key(topic, "other", span).await.unwrap().is_empty());
}
