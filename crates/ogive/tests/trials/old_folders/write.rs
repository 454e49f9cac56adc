//! Writes the folders of a new format.

use std::fs;
use std::time::SystemTime;

use ogive_broker::Seed;
use ogive_model::access::Password;
use ogive_model::message::property::{DELAY_MS, DELIVER_MS, KEYS, TAG, UNIQUE_ID};
use ogive_protocol::body::{Acl, GroupConfig, ModeRequest, Policy, PolicyEntry, UserInfo};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_store::Options;

use super::{FAR_MS, NEWEST, PARTS, lock, place, plain, small_broker, value};
use crate::harness::{Client, Home, group_of_three, messages, send};
use crate::requests::{commit, half, pop, position, put_topic, read, recall, send_with, settle, verdict};
use crate::support::{copy_folder, files, until};

pub const FOREVER: &str = "+retention.age=forever";

async fn write_messages(client: &Client, part: &str) {
    let orders = &format!("orders-{part}");
    let deleted = &format!("deleted-{part}");
    client.ok(put_topic(orders, 2, &format!("{FOREVER},+dedup.window=200years"))).await;
    client.ok(send(orders, 0, "", "purged")).await;
    client.ok(Command::new(request::PURGE_TOPIC).field("topic", &**orders)).await;
    let properties = [(UNIQUE_ID, "tagged"), (TAG, "paid"), (KEYS, "key"), ("own", "值")];
    client.ok(send_with(orders, 0, &properties, "tagged")).await;

    client.ok(send_with(orders, 0, &[(DELAY_MS, "1")], "fired")).await;
    until("it has fired", async || client.offset(request::MAX_OFFSET, "", orders, 0).await == 3).await;
    for id in ["far", "recalled"] {
        client.ok(send_with(orders, 0, &[(UNIQUE_ID, id), (DELIVER_MS, &FAR_MS.to_string())], id)).await;
    }
    client.ok(recall(orders, "recalled")).await;
    for (id, commits) in [("committed", true), ("rolled back", false)] {
        client.ok(verdict(position(&client.ok(half(orders, id, id)).await), id, commits)).await;
    }
    client.ok(half(orders, "undecided", "undecided")).await;

    client.ok(send(deleted, 0, "", "deleted")).await;
    client.ok(Command::new(request::DELETE_TOPIC).field("topic", &**deleted)).await;
}

async fn write_groups(client: &Client, part: &str) {
    let [orders, jobs, billing, workers, reset, deleted] =
        &["orders", "jobs", "billing", "workers", "reset", "deleted"].map(|name| format!("{name}-{part}"));
    for group in [billing, reset, deleted, "readers"] {
        client
            .ok(Command::new(request::PUT_GROUP).json(&GroupConfig { retry_max_times: 5, ..GroupConfig::new(group) }))
            .await;
    }
    client.ok(Command::new(request::DELETE_GROUP).field("groupName", &**deleted).field("cleanOffset", true)).await;
    client.ok(commit(billing, orders, 0, 2)).await;
    for group in [reset, "readers"] {
        let request = Command::new(request::RESET_OFFSETS).field("group", group).field("topic", &**orders);
        client.ok(request.field("timestamp", 0).field("queueId", 0).field("offset", 3)).await;
    }
    client.ok(read(orders, 0, 3)).await;
    for (code, queue) in [(request::LOCK, 0), (request::LOCK, 1), (request::UNLOCK, 1)] {
        client.ok(lock(code, part, "holder", queue)).await;
    }

    client.ok(put_topic(jobs, 1, FOREVER)).await;
    client.ok(put_topic(&format!("%DLQ%{workers}"), 1, FOREVER)).await;
    let mode = ModeRequest { topic: jobs.clone(), consumer_group: workers.clone(), mode: "POP".into() };
    client.ok(Command::new(request::SET_MODE).json(&mode)).await;
    for body in ["acknowledged", "dead", "leased", "fresh"] {
        client.ok(send(jobs, 0, "", body)).await;
    }
    for code in [request::ACKNOWLEDGE, request::BURY] {
        let popped = client.ok(pop(workers, jobs, 1, 60_000)).await;
        client.ok(settle(code, workers, jobs, &popped, messages(&popped)[0].stamp)).await;
    }
    client.ok(pop(workers, jobs, 1, 1)).await;

    let failed = position(&client.ok(send(orders, 1, "", "redriven")).await);
    client
        .ok(Command::new(request::SEND_BACK).field("group", &**billing).field("offset", failed).field("delayLevel", -1))
        .await;
    client.ok(Command::new(request::REDRIVE).field("group", &**billing)).await;
    let retries = &format!("%RETRY%{billing}");
    until("it is redriven", async || client.offset(request::MAX_OFFSET, "", retries, 0).await == 1).await;
}

