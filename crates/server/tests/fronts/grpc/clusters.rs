//! One endpoint before several nodes: other shards, a leader, and a master.

use ogive_front_grpc::proto::settings::Role;
use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{Code, Empty, Filter, FilterType, LiteTopicLost, MessageType, ReceiveRequest, Verdict};
use ogive_protocol::body::Route;
use ogive_protocol::code::reply;

use super::admin::{lag, members, put_ordered_group, put_topic};
use super::calls::{metrics, value_of};
use super::clients::assert_listed;
use super::ordering::{consume_lite, put_lite_group};
use super::requests::{
    self, bodies, body, code, consumer_settings, delayed_message, fifo_message, half_message, message, message_to,
    producer_settings, receive, receive_at, receive_renewed, system,
};
use super::transactions::{EAGER_CHECKS, commit_when_asked, decide};
use super::{Client, TOPIC};
use crate::rig::{MasterAndSlave, Node, Replicas, TwoShards, eventually, leader_among};

/// A client of `node`, once the route of `topic` has this many queues there.
async fn client_with_route(node: &Node, topic: &str, queues: usize) -> Client {
    let client = Client::connect(node, "client").await;
    eventually("the topic is routed", async || client.route(topic).await.queues.len() == queues).await;
    client
}

/// Two shards of which only west has the usual topic, and a client of east.
async fn topic_elsewhere(lines: &str) -> (TwoShards, Client) {
    let shards = TwoShards::start(lines).await;
    shards.west.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    let client = client_with_route(&shards.east, TOPIC, 1).await;
    (shards, client)
}

#[tokio::test]
async fn one_send_reaches_two_shards_in_its_order() {
    let shards = TwoShards::start("").await;
    for node in [&shards.east, &shards.west] {
        node.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    }
    shards.west.remoting().await.ok(put_topic("ordered", 1, "+message.type=FIFO")).await;
    client_with_route(&shards.east, "ordered", 1).await;
    let client = client_with_route(&shards.east, TOPIC, 2).await;
    assert_eq!(client.route("ordered").await.queues[0].accepted_types, [i32::from(MessageType::Fifo)]);

    let mut messages = Vec::from(["e0", "w0", "e1", "w1", "e2", "w2"].map(message));
    messages.push(message_to("ordered", "refused"));
    let response = client.send(messages).await;
    let results: Vec<_> = response.entries.iter().map(|entry| (code(&entry.status), entry.offset)).collect();
    assert_eq!(results[..6], [0, 0, 1, 1, 2, 2].map(|offset| (Code::Ok, offset)));
    assert_eq!(results[6].0, Code::WrongType);

    client.consume(receive_at("east"), &["e0", "e1", "e2"]).await;
    client.consume(receive_at("west"), &["w0", "w1", "w2"]).await;
}

#[tokio::test]
async fn a_consumer_works_on_another_shard() {
    let (shards, client) = topic_elsewhere("").await;
    shards.west.remoting().await.ok(put_ordered_group()).await;
    let (_stream, settings) = client.open_stream(consumer_settings()).await;
    let Some(Role::Consumer(consumer)) = settings.role else { panic!("it is a consumer") };
    assert_eq!(consumer.is_ordered, Some(true), "the group's settings are those of the topic's shard");
    assert_listed(&shards.west, "client").await;
    assert_eq!(value_of(&metrics(&shards.west).await, "rocketmq_consumer_connections", "protocol_type=grpc"), "1");

    client.send([fifo_message("g", "given up"), fifo_message("g", "retried")]).await;
    let given_up = requests::dead_letter(&client.receive_one().await);
    assert_eq!(client.code("ForwardMessageToDeadLetterQueue", &given_up).await, Code::Ok);
    let mut retried = client.receive_one().await;
    let stale = retried.clone();
    assert_eq!(client.change_invisible_time(&mut retried, 1).await, Code::Ok);
    let again = client.receive_one().await;
    assert_eq!(system(&again).attempt, Some(2));
    assert_eq!(client.acknowledge(&stale).await, Code::BadHandle);
    assert_eq!(client.acknowledge(&again).await, Code::Ok);
    assert_eq!(lag(&shards.west).await, 0);

    assert_eq!(client.code("NotifyClientTermination", &Empty {}).await, Code::Ok);
    assert_eq!(members(&shards.west), [""; 0]);
}

