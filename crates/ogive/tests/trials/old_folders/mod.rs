//! Data folders that releases wrote, which every later version must open whole. They are never changed: a new format,
//! or a new kind of record, gets folders of its own beside them.
//!
//! Each format has a `plain` broker's folder, that of the only `node` of a group, and a `slave`'s. Format 2 also has
//! [`mixed`] and [`joined`].

mod joined;
mod kinds;
mod mixed;
mod write;

use std::path::{Path, PathBuf};

use ogive_model::message::property;
use ogive_protocol::body::{Acl, AssignmentRequest, DeadLetterQueues, GroupConfig, LockRequest, LocksGranted, Queue};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use crate::harness::{Client, Home, Server, assert_contains, bodies, messages, send};
use crate::requests::{about, pop, read, send_with, verdict};
use crate::support::{assert_sound, copy_folder, until};

const NEWEST: u32 = 2;
/// The plain folder has the same once in its checkpoint and once after it, under names that end with these.
const PARTS: [&str; 2] = ["sealed", "open"];
/// The first of January 2150.
const FAR_MS: i64 = 5_680_281_600_000;

fn place(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/trials/old_folders/format-{format}"))
}

/// A home with a copy of that format's folders.
pub fn copy(format: u32) -> Home {
    let home = Home::new();
    copy_folder(&place(format), &home.path(""));
    home
}

fn plain(home: &Home) -> Server {
    let settings = "mappedFileSizeCommitLog=32768,timerMaxDelaySec=4000000000";
    Server::start(home.plain().args(["--set", settings, "--data", "plain"]))
}

fn small_broker(home: &Home, folder: &str, arguments: &[&str]) -> Server {
    let settings = "mappedFileSizeCommitLog=8192,brokerName=broker-a";
    Server::start(home.broker().args(["--set", settings, "--data", folder]).args(arguments))
}

/// Returns once it leads.
pub async fn lone_node(home: &Home) -> Server {
    let server = small_broker(home, "node", &["--peers", "n0-127.0.0.1:0", "--node", "n0"]);
    until("it leads", async || server.log().contains("that is this node")).await;
    server
}

/// One that knows of no master.
pub fn orphaned_slave(home: &Home) -> Server {
    small_broker(home, "slave", &["--set", "brokerRole=SLAVE,brokerId=1"])
}

fn lock(code: i32, part: &str, holder: &str, queue_id: i32) -> Command {
    let mq_set = vec![Queue { broker_name: "broker-a".into(), queue_id, topic: format!("orders-{part}") }];
    Command::new(code).json(&LockRequest {
        consumer_group: format!("billing-{part}"),
        client_id: holder.into(),
        mq_set,
    })
}

fn value(code: i32) -> Command {
    Command::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders")
}

async fn check_messages(client: &Client, part: &str) {
    let orders = &format!("orders-{part}");
    assert_eq!(client.offset(request::MIN_OFFSET, "", orders, 0).await, 1);
    let pulled = client.ok(read(orders, 0, 1)).await;
    assert_eq!(bodies(&pulled), ["tagged", "fired", "committed", "after the lost one"]);
    let tagged = messages(&pulled)[0];
    assert_eq!(
        [property::TAG, property::KEYS, "own"].map(|name| tagged.property(name).unwrap()),
        ["paid", "key", "值"]
    );
    assert_eq!(messages(&pulled)[3].stamp.offset.0, 5);
    let find = Command::new(request::FIND_BY_KEY).field("topic", &**orders).field("key", "key").field("maxNum", 32);
    assert_eq!(bodies(&client.ok(find.field("beginTimestamp", 0).field("endTimestamp", i64::MAX)).await), ["tagged"]);
    client.expect(reply::NO_TOPIC, read(&format!("deleted-{part}"), 0, 0)).await;

    let timers = client.timers().await.into_iter().filter(|timer| timer.topic == *orders);
    assert_eq!(Vec::from_iter(timers.map(|timer| (timer.unique_id, timer.due_ms))), [("far".into(), FAR_MS)]);
    let halves = Vec::from_iter(client.transactions().await.into_iter().filter(|half| half.topic == *orders));
    assert_eq!(Vec::from_iter(halves.iter().map(|half| &half.unique_id)), ["undecided"]);
    client.ok(verdict(halves[0].position, "undecided", true)).await;

    // The first is a duplicate, and the key of the second was let go by its recall.
    for id in ["tagged", "recalled"] {
        client.ok(send_with(orders, 0, &[(property::UNIQUE_ID, id)], id)).await;
    }
    assert_eq!(bodies(&client.ok(read(orders, 0, 6)).await), ["undecided", "recalled"]);
}