async fn write_users(client: &Client, part: &str) {
    let [ann, deleted] = ["ann", "deleted"].map(|name| UserInfo {
        username: format!("{name}-{part}"),
        password: Some(Password("an example".into())),
        ..UserInfo::default()
    });
    client.ok(Command::new(request::CREATE_USER).json(&ann)).await;
    let actions = vec!["Pub".into()];
    let source_ips = vec!["10.0.0.0/8".into()];
    let entries = vec![PolicyEntry { resource: "Topic:orders*".into(), actions, source_ips, decision: "Allow".into() }];
    let acl = Acl { subject: format!("User:{}", ann.username), policies: vec![Policy { policy_type: None, entries }] };
    client.ok(Command::new(request::CREATE_ACL).json(&acl)).await;
    for code in [request::CREATE_USER, request::DELETE_USER] {
        client.ok(Command::new(code).json(&deleted)).await;
    }
}

/// Does what no request can: loses a message, and has the next start take the clock for put forward.
fn lose_one_two_days_ago(home: &Home, topic: &str) {
    let mut seed = Seed::open(&Options { segment_bytes: 32768, ..Options::new(home.path("plain")) }).unwrap();
    let queue = seed.queue(topic, 0).unwrap();
    let (store, writer) = seed.log();
    writer.forget_time();
    writer.batch(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 48 * 3_600_000).enqueue_lost(queue);
    writer.write().unwrap();
    store.close().unwrap();
}

async fn write_plain(home: &Home) {
    for part in PARTS {
        let server = plain(home);
        let orders = &format!("orders-{part}");
        let client = server.broker().await;
        // A grant asks for more room than a segment this small has, and so starts a new one.
        write_users(&client, part).await;
        write_messages(&client, part).await;
        write_groups(&client, part).await;
        server.stop();
        lose_one_two_days_ago(home, orders);
        let server = plain(home);
        let client = server.broker().await;
        client.ok(send(orders, 0, "", "after the lost one")).await;
        if part == PARTS[0] {
            server.name_server().await.ok(value(request::PUT_KV).field("value", "east:4")).await;
            client.ok(put_topic("thinned", 1, FOREVER)).await;
            client.ok(send("thinned", 0, "", "survivor")).await;
            // It takes a segment of its own, and the next write another.
            client.ok(send("ballast", 0, "", vec![b'.'; 32768])).await;
            client.ok(Command::new(request::DELETE_TOPIC).field("topic", "ballast")).await;
            until("space is back", async || ["thinned the", "deleted"].iter().all(|sign| server.log().contains(sign)))
                .await;
        }
        server.stop();
    }
}

async fn write_orders(client: &Client) {
    until("it leads", async || client.call(put_topic("orders", 1, FOREVER)).await.header.code == reply::SUCCESS).await;
    for body in ["first", "second"] {
        client.ok(send("orders", 0, "", body)).await;
    }
    client.ok(commit("readers", "orders", 0, 1)).await;
}

async fn write_slave(home: &Home) {
    let master = small_broker(home, "master", &[]);
    let follow = format!("brokerRole=SLAVE,brokerId=1,haMasterAddress={}", master.printed_address("for slaves"));
    write_orders(&master.broker().await).await;
    master.broker().await.ok(put_topic("last", 1, "")).await;
    let slave = small_broker(home, "slave", &["--set", &follow]);
    let client = slave.broker().await;
    until("it has all", async || client.call(read("last", 0, 0)).await.header.code == reply::PULL_NOT_FOUND).await;
    master.stop();
    client.ok(commit("readers", "orders", 0, 2)).await;
    slave.stop();
}

/// Folders that are there already stay as they are, and the writing is only tried.
#[tokio::test]
#[ignore = "for a new format"]
async fn newest_folders_are_written() {
    let home = Home::new();
    write_plain(&home).await;
    super::mixed::write(&home).await;
    super::joined::write(&home).await;
    // A founder calls itself, so it must know its port.
    let (host, peers) = group_of_three();
    let own = peers.split(';').next().unwrap();
    let node = small_broker(&home, "node", &["--listen", &host, "--peers", own, "--node", "n0"]);
    until("its format is raised", async || node.log().contains(&format!("reads format {NEWEST}"))).await;
    write_orders(&node.broker().await).await;
    node.stop();
    write_slave(&home).await;
    fs::remove_dir_all(home.path("master")).unwrap();
    files(&home.path(""))
        .iter()
        .filter(|file| ["lock", "identity"].iter().any(|name| file.to_str().unwrap().ends_with(name)))
        .for_each(|file| fs::remove_file(file).unwrap());
    for name in ["plain", "mixed", "joined", "node", "slave"] {
        if !place(NEWEST).join(name).exists() {
            copy_folder(&home.path(name), &place(NEWEST).join(name));
        }
    }
}