#[tokio::test]
async fn a_producer_works_on_another_shard() {
    let (shards, client) = topic_elsewhere(&format!("{EAGER_CHECKS}\nrecallMessageEnable=true")).await;
    let delayed = client.publish(delayed_message("recalled", shards.west.service().now_ms() + 600_000)).await;
    assert_eq!(client.code("RecallMessage", &requests::recall(&delayed.recall_handle)).await, Code::Ok);

    let committed = client.publish(half_message("committed")).await;
    assert_eq!(decide(&client, &committed, Verdict::Commit).await, Code::Ok);
    assert_eq!(decide(&client, &committed, Verdict::Commit).await, Code::BadTransaction);
    let (mut stream, _) = client.open_stream(producer_settings()).await;
    client.publish(half_message("checked")).await;
    commit_when_asked(&client, &mut stream, "checked").await;
    client.expect(&["committed", "checked"]).await;
}

#[tokio::test]
async fn a_filter_is_allowed_by_the_shard_that_applies_it() {
    let name_server = Node::start_name_server("").await;
    let east = Node::start_broker(&name_server, "brokerName=east\nautoCreateTopicEnable=false").await;
    let west = Node::start_broker(&name_server, "brokerName=west\nenablePropertyFilter=true").await;
    west.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    let client = client_with_route(&east, TOPIC, 1).await;
    client.publish_all(&["selected"]).await;
    let filter = Filter { filter_type: FilterType::Sql.into(), expression: "amount IS NULL".into() };
    client.consume(ReceiveRequest { filter: Some(filter), ..receive(1) }, &["selected"]).await;
}

#[tokio::test]
async fn a_subscriber_is_displaced_by_one_at_another_endpoint() {
    let (shards, old) = topic_elsewhere("").await;
    put_lite_group(&shards.west, "Exclusive").await;
    let mut old_stream = consume_lite(&old, &["a"]).await;
    let _stream = consume_lite(&Client::connect(&shards.west, "successor").await, &["a"]).await;
    assert_eq!(old_stream.notice().await, Content::LiteTopicLost(LiteTopicLost { lite_topic: "a".into() }));
}

#[tokio::test]
async fn a_shard_that_has_died_fails_only_its_own_messages() {
    let (TwoShards { east, west, name_server: _name_server }, client) =
        topic_elsewhere("autoCreateTopicEnable=false").await;
    east.remoting().await.ok(put_topic("near", 1, "")).await;
    client.publish(message("far")).await;
    drop(west);
    let response = client.send([message("far"), message_to("near", "near")]).await;
    assert_eq!(code(&response.entries[0].status), Code::Failed, "{response:?}");
    assert_eq!(code(&response.entries[1].status), Code::Ok);
}

#[tokio::test]
async fn without_name_servers_a_topic_stays_where_it_was() {
    let (TwoShards { east, west, name_server }, client) = topic_elsewhere("").await;
    client.publish(fifo_message("key", "first")).await;
    drop(name_server);

    assert_eq!(client.route(TOPIC).await.queues.len(), 1);
    client.publish(fifo_message("key", "second")).await;
    assert_eq!(west.remoting().await.read_queue(TOPIC, 0).await, ["first", "second"]);
    east.remoting().await.expect(reply::NO_TOPIC, crate::rig::requests::pull(TOPIC, 0, 0, 0)).await;
}

