//! Remoting requests to a whole node in memory: every field, receipt handles and recall handles.
//!
//! Each line is a request: a name from [`CODES`], then `|NAME=VALUE` for each field, and perhaps `~BODY`.

use std::time::Duration;

use ogive_model::Position;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::node::SimulatedNode;

const MAX_REQUESTS: usize = 20;
const MAX_FIELDS: usize = 256;
/// Longer than a node holds a request. Time is paused, so it takes none.
const PATIENCE: Duration = Duration::from_secs(100);

/// None of these makes a node open a connection or a file.
const CODES: [(&str, i32); 25] = [
    ("send", request::SEND_V2),
    ("back", request::SEND_BACK),
    ("verdict", request::END_TRANSACTION),
    ("recall", request::RECALL),
    ("pull", request::PULL),
    ("offset", request::GROUP_OFFSET),
    ("commit", request::COMMIT_OFFSET),
    ("lock", request::LOCK),
    ("pop", request::POP),
    ("ack", request::ACKNOWLEDGE),
    ("acks", request::ACKNOWLEDGE_MANY),
    ("extend", request::CHANGE_INVISIBLE_TIME),
    ("bury", request::BURY),
    ("beat", request::HEARTBEAT),
    ("time", request::OFFSET_BY_TIME),
    ("at", request::FIND_BY_POSITION),
    ("key", request::FIND_BY_KEY),
    ("progress", request::GROUP_PROGRESS),
    ("reset", request::RESET_OFFSETS),
    ("topics", request::PUT_TOPICS),
    ("group", request::PUT_GROUP),
    ("purge", request::PURGE_TOPIC),
    ("redrive", request::REDRIVE),
    ("user", request::CREATE_USER),
    ("acl", request::CREATE_ACL),
];

pub fn conversations() -> Vec<Vec<u8>> {
    let samples = [
        "{send}TAGS\x01a\x02KEYS\x01k\x02EXPIRES_AFTER_MS\x019000~body\n\
         pop|{queue}|maxMsgNums=2|invisibleTime=9000|initMode=0|pollTime=0|order=true|exp=a\n\
         extend|{queue}|offset=0|extraInfo=0 1800000000000 9000 0|invisibleTime=5000\n\
         bury|{queue}|offset=0|extraInfo=0 1800000000001 5000 0\n\
         ack|{queue}|offset=0|extraInfo=0 1800000000001\n\
         acks~{\"acks\":[{\"c\":\"g\",\"t\":\"t\",\"q\":0,\"so\":0,\"pt\":1,\"b\":\"AQ==\"}]}\n\
         redrive|consumerGroup=g|group=g",
        "{send}UNIQ_KEY\x01id\x02TIMER_DELAY_SEC\x0160~body\n\
         recall|topic=t|recallHandle=djEgdCBicm9rZXItYSAxIGlk\n\
         {send}DELAY\x011\x02TRAN_MSG\x01true\x02PGROUP\x01p\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x011~half\n\
         verdict|producerGroup=p|commitOrRollback=0|commitLogOffset=0",
        "topics~{\"topicConfigList\":[{\"topicName\":\"t\",\"readQueueNums\":2,\"attributes\":{\"+priority.mode\":\"weighted\",\
         \"+dedup.window\":\"1m\",\"+retention.size\":\"1kB\",\"+retention.age\":\"1s\",\"+rate.send\":\"9\"}}]}\n\
         {send}_SYS_MSG_PRIORITY_\x011\x02KEYS\x01k~body\n\
         pull|{queue}|queueOffset=0|maxMsgNums=3|sysFlag=7|commitOffset=0|expressionType=SQL92|subscription=a IS NULL\n\
         key|topic=t|key=k|maxNum=1|beginTimestamp=0|endTimestamp=1900000000000\n\
         time|{queue}|timestamp=1\npurge|topic=t",
        "group~{\"groupName\":\"g\",\"retryMaxTimes\":1,\"groupRetryPolicy\":{\"type\":\"EXPONENTIAL\"}}\n\
         {send}~body\nat|offset={first}\nback|group=g|offset={first}|delayLevel=0\n\
         beat~{\"clientID\":\"c\",\"consumerDataSet\":[{\"groupName\":\"g\",\"subscriptionDataSet\":[{\"topic\":\"t\"}]}]}\n\
         commit|{queue}|commitOffset=1\noffset|{queue}\nprogress|{queue}\n\
         lock~{\"consumerGroup\":\"g\",\"clientId\":\"c\",\"mqSet\":[{\"topic\":\"t\",\"queueId\":0}]}\n\
         reset|group=g|topic=t|timestamp=0|isForce=true",
    ];
    let expand = |sample: &str| {
        let sample = sample.replace("{send}", "send|b=t|c=TBW102|d=2|e=0|f=0|g=1|j=0|i=");
        sample.replace("{queue}", "consumerGroup=g|topic=t|queueId=0").replace("{first}", "FIRST").into_bytes()
    };
    samples.map(expand).into()
}

/// `FIRST` stands for the position of the first message.
fn parse(line: &[u8], first: Position) -> Option<Command> {
    let mut halves = line.splitn(2, |byte| *byte == b'~');
    let head = String::from_utf8_lossy(halves.next()?).replace("FIRST", &first.to_string());
    let body = halves.next().unwrap_or(&[]);

    let mut parts = head.split('|');
    let name = parts.next()?;
    let (_, code) = CODES.iter().find(|(known, _)| *known == name)?;
    let mut command = Command::new(*code).body(body.to_vec());
    for (name, value) in parts.filter_map(|field| field.split_once('=')).take(MAX_FIELDS) {
        command = command.field(name, value);
    }
    Some(command)
}

/// The position in the offset id with which a send is answered.
fn stored_at(answer: &Command) -> Option<Position> {
    let digits = answer.header.fields.get("msgId")?.get(16..32)?;
    u64::from_str_radix(digits, 16).ok().map(Position)
}

pub fn requests(input: &[u8]) -> bool {
    let node = SimulatedNode::start("");
    let is_accepted = node.runtime.block_on(converse(&node, input));
    node.pass(PATIENCE);
    assert_eq!(node.service().readiness().err().map(|why| why.to_string()), None, "nothing troubles the node later");
    node.finish();
    is_accepted
}

async fn converse(node: &SimulatedNode, input: &[u8]) -> bool {
    let socket = node.connect(node.addresses.remoting).await;
    let peer = ogive_remoting::attach(socket.into(), |_| ()).unwrap();
    let mut is_accepted = true;
    let mut first = None;
    for line in input.split(|byte| *byte == b'\n').take(MAX_REQUESTS) {
        let Some(request) = parse(line, first.unwrap_or(Position::ZERO)) else { return false };
        let answer = peer.call(&request, PATIENCE).await.expect("every request is answered");
        is_accepted &= [reply::SUCCESS, reply::PULL_NOT_FOUND].contains(&answer.header.code);
        first = first.or(stored_at(&answer));
    }
    is_accepted
}
