//! A group with a backlog is paused, pulls and pops in vain, and is resumed.

use ogive_model::attribute;
use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reply, requests};
use crate::cluster::World;
use crate::time::{millis, now, pause};

const GETS_NOTHING: Check =
    Check::of_guarantee("pauses: a paused group gets no message", "A paused group is given no message");
const SEES_NO_ERROR: Check = Check::of_guarantee("pauses: a paused group sees no error", "and sees no error");
const RESUMES: Check = Check::new("pauses: a resumed group gets its messages");

pub const WORKLOAD: Workload = Workload {
    name: "pauses",
    checks: &[&GETS_NOTHING, &SEES_NO_ERROR, &RESUMES],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

async fn run(world: &'static World) {
    let client = with_new_topic(world, "paused", 1, "").await;
    client.send_until_acknowledged(&Draft::new(client.topic)).await;
    let mut round = 0;
    while world.is_troubled() {
        // A change that had no answer may be carried out at any time, so each round has a group of its own.
        round += 1;
        let group = format!("paused{round}");
        let pausing = requests::put_group(&requests::group_with(&group, attribute::PAUSED, "true"));
        if !client.write(&pausing).await.is_some_and(|reply| reply.is_ok()) {
            continue;
        }

        let until = now() + millis(fastrand::u64(1000..10_000));
        while world.is_troubled() && now() < until {
            try_in_vain(&client, &group).await;
            pause(200..1200).await;
        }

        let attributes = [(format!("-{}", attribute::PAUSED), String::new())].into();
        client.insist(&requests::put_group(&GroupConfig { attributes, ..GroupConfig::new(&group) })).await;
        if let Some(reply) = client.ask_leader(&pull(&client, &group)).await {
            check!(RESUMES, reply.is_ok(), "{}", reply.describe());
        }
    }
}

fn pull(client: &Client, group: &str) -> Command {
    requests::pull(group, client.topic.name, requests::start_of(0), 1, 300)
}

async fn try_in_vain(client: &Client, group: &str) {
    let request = if fastrand::bool() { pull(client, group) } else { requests::pop(group, client.topic.name, 1, 1000) };
    let Some(leader) = client.master_in_route().await else { return };
    let reply = client.call_at(leader, &request).await;
    // A node that is behind may not know of the pause yet.
    let Some(reply) = reply.filter(|reply| client.world.has_led_since(client.topic.shard, leader, reply.began)) else {
        return;
    };

    check!(GETS_NOTHING, !reply.is_ok(), "{}", reply.describe());
    let is_empty = matches!(reply.code(), reply::PULL_NOT_FOUND | reply::POP_TIMEOUT);
    let is_excused = Reply::is_trouble(&reply) && !client.world.history().calm.cover(reply.time());
    check!(SEES_NO_ERROR if !is_excused, is_empty || is_excused, "{}", reply.describe());
}
