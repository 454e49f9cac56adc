//! Producers repeat their own messages, and each other's keys, within a window that outlasts the run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Receipt};
use crate::cluster::World;
use crate::time::{now, one_in, pause};

const STORES_NOTHING: Check =
    Check::of_guarantee("deduplication: a repeated key stores nothing", "with the same key to the same topic");

pub const WORKLOAD: Workload = Workload {
    name: "deduplication",
    checks: &[&STORES_NOTHING],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const KEY: &str = "order";

/// The sends with one key.
struct Repeats {
    last: Draft,
    /// From the first attempt to the last.
    began: Duration,
    ended: Duration,
    first_receipt: Option<Receipt>,
}

/// That of a message without the property is its unique id.
fn key_of(draft: &Draft) -> &str {
    draft.property(KEY).unwrap_or(draft.unique_id())
}

async fn run(world: &'static World) {
    let client = with_new_topic(world, "deduplicated", 2, &format!("+dedup.window=30m,+dedup.key={KEY}")).await;
    let keys = RefCell::new(BTreeMap::new());
    join!(produce(&client, &keys), async { produce(&Client::new(world, client.topic), &keys).await });

    let stored = client.read_topic(client.topic.name, client.topic.queues).await;
    let ledger = world.ledger();
    let mut places = BTreeMap::<&str, Vec<_>>::new();
    for message in &stored {
        places.entry(key_of(&ledger.sent[&message.id].draft)).or_default().push(message.place);
    }
    for (key, repeats) in keys.borrow().iter() {
        if !world.history().keeps_time(repeats.began..repeats.ended) {
            continue;
        }
        let places = places.remove(key.as_str()).unwrap_or_default();
        let is_right = match &repeats.first_receipt {
            Some(receipt) => places == [receipt.place],
            None => places.len() <= 1,
        };
        check!(STORES_NOTHING if false, is_right, "{key} lies at {places:?}, with {:?}", repeats.first_receipt);
    }
}

async fn produce(client: &Client, keys: &RefCell<BTreeMap<String, Repeats>>) {
    while client.world.is_troubled() {
        let earlier = fastrand::choice(keys.borrow().values()).map(|repeats| repeats.last.clone());
        let new = Draft::new(client.topic).placed_later();
        let draft = match earlier.filter(|_| fastrand::bool()) {
            Some(earlier) if earlier.property(KEY).is_some() => new.with(KEY, key_of(&earlier)),
            Some(earlier) => earlier,
            None if one_in(3) => new,
            None => new.clone().with(KEY, format!("order-{}", new.id)),
        };
        let key = key_of(&draft).to_owned();
        let first = Repeats { last: draft.clone(), began: now(), ended: now(), first_receipt: None };
        keys.borrow_mut().entry(key.clone()).or_insert(first);

        let receipt = client.send_until_acknowledged(&draft).await;
        note_receipt(client, &key, keys.borrow_mut().get_mut(&key).unwrap(), receipt);
        pause(100..1200).await;
    }
}

fn note_receipt(client: &Client, key: &str, repeats: &mut Repeats, receipt: Receipt) {
    let history = client.world.history();
    repeats.ended = now() + World::LONGEST_WAIT;
    let Some(first) = &repeats.first_receipt else {
        repeats.first_receipt = Some(receipt);
        return;
    };
    if history.keeps_time(repeats.began..now()) {
        let is_same = first.place == receipt.place && first.position == receipt.position;
        let is_shaken = history.was_shaken_since(client.topic.shard, first.ended);
        check!(STORES_NOTHING if is_shaken, is_same, "{key} has had {first:?}, and then {receipt:?}");
    }
}
