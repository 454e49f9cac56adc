//! The folder `mixed`, with what format 2 has added: cohorts, the filters of pops, a drain and a damaged timer.

use std::fs;
use std::os::unix::fs::FileExt;

use ogive_model::message::property::{DELAY_SECONDS, TAG};
use ogive_protocol::body::{LocksGranted, perm};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::write::FOREVER;
use super::{PARTS, copy, lock, stop_without_complaint};
use crate::harness::{Client, Home, Server, bodies, heartbeat, send};
use crate::requests::{about, commit, pop, put_topic, send_with};
use crate::support::{files, until};

const VICTIM: &str = "a timer that was damaged";

fn start(home: &Home) -> Server {
    Server::start(home.plain().args(["--set", "mappedFileSizeCommitLog=32768", "--data", "mixed"]))
}

async fn member(server: &Server, group: &str, id: &str, topic: &str, tags: &str) -> Client {
    let heartbeat = heartbeat(id, topic, tags);
    let body = str::from_utf8(&heartbeat.body).unwrap().replace("readers", group);
    let client = server.broker().await;
    client.ok(heartbeat.body(body.into_bytes())).await;
    client
}

fn leave(group: &str) -> Command {
    Command::new(request::LEAVE).field("consumerGroup", group)
}

async fn write_cohorts(server: &Server, part: &str) {
    let [orders, billing, merged, workers] =
        &["orders", "billing", "merged", "workers"].map(|name| format!("{name}-{part}"));
    let client = server.broker().await;
    client.ok(put_topic(orders, 1, FOREVER)).await;
    for tag in ["a", "b", "c"] {
        client.ok(send_with(orders, 0, &[(TAG, tag)], tag)).await;
    }
    client.ok(commit(billing, orders, 0, 0)).await;
    let gone = member(server, billing, "gone", orders, "c").await;
    let _old = member(server, billing, "old", orders, "a").await;
    let new = member(server, billing, "new", orders, "a||b").await;
    client.ok(lock(request::LOCK, part, "old", 0)).await;
    new.ok(commit(billing, orders, 0, 2)).await;
    gone.ok(commit(billing, orders, 0, 3)).await;
    gone.ok(leave(billing)).await;

    let members = [member(server, merged, "old", orders, "a").await, member(server, merged, "new", orders, "b").await];
    for member in &members {
        member.ok(commit(merged, orders, 0, 3)).await;
    }
    members[0].ok(leave(merged)).await;
    until("one is left", async || client.call(commit(merged, orders, 0, 3)).await.header.code == reply::SUCCESS).await;

    // The second filter has a claim to what comes later.
    assert_eq!(bodies(&client.ok(pop(workers, orders, 1, 1).field("exp", "a")).await), ["a"]);
    client.expect(reply::POP_TIMEOUT, pop(workers, orders, 1, 1).field("exp", "later")).await;
    for is_drained in [false, true] {
        client.ok(Command::new(request::SET_DRAINED).field("drained", is_drained)).await;
    }
}

/// Flips a bit of the victim. Doing it again mends that.
fn flip(home: &Home) {
    let path = files(&home.path("mixed/commitlog")).into_iter().filter(|path| path.extension() == Some("log".as_ref()));
    let path = path.max().unwrap();
    let bytes = fs::read(&path).unwrap();
    let rest = &VICTIM.as_bytes()[1..];
    let at = bytes.windows(rest.len()).position(|window| window == rest).unwrap() - 1;
    fs::File::options().write(true).open(path).unwrap().write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
}

pub async fn write(home: &Home) {
    let server = start(home);
    let client = server.broker().await;
    write_cohorts(&server, PARTS[0]).await;
    // It takes a segment of its own, and the next write another.
    client.ok(send("ballast", 0, "", vec![b'.'; 32768])).await;
    client.ok(Command::new(request::DELETE_TOPIC).field("topic", "ballast")).await;
    write_cohorts(&server, PARTS[1]).await;
    client.ok(put_topic("timers", 1, FOREVER)).await;
    for body in [VICTIM, "later"] {
        client.ok(send_with("timers", 0, &[(DELAY_SECONDS, "6")], body)).await;
    }
    server.stop();

    flip(home);
    let server = start(home);
    let client = server.broker().await;
    until("the sound one has fired", async || client.offset(request::MAX_OFFSET, "", "timers", 0).await == 1).await;
    flip(home);
    until("the mended one has fired", async || client.offset(request::MAX_OFFSET, "", "timers", 0).await == 2).await;
    server.stop();
}

async fn check_cohorts(server: &Server, part: &str) {
    let [orders, billing, merged, workers] =
        &["orders", "billing", "merged", "workers"].map(|name| format!("{name}-{part}"));
    let pull = |offset| about(request::PULL, billing, orders, 0).field("queueOffset", offset).field("sysFlag", 0);
    let new = member(server, billing, "new", orders, "a||b").await;
    assert_eq!(new.offset(request::GROUP_OFFSET, billing, orders, 0).await, 2);
    let old = member(server, billing, "another", orders, "a").await;
    assert_eq!(old.offset(request::GROUP_OFFSET, billing, orders, 0).await, 0);
    assert_eq!(bodies(&old.ok(pull(0).field("maxMsgNums", 32)).await), ["a"]);
    old.ok(commit(billing, orders, 0, 1)).await;
    for (id, granted) in [("another", 0), ("new", 1)] {
        let answer = old.ok(lock(request::LOCK, part, id, 0)).await;
        assert_eq!(json::from_slice::<LocksGranted>(&answer.body).unwrap().queues.len(), granted);
    }
    // The message of the cohort that has ended was consumed.
    let newest = member(server, billing, "newest", orders, "c").await;
    newest.expect(reply::PULL_AGAIN, pull(0).field("maxMsgNums", 32)).await;

    let client = server.broker().await;
    client.ok(commit(merged, orders, 0, 3)).await;
    client.ok(send_with(orders, 0, &[(TAG, "later")], "later")).await;
    for tag in ["a", "later"] {
        assert_eq!(bodies(&client.ok(pop(workers, orders, 32, 60_000).field("exp", tag)).await), [tag]);
    }
}

#[tokio::test]
async fn mixed_folder_of_format_2_opens_whole() {
    let home = copy(2);
    let server = start(&home);
    for part in PARTS {
        check_cohorts(&server, part).await;
    }
    assert_eq!(server.broker().await.read_queue("timers", 0).await, ["later", VICTIM]);
    assert_eq!(server.name_server().await.route("timers").await.unwrap().queue_datas[0].perm & perm::WRITE, 0);
    stop_without_complaint(server, &home.path("mixed"));
}
