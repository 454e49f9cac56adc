//! An operator resets a group whose consumer goes on committing and pulling from where it was, or dies.

use ogive_model::Offset;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Place, Reach, Reply, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause};

const HOLDS: Check = Check::of_guarantee("resets: one holds until a consumer has followed it", "A reset holds");

pub const WORKLOAD: Workload =
    Workload { name: "resets", checks: &[&HOLDS], is_constant: false, run: |world| Box::pin(run(world)) };

const MESSAGES: u64 = 12;

async fn run(world: &'static World) {
    let operator = with_new_topic(world, "reset", 1, "").await;
    let drafts = Vec::from_iter((0..MESSAGES).map(|_| Draft::new(operator.topic)));
    while operator.send_batch(&drafts).await.is_none() {}

    let mut round = 0;
    while world.is_troubled() {
        // A request that had no answer may be carried out at any time, so each round has a group of its own.
        round += 1;
        play_round(&operator, &format!("reset{round}")).await;
    }
}

async fn play_round(operator: &Client, group: &str) {
    let world = operator.world;
    let topic = operator.topic;
    let offsets = fastrand::choose_multiple(0..MESSAGES, 2);
    let mut places = Vec::from_iter(offsets.into_iter().map(|offset| Place { queue: 0, offset: Offset(offset) }));
    fastrand::shuffle(&mut places);
    let old = places[0];
    let target = places[1];

    let mut consumer = Client::new(world, topic);
    consumer.insist(&requests::commit(group, topic.name, old)).await;
    let reset = Command::new(request::RESET_OFFSETS)
        .field("group", group)
        .field("topic", topic.name)
        .field("queueId", 0)
        .field("timestamp", -1)
        .field("offset", target.offset);
    let reset_at = operator.insist(&reset).await.ended;
    let is_shaken = || world.history().was_shaken_since(topic.shard, reset_at);

    let until = now() + millis(fastrand::u64(500..10_000));
    while world.is_troubled() && now() < until {
        if one_in(4) {
            consumer = Client::new(world, topic);
        }
        consumer.write(&requests::commit(group, topic.name, old)).await;
        if let Some(pulled) = consumer.pull(Reach::Leader, &requests::pull(group, topic.name, old, 1, 0)).await {
            let is_sent_back = pulled.is_moved() && pulled.next == target.offset;
            check!(HOLDS if is_shaken(), is_sent_back, "for {target:?}, {}", pulled.reply.describe());
        }
        if let Some(reply) = consumer.write(&requests::group_offset(group, topic.name, 0)).await.filter(Reply::is_ok) {
            let is_target = reply.field::<Offset>("offset") == target.offset;
            check!(HOLDS if is_shaken(), is_target, "{group} was reset to {target:?}, and {}", reply.describe());
        }
        pause(500..2000).await;
    }

    if let Some(pulled) = consumer.pull(Reach::Leader, &requests::pull(group, topic.name, target, 1, 0)).await {
        let first = pulled.messages.first().map(|message| message.place);
        check!(HOLDS if is_shaken(), first == Some(target), "at {target:?}, {}", pulled.reply.describe());
    }
}
