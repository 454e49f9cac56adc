//! Delayed messages, some of which are recalled around the time at which they fire, or damaged before it.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::message::property;
use ogive_protocol::body::PendingTimers;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_protocol::recall::RecallHandle;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Receipt, Received};
use crate::cluster::{Exposed, World};
use crate::time::{millis, now, one_in, pause};

const FIRES_ONCE: Check = Check::of_guarantee("timers: each fires exactly once", "enters its queue exactly once");
const NOT_EARLY: Check = Check::of_guarantee("timers: none fires early", "never before its millisecond");
const NOT_LATE: Check = Check::new("timers: a sound cluster fires each on time");
const RECALLED: Check = Check::of_guarantee("timers: a recalled one never fires", "If a recall succeeds");
const TOO_LATE: Check = Check::of_guarantee("timers: a recall fails only for one that has fired", "the recall fails");
const DAMAGED_WAITS: Check = Check::of_guarantee("timers: a damaged one is not dropped", "damaged is never dropped");
const DAMAGED_HOLDS_UP_NONE: Check =
    Check::of_guarantee("timers: a damaged one holds up no other", "holds up no other");

pub const WORKLOAD: Workload = Workload {
    name: "timers",
    checks: &[&FIRES_ONCE, &NOT_EARLY, &NOT_LATE, &RECALLED, &TOO_LATE, &DAMAGED_WAITS, &DAMAGED_HOLDS_UP_NONE],
    is_constant: true,
    run: |world| Box::pin(run(world)),
};

