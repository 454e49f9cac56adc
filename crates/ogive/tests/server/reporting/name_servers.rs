//! Commands with two name servers, of which the first knows less or says nothing.

use ogive_protocol::code::request;
use rustix::process::Signal;

use super::*;
use crate::harness::{dead_address, offset, send};

/// Gives the group `readers` a message to read in the topic `orders`.
async fn fill(broker: &Server) {
    let client = broker.broker().await;
    client.ok(send("orders", 0, "", "hello")).await;
    client.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 0)).await;
}

#[tokio::test]
async fn a_name_server_that_knows_less_hides_nothing() {
    let first = Cluster::new();
    let second = Cluster::new();
    let both = format!("{};{}", first.address(), second.address());
    let ok = |line: &str| second.ok(&format!("{line} -n {both}"));
    let west = second.broker("west").await;
    ok("topic create orders --queues 1");
    fill(&west).await;
    ok("send orders more");
    assert_eq!(ok("tail orders --no-follow --raw"), "hello\nmore\n");

    // The first now knows the topic, but on one group only.
    let mut command = second.home.broker();
    let east =
        second.start(command.args(["-n", &both, "--set", "brokerName=east,storePathRootDir=east,httpPort=0"])).await;
    ok("topic create orders --if-absent");
    first.await_route("orders", &[("east", 6)]).await;
    fill(&east).await;
    assert_eq!(ok("tail orders --no-follow --raw").lines().count(), 3);
    eventually("both lags count", async || second.shell.json("group list")[0]["lag"] == 3).await;
    ok("group show readers");
    let lag = || second.shell.json("group list")[0]["lag"].clone();
    ok("group skip readers orders --yes");
    assert_eq!(lag(), 0);
    ok("group reset readers orders --to start --yes");
    assert_eq!(lag(), 3);
}

#[tokio::test]
async fn a_frozen_name_server_is_not_waited_for() {
    let frozen = Cluster::new();
    let cluster = Cluster::new();
    let _east = cluster.broker("east").await;
    frozen.shell.server.signal(Signal::STOP);
    // A command that waited out this timeout would outlast the test's patience.
    let flags = format!("-n {};{} --timeout 1h", frozen.address(), cluster.address());
    for line in ["topic create orders", "send orders hello", "tail orders --no-follow"] {
        let mut command = cluster.shell.start(&format!("{line} {flags}"));
        eventually(line, async || command.try_wait().unwrap().is_some()).await;
        assert!(command.wait().unwrap().success(), "{line}");
    }
}

#[tokio::test]
async fn a_name_server_that_misses_a_change_gets_advice_of_its_own() {
    let cluster = Cluster::new();
    cluster.kill(cluster.broker("west").await).await;
    let (_held, dead) = dead_address();
    let ran = cluster.run(&format!("cluster forget west --yes -n {dead};{}", cluster.address()));
    assert_eq!(ran.code, 4, "{ran:?}");
    assert_contains(&ran.notes, "when every name server is back");
}
