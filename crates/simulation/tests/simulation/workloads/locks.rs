//! Clients compete for the lock on one queue.

use std::cell::RefCell;
use std::time::Duration;

use ogive_protocol::body::{LockRequest, LocksGranted, Queue};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Topic};
use crate::cluster::World;
use crate::time::{millis, now, pause, seconds};

const ONE_HOLDER: Check = Check::of_guarantee("locks: a queue has one holder at a time", "at most one client id holds");

pub const WORKLOAD: Workload =
    Workload { name: "locks", checks: &[&ONE_HOLDER], is_constant: false, run: |world| Box::pin(run(world)) };

const TERM: Duration = seconds(60);

struct Holder {
    id: String,
    granted_at: Duration,
    /// It can rely on its lock until then.
    until: Duration,
}

async fn run(world: &'static World) {
    let topic = with_new_topic(world, "locked", 1, "").await.topic;
    let holder = RefCell::new(None);
    join!(compete(world, topic, &holder), compete(world, topic, &holder));
}

fn request(code: i32, client: &Client) -> Command {
    let queue = Queue { broker_name: client.shard_name().into(), queue_id: 0, topic: client.topic.name.into() };
    Command::new(code).json(&LockRequest {
        consumer_group: "lockers".into(),
        client_id: client.id.clone(),
        mq_set: vec![queue],
    })
}

async fn compete(world: &'static World, topic: Topic, holder: &RefCell<Option<Holder>>) {
    while world.is_troubled() {
        // Each turn has an id of its own, so an unlock that is under way cannot end a later turn.
        let client = Client::new(world, topic);
        while world.is_troubled() && !lock(&client, holder).await {
            pause(200..1200).await;
        }

        let until = now() + millis(fastrand::u64(..12_000));
        while world.is_troubled() && now() < until {
            pause(500..3000).await;
            lock(&client, holder).await;
        }
        holder.borrow_mut().take_if(|holder| holder.id == client.id);
        client.insist(&request(request::UNLOCK, &client)).await;
        pause(0..1500).await;
    }
}

/// Takes or renews the lock, and returns whether it is known to have it.
async fn lock(client: &Client, holder: &RefCell<Option<Holder>>) -> bool {
    let Some(reply) = client.write(&request(request::LOCK, client)).await else { return false };
    let is_granted = !json::from_slice::<LocksGranted>(&reply.command.body).unwrap().queues.is_empty();

    let mut holder = holder.borrow_mut();
    if let Some(other) = holder.as_ref().filter(|holder| holder.id != client.id && now() < holder.until) {
        let is_shaken = client.world.history().was_shaken_since(client.topic.shard, other.granted_at);
        check!(ONE_HOLDER if is_shaken, !is_granted, "n{} gives {} the lock of {}", reply.node, client.id, other.id);
    }
    if is_granted {
        *holder = Some(Holder { id: client.id.clone(), granted_at: reply.ended, until: reply.began + TERM });
    }
    is_granted
}
