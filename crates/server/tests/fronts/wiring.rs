//! That keys reach the parts which they govern, and that nodes start, join and stop.

use std::time::Duration;

use ogive_client::Message;
use ogive_node::Flush;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::rig::requests::send;
use crate::rig::{MasterAndSlave, Node, Replicas, TwoShards, assert_contains, eventually, leader_among};

#[tokio::test]
async fn flush_is_synchronous_unless_the_file_says_otherwise() {
    let name_server = Node::start_name_server("").await;
    for (lines, expected) in [
        ("", Flush::Sync),
        ("flushDiskType=ASYNC_FLUSH", Flush::Async),
        ("flushDiskType=ASYNC_FLUSH\nbrokerRole=SYNC_MASTER", Flush::Sync),
    ] {
        let node = Node::start_broker(&name_server, lines).await;
        assert_eq!(node.service().node().settings().flush, expected, "{lines}");
    }
}

#[tokio::test]
async fn the_check_of_message_types_is_on_until_a_request_turns_it_off() {
    let node = Node::start("").await;
    let checks_types = || node.service().node().settings().check_message_types;
    assert!(checks_types());

    let remoting = node.remoting().await;
    let change = |lines: &'static str| Command::new(request::CHANGE_BROKER_CONFIG).body(lines);
    remoting.expect(reply::NO_PERMISSION, change("enableTopicMessageTypeCheck=false\nlistenPort=1")).await;
    assert!(checks_types());
    remoting.ok(change("enableTopicMessageTypeCheck=false")).await;
    assert!(!checks_types());
    assert_contains(&node.log(), "set only until a restart");
}

#[tokio::test]
async fn a_stopped_node_lets_go_of_its_folder_and_starts_on_it_again() {
    let node = Node::start("").await;
    node.remoting().await.ok(send("orders", 0, "", "kept")).await;
    let node = node.restart().await;
    assert_eq!(node.remoting().await.read_queue("orders", 0).await, ["kept"]);
    assert!(node.name_server().await.route("orders").await.is_some());
    assert!(node.folder().join("data/commitlog").is_dir());
    node.stop().await;
}

#[tokio::test]
async fn each_port_that_is_asked_for_takes_connections() {
    let node = Node::start("metricsExporterType=PROM").await;
    for address in [node.grpc_address(), node.http_address(), node.exporter_address(), node.name_server_address()] {
        tokio::net::TcpStream::connect(address).await.unwrap();
    }
    assert_eq!([node.addresses().slaves, node.addresses().peers], [None, None]);
}

#[tokio::test]
async fn a_node_takes_its_time_from_its_machine() {
    let node = Node::start("").await;
    let before_ms = node.service().now_ms();
    node.advance_clock(Duration::from_hours(1));
    assert!(node.service().now_ms() >= before_ms + 3_600_000);
}

#[tokio::test]
async fn two_shards_register_their_topics_and_leave_when_they_stop() {
    let TwoShards { east, west, name_server } = TwoShards::start("").await;
    east.remoting().await.ok(send("orders", 0, "", "east")).await;
    west.remoting().await.ok(send("orders", 0, "", "west")).await;
    let routes = name_server.name_server().await;
    let shards = async || routes.route("orders").await.map_or(0, |route| route.broker_datas.len());
    eventually("both have the topic", async || shards().await == 2).await;

    east.stop().await;
    eventually("one is left", async || shards().await == 1).await;
    west.client().await.send(Message::new("orders", "more")).await.unwrap();
}

#[tokio::test]
async fn a_slave_has_what_its_synchronous_master_has_acknowledged() {
    let cluster = MasterAndSlave::start("brokerRole=SYNC_MASTER").await;
    cluster.master.remoting().await.ok(send("orders", 0, "", "copied")).await;
    let slave = cluster.slave.restart().await;
    assert_eq!(slave.remoting().await.read_queue("orders", 0).await, ["copied"]);
}

#[tokio::test]
async fn a_follower_forwards_and_one_leads_once_the_leader_is_gone() {
    let Replicas { leader, followers, name_server: _name_server } = Replicas::start("").await;
    let [first, second] = followers;
    let through_follower = first.remoting().await;
    through_follower.ok(send("orders", 0, "", "forwarded")).await;
    drop(through_follower);
    let followers = [first.restart().await, second];

    drop(leader);
    let successor = leader_among(&followers).await.remoting().await;
    successor.ok(send("orders", 0, "", "after")).await;
    assert_eq!(successor.read_queue("orders", 0).await, ["forwarded", "after"]);
}
