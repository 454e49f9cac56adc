//! What meets a damaged record waits for its mend, and is never passed over in silence.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ogive_broker::Verdict;
use ogive_model::message::property::DELAY_SECONDS;
use ogive_model::{ErrorKind, Position, name};

use crate::rig::{GROUP, HOUR_MS, NOTHING, Rig, eventually, kind};

/// Flips a bit in the last place where the log holds `body`. Doing it again mends that.
fn flip(folder: &Path, body: &str) {
    let mut segments: Vec<_> =
        fs::read_dir(folder.join("commitlog")).unwrap().map(|file| file.unwrap().path()).collect();
    segments.sort();
    for path in segments.iter().rev().filter(|path| path.extension().is_some_and(|kind| kind == "log")) {
        let bytes = fs::read(path).unwrap();
        let rest = &body.as_bytes()[1..];
        if let Some(at) = bytes.windows(rest.len()).rposition(|window| window == rest) {
            let file = fs::File::options().write(true).open(path).unwrap();
            return file.write_all_at(&[bytes[at - 1] ^ 1], at as u64 - 1).unwrap();
        }
    }
    panic!("the log does not hold {body}");
}

#[tokio::test]
async fn a_damaged_timer_holds_up_no_other_outlives_retention_and_fires_once_when_it_is_mended() {
    let mut rig = Rig::with(|settings| settings.retention /= 72).await;
    for body in ["before", "the victim", "after"] {
        rig.send(body, &[(DELAY_SECONDS, "1")]).await;
    }
    rig.roll().await;
    rig.while_stopped(|folder| flip(folder, "the victim"));
    rig.pass(1000).await;
    assert_eq!(rig.bodies().await, ["before", "after"]);
    assert_eq!((rig.timers().damaged_count(), rig.timers().overdue().unwrap().count), (1, 1));

    rig.kill_and_restart();
    rig.roll().await;
    rig.clock.advance(2 * HOUR_MS);
    eventually("all else was deleted", || {
        rig.bounds("filler", 0).is_empty() && rig.stats().get().unwrap().totals.segments == 2
    })
    .await;
    rig.restart();
    flip(rig.folder.path(), "the victim");
    for _ in 0..2 {
        rig.pass(1000).await;
        assert_eq!(
            rig.drain(crate::rig::pull(0, 2)).await.into_iter().map(|got| got.body).collect::<Vec<_>>(),
            ["the victim"]
        );
        rig.kill_and_restart();
    }
    assert_eq!(rig.timers().damaged_count(), 0);
    eventually("its segment was deleted", || rig.stats().get().unwrap().positions.first > Position::ZERO).await;
}

#[tokio::test]
async fn a_damaged_half_message_stays_undecided_and_uses_up_no_check() {
    let mut rig = Rig::with(|settings| settings.transaction_check_max = 1).await;
    let half = rig.send_half("the victim", &[]).await;
    rig.roll().await;
    rig.while_stopped(|folder| flip(folder, "the victim"));
    let producer = rig.join("producer", None).await;
    assert_eq!(kind(rig.verdict(half, Verdict::Commit).await), ErrorKind::Failed);
    for _ in 0..2 {
        rig.pass(30_000).await;
    }
    assert_eq!(rig.bodies().await, NOTHING);
    flip(rig.folder.path(), "the victim");
    rig.pass(30_000).await;
    assert_eq!(producer.inbox.checks.lock().len(), 1);
    rig.verdict(half, Verdict::Commit).await.unwrap();
    assert_eq!(rig.bodies().await, ["the victim"]);
}

#[tokio::test]
async fn a_redrive_waits_at_a_damaged_letter_and_goes_on_when_it_is_mended() {
    let mut rig = Rig::new().await;
    let bodies = ["before", "the victim", "after"];
    for body in bodies {
        let position = rig.send(body, &[]).await.position;
        rig.retries().retry(&rig.client, GROUP, position, -1, None).await.unwrap();
    }
    rig.roll().await;
    rig.while_stopped(|folder| flip(folder, "the victim"));
    rig.dead_letters().redrive(GROUP, None, None).await.unwrap();
    let retries = name::retry_topic(GROUP);
    eventually("the first was given back", || rig.bounds(&retries, 0) == (0..1)).await;
    rig.pass(1000).await;
    assert_eq!(rig.dead_letters().queues()[0].redriving, 2);
    flip(rig.folder.path(), "the victim");
    eventually("the others were", || rig.bounds(&retries, 0) == (0..3)).await;
    assert!(rig.read(&retries).await.into_iter().map(|letter| letter.body).eq(bodies));
}