async fn check_groups(client: &Client, part: &str) {
    let [orders, jobs, billing, workers] =
        &["orders", "jobs", "billing", "workers"].map(|name| format!("{name}-{part}"));
    let group = |name: &str| Command::new(request::GROUP_CONFIG).field("group", name);
    assert_eq!(json::from_slice::<GroupConfig>(&client.ok(group(billing)).await.body).unwrap().retry_max_times, 5);
    let groups = client.ok(Command::new(request::ALL_GROUPS)).await;
    assert!(!str::from_utf8(&groups.body).unwrap().contains("deleted-"));
    assert_eq!(client.offset(request::GROUP_OFFSET, billing, orders, 0).await, 2);
    let pull = about(request::PULL, &format!("reset-{part}"), orders, 0).field("sysFlag", 4).field("maxMsgNums", 1);
    let moved = client.expect(reply::PULL_OFFSET_MOVED, pull.field("queueOffset", 1)).await;
    assert_eq!(moved.header.fields.get("nextBeginOffset"), Some("3"));
    for (queue, granted) in [(0, 0), (1, 1)] {
        let answer = client.ok(lock(request::LOCK, part, "another", queue)).await;
        assert_eq!(json::from_slice::<LocksGranted>(&answer.body).unwrap().queues.len(), granted);
    }

    let assignment = AssignmentRequest { topic: jobs.clone(), consumer_group: workers.clone(), ..Default::default() };
    assert_contains(
        str::from_utf8(&client.ok(Command::new(request::ASSIGNMENT).json(&assignment)).await.body).unwrap(),
        "POP",
    );
    let popped = client.ok(pop(workers, jobs, 32, 60_000)).await;
    assert_eq!(bodies(&popped), ["leased", "fresh"]);
    assert_eq!(Vec::from_iter(messages(&popped).iter().map(|message| message.reconsume_times)), [1, 0]);
    let dead = client.ok(Command::new(request::DEAD_LETTER_QUEUES)).await;
    let dead = json::from_slice::<DeadLetterQueues>(&dead.body).unwrap().queues;
    assert_eq!(dead.iter().find(|queue| queue.group == *workers).map(|queue| queue.count), Some(1));
}

async fn check_users(client: &Client, part: &str) {
    let acl = client.ok(Command::new(request::ACL).field("subject", &*format!("User:ann-{part}"))).await;
    let entry = &json::from_slice::<Acl>(&acl.body).unwrap().policies[0].entries[0];
    assert_eq!([&entry.resource, &entry.actions[0], &entry.source_ips[0]], ["Topic:orders*", "Pub", "10.0.0.0/8"]);
    assert!(
        client.ok(Command::new(request::USER).field("username", &*format!("deleted-{part}"))).await.body.is_empty()
    );
}

fn stop_without_complaint(server: Server, folder: &Path) {
    let log = server.log();
    assert!(["rebuilding", "damaged", "ERROR"].iter().all(|sign| !log.contains(sign)), "{log}");
    server.stop();
    assert_sound(folder);
}

#[tokio::test]
async fn plain_folder_of_each_format_opens_whole() {
    for home in (1..=NEWEST).map(copy) {
        assert_sound(&home.path("plain"));
        let server = plain(&home);
        let client = server.broker().await;
        assert_eq!(client.read_queue("thinned", 0).await, ["survivor"]);
        for part in PARTS {
            check_messages(&client, part).await;
            check_groups(&client, part).await;
            check_users(&client, part).await;
        }
        assert_eq!(
            server.name_server().await.ok(value(request::GET_KV)).await.header.fields.get("value"),
            Some("east:4")
        );
        stop_without_complaint(server, &home.path("plain"));
    }
}

#[tokio::test]
async fn node_of_each_format_leads_again() {
    for home in (1..=NEWEST).map(copy) {
        let server = lone_node(&home).await;
        let client = server.broker().await;
        let third = send("orders", 0, "", "third");
        until("a send is taken", async || client.call(third.clone()).await.header.code == reply::SUCCESS).await;
        assert_eq!(client.read_queue("orders", 0).await[..3], ["first", "second", "third"]);
        stop_without_complaint(server, &home.path("node"));
    }
}

#[tokio::test]
async fn slave_of_each_format_has_the_commits_that_its_master_lacks() {
    for home in (1..=NEWEST).map(copy) {
        let server = orphaned_slave(&home);
        let client = server.broker().await;
        assert_eq!(client.read_queue("orders", 0).await, ["first", "second"]);
        assert_eq!(client.offset(request::GROUP_OFFSET, "readers", "orders", 0).await, 2);
        stop_without_complaint(server, &home.path("slave"));
    }
}