#[tokio::test]
async fn message_groups_do_not_move_while_a_shard_is_away_and_do_once_it_is_forgotten() {
    let TwoShards { east, west, name_server } = TwoShards::start("").await;
    for node in [&east, &west] {
        node.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    }
    let client = client_with_route(&east, TOPIC, 2).await;
    drop(west);
    eventually("west is out of the route", async || client.route(TOPIC).await.queues.len() == 1).await;
    assert_eq!(client.try_publish(fifo_message("key", "too early")).await.code(), Code::Failed);
    client.publish(message("without an order")).await;

    name_server.client().await.admin().forget("west").await.unwrap();
    client.route(TOPIC).await;
    client.publish(fifo_message("key", "moved")).await;
    assert_eq!(east.remoting().await.read_queue(TOPIC, 0).await, ["without an order", "moved"]);
}

#[tokio::test]
async fn a_follower_serves_producers_and_consumers_through_a_change_of_leader() {
    let Replicas { leader, followers, name_server } = Replicas::start(EAGER_CHECKS).await;
    leader.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    // Until then a producer joins at the follower, and only its next heartbeat takes it to the leader.
    let routes = name_server.name_server().await;
    let has_leader = |route: Route| route.broker_datas.iter().any(|shard| shard.broker_addrs.contains_key(&0));
    eventually("the leader is routed", async || routes.route(TOPIC).await.is_some_and(has_leader)).await;
    let client = client_with_route(&followers[0], TOPIC, 1).await;

    let producer = client.named("producer");
    let (mut stream, _) = producer.open_stream(producer_settings()).await;
    assert_eq!(leader.service().members().producers(TOPIC).len(), 1);
    producer.publish(half_message("checked")).await;
    commit_when_asked(&producer, &mut stream, "checked").await;
    let checked = client.receive(receive_renewed()).await;
    assert_eq!(bodies(&checked), ["checked"]);
    assert_eq!(client.acknowledge(&checked[0]).await, Code::Ok);

    client.publish_all(&["held", "acknowledged", "abandoned"]).await;
    let mut batch = client.receive(receive(3)).await;
    assert_eq!(client.acknowledge(&batch[1]).await, Code::Ok);
    drop(leader);

    let abandoned = &mut batch[2];
    eventually("a new leader serves", async || client.change_invisible_time(abandoned, 1).await == Code::Ok).await;
    let again = client.receive_one().await;
    assert_eq!(body(&again), "abandoned");
    assert_eq!(system(&again).attempt, Some(2));
    assert_eq!(client.acknowledge(&batch[0]).await, Code::Ok);
    assert_eq!(client.acknowledge(&again).await, Code::Ok);
    client.publish_all(&["last"]).await;
    client.expect(&["last"]).await;
    assert_eq!(lag(leader_among(&followers).await).await, 0);
}

#[tokio::test]
async fn a_follower_that_has_no_route_to_its_leader_forwards() {
    let Replicas { leader, followers, name_server } = Replicas::start("").await;
    leader.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    drop(name_server);
    let client = client_with_route(&followers[0], TOPIC, 1).await;

    let response = client.send([message("first"), message("second")]).await;
    assert_eq!(code(&response.status), Code::Ok, "{response:?}");
    assert_eq!(response.entries[1].offset, 1);
    let half = client.publish(half_message("third")).await;
    assert_eq!(decide(&client, &half, Verdict::Commit).await, Code::Ok);
    client.expect(&["first", "second", "third"]).await;
    assert_eq!(members(&followers[0]), ["client"], "its session is with the follower");
    assert_eq!(lag(&leader).await, 0);
}

#[tokio::test]
async fn a_slave_passes_calls_to_its_master_which_says_when_it_has_no_slave() {
    let MasterAndSlave { master, slave, name_server: _name_server } =
        MasterAndSlave::start("brokerRole=SYNC_MASTER").await;
    master.remoting().await.ok(put_topic(TOPIC, 1, "")).await;
    let client = client_with_route(&slave, TOPIC, 1).await;
    eventually("it takes a send", async || client.try_publish(message("copied")).await.code() == Code::Ok).await;
    assert_eq!(body(&client.receive_one().await), "copied");

    drop(slave);
    let client = Client::connect(&master, "client").await;
    eventually("it has noticed", async || client.try_publish(message("alone")).await.code() == Code::NoReplica).await;
}
