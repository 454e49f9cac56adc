//! Dead letters go back to their group alone, once each.

use ogive_broker::Pop;
use ogive_model::message::property::{EXPIRES_AFTER_MS, RETRY_TOPIC};
use ogive_model::{ErrorKind, name};

use crate::machine::START_MS;
use crate::pops::{acknowledge, bodies, pop, request};
use crate::retention::sweep;
use crate::rig::{GROUP, Received, Rig, TOPIC, bodies_of, eventually, kind};

async fn kill(rig: &Rig, messages: &[Received]) {
    for message in messages {
        rig.retries().retry(&rig.client, GROUP, message.stamp.position, -1, None).await.unwrap();
    }
}

async fn with_letters(count: usize) -> Rig {
    let rig = Rig::new().await;
    rig.send_many(0, count, &[]).await;
    kill(&rig, &rig.read(TOPIC).await).await;
    rig
}

/// How many there are, and how many are being redriven.
fn counts(rig: &Rig) -> (u64, u64) {
    rig.dead_letters().queues().first().map_or((0, 0), |queue| (queue.count, queue.redriving))
}

#[tokio::test]
async fn a_redrive_keeps_its_pace_and_gives_each_letter_once_across_kills() {
    let mut rig = with_letters(50).await;
    assert_eq!(rig.dead_letters().redrive(GROUP, None, Some(10)).await, Ok(50));
    eventually("a second's worth was given back", || counts(&rig) == (40, 40)).await;
    rig.pass(500).await;
    eventually("half a second's more was", || counts(&rig) == (35, 35)).await;
    rig.pass(0).await;
    assert_eq!(counts(&rig), (35, 35));

    let retry_topic = name::retry_topic(GROUP);
    kill(&rig, &rig.read(&retry_topic).await[..1]).await;
    rig.roll().await;
    while counts(&rig).1 > 0 {
        rig.kill_and_restart();
        let left = counts(&rig).1;
        eventually("it went on", || counts(&rig).1 < left.max(1)).await;
    }
    // Letters leave their queue when a frame is decided, and arrive when it is committed.
    rig.pass(0).await;
    let retried = rig.read(&retry_topic).await;
    let bodies: Vec<_> = retried.iter().map(|message| message.body.clone()).collect();
    assert_eq!(bodies, Vec::from_iter((0..50).map(|number| number.to_string())));
    assert!(retried.iter().all(|message| (message.reconsume_times, message.property(RETRY_TOPIC)) == (0, Some(TOPIC))));
    assert_eq!((counts(&rig), rig.bounds(TOPIC, 0)), ((1, 0), 0..50), "one that died again stays dead");
}

#[tokio::test]
async fn letters_are_listed_redriven_in_part_and_purged() {
    let rig = with_letters(30).await;
    let listed =
        async |skip, count| bodies_of(&rig.dead_letters().read(&rig.client, GROUP, skip, count).await.unwrap());
    assert_eq!((listed(28, 5).await, listed(u64::MAX, 5).await), (vec!["28".into(), "29".into()], vec![]));
    assert_eq!(rig.dead_letters().redrive(GROUP, Some(4), None).await, Ok(4));
    eventually("four were given back", || counts(&rig) == (26, 0)).await;
    assert_eq!(listed(0, 1).await, ["4"]);

    rig.dead_letters().redrive(GROUP, None, Some(1)).await.unwrap();
    eventually("one more was", || counts(&rig) == (25, 25)).await;
    assert_eq!((rig.dead_letters().stop_redrive(GROUP).await, counts(&rig)), (Ok(25), (25, 0)));
    assert_eq!(rig.dead_letters().purge(&rig.client, GROUP, Some(START_MS)).await, Ok(0));
    rig.dead_letters().redrive(GROUP, None, Some(1)).await.unwrap();
    eventually("another was", || counts(&rig) == (24, 24)).await;
    assert_eq!(rig.dead_letters().purge(&rig.client, GROUP, None).await, Ok(24));
    rig.pass(10_000).await;
    assert_eq!((rig.dead_letters().queues(), rig.read(&name::retry_topic(GROUP)).await.len()), (vec![], 6));
    assert_eq!(kind(rig.dead_letters().redrive("nobody", None, None).await), ErrorKind::NoGroup);
    assert_eq!(kind(rig.dead_letters().redrive(GROUP, None, Some(0)).await), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_group_that_pops_gets_its_letters_by_popping_and_no_other_does() {
    let mut rig = Rig::new().await;
    rig.set_topic(TOPIC, &[("+retention.consumed", "true")]).await.unwrap();
    rig.send("dies", &[(EXPIRES_AFTER_MS, "1000")]).await;
    let other = || Pop { group: "other".into(), ..request() };
    let theirs = pop(&rig, other()).await[0].1;
    rig.pops().dead_letter(&rig.client, GROUP, TOPIC, pop(&rig, request()).await[0].1).await.unwrap();
    rig.pops().acknowledge("other".into(), TOPIC.into(), vec![theirs]).await.unwrap();
    rig.clock.advance(5000);

    assert_eq!(rig.dead_letters().redrive(GROUP, None, None).await, Ok(1));
    eventually("it was given back", || counts(&rig) == (0, 0)).await;
    rig.roll().await;
    rig.kill_and_restart();
    rig.clock.advance(5000);
    sweep(&rig).await;
    assert_eq!((rig.bounds(TOPIC, 0), pop(&rig, other()).await.len()), (1..1, 0));
    let leased = pop(&rig, request()).await;
    assert_eq!((bodies(&leased), leased[0].0.reconsume_times), (vec!["dies"], 0));
    acknowledge(&rig, leased[0].1).await.unwrap();
    sweep(&rig).await;
    assert_eq!(rig.bounds(TOPIC, leased[0].1.queue), 1..1);
}

#[tokio::test]
async fn a_page_of_large_letters_fits_a_frame() {
    let rig = Rig::with(|settings| settings.max_body_bytes = 12 << 20).await;
    let mut positions = Vec::new();
    for mebibytes in [5, 12] {
        positions.push(rig.send(&"x".repeat(mebibytes << 20), &[]).await.position);
    }
    for position in positions {
        rig.retries().retry(&rig.client, GROUP, position, -1, None).await.unwrap();
    }
    for (skip, mebibytes) in [(0, 5), (1, 12)] {
        let page = bodies_of(&rig.dead_letters().read(&rig.client, GROUP, skip, 10).await.unwrap());
        assert_eq!(page.iter().map(String::len).collect::<Vec<_>>(), [mebibytes << 20]);
    }
}
