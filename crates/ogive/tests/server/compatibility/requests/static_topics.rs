//! Static topics whose queues never move.

use ogive_protocol::body::{MappingDetail, QueueLocation};

use super::*;
use crate::harness::Home;

/// As mqadmin makes it: the group's queues get the physical numbers from 0 on.
pub fn mapping_on(broker: &str, total_queues: u32, own: &[u32]) -> MappingDetail {
    let location = |queue_id| vec![QueueLocation { bname: broker.into(), queue_id, ..QueueLocation::default() }];
    MappingDetail {
        topic: "words".into(),
        scope: "__global__".into(),
        total_queues,
        bname: broker.into(),
        epoch: total_queues.into(),
        hosted_queues: own.iter().copied().zip((0..).map(location)).collect(),
    }
}

fn mapping(total_queues: u32, own: &[u32]) -> MappingDetail {
    mapping_on("broker-a", total_queues, own)
}

pub fn put(code: i32, topic: &str, queues: usize) -> Command {
    let put = Command::new(code).field("topic", topic).field("perm", 6);
    put.field("readQueueNums", queues).field("writeQueueNums", queues)
}

pub fn put_static(mapping: &MappingDetail) -> Command {
    put(request::PUT_STATIC_TOPIC, &mapping.topic, mapping.hosted_queues.len()).json(mapping)
}

/// How many queues the route says that the topic has, and which of them are this group's.
async fn routed(name_server: &Client) -> Option<(u32, Vec<u32>)> {
    let mapping = name_server.route("words").await?.topic_queue_mapping_by_broker.remove("broker-a")?;
    Some((mapping.total_queues, mapping.curr_id_map.into_keys().collect()))
}

#[tokio::test]
async fn mapping_grows_and_outlives_updates_and_a_crash() {
    let home = Home::new();
    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    client.ok(put_static(&mapping(4, &[1, 3]))).await;
    client.ok(send("words", 3, "", "kept")).await;
    client.ok(put_static(&mapping(6, &[1, 3, 5]))).await;
    client.ok(put(request::PUT_TOPIC, "words", 1)).await;
    server.kill();

    let server = Server::start(&mut home.plain());
    let client = server.broker().await;
    assert_eq!(routed(&server.name_server().await).await, Some((6, vec![1, 3, 5])));
    assert_eq!(client.number("queueId", send("words", 5, "", "added")).await, 5);
    assert_eq!(client.read_queue("words", 3).await, ["kept"]);
    assert_eq!(client.read_queue("words", 5).await, ["added"]);

    client.ok(Command::new(request::DELETE_TOPIC).field("topic", "words")).await;
    client.ok(send("words", 0, "", "plain")).await;
    assert_eq!(routed(&server.name_server().await).await, None);
}

#[tokio::test]
async fn client_that_knows_no_static_topics_fills_only_the_groups_own_queues() {
    let server = Server::plain();
    let client = server.broker().await;
    client.ok(put_static(&mapping(4, &[1, 3]))).await;
    let route = server.name_server().await.route("words").await.unwrap();
    assert_eq!([route.queue_datas[0].read_queue_nums, route.queue_datas[0].write_queue_nums], [4, 4]);
    for (asked, stored) in [(0, 1), (1, 1), (2, 1), (3, 3)] {
        assert_eq!(client.number("queueId", send("words", asked, "", "word")).await, stored);
    }

    client.ok(put_static(&MappingDetail { topic: "elsewhere".into(), ..mapping(4, &[]) })).await;
    client.expect(reply::INVALID_PARAMETER, send("elsewhere", 0, "", "lost")).await;
}

#[tokio::test]
async fn remapping_and_wrong_mappings_are_refused() {
    let server = Server::plain();
    let client = server.broker().await;
    client.ok(put_static(&mapping(4, &[1, 3]))).await;
    let mut moved_here = mapping(4, &[1, 3, 0]);
    let earlier = QueueLocation { bname: "broker-b".into(), ..QueueLocation::default() };
    moved_here.hosted_queues.get_mut(&0).unwrap().insert(0, earlier);
    for moved in [moved_here, mapping(4, &[1])] {
        assert_refused(&client, reply::ERROR, put_static(&moved), "does not remap").await;
    }

    client.ok(send("plain", 0, "", "word")).await;
    for (wrong, cause) in [
        (MappingDetail { epoch: 1, ..mapping(4, &[1, 3]) }, "epoch"),
        (MappingDetail { scope: "other".into(), ..mapping(4, &[1, 3]) }, "scope"),
        (MappingDetail { bname: "broker-b".into(), ..mapping(4, &[1, 3]) }, "this is broker-a"),
        (MappingDetail { topic: "plain".into(), ..mapping(4, &[1, 3]) }, "is not static"),
        (mapping(4, &[1, 3, u32::MAX]), "has no queue"),
        (mapping(u32::MAX, &[1, 3]), "at most"),
    ] {
        assert_refused(&client, reply::INVALID_PARAMETER, put_static(&wrong), cause).await;
    }
    let prioritized = put(request::PUT_TOPIC, "words", 4).field("attributes", "+message.type=PRIORITY");
    assert_refused(&client, reply::INVALID_PARAMETER, prioritized, "priorities").await;
    assert_eq!(routed(&server.name_server().await).await, Some((4, vec![1, 3])));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn mapping_is_put_through_a_follower_and_routed_by_the_next_leader() {
    let mut group = crate::harness::Group::running().await;
    let [leader, follower, _] = group.roles().await;
    let client = group.client(follower).await;
    let is_put = async |mapping| client.call(put_static(&mapping)).await.header.code == reply::SUCCESS;
    eventually("the log's format allows it", async || is_put(mapping(4, &[1, 3])).await).await;
    client.ok(send("words", 3, "", "kept")).await;

    group.take(leader).kill();
    let successor = group.leader_other_than(leader).await;
    let name_server = group.shell.server.name_server().await;
    eventually("the successor has registered", async || routed(&name_server).await == Some((4, vec![1, 3]))).await;
    let successor = group.client(successor).await;
    assert_eq!(successor.number("queueOffset", send("words", 3, "", "next")).await, 1);
    assert_eq!(successor.number("queueId", send("words", 2, "", "other")).await, 1);
}
