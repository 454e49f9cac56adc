//! Messages are looked for by key, unique id, offset id and time, at once and long after they were sent.

use std::time::Duration;

use ogive_model::Offset;
use ogive_model::message::property;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Receipt, Received, Reply};
use crate::cluster::World;
use crate::time::{now, one_in, pause, pick};

const IS_FOUND: Check = Check::of_guarantee("look-ups: a message in its queue is found", "can be found as soon as");
const HAS_THE_KEY: Check = Check::of_guarantee("look-ups: each result has the key or id", "exactly the key or id");
const TIME_IS_EXACT: Check =
    Check::of_guarantee("look-ups: an offset by time is exact", "It is exact, inside a batch too");

pub const WORKLOAD: Workload = Workload {
    name: "lookups",
    checks: &[&IS_FOUND, &HAS_THE_KEY, &TIME_IS_EXACT],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

struct SearchByTime {
    time_ms: i64,
    is_upper: bool,
    found: Offset,
    /// The queue reached at least so far.
    known_end: Offset,
    at: Duration,
}

async fn run(world: &'static World) {
    let client = with_new_topic(world, "found", 1, "").await;
    let mut sent = Vec::<(Draft, Receipt)>::new();
    let mut searches = Vec::new();
    while world.is_troubled() {
        // The keys of two neighbours have the same hash in Java.
        let draft = |_| {
            let draft = Draft::new(client.topic);
            let keys = format!("{}{} own{}", pick(&["Aa", "BB"]), draft.id / 8, draft.id);
            draft.with(property::KEYS, keys)
        };
        let drafts = Vec::from_iter((0..fastrand::usize(1..4)).map(draft));
        let Some(receipts) = client.send_batch(&drafts).await else { continue };
        sent.extend(drafts.into_iter().zip(receipts));

        let (draft, receipt) = if one_in(2) { sent.last().unwrap() } else { fastrand::choice(&sent).unwrap() };
        if let Some(message) = find(&client, draft, receipt).await {
            let known_end = sent.last().unwrap().1.place.offset + 1;
            searches.extend(search_time(&client, message.stored_ms + fastrand::i64(-1..=1), known_end).await);
        }
        pause(300..2000).await;
    }

    let stored = client.read_topic(client.topic.name, 1).await;
    for search in searches {
        if world.history().keeps_wall_clock(Duration::ZERO..search.at) {
            check_search(&search, &stored);
        }
    }
}

async fn find(client: &Client, draft: &Draft, receipt: &Receipt) -> Option<Received> {
    let by_key = |key: &str, index: &str| {
        Command::new(request::FIND_BY_KEY)
            .field("topic", client.topic.name)
            .field("key", key)
            .field("indexType", index)
            .field("maxNum", 32)
            .field("beginTimestamp", 0)
            .field("endTimestamp", i64::MAX)
    };
    let key = pick(&Vec::from_iter(draft.property(property::KEYS).unwrap().split(' ')));
    let has_key = |message: &Received| message.property(property::KEYS).unwrap().split(' ').any(|own| own == key);
    let is_this_one = |message: &Received| message.id == draft.id;
    let (question, is_wanted): (_, &dyn Fn(&Received) -> bool) = match fastrand::u8(..3) {
        0 => (by_key(key, "K"), &has_key),
        1 => (by_key(draft.unique_id(), "U"), &is_this_one),
        _ => (Command::new(request::FIND_BY_POSITION).field("offset", receipt.position), &is_this_one),
    };

    let reply = client.ask_leader(&question).await?;
    let results = client.receive(&reply);
    for result in &results {
        check!(HAS_THE_KEY, is_wanted(result), "{:?} finds {result:?}", question.header.fields);
    }
    let found = results.into_iter().find(|result| result.place == receipt.place);
    check!(IS_FOUND, found.is_some(), "{:?} does not find {receipt:?}: {}", question.header.fields, reply.describe());
    found
}

async fn search_time(client: &Client, time_ms: i64, known_end: Offset) -> Option<SearchByTime> {
    let is_upper = fastrand::bool();
    let question = Command::new(request::OFFSET_BY_TIME)
        .field("topic", client.topic.name)
        .field("queueId", 0)
        .field("timestamp", time_ms)
        .field("boundaryType", if is_upper { "UPPER" } else { "LOWER" });
    let reply = client.ask_leader(&question).await.filter(Reply::is_ok)?;
    Some(SearchByTime { time_ms, is_upper, found: reply.field("offset"), known_end, at: now() })
}

/// Messages that were not yet acknowledged may or may not have counted.
fn check_search(search: &SearchByTime, stored: &[Received]) {
    let SearchByTime { time_ms, is_upper, found, known_end, .. } = *search;
    let is_before = |message: &&Received| message.stored_ms < time_ms || is_upper && message.stored_ms == time_ms;
    let most = stored.iter().take_while(is_before).count() as u64;
    let least = most.min(known_end.0);
    let possible = if is_upper { least.saturating_sub(1)..=most.saturating_sub(1) } else { least..=most };
    check!(
        TIME_IS_EXACT,
        possible.contains(&found.0),
        "{time_ms} gives {found}, and not {possible:?} (upper: {is_upper})"
    );
}
