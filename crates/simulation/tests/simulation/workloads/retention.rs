//! Topics with a retention of their own. Their large messages also leave the dead space that has segments compacted.

use std::ops::Range;
use std::time::Duration;

use ogive_model::Offset;
use ogive_model::name::TOOLS_GROUP;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Place, Pulled, Reach, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause, seconds};

const NOT_EARLY: Check =
    Check::of_guarantee("retention: no message goes before its topic's rule says so", "follows only its own rules");
const NOT_LATE: Check = Check::of_guarantee(
    "retention: a message goes once its topic's rule says so",
    "goes as soon as one of them says so",
);
const STEP_DELETES_NOTHING: Check =
    Check::of_guarantee("retention: a step of the clock deletes nothing early", "a wrong clock deletes nothing early");
const STEP_HOLDS_NOTHING_UP: Check =
    Check::of_guarantee("retention: a step of the clock holds nothing up", "holds nothing up");

pub const WORKLOAD: Workload = Workload {
    name: "retention",
    checks: &[&NOT_EARLY, &NOT_LATE, &STEP_DELETES_NOTHING, &STEP_HOLDS_NOTHING_UP],
    is_constant: true,
    run: |world| Box::pin(run(world)),
};

const AGE: Duration = seconds(2);
const SIZE_BYTES: u64 = 6000;
const PADDING: u64 = 1000;
/// What a message takes beside its padding.
const OVERHEAD_BYTES: Range<u64> = 100..300;
/// Rules are applied once a second, and so are commits and steps of the clock logged.
const SLACK: Duration = millis(2500);

async fn run(world: &'static World) {
    join!(by_age(world), async { if fastrand::bool() { by_size(world).await } else { until_consumed(world).await } });
}

/// Sends a message, and then asks the leader what the queue holds.
async fn send_and_look(client: &Client) -> Option<Pulled> {
    client.send(&Draft { padding: PADDING as usize, ..Draft::new(client.topic) }).await;
    pause(200..900).await;
    // No message is read, since the first offset is soon gone.
    client.pull(Reach::Leader, &requests::pull(TOOLS_GROUP, client.topic.name, requests::start_of(0), 1, 0)).await
}

/// Whether the leader has had the time and the peace to apply its rules to all that was so `SLACK` ago.
fn has_had_time(client: &Client, look: &Pulled) -> bool {
    client.world.history().calm.cover(look.reply.began.saturating_sub(SLACK)..look.reply.ended)
}

async fn by_age(world: &'static World) {
    let client = with_new_topic(world, "by-age", 1, "+retention.age=2s").await;
    while world.is_troubled() {
        // One that fills a segment leaves nothing in it to keep.
        if one_in(15) {
            client.send(&Draft { padding: world.plan.segment_bytes as usize, ..Draft::new(client.topic) }).await;
        }
        let Some(look) = send_and_look(&client).await else { continue };
        let history = world.history();
        let ledger = world.ledger();
        let recent = ledger.acknowledged(client.topic).filter(|(_, receipt)| receipt.ended + seconds(8) > now());
        for (draft, receipt) in recent.filter(|(_, receipt)| history.keeps_time(receipt.began..now())) {
            let is_gone = receipt.place.offset < look.bounds.start;
            let has_seen_step = history.clock_steps.touch(receipt.began..now());
            let label = draft.label(receipt.attempt);
            if look.reply.ended < receipt.began + AGE {
                check!(STEP_DELETES_NOTHING if has_seen_step, !(is_gone && has_seen_step), "{label} is gone");
                check!(NOT_EARLY, !is_gone, "{label} is gone, which was sent at {:?}", receipt.began);
            } else if look.reply.began > receipt.ended + AGE + SLACK && has_had_time(&client, &look) {
                check!(STEP_HOLDS_NOTHING_UP if has_seen_step, is_gone || !has_seen_step, "{label} is still there");
                check!(NOT_LATE, is_gone, "{label} is still there, which was stored by {:?}", receipt.ended);
            }
        }
    }
}

async fn by_size(world: &'static World) {
    let client = with_new_topic(world, "by-size", 1, &format!("+retention.size={SIZE_BYTES}B")).await;
    while world.is_troubled() {
        let Some(look) = send_and_look(&client).await else { continue };
        let count = look.bounds.end - look.bounds.start;
        if look.bounds.start > Offset::ZERO {
            let could_hold_more = (count + 1) * (PADDING + OVERHEAD_BYTES.end) <= SIZE_BYTES;
            check!(NOT_EARLY, !could_hold_more, "{} keeps only {:?}", client.topic.name, look.bounds);
        }
        if has_had_time(&client, &look) {
            let ledger = world.ledger();
            let attempts = ledger.sent_to(client.topic).flat_map(|sent| &sent.attempts);
            let recent = attempts.filter(|attempt| attempt.began + SLACK > look.reply.began).count() as u64;
            let old_bytes = count.saturating_sub(recent + 1) * (PADDING + OVERHEAD_BYTES.start);
            let is_full = look.bounds.start > Offset::ZERO;
            check!(NOT_LATE if is_full, old_bytes <= SIZE_BYTES, "{} keeps {:?}", client.topic.name, look.bounds);
        }
    }
}

async fn until_consumed(world: &'static World) {
    let client = with_new_topic(world, "until-consumed", 1, "+retention.consumed=true").await;
    let commit = |offset| requests::commit("keeper", client.topic.name, Place { queue: 0, offset });
    let mut committed = Offset::ZERO;
    let mut committed_at = client.insist(&commit(committed)).await.ended;
    while world.is_troubled() {
        let Some(look) = send_and_look(&client).await else { continue };
        let start = look.bounds.start;
        check!(NOT_EARLY if committed < look.bounds.end, start <= committed, "{start} is beyond {committed}");
        if look.reply.began > committed_at + SLACK {
            if has_had_time(&client, &look) {
                check!(NOT_LATE, start == committed, "the queue starts at {start}, and is consumed up to {committed}");
            }
            committed = Offset(fastrand::u64(committed.0..=look.bounds.end.0));
            committed_at = client.insist(&commit(committed)).await.ended;
        }
    }
}
