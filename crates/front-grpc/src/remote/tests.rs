//! The frames that nodes of release e5b42e1 read, and the replies that they write.

use std::time::Duration;

use ogive_model::message::MessageType;
use ogive_model::{ErrorKind, Offset, Position};
use ogive_node::{Dialect, Heartbeat};
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;
use ogive_service::operations::{
    ChangeInvisibleTime, ClaimLiteTopics, Durability, EndTransaction, ReceiptHandle, SendHeartbeat, SendToDeadLetters,
    Verdict,
};

use super::Frames;
use crate::requests::{AcknowledgeOne, Leave, NewMessage, Receive};

const RECEIPT: ReceiptHandle = ReceiptHandle { queue: 2, offset: Offset(7), stamp_ms: 1000 };

/// Its code, its fields and its body.
fn shown(frame: Command) -> String {
    let fields: Vec<_> = frame.header.fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    format!("{} {} [{}]", frame.header.code, fields.join(","), String::from_utf8_lossy(&frame.body))
}

fn new_message() -> NewMessage {
    NewMessage {
        topic: "t".into(),
        message_type: MessageType::Fifo,
        properties: "p".into(),
        body: "body".into(),
        born_ms: 5,
        queue: 1,
        create_queues: Some(8),
    }
}

fn receive() -> Receive<'static> {
    Receive {
        group: "g",
        topic: "t",
        dialect: Dialect::Sql,
        expression: "a > 1",
        max_messages: 3,
        invisible: Duration::from_secs(60),
        renew: true,
        hold: Duration::from_secs(20),
        from_start: false,
        lite_topics: vec!["x".into(), "y".into()],
    }
}

#[test]
fn a_producers_frames_keep_their_fields() {
    assert_eq!(shown(new_message().encode()), "310 b=t,e=1,g=5,i=p,c=TBW102,d=8,messageType=FIFO [body]");
    let verdict = EndTransaction {
        position: Position(99),
        producer_group: "t".into(),
        ids: vec!["id".into()],
        verdict: Some(Verdict::Rollback),
    };
    assert_eq!(
        shown(verdict.encode()),
        "37 topic=t,producerGroup=t,commitLogOffset=99,commitOrRollback=12,msgId=id []"
    );
    assert_eq!(shown(Leave::ProducerGroup("t").encode()), "35 producerGroup=t []");
}

#[test]
fn a_consumers_frames_keep_their_fields() {
    assert_eq!(
        shown(receive().encode()),
        "200050 consumerGroup=g,topic=t,expType=SQL92,exp=a > 1,maxMsgNums=3,invisibleTime=60000,renew=true,\
         pollTime=20000,initMode=1 [x\ny\n]"
    );

    let delivery = "consumerGroup=g,topic=t,queueId=2,offset=7,extraInfo=0 1000";
    let acknowledge = AcknowledgeOne { group: "g", topic: "t", receipt: RECEIPT };
    assert_eq!(shown(acknowledge.encode()), format!("200051 {delivery} []"));
    let change = ChangeInvisibleTime {
        group: "g".into(),
        topic: "t".into(),
        receipt: RECEIPT,
        invisible: Duration::ZERO,
        counts_as_failure: false,
    };
    assert_eq!(shown(change.encode()), format!("200053 {delivery},invisibleTime=0,suspend=true []"));
    let dead_letter = SendToDeadLetters { group: "g".into(), topic: "t".into(), receipt: RECEIPT };
    assert_eq!(shown(dead_letter.encode()), format!("9020 {delivery} []"));

    let claim = ClaimLiteTopics { group: "g".into(), topic: "t".into(), lite_topics: vec!["x".into()] };
    assert_eq!(shown(claim.encode()), "9021 consumerGroup=g,topic=t [x\n]");
    assert_eq!(shown(Leave::Group { group: "g", client_id: "c" }.encode()), "35 clientID=c,consumerGroup=g []");
    let heartbeat = SendHeartbeat(Heartbeat { language: "GO", ..Heartbeat::default() });
    assert!(shown(heartbeat.encode()).starts_with("34 clientLanguage=GO [{"));
}

#[test]
fn replies_that_name_no_kind_are_read_by_their_codes() {
    let in_doubt = Command::new(reply::FLUSH_SLAVE_TIMEOUT)
        .field("msgId", "7F00000100002A9F0000000000000063")
        .field("queueOffset", 7);
    let stored = new_message().decode(in_doubt).unwrap();
    assert_eq!(stored.position, Position(99));
    assert_eq!(stored.offset, Offset(7));
    assert_eq!(stored.durability, Durability::SlaveTimedOut);

    let kind_of = |reply| new_message().decode(reply).err().unwrap().kind;
    assert_eq!(kind_of(Command::new(reply::NO_PERMISSION)), ErrorKind::Forbidden);
    assert_eq!(kind_of(Command::success()), ErrorKind::Failed, "a reply without its fields is not the client's fault");
    assert!(receive().decode(Command::new(reply::POP_TIMEOUT)).unwrap().messages.is_empty());
}
