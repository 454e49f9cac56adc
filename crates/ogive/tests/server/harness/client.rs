//! Requests as clients make them.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use ogive_model::message::Message;
use ogive_model::name;
use ogive_protocol::body::{ClusterInfo, ConsumerData, Heartbeat, Route, SubscriptionData};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::json;
use ogive_remoting::Peer;

use super::PATIENCE;

/// A send that creates its topic with four queues.
pub fn send(topic: &str, queue: u32, properties: &str, body: impl Into<Vec<u8>>) -> Command {
    let send = Command::new(request::SEND_V2).field("a", "producers").field("b", topic).field("e", queue);
    let send = send.field("c", name::TEMPLATE_TOPIC).field("d", 4).field("f", 0).field("g", 1).field("h", 0);
    send.field("i", properties).body(body.into())
}

/// A pull for the group `readers`. Unless `flags` say that the request has a filter, the heartbeat's counts.
pub fn pull(topic: &str, queue: u32, offset: u64, flags: i32) -> Command {
    let pull = Command::new(request::PULL).field("consumerGroup", "readers").field("topic", topic);
    pull.field("queueId", queue).field("queueOffset", offset).field("maxMsgNums", 32).field("sysFlag", flags)
}

/// Asks for or, with `commitOffset`, sets the offset of the group `readers`.
pub fn offset(code: i32, topic: &str, queue: u32) -> Command {
    Command::new(code).field("consumerGroup", "readers").field("topic", topic).field("queueId", queue)
}

/// That of a push consumer in the group `readers`, with a subscription of version 1.
pub fn heartbeat(client_id: &str, topic: &str, tags: &str) -> Command {
    let subscription =
        SubscriptionData { topic: topic.into(), sub_string: tags.into(), sub_version: 1, ..Default::default() };
    let consumer = ConsumerData {
        group_name: "readers".into(),
        consume_type: "CONSUME_PASSIVELY".into(),
        consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
        subscription_data_set: vec![subscription],
        ..Default::default()
    };
    let body = Heartbeat { client_id: client_id.into(), consumer_data_set: vec![consumer], ..Default::default() };
    Command::new(request::HEARTBEAT).json(&body)
}

pub fn messages(reply: &Command) -> Vec<Message<'_>> {
    let mut rest = &reply.body[..];
    std::iter::from_fn(|| (!rest.is_empty()).then(|| Message::decode(&mut rest).unwrap())).collect()
}

pub fn bodies(reply: &Command) -> Vec<String> {
    messages(reply).iter().map(|message| String::from_utf8_lossy(message.body).into()).collect()
}

pub fn frame(request: &Command) -> Vec<u8> {
    let mut bytes = Vec::new();
    request.encode_request(1, &mut bytes);
    bytes
}

/// A connection that behaves.
pub struct Client(pub Peer);

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        Self(ogive_remoting::Dialer::default().connect(&address.to_string(), PATIENCE, |_| ()).await.unwrap())
    }

    pub async fn call(&self, request: Command) -> Command {
        self.0.call(&request, PATIENCE).await.unwrap()
    }

    /// The reply, which must have this code.
    pub async fn expect(&self, code: i32, request: Command) -> Command {
        let reply = self.0.call(&request, PATIENCE).await.unwrap();
        assert_eq!(reply.header.code, code, "{:?} got {:?}", request.header, reply.header);
        reply
    }

    pub async fn ok(&self, request: Command) -> Command {
        self.expect(reply::SUCCESS, request).await
    }

    /// A number in the reply.
    pub async fn number(&self, field: &str, request: Command) -> u64 {
        self.ok(request).await.header.fields.required(field).unwrap()
    }

    /// Every body in a queue, by offset.
    pub async fn read_queue(&self, topic: &str, queue: u32) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let flags = ogive_protocol::code::pull_flag::SUBSCRIPTION;
            let pulled = self.call(pull(topic, queue, all.len() as u64, flags)).await;
            if pulled.header.code == reply::PULL_NOT_FOUND {
                return all;
            }
            assert_eq!(pulled.header.code, reply::SUCCESS, "{:?}", pulled.header);
            all.extend(bodies(&pulled));
        }
    }

    /// A broker's configuration as it counts.
    pub async fn config(&self) -> BTreeMap<String, String> {
        let text = String::from_utf8(self.ok(Command::new(request::BROKER_CONFIG)).await.body.into()).unwrap();
        text.lines().map(|line| line.split_once('=').unwrap()).map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub async fn route(&self, topic: &str) -> Option<Route> {
        let route = self.call(Command::new(request::ROUTE).field("topic", topic)).await;
        // A node that has yet to join its cluster knows of none.
        (![reply::NO_TOPIC, reply::UNAVAILABLE].contains(&route.header.code))
            .then(|| json::from_slice(&route.body).unwrap())
    }

    /// The address of each master that a name server knows.
    pub async fn masters(&self) -> Vec<String> {
        let info: ClusterInfo = json::from_slice(&self.ok(Command::new(request::CLUSTER_INFO)).await.body).unwrap();
        info.broker_addr_table.into_values().filter_map(|mut broker| broker.broker_addrs.remove(&0)).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A connection that writes whatever bytes it is given, and reads only when told to.
pub struct Raw(pub TcpStream);

impl Raw {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The next frame, or nothing once the server has closed the connection.
    pub fn read(&mut self) -> Option<Command> {
        let mut bytes = vec![0; 4];
        match self.0.read_exact(&mut bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            result => result.unwrap(),
        }
        bytes.resize(frame::size(&bytes).unwrap().unwrap(), 0);
        self.0.read_exact(&mut bytes[4..]).unwrap();
        let mut header = Header::default();
        let body = header.decode(&bytes).unwrap().to_vec();
        Some(Command { header, body: body.into() })
    }

    /// The code of the next frame.
    pub fn code(&mut self) -> Option<i32> {
        self.read().map(|frame| frame.header.code)
    }
}
