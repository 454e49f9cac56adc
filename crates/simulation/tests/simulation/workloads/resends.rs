//! Messages that have been delayed, committed, retried or given up are received, and sent on to another topic.

use ogive_model::message::{property, system_flag};
use ogive_model::name;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reach, Reader, Received, Topic, requests};
use crate::cluster::World;
use crate::time::pause;

const IS_NEW: Check =
    Check::of_guarantee("resends: a received message that is sent on is a new one", "It arrives as a new message");

pub const WORKLOAD: Workload =
    Workload { name: "resends", checks: &[&IS_NEW], is_constant: false, run: |world| Box::pin(run(world)) };

const GROUP: &str = "resenders";
const OF_ITS_FIRST_WAY: [&str; 3] = [property::RETRY_TOPIC, property::ORIGIN_ID, property::PRODUCER_GROUP];

async fn run(world: &'static World) {
    let client = with_new_topic(world, "first-way", 1, "").await;
    let archive = Topic { name: "second-way", ..client.topic };
    client.create_topic(archive, "").await;

    let sources = [client.topic.name.into(), name::retry_topic(GROUP), name::dead_letter_topic(GROUP)];
    let mut readers = sources.map(|topic| Reader::new(GROUP, &topic, 0));
    while world.is_troubled() {
        send_on_its_first_way(&client).await;
        pause(300..1500).await;
        let reader = &mut readers[fastrand::usize(..3)];
        let Some(pulled) = reader.pull(&client, Reach::AnyReplica).await else { continue };
        for message in &pulled.messages {
            send_on(&client, message, archive).await;
        }
    }

    let stored = client.read_topic(archive.name, 1).await;
    for (draft, receipt) in world.ledger().acknowledged(archive) {
        let message = stored.iter().find(|message| message.id == draft.id);
        let is_new = message.is_some_and(|message| {
            let has_no_past = OF_ITS_FIRST_WAY.iter().all(|name| message.property(name).is_none());
            message.place == receipt.place && message.reconsume_times == 0 && has_no_past
        });
        check!(IS_NEW, is_new, "{draft:?}, with {receipt:?}, has become {message:?}");
    }
}

async fn send_on_its_first_way(client: &Client) {
    let draft = Draft::new(client.topic);
    match fastrand::u8(..4) {
        0 => _ = client.send(&draft.placed_later().with(property::DELAY_LEVEL, 1)).await,
        1 => {
            let half = draft.half("first-producers");
            if let Some(receipt) = client.send(&half).await {
                client
                    .write(&requests::end_transaction("first-producers", half.unique_id(), receipt.position, true))
                    .await;
            }
        }
        kind => {
            if let Some(receipt) = client.send(&draft).await {
                client.write(&requests::send_back(GROUP, receipt.position, if kind == 2 { 1 } else { -1 })).await;
            }
        }
    }
}

/// It keeps every property, as the Java client does, which also takes `TRAN_MSG` for the sign of a half message.
async fn send_on(client: &Client, message: &Received, archive: Topic) {
    let draft = Draft { properties: message.properties.clone(), ..Draft::new(archive) };
    if fastrand::bool() {
        client.send_batch(&[draft]).await;
    } else {
        let is_half = message.property(property::TRANSACTIONAL).is_some();
        client.send(&Draft { system_flag: if is_half { system_flag::HALF } else { 0 }, ..draft }).await;
    }
}
