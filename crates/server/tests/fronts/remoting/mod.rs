//! What the service does for a Remoting client by its table: routing, waiting, and errors by kind.
//!
//! What each request means is tested against the binary, in `crates/ogive/tests`.

use ogive_model::ErrorKind;
use ogive_node::Protocol;
use ogive_protocol::code::{reply, request};
use ogive_protocol::error;
use ogive_protocol::frame::Command;
use ogive_service::meter::{Code, Ending};

use crate::rig::requests::send;
use crate::rig::{MasterAndSlave, Node, Replicas, assert_contains};

const DELAYED: &str = "TIMER_DELAY_SEC\x0160";
const IN_MESSAGE_GROUP: &str = "__SHARDINGKEY\x01order-1";
const HALF: &str = "TRAN_MSG\x01true\x02PGROUP\x01writers";

fn typed_topic(topic: &str, message_type: &str) -> Command {
    Command::new(request::PUT_TOPIC)
        .field("topic", topic)
        .field("readQueueNums", 1)
        .field("writeQueueNums", 1)
        .field("perm", 6)
        .field("attributes", format!("+message.type={message_type}"))
}

fn kind(reply: &Command) -> Option<ErrorKind> {
    error::kind_of(&reply.header)
}

#[tokio::test]
async fn a_topic_takes_only_its_type_of_message() {
    let node = Node::start("").await;
    let client = node.remoting().await;
    for (message_type, admitted) in [
        ("NORMAL", &[""][..]),
        // A producer that keeps order by choosing its queue marks nothing.
        ("FIFO", &["", IN_MESSAGE_GROUP]),
        ("DELAY", &[DELAYED]),
        ("TRANSACTION", &[HALF]),
        ("MIXED", &["", IN_MESSAGE_GROUP, DELAYED, HALF]),
    ] {
        client.ok(typed_topic(message_type, message_type)).await;
        for properties in ["", IN_MESSAGE_GROUP, DELAYED, HALF] {
            let reply = client.call(send(message_type, 0, properties, "hello")).await;
            let expected = if admitted.contains(&properties) { None } else { Some(ErrorKind::WrongMessageType) };
            assert_eq!(kind(&reply), expected, "{properties:?} to {message_type}: {:?}", reply.header);
        }
    }
}

#[tokio::test]
async fn the_check_of_types_can_be_switched_off_while_the_node_runs() {
    let node = Node::start("").await;
    let client = node.remoting().await;
    client.ok(typed_topic("orders", "NORMAL")).await;
    let refused = client.expect(reply::MESSAGE_ILLEGAL, send("orders", 0, DELAYED, "later")).await;
    assert_contains(&refused.header.remark, "the expected type is NORMAL, but actual type is DELAY");

    client.ok(Command::new(request::CHANGE_BROKER_CONFIG).body("enableTopicMessageTypeCheck=false")).await;
    client.ok(send("orders", 0, DELAYED, "later")).await;
}

#[tokio::test]
async fn a_leaders_refusal_keeps_its_kind_through_a_follower() {
    let replicas = Replicas::start("").await;
    let follower = replicas.followers[0].remoting().await;
    follower.ok(typed_topic("orders", "NORMAL")).await;
    // It shares its code with another kind.
    let wrong_type = follower.call(send("orders", 0, DELAYED, "later")).await;
    assert_eq!(kind(&wrong_type), Some(ErrorKind::WrongMessageType));
    let pop = Command::new(request::POP).field("consumerGroup", "readers").field("topic", "absent");
    let pop = pop.field("maxMsgNums", 1).field("invisibleTime", 1000);
    assert_eq!(kind(&follower.call(pop).await), Some(ErrorKind::NoTopic));
}

#[tokio::test]
async fn a_follower_has_the_leader_create_a_group_on_its_first_use() {
    let replicas = Replicas::start("").await;
    let follower = replicas.followers[0].remoting().await;
    let created = follower.ok(Command::new(request::GROUP_CONFIG).field("group", "billing")).await;
    assert_contains(&String::from_utf8_lossy(&created.body), r#""groupName":"billing""#);

    let listed = replicas.leader.remoting().await.ok(Command::new(request::ALL_GROUPS)).await;
    assert_contains(&String::from_utf8_lossy(&listed.body), r#""groupName":"billing""#);
}

#[tokio::test]
async fn a_slave_refuses_a_write_as_one_that_does_not_lead() {
    let pair = MasterAndSlave::start("").await;
    let refused = pair.slave.remoting().await.expect(reply::UNAVAILABLE, send("orders", 0, "", "hello")).await;
    assert_eq!(kind(&refused), Some(ErrorKind::NotLeader));
}

#[tokio::test]
async fn requests_are_timed_with_how_they_ended() {
    let node = Node::start("").await;
    let meter = node.service().meter();
    assert!(meter.latencies().is_empty());
    let client = node.remoting().await;
    client.ok(send("orders", 0, "", "hello")).await;
    client.expect(reply::NO_TOPIC, Command::new(request::TOPIC_CONFIG).field("topic", "absent")).await;
    client.expect(reply::NOT_SUPPORTED, Command::new(4711)).await;
    client.0.notify(&Command::new(request::LEAVE)).unwrap();
    client.ok(Command::new(request::BROKER_SYSTEM_TOPICS)).await;

    let exchanges = meter.latencies().into_keys();
    let endings: Vec<_> = exchanges.map(|exchange| (exchange.protocol, exchange.request, exchange.ending)).collect();
    for (request, ending) in [
        (Code::Number(request::SEND_V2), Ending::Success),
        (Code::Number(request::TOPIC_CONFIG), Ending::Failure),
        (Code::Name("unsupported"), Ending::Failure),
        (Code::Number(request::LEAVE), Ending::OneWay),
    ] {
        assert!(endings.contains(&(Protocol::Remoting, request, ending)), "{request} is not among {endings:?}");
    }
}
