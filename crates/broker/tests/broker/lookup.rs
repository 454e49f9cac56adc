//! Finding messages by key, position and time.

use ogive_broker::{Boundary, Key};
use ogive_model::message::property::{DELAY_MS, KEYS, UNIQUE_ID};
use ogive_model::{ErrorKind, Offset, Position};
use ogive_store::key_hash;

use crate::machine::START_MS;
use crate::rig::{NOTHING, Rig, TOPIC, bodies_of, collision, kind};

async fn find(rig: &Rig, key: Key) -> Vec<String> {
    bodies_of(&rig.lookup().find(&rig.client, TOPIC, key, 0..=i64::MAX, 64).await.unwrap())
}

#[tokio::test]
async fn equal_hashes_do_not_fool_a_search_by_key() {
    let mut rig = Rig::new().await;
    let (a, b) = collision(key_hash);
    rig.send("a", &[(KEYS, &a)]).await;
    rig.send("both", &[(KEYS, &format!("{a} {b}"))]).await;
    rig.send("id b", &[(UNIQUE_ID, &b)]).await;
    for _in_memory_then_sealed in 0..2 {
        assert_eq!(find(&rig, Key::Key(a.clone())).await, ["both", "a"]);
        assert_eq!(find(&rig, Key::Either(b.clone())).await, ["id b", "both"]);
        assert_eq!(find(&rig, Key::UniqueId(a.clone())).await, NOTHING);
        rig.roll().await;
        rig.restart();
    }
}

#[tokio::test]
async fn a_search_by_key_returns_the_newest_within_its_times() {
    let rig = Rig::new().await;
    for body in ["0", "1", "2", "3"] {
        rig.send(body, &[(KEYS, "key")]).await;
        rig.clock.advance(1);
    }
    let found =
        rig.lookup().find(&rig.client, TOPIC, Key::Key("key".into()), START_MS..=START_MS + 2, 2).await.unwrap();
    assert_eq!(bodies_of(&found), ["2", "1"]);
}

#[tokio::test]
async fn a_timer_is_found_by_key_once_and_only_after_it_has_fired() {
    let rig = Rig::new().await;
    rig.send("timer", &[(KEYS, "key"), (DELAY_MS, "10")]).await;
    assert_eq!(find(&rig, Key::Key("key".into())).await, NOTHING);
    rig.pass(10).await;
    assert_eq!(find(&rig, Key::Key("key".into())).await, ["timer"]);
}

#[tokio::test]
async fn only_the_positions_that_sends_were_given_name_messages() {
    let rig = Rig::new().await;
    let sent = [
        (rig.send("queued", &[]).await.position, "queued".to_owned()),
        (rig.send("timer", &[(DELAY_MS, "10")]).await.position, "timer".to_owned()),
        (rig.send_half("half", &[]).await, "half".to_owned()),
    ];
    let mut named = Vec::new();
    for position in (0..rig.written().0 + 50).map(Position) {
        let bytes = rig.lookup().message_at(&rig.client, position).await.unwrap();
        named.extend(bytes.map(|bytes| (position, bodies_of(&bytes).remove(0))));
    }
    assert_eq!(named, sent);
    for (position, _) in sent {
        assert_eq!(rig.lookup().topic_at(&rig.client, position).await.unwrap(), TOPIC);
        assert_eq!(kind(rig.lookup().topic_at(&rig.client, position + 1).await), ErrorKind::Failed);
    }
}

#[tokio::test]
async fn a_time_names_an_exact_offset_from_either_side() {
    let rig = Rig::new().await;
    for _ in 0..3 {
        rig.send_many(0, 3, &[]).await;
        rig.roll().await;
        rig.clock.advance(10);
    }
    for (after_ms, lower, upper) in [(-1, 0, 0), (0, 0, 2), (1, 3, 2), (10, 3, 5), (20, 6, 8), (21, 9, 8)] {
        let search = |boundary| rig.lookup().offset_by_time(&rig.client, TOPIC, 0, START_MS + after_ms, boundary);
        assert_eq!(
            (search(Boundary::Lower).await, search(Boundary::Upper).await),
            (Ok(Offset(lower)), Ok(Offset(upper))),
            "{after_ms}"
        );
    }
    assert_eq!(rig.lookup().stored_ms(&rig.client, TOPIC, 0, Offset(3)).await, Ok(Some(START_MS + 10)));
}
