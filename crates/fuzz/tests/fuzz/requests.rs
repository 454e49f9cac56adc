//! Remoting requests, through the gateway to a broker in memory: every field, receipt handles and recall handles.
//!
//! Each line is a request: a name from [`CODES`], then `|NAME=VALUE` for each field, and perhaps `~BODY`.

use std::sync::Arc;
use std::time::Duration;

use ogive_cluster::{Advertised, Configuration};
use ogive_faulty_disk::FaultyDisk;
use ogive_gateway::Gateway;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_remoting::Server;
use ogive_store::Options;

use crate::broker::{Rig, options};
use crate::texts;

/// None of these makes a broker open a connection or a file.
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

struct Unchangeable;

impl Configuration for Unchangeable {
    fn shown(&self) -> String {
        String::new()
    }

    fn change(&self, _: &[u8]) -> Result<(), String> {
        Err(String::new())
    }
}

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
    let samples = samples.map(|sample| {
        let sample = sample.replace("{send}", "send|b=t|c=TBW102|d=2|e=0|f=0|g=1|j=0|i=");
        sample.replace("{queue}", "consumerGroup=g|topic=t|queueId=0").replace("{first}", "FIRST")
    });
    texts(&samples.each_ref().map(String::as_str))
}

/// `FIRST` stands for the position of the first message.
fn parse(line: &[u8], first: &str) -> Option<Command> {
    let (head, body) = line.split_at(line.iter().position(|byte| *byte == b'~').unwrap_or(line.len()));
    let head = String::from_utf8_lossy(head).replace("FIRST", first);
    let mut parts = head.split('|');
    let name = parts.next()?;
    let command = Command::new(CODES.iter().find(|(known, _)| *known == name)?.1);
    let fields = parts.filter_map(|field| field.split_once('=')).take(256);
    Some(
        fields
            .fold(command, |command, (name, value)| command.field(name, value))
            .body(body.get(1..).unwrap_or_default().to_vec()),
    )
}

pub fn requests(input: &[u8]) -> bool {
    let (disk, options) = (FaultyDisk::new(0), Options { segment_bytes: 64 << 10, ..options() });
    let rig = Rig::open(&disk, &options).unwrap();
    let gateway = Arc::new(Gateway {
        broker: rig.broker.clone(),
        server: Server::new(Duration::from_hours(24)),
        dialer: Default::default(),
        address: Advertised { host: None, ip: None, port: 10911 },
        master: None,
        raft: Default::default(),
        registrar: Default::default(),
        name_server: None,
        own_master: Box::new(|| None),
        console: Default::default(),
        is_ready: Default::default(),
        configuration: Arc::new(Unchangeable),
    });
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], 10911));
    let session = |peer: &_| gateway.remoting_session(peer, false);
    let peer = rig.runtime.block_on(async { gateway.server.pipe(address.into(), address, session, |_| ()) });
    let (mut accepted, mut first) = (true, None);
    for line in input.split(|byte| *byte == b'\n').take(20) {
        let Some(request) = parse(line, &first.unwrap_or(0).to_string()) else { return false };
        let answer = rig.runtime.block_on(async { peer.call(&request, Duration::from_secs(100)).await });
        let answer = answer.expect("every request is answered");
        accepted &= [reply::SUCCESS, reply::PULL_NOT_FOUND].contains(&answer.header.code);
        let id = answer.header.fields.get("msgId").and_then(|id| id.get(16..32));
        first = first.or(id.and_then(|position| u64::from_str_radix(position, 16).ok()));
        ogive_store::Replica::store(&*rig.broker).maintain().unwrap();
    }
    assert!(rig.pass(100), "nothing that was accepted troubles the broker later");
    Rig::open(&disk.take(), &options).expect("it starts again");
    accepted
}
