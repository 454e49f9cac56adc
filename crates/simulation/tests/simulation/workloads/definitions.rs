//! Topics and groups are created through any node of a joined cluster, and must then exist on every node and shard.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_broker::Revised;
use ogive_model::Position;
use ogive_protocol::body::{GroupConfig, Route, TopicConfig};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::Workload;
use crate::check::{Check, check};
use crate::client::{Client, Reply, Topic, requests};
use crate::cluster::World;
use crate::time::{pause, pick};

const AT_ONCE: Check =
    Check::of_guarantee("joined: a new topic is in every route at once", "every running node has it in its routes");
const EVERYWHERE: Check =
    Check::of_guarantee("joined: a node that was away has every topic and group", "also on one that was away");

pub const WORKLOAD: Workload = Workload {
    name: "definitions",
    checks: &[&AT_ONCE, &EVERYWHERE],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

#[derive(Debug)]
enum Entry {
    Topic { queues: u32, shards: BTreeSet<String> },
    Group { retries: i32 },
}

/// An acknowledged one. Each name is used once.
#[derive(Debug)]
struct Definition {
    name: &'static str,
    entry: Entry,
    began: Duration,
    /// The nodes that were not serving when it was acknowledged.
    absent: Vec<usize>,
}

async fn run(world: &'static World) {
    let client = Client::new(world, world.probes(0));
    let mut definitions = Vec::new();
    let mut count = 0;
    while world.is_troubled() {
        count += 1;
        if let Some(definition) = define(&client, format!("defined{count}").leak()).await {
            check_at_once(&client, &definition).await;
            definitions.push(definition);
        }
        pause(500..3000).await;
    }

    // The first may have connections to nodes that have lost their power since.
    let client = Client::new(world, world.probes(0));
    // Few of those were made while the cluster was healthy.
    for nth in 0..4 {
        if let Some(definition) = define(&client, format!("calm{nth}").leak()).await {
            check_at_once(&client, &definition).await;
        }
    }
    for node in world.joined_nodes() {
        for definition in &definitions {
            let has_it = is_on_node(&client, node, definition).await;
            check!(EVERYWHERE if definition.absent.contains(&node), has_it, "n{node} lacks {definition:?}");
        }
    }
    for shard in (0..world.shards.len()).filter(|shard| world.is_founded(*shard)) {
        let client = Client::new(world, world.probes(shard));
        // Its route names the leader.
        client.create_topic(client.topic, "").await;
        for definition in &definitions {
            check_on_shard(&client, definition).await;
        }
    }
}

async fn define(client: &Client, name: &'static str) -> Option<Definition> {
    let world = client.world;
    let node = pick(&world.joined_nodes());
    let (entry, began) = if fastrand::bool() {
        let queues = fastrand::u32(1..5);
        let put = requests::put_topic(Topic { name, queues, ..client.topic }, "");
        let reply = client.call_name_server(node, &put).await.filter(Reply::is_ok)?;
        let shards = reply.field::<String>("shards").split(',').map(String::from).collect();
        (Entry::Topic { queues, shards }, reply.began)
    } else {
        let retries = fastrand::i32(1..10);
        let put = requests::put_group(&GroupConfig { retry_max_times: retries, ..GroupConfig::new(name) });
        (Entry::Group { retries }, client.call_at(node, &put).await.filter(Reply::is_ok)?.began)
    };
    let absent = world.numbers().filter(|number| !world.is_serving(*number)).collect();
    Some(Definition { name, entry, began, absent })
}

async fn check_at_once(client: &Client, definition: &Definition) {
    let node = pick(&client.world.joined_nodes());
    let Entry::Topic { queues, shards } = &definition.entry else { return };
    let Some(reply) = client.call_name_server(node, &route_of(definition.name)).await else { return };
    if client.world.history().calm.cover(definition.began..reply.ended) {
        check!(AT_ONCE, lists(&reply, *queues, shards), "after {definition:?}, {}", reply.describe());
    }
}

fn route_of(topic: &str) -> Command {
    Command::new(request::ROUTE).field("topic", topic)
}

/// Whether a route has these shards and no other, each with so many queues.
fn lists(reply: &Reply, queues: u32, shards: &BTreeSet<String>) -> bool {
    let Ok(route) = json::from_slice::<Route>(&reply.command.body) else { return false };
    let listed: BTreeSet<_> = route.queue_datas.iter().map(|own| own.broker_name.clone()).collect();
    listed == *shards && route.queue_datas.iter().all(|own| own.write_queue_nums == queues)
}

/// A node passes questions about a group on to a shard's leader, so its own catalog is looked at for those.
async fn is_on_node(client: &Client, node: usize, definition: &Definition) -> bool {
    if let Entry::Topic { queues, shards } = &definition.entry {
        let reply = client.call_name_server(node, &route_of(definition.name)).await;
        return reply.is_some_and(|reply| lists(&reply, *queues, shards));
    }
    let read = client.world.inspect_cluster(node, |cluster| cluster.catalog().revisions_after(Position::ZERO));
    let is_it = |change: &Revised| matches!(change, Revised::Group(group) if &*group.name == definition.name);
    read.is_some_and(|read| read.changes.iter().any(|(_, change)| is_it(change)))
}

async fn check_on_shard(client: &Client, definition: &Definition) {
    let question = match &definition.entry {
        Entry::Topic { shards, .. } if !shards.contains(client.shard_name()) => return,
        Entry::Topic { .. } => Command::new(request::TOPIC_CONFIG).field("topic", definition.name),
        Entry::Group { .. } => Command::new(request::GROUP_CONFIG).field("group", definition.name),
    };
    let reply = loop {
        if let Some(reply) = client.ask_leader(&question).await {
            break reply;
        }
    };
    let body = &reply.command.body;
    let has_it = match definition.entry {
        Entry::Topic { queues, .. } => {
            json::from_slice(body).is_ok_and(|own: TopicConfig| own.read_queue_nums == queues)
        }
        Entry::Group { retries } => json::from_slice(body).is_ok_and(|own: GroupConfig| own.retry_max_times == retries),
    };
    check!(EVERYWHERE if false, has_it, "{} lacks {definition:?}: {}", client.shard_name(), reply.describe());
}