const MOST_LATE: Duration = millis(1200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Recall {
    NotTried,
    Unknown,
    Succeeded,
    Refused,
}

/// One that was acknowledged.
struct Timer {
    draft: Draft,
    receipt: Receipt,
    delay: Duration,
    /// By the broker's clock. Of one with a delay level, that is not known exactly.
    earliest_ms: i64,
    recall: Recall,
}

async fn run(world: &'static World) {
    let client = with_new_topic(world, "delayed", 1, "").await;
    let mut tasks = Vec::new();
    while world.is_troubled() {
        if let Some(timer) = set(&client).await {
            tasks.push(spawn_local(follow(Client::new(world, client.topic), timer)));
        }
        pause(100..800).await;
    }
    let mut timers = Vec::new();
    for task in tasks {
        timers.push(task.await.unwrap());
    }

    world.await_delivery(&FIRES_ONCE, async || first_pending(&client).await).await;
    // A timer that was set aside as damaged is not listed, and is tried again within a second.
    sleep(millis(1500)).await;
    let stored = client.read_topic(client.topic.name, 1).await;
    let fired: BTreeMap<_, _> = stored.iter().map(|message| (message.id, message)).collect();
    for timer in &timers {
        let message = fired.get(&timer.draft.id);
        check_outcome(world, timer, message.is_some());
        if let Some(message) = message {
            check_time(world, timer, message, &timers);
        }
    }
}

async fn set(client: &Client) -> Option<Timer> {
    let began = now();
    let began_ms = client.world.wall_ms();
    let draft = Draft::new(client.topic).placed_later();
    let mut delay_ms = fastrand::u64(100..7000);
    let draft = match fastrand::u8(..5) {
        0 => {
            let level = fastrand::u64(1..=3);
            delay_ms = 1000 * level;
            draft.with(property::DELAY_LEVEL, level)
        }
        1 | 2 => draft.with(property::DELAY_MS, delay_ms),
        _ => draft.with(property::DELIVER_MS, began_ms + delay_ms as i64),
    };

    let receipt = Receipt { began, ..client.send(&draft).await? };
    let handle = receipt.recall_handle.as_ref().map(|handle| RecallHandle::parse(handle).unwrap());
    let earliest_ms = handle.map_or(began_ms + delay_ms as i64, |handle| handle.due_ms);
    Some(Timer { draft, receipt, delay: millis(delay_ms), earliest_ms, recall: Recall::NotTried })
}

/// Recalls the timer, or else lets the schedule damage it.
async fn follow(client: Client, mut timer: Timer) -> Timer {
    let Some(handle) = timer.receipt.recall_handle.as_ref().filter(|_| one_in(3)) else {
        client.world.exposed.borrow_mut().push(Exposed {
            shard: client.topic.shard,
            id: timer.draft.id,
            label: timer.draft.label(0),
            position: timer.receipt.position,
            acknowledged_at: timer.receipt.ended,
            due_at: Some(timer.receipt.began + timer.delay),
        });
        return timer;
    };

    let early = millis(if fastrand::bool() { fastrand::u64(..150) } else { fastrand::u64(..3000) });
    sleep(timer.delay.saturating_sub(early)).await;
    let recall = Command::new(request::RECALL).field("topic", client.topic.name).field("recallHandle", handle);
    timer.recall = match client.write(&recall).await {
        Some(reply) if reply.is_ok() => Recall::Succeeded,
        // A deposed leader may refuse for what it last knew.
        Some(reply) if reply.code() == reply::ILLEGAL_OPERATION && client.world.history().calm.cover(reply.time()) => {
            Recall::Refused
        }
        _ => Recall::Unknown,
    };
    timer
}

async fn first_pending(client: &Client) -> Option<String> {
    let list = Command::new(request::LIST_TIMERS).field("topic", client.topic.name).field("maxNum", 1);
    let Some(reply) = client.ask_leader(&list).await else { return Some("the timers cannot be listed".into()) };
    let pending: PendingTimers = json::from_slice(&reply.command.body).unwrap();
    pending.timers.first().map(|timer| format!("{timer:?} does not fire"))
}

/// The ledger has checked that none has fired twice.
fn check_outcome(world: &World, timer: &Timer, has_fired: bool) {
    let label = timer.draft.label(0);
    let history = world.history();
    let was_damaged = history.damage.iter().any(|(id, _)| *id == timer.draft.id);
    match timer.recall {
        Recall::NotTried if was_damaged => check!(DAMAGED_WAITS, has_fired, "the damaged {label} has not fired"),
        Recall::NotTried => check!(FIRES_ONCE, has_fired, "{label} has not fired"),
        Recall::Succeeded => check!(RECALLED, !has_fired, "{label} has fired"),
        Recall::Refused => check!(TOO_LATE, has_fired, "{label} could not be recalled, and has not fired"),
        Recall::Unknown => {}
    }
}

fn check_time(world: &World, timer: &Timer, message: &Received, timers: &[Timer]) {
    let history = world.history();
    let Receipt { began, ended, .. } = timer.receipt;
    let due = began + timer.delay..ended + timer.delay + MOST_LATE;
    if !history.keeps_wall_clock(began..due.end) {
        return;
    }
    let late_ms = message.stored_ms - timer.earliest_ms;
    let is_past_already = ended >= due.start;
    check!(NOT_EARLY if !is_past_already, late_ms >= 0, "{} has fired {} ms early", message.label(), -late_ms);

    let damage = |id| history.damage.iter().find(|(damaged, _)| *damaged == id).map(|(_, time)| time);
    if is_past_already || !history.calm.cover(due.clone()) || damage(message.id).is_some() {
        return;
    }
    let is_on_time = late_ms <= (due.end - due.start).as_millis() as i64;
    let is_behind_damage = timers.iter().any(|other| {
        other.earliest_ms < timer.earliest_ms && damage(other.draft.id).is_some_and(|time| time.contains(&due.start))
    });
    if is_behind_damage {
        check!(DAMAGED_HOLDS_UP_NONE, is_on_time, "{} has fired {late_ms} ms late", message.label());
    } else {
        check!(NOT_LATE, is_on_time, "{} has fired {late_ms} ms late", message.label());
    }
}
