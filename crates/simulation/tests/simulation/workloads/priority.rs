//! Priority topics. The strict one is read through the faults. Shares are measured afterwards, since they are exact
//! only while consumers keep pulling every queue.

use std::cell::RefCell;

use futures_util::future::join_all;
use ogive_model::message::property;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reach, Reader, requests};
use crate::cluster::World;
use crate::time::pause;

const HIGHER_FIRST: Check = Check::of_guarantee(
    "priority: a strict topic gives the higher queues first",
    "pulled everything in the higher ones",
);
const BY_WEIGHT: Check = Check::of_guarantee("priority: a weighted topic shares by weight", "a share in proportion to");

pub const WORKLOAD: Workload = Workload {
    name: "priority",
    checks: &[&HIGHER_FIRST, &BY_WEIGHT],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const QUEUES: u32 = 3;
/// In each queue of the weighted topic.
const BACKLOG: u64 = 30;

async fn run(world: &'static World) {
    let client = with_new_topic(world, "strict", QUEUES, "+priority.mode=strict").await;
    let next = || Draft::new(client.topic).with(property::PRIORITY, fastrand::u32(..QUEUES));
    join!(client.produce(300..1200, next), read_strictly(Client::new(world, client.topic)));
    measure_shares(world).await;
}

async fn read_strictly(client: Client) {
    let mut readers = Vec::from_iter((0..QUEUES).map(|queue| Reader::new("urgent", client.topic.name, queue)));
    while client.world.is_troubled() {
        pause(100..700).await;
        let queue = fastrand::usize(..readers.len());
        let from = readers[queue].next;
        let pull = requests::pull("urgent", client.topic.name, from, 3, 0);
        let Some(pulled) = client.pull(Reach::Leader, &pull).await else { continue };
        readers[queue].next.offset = pulled.next;

        let ledger = client.world.ledger();
        let stored = ledger.acknowledged(client.topic).filter(|(_, receipt)| receipt.ended <= pulled.reply.began);
        let mut unpulled =
            stored.map(|(_, receipt)| receipt.place).filter(|place| *place >= readers[place.queue as usize].next);
        if let Some(higher) = unpulled.find(|place| place.queue > from.queue) {
            let has_backlog = from.offset < pulled.bounds.end;
            check!(HIGHER_FIRST if has_backlog, pulled.messages.is_empty(), "{from:?} is given before {higher:?}");
        }
    }
}

async fn measure_shares(world: &'static World) {
    let client = with_new_topic(world, "weighted", QUEUES, "+priority.mode=weighted").await;
    for priority in 0..QUEUES {
        let draft = |_| Draft { padding: 0, ..Draft::new(client.topic) }.with(property::PRIORITY, priority);
        let backlog = Vec::from_iter((0..BACKLOG).map(draft));
        while client.send_batch(&backlog).await.is_none() {}
    }

    client.choose(Reach::Leader).await;
    let counts = RefCell::new([0; QUEUES as usize]);
    let read = async |queue| {
        let mut from = requests::start_of(queue);
        while counts.borrow().iter().all(|count| *count < BACKLOG) {
            let pull = requests::pull("sharing", client.topic.name, from, 1, 2000);
            if let Some(pulled) = client.pull(Reach::Leader, &pull).await {
                from.offset = pulled.next;
                counts.borrow_mut()[queue as usize] = from.offset.0;
            }
        }
    };
    join_all((0..QUEUES).map(read)).await;

    let counts = counts.into_inner();
    for (count, weight) in counts.iter().zip(1..) {
        let share = BACKLOG * weight / u64::from(QUEUES);
        check!(BY_WEIGHT, count.abs_diff(share) <= 4, "the queues have given {counts:?} messages");
    }
}
