//! Members that subscribe alike consume a growing topic from any replica, and come, go and die.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, count};
use crate::client::{Client, Draft, Member, MessageId, Reach, Received, Subscription, Topic, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause};

const AT_LEAST_ONCE: Check =
    Check::of_guarantee("consuming: a group gets each message at least once", "From its start on");
const ADDED_QUEUE: Check =
    Check::of_guarantee("consuming: a group starts an added queue at its first message", "starts an added queue");

pub const WORKLOAD: Workload = Workload {
    name: "consuming",
    checks: &[&AT_LEAST_ONCE, &ADDED_QUEUE],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const GROUP: &str = "alike";
const MOST_QUEUES: u32 = 3;

async fn run(world: &'static World) {
    let client = with_new_topic(world, "growing", 1, "").await;
    client.insist(&requests::commit(GROUP, client.topic.name, requests::start_of(0))).await;
    let subscription = Subscription { topic: client.topic, group: GROUP, tags: "*", reach: Reach::AnyReplica };
    let consumed = RefCell::new(BTreeSet::new());
    let is_done = Cell::new(false);

    let keep_consuming = async || {
        while !is_done.get() {
            let until = now() + millis(fastrand::u64(1000..15_000));
            let goes_on = || !is_done.get() && (now() < until || !world.is_troubled());
            let listener = |message: &Received| _ = consumed.borrow_mut().insert(message.id);
            Member::new(world, subscription).consume(goes_on, listener, fastrand::bool()).await;
            pause(0..2000).await;
        }
    };
    let produce_and_wait = async {
        produce(&client).await;
        await_all(&client, &consumed).await;
        is_done.set(true);
    };
    join!(produce_and_wait, keep_consuming(), keep_consuming());
}

/// It sends to an added queue at once, long before the members learn of that.
async fn produce(client: &Client) {
    let mut topic = client.topic;
    while client.world.is_troubled() {
        let mut draft = Draft::new(topic);
        if topic.queues < MOST_QUEUES && one_in(25) {
            topic = Topic { queues: topic.queues + 1, ..topic };
            client.create_topic(topic, "").await;
            draft.queue = topic.queues - 1;
        }
        client.send(&draft).await;
        pause(100..800).await;
    }
    // A change that had no answer may have been carried out behind a later one.
    client.create_topic(topic, "").await;
}

async fn await_all(client: &Client, consumed: &RefCell<BTreeSet<MessageId>>) {
    let world = client.world;
    for (check, queues) in [(&AT_LEAST_ONCE, 0..1), (&ADDED_QUEUE, 1..MOST_QUEUES)] {
        let mut owed =
            Vec::from_iter(world.ledger().acknowledged(client.topic).map(|(draft, receipt)| (draft.id, receipt.place)));
        owed.retain(|(_, place)| queues.contains(&place.queue));
        let first_owed = async || {
            let missing = owed.iter().find(|(id, _)| !consumed.borrow().contains(id))?;
            Some(format!("no member has got {missing:?}"))
        };
        world.await_delivery(check, first_owed).await;
        for _ in owed {
            count(check.name);
        }
    }
}
