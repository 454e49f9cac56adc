//! Queue locks: one holder at a time, for 60 s from its last renewal.

use crate::rig::{GROUP, HOUR_MS, Rig, TOPIC, eventually};

#[tokio::test]
async fn a_lock_lasts_a_minute_from_its_last_renewal() {
    let rig = Rig::new().await;
    assert!(rig.claim("a").await);
    rig.clock.advance(40_000);
    assert!(rig.claim("a").await);
    rig.clock.advance(59_999);
    assert!(!rig.claim("b").await);
    rig.clock.advance(1);
    assert!(rig.claim("b").await);
    assert!(!rig.claim("a").await);
}

#[tokio::test]
async fn a_jump_of_the_wall_clock_ends_no_lock() {
    let rig = Rig::new().await;
    assert!(rig.claim("a").await);
    rig.clock.jump(HOUR_MS as i64);
    assert!(!rig.claim("b").await);
}

#[tokio::test]
async fn only_its_holder_releases_a_lock() {
    let rig = Rig::new().await;
    assert!(rig.claim("a").await);
    for (releaser, is_free) in [("b", false), ("a", true)] {
        rig.locks().unlock(GROUP.into(), releaser.into(), vec![(TOPIC.into(), 0)]).await.unwrap();
        assert_eq!(rig.claim("b").await, is_free);
    }
}

#[tokio::test]
async fn each_queue_and_each_group_has_its_own_lock() {
    let rig = Rig::new().await;
    assert!(rig.claim("a").await);
    let queues = [(TOPIC, 0), (TOPIC, 1), (TOPIC, 4), ("absent", 0)].map(|(topic, queue)| (topic.into(), queue));
    assert_eq!(rig.locks().lock(GROUP.into(), "b".into(), queues.to_vec()).await.unwrap(), [false, true, false, false]);
    assert_eq!(
        rig.locks().lock("other".into(), "b".into(), queues.to_vec()).await.unwrap(),
        [true, true, false, false]
    );
}

#[tokio::test]
async fn after_a_restart_a_holder_has_a_whole_term() {
    let mut rig = Rig::new().await;
    assert!(rig.claim("a").await);
    rig.clock.advance(50_000);
    rig.kill_and_restart();
    rig.clock.advance(59_999);
    assert!(!rig.claim("b").await);
    rig.clock.advance(1);
    assert!(rig.claim("b").await);
}

#[tokio::test]
async fn a_restart_does_not_bring_back_a_lock_that_had_expired() {
    let mut rig = Rig::new().await;
    assert!(rig.claim("a").await);
    let committed = || rig.stats().get().unwrap().positions.committed;
    let before = committed();
    rig.clock.advance(60_000);
    eventually("the lock's end was logged", || committed() > before).await;
    rig.kill_and_restart();
    assert!(rig.claim("b").await);
}
